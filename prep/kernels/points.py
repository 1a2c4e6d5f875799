"""The point cloud kernel: downsample, order by a KD-tree, and store the tree as plain arrays."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError, Reject, Unusable
from prep.fields import AnyField, Array, Number, PointCloud
from prep.fields.field import Encoded
from prep.kernels import Convert, Recipe, Row
from prep.kernels.reader import Reads, read_file
from prep.ops.casting import survives
from prep.ops.statistics import Statistics
from prep.records import Cloud, Content
from prep.settings import check_settings

_ATTRIBUTES = (
    Array("normals", "float32", (-1, 3), counted=True),
    Array("curv", "float32", (-1, 2), counted=True),
    Array("colors", "uint8", (-1, 3), counted=True),
)
"""Every data set has these columns. They are empty for a shape without them."""
_EXTRA = Array("extra", "float32", (-1, -1))
_MADE = (
    Array("index", "uint32", (-1,)),
    Array("pidx", "uint32", (-1,), counted=True),
    Array("tree_cuts", "float32", (-1,)),
    Array("tree_axes", "uint8", (-1,)),
    Number("count", "int64"),
    Array("bounds", "float64", (2, 3)),
    Array("origin", "float64", (3,)),
)
_TAKEN = ("index", "tree_cuts", "tree_axes", "count", "bounds", "origin", "key", "label", "shape", "scale", "rotation")
"""An array with one of these names is stored as `point_NAME`."""
_PROBES, _PROBE_BYTES = 5, 128 << 20
_PACKED_GROWTH = 6
"""How much more than other files a LAZ file, or one of the user's own format, may grow."""
_FAR = 16
"""A cloud more than so many diagonals from zero, as a survey is, would lose detail as float32."""


