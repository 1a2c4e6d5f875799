"""The point cloud kernel: downsample, order by a KD-tree, and store the tree as plain arrays."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError, Reject
from prep.fields import AnyField, Array, Number, PointCloud
from prep.fields.field import Encoded
from prep.kernels import Convert, Recipe, Row
from prep.ops.statistics import Statistics
from prep.records import Accepts, Cloud, Content
from prep.settings import check_settings

_ATTRIBUTES = (
    Array("normals", "float32", (-1, 3), counted=True),
    Array("curv", "float32", (-1, 2), counted=True),
    Array("colors", "uint8", (-1, 3), counted=True),
    Array("extra", "float32", (-1, -1)),
)
_FAR = 16
"""A cloud more than so many diagonals from zero, as a survey is, would lose detail as float32."""


@dataclass(frozen=True, kw_only=True)
class Points:
    """Store each point cloud with its KD-tree. Downsampling keeps original points, and always the .pidx ones."""

    kind: ClassVar[str] = "points"
    accepts: ClassVar[Accepts] = Accepts(Content.CLOUD)
    threaded: ClassVar[bool] = True

    voxel: float | None = None
    """Keep the point nearest the centre of each cube of this side."""
    max_points: int | None = None
    """Keep at most so many points, chosen at random after any voxel downsampling."""
    points_seed: int = 0
    """The seed for the random choice that max_points makes."""

    def __post_init__(self) -> None:
        check_settings(self, max_points=(1, 2**31))
        if self.voxel is not None and not 0 < self.voxel < math.inf:
            raise PrepError(f"voxel is {self.voxel}, but it must be above 0.")

    def recipe(self) -> Recipe:
        return asdict(self)

    def resolve(self, first: Iterator[Cloud], saved: Sequence[AnyField] = ()) -> Self:
        return self

    def columns(self) -> tuple[AnyField, ...]:
        return (
            PointCloud("points"),
            *_ATTRIBUTES,
            Array("index", "uint32", (-1,)),
            Array("pidx", "uint32", (-1,), counted=True),
            Array("tree_cuts", "float32", (-1,)),
            Array("tree_axes", "uint8", (-1,)),
            Number("count", "int64"),
            Array("bounds", "float64", (2, 3)),
            Array("origin", "float64", (3,)),
        )

    def row_bytes(self, sample_bytes: float) -> float:
        return min(1.4 * sample_bytes, 48 * (self.max_points or math.inf)) + 200

    def seconds(self, sample_bytes: float) -> float:
        return 3e-4 + 15e-9 * sample_bytes

    def warm_up(self) -> None:
        self._convert({"points": np.zeros((1, 3))}, False)

    def statistics(self, values: Mapping[str, Sequence[Encoded]]) -> dict[str, Statistics]:
        return {}

    def converter(self, figures: Counter[str]) -> Convert[Cloud]:
        return self._convert

    def _convert(self, cloud: Cloud, measure: bool) -> Row:
        from prep.ops.kd_tree import build

        _check(cloud)
        points, centres = np.asarray(cloud["points"], np.float64), cloud.get("pidx", np.empty(0)).astype(np.int64)
        kept = self._kept(points, centres)
        points = points[kept] if len(kept) < len(points) else points
        bounds = np.array([points.min(0), points.max(0)])
        far = np.abs(bounds).max() > _FAR * np.linalg.norm(bounds[1] - bounds[0])
        origin = bounds[0] if far and (points.astype(np.float32) != points).any() else np.zeros(3)
        stored = (points - origin).astype(np.float32, order="C")
        del points
        order, cuts, axes = build(stored)
        index, position = kept[order], np.empty(len(cloud["points"]), np.uint32)
        position[index] = np.arange(len(index))
        attributes = (
            cloud[c.name][index] if c.name in cloud else np.empty((0, max(0, c.shape[1]))) for c in _ATTRIBUTES
        )
        values = chain([stored[order]], attributes, [index, position[centres], cuts, axes, len(index), bounds, origin])
        return tuple(column.encode(value) for column, value in zip(self.columns(), values, strict=True))

    def _kept(self, points: NDArray[np.float64], centres: NDArray[np.int64]) -> NDArray[np.int64]:
        kept = np.arange(len(points))
        if self.voxel:
            cells, inside = np.divmod(points / self.voxel, 1)
            inside -= 0.5
            distances = np.square(inside, out=inside).sum(1)
            del inside
            order = np.lexsort([distances, *cells.T])
            changes = np.any([np.diff(along[order]) != 0 for along in cells.T], axis=0)
            kept = np.sort(order[np.concatenate([[True], changes])])
        if len(centres):
            kept = np.setdiff1d(kept, centres, assume_unique=False)
        if self.max_points:
            room = max(0, self.max_points - len(np.unique(centres)))
            kept = np.sort(kept[seeded.permutation(len(kept), self.points_seed, points[0].tobytes().hex())[:room]])
        return np.union1d(kept, centres) if len(centres) else kept


def _check(cloud: Cloud) -> None:
    count = len(cloud["points"])
    if not count:
        raise Reject("empty")
    for column in (PointCloud("points"), *_ATTRIBUTES):
        if (values := cloud.get(column.name)) is None:
            continue
        if len(values) != count:
            raise Reject("mismatched lengths", f"{len(values):,} {column.name} for {count:,} points")
        if column.shape[1] not in (-1, values.shape[1]):
            raise Reject("wrong shape", f"{column.name} has {values.shape[1]} columns, not {column.shape[1]}")
        if column.name != "extra" and not (finite := np.abs(values) < np.finfo(np.float32).max).all():
            row = int(np.flatnonzero(~finite.all(1))[0])
            raise Reject("not finite", f"{column.name} of point {row} is {values[row].tolist()}")
    centres = cloud.get("pidx", np.empty(0))
    if len(bad := centres[~((centres >= 0) & (centres < count) & (centres == np.floor(centres)))]):
        raise Reject("index out of range", f"pidx holds {bad[0]:g}, and there are {count:,} points")
