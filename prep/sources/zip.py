"""zip archives. Their directory says where each member is, so workers read them by byte range."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from prep.errors import PrepError, Reject
from prep.sources.archive import Members, member_keys, scan_archives
from prep.sources.input import Input, named
from prep.sources.ranges import MAX_SAMPLE_BYTES, read_ranges, too_large
from prep.sources.source import Found, Sample, Source
from prep.sources.streams import scan_each
from prep.storage.folder import Bytes, Folder

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_FACTS = ("method", "packed_size", "full_size", "crc")


def _members(folder: Folder, file: dict[str, Any]) -> pa.Table:
    place = f"{folder.uri}/{file['file']}"
    members = Members(place, *_FACTS)
    try:
        with folder.open(file["file"]) as stream, zipfile.ZipFile(stream) as archive:
            found = sorted(archive.infolist(), key=lambda member: member.header_offset)
            for member, end in zip(found, [*(m.header_offset for m in found[1:]), archive.start_dir], strict=False):
                if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise PrepError(
                        f"{member.filename} in {place} has a password or a rare compression. Zip it plainly."
                    )
                if not 0 <= member.header_offset < end <= file["size"]:
                    raise zipfile.BadZipFile("its members overlap")
                if not member.is_dir():
                    facts = member.compress_type, member.compress_size, member.file_size, member.CRC
                    where = member.header_offset, end - member.header_offset
                    members.add(_name(member), (*where, *facts), member.file_size, partial(archive.read, member))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise PrepError(f"{place} is cut off, damaged or not a zip archive ({error}). Copy it again.") from None
    return members.table(file)


def _name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without setting the flag for it, which `zipfile` then reads as code page 437."""
    return (
        member.filename
        if member.flag_bits & 0x800
        else member.filename.encode("cp437").decode(errors="backslashreplace")
    )


def _scan(input: Input, files: pa.Table) -> dict[str, Found]:
    return scan_archives(input, files, lambda own: scan_each(input.folder, own, partial(_members, input.folder)))


def _content(member: Bytes, method: int, packed_size: int, full_size: int, crc: int) -> Bytes | Reject:
    if full_size > MAX_SAMPLE_BYTES:
        return too_large(full_size)
    try:
        _, name, extra = _LOCAL_HEADER.unpack_from(member)
        data = memoryview(member)[_LOCAL_HEADER.size + name + extra :][:packed_size]
        content = zlib.decompressobj(-15).decompress(data, full_size + 1) if method else data
    except (struct.error, zlib.error) as error:
        return Reject("damaged", str(error))
    return content if zlib.crc32(content) == crc else Reject("damaged", "it fails the archive's checksum")


def _read(folder: Folder, samples: pa.Table) -> Iterator[Sample]:
    keys, facts = member_keys(samples), list(zip(*(samples[name].to_pylist() for name in _FACTS), strict=True))
    for row, member in read_ranges(folder, samples):
        yield Sample(row, keys[row], member if isinstance(member, Reject) else _content(member, *facts[row]))


ZIP = Source("zip", "zip archives", lambda _, files: named(files, r"(?i)\.zip$"), _scan, _read)
