"""An image of one size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.fields.field import Encoded, Field, Preview
from prep.fields.image_batch import ImageBatch
from prep.ops.jpeg import decode_jpeg
from prep.ops.normalise import denormalise, normalise
from prep.ops.stored_values import Allocate, Numbers, StoredValues
from prep.storage.folder import Bytes


class Image(Field, frozen=True):
    """uint8 HWC pixels, `raw` or as a `jpeg` file, which readers normalise. Or CHW floats, normalised already."""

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
        """Height and width."""
        height, width = self.shape[-3:-1] if self.holds_pixels else self.shape[-2:]
        return height, width

    @property
    def compressed(self) -> bool:
        return self.encoding.startswith("jpeg")

    @property
    def fixed_bytes(self) -> int | None:
        return self.decoded_bytes if self.encoding == "raw" else None

    def facts(self) -> dict[str, object]:
        size = "{1}x{0}".format(*self.image_size)
        return {
            "type": self.dtype,
            "number of channels": len(self.mean),
            "mean": self.mean,
            "std": self.std,
            "size": size,
        }

    def encode(self, value: Any) -> Encoded:
        """`value` is a JPEG file if that is the encoding, and otherwise contiguous HWC pixels."""
        return value if self.holds_pixels else normalise(value, self.mean, self.std).astype(self.dtype, copy=False)

    def decode(self, value: Bytes) -> NDArray[Any]:
        return self._decode_one(value)

    def _decode_one(self, value: Bytes) -> NDArray[Any]:
        if self.compressed:
            return decode_jpeg(value, len(self.mean))
        return np.ndarray(self.shape[-3:], self.dtype, value).copy()

    def gather(self, values: StoredValues, allocate: Allocate) -> ImageBatch:
        return self._batch(values, np.arange(len(values)))

    def _batch(self, values: StoredValues, index: Numbers, ragged: bool = False) -> ImageBatch:
        form: Any = "jpeg" if self.compressed else "hwc" if self.holds_pixels else self.dtype
        return ImageBatch(values, index, form, self.image_size, self.mean, self.std, ragged)

    def preview(self, value: Bytes) -> list[Preview]:
        from prep.ops.pictures import thumbnail

        image = self._decode_one(value)
        return [(thumbnail(image if self.holds_pixels else denormalise(image, self.mean, self.std)), "")]
