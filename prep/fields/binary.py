"""Bytes that prep does not interpret."""

from typing import ClassVar

from prep.fields.field import Field
from prep.storage.folder import Bytes


class Binary(Field, frozen=True):
    """Stored as Parquet's own binary. A batch has a list of them."""

    encoding: str = "bytes"

    native: ClassVar[bool] = True

    def decode(self, value: Bytes) -> bytes:
        return bytes(value)
