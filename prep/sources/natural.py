"""Natural order, in which id_10 follows id_9."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc


def natural_order(names: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The indices that sort an Arrow array of strings."""
    padded = pc.replace_substring_regex(names, r"(\d+)", "0" * 19 + r"\1")
    keys = pa.table({"natural": pc.replace_substring_regex(padded, r"0*(\d{20})", r"\1"), "text": names})
    return pc.sort_indices(keys, [("natural", "ascending"), ("text", "ascending")])


def natural_sorted(names: Iterable[str]) -> list[str]:
    array = pa.array(list(names), pa.large_string())
    result: list[str] = array.take(natural_order(array)).to_pylist()
    return result


def in_natural_order(listing: pa.Table) -> pa.Table:
    return listing.take(natural_order(listing["file"]))
