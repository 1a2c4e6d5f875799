"""What a sampler is: a way to take training samples from stored rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from prep.errors import PrepError
from prep.fields import Field
from prep.fields.deferred import Columns
from prep.format.manifest import Manifest
from prep.load.read.step_window import StepReads
from prep.load.read.stores import Stores
from prep.ops.stored_values import Allocate, Numbers, StoredValues


@dataclass(frozen=True)
class BatchIndex:
    """The samples of some batches, and where in memory their rows' values are."""

    samples: Numbers
    """Their numbers in the epoch, which their random draws depend on."""
    rows: Numbers
    within: Numbers
    """Which of its row's samples each is."""
    values: Mapping[str, StoredValues]
    """By column."""
    seed: tuple[int | str, ...]
    holding: object = None
    """Keeps those values mapped."""
    padding: int = 0
    """How many of the last samples only fill up their batch."""
    in_rows: Callable[[str, Numbers], StoredValues] | None = None
    """A column's values in other rows of the samples' episodes, which are given as (samples, steps)."""


@dataclass(frozen=True)
class BufferSpec:
    """The memory that one sample takes in a batch."""

    array_bytes: list[int]
    """For each array that it adds to."""
    padded: bool = False
    """Whether an array's shape depends on which samples share it."""


class Sampler(Protocol):
    """Frozen settings. Their `repr` goes into a loader's state, which they must match."""

    def over(self, manifest: Manifest) -> Sampler:
        """The one to use for this data set, with whatever it has to work out first."""
        return self

    def usual_texts(self) -> Sequence[str]:
        """The columns of text that its batches have unasked."""
        return ()

    def step_reads(self, manifest: Manifest, fields: Sequence[Field]) -> StepReads | None:
        """What a sample needs of these columns, if that is a few steps of an episode."""
        return None

    def counts(self, stores: Stores) -> Numbers | None:
        """How many samples each row offers, with no value read. None means one."""

    def choose(self, manifest: Manifest, fields: Sequence[Field]) -> Sequence[Field]:
        """Those of the columns asked for that go into a batch. Raises for settings that they can't meet."""

    def buffers(self, manifest: Manifest, fields: Sequence[Field]) -> BufferSpec:
        """How much memory a sample of these columns takes, which decides how many are made ahead."""

    def gather(self, fields: Sequence[Field], index: BatchIndex, allocate: Allocate) -> Columns:
        """The samples as a transform sees them: by name, a list, an array or a `Deferred`. Any thread may call it."""

    def before_transform(self, index: BatchIndex, columns: Columns) -> None:
        """Hide, in place, whatever was gathered but is no part of the samples."""
        return

    def finish(self, manifest: Manifest, index: BatchIndex, columns: Columns) -> Columns:
        """The columns, with whatever must follow the transform."""
        return columns


def counts_of(manifest: Manifest, column: str, purpose: str) -> Numbers:
    if column not in manifest.shards[0].counts:
        raise PrepError(f"{purpose}, and this data set holds {manifest.recipe['kind']} rows.")
    return manifest.counts(column)
