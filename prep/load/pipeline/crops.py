"""The crops that a reader takes as `crop=`. Their arguments and distributions are torchvision's."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields.image_batch import MAX_SIDE
from prep.ops.geometry import Border, Geometry
from prep.ops.placement import Size
from prep.ops.stored_values import Numbers

Uniform = Callable[[str], NDArray[np.float64]]
"""For each name, a number in [0, 1) for every sample."""

_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
"""By Pillow's numbers."""
_MODES = ("constant", "edge", "reflect", "symmetric")
_ATTEMPTS = 10


@dataclass(frozen=True)
class Crop:
    """What the three have in common. Each checks its settings when it is built, and puts them in one form."""

    size: int | Sequence[int]

    def __post_init__(self) -> None:
        sides = self._whole("size", "one side, or the height and the width", (1, 2), 1, MAX_SIDE)
        self._set(size=(sides[0], sides[-1]))

    @property
    def shape(self) -> Size:
        """Height and width."""
        return self.size  # type: ignore[return-value]

    @property
    def is_plain(self) -> bool:
        """Whether it never resizes or pads."""
        return False

    @property
    def resizes(self) -> bool:
        return False

    def check(self, least: Size, channels: int, varied: bool) -> None:
        """Raise unless it can be taken from images with these smallest sides."""

    def draw(self, sizes: Numbers, uniform: Uniform) -> Geometry:
        """For images of these heights and widths."""
        raise NotImplementedError

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _wrong(self, name: str, wanted: str) -> PrepError:
        return PrepError(f"The {name} of {type(self).__name__} can't be {getattr(self, name)!r}. Give {wanted}.")

    def _whole(self, name: str, wanted: str, counts: Sequence[int], least: int, most: int) -> tuple[int, ...]:
        value = getattr(self, name)
        numbers = list(value) if isinstance(value, Sequence) or np.ndim(value) else [value]
        if len(numbers) not in counts or not all(_is_whole(own) and least <= own <= most for own in numbers):
            raise self._wrong(name, f"{wanted}, in whole numbers from {least:,} to {most:,}")
        return tuple(map(int, numbers))

    def _filter(self, given: Any) -> str:
        """From a name, or from Pillow's or torchvision's constant."""
        value = getattr(given, "value", given)
        if (name := _FILTERS.get(value) if isinstance(value, int) else str(value).lower()) not in _FILTERS.values():
            raise self._wrong("interpolation", f"one of {', '.join(_FILTERS.values())}")
        return str(name)

    def _mask_fill(self) -> int:
        return self._whole("mask_fill", "an id", (1,), -(2**31), 2**31 - 1)[0]


