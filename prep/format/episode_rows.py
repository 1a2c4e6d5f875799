"""Which rows make up each episode, from the manifest alone. Steps are numbered through all the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prep.fields import FIRST_STEP, STEPS
from prep.format.manifest import Manifest
from prep.ops.stored_values import Numbers


@dataclass(frozen=True, eq=False)
class EpisodeRows:
    starts: Numbers
    """Each row's first step, and then the number of steps."""
    first_rows: Numbers
    """Each episode's first row, and then the number of rows."""

    @classmethod
    def of(cls, manifest: Manifest) -> EpisodeRows:
        steps, firsts = (
            np.array([n for own in manifest.shards for n in own.counts.get(column.name, [0] * own.rows)], np.int64)
            for column in (STEPS, FIRST_STEP)
        )
        follows = firsts == np.append(-1, firsts + steps)[:-1]
        return cls(np.append(0, steps.cumsum()), np.append(np.flatnonzero(~follows), len(steps)))

    @property
    def divided(self) -> bool:
        """Whether any episode has several rows."""
        return len(self.first_rows) < len(self.starts)

    @cached_property
    def lengths(self) -> Numbers:
        """The steps of each episode."""
        return np.diff(self.starts[self.first_rows])

    @cached_property
    def owners(self) -> Numbers:
        """Each row's episode."""
        return np.arange(len(self.lengths)).repeat(np.diff(self.first_rows))

    def bounds(self, rows: Numbers) -> tuple[Numbers, Numbers]:
        """The first step of these rows' episodes, and the one after the last."""
        owners = self.owners[rows]
        return self.starts[self.first_rows[owners]], self.starts[self.first_rows[owners + 1]]

    def rows_of(self, steps: Numbers) -> Numbers:
        return self.starts.searchsorted(steps, "right") - 1
