"""The headers of a tar archive, with an error unless the archive is whole."""

import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

_END = bytes(tarfile.BLOCKSIZE)
_KEPT_HEADERS = 4096
"""A `TarFile` keeps every header that it has read, so a new one takes over after so many."""


class _Rest:
    """A stream from its present position up to any `end`, which remembers the last read."""

    def __init__(self, stream: BinaryIO, end: int | None) -> None:
        self._stream, self._end, self.start, self.last = stream, end, stream.tell(), b""

    def read(self, size: int) -> bytes:
        self.last = self._stream.read(size if self._end is None else max(0, min(size, self._end - self._stream.tell())))
        return self.last

    def seek(self, at: int) -> None:
        self._stream.seek(self.start + at)

    def tell(self) -> int:
        return self._stream.tell() - self.start


def headers(stream: BinaryIO, end: int | None = None) -> Iterator[tuple[tarfile.TarInfo, int]]:
    """Each member and the offset of its data, where the stream then stands. Raises `tarfile.TarError`.

    `tarfile` takes a damaged header, or a cut between two members, for the end of the archive. So wherever it
    stops, the last block must be the end marker. Another archive may follow that.
    """
    ended = False
    shared: dict[str, str] = {}
    while True:
        rest: Any = _Rest(stream, end)
        try:
            archive = tarfile.TarFile(fileobj=rest, pax_headers=shared)
            for count, member in enumerate(archive):
                ended, offset = False, rest.start + member.offset_data
                yield member, offset
                if count >= _KEPT_HEADERS and member.isreg() and member.sparse is None:
                    stream.seek(offset + member.size + -member.size % tarfile.BLOCKSIZE)
                    break
            else:
                if not (ended := rest.last == _END):
                    raise tarfile.ReadError("a header is damaged or missing")
            shared = dict(archive.pax_headers)
        except tarfile.ReadError:
            if ended and not rest.tell():
                return
            raise
        except (ValueError, IndexError) as error:  # From a sparse member's map.
            raise tarfile.ReadError(error) from None
