"""The arrays that come with the points that a sampler has chosen."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from prep.errors import PrepError
from prep.fields import Field
from prep.fields.array import SIDE_BYTES, Steps
from prep.fields.deferred import Columns
from prep.format.manifest import Manifest
from prep.load.samplers.sampler import BatchIndex, counts_of
from prep.ops.neighbours import take_points
from prep.ops.stored_values import Allocate, Numbers

_NOT_FOR_EACH_POINT = ("pidx", "tree_cuts", "tree_axes", "count", "bounds", "origin")
_ALWAYS = ("normals", "curv", "colors")
"""Every data set of clouds has these columns, which are empty where its shapes have no such values."""


def per_point(manifest: Manifest, fields: Sequence[Field], also: Sequence[str] = ()) -> list[Field]:
    """Those that go into a batch: arrays with an entry for each point, and values of the whole shape."""
    chosen: list[Field] = []
    for column in fields:
        if column.name in _NOT_FOR_EACH_POINT and column.name not in also:
            continue
        if column.shape == (-1, -1):
            chosen += _extra(manifest, column)
            continue
        counted = column.counted and column.shape
        lacking = int((counts_of(manifest, column.name, "") == 0).sum()) if counted else 0
        if 0 < lacking < manifest.rows and column.name in _ALWAYS:
            raise PrepError(
                f"{lacking:,} of {manifest.rows:,} shapes have no {column.name}. "
                "To do without, name the rest, as in columns=['points', 'index']."
            )
        if 0 < lacking < manifest.rows:
            warnings.warn(
                f"{lacking:,} of {manifest.rows:,} shapes have no {column.name}, so no batch has it.", stacklevel=5
            )
        chosen += [column] * (not lacking)
    return chosen


def _extra(manifest: Manifest, column: Field) -> list[Field]:
    """It has as many columns as a file had besides the points, so all shapes must agree on that."""
    sides = manifest.statistics.get(f"{column.name}.shape")
    if sides and sides.min[1] == sides.max[1]:
        return [Steps(column.name, column.dtype, (-1, int(sides.min[1])))] if sides.min[1] else []
    if sides:
        warnings.warn(
            f"The shapes differ in how many columns of {column.name} they have, so no batch has it.", stacklevel=6
        )
    return []


def with_points(
    fields: Sequence[Field], index: BatchIndex, chosen: Numbers, counts: Numbers, allocate: Allocate
) -> Columns:
    """Each column for these points, by their stored positions. Past `counts` they are zero, and `index` is -1."""
    arrays: Columns = {}
    for column in fields:
        values = index.values[column.name]
        if column.shape[:1] != (-1,):
            arrays[column.name] = column.gather(values, allocate)
            continue
        taken = np.zeros((*chosen.shape, *column.shape[1:]), column.dtype)
        header = SIDE_BYTES * (len(column.shape) if isinstance(column, Steps) else 1)
        bits = taken.reshape(*chosen.shape, math.prod(column.shape[1:])).view(f"u{taken.itemsize}")
        take_points(values.addresses + header, chosen, counts, bits)
        real = np.arange(chosen.shape[1]) < counts[:, None]
        arrays[column.name] = np.where(real, taken.astype(np.int64), -1) if column.name == "index" else taken
    return arrays
