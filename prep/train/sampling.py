"""Ways to take training samples from stored rows. The plainest is a sample for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from prep.format.columns import Column
from prep.format.manifest import Manifest
from prep.train.gather import Gatherer, Picked


@dataclass(frozen=True)
class Needs:
    """What gathering one sample takes."""

    array_bytes: list[int]
    """The size of each array that it adds to."""
    jpegs: int
    """The most that it decodes for one array."""


class Sampling(Protocol):
    """Frozen settings. Their `repr` goes into a loader's state, which they must match."""

    def counts(self, manifest: Manifest) -> NDArray[np.int64] | None:
        """How many samples each row offers, from the manifest alone. None means one."""

    def needs(self, manifest: Manifest, columns: Sequence[Column]) -> Needs: ...

    def gather(self, manifest: Manifest, columns: Sequence[Column], picked: Picked, into: Gatherer) -> dict[str, Any]:
        """Arrays and lists with an entry for each sample. Called from several threads."""


@dataclass(frozen=True)
class Rows:
    def counts(self, manifest: Manifest) -> None:
        return None

    def needs(self, manifest: Manifest, columns: Sequence[Column]) -> Needs:
        sizes = [column.decoded_bytes for column in columns if column.dtype]
        return Needs(sizes, any(column.encoding == "jpeg" for column in columns))

    def gather(self, manifest: Manifest, columns: Sequence[Column], picked: Picked, into: Gatherer) -> dict[str, Any]:
        return {column.name: into.values(column, *picked.places[column.name]) for column in columns}
