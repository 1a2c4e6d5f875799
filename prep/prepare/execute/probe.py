"""Trying the user's code on the first samples, to learn its columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import ClassVar

from prep.errors import Reject, Unusable
from prep.fields import AnyField
from prep.kernels import RunsCode
from prep.kernels.user.calls import Named
from prep.kernels.user.resolved import UserKernel
from prep.prepare.execute.fields import SampleFields
from prep.records import Roles
from prep.serialise import serialise
from prep.sources.samples import Samples, without_dictionaries
from prep.sources.scenes import read_records
from prep.sources.source import Source
from prep.storage.folder import Folder

_ROUNDS = (0, 1, 4, 32, 256, 2048)
"""Samples are read in these runs, from each split in turn. A filter may give no row for a long time."""
_HELD_BYTES = 64 << 20


def first_samples(samples: Samples) -> Samples:
    """All that may be tried, with nothing left of the others."""
    table = without_dictionaries(samples.slice(0, _ROUNDS[-1]).to_arrow())
    return Samples.from_arrow(table.take(list(range(len(table)))))


@dataclass(frozen=True)
class Probing:
    """What the task is given."""

    kernel: RunsCode
    source: Source | None
    splits: Sequence[tuple[Folder, Samples]]
    saved: Sequence[AnyField]
    roles: Roles

    def resolved(self) -> UserKernel:
        try:
            return self.kernel.probe(self._first(), self.saved, self.roles)
        except Unusable as error:
            raise error.at("the first samples") from None

    def _first(self) -> Iterator[Named]:
        for (start, stop), (folder, samples) in product(pairwise(_ROUNDS), self.splits):
            step = max(1, _HELD_BYTES // max(1, *samples.sizes[start:stop].to_pylist(), 1))
            for first in range(start, min(stop, len(samples)), step):
                assert self.source
                some = samples.slice(first, min(step, stop - first))
                fields, problems = SampleFields(some, self.kernel.calls.fields), some.rejects()
                for sample in sorted(read_records(self.source, folder, some), key=lambda own: own.row):
                    if not isinstance(sample.data, Reject) and sample.row not in problems:
                        yield fields.named(sample)


@dataclass(frozen=True)
class Probe:
    """The task, for code that the job's own process should not open. Its result is the serialised kernel."""

    name: ClassVar[str] = "the first samples"
    seconds: ClassVar[float] = 1
    requests: ClassVar[int] = 0
    divisible: ClassVar[bool] = False

    def steps(self, shared: Probing, retried: bool) -> Iterator[object]:
        yield serialise(shared.resolved())
