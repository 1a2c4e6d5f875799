"""A row's class."""

from prep.fields.number import Number


class ClassLabel(Number, frozen=True):
    """A place in the data set's class list, or -1 for none. It is no part of a row's content."""
