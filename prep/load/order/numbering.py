"""The numbers of an epoch's samples."""

import numpy as np

from prep.load.order.order import Piece
from prep.ops.stored_values import Numbers


class Numbering:
    """Which row, and which row group, each sample comes from."""

    def __init__(self, group_starts: Numbers, counts: Numbers | None) -> None:
        """`group_starts` has each row group's first row, and `counts` each row's samples, unless that is one."""
        self._row_starts = None if counts is None else np.concatenate([[0], np.cumsum(counts)])
        self.group_starts = group_starts if self._row_starts is None else self._row_starts[group_starts]
        self.total = int(self.group_starts[-1])

    def rows(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        """Each sample's row, and its place among that row's samples."""
        samples = samples % self.total
        if self._row_starts is None:
            return samples, np.zeros_like(samples)
        rows = self._row_starts.searchsorted(samples, "right") - 1
        return rows, samples - self._row_starts[rows]

    def groups(self, pieces: list[Piece]) -> list[int]:
        firsts = np.array([piece[0] for piece in pieces]) % self.total
        groups: list[int] = np.unique(self.group_starts.searchsorted(firsts, "right") - 1).tolist()
        return groups
