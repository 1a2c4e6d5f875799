"""Patches around points, cut from stored clouds at training time."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.fields import Field
from prep.fields.array import SIDE_BYTES
from prep.fields.deferred import Columns
from prep.format.manifest import Manifest
from prep.load.read.stores import Stores
from prep.load.samplers.point_arrays import per_point, with_points
from prep.load.samplers.sampler import BatchIndex, BufferSpec, Sampler, counts_of
from prep.ops.neighbours import find_patches
from prep.ops.stored_values import Allocate, Numbers
from prep.settings import check_settings

_WHAT = "Patches are cut from point clouds"


@dataclass(frozen=True, kw_only=True)
class Patches(Sampler):
    """Each sample is the neighbourhood of one point, moved to the origin and scaled into the unit ball.

    A batch has `points` as (patches, k, 3), the centre first; likewise `normals` and any other array of the
    shapes' points, and `index`, each point's place in its source file. A patch with fewer points than `k` is
    padded with zeros, and -1 in `index`; `count` says how many are real. `shape` is its row, and `scale` its radius.
    """

    k: int = 700
    """The nearest so many points, in order. With `radius`, the most that are kept."""
    radius: float | None = None
    """As a share of the shape's bounding-box diagonal."""
    per_shape: int = 1000
    """Patches from each shape in an epoch, around centres that are drawn anew."""
    pidx: bool = False
    """Take each shape's .pidx centres instead. With `shuffle=False` they come in order."""
    pca: bool = False
    """Turn each patch and its normals onto its principal axes, the flattest last: `points @ rotation`."""
    cover: bool = field(default=False, repr=False)
    """Take as many patches of each shape as reach every point, the same ones each epoch."""

    def __post_init__(self) -> None:
        check_settings(self, k=(1, 1 << 20), radius=(1e-9, 1), per_shape=(1, 1 << 30))
        if self.cover and (self.pidx or self.radius or self.per_shape != Patches.per_shape):
            raise PrepError(
                "cover chooses the patches itself, so pidx, radius and per_shape have no use. Leave them out."
            )

    def __repr__(self) -> str:
        shown = [f"{own.name}={getattr(self, own.name)!r}" for own in fields(self) if own.repr or self.cover]
        return f"Patches({', '.join(shown)})"

    def _depths(self, sizes: Numbers) -> Numbers:
        """For `cover`, the level of each shape's tree whose nodes have at most half a patch of points."""
        cells = -(-sizes // max(1, self.k // 2))
        return np.where(sizes <= self.k, 0, np.ceil(np.log2(cells)).astype(np.int64))

    def _cells(self, sizes: Numbers, within: Numbers) -> Numbers:
        """Where those nodes start and stop."""
        start, stop, depths = np.zeros_like(sizes), sizes, self._depths(sizes)
        for level in range(int(depths.max())):
            middle, second = (start + stop) // 2, within >> (depths - 1 - level).clip(0) & 1 == 1
            start, stop = (
                np.where((level < depths) & second, middle, start),
                np.where((level < depths) & ~second, middle, stop),
            )
        return np.stack([start.clip(max=sizes - 1), np.maximum(stop, start.clip(max=sizes - 1) + 1)], axis=1)

    def counts(self, stores: Stores) -> NDArray[np.int64]:
        centres = counts_of(stores.manifest, "pidx", _WHAT)
        if self.cover:
            return 1 << self._depths(counts_of(stores.manifest, "points", _WHAT))
        if not self.pidx:
            return np.full(len(centres), self.per_shape)
        if not centres.any():
            raise PrepError("pidx=True takes centres from .pidx files, and none of these shapes had one.")
        if without := int((centres == 0).sum()):
            warnings.warn(f"{without:,} of {len(centres):,} shapes have no .pidx, and give no patch.", stacklevel=4)
        return centres

    def choose(self, manifest: Manifest, fields: Sequence[Field]) -> list[Field]:
        return per_point(manifest, fields)

    def buffers(self, manifest: Manifest, fields: Sequence[Field]) -> BufferSpec:
        return BufferSpec([self.k * column.decoded_bytes for column in fields if column.shape])

    def gather(self, fields: Sequence[Field], index: BatchIndex, allocate: Allocate) -> Columns:
        def body(name: str) -> Numbers:
            return index.values[name].addresses + SIDE_BYTES

        sizes, nodes = (index.values[name].read("int64", ()) for name in ("points", "tree_cuts"))
        cells = self._cells(sizes, index.within) if self.cover else np.zeros((len(sizes), 2), np.int64)
        if self.cover:
            centres = cells[:, 0]
        elif self.pidx:
            centres = index.values["pidx"].read("uint32", (), at=SIDE_BYTES + 4 * index.within).astype(np.int64)
        else:  # One from each of equal stretches of the tree's order, so that they cover the shape and don't repeat.
            low, high = (index.within * sizes // self.per_shape, (index.within + 1) * sizes // self.per_shape)
            centres = low + (seeded.uniform(index.samples, *index.seed, "centre") * (high - low)).astype(np.int64)
        bounds = index.values["bounds"].read("float64", (2, 3))
        radii = (self.radius or 0) * np.linalg.norm(bounds[:, 1] - bounds[:, 0], axis=1)
        trees = np.stack([body("points"), body("tree_cuts"), body("tree_axes"), sizes, nodes], axis=1)
        draws = seeded.draws(index.samples, *index.seed, "thin")
        chosen, counts, points, scales = find_patches(trees, centres, cells, radii, draws, self.k)
        arrays: dict[str, Any] = {
            "points": points,
            "count": counts,
            "shape": index.rows,
            "scale": scales.astype(np.float32),
        }
        arrays |= with_points([own for own in fields if own.name != "points"], index, chosen, counts, allocate)
        if self.pca:
            arrays["rotation"] = rotation = _principal_axes(points, counts)
            arrays |= {name: arrays[name] @ rotation for name in ("points", "normals") if name in arrays}
        return arrays


def _principal_axes(points: NDArray[np.float32], counts: NDArray[np.int64]) -> NDArray[np.float32]:
    """Proper rotations. Padding is zero, so it adds nothing to the sums."""
    sums = np.ones((1, points.shape[1]), np.float32) @ points
    scatter = points.mT @ points - sums.mT @ sums / counts[:, None, None]
    axes = np.linalg.eigh(scatter).eigenvectors[..., ::-1]
    largest = np.take_along_axis(axes, np.abs(axes).argmax(1, keepdims=True), 1)
    axes = axes * np.sign(largest)  # The sign is LAPACK's whim.
    axes[..., 1] = np.cross(axes[..., 2], axes[..., 0])
    return axes.astype(np.float32)
