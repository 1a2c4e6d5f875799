"""Where a source's pixels land in the stored image. The job follows it, and readers work it out again."""

from functools import lru_cache
from typing import NamedTuple

Size = tuple[int, int]
"""Height and width."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""


class Placement(NamedTuple):
    """The `box` of the source is brought to the size `resized`, and put at `corner` of an image of `size`."""

    box: Box
    resized: Size
    corner: tuple[int, int]
    """Top and left."""
    size: Size

    @property
    def scale(self) -> tuple[float, float]:
        """For x and y. A stored coordinate is the source's times this, plus `shift`."""
        left, top, right, bottom = self.box
        return self.resized[1] / (right - left), self.resized[0] / (bottom - top)

    @property
    def shift(self) -> tuple[float, float]:
        across, down = self.scale
        return self.corner[1] - self.box[0] * across, self.corner[0] - self.box[1] * down


@lru_cache(maxsize=1024)
def place(source: Size, size: Size, fit: str) -> Placement:
    """cover and pad are as in Pillow's `ImageOps.fit` and `ImageOps.pad`."""
    (rows, columns), (height, width) = source, size
    ratio, wanted = columns / rows, width / height
    box: Box = (0, 0, columns, rows)
    if fit == "cover":
        kept = wanted * rows if ratio > wanted else columns, columns / wanted if ratio < wanted else rows
        x, y = (columns - kept[0]) * 0.5, (rows - kept[1]) * 0.5
        box = (x, y, x + kept[0], y + kept[1])
    down, across = size
    if fit == "pad":
        across = max(1, round(columns / rows * height)) if ratio < wanted else width
        down = max(1, round(rows / columns * width)) if ratio > wanted else height
    if fit == "crop":
        down, across = min(rows, height), min(columns, width)
        left, top = (columns - across) // 2, (rows - down) // 2
        box = (left, top, left + across, top + down)
    return Placement(box, (down, across), (round((height - down) * 0.5), round((width - across) * 0.5)), size)


def shrunk(source: Size, longest: int | None, shortest: int | None) -> Size:
    """The size with no side over `longest` and the shorter not over `shortest`, rounded as torchvision's `Resize`."""
    short, long = sorted(source)
    if shortest and short > shortest:
        short, long = shortest, int(shortest * long / short)
    if longest and long > longest:
        short, long = max(1, int(longest * short / long)), longest
    return (short, long) if source[0] <= source[1] else (long, short)
