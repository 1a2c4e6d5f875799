"""A list of numbers that any Parquet reader can compute with."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from prep.fields.deferred import Padded
from prep.fields.field import Encoded, Field
from prep.ops.statistics import Statistics, measure
from prep.ops.stored_values import Allocate, Numbers, StoredValues
from prep.storage.folder import Bytes

if TYPE_CHECKING:
    import pyarrow as pa


class NumberList(Field, frozen=True):
    """int64 or float64 numbers, stored as Parquet's own list. With the shape (-1, 4), it is a list of lists of four."""

    dtype: str = "float64"
    shape: tuple[int, ...] = (-1,)
    encoding: str = "list"

    native: ClassVar[bool] = True

    @property
    def prefix_bytes(self) -> int:
        """Parquet keeps the lists' lengths before all of their numbers."""
        return 0

    def from_stored(self, value: Bytes) -> Encoded:
        return NumberList.decode(self, value).tolist()

    def stored_bytes(self, values: Sequence[Encoded]) -> Numbers:
        return super().stored_bytes(values) * self.decoded_bytes

    def to_arrow(self, values: Sequence[Encoded]) -> pa.Array:
        import pyarrow as pa

        kind = pa.from_numpy_dtype(self.dtype)
        for _ in self.shape:
            kind = pa.list_(pa.field("element", kind, nullable=False))
        return pa.array(values, kind)

    def as_bytes(self, column: pa.Array) -> pa.Array:
        import pyarrow as pa

        offsets = pa.py_buffer(column.offsets.to_numpy() * np.int32(self.decoded_bytes))
        numbers = pa.py_buffer(column.flatten(recursive=True).to_numpy())
        return pa.Array.from_buffers(pa.binary(), len(column), [None, offsets, numbers])

    def statistics(self, values: Sequence[Encoded]) -> dict[str, Statistics]:
        return {f"{self.name}.shape": measure(np.array([(len(value), *self.shape[1:]) for value in values]))}

    def decode(self, value: Bytes) -> NDArray[Any]:
        return np.frombuffer(value, self.dtype).reshape(len(value) // self.decoded_bytes, *self.shape[1:]).copy()

    def gather(self, values: StoredValues, allocate: Allocate) -> Padded:
        if np.ptp(values.sizes):
            return Padded(list(map(self.decode, values.views())))
        return Padded(values.read(self.dtype, (int(values.sizes[0]) // self.decoded_bytes, *self.shape[1:]), allocate))
