"""A string."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from prep.fields.field import Encoded, Field
from prep.ops.stored_values import Numbers
from prep.storage.folder import Bytes

if TYPE_CHECKING:
    import pyarrow as pa


class Text(Field, frozen=True):
    """UTF-8, stored as Parquet's own string. A batch has a list of them."""

    encoding: str = "text"

    native: ClassVar[bool] = True

    def stored_bytes(self, values: Sequence[Encoded]) -> Numbers:
        return super().stored_bytes(list(map(str.encode, values)))

    def to_arrow(self, values: Sequence[Encoded]) -> pa.Array:
        import pyarrow as pa

        return pa.array(values, pa.string())

    def decode(self, value: Bytes) -> str:
        return str(value, "utf-8")
