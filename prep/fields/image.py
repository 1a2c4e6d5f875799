"""An image."""

import struct
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prep.fields.deferred import reporting_damage
from prep.fields.field import Encoded, Field, Overlay, Preview
from prep.fields.image_batch import ImageBatch, check_sizes
from prep.ops.jpeg import decode_jpeg, jpeg_size
from prep.ops.normalise import denormalise, normalise, normalise_as_halves
from prep.ops.placement import Size
from prep.ops.statistics import Statistics, measure
from prep.ops.stored_values import Allocate, Numbers, StoredValues
from prep.storage.folder import Bytes

_SIDES = struct.Struct("<qq")


class Image(Field, frozen=True):
    """uint8 HWC pixels, `raw` or as a `jpeg` file, which readers normalise. Or CHW floats, normalised already.

    Pixels may have any height and width. They are then an `array`, after those two as int64, or a `jpeg` file.
    """

    dtype: str = "uint8"
    encoding: str = "raw"
    mean: tuple[float, ...] = ()
    """One for each channel, on pixels scaled to [0, 1]."""
    std: tuple[float, ...] = ()

    @property
    def holds_pixels(self) -> bool:
        return self.dtype == "uint8"

    @property
    def image_size(self) -> tuple[int, int]:
        """Height and width, which are -1 if they vary."""
        height, width = self.shape[-3:-1] if self.holds_pixels else self.shape[-2:]
        return height, width

    @property
    def varies(self) -> bool:
        return -1 in self.image_size

    @property
    def compressed(self) -> bool:
        return self.encoding.startswith("jpeg")

    @property
    def fixed_bytes(self) -> int | None:
        return self.decoded_bytes if self.encoding == "raw" else None

    def facts(self) -> dict[str, object]:
        size = {} if self.varies else {"size": "{1}x{0}".format(*self.image_size)}
        return {"type": self.dtype, "number of channels": len(self.mean), "mean": self.mean, "std": self.std, **size}

    def encode(self, value: Any) -> Encoded:
        """`value` is a JPEG file if that is the encoding, and otherwise contiguous HWC pixels."""
        if self.varies and not self.compressed:
            return b"".join([_SIDES.pack(*value.shape[:2]), value])
        if self.holds_pixels:
            return value
        return (normalise_as_halves if self.dtype == "float16" else normalise)(value, self.mean, self.std)

    def statistics(self, values: Sequence[Encoded]) -> dict[str, Statistics]:
        if not self.varies:
            return {}
        return {f"{self.name}.shape": measure(np.array([(*self.size_of(value), len(self.mean)) for value in values]))}

    def size_of(self, value: Bytes) -> Size:
        if not self.varies:
            return self.image_size
        return jpeg_size(value) if self.compressed else _SIDES.unpack_from(value)

    def decode(self, value: Bytes) -> NDArray[Any]:
        return self._decode_one(value)

    def _decode_one(self, value: Bytes) -> NDArray[Any]:
        with reporting_damage("image"):
            if self.compressed:
                return decode_jpeg(value, len(self.mean))
            if self.varies:
                return np.frombuffer(value, np.uint8, offset=_SIDES.size).reshape(*self.size_of(value), -1).copy()
        return np.ndarray(self.shape[-3:], self.dtype, value).copy()

    def gather(self, values: StoredValues, allocate: Allocate) -> ImageBatch:
        if not self.varies:
            return self._batch(values, np.arange(len(values)))
        with reporting_damage("image"):
            if self.compressed:
                from prep.ops.tiles import jpeg_sizes

                sizes = check_sizes(jpeg_sizes(values))
            else:
                pixels = StoredValues(values.offsets + _SIDES.size, values.sizes - _SIDES.size, values.memory)
                sizes = check_sizes(values.read("int64", (2,))) if pixels.sizes.min() > 0 else np.ones((1, 2), np.int64)
                if (sizes.prod(1) * len(self.mean) != pixels.sizes).any():
                    raise ValueError("it has not as many pixels as its size says")
                values = pixels
        return self._batch(values, np.arange(len(values))).with_sizes(sizes)

    def _batch(self, values: StoredValues, index: Numbers, ragged: bool = False) -> ImageBatch:
        form: Any = "jpeg" if self.compressed else "hwc" if self.holds_pixels else self.dtype
        return ImageBatch(values, index, form, self.image_size, self.mean, self.std, ragged)

    def cropped(self, size: Size) -> Self:
        """Whole images of one size are held while they are cropped."""
        larger = self.varies or size[0] * size[1] > self.image_size[0] * self.image_size[1]
        sides = (*size, len(self.mean)) if self.holds_pixels else (len(self.mean), *size)
        return replace(self, shape=(*self.shape[:-3], *sides)) if larger else self

    def preview(self, value: Bytes, overlays: Sequence[Overlay] = ()) -> list[Preview]:
        from prep.ops.pictures import thumbnail

        image = self._decode_one(value)
        return [(thumbnail(image if self.holds_pixels else denormalise(image, self.mean, self.std), overlays), "")]
