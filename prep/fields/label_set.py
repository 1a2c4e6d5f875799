"""Any number of classes for one row."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from prep.fields.field import Encoded, Field
from prep.fields.number_list import NumberList
from prep.ops.stored_values import Allocate, Numbers, StoredValues
from prep.storage.folder import Bytes

if TYPE_CHECKING:
    import pyarrow as pa

_STORED = NumberList("", "int64")


class LabelSet(Field, frozen=True):
    """Stored as a Parquet list of places in the class list, in order. It loads as a 1 or a 0 for every class."""

    dtype: str = "float32"
    encoding: str = "label_set"

    most_classes: ClassVar[int] = 100_000
    """A loaded row has a number for each. Open Images has 20,000."""

    @property
    def prefix_bytes(self) -> int:
        return _STORED.prefix_bytes

    def from_stored(self, value: Bytes) -> Encoded:
        return sorted(_STORED.from_stored(value))

    def stored_bytes(self, values: Sequence[Encoded]) -> Numbers:
        return _STORED.stored_bytes(values)

    def to_arrow(self, values: Sequence[Encoded]) -> pa.Array:
        return _STORED.to_arrow(values)

    def as_bytes(self, column: pa.Array) -> pa.Array:
        return _STORED.as_bytes(column)

    def decode(self, value: Bytes) -> NDArray[Any]:
        row = np.zeros(self.shape, self.dtype)
        row[np.frombuffer(value, np.int64)] = 1
        return row

    def gather(self, values: StoredValues, allocate: Allocate) -> NDArray[Any]:
        rows = np.zeros((len(values.sizes), *self.shape), self.dtype)
        labels = np.frombuffer(b"".join(values.views()), np.int64)
        rows[np.repeat(np.arange(len(rows)), values.sizes // 8), labels] = 1
        return rows
