"""The headers of a tar archive, with an error unless the archive is whole.

`tarfile` takes about 30 µs for each, which is a sixth of the time to convert a small image. So the headers of plain
files and folders, which are nearly all, are read here. It reads every other kind, and judges whatever looks wrong.
"""

import re
import struct
import tarfile
import zlib
from collections.abc import Generator, Iterator
from typing import Any, BinaryIO, Literal, NamedTuple

_BLOCK = tarfile.BLOCKSIZE
_END = bytes(_BLOCK)
_FIELDS = struct.Struct("100s24x12s12x8sc188x155s12x")
"""The name, size, checksum, type and prefix."""
_HARMLESS = re.compile(rb"(?:\d+ (?:[acm]time|[gu]id|[gu]name|(?:SCHILY|LIBARCHIVE)\.[\w.]+)=[^\n]*\n)*")
"""Extended headers that say nothing of a member's name or bytes. Python writes one for each time with a fraction."""
_ADLER = 65521


class Header(NamedTuple):
    name: str
    kind: Literal["file", "symlink", "link", "other"]
    offset: int
    """Of its data, where the stream stands when it is yielded."""
    size: int
    target: str = ""
    """Of a link."""
    sparse: list[tuple[int, int]] | None = None


class _Rest:
    """A stream up to any `end`, from the start of the bytes that were `taken` from it. It remembers the last read."""

    def __init__(self, stream: BinaryIO, end: int | None, taken: bytes) -> None:
        self._stream, self._end, self._taken = stream, end, taken
        self.start, self.last = stream.tell() - len(taken), b""

    def read(self, size: int) -> bytes:
        self.last, self._taken = self._taken[:size], self._taken[size:]
        size -= len(self.last)
        self.last += self._stream.read(
            size if self._end is None else max(0, min(size, self._end - self._stream.tell()))
        )
        return self.last

    def seek(self, at: int) -> None:
        if (ahead := at - self.tell()) < len(self._taken) and ahead >= 0:
            self._taken = self._taken[ahead:]
        else:
            self._taken = b""
            self._stream.seek(self.start + at)

    def tell(self) -> int:
        return self._stream.tell() - self.start - len(self._taken)


def _plain(stream: BinaryIO, end: int | None) -> Generator[Header, None, bytes]:
    """Yields members for as long as they are plain, and returns what it has read of the first that is not."""
    at, taken = stream.tell(), b""
    while end is None or at + _BLOCK <= end:
        taken += (block := stream.read(_BLOCK))
        if len(block) < _BLOCK:
            break
        name, digits, checksum, kind, prefix = _FIELDS.unpack(block)
        try:
            size, expected = int(digits.rstrip(b" \0"), 8), int(checksum.rstrip(b" \0"), 8)
        except ValueError:
            break
        # The low half of Adler's checksum is 1 plus the sum of the bytes. The header's own counts as eight spaces.
        if size < 0 or ((zlib.adler32(block) & 0xFFFF) - 1 - sum(checksum) + 256 - expected) % _ADLER:
            break
        at, stored = at + _BLOCK, size + -size % _BLOCK
        if end is not None and at + stored > end:
            break
        if kind == tarfile.XHDTYPE and stored == _BLOCK and len(taken) == _BLOCK:
            taken += stream.read(_BLOCK)
            if not _HARMLESS.fullmatch(taken, _BLOCK, _BLOCK + size):
                break
        elif kind == tarfile.REGTYPE or (kind == tarfile.DIRTYPE and not size):
            name = name.partition(b"\0")[0]
            name = prefix.partition(b"\0")[0] + b"/" + name if prefix[0] else name
            yield Header(
                name.decode(errors="surrogateescape"), "file" if kind == tarfile.REGTYPE else "other", at, size
            )
            stream.seek(at + stored)
            taken = b""
        else:
            break
        at += stored
    return taken


def _header(member: Any, offset: int) -> Header:
    kind: Any = "file" if member.isreg() else "symlink" if member.issym() else "link" if member.islnk() else "other"
    name = member.pax_headers.get("GNU.sparse.name", member.name)
    return Header(name, kind, offset, member.size, member.linkname, member.sparse)


def headers(stream: BinaryIO, end: int | None = None) -> Iterator[Header]:
    """Each member. Raises `tarfile.TarError`.

    `tarfile` takes a damaged header, or a cut between two members, for the end of the archive. So wherever it
    stops, the last block must be the end marker. Another archive may follow that.
    """
    ended = False
    shared: dict[str, str] = {}
    while True:
        start = stream.tell()
        taken = b"" if shared.keys() - {"comment"} else (yield from _plain(stream, end))
        rest: Any = _Rest(stream, end, taken)
        ended = ended and rest.start == start
        try:
            archive = tarfile.TarFile(fileobj=rest, pax_headers=shared, encoding="utf-8")
            for member in archive:
                ended, offset = False, rest.start + member.offset_data
                yield _header(member, offset)
                if member.isreg() and member.sparse is None:  # It keeps every header, so it is not kept.
                    stream.seek(offset + member.size + -member.size % _BLOCK)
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
