"""zip archives. Their directory says where each member is, so workers read them by byte range."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise
from typing import BinaryIO

from prep.errors import PrepError, Reject
from prep.sources.formats.archive import Archive
from prep.sources.formats.members import Members
from prep.sources.input import File
from prep.sources.ranges import MAX_UNPACKED_BYTES, read_ranges, too_large
from prep.sources.samples import Samples
from prep.sources.source import Sample
from prep.storage.folder import Bytes, Folder

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_FACTS = ("method", "packed_size", "full_size", "crc")


@contextmanager
def _explained(place: str) -> Iterator[None]:
    """For calls to `zipfile` alone."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise _damaged(place, error) from None


def _damaged(place: str, finding: object) -> PrepError:
    return PrepError(f"{place} is cut off, damaged or not a zip archive ({finding}). Copy it again.")


def _members(folder: Folder, file: File, members: Members) -> Samples:
    place = members.place

    def read(member: zipfile.ZipInfo) -> bytes:
        with _explained(place), archive.open(member) as content:
            return content.read(member.file_size)

    with folder.open(file.name) as stream:
        with _explained(place):
            archive = zipfile.ZipFile(stream)
        infos = sorted(archive.infolist(), key=lambda member: member.header_offset)
        starts = [member.header_offset for member in infos]
        if not all(0 <= start < end for start, end in pairwise([*starts, file.size - _LOCAL_HEADER.size])):
            raise _damaged(place, "its members overlap")
        ends = [*starts[1:], _end_of_last(stream, infos[-1], file.size)] if infos else []
        for member, end in zip(infos, ends, strict=True):
            if member.flag_bits & 0x61 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise PrepError(f"{member.filename} in {place} has a password or a rare compression. Zip it plainly.")
            if not member.filename.endswith("/"):
                facts = member.compress_type, member.compress_size, member.file_size, member.CRC
                where = member.header_offset, end - member.header_offset
                members.add(_name(member), (*where, *facts), member.file_size, partial(read, member))
    return members.samples(file, *_FACTS)


def _end_of_last(stream: BinaryIO, member: zipfile.ZipInfo, size: int) -> int:
    """Where the archive's directory begins: after the last member's data, and any descriptor of up to 24 bytes."""
    stream.seek(member.header_offset)
    _, name, extra = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
    end: int = min(size, member.header_offset + _LOCAL_HEADER.size + name + extra + member.compress_size)
    stream.seek(end)
    return end + max(0, stream.read(28).find(b"PK\x01\x02"))


def _name(member: zipfile.ZipInfo) -> str:
    """As `zipfile` gives it. macOS and Linux write UTF-8 without setting the flag for it, and that is put right."""
    if not member.flag_bits & 0x800:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _content(member: Bytes, method: int, packed_size: int, full_size: int, crc: int) -> Bytes | Reject:
    if method and full_size > MAX_UNPACKED_BYTES:
        return too_large(full_size, MAX_UNPACKED_BYTES)
    try:
        _, name, extra = _LOCAL_HEADER.unpack_from(member)
        data = memoryview(member)[_LOCAL_HEADER.size + name + extra :][:packed_size]
        content = zlib.decompressobj(-15).decompress(data, full_size + 1) if method else data
    except (struct.error, zlib.error) as error:
        return Reject("damaged", str(error))
    return content if zlib.crc32(content) == crc else Reject("damaged", "it fails the archive's checksum")


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    keys, facts = (
        samples.keys.to_pylist(),
        list(zip(*(samples.details[name].to_pylist() for name in _FACTS), strict=True)),
    )
    for row, member in read_ranges(folder, samples):
        yield Sample(row, keys[row], member if isinstance(member, Reject) else _content(member, *facts[row]))


ZIP = Archive("zip", r"(?i)\.zip$", _members, _read)
