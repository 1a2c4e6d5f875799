"""A random part of each stored cloud, drawn anew each epoch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prep import seeded
from prep.fields import Field
from prep.fields.deferred import Columns
from prep.format.manifest import Manifest
from prep.load.read.stores import Stores
from prep.load.samplers.point_arrays import per_point, with_points
from prep.load.samplers.sampler import BatchIndex, BufferSpec, Sampler, counts_of
from prep.ops.stored_values import Allocate
from prep.settings import check_settings


@dataclass(frozen=True)
class RandomPoints(Sampler):
    """Each sample is `n` points of one shape, in a random order, with their other arrays and their `index`.

    One is drawn from each of `n` equally full parts of the shape, so none repeats. A shape with fewer gives all its
    points and then repeats them. `count` says how many are distinct, and `shape` is its row.
    """

    n: int

    def __post_init__(self) -> None:
        check_settings(self, n=(1, 1 << 24))

    def counts(self, stores: Stores) -> None:
        counts_of(stores.manifest, "points", "RandomPoints draws from point clouds")

    def choose(self, manifest: Manifest, fields: Sequence[Field]) -> list[Field]:
        return per_point(manifest, fields, ("origin",))

    def buffers(self, manifest: Manifest, fields: Sequence[Field]) -> BufferSpec:
        return BufferSpec([self.n * column.decoded_bytes for column in fields if column.shape])

    def gather(self, fields: Sequence[Field], index: BatchIndex, allocate: Allocate) -> Columns:
        sizes, n = index.values["points"].read("int64", ())[:, None], self.n
        distinct = np.minimum(sizes, n)
        each = seeded.draws(index.samples, *index.seed, "points").view(np.int64)[:, None] + np.arange(n)
        keys = seeded.draws(each, "order")
        parts = np.argsort(
            np.where(np.arange(n) < distinct, keys >> np.uint64(1), np.uint64(1 << 63)), axis=1, kind="stable"
        )
        parts = np.take_along_axis(parts, np.arange(n) % distinct, 1)
        low, high = parts * sizes // distinct, (parts + 1) * sizes // distinct
        chosen = low + (seeded.uniform(each, "point") * (high - low)).astype(np.int64)
        arrays = with_points(fields, index, chosen, np.full(len(chosen), n), allocate)
        return arrays | {"count": distinct[:, 0], "shape": index.rows}
