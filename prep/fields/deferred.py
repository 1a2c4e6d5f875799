"""Columns of a batch that are not yet one plain array."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.ops.geometry import Geometry
from prep.ops.stored_values import Allocate


@dataclass(frozen=True)
class ImageFormat:
    """How a reader wants its images."""

    planar: bool
    """Whether channels come first. They always do for images that are stored as floats."""
    normalised: bool
    on_device: bool = False
    """Whether to leave normalising to the device, so that only uint8 has to travel."""
    mean: tuple[float, ...] | None = None
    """In place of the stored one: a single number, or one for each channel."""
    std: tuple[float, ...] | None = None


class Deferred:
    """A batch's column that is not yet an array. The pipeline calls these methods from top to bottom."""

    compressed = False
    """Whether it must be `decompressed`, which is work for a worker process."""
    spatial = False
    """Whether it holds images."""

    def with_geometry(self, draw: Callable[[tuple[int, int]], Geometry]) -> Self:
        """`draw` takes a height and a width. What it gives is applied when the samples are next copied."""
        return self

    def portable(self, allocate: Allocate) -> Self:
        """With all that it refers to in memory of its own, so that it can be pickled."""
        return self

    def decompressed(self, allocate: Allocate) -> Self:
        return self

    def samples(self, planar: bool) -> Sequence[NDArray[Any]]:
        """Each sample's own array, for a transform to change."""
        raise NotImplementedError

    def resembles(self, sample: NDArray[Any], planar: bool) -> bool:
        """Whether an array that a transform gave under a new name is of this column's kind, as a second view is."""
        return False

    def with_samples(self, samples: Sequence[NDArray[Any]], planar: bool, allocate: Allocate) -> Self:
        """With what the transform made of them. Raises `PrepError` for what does not fit."""
        raise NotImplementedError

    def collate(self, name: str, images: ImageFormat, allocate: Allocate) -> dict[str, Any]:
        """Its entries in the finished batch, in memory that is the caller's to keep."""
        raise NotImplementedError


def is_spatial(values: object) -> bool:
    return isinstance(values, Deferred) and values.spatial


@dataclass(frozen=True)
class Padded(Deferred):
    """Arrays whose sides may differ. They are padded with zeros to the largest, and `<name>_shape` gives their own."""

    arrays: NDArray[Any] | Sequence[NDArray[Any]]
    """Stacked, if they happen to have one shape."""

    def samples(self, planar: bool) -> Sequence[NDArray[Any]]:
        return list(self.arrays)

    def with_samples(self, samples: Sequence[NDArray[Any]], planar: bool, allocate: Allocate) -> Self:
        if len({(sample.ndim, sample.dtype) for sample in samples}) > 1:
            raise PrepError("must have one type and one number of axes")
        return replace(self, arrays=samples)

    def collate(self, name: str, images: ImageFormat, allocate: Allocate) -> dict[str, Any]:
        if isinstance(self.arrays, np.ndarray):
            return {name: self.arrays, f"{name}_shape": np.tile(self.arrays.shape[1:], (len(self.arrays), 1))}
        shapes = np.array([array.shape for array in self.arrays], np.int64)
        stacked = np.zeros((len(shapes), *shapes.max(0)), self.arrays[0].dtype)
        for padded, array in zip(stacked, self.arrays, strict=True):
            padded[tuple(map(slice, array.shape))] = array
        return {name: stacked, f"{name}_shape": shapes}


@dataclass(frozen=True)
class Tiled(Deferred):
    """Values of one step each, which the reader's device repeats over time as a view."""

    values: Any
    steps: int

    def collate(self, name: str, images: ImageFormat, allocate: Allocate) -> dict[str, Any]:
        deferred = isinstance(self.values, Deferred)
        return {name: replace(self, values=self.values.collate(name, images, allocate)[name]) if deferred else self}


Column = NDArray[Any] | list[Any] | Deferred
"""One column of a batch that is being made, with an entry for each sample."""
Columns = dict[str, Column]
Mask = NDArray[np.bool_]
"""For each window and step, whether it is real, and not padding."""
