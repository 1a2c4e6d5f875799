"""A row's bounding boxes, and the columns that have a value for each of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields.deferred import Columns, Deferred, ImageFormat
from prep.fields.field import Overlay
from prep.fields.number_list import NumberList
from prep.ops.stored_values import Allocate, Numbers, StoredValues
from prep.storage.folder import Bytes

Floats = NDArray[np.float64]


class BoxValues(NumberList, frozen=True):
    """A value for each of the row's boxes, which goes wherever its box does. A batch is padded with -1."""

    identifies: ClassVar[bool] = False

    def gather(self, values: StoredValues, allocate: Allocate) -> BoxBatch:  # type: ignore[override]
        flat = np.frombuffer(b"".join(values.views()), self.dtype).reshape(-1, *self.shape[1:])
        return BoxBatch(flat, values.sizes // self.decoded_bytes)


class Boxes(BoxValues, frozen=True):
    """x1, y1, x2 and y2 in the stored image's pixels, where 0 is its edge. They load as float32.

    A box that the job's `fit` has left nothing of is stored without an area, and readers drop it.
    """

    shape: tuple[int, ...] = (-1, 4)

    def decode(self, value: Bytes) -> NDArray[Any]:
        return super().decode(value).astype(np.float32)

    def overlay(self, row: Mapping[str, Any], classes: Sequence[str]) -> Overlay:
        from prep.ops.pictures import draw_boxes

        return partial(draw_boxes, row[self.name], [(label, classes[label]) for label in row["box_labels"].tolist()])


def moved(boxes: Floats, scale: Any, shift: Any, size: Any) -> Floats:
    """The boxes with x and y scaled and shifted, and clipped to a height and width. Each may be given for every box."""
    scale, shift, size = (np.asarray(own, np.float64).reshape(-1, 1, 2) for own in (scale, shift, size))
    corners = boxes.reshape(-1, 2, 2) * scale + shift
    corners.sort(1)
    return np.asarray(np.minimum(np.maximum(corners, 0.0), size[..., ::-1]).reshape(-1, 4))


def have_area(boxes: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((boxes[:, 2:] > boxes[:, :2]).all(1))


@dataclass(frozen=True)
class BoxBatch(Deferred):
    values: NDArray[Any]
    """Those of the first sample's boxes, then of the second's, and so on."""
    counts: Numbers
    room: int = 0
    """The least number of boxes to pad to."""

    @property
    def owners(self) -> Numbers:
        """The sample of each box."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def keeping(self, kept: NDArray[np.bool_]) -> Self:
        return replace(
            self, values=self.values[kept], counts=np.bincount(self.owners[kept], minlength=len(self.counts))
        )

    def samples(self, planar: bool) -> Sequence[NDArray[Any]]:
        return np.split(self.values.copy(), np.cumsum(self.counts)[:-1])

    def with_samples(self, samples: Sequence[NDArray[Any]], planar: bool, allocate: Allocate) -> Self:
        each = self.values.shape[1:]
        if odd := [own for own in samples if not own.ndim or (len(own) and own.shape[1:] != each)]:
            raise PrepError(f"must have the shape ({', '.join(map(str, ['boxes', *each]))}), not {odd[0].shape}")
        values = np.concatenate([own.reshape(-1, *each).astype(self.values.dtype) for own in samples])
        return replace(self, values=values, counts=np.array(list(map(len, samples))))

    def collate(self, name: str, images: ImageFormat, allocate: Allocate) -> dict[str, Any]:
        real = np.arange(self.counts.max(initial=self.room)) < self.counts[:, None]
        out = np.full((*real.shape, *self.values.shape[1:]), -1, self.values.dtype)
        out[real] = self.values
        return {name: out}


def check_box_counts(columns: Columns) -> None:
    """Raise unless a transform has left each column of boxes with as many as the others."""
    counts = [(name, own.counts) for name, own in columns.items() if isinstance(own, BoxBatch)]
    if odd := [name for name, own in counts if (own != counts[0][1]).any()]:
        raise PrepError(
            f"The transform gives another number of {odd[0]} than of {counts[0][0]}. Drop a box from all its columns, "
            "or leave some out with columns=."
        )
