"""The totals that the image kernel counted, as the figures that people want."""

import math
from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class ImageFigures:
    formats: dict[str, int]
    """Source images by format and colour mode."""
    longer_sides: dict[str, int]
    """Source images by the range that their longer side is in."""
    rotated: int
    converted: int
    """From another colour mode than the stored one."""
    measured: int
    """How many images the rest is from."""
    mean: list[float]
    """Of each channel of the stored pixels, scaled to [0, 1]."""
    std: list[float]


def image_figures(figures: dict[str, int]) -> ImageFigures | None:
    formats: Counter[str] = Counter()
    sides: Counter[int] = Counter()
    rotated = 0
    for name, count in figures.items():
        if name.startswith("source/") and count:
            _, form, side, turned = name.split("/")
            formats[form] += count
            sides[int(side)] += count
            rotated += count * (turned == "rotated")
    if not formats:
        return None
    channels = [c for c in range(3) if f"sum/{c}" in figures]
    mean, square = (
        [figures[f"{name}/{c}"] / max(1, figures["measured_pixels"]) for c in channels]
        for name in ("sum", "sum_of_squares")
    )
    stored = "L" if len(channels) == 1 else "RGB"
    return ImageFigures(
        formats=dict(formats.most_common()),
        longer_sides={f"{side} to {2 * side - 1}": sides[side] for side in sorted(sides)},
        rotated=rotated,
        converted=sum(count for form, count in formats.items() if form.rpartition(" ")[2] != stored),
        measured=figures.get("measured_images", 0),
        mean=[round(value / 255, 4) for value in mean],
        std=[round(math.sqrt(max(0, s - m * m)) / 255, 4) for m, s in zip(mean, square, strict=True)],
    )


def psnr(figures: dict[str, int]) -> float | None:
    """Of the stored JPEGs against the exact pixels, in decibels. None where nothing was compared."""
    if not figures.get("compared_values"):
        return None
    error = figures["squared_error"] / figures["compared_values"]
    return 10 * math.log10(255**2 / error) if error else math.inf
