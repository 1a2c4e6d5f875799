"""A file, or a stretch of one, that is read only where its reader seeks."""

import io
from dataclasses import dataclass
from typing import Any, BinaryIO

from prep.storage.folder import Bytes, Folder, check_version


@dataclass(frozen=True)
class FileRange:
    folder: Folder
    name: str
    version: int
    offset: int = 0
    size: int | None = None
    """By default, the range is the whole file."""


def open_range(file: FileRange | Bytes) -> BinaryIO:
    """A seekable file to read. Raises `Changed` if it is no longer the one that was listed."""
    if not isinstance(file, FileRange):
        return io.BytesIO(file)
    check_version(file.folder, file.name, file.version)
    whole = file.folder.open(file.name)
    return whole if file.size is None else io.BufferedReader(_Stretch(whole, file.offset, file.size))


class _Stretch(io.RawIOBase):
    def __init__(self, whole: BinaryIO, offset: int, size: int) -> None:
        self._whole, self._offset, self._size, self._position = whole, offset, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._whole.seek(self._offset + self._position)
        data = self._whole.read(max(0, min(len(buffer), self._size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._whole.close()
        super().close()
