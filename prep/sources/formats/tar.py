"""tar archives, plain or compressed, WebDataset's among them. A plain one is read by byte range."""

import posixpath
import re
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from prep.errors import PrepError, Reject
from prep.sources.formats.archive import Archive
from prep.sources.formats.members import MAX_SIDECAR_BYTES, Members, tidy_name
from prep.sources.formats.tar_headers import Header, headers
from prep.sources.input import CLUTTER, File
from prep.sources.ranges import MAX_UNPACKED_BYTES, too_large
from prep.sources.samples import Samples
from prep.sources.source import Sample
from prep.sources.streams import as_block, read_packed, unpacked
from prep.storage.folder import Bytes, Folder

_MOST_LINKS = 40
"""In one path, as on Linux."""


class _Content(NamedTuple):
    """Where a regular member's bytes lie in the archive."""

    offset: int
    size: int
    full_size: int
    pieces: list[tuple[int, int]] | None = None
    """Of a sparse member, the position and size of each stored piece. Zeros lie between them."""


_SPARSE = pa.struct({"full_size": pa.int64(), "pieces": pa.list_(pa.list_(pa.int64()))})
_NOWHERE = _Content(0, 0, 0)
_Entries = dict[str, _Content | str]
"""By name, a member's content or a symbolic link's text, as unpacking the archive would leave them."""


def _members(folder: Folder, file: File, members: Members) -> Samples:
    entries: _Entries = {}
    replaced: list[tuple[str, _Content]] = []
    texts: dict[int, bytes] = {}
    links, count = set(), 0
    with unpacked(folder, file.name) as stream:
        try:
            for home, name, member in _with_inner(stream, members):
                if member.kind == "file":
                    if isinstance(earlier := entries.get(name), _Content):
                        replaced.append((name, earlier))
                    entries[name] = content = _content(member)
                    if members.is_sidecar(name) and member.size <= MAX_SIDECAR_BYTES:
                        texts[member.offset] = stream.read(content.size)
                elif member.kind == "symlink":
                    entries[name] = member.target
                elif member.kind == "link":  # It keeps what its target holds now, even if that is replaced later.
                    entries[name] = entries.get(home + tidy_name(posixpath.normpath(member.target)), _NOWHERE)
                else:
                    continue
                count += 1
                if member.kind != "file":
                    links.add(name)
        except tarfile.TarError as error:
            raise PrepError(
                f"{members.place} is cut off, damaged or not a tar archive ({error}). Copy it again."
            ) from None
    # Samples that share their bytes keep this order: the member itself, and then its links.
    contents = {name: own for name, own in entries.items() if name not in links and isinstance(own, _Content)}
    contents |= {name: _follow(entries, name) for name in entries if name in links} if links else {}
    linked = {contents[name][:3] for name in links if members.is_sidecar(name)} - {_NOWHERE[:3]}
    if unread := sorted(where for where in linked if where[0] not in texts and where[2] <= MAX_SIDECAR_BYTES):
        with unpacked(folder, file.name) as stream:  # Their targets are not named as sidecars.
            for offset, size, _ in unread:
                stream.seek(offset)
                texts[offset] = stream.read(size)

    def text(content: _Content) -> bytes | None:
        stored = texts.get(content.offset)
        return (
            stored if stored is None or content.pieces is None else _filled(stored, content.full_size, content.pieces)
        )

    members.unused += count - len(contents) - len(replaced)  # Links took their names.
    for name, content in (*replaced, *contents.items()):
        members.add(name, content[:2], content.full_size, partial(text, content))
    samples = as_block(folder, file, members.samples(file))
    everything = (*(content for _, content in replaced), *contents.values())
    if samples.offsets and (sparse := {c.offset: c._asdict() for c in everything if c.pieces is not None}):
        return replace(samples, details={"sparse": pa.array(map(sparse.get, samples.offsets.to_pylist()), _SPARSE)})
    return samples


def _with_inner(stream: BinaryIO, members: Members) -> Iterator[tuple[str, str, Header]]:
    """Each header, after its folder and its path. A plain tar inside the archive, as ImageNet has, is a folder."""
    for member in headers(stream):
        name = tidy_name(member.name)
        plain = name[-4:].lower() == ".tar" and member.kind == "file" and member.sparse is None and member.size
        if plain and not ((members.wanted.search(name) and not members.wanted.search("")) or re.search(CLUTTER, name)):
            for inner in headers(stream, member.offset + member.size):
                yield f"{name}/", f"{name}/{tidy_name(inner.name)}", inner
        else:
            yield "", name, member


def _content(member: Header) -> _Content:
    offset = member.offset
    if member.sparse is None:
        return _Content(offset, member.size, member.size)
    pieces = [(at, size) for at, size in member.sparse if size]
    stored = sum(size for _, size in pieces)
    if stored > member.size or not all(0 <= at < at + size <= member.size for at, size in pieces):
        raise tarfile.ReadError(f"the pieces of {member.name} don't fit its size")
    return _Content(offset, stored, member.size, pieces)


def _follow(entries: _Entries, path: str) -> _Content:
    """What a path leads to through symbolic links, those to folders too."""
    for _ in range(_MOST_LINKS):
        link, rest = path, ""
        while link and link not in entries:
            link, _, last = link.rpartition("/")
            rest = f"/{last}{rest}"
        if not isinstance(target := entries.get(link, _NOWHERE), str):
            return _NOWHERE if rest else target
        path = tidy_name(posixpath.normpath(posixpath.join(posixpath.dirname(link), target) + rest))
    return _NOWHERE


def _filled(stored: Bytes, full_size: int, pieces: list[tuple[int, int]]) -> bytes:
    """A sparse member's bytes, with zeros in its holes."""
    whole, rest = bytearray(full_size), memoryview(stored)
    for at, size in pieces:
        whole[at : at + size], rest = rest[:size], rest[size:]
    return bytes(whole)


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    keys = samples.keys.to_pylist()
    maps = samples.details["sparse"].to_pylist() if samples.details.get("sparse") else None
    for row, data in read_packed(folder, samples):
        if maps and maps[row] and not isinstance(data, Reject):
            full_size, pieces = maps[row]["full_size"], maps[row]["pieces"]
            fits = full_size <= MAX_UNPACKED_BYTES
            data = _filled(data, full_size, pieces) if fits else too_large(full_size, MAX_UNPACKED_BYTES)
        elif not data and samples.offsets and not samples.offsets[row].as_py():
            data = Reject("broken link")
        yield Sample(row, keys[row], data)


TAR = Archive("tar", r"(?i)\.(tar(\.(gz|bz2|xz))?|tgz)$", _members, _read, read_through=True)