@dataclass(frozen=True, kw_only=True)
class Points(Reads):
    """Store each point cloud with its KD-tree. Downsampling keeps original points, and always the .pidx ones."""

    kind: ClassVar[str] = "points"
    content: ClassVar[Content] = Content.CLOUD

    voxel: float | None = None
    """Keep the point nearest the centre of each cube of this side."""
    max_points: int | None = None
    """Keep at most so many points, chosen at random after any voxel downsampling."""
    points_seed: int = 0
    """The seed for the random choice that max_points makes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_settings(self, "read", max_points=(1, 2**31))
        if self.voxel is not None and not 0 < self.voxel < math.inf:
            raise PrepError(f"voxel is {self.voxel}, but it must be above 0.")

    def recipe(self) -> Recipe:
        own = {name: getattr(self, name) for name in ("voxel", "max_points", "points_seed")}
        return own | super().recipe()

    def warm_up(self) -> None:
        from prep.ops.kd_tree import build

        build(np.zeros((1, 3), np.float32))

    def cloud_of(self, record: Any) -> Cloud:
        """Raises `Reject`."""
        cloud = (
            {name: np.asarray(own) for name, own in read_file(self._reader, record).items()} if self._reader else record
        )
        if "points" not in cloud:
            raise Unusable(f"read must give the coordinates as points, and gave {', '.join(cloud) or 'nothing'}.")
        if both := [name for name in _TAKEN if name in cloud and f"point_{name}" in cloud]:
            raise Unusable(f"its {both[0]} would be stored as point_{both[0]}, which it has too. Rename one of them.")
        _check(cloud := {f"point_{name}" if name in _TAKEN else name: own for name, own in cloud.items()})
        return cloud

    def resolve(self, first: Iterator[Any], saved: Sequence[AnyField] = ()) -> StoredPoints:
        """Each named array of the first clouds gets a column, in a type that holds it in all of them."""
        if saved:
            return StoredPoints(self, tuple(own for own in saved[1 : -len(_MADE)] if isinstance(own, Array)))
        columns, given, size, growth = {own.name: own for own in (*_ATTRIBUTES, _EXTRA)}, set(), 0, 1.0
        for record in islice(first, _PROBES):
            with suppress(Reject):
                cloud = self.cloud_of(record)
                for name in cloud.keys() - {"points", "pidx", "extra", "normals", "curv"}:
                    dtype = np.result_type(cloud[name], columns[name].dtype if name in given else cloud[name])
                    shape = columns[name].shape if name in columns else (-1, *cloud[name].shape[1:])
                    columns[name] = Array(name, dtype.name, shape, counted=True)
                    given.add(name)
                size += sum(own.nbytes for own in cloud.values())
                growth = max(growth, _PACKED_GROWTH if "return_number" in cloud or self.read else 1)
            if size > _PROBE_BYTES:
                break
        usual = [own.name for own in (*_ATTRIBUTES, _EXTRA)]
        return StoredPoints(self, tuple(columns[name] for name in [*usual, *sorted(given - set(usual))]), growth)


@dataclass(frozen=True)
class StoredPoints:
    asked: Points
    attributes: tuple[Array, ...]
    growth: float = 1

    @property
    def threaded(self) -> bool:
        return self.asked.read is None

    def columns(self) -> tuple[AnyField, ...]:
        return PointCloud("points"), *self.attributes, *_MADE

    def row_bytes(self, sample_bytes: float) -> float:
        return min(1.4 * self.growth * sample_bytes, 48 * (self.asked.max_points or math.inf)) + 200

    def seconds(self, sample_bytes: float) -> float:
        return 3e-4 + 15e-9 * sample_bytes

    def statistics(self, values: Mapping[str, Sequence[Encoded]]) -> dict[str, Statistics]:
        return {}

    def converter(self, figures: Counter[str]) -> Convert[Cloud]:
        return lambda record, measure: self._convert(self._in_columns(self.asked.cloud_of(record), figures))

    def _in_columns(self, cloud: Cloud, figures: Counter[str]) -> Cloud:
        """Arrays that the first clouds lack have no column, and are put into `extra`."""
        for column in self.attributes:
            if (values := cloud.get(column.name)) is None or column == _EXTRA:
                continue
            if values.shape[1:] != column.shape[1:]:
                raise Reject("wrong shape", f"{column.name} has the shape {values.shape}, and its column is {column}")
            if column not in _ATTRIBUTES[:2] and values.dtype != column.dtype:
                _check_fits(column.name, values, column.dtype)
        others = [name for name in cloud if name not in ("points", "pidx", *(own.name for own in self.attributes))]
        for name in others:
            _check_fits(name, cloud[name], _EXTRA.dtype)
        figures.update(f"in_extra/{name}" for name in others)
        extra = [cloud[name].reshape(len(cloud["points"]), -1) for name in (_EXTRA.name, *others) if name in cloud]
        return {**cloud, _EXTRA.name: np.hstack(extra)} if extra else cloud

    def _convert(self, cloud: Cloud) -> Row:
        from prep.ops.kd_tree import build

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
            cloud[c.name][index] if c.name in cloud else np.empty([max(0, side) for side in c.shape])
            for c in self.attributes
        )
        values = chain([stored[order]], attributes, [index, position[centres], cuts, axes, len(index), bounds, origin])
        return tuple(column.encode(value) for column, value in zip(self.columns(), values, strict=True))

    def _kept(self, points: NDArray[np.float64], centres: NDArray[np.int64]) -> NDArray[np.int64]:
        kept, asked = np.arange(len(points)), self.asked
        if asked.voxel:
            cells, inside = np.divmod(points / asked.voxel, 1)
            inside -= 0.5
            distances = np.square(inside, out=inside).sum(1)
            del inside
            order = np.lexsort([distances, *cells.T])
            changes = np.any([np.diff(along[order]) != 0 for along in cells.T], axis=0)
            kept = np.sort(order[np.concatenate([[True], changes])])
        if len(centres):
            kept = np.setdiff1d(kept, centres, assume_unique=False)
        if asked.max_points:
            room = max(0, asked.max_points - len(np.unique(centres)))
            kept = np.sort(kept[seeded.permutation(len(kept), asked.points_seed, points[0].tobytes().hex())[:room]])
        return np.union1d(kept, centres) if len(centres) else kept


def _check_fits(name: str, values: NDArray[Any], dtype: str) -> None:
    """Small floats may be rounded to other floats. Nothing else may change."""
    exact = survives(values, dtype) | (values != values)
    if values.dtype.kind == np.dtype(dtype).kind == "f":
        exact |= np.abs(values) < 65504
    if not exact.all():
        raise Unusable(
            f"its {name} holds {values[~exact][0]!s}, which the first clouds have no column for that would keep it. "
            "Prepare the clouds of each kind as a data set of their own."
        )


def _check(cloud: Cloud) -> None:
    if odd := [name for name, own in cloud.items() if own.dtype.kind not in "biuf" or not own.ndim]:
        raise Reject("not a point cloud", f"{odd[0]} is not numbers with a row for each point")
    if not (count := len(cloud["points"])):
        raise Reject("empty")
    widths = {column.name: column.shape[1] for column in (PointCloud("points"), *_ATTRIBUTES)}
    for name, values in cloud.items():
        if len(values) != count and name != "pidx":
            raise Reject("mismatched lengths", f"{len(values):,} {name} for {count:,} points")
        if name in widths and values.shape[1:] != (widths[name],):
            raise Reject("wrong shape", f"{name} has {math.prod(values.shape[1:])} columns, not {widths[name]}")
        if name in widths and not (finite := np.abs(values) < np.finfo(np.float32).max).all():
            row = int(np.flatnonzero(~finite.all(1))[0])
            raise Reject("not finite", f"{name} of point {row} is {values[row].tolist()}")
    centres = cloud.get("pidx", np.empty(0))
    if len(bad := centres[~((centres >= 0) & (centres < count) & (centres == np.floor(centres)))]):
        raise Reject("index out of range", f"pidx holds {bad[0]:g}, and there are {count:,} points")
