"""A whole data set, decoded once and kept."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prep.fields import Field, Image
from prep.fields.deferred import Columns
from prep.fields.image_batch import ImageBatch, Rendered
from prep.load.adapters.host import Host
from prep.ops.stored_values import Numbers


class Resident:
    def __init__(
        self, batches: Iterable[Mapping[str, Any]], rows: int, fields: Sequence[Field], planar: bool, place: Host
    ) -> None:
        """`batches` has every row in stored order, with images neither cropped, flipped nor normalised."""
        self._place, first = place, 0
        self._columns: dict[str, Any] = {}
        for batch in batches:
            for name, values in batch.items():
                if isinstance(values := values.pixels if isinstance(values, Rendered) else values, list):
                    self._columns.setdefault(name, []).extend(values)
                    continue
                if name not in self._columns:
                    self._columns[name] = place.empty((rows, *values.shape[1:]), values.dtype)
                place.store(self._columns[name], first, values)
            first += len(values)
        for field in fields:
            if isinstance(field, Image):
                self._columns[field.name] = place.kept_images(field, self._columns[field.name], planar)

    def take(self, rows: Numbers) -> Columns:
        """These rows, as `Rows` would gather them."""

        def taken(whole: Any) -> Any:
            if isinstance(whole, ImageBatch):
                return replace(whole, values=whole.values[rows], index=np.arange(len(rows)))
            return [whole[row] for row in rows.tolist()] if isinstance(whole, list) else self._place.take(whole, rows)

        return {name: taken(whole) for name, whole in self._columns.items()}
