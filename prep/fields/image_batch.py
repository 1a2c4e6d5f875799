"""The images of a batch, on their way from stored bytes to cropped, flipped and normalised arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields.deferred import Deferred, ImageFormat, padded, reporting_damage
from prep.ops.geometry import Geometry
from prep.ops.jpeg import decode_jpeg
from prep.ops.normalise import denormalise, shift_and_scale
from prep.ops.stored_values import Allocate, Numbers, StoredValues, fresh

MAX_SIDE = 16384
"""Of a stored image."""


def check_sizes(sizes: Numbers) -> Numbers:
    """Raise `ValueError` for a height or width that no stored image has, before any memory is set aside for it."""
    if sizes.min() < 1 or sizes.max() > MAX_SIDE:
        raise ValueError("its header has no possible size")
    return sizes


@dataclass(frozen=True)
class Rendered:
    """Finished images, but for their cast to the reader's dtype and any normalising that is left to its device."""

    pixels: Any
    shift_and_scale: NDArray[np.float32] | None
    real: NDArray[np.bool_]
    """For each image, False if it is padding, which must stay zero."""
    extents: Numbers | None = None
    """If given, each image's own height and width, past which it must stay zero too."""


@dataclass(frozen=True)
class ImageBatch(Deferred):
    values: StoredValues
    index: Numbers
    """Which of the values each image is, as (samples,) or (samples, steps). -1 is padding."""
    form: Literal["jpeg", "hwc", "chw", "float16", "float32"]
    """`hwc` and `chw` are uint8. Floats are CHW, and normalised."""
    size: tuple[int, int]
    """Height and width."""
    mean: tuple[float, ...]
    std: tuple[float, ...]
    ragged: bool = False
    """Whether padding only makes the samples equally long, and is no part of them."""
    geometry: Geometry | None = None
    sizes: Numbers | None = None
    """Each value's height and width, in place of `size`, until the geometry has been applied."""
    extents: Numbers | None = None
    """Each sample's own height and width, where it is padded to `size`."""

    holds_images = True

    @property
    def compressed(self) -> bool:  # type: ignore[override]
        return self.form == "jpeg"

    def with_sizes(self, sizes: Numbers) -> Self:
        return replace(self, sizes=sizes).with_geometry(Geometry.padding(sizes))

    def image_sizes(self) -> Numbers:
        return np.broadcast_to(self.size, (len(self.index), 2)) if self.sizes is None else self.sizes

    def with_geometry(self, geometry: Geometry) -> Self:
        return replace(self, geometry=geometry, extents=geometry.extents if geometry.padded else None)

    @property
    def _needs_warping(self) -> bool:
        """Whether its geometry is more than rendering can apply."""
        return self.geometry is not None and (self.sizes is not None or not self.geometry.is_plain)

    def __getitem__(self, which: Any) -> Self:
        """Some steps of every sample, chosen as from an array of (samples, steps)."""
        return replace(self, index=self.index[which])

    def portable(self, allocate: Allocate) -> Self:
        return replace(self, values=self.values.packed(allocate))

    def decompressed(self, allocate: Allocate) -> Self:
        if not self.compressed:
            return self
        with reporting_damage("image"):
            if self._needs_warping and self.index.ndim == 1:
                return self._warped(allocate)
            shape = (*self.size, len(self.mean))
            # Misaligned on purpose: libjpeg-turbo writes aligned rows past the CPU's cache, which costs 7% more.
            memory = allocate(8 + len(self.values) * math.prod(shape))
            for file, image in zip(self.values.views(), memory[8:].reshape(len(self.values), -1), strict=True):
                if decode_jpeg(file, shape[2], image).shape != shape:
                    raise ValueError("it does not have its column's size")
        return replace(self, values=StoredValues.cut(memory, len(self.values), start=8), form="hwc")

    def _warped(self, allocate: Allocate) -> Self:
        """With all of the geometry applied but the mirroring. Only for `jpeg` and `hwc`."""
        from prep.ops.warp import warp_jpegs, warp_pixels

        assert self.geometry
        index, steps = self.index.ravel(), self.index[0].size
        geometry, sizes = self.geometry.repeated(steps), self.image_sizes().repeat(steps, 0)
        shape = (len(index), *geometry.size, len(self.mean))
        out = (memory := allocate(math.prod(shape))).reshape(shape)
        if self.compressed:
            warp_jpegs(self.values[index], sizes, geometry, out)
        else:
            warp_pixels(np.where(index >= 0, self.values.addresses[index], 0), sizes, geometry, out)
        return replace(
            self,
            values=StoredValues.cut(memory, len(index)),
            index=np.where(index >= 0, np.arange(len(index)), -1).reshape(self.index.shape),
            form="hwc",
            size=geometry.size,
            sizes=None,
            geometry=Geometry.whole(len(self.index), geometry.size).mirroring(self.geometry.mirrored),
        )

    def samples(self, planar: bool) -> Sequence[NDArray[Any]]:
        images = self._as_uint8()._rendered(planar, None, fresh)
        if self.form == "chw" and not planar:
            images = np.ascontiguousarray(np.moveaxis(images, -3, -1))
        if self.extents is not None:
            return [
                np.ascontiguousarray(own[:, :height, :width] if planar else own[:height, :width])
                for own, (height, width) in zip(images, self.extents.tolist(), strict=True)
            ]
        if not self.ragged:
            return list(images)
        return [own[:count] for own, count in zip(images, (self.index >= 0).sum(1).tolist(), strict=True)]

    def resembles(self, sample: NDArray[Any], planar: bool) -> bool:
        shaped = sample.ndim == self.index.ndim + 2 and sample.shape[-3 if planar else -1] == len(self.mean)
        return shaped and sample.dtype == np.uint8

    def with_samples(self, samples: Sequence[NDArray[Any]], planar: bool, allocate: Allocate) -> Self:
        extents, sides = None, slice(1, 3) if planar else slice(2)
        kinds = {(sample.dtype, sample.ndim, sample.shape[:1] if planar else sample.shape[2:]) for sample in samples}
        if self.extents is not None and len(kinds) == 1:
            extents, samples = np.array([sample.shape[sides] for sample in samples]), list(padded(samples))
        forms = {(sample.dtype.name, sample.shape[self.ragged :]) for sample in samples}
        (dtype, shape), channels = min(forms), len(self.mean)
        if len(forms) > 1:
            raise PrepError(f"must have one type and size, not both {min(forms)} and {max(forms)}")
        if dtype != "uint8":
            raise PrepError(f"must stay uint8, not {dtype}, since normalising comes afterwards: see mean= and std=")
        steps = () if self.ragged else self.index.shape[1:]
        if shape[:-3] != steps or len(shape) < 3 or shape[-3 if planar else -1] != channels or not all(shape):
            axes = [channels, "height", "width"] if planar else ["height", "width", channels]
            raise PrepError(f"must have the shape ({', '.join(map(str, [*steps, *axes]))}), not {shape}")
        real = self.index >= 0
        if self.ragged:
            counts = np.array(list(map(len, samples)))
            real = np.arange(counts.max()) < counts[:, None]
        memory = allocate(sum(sample.size for sample in samples))
        (np.concatenate if self.ragged else np.stack)(samples, out=memory.reshape(-1, *shape))
        places = np.cumsum(real) - 1 if self.ragged else np.arange(real.size)
        return replace(
            self,
            values=StoredValues.cut(memory, len(memory) // math.prod(shape[-3:])),
            index=np.where(real, places.reshape(real.shape), -1),
            form="chw" if planar else "hwc",
            size=(shape[-2], shape[-1]) if planar else (shape[-3], shape[-2]),
            geometry=None,
            sizes=None,
            extents=extents,
        )

    def collate(self, name: str, images: ImageFormat, allocate: Allocate) -> dict[str, Any]:
        batch = self._as_uint8() if images.from_pixels else self
        normalising = images.normalised and not batch.form.startswith("float")
        numbers = shift_and_scale(images.mean or self.mean, images.std or self.std, len(self.mean))
        array = batch._rendered(images.planar, numbers if normalising and not images.on_device else None, allocate)
        left = numbers if normalising and images.on_device else None
        entries: dict[str, Any] = {name: Rendered(array, left, self.index >= 0, self.extents)}
        if self.extents is not None:
            entries[f"{name}_shape"] = np.insert(self.extents, 0 if images.planar else 2, len(self.mean), 1)
            planes = array if images.planar else np.moveaxis(array, 3, 1)
            for image, (height, width) in zip(planes, self.extents.tolist(), strict=True):
                image[:, height:], image[:, :height, width:] = 0, 0
        if self.ragged:
            entries[f"{name}_shape"] = np.array([(count, *array.shape[2:]) for count in (self.index >= 0).sum(1)])
        return entries

    def _as_uint8(self) -> Self:
        if not self.form.startswith("float"):
            return self
        pixels = denormalise(self.values.read(self.form, (len(self.mean), *self.size)), self.mean, self.std)
        return replace(self, values=StoredValues.cut(pixels.ravel(), len(pixels)), form="hwc")

    def _rendered(self, planar: bool, numbers: NDArray[np.float32] | None, allocate: Allocate) -> NDArray[Any]:
        """The images with their geometry applied, and normalised by `numbers` if there are any."""
        from prep.ops.render import render

        if self._needs_warping:
            return self._warped(allocate)._rendered(planar, numbers, allocate)
        addresses = np.where(self.index >= 0, self.values.addresses[self.index], 0)
        stored = np.dtype(self.form if self.form.startswith("float") else "uint8")
        geometry = self.geometry or Geometry.whole(len(addresses), self.size)
        source = (len(self.mean), *self.size)
        return render(addresses, source, stored, self.form == "hwc", geometry, planar, numbers, allocate)
