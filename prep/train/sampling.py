"""Ways to take training samples from stored rows. The plainest is a sample for each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.format.arrays import SIDE_BYTES
from prep.format.columns import Column
from prep.format.manifest import Manifest
from prep.train.choose import steady_shape
from prep.train.gather import Gatherer, Picked


@dataclass(frozen=True)
class Needs:
    """What gathering one sample takes."""

    array_bytes: list[int]
    """The size of each array that it adds to."""
    jpegs: int
    """The most that it decodes for one array."""
    padded: bool = False
    """Whether an array's shape depends on which samples share it."""


class Sampling(Protocol):
    """Frozen settings. Their `repr` goes into a loader's state, which they must match."""

    def counts(self, manifest: Manifest) -> NDArray[np.int64] | None:
        """How many samples each row offers, from the manifest alone. None means one."""

    def choose(self, manifest: Manifest, columns: Sequence[Column]) -> Sequence[Column]:
        """Those of the columns asked for that go into a batch."""

    def needs(self, manifest: Manifest, columns: Sequence[Column]) -> Needs: ...

    def gather(self, manifest: Manifest, columns: Sequence[Column], picked: Picked, into: Gatherer) -> dict[str, Any]:
        """Arrays and lists with an entry for each sample. Called from several threads."""


def counts_of(manifest: Manifest, column: str, purpose: str) -> NDArray[np.int64]:
    if column not in manifest.shards[0].counts:
        raise PrepError(f"{purpose}, and this data set holds {manifest.recipe['kind']} rows.")
    return np.array([count for shard in manifest.shards for count in shard.counts[column]], np.int64)


@dataclass(frozen=True)
class Rows:
    """Arrays whose shapes differ are padded with zeros to the batch's largest, and `<name>_shape` gives their own."""

    def counts(self, manifest: Manifest) -> None:
        return None

    def choose(self, manifest: Manifest, columns: Sequence[Column]) -> Sequence[Column]:
        return columns

    def needs(self, manifest: Manifest, columns: Sequence[Column]) -> Needs:
        steady = [
            replace(c, shape=shape) for c in columns if c.dtype and (shape := steady_shape(manifest, c)) is not None
        ]
        padded = len(steady) < sum(bool(column.dtype) for column in columns)
        sizes = [column.decoded_bytes for column in steady] + [manifest.bytes // manifest.rows] * padded
        return Needs(sizes, any(column.encoding == "jpeg" for column in columns), padded)

    def gather(self, manifest: Manifest, columns: Sequence[Column], picked: Picked, into: Gatherer) -> dict[str, Any]:
        arrays = {}
        for column in columns:
            (addresses, sizes), shape = picked.places[column.name], steady_shape(manifest, column)
            if -1 not in column.shape:
                arrays[column.name] = into.values(column, addresses, sizes)
            elif shape is not None:
                arrays[column.name] = into.arrays(addresses + SIDE_BYTES * len(shape), column.dtype, shape)
            else:
                values = into.values(column, addresses, sizes)
                values = [np.moveaxis(v, -1, -3) for v in values] if column.holds_pixels and into.planar else values
                shapes = arrays[f"{column.name}_shape"] = np.array([value.shape for value in values])
                arrays[column.name] = np.zeros((len(values), *shapes.max(0)), column.dtype)
                for padded, value in zip(arrays[column.name], values, strict=True):
                    padded[tuple(map(slice, value.shape))] = value
        return arrays
