"""What every kind of storage offers."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol

from prep.errors import PrepError

if TYPE_CHECKING:
    import pyarrow as pa

Bytes = bytes | memoryview

TEMPORARY = re.compile(r"(.*/)?\.prep-[0-9a-f]{32}\.tmp")
"""What a local put leaves behind when its process is killed."""

PAGE = 1000
"""Keys in a full page of a bucket's listing. A shorter page is the last."""

NEEDS_CONDITIONAL_PUT = (
    "An output needs a store that supports If-None-Match on PUT, which keeps two attempts at a shard apart. "
    "Upgrade the store, or write to another store or a local folder and copy the result."
)


class Missing(PrepError):
    """A file is not there."""


class Changed(PrepError):
    """A file is no longer the one that was listed."""


class Refused(PrepError):
    """The store turned a request down, and would do so again."""


class Denied(Refused):
    """The store does not allow the request to whoever made it: it answered 401 or 403."""


def gone(uri: str, version: int | None) -> PrepError:
    """The error for a file that is absent, or is not at the version asked for."""
    if version is None:
        return Missing(f"{uri} does not exist.")
    return Changed(
        f"{uri} was changed or removed after the job was planned. "
        "Put it back, or pass --update to go on from the input as it is now."
    )


class Entry(NamedTuple):
    size: int
    version: int
    """Changes when the file does: a modification time, or a hash of an ETag."""


class Span(NamedTuple):
    """Bytes to read from a file, which must still be at `version` if that is given."""

    name: str
    start: int
    size: int
    version: int | None = None


class Folder(Protocol):
    """Files under one root, named with forward slashes. Safe to share between threads, to pickle and to fork.

    Every failure is a `PrepError`, raised once trying again has no prospect.
    """

    @property
    def uri(self) -> str: ...

    @property
    def remote(self) -> bool: ...

    def stat(self, name: str) -> Entry | None:
        """None unless `name` is a file."""

    def peek(self) -> list[str]:
        """Quickly, some of the names at the top, folders too. Empty only if there are none."""

    def listing(self, under: str = "") -> pa.Table:
        """Every file at any depth in the subfolder `under`, as `file`, `size` and `version`, sorted by `file`."""

    def read(self, name: str) -> Bytes:
        """A whole file. Raises `Missing`."""

    def read_span(self, span: Span) -> Bytes:
        """Raises `Changed` if the file is not at the span's version, or without one, `Missing`."""

    def read_spans(self, spans: Sequence[Span]) -> Iterator[tuple[int, Bytes]]:
        """Each span's index and bytes, in any order, fetching a bounded amount ahead of the caller."""

    def open(self, name: str) -> BinaryIO:
        """A buffered, seekable file to read."""

    def put(self, name: str, data: Bytes, *, replace: bool = True) -> bool:
        """Publish all of `data` or nothing. False if the name was taken and `replace` is off.

        When a reply is lost, what took the name may be this very call's earlier attempt.
        """

    def copy(self, targets: Mapping[str, str]) -> None:
        """Give each file its target as a second name, all or nothing, without moving its bytes through this machine.

        A file that does not exist is passed over.
        """

    def delete(self, names: Iterable[str]) -> None:
        """Remove those of the files that exist."""


def sizes_in(folder: Folder, under: str = "") -> dict[str, int]:
    listing = folder.listing(under)
    return dict(zip(listing["file"].to_pylist(), listing["size"].to_pylist(), strict=True))


def check_version(folder: Folder, name: str, version: int) -> None:
    if not (entry := folder.stat(name)) or entry.version != version:
        raise gone(f"{folder.uri}/{name}", version)


def chunk_spans(spans: Sequence[Span], most: int) -> Iterator[tuple[range, int]]:
    """Spans in groups of up to `most`, or of about 1 MB, with each group's bytes."""
    start = size = 0
    for stop, span in enumerate(spans, 1):
        size += span.size
        if stop - start == most or size >= 1 << 20 or stop == len(spans):
            yield range(start, stop), size
            start, size = stop, 0


def listing_batch(files: Sequence[str], sizes: Sequence[int], versions: Sequence[int]) -> pa.RecordBatch:
    """Rows of a listing."""
    import pyarrow as pa

    schema = pa.schema({"file": pa.large_string(), "size": pa.int64(), "version": pa.int64()})
    return pa.record_batch([files, sizes, versions], schema=schema)
