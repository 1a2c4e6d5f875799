"""What all the tasks of one data set share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prep.fields import AnyField
from prep.format import names
from prep.kernels import Resolved
from prep.sources.samples import Samples
from prep.sources.scenes import read_records
from prep.sources.source import Sample, Source
from prep.storage.folder import Folder

_ALL_PYTHON_SECONDS = 30e-6
"""A sample as quick as an MNIST digit takes longer to hand to another thread or process than to convert."""


@dataclass(frozen=True)
class Context:
    input: Folder
    output: Folder
    work: Folder
    """Where lists of samples and pieces are kept until the commit."""
    kernel: Resolved[Any]
    source: Source
    columns: tuple[AnyField, ...]
    versions: dict[str, str]
    samples: int
    """How many are to be converted. For a large packed input, it is an estimate."""
    sample_bytes: float
    """Their mean size."""
    hidden: bool = False
    """Whether shards are built out of sight, because readers are using an earlier version."""

    @property
    def measure_every(self) -> int:
        """One row in so many gets the costly figures: at least 64 rows, and few enough to cost about 1%."""
        return max(1, min(256, self.samples // 64))

    @property
    def worth_sharing(self) -> bool:
        return self.kernel.seconds(self.sample_bytes) > _ALL_PYTHON_SECONDS

    def place(self, shard: str) -> str:
        """Where in the output a shard is built."""
        return names.hidden(shard) if self.hidden else shard

    def read(self, samples: Samples) -> Iterator[Sample]:
        return read_records(self.source, self.input, samples)
