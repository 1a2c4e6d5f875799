"""The points of a shape."""

from collections.abc import Sequence

from prep.fields.array import Array
from prep.fields.field import Overlay, Preview
from prep.storage.folder import Bytes


class PointCloud(Array, frozen=True):
    """An array with a row of x, y and z for each point."""

    dtype: str = "float32"
    shape: tuple[int, ...] = (-1, 3)
    counted: bool = True

    def preview(self, value: Bytes, overlays: Sequence[Overlay] = ()) -> list[Preview]:
        from prep.ops import pictures

        return [(pictures.views(self.decode(value)), "front, side and top")]
