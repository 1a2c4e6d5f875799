"""What all the tasks of one data set share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from prep.fields import AnyField
from prep.kernels import Resolved
from prep.sources.samples import Samples
from prep.sources.source import Sample, Source
from prep.storage.folder import Folder


@dataclass(frozen=True)
class Context:
    input: Folder
    output: Folder
    kernel: Resolved[Any]
    source: Source
    columns: tuple[AnyField, ...]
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

    def read(self, samples: Samples) -> Iterator[Sample]:
        return self.source.read(self.input, samples)
