"""What a Parquet file's schema says of its columns."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from prep.errors import PrepError


@contextmanager
def explained(place: str) -> Iterator[None]:
    """For calls to Arrow's reader."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError, UnicodeDecodeError) as error:
        raise PrepError(f"{place} is cut off, damaged or not Parquet: {error}") from None


def holds_files(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in kind.names and holds_files(kind["bytes"].type)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """By column, from Hugging Face's metadata. A column of lists has them for its items."""
    found = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            match feature:
                case {"names": [*names]} | {"feature": {"names": [*names]}} | [{"names": [*names]}]:
                    found[column] = list(map(str, names))
    return found
