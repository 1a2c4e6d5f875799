"""A whole number for each pixel of a row's image, such as its class."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields.deferred import Deferred, ImageFormat, padded, reporting_damage
from prep.fields.field import Encoded, Field, Overlay
from prep.fields.image_batch import check_sizes
from prep.ops.geometry import Geometry
from prep.ops.mask_png import DEPTH_AT, SIZE_AT, decode_mask, encode_mask, mask_size
from prep.ops.placement import Size
from prep.ops.statistics import Statistics, measure
from prep.ops.stored_values import Allocate, Numbers, StoredValues, fresh
from prep.storage.folder import Bytes


class Mask(Field, frozen=True):
    """Ids from 0 to 65,535, stored as a grey PNG file. It loads as int64, which is what losses take."""

    dtype: str = "int64"
    encoding: str = "png"

    identifies: ClassVar[bool] = False

    @property
    def varies(self) -> bool:
        return -1 in self.shape

    @property
    def compressed(self) -> bool:
        return True

    def facts(self) -> dict[str, object]:
        return {"type": self.encoding}

    def encode(self, value: Any) -> bytes:
        return encode_mask(value)

    def statistics(self, values: Sequence[Encoded]) -> dict[str, Statistics]:
        return {f"{self.name}.shape": measure(np.array(list(map(mask_size, values))))} if self.varies else {}

    def decode(self, value: Bytes) -> NDArray[Any]:
        with reporting_damage("mask"):
            return decode_mask(value).astype(self.dtype)

    def gather(self, values: StoredValues, allocate: Allocate) -> MaskBatch:
        with reporting_damage("mask"):
            if values.sizes.min() <= DEPTH_AT:
                raise ValueError("it is cut off")
            sizes = check_sizes(values.read(">u4", (2,), at=SIZE_AT)[:, ::-1].astype(np.int64))
            if not self.varies and (sizes != self.shape).any():
                raise ValueError("it does not have its column's size")
        geometry = Geometry.padding(sizes)
        return MaskBatch(values, sizes, geometry if self.varies else replace(geometry, padded=False))

    def cropped(self, size: Size) -> Self:
        return msgspec.structs.replace(self, shape=size)

    def overlay(self, row: Mapping[str, Any], classes: Sequence[str]) -> Overlay:
        from prep.ops.pictures import draw_mask

        return partial(draw_mask, row[self.name])


@dataclass(frozen=True)
class Narrow:
    """Whole numbers that the reader's device makes int64, so that fewer bytes have to travel."""

    values: NDArray[Any]


@dataclass(frozen=True)
class MaskBatch(Deferred):
    values: StoredValues | Sequence[NDArray[Any]] | NDArray[Any]
    """Files, or their ids."""
    sizes: Numbers
    geometry: Geometry
    applied: bool = False
    """Whether the values are one array, to which the geometry has been applied."""

    @property
    def compressed(self) -> bool:  # type: ignore[override]
        return isinstance(self.values, StoredValues)

    def image_sizes(self) -> Numbers:
        return self.sizes

    def with_geometry(self, geometry: Geometry) -> Self:
        return replace(self, geometry=geometry)

    def portable(self, allocate: Allocate) -> Self:
        return replace(self, values=self.values.packed(allocate)) if isinstance(self.values, StoredValues) else self

    def decompressed(self, allocate: Allocate) -> Self:
        """Each mask is cropped as soon as it is decoded, and is decoded no further down than the crop reaches."""
        from prep.ops.warp import pick_ids

        if self.applied:
            return self
        (down, across), fill, masks = self.geometry.sources(), self.geometry.border.mask_fill, self.values
        if isinstance(masks, StoredValues):
            small = masks.read("uint8", (), at=DEPTH_AT).max() == 8
            each = map(decode_mask, masks.views(), (down.max(1).clip(0) + 1).tolist(), strict=True)
        else:
            small, each = masks[0].dtype == np.uint8, iter(masks)  # type: ignore[assignment]
        shape, dtype = (len(down), *self.geometry.size), np.dtype("uint8" if small and 0 <= fill < 256 else "int32")
        out = allocate(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
        with reporting_damage("mask"):
            for ids, rows, columns, own in zip(each, down, across, out, strict=True):
                pick_ids(ids, rows, columns, fill, own)
        return replace(self, values=out, applied=True)

    def _array(self) -> NDArray[Any]:
        return np.asarray(self.decompressed(fresh).values)

    def samples(self, planar: bool) -> Sequence[NDArray[Any]]:
        sizes = self.sizes.tolist() if self.geometry.padded else [self.geometry.size] * len(self.sizes)
        return [
            own[:height, :width].astype(np.int64) for own, (height, width) in zip(self._array(), sizes, strict=True)
        ]

    def with_samples(self, samples: Sequence[NDArray[Any]], planar: bool, allocate: Allocate) -> Self:
        if odd := [own for own in samples if own.ndim != 2 or own.dtype.kind not in "biu" or not own.size]:
            raise PrepError(f"must stay whole numbers of the shape (height, width), not {odd[0].dtype} {odd[0].shape}")
        if len(shapes := {own.shape for own in samples}) > 1 and not self.geometry.padded:
            raise PrepError(f"must have one size, not both {min(shapes)} and {max(shapes)}")
        sizes = np.array([own.shape for own in samples])
        geometry = replace(Geometry.padding(sizes), padded=self.geometry.padded)
        values = padded([own.astype(np.int64, copy=False) for own in samples], allocate)
        return replace(self, values=values, sizes=sizes, geometry=geometry, applied=True)

    def collate(self, name: str, images: ImageFormat, allocate: Allocate) -> dict[str, Any]:
        ids = self._array()
        own = ids.copy() if images.on_device else allocate(8 * ids.size).view(np.int64).reshape(ids.shape)
        if not images.on_device:
            np.copyto(own, ids)
        shapes = {f"{name}_shape": self.sizes} if self.geometry.padded else {}
        return {name: Narrow(own) if images.on_device else own, **shapes}
