"""The image kernel's settings and columns."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice, tee
from typing import ClassVar, Literal

import numpy as np

from prep.errors import PrepError
from prep.fields import AnyField, Image
from prep.fields.field import Encoded
from prep.kernels import LARGE_ROW_BYTES, MAX_ROW_BYTES, Convert, Recipe
from prep.ops.normalise import check_normalising
from prep.ops.statistics import Statistics
from prep.records import Accepts, Content, Picture
from prep.settings import check_settings

MAX_SIDE = 16384
_JUDGED = 32
"""So many 16-bit images must all be dark for a job to stop before it begins."""


def too_dark(brightest: int, also: str = "") -> tuple[str, ...]:
    """What to say of 16-bit images whose values are all low. `also` is any other flag that going on needs."""
    bits = max(8, brightest.bit_length() + 1 & ~1)
    return (
        f"16-bit values reach only {brightest:,} here, so the images would be stored nearly black.",
        "To go on, add one of these lines to the command:",
        f"--bits {bits}{also}  # {2**bits - 1:,} is white, and an image with a higher value is a reject",
        f"--bits 16{also}  # 65,535 is white, and the images are meant to be dark",
    )


@dataclass(frozen=True, kw_only=True)
class Images:
    """Decode each image, bring it to one size, and encode it. The pixels are those that Pillow would give."""

    kind: ClassVar[str] = "images"
    accepts: ClassVar[Accepts] = Accepts(Content.PICTURE)

    width: int | None = None
    """The width of the stored images. With no size given, images keep theirs, which must then agree."""
    height: int | None = None
    """The height of the stored images."""
    fit: Literal["stretch", "cover", "pad", "crop"] = "stretch"
    """stretch ignores the shape; cover scales and trims; pad scales and adds borders; crop cuts out the centre."""
    filter: Literal["bicubic", "bilinear", "lanczos", "nearest", "box", "hamming"] = "bicubic"
    """Pillow's resampling filter."""
    color: Literal["rgb", "grey"] | None = None
    """Three channels or one. By default rgb, except for sources of bare grey arrays, such as MNIST."""
    background: int = 255
    """The grey level, from 0 to 255, that shows through transparent pixels."""
    border: int = 0
    """The grey level of the borders that pad adds, and that crop adds to an image that is too small."""
    bits: int | None = None
    """How many of a 16-bit file's bits are in use, such as 12. By default 16, unless that is nearly black."""
    draft: bool = False
    """Let the decoder shrink large JPEGs by 2, 4 or 8 first. Faster, but no longer Pillow's exact pixels."""
    encoding: Literal["raw", "jpeg"] = "raw"
    """raw is exact, with nothing to decode; jpeg is the smallest."""
    quality: int = 90
    """For jpeg, from 1 to 100."""
    dtype: Literal["uint8", "float16", "float32"] = "uint8"
    """For raw. Floats are stored normalised, with channels first."""
    mean: float | tuple[float, ...] = 0.0
    """On pixels scaled to [0, 1]; one number, or one for each channel. Stored with the data set."""
    std: float | tuple[float, ...] = 1.0
    """What pixels are divided by, after the mean is taken off; one number, or one for each channel."""

    def __post_init__(self) -> None:
        check_settings(
            self,
            width=(1, MAX_SIDE),
            height=(1, MAX_SIDE),
            quality=(1, 100),
            background=(0, 255),
            border=(0, 255),
            bits=(1, 16),
        )
        if (self.width is None) != (self.height is None):
            raise PrepError("Give both --width and --height, or neither to keep the images' own size.")
        if self.encoding == "jpeg" and self.dtype != "uint8":
            raise PrepError(f"jpeg holds uint8 pixels only. For dtype {self.dtype}, pass --encoding raw.")
        if self.encoding == "raw" and self.quality != Images.quality:
            raise PrepError("quality is for jpeg, and the encoding is raw. Pass --encoding jpeg, or leave quality out.")
        for name in ("mean", "std"):
            check_normalising(name, tuple(np.ravel(getattr(self, name)).tolist()), self.channels)
        if self.width and self.color:
            self._check_row()

    def _check_row(self) -> None:
        if (size := self.columns()[0].decoded_bytes) > MAX_ROW_BYTES:
            raise PrepError(
                f"An image of {self.width}x{self.height} takes {size:,} bytes as {self.color} {self.dtype}, where the "
                f"limit is {MAX_ROW_BYTES:,}. Pass a smaller --width and --height."
            )

    @property
    def threaded(self) -> bool:
        return not self.width or self.columns()[0].decoded_bytes <= LARGE_ROW_BYTES

    @property
    def channels(self) -> int:
        return 1 if self.color == "grey" else 3

    def _each(self, name: str) -> tuple[float, ...]:
        """The mean or the std of each channel."""
        value = getattr(self, name)
        values = tuple(value) if isinstance(value, tuple) else (value,)
        return tuple(map(float, values)) * (self.channels // len(values))

    def recipe(self) -> Recipe:
        settings = asdict(self) | {"mean": self._each("mean"), "std": self._each("std")}
        return settings | ({} if self.encoding == "jpeg" else {"quality": None})

    def resolve(self, first: Iterator[Picture], saved: Sequence[AnyField] = ()) -> Images:
        from prep.ops.decode import DARK, brightest_values

        first, again = tee(first)
        brightest = 0
        for value in islice(brightest_values(again), _JUDGED) if self.bits is None else ():
            if (brightest := max(brightest, value)) >= DARK:
                return replace(self, bits=16)._sized(first, saved)
        if brightest:
            raise PrepError(*too_dark(brightest))
        return self._sized(first, saved)

    def _sized(self, first: Iterator[Picture], saved: Sequence[AnyField]) -> Images:
        from prep.ops.decode import first_shape

        if self.width and self.color:
            return self
        if saved and isinstance(column := saved[0], Image):
            height, width, channels = *column.image_size, len(column.mean)
        else:
            height, width, channels = first_shape(first, sized=not self.width)
        color = self.color or ("grey" if channels == 1 else "rgb")
        if self.width:
            return replace(self, color=color)
        if max(width, height) > MAX_SIDE:
            raise PrepError(
                f"The first image is {width}x{height}, and a stored side may be {MAX_SIDE}. Pass --width and --height."
            )
        return _KeptSize(**asdict(replace(self, width=width, height=height, color=color)))

    @property
    def shape(self) -> tuple[int, int, int]:
        """Height, width and channels of a resolved kernel's pixels."""
        assert self.height and self.width
        return self.height, self.width, self.channels

    @property
    def keeps_size(self) -> bool:
        return isinstance(self, _KeptSize)

    def columns(self) -> tuple[Image]:
        height, width, channels = self.shape
        shape = self.shape if self.dtype == "uint8" else (channels, height, width)
        return (
            Image("image", self.dtype, shape, encoding=self.encoding, mean=self._each("mean"), std=self._each("std")),
        )

    def row_bytes(self, sample_bytes: float) -> float:
        raw = self.columns()[0].decoded_bytes
        return raw if self.encoding == "raw" else min(raw + 700, max(raw / 6, sample_bytes))

    def seconds(self, sample_bytes: float) -> float:
        return 15e-6 + 8e-9 * sample_bytes + 1e-9 * math.prod(self.shape)

    def warm_up(self) -> None:
        import numpy as np

        from prep.ops.fit import fit

        fit(np.zeros((32, 32, 3), np.uint8), 16, 16, "stretch", "bicubic", 0)

    def statistics(self, values: Mapping[str, Sequence[Encoded]]) -> dict[str, Statistics]:
        return {}

    def converter(self, figures: Counter[str]) -> Convert[Picture]:
        from prep.kernels.image_rows import converter

        return converter(self, figures)


class _KeptSize(Images):
    """A kernel that took its size from the first image, so that any other size is an error."""
