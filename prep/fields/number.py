"""A single number."""

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from prep.fields.field import Encoded, Field
from prep.storage.folder import Bytes

if TYPE_CHECKING:
    import pyarrow as pa

_UNPACK = {"int64": struct.Struct("<q").unpack, "float64": struct.Struct("<d").unpack}


class Number(Field, frozen=True):
    """An int64 or a float64, stored as Parquet's own."""

    dtype: str = "int64"
    encoding: str = "number"

    native: ClassVar[bool] = True

    @property
    def fixed_bytes(self) -> int:
        return 8

    def to_arrow(self, values: Sequence[Encoded]) -> pa.Array:
        import pyarrow as pa

        return pa.array(values, self.dtype)

    def decode(self, value: Bytes) -> Any:
        return _UNPACK[self.dtype](value)[0]
