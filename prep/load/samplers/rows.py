"""The plainest sampler."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prep.fields import BoxValues, Field
from prep.fields.deferred import Columns
from prep.format.manifest import Manifest
from prep.load.pipeline.columns import common_shape
from prep.load.read.stores import Stores
from prep.load.samplers.sampler import BatchIndex, BufferSpec, Sampler
from prep.ops.stored_values import Allocate


@dataclass(frozen=True)
class Rows(Sampler):
    """Each row is one sample."""

    def counts(self, stores: Stores) -> None:
        return None

    def choose(self, manifest: Manifest, fields: Sequence[Field]) -> Sequence[Field]:
        return fields

    def buffers(self, manifest: Manifest, fields: Sequence[Field]) -> BufferSpec:
        shapes = [(common_shape(manifest, field), np.dtype(field.dtype)) for field in fields if field.dtype]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in shapes if shape is not None]
        padded = len(sizes) < len(shapes) or any(isinstance(field, BoxValues) for field in fields)
        for field in (own for own in fields if own.compressed and common_shape(manifest, own) is None):
            if sides := manifest.statistics.get(f"{field.name}.shape"):  # Padding about doubles the mean.
                sizes.append(int(2 * math.prod(sides.mean)) * np.dtype(field.dtype).itemsize)
        return BufferSpec(sizes + [manifest.bytes // manifest.rows] * padded, padded)

    def gather(self, fields: Sequence[Field], index: BatchIndex, allocate: Allocate) -> Columns:
        return {field.name: field.gather(index.values[field.name], allocate) for field in fields}
