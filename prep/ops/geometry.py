"""Which part of each sample's images is kept, at what size, and whether it is mirrored."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.ops.placement import Size
from prep.ops.stored_values import Numbers

RADIUS = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
"""How many pixels a filter reaches to each side, when it does not shrink."""


@dataclass(frozen=True)
class Border:
    """What a window shows where it reaches past the image."""

    mode: str = "constant"
    """As in `numpy.pad`: constant, edge, reflect or symmetric."""
    fill: tuple[int, ...] = (0,)
    """One level, or one for each channel."""
    mask_fill: int = 0


@dataclass(frozen=True)
class Geometry:
    """For each sample of a batch, a box is cut out and resized, a window is taken from that, and it may be mirrored.

    All of a sample's images, frames, masks and boxes share these steps. Pairs of numbers are down and then across.
    """

    starts: Numbers
    """Each box's top and left in the stored image."""
    extents: Numbers
    """Its height and width."""
    resized: Numbers
    corners: Numbers
    """Each window's top and left in the resized box. It may reach outside."""
    size: Size
    """Of every window."""
    mirrored: NDArray[np.bool_]
    filter: str = ""
    """Empty if nothing is resized."""
    border: Border = Border()
    padded: bool = False
    """Whether the window is only the room that the largest sample needs, and each sample is its whole box."""

    @classmethod
    def windows(cls, sizes: Numbers, corners: Numbers, size: Size) -> Geometry:
        """Of whole images of these sizes."""
        return cls(np.zeros_like(corners), sizes, sizes, corners, size, np.zeros(len(sizes), bool))

    @classmethod
    def whole(cls, count: int, size: Size) -> Geometry:
        return cls.windows(np.broadcast_to(size, (count, 2)), np.zeros((count, 2), np.int64), size)

    @classmethod
    def padding(cls, sizes: Numbers) -> Geometry:
        """Each image whole, at the top left of the room that the largest needs."""
        return replace(cls.windows(sizes, np.zeros_like(sizes), tuple(sizes.max(0).tolist())), padded=True)

    def mirroring(self, mirrored: NDArray[np.bool_]) -> Geometry:
        """A padded image goes to the right of its window, so that it is at the left once that is mirrored."""
        corners = (self.resized - self.size) * (0, 1) * mirrored[:, None] if self.padded else self.corners
        return replace(self, mirrored=mirrored, corners=corners)

    def repeated(self, times: int) -> Geometry:
        """With so many entries for each sample, one for each of its frames."""
        arrays: dict[str, Any] = {
            name: getattr(self, name).repeat(times, 0)
            for name in ("starts", "extents", "resized", "corners", "mirrored")
        }
        return replace(self, **arrays) if times > 1 else self

    @cached_property
    def is_plain(self) -> bool:
        """Whether each window is a part of the stored image as it is."""
        return not self.filter and bool(((self.corners >= 0) & (self.corners + self.size <= self.resized)).all())

    def sources(self, mirrored: bool = True) -> tuple[Numbers, Numbers]:
        """For each sample, the stored row that each row of the result is nearest to, and likewise the columns.

        -1 stands for a constant border.
        """
        down, across = self._sources(0), self._sources(1)
        return down, np.where(self.mirrored[:, None], across[:, ::-1], across) if mirrored else across

    def _sources(self, axis: int) -> Numbers:
        sides, mode = self.resized[:, axis, None], self.border.mode
        places = self.corners[:, axis, None] + np.arange(self.size[axis])
        if mode in ("reflect", "symmetric"):
            repeats = int(mode == "symmetric")
            period = np.maximum(1, 2 * (sides - 1 + repeats))
            places = np.minimum(places % period, period - repeats - places % period)
        inside = places.clip(0, sides - 1)
        nearest = inside
        if self.filter:  # Pillow adds up its steps, and the rounding of that sum decides between two pixels.
            steps = np.repeat(self.extents[:, axis, None] / sides, int(inside.max()) + 1, 1)
            steps[:, 0] /= 2
            nearest = np.take_along_axis(steps.cumsum(1), inside, 1).astype(np.int64)
        return np.where((inside == places) | (mode != "constant"), self.starts[:, axis, None] + nearest, -1)

    def regions(self) -> Numbers:
        """For each sample, the top, left, bottom and right of the stored pixels that its result depends on."""
        if self.filter not in RADIUS:
            sources = self.sources(mirrored=False)
            firsts = [np.where(own < 0, own.max(1, keepdims=True), own).min(1).clip(0) for own in sources]
            return np.stack([*firsts, *(own.max(1).clip(0) + 1 for own in sources)], 1)
        steps = self.extents / self.resized
        reach = RADIUS[self.filter] * np.maximum(steps, 1) + 1
        ends = self.corners * steps - reach, (self.corners + self.size) * steps + reach
        return np.hstack([self.starts + own.clip(0, self.extents).astype(np.int64) for own in ends])

    def affine(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each sample's scale and shift for x and y, from the stored image's coordinates to the result's."""
        scale = self.resized / self.extents
        scale, shift = scale[:, ::-1], (-self.starts * scale - self.corners)[:, ::-1]
        scale[self.mirrored, 0] *= -1
        shift[self.mirrored, 0] = self.size[1] - shift[self.mirrored, 0]
        return scale, shift
