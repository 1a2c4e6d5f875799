"""A row's class."""

from typing import ClassVar

from prep.fields.number import Number


class ClassLabel(Number, frozen=True):
    """A place in the data set's class list, or -1 for none."""

    identifies: ClassVar[bool] = False
