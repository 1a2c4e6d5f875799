"""Patches around points, cut from stored clouds at training time."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.format.arrays import SIDE_BYTES
from prep.format.columns import Column
from prep.format.manifest import Manifest
from prep.settings import check_settings
from prep.train.gather import Gatherer, Picked
from prep.train.neighbours import find_patches, take_points
from prep.train.sampling import Needs, counts_of

_WHAT = "Patches are cut from point clouds"
_ATTRIBUTES = ("normals", "curv", "colors")


@dataclass(frozen=True, kw_only=True)
class Patches:
    """Each sample is the neighbourhood of one point, moved to the origin and scaled into the unit ball.

    A batch has `points` as (patches, k, 3), the centre first; likewise `normals`, `curv` and `colors` where the
    shapes have them, and `index`, each point's place in its source file. A patch with fewer points than `k` is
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

    def __post_init__(self) -> None:
        check_settings(self, k=(1, 1 << 20), radius=(1e-9, 1), per_shape=(1, 1 << 30))

    def counts(self, manifest: Manifest) -> NDArray[np.int64]:
        centres = counts_of(manifest, "pidx", _WHAT)
        if not self.pidx:
            return np.full(len(centres), self.per_shape)
        if not centres.any():
            raise PrepError("pidx=True takes centres from .pidx files, and none of these shapes had one.")
        if without := int((centres == 0).sum()):
            warnings.warn(f"{without:,} of {len(centres):,} shapes have no .pidx, and give no patch.", stacklevel=4)
        return centres

    def choose(self, manifest: Manifest, columns: Sequence[Column]) -> list[Column]:
        """Those that go into a batch."""
        chosen = []
        for column in columns:
            lacking = int((counts_of(manifest, column.name, _WHAT) == 0).sum()) if column.name in _ATTRIBUTES else 0
            if 0 < lacking < manifest.rows:
                raise PrepError(
                    f"{lacking:,} of {manifest.rows:,} shapes have no {column.name}. "
                    "To do without, name the rest, as in columns=['points', 'index']."
                )
            if not lacking and (column.name in (*_ATTRIBUTES, "points", "index") or not column.shape):
                chosen.append(column)
        return [column for column in chosen if column.name != "count"]

    def needs(self, manifest: Manifest, columns: Sequence[Column]) -> Needs:
        return Needs([self.k * column.decoded_bytes for column in columns if column.shape], 0)

    def gather(self, manifest: Manifest, columns: Sequence[Column], picked: Picked, into: Gatherer) -> dict[str, Any]:
        def body(name: str) -> NDArray[np.int64]:
            return picked.places[name][0] + SIDE_BYTES

        sizes, nodes = (into.arrays(picked.places[name][0], "int64", ()) for name in ("points", "tree_cuts"))
        if self.pidx:
            centres = into.arrays(body("pidx") + 4 * picked.within, "uint32", ()).astype(np.int64)
        else:  # One from each of equal stretches of the tree's order, so that they cover the shape and don't repeat.
            low, high = (picked.within * sizes // self.per_shape, (picked.within + 1) * sizes // self.per_shape)
            centres = low + (seeded.uniform(picked.samples, *picked.seed, "centre") * (high - low)).astype(np.int64)
        bounds = into.arrays(picked.places["bounds"][0], "float64", (2, 3))
        radii = (self.radius or 0) * np.linalg.norm(bounds[:, 1] - bounds[:, 0], axis=1)
        trees = np.stack([body("points"), body("tree_cuts"), body("tree_axes"), sizes, nodes], axis=1)
        draws = seeded.draws(picked.samples, *picked.seed, "thin")
        chosen, counts, points, scales = find_patches(trees, centres, radii, draws, self.k)
        arrays: dict[str, Any] = {
            "points": points,
            "count": counts,
            "shape": picked.rows,
            "scale": scales.astype(np.float32),
        }
        for column in columns:
            if not column.shape:
                arrays[column.name] = into.values(column, *picked.places[column.name])
            elif column.name != "points":
                arrays[column.name] = np.zeros((len(points), self.k, *(column.shape[1:] or (1,))), column.dtype)
                take_points(body(column.name), chosen, counts, arrays[column.name])
        if "index" in arrays:
            arrays["index"] = np.where(
                np.arange(self.k) < counts[:, None], arrays["index"][..., 0].astype(np.int64), -1
            )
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
