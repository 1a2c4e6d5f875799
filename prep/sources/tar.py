"""tar archives, plain or compressed, WebDataset's among them. A plain one is read by byte range."""

import posixpath
import tarfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from prep.errors import PrepError
from prep.sources.archive import Members, member_keys, scan_archives, tidy_name
from prep.sources.input import Input, named
from prep.sources.source import Found, Sample, Source
from prep.sources.streams import read_packed, scan_each, unpacked
from prep.storage.folder import Folder


class _Strict(tarfile.TarInfo):
    """`tarfile` takes a damaged header, or a cut between two members, for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            member = super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            archive.ended = True
            raise
        except tarfile.HeaderError as error:
            if str(error) == "empty header" and getattr(archive, "ended", False):
                raise
            raise tarfile.ReadError(error) from None
        archive.ended = False
        return member


def _members(folder: Folder, file: dict[str, Any]) -> pa.Table:
    place = f"{folder.uri}/{file['file']}"
    members, links = Members(place), {}
    with unpacked(folder, file["file"]) as stream:
        try:
            archive: Any = tarfile.TarFile(fileobj=stream, tarinfo=_Strict, ignore_zeros=True)
            while member := archive.next():
                archive.members.clear()
                if member.issym() or member.islnk():
                    start = posixpath.dirname(member.name) if member.issym() else ""
                    links[member.name] = tidy_name(posixpath.normpath(posixpath.join(start, member.linkname)))
                elif member.isreg():  # The stream is at the member's first byte.
                    members.add(
                        member.name, (member.offset_data, member.size), member.size, partial(stream.read, member.size)
                    )
        except tarfile.TarError as error:
            raise PrepError(f"{place} is cut off, damaged or not a tar archive ({error}). Copy it again.") from None
    for name, target in links.items():
        members.add(name, members.images.get(target, (0, 0)), 0, lambda: b"")
    return members.table(file)


def _scan(input: Input, files: pa.Table) -> dict[str, Found]:
    return scan_archives(input, files, lambda own: scan_each(input.folder, own, partial(_members, input.folder)))


def _read(folder: Folder, samples: pa.Table) -> Iterator[Sample]:
    keys = member_keys(samples)
    for row, data in read_packed(folder, samples):
        yield Sample(row, keys[row], data)


TAR = Source("tar", "tar archives", lambda _, files: named(files, r"(?i)\.(tar(\.(gz|bz2|xz))?|tgz)$"), _scan, _read)
