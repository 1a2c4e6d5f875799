"""Boxes as a format's reader gives them, and putting them on samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from prep.errors import PrepError, Reject
from prep.fields import BOX_LABELS, BoxValues
from prep.records import UNSTATED
from prep.sources.classes import with_items
from prep.sources.labels import has_labels
from prep.sources.samples import problems_of
from prep.sources.source import ScanResult

BAD_BOXES = "bad boxes"
"""Why a sample is a reject if its annotations can't be read."""

MOST_CLASSES = 100_000
SOURCE_BOXES = BoxValues("source_boxes", shape=(-1, 4))


class Box(NamedTuple):
    label: Any
    """Its class's number, or its name."""
    corners: Sequence[float]
    """x1, y1, x2 and y2."""
    written: Sequence[float]
    """The file's own four numbers."""
    extras: tuple[float, ...] = ()


class Annotated(NamedTuple):
    """What a file says of one image."""

    boxes: Sequence[Box] = ()
    size: tuple[int, int] = UNSTATED
    """As in `SourceBoxes`."""
    problem: Reject | None = None


def bad(detail: str) -> Annotated:
    return Annotated(problem=Reject(BAD_BOXES, detail))


@dataclass(frozen=True)
class Annotations:
    """For some images, and then for one that has no boxes."""

    table: pa.Table
    columns: tuple[BoxValues, ...]
    classes: list[str] = field(default_factory=list)
    fixed: bool = True
    """Whether the format numbers the classes itself."""

    @classmethod
    def of(
        cls, images: Sequence[Annotated], extras: Sequence[BoxValues] = (), numbers: Mapping[Any, int] | None = None
    ) -> Annotations:
        """`extras` are the columns of the boxes' further values, and `numbers` the classes' by their labels."""
        images = [*images, Annotated()]
        boxes = [box for image in images for box in image.boxes]
        offsets = np.cumsum([0, *(len(image.boxes) for image in images)])

        def lists(values: ArrayLike, column: BoxValues) -> pa.Array:
            items = pa.array(np.asarray(values, column.dtype).ravel())
            return pa.LargeListArray.from_arrays(
                offsets, pa.FixedSizeListArray.from_arrays(items, 4) if column.shape[1:] else items
            )

        corners: NDArray[np.float64] = np.array([box.corners for box in boxes], np.float64).ravel()
        sides = np.array([image.size for image in images], np.int64).T
        for_kernel = [pa.LargeListArray.from_arrays(4 * offsets, corners), *map(pa.array, sides)]
        columns: dict[BoxValues, Any] = {
            BOX_LABELS: [box.label if numbers is None else numbers[box.label] for box in boxes],
            **{column: [box.extras[at] for box in boxes] for at, column in enumerate(extras)},
            SOURCE_BOXES: [box.written for box in boxes],
        }
        table = {column.name: lists(values, column) for column, values in columns.items()}
        table["boxes"] = pa.StructArray.from_arrays(for_kernel, ["corners", "height", "width"])
        table["problems"] = problems_of(image.problem for image in images)
        return cls(pa.table(table), tuple(columns))

    def relabelled(self, numbers: NDArray[np.int64]) -> pa.Table:
        """Its table, with each label looked up there."""
        labels, at = self.table[BOX_LABELS.name], self.table.column_names.index(BOX_LABELS.name)
        return self.table.set_column(
            at, BOX_LABELS.name, with_items(labels, numbers[pc.list_flatten(labels).to_numpy()])
        )

    def put_on(self, result: ScanResult, rows: NDArray[np.integer]) -> ScanResult:
        """`rows` has each sample's image here, or a number below 0."""
        if has_labels(result):
            raise PrepError("The boxes give the classes, so a pattern can't. Give {label} another name.")
        own, samples = self.table.take(np.where(rows < 0, len(self.table) - 1, rows)), result.samples
        problems = own["problems"] if samples.problems is None else pc.coalesce(samples.problems, own["problems"])
        passthrough = {column.name: own[column.name] for column in self.columns} | dict(samples.passthrough)
        return replace(
            result,
            samples=replace(samples, boxes=own["boxes"], passthrough=passthrough, problems=problems),
            columns=(*self.columns, *result.columns),
            classes=self.classes,
            fixed_classes=self.fixed,
            roles=replace(result.roles, boxes=True),
        )


def numbered_names(names: Mapping[int, str]) -> list[str]:
    """A class list in which each name has its number. A gap is named by its number, and a repeat gets its own."""
    classes: dict[str, None] = {}
    for number in range(max(names, default=-1) + 1):
        name = names.get(number) or str(number)
        classes[f"{name} ({number})" if name in classes else name] = None
    return list(classes)
