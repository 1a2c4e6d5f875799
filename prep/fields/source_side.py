"""The height or width of a row's source."""

from typing import ClassVar

from prep.fields.number import Number


class SourceSide(Number, frozen=True):
    """In pixels, once the source has been turned upright. A batch has it only on request."""

    identifies: ClassVar[bool] = False

    @property
    def in_batches(self) -> bool:
        return False