@dataclass(frozen=True)
class RandomResizedCrop(Crop):
    """A random part of each image, resized to `size`: one side, or the height and the width.

    `scale` bounds its share of the image's area, and `ratio` its width over its height.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool | None = True
    """Pillow always smooths when it shrinks, so this may not be False."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("scale", "ratio"):
            try:
                low, high = map(float, getattr(self, name))
            except TypeError, ValueError:
                low = high = math.nan
            if not 0 <= low <= high < math.inf or not (low if name == "ratio" else high):
                raise self._wrong(name, "the lowest and the highest, above 0")
            self._set(**{name: (low, high)})
        if self.antialias not in (True, None):
            raise self._wrong("antialias", "True, since the pixels are Pillow's")
        self._set(interpolation=self._filter(self.interpolation))

    @property
    def resizes(self) -> bool:
        return True

    def draw(self, sizes: Numbers, uniform: Uniform) -> Geometry:
        extents, waiting, logs = self._fallback(sizes), np.ones(len(sizes), bool), np.log(self.ratio)
        for attempt in range(_ATTEMPTS):
            area = sizes.prod(1) * (self.scale[0] + (self.scale[1] - self.scale[0]) * uniform(f"area {attempt}"))
            ratio = np.exp(logs[0] + (logs[1] - logs[0]) * uniform(f"ratio {attempt}"))
            tried = np.rint(np.sqrt(np.stack([area / ratio, area * ratio], 1)))
            fits = waiting & ((tried > 0) & (tried <= sizes)).all(1)
            extents[fits], waiting = tried[fits], waiting & ~fits
            if not waiting.any():
                break
        starts = np.where(waiting[:, None], (sizes - extents) // 2, _anywhere(sizes - extents, uniform))
        whole = Geometry.whole(len(sizes), self.shape)
        return replace(whole, starts=starts, extents=extents, filter=self.interpolation)

    def _fallback(self, sizes: Numbers) -> Numbers:
        """The most of the image that has an allowed ratio, for when no attempt fits."""
        (height, width), (low, high) = sizes.T, self.ratio
        down = np.where(width / height < low, np.rint(width / low), height)
        across = np.where(width / height > high, np.rint(height * high), width)
        return np.stack([down, across], 1).astype(np.int64).clip(1, sizes)


@dataclass(frozen=True)
class RandomCrop(Crop):
    """A random window of `size`, from each image with `padding` around it.

    `padding` is one number, those for left and right and for top and bottom, or left, top, right and bottom. With
    `pad_if_needed`, an image that is still too small gets more. `fill` is a level, or one for each channel.
    """

    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: int | Sequence[int] = 0
    padding_mode: str = "constant"
    _: KW_ONLY
    mask_fill: int = 0
    """The id that a mask has in constant padding, such as the one that the loss ignores."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(padding=0 if self.padding is None else self.padding)
        sides = self._whole("padding", "one number, two or four", (1, 2, 4), 0, MAX_SIDE)
        self._set(padding=sides * (4 // len(sides)), mask_fill=self._mask_fill())
        self._set(fill=self._whole("fill", "one level, or one for each channel", (1, 3), 0, 255))
        if self.padding_mode not in _MODES:
            raise self._wrong("padding_mode", f"one of {', '.join(_MODES)}")

    @property
    def _margins(self) -> Numbers:
        """Top and left, and then bottom and right."""
        return np.reshape(self.padding, (2, 2))[:, ::-1]  # type: ignore[arg-type]

    @property
    def is_plain(self) -> bool:
        return not (self.pad_if_needed or self._margins.any())

    def check(self, least: Size, channels: int, varied: bool) -> None:
        if np.size(self.fill) > channels:
            raise self._wrong("fill", "one level, since the images are grey")
        if not self.pad_if_needed and (least + self._margins.sum(0) < self.shape).any():
            (height, width), (down, across) = self.shape, least
            images = f"images as narrow as {across} or as low as {down}" if varied else f"images of {across}x{down}"
            raise PrepError(
                f"A crop of {width}x{height} does not fit in {images}. "
                "Use prep.RandomCrop with pad_if_needed=True, or prep.RandomResizedCrop."
            )

    def draw(self, sizes: Numbers, uniform: Uniform) -> Geometry:
        spare = sizes + self._margins.sum(0) - self.shape
        corners = _anywhere(np.abs(spare), uniform) - self._margins[0] + np.minimum(spare, 0)
        border = Border(self.padding_mode, self.fill, self.mask_fill)  # type: ignore[arg-type]
        return replace(Geometry.windows(sizes, corners, self.shape), border=border)


@dataclass(frozen=True)
class CenterCrop(Crop):
    """The middle of each image, after torchvision's `Resize(resize)` if that is given.

    `resize` is the shorter side, or the height and the width. An image that is too small is padded with black.
    """

    resize: int | Sequence[int] | None = None
    interpolation: Any = "bilinear"
    _: KW_ONLY
    mask_fill: int = 0
    """The id that a mask has in the padding."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resize is not None:
            self._set(
                resize=self._whole("resize", "the shorter side, or the height and the width", (1, 2), 1, MAX_SIDE)
            )
        self._set(interpolation=self._filter(self.interpolation), mask_fill=self._mask_fill())
        if self.resize is None and self.interpolation != CenterCrop.interpolation:
            raise self._wrong("interpolation", "it only with resize")

    @property
    def resizes(self) -> bool:
        return self.resize is not None

    def draw(self, sizes: Numbers, uniform: Uniform) -> Geometry:
        resized = sizes
        if self.resize is not None and np.size(self.resize) == 1:
            resized = (self.resize * sizes / sizes.min(1, keepdims=True)).astype(np.int64)
        elif self.resize is not None:
            resized = np.broadcast_to(self.resize, sizes.shape)
        spare = resized - self.shape
        corners = np.where(spare < 0, -(-spare // 2), np.rint(spare / 2).astype(np.int64))
        filter, border = self.interpolation * self.resizes, Border(mask_fill=self.mask_fill)
        return replace(Geometry.windows(sizes, corners, self.shape), resized=resized, filter=filter, border=border)


AnyCrop = Crop | int | Mapping[str, int]


def as_crop(crop: AnyCrop) -> Crop:
    """A side, or a dict of the width and the height, is a `RandomCrop`."""
    if isinstance(crop, Crop):
        return crop
    sides = crop if isinstance(crop, Mapping) else {"width": crop, "height": crop}
    if set(sides) != {"width", "height"} or not all(map(_is_whole, sides.values())):
        raise PrepError(
            f"crop can't be {crop!r:.80}. Give one side, as in 224, dict(width=96, height=112), or one of "
            "prep.RandomResizedCrop(224), prep.RandomCrop(32, padding=4) and prep.CenterCrop(224, resize=256)."
        )
    return RandomCrop((sides["height"], sides["width"]))


def _is_whole(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _anywhere(spare: Numbers, uniform: Uniform) -> Numbers:
    """A top and a left, from 0 to `spare`."""
    return (np.stack([uniform("top"), uniform("left")], 1) * (spare + 1)).astype(np.int64)
