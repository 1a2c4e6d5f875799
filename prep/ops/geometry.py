"""Which part of each sample's images is kept, and whether it is mirrored."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prep import seeded


@dataclass(frozen=True)
class Geometry:
    """A box and a flip for each sample of a batch. All of a sample's frames share them."""

    tops: NDArray[np.int64]
    lefts: NDArray[np.int64]
    mirrored: NDArray[np.bool_]
    size: tuple[int, int]
    """Height and width of every box."""

    @classmethod
    def whole(cls, count: int, size: tuple[int, int]) -> Geometry:
        return cls(np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count, bool), size)

    @classmethod
    def draw(
        cls,
        samples: NDArray[np.integer],
        seed: tuple[int | str, ...],
        crop: tuple[int, int] | None,
        flip: bool,
        size: tuple[int, int],
    ) -> Geometry:
        """For images of `size`. Each sample's draws depend on the seed and on its own number alone."""
        whole = cls.whole(len(samples), size)
        tops, lefts = whole.tops, whole.lefts
        if crop:
            tops, lefts = (
                (seeded.uniform(samples, *seed, name) * (side - kept + 1)).astype(np.int64)
                for name, side, kept in zip(("top", "left"), size, crop, strict=True)
            )
        return cls(tops, lefts, seeded.uniform(samples, *seed, "flip") < 0.5 if flip else whole.mirrored, crop or size)

    def sources(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each sample, the row of the image that each row of the result is, and likewise the columns."""
        down, across = np.arange(self.size[0]), np.arange(self.size[1])
        return self.tops[:, None] + down, self.lefts[:, None] + np.where(self.mirrored[:, None], across[::-1], across)
