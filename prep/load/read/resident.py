"""A whole data set, decoded once and kept."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prep.fields import Field, Image, Mask, SourceSide
from prep.fields.deferred import Columns, ImageFormat
from prep.fields.image_batch import ImageBatch, Rendered
from prep.fields.mask import MaskBatch
from prep.load.adapters.host import Host
from prep.ops.geometry import Geometry
from prep.ops.stored_values import Numbers


class Resident:
    def __init__(
        self, batches: Iterable[Mapping[str, Any]], rows: int, fields: Sequence[Field], format: ImageFormat, place: Host
    ) -> None:
        """`batches` has every row in order, with images in that `format`. Masks and sizes stay on the host."""
        self.format, self._place, first = format, place, 0
        self._masks = {own.name: np.empty((rows, *own.shape), np.uint16) for own in fields if isinstance(own, Mask)}
        self._sides = {own.name: np.empty(rows, np.int64) for own in fields if isinstance(own, SourceSide)}
        self._columns: dict[str, Any] = {}
        for batch in batches:
            for name, values in batch.items():
                if isinstance(values := values.pixels if isinstance(values, Rendered) else values, list):
                    self._columns.setdefault(name, []).extend(values)
                    continue
                if (on_host := (self._masks | self._sides).get(name)) is not None:
                    on_host[first : first + len(values)] = values
                    continue
                if name not in self._columns:
                    self._columns[name] = place.empty((rows, *values.shape[1:]), values.dtype)
                place.store(self._columns[name], first, values)
            first += len(values)
        for field in fields:
            if isinstance(field, Image):
                self._columns[field.name] = place.kept_images(field, self._columns[field.name], format.planar)

    def take(self, rows: Numbers) -> Columns:
        """These rows, as `Rows` would gather them."""

        def taken(whole: Any) -> Any:
            if isinstance(whole, ImageBatch):
                return replace(whole, values=whole.values[rows], index=np.arange(len(rows)))
            return [whole[row] for row in rows.tolist()] if isinstance(whole, list) else self._place.take(whole, rows)

        columns = {name: taken(whole) for name, whole in self._columns.items()}
        for name, whole in self._masks.items():
            geometry = Geometry.whole(len(rows), (whole.shape[1], whole.shape[2]))
            columns[name] = MaskBatch(whole[rows], geometry.extents, geometry)
        return columns | {name: whole[rows] for name, whole in self._sides.items()}
