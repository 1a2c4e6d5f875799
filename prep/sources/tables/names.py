"""Looking up millions of paths, or the ends of them, by their hashes. Arrow's own lookup would copy them all."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from prep.sources.input import IMAGE
from prep.sources.pattern import Mask, in_pieces

Rows = NDArray[np.int32]
MISSING, SEVERAL = -1, -2

Spelling = Callable[[pa.Array], pa.Array]


def folded(paths: pa.Array) -> pa.Array:
    """Windows and macOS find a file whatever its letter case, and however its accents are composed."""
    return (
        pc.ascii_lower(paths)
        if pc.all(pc.string_is_ascii(paths)).as_py()
        else pc.utf8_lower(pc.utf8_normalize(paths, "NFD"))
    )


def hashes(paths: pa.ChunkedArray, spelling: Spelling | None = None) -> NDArray[np.uint64]:
    result, at = np.empty(len(paths), np.uint64), 0
    for piece in in_pieces(paths):
        values = (spelling(piece) if spelling else piece).cast(pa.large_binary()).to_numpy(zero_copy_only=False)
        result[at : at + len(piece)] = np.fromiter(map(xxhash.xxh3_64_intdigest, values), np.uint64, len(piece))
        at += len(piece)
    return result


class Index(NamedTuple):
    ordered: NDArray[np.uint64]
    rows: Rows

    @classmethod
    def of(cls, keys: NDArray[np.uint64]) -> Index:
        rows = np.argsort(keys).astype(np.int32)
        keys.sort()
        twice = np.flatnonzero(keys[1:] == keys[:-1])
        rows[twice] = rows[twice + 1] = SEVERAL
        return cls(keys, rows)

    def find(self, keys: NDArray[np.uint64]) -> Rows:
        """Each key's row, or `MISSING`, or `SEVERAL`."""
        found = np.full(len(keys), MISSING, np.int32)
        for start in range(0, len(keys) * bool(len(self.rows)), 1 << 20):
            order = np.argsort(own := keys[start : start + (1 << 20)])  # In order, the search stays in the cache.
            places = np.minimum(self.ordered.searchsorted(own[order]), len(self.rows) - 1)
            found[start + order] = np.where(self.ordered[places] == own[order], self.rows[places], MISSING)
        return found


def ending(depth: int, without: str = "") -> Spelling:
    """A path's last `depth` parts, folded, and without what `without` matches."""

    def spell(paths: pa.Array) -> pa.Array:
        if depth == 1:
            rooted = pc.binary_join_element_wise(pa.scalar("", paths.type), paths, pa.scalar("/", paths.type))
            ends = pc.list_element(pc.split_pattern(rooted, "/", max_splits=1, reverse=True), 1)
        else:
            ends = pc.replace_substring_regex(paths, f"(?s)^.*/((?:[^/]*/){{{depth - 1}}}[^/]*)$", r"\1")
        return folded(pc.replace_substring_regex(ends, without, "") if without else ends)

    return spell


ANY_EXTENSION = r"\.[^./]*$"
_ZEROS = r"\b0+\B"
_LOOSER = [("", ANY_EXTENSION), ("", ""), (rf"{_ZEROS}|(?i:\.(dcm|dicom|svs))$", f"{_ZEROS}|{ANY_EXTENSION}")]
"""What to leave out of a written name and of a sample's, in the order to try. Spreadsheets drop an id's first zeros,
and medical images are listed under the names that they had before they were converted."""


class Names:
    """The paths of an input's samples."""

    def __init__(self, paths: pa.ChunkedArray) -> None:
        self.paths = paths
        self._indexes: dict[tuple[int, str], Index] = {}

    def by_ending(self, written: pa.ChunkedArray, depth: int) -> Rows:
        """The sample whose path ends as each of these does, to that depth, in the first spelling that finds one."""
        whole = pc.match_substring_regex(written, IMAGE).to_numpy()
        found = np.full(len(written), MISSING, np.int32)
        for theirs, ours in [("", "")] if whole.all() else _LOOSER:
            if (left := (found == MISSING) & ~(whole & bool(theirs))).any():
                if (depth, ours) not in self._indexes:
                    self._indexes[depth, ours] = Index.of(hashes(self.paths, ending(depth, ours)))
                found[left] = self._indexes[depth, ours].find(hashes(written.filter(left), ending(depth, theirs)))
        return found

    def has(self, cells: Sequence[str], depth: int = 1) -> Mask:
        written = pa.chunked_array([[cell.replace("\\", "/") for cell in cells]], pa.large_string())
        return (self.by_ending(written, depth) != MISSING) & np.array(list(map(bool, cells)), bool)
