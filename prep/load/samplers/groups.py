"""Batches of a few classes with a few rows each, as metric learning takes them."""

from dataclasses import dataclass

from prep.load.samplers.rows import Rows
from prep.settings import check_settings


@dataclass(frozen=True)
class Groups(Rows):
    """Each batch has `classes` different classes, and `each` rows of every one, which lie side by side.

    The batch size must be their product. A class's rows are shuffled and cut into groups anew each epoch. Its last
    group is filled up with others of its rows.
    """

    classes: int
    each: int

    def __post_init__(self) -> None:
        check_settings(self, classes=(1, 1 << 20), each=(1, 1 << 20))
