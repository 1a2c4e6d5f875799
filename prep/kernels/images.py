"""The image kernel's settings."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import islice, tee
from typing import Any, ClassVar, Literal

import numpy as np

from prep.errors import PrepError, Reject
from prep.fields import AnyField, Image
from prep.fields.image_batch import MAX_SIDE
from prep.kernels import Recipe
from prep.kernels.stored_images import StoredImages
from prep.kernels.user.calls import Calls, Named
from prep.kernels.user.code import UserCode
from prep.kernels.user.transformed import Transformed
from prep.ops.normalise import check_normalising
from prep.ops.placement import shrunk
from prep.records import Accepts, Content, Picture, Roles, Scene, check_names
from prep.settings import check_settings

_SIZED = 8
"""If so many of the first images have one size, all are taken to have it until one does not."""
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
    """Decode each image, resize it, and encode it. The pixels are those that Pillow would give."""

    kind: ClassVar[str] = "images"

    width: int | None = None
    """The width of the stored images. With no size given, each image keeps its own."""
    height: int | None = None
    """The height of the stored images."""
    longest: int | None = None
    """Instead of one size, shrink each image until no side is longer than this. It keeps its shape."""
    shortest: int | None = None
    """Likewise, until its shorter side is no longer than this."""
    halves: tuple[str, str] | None = None
    """For files with two images side by side, as pix2pix has them, the names of the left column and the right."""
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
    mask_border: int = 0
    """The id that masks have in those borders, such as the one that the loss ignores."""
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
    transform: Callable[..., Any] | None = None
    """A function or a class, from a dict with the decoded image, the key and the columns to one. Resizing follows."""
    version: str = ""
    """For a transform in a script. Change it when something changes that its source does not show."""
    deterministic: bool = True
    """Whether the transform repeats its results to the bit. If not, the first attempt at each image stands."""

    def __post_init__(self) -> None:
        check_settings(
            self,
            "transform",
            width=(1, MAX_SIDE),
            height=(1, MAX_SIDE),
            longest=(1, MAX_SIDE),
            shortest=(1, MAX_SIDE),
            quality=(1, 100),
            background=(0, 255),
            border=(0, 255),
            mask_border=(0, 65535),
            bits=(1, 16),
        )
        if (self.width is None) != (self.height is None):
            raise PrepError("Give both --width and --height, or neither to keep the images' own size.")
        if self.shrinks and (self.width or self.fit != Images.fit):
            raise PrepError("--longest and --shortest keep each image's shape. Leave out --width, --height and --fit.")
        if self.shrinks and self.dtype != "uint8":
            raise PrepError(f"Images that are stored as {self.dtype} have one size. Pass --width and --height.")
        if self.transform is None and (self.version or not self.deterministic):
            raise PrepError("version and deterministic are for a transform, and there is none. Leave them out.")
        if self.transform is not None and self.draft:
            raise PrepError("A transform gets the whole image, so --draft can't shrink it first. Leave one out.")
        check_names(self.halves or (), "--halves")
        if self.encoding == "jpeg" and self.dtype != "uint8":
            raise PrepError(f"jpeg holds uint8 pixels only. For dtype {self.dtype}, pass --encoding raw.")
        if self.encoding == "raw" and self.quality != Images.quality:
            raise PrepError("quality is for jpeg, and the encoding is raw. Pass --encoding jpeg, or leave quality out.")
        for name in ("mean", "std"):
            check_normalising(name, tuple(np.ravel(getattr(self, name)).tolist()), self.channels)
        if self.width and self.color:
            self._resolved([], ())

    @cached_property
    def calls(self) -> Calls | None:
        if self.transform is None:
            return None
        if (code := UserCode.of(self.transform)).required:
            raise PrepError(f"A transform gets one dict, so nothing fills {code.required[0]}. Look it up in the dict.")
        return Calls(code, deterministic=self.deterministic, by_name=False)

    @property
    def accepts(self) -> Accepts:
        return Accepts(Content.PICTURE, fields=self.calls.fields if self.calls else ())

    @property
    def _plain(self) -> Images:
        return replace(self, transform=None, version="", deterministic=True)

    @property
    def shrinks(self) -> bool:
        return bool(self.longest or self.shortest)

    @property
    def channels(self) -> int:
        return 1 if self.color == "grey" else 3

    def each(self, name: str) -> tuple[float, ...]:
        """The mean or the std of each channel."""
        value = getattr(self, name)
        values = tuple(value) if isinstance(value, tuple) else (value,)
        return tuple(map(float, values)) * (self.channels // len(values))

    def recipe(self) -> Recipe:
        settings = asdict(self._plain) | {"mean": self.each("mean"), "std": self.each("std")}
        settings |= {"version": self.version or None, "deterministic": None}
        settings |= self.calls.recipe("transform") if self.calls else {}
        settings["mask_border"] = self.mask_border or None  # As in a recipe that does not name it.
        return settings | ({} if self.encoding == "jpeg" else {"quality": None})

    def resolve(self, first: Iterator[Picture | Scene], saved: Sequence[AnyField] = ()) -> StoredImages:
        kernel = self._looked_at((own.images[0] if isinstance(own, Scene) else own for own in first), saved)
        if self.width or self.dtype != "uint8" or self.fit != Images.fit:
            return kernel
        varies = self.shrinks or len({size for size, _ in kernel.first}) > 1
        return replace(kernel, size=None if varies else kernel.size, open_size=not self.shrinks)

    def probe(self, first: Iterator[Named], saved: Sequence[AnyField], roles: Roles) -> Transformed:
        assert self.calls
        return Transformed.of(self._plain, self.calls, first, saved, roles)

    def resolve_frames(self, first: Iterator[Picture], saved: Sequence[AnyField] = ()) -> StoredImages:
        """For images that must all have one size, and are stored without that of their source."""
        return replace(self._looked_at(first, saved), source_size=False)

    def _looked_at(self, first: Iterator[Picture], saved: Sequence[AnyField]) -> StoredImages:
        """With the bits, the colour and the size of the first images, unless those are given or saved."""
        from prep.ops.decode import DARK, brightest_values, shape_of

        (first, again), own, brightest = tee(first), self, 0
        for value in islice(brightest_values(again), _JUDGED) if self.bits is None else ():
            if (brightest := max(brightest, value)) >= DARK:
                own = replace(self, bits=16)
                break
        if 0 < brightest < DARK:
            raise PrepError(*too_dark(brightest))
        seen: list[tuple[tuple[int, int, int], int]] = []
        for data in first if not (self.width and self.color) else ():
            with suppress(Reject):
                bare = isinstance(data, np.ndarray)
                seen.append((shape_of(data) if bare or not self.width else (1, 1, 3), memoryview(data).nbytes))
            if len(seen) == (1 if self.width else _SIZED):
                break
        return own._resolved(seen, saved)

    def _resolved(self, seen: Sequence[tuple[tuple[int, int, int], int]], saved: Sequence[AnyField]) -> StoredImages:
        """`seen` has the shape and the bytes of each of the first images."""
        column = saved[0] if saved and isinstance(saved[0], Image) else None
        if not (seen or column or self.width):
            raise PrepError("None of the first samples is a readable image, so they give no size. Check the input.")
        channels = len(column.mean) if column else seen[0][0][2] if seen else 3
        own = self if self.color else replace(self, color="grey" if channels == 1 else "rgb")
        if self.height and self.width:
            return StoredImages(own, (self.height, self.width))
        first = tuple(((height, width // 2 if self.halves else width), size) for (height, width, _), size in seen)
        if column:
            return StoredImages(own, None if column.varies else column.image_size, first)
        return StoredImages(own, shrunk(first[0][0], self.longest, self.shortest), first)

    def warm_up(self) -> None:
        from prep.ops.resize import resize

        resize(np.zeros((32, 32, 3), np.uint8), 16, 16, "bicubic")
        if self.calls:
            self.calls.warm_up()
