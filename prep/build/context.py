"""What all the tasks of one data set share."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from prep.format.columns import Column
from prep.kernels import Settled
from prep.sources import source_named
from prep.sources.source import Sample
from prep.storage.folder import Folder


@dataclass(frozen=True)
class Context:
    input: Folder
    output: Folder
    kernel: Settled
    layout: str
    columns: tuple[Column, ...]
    versions: dict[str, str]
    samples: int
    sample_bytes: float
    """Their mean size."""
    in_runs: bool
    """Whether they are packed in files that can be read at any offset."""

    @property
    def measure_every(self) -> int:
        """One row in so many gets the costly figures: at least 64 rows, and few enough to cost about 1%."""
        return max(1, min(256, self.samples // 64))

    def read(self, samples: pa.Table) -> Iterator[Sample]:
        return source_named(self.kernel.kind, self.layout).read(self.input, samples)
