"""Columns of a batch that are not yet one plain array."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.ops.geometry import Geometry
from prep.ops.stored_values import Allocate, Numbers, fresh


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
    from_pixels: bool = False
    """Whether images that are stored as floats must be made uint8 again first."""


class Deferred:
    """A batch's column that is not yet an array. The pipeline calls these methods from top to bottom."""

    compressed = False
    """Whether it must be `decompressed`, which is work for a worker process."""
    holds_images = False

    def image_sizes(self) -> Numbers | None:
        """Each sample's height and width, if it is made of pixels."""
        return None

    def with_geometry(self, geometry: Geometry) -> Self:
        """It is applied when the samples are next copied."""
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


def holds_images(values: object) -> bool:
    return isinstance(values, Deferred) and values.holds_images


@contextmanager
def reporting_damage(what: str) -> Iterator[None]:
    """Decoders raise `ValueError`. Only a reader that checks no checksums, as Ray's does not, can come so far."""
    try:
        yield
    except ValueError as error:
        raise PrepError(f"A stored {what} is damaged: {error}. Run `prep verify` on the data set.") from None


def padded(arrays: Sequence[NDArray[Any]], allocate: Allocate = fresh) -> NDArray[Any]:
    """The arrays as one, with zeros after each side that is shorter than the longest."""
    shape, dtype = (len(arrays), *np.max([array.shape for array in arrays], 0).tolist()), arrays[0].dtype
    stacked = allocate(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
    stacked[...] = 0
    for room, array in zip(stacked, arrays, strict=True):
        room[tuple(map(slice, array.shape))] = array
    return stacked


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
        return {name: padded(self.arrays), f"{name}_shape": shapes}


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
RealSteps = NDArray[np.bool_]
"""For each window and step, whether it is real, and not padding."""
