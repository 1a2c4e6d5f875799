"""A hash of each row's content, and its label. Duplicates and class sizes need no more than that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import Shard, checksum
from prep.storage.folder import Folder, Span

ROW_HASH = np.dtype([("content", "<u8"), ("label", "<i8")])

RowHashes = NDArray[Any]
RowNumbers = NDArray[np.int64]


def read_row_hashes(folder: Folder, shards: Sequence[Shard], columns: int) -> RowHashes:
    """For every row, from the ends of the index files."""
    starts = np.cumsum([0, *(shard.rows for shard in shards)])
    hashes = np.empty(starts[-1], ROW_HASH)
    spans = [
        Span(names.index(s.name), s.rows * names.index_row_bytes(columns), s.rows * ROW_HASH.itemsize) for s in shards
    ]
    for i, data in folder.read_spans(spans):
        if checksum(data) != shards[i].hashes_checksum:
            raise PrepError(f"{folder.uri}/{spans[i].name} is damaged. Delete it, and run the job again.")
        hashes[starts[i] : starts[i + 1]] = np.frombuffer(data, ROW_HASH)
    return hashes


@dataclass(frozen=True)
class Duplicates:
    """Sets of rows with one content."""

    rows: RowNumbers
    """The rows of the first set, then those of the second, and so on."""
    starts: RowNumbers
    conflicting: NDArray[np.bool_]
    """For each set, whether its labels differ."""

    @property
    def extra_rows(self) -> int:
        return len(self.rows) - len(self.starts)

    def first(self, count: int | None) -> list[RowNumbers]:
        """Those with differing labels come first."""
        ends = [*self.starts[1:], len(self.rows)]
        return [self.rows[self.starts[i] : ends[i]] for i in np.argsort(~self.conflicting, kind="stable")[:count]]


def find_duplicates(hashes: RowHashes) -> Duplicates:
    ordered = np.sort(hashes["content"])
    rows = _among(hashes["content"], np.unique(ordered[1:][ordered[1:] == ordered[:-1]]))
    rows = rows[np.argsort(hashes["content"][rows], kind="stable")]
    _, starts = np.unique(hashes["content"][rows], return_index=True)
    labels = hashes["label"][rows]
    return Duplicates(rows, starts, np.minimum.reduceat(labels, starts) != np.maximum.reduceat(labels, starts))


def class_sizes(hashes: RowHashes) -> tuple[RowNumbers, RowNumbers]:
    """The labels that have rows, and how many each has."""
    labels, sizes = np.unique(hashes["label"], return_counts=True)
    return labels[labels >= 0], sizes[labels >= 0]


def find_leaks(splits: Mapping[str, RowHashes]) -> dict[tuple[str, str], tuple[RowNumbers, RowNumbers]]:
    """For two splits that share contents, a row of each for every content."""
    leaks = {}
    for (one, first), (other, second) in combinations(splits.items(), 2):
        smaller, larger = sorted((first["content"], second["content"]), key=len)
        shared = np.unique(larger[_among(larger, np.unique(smaller))])
        if len(shared):
            rows = [_among(hashes["content"], shared) for hashes in (first, second)]
            left, right = (
                r[np.unique(c["content"][r], return_index=True)[1]] for r, c in zip(rows, (first, second), strict=True)
            )
            leaks[one, other] = left, right
    return leaks


def _among(contents: NDArray[np.uint64], wanted: NDArray[np.uint64]) -> RowNumbers:
    """The rows whose content is wanted. Hashes are even, so a table of their top bits rules out nearly all others."""
    table = np.zeros(1 << 24, bool)
    table[wanted >> np.uint64(40)] = True
    rows = np.flatnonzero(table[contents >> np.uint64(40)])
    return rows[np.isin(contents[rows], wanted)]
