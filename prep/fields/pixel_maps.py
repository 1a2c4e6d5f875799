"""A number for each pixel of each step, such as depth or a segmentation."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.fields.array import Array
from prep.fields.deferred import Column, Padded
from prep.ops.geometry import Geometry


class PixelMaps(Array, frozen=True):
    """An array of (steps, height, width), or with channels after those. It is resized and cropped with nearest."""

    @property
    def image_size(self) -> tuple[int, int]:
        return self.shape[1], self.shape[2]

    def warped(self, values: Column, geometry: Geometry) -> Column:
        """A batch's maps, with or without an axis of steps, as their samples' frames are cropped and mirrored."""
        down, across = geometry.sources()

        def warp(maps: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
            planes = maps[..., None] if len(self.shape) == 3 else maps
            picked = planes.take(rows, -3).take(columns, -2)
            picked[..., rows < 0, :, :], picked[..., columns < 0, :] = 0, 0
            return picked[..., 0] if len(self.shape) == 3 else picked

        if isinstance(values, Padded):
            return replace(values, arrays=list(map(warp, values.arrays, down, across, strict=True)))
        return np.stack(list(map(warp, np.asarray(values), down, across, strict=True)))
