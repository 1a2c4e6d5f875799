"""The image kernel once nothing is left open: its columns, and what its rows cost."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from prep.errors import PrepError
from prep.fields import BOXES, SOURCE_SIZE, AnyField, Image, Mask
from prep.fields.field import Encoded
from prep.fields.image_batch import MAX_SIDE
from prep.kernels import LARGE_ROW_BYTES, MAX_ROW_BYTES, Convert
from prep.ops.placement import Size, shrunk
from prep.ops.statistics import Statistics
from prep.records import Picture, Roles, Scene

if TYPE_CHECKING:
    from prep.kernels.images import Images


@dataclass(frozen=True)
class StoredImages:
    asked: Images
    """With its colour filled in."""
    size: Size | None
    """Of every stored image. None if each has its own."""
    first: tuple[tuple[Size, int], ...] = ()
    """The size and the bytes of each of the first sources, from which those of varied rows are guessed."""
    roles: Roles = Roles()  # noqa: RUF009
    source_size: bool = True
    """Whether rows have the size of their source. Frames do not, and nor do the data sets of format 1."""
    open_size: bool = False
    """Whether `size` is only that of the first images, so that the job may begin again without it."""

    def __post_init__(self) -> None:
        if self.size and (problem := self.too_large(self.size)):
            raise PrepError(f"An image of {problem}")
        if self.asked.halves and self.roles != Roles():
            raise PrepError("--halves is for samples of one image, and these have masks, boxes or several.")

    def too_large(self, size: Size) -> str:
        """Why an image of this size can't be stored, or ""."""
        (height, width), asked = size, self.asked
        remedy = "a smaller --width and --height" if asked.width else "--longest, or --width and --height"
        if max(size) > MAX_SIDE:
            return f"{width}x{height} is too large, since a stored side may be {MAX_SIDE}. Pass {remedy}."
        if (count := self._bytes(size)) > MAX_ROW_BYTES:
            return (
                f"{width}x{height} takes {count:,} bytes as {asked.color} {asked.dtype}, where the limit is "
                f"{MAX_ROW_BYTES:,}. Pass {remedy}."
            )
        return ""

    def _bytes(self, size: Size) -> int:
        return math.prod(size) * self.asked.channels * {"uint8": 1, "float16": 2, "float32": 4}[self.asked.dtype]

    def for_split(self, roles: Roles | None, planned: Sequence[AnyField], final: bool) -> Self:
        own = self
        if images := [column for column in planned if isinstance(column, Image)]:
            if self.open_size or final or not (self.asked.width or self.asked.shrinks):
                own = replace(own, size=None if images[0].varies else images[0].image_size)
            masks = tuple(column.name for column in planned if isinstance(column, Mask))
            names = Roles.images if self.asked.halves else tuple(column.name for column in images)
            own = replace(own, roles=Roles(names, masks, BOXES in planned), source_size=SOURCE_SIZE[0] in planned)
        return replace(own, roles=roles or own.roles, open_size=self.open_size and not final)

    def widened(self) -> Self:
        return replace(self, size=None) if self.open_size else self

    def image(self, name: str = "image") -> Image:
        asked, (height, width) = self.asked, self.size or (-1, -1)
        shape = (height, width, asked.channels) if asked.dtype == "uint8" else (asked.channels, height, width)
        encoding = asked.encoding if self.size or asked.encoding == "jpeg" else "array"
        return Image(name, asked.dtype, shape, encoding=encoding, mean=asked.each("mean"), std=asked.each("std"))

    def mask(self, name: str = "mask") -> Mask:
        return Mask(name, shape=self.size or (-1, -1))

    def columns(self) -> tuple[AnyField, ...]:
        return (
            *map(self.image, self.asked.halves or self.roles.images),
            *map(self.mask, self.roles.masks),
            *[BOXES] * self.roles.boxes,
            *SOURCE_SIZE * self.source_size,
        )

    def raw_bytes(self, sample_bytes: float) -> float:
        """About what a row's pixels take."""
        count, asked = len(self.asked.halves or self.roles.images), self.asked
        if self.size:
            return count * self._bytes(self.size)
        if not self.first:
            return 20 * sample_bytes
        sizes = [shrunk(size, asked.longest, asked.shortest) for size, _ in self.first]
        usual = sum(map(self._bytes, sizes)) / len(sizes)
        scale = sample_bytes / len(self.roles.images) * len(sizes) / max(1, sum(own for _, own in self.first))
        bound = self._bytes(
            (asked.shortest or asked.longest or MAX_SIDE, asked.longest or 2 * (asked.shortest or MAX_SIDE))
        )
        return count * min(bound, usual * (scale if sizes == [size for size, _ in self.first] else max(1, scale)))

    @property
    def threaded(self) -> bool:
        return all(self._bytes(self.size or size) <= LARGE_ROW_BYTES for size, _ in self.first or [((1, 1), 0)])

    def row_bytes(self, sample_bytes: float) -> float:
        raw = self.raw_bytes(sample_bytes)
        if self.asked.encoding == "raw":
            return raw
        return min(raw + 700, max(raw / 6, 0 if self.asked.shrinks else sample_bytes))

    def seconds(self, sample_bytes: float) -> float:
        return 15e-6 + 8e-9 * sample_bytes + 1e-9 * self.raw_bytes(sample_bytes)

    def statistics(self, values: Mapping[str, Sequence[Encoded]]) -> dict[str, Statistics]:
        return {}

    def converter(self, figures: Counter[str]) -> Convert[Picture | Scene]:
        from prep.kernels.image_rows import ImageRows

        return ImageRows(self, figures).convert
