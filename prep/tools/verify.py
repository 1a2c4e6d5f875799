"""Reading a whole data set to find damage."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations, starmap

import msgspec
import xxhash

from prep.errors import PrepError
from prep.format import names
from prep.format.agreement import SplitSchema, disagreement
from prep.format.manifest import Manifest, Shard, checksum, id_is_right, own_file, read_splits
from prep.format.row_hashes import ROW_HASH
from prep.format.shard import index_is_right
from prep.format.versions import open_version
from prep.sources.detect.splits import split_folders
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Bytes, Folder, Missing


@dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true if all is well."""

    uri: str
    whole: dict[str, Manifest] = field(default_factory=dict, repr=False)
    """By URI, the data set or the splits that are sound."""
    damage: list[str] = field(default_factory=list)
    """A sentence for each file that is damaged, missing or stray."""
    disagreement: str = ""
    """How two splits differ in what a model would see."""

    def __bool__(self) -> bool:
        return not (self.damage or self.disagreement)


def verify(output: str | os.PathLike[str]) -> Verification:
    """Check a data set's checksums, index and counts, and look for stray files and splits that disagree."""
    root = open_folder(os.fspath(output), FIRST_CONTACT)
    whole, damage, schemas = {}, [], []
    for split in _splits(root) or [""]:
        folder = open_folder(f"{root.uri}/{split}")
        manifest = open_version(folder).manifest
        found = [f"{folder.uri}/{problem}" for problem in _problems(folder, manifest)]
        try:
            schemas.append(SplitSchema.of(split, folder, manifest))
        except PrepError as error:
            found.append(str(error))
        damage += found
        if not found:
            whole[folder.uri] = manifest
    return Verification(
        root.uri, whole, damage, next(filter(None, starmap(disagreement, combinations(schemas, 2))), "")
    )


def _splits(root: Folder) -> list[str]:
    """With any that a job of its own has added, by writing to `root/test`."""
    listed = read_splits(root)
    others = [name for name in root.peek() if listed and name not in listed and split_folders({name})]
    return listed + [name for name in others if root.stat(f"{name}/{names.MANIFEST}")]


def _problems(folder: Folder, manifest: Manifest) -> Iterator[str]:
    if not id_is_right(folder, manifest):
        yield f"{names.MANIFEST} is damaged: its columns or shards are not the ones that it was written with"
    for copy in (names.MANIFEST, names.CLASSES, names.REJECTS):
        try:
            own = own_file(folder, manifest, copy)
            if _values(folder.read(copy)) != _values(folder.read(own)):
                yield f"{copy} is damaged, or else {own} is, of which it is a copy"
        except Missing:
            yield f"{copy} is missing, or the version's own is"
            return
    listed = {shard.name for shard in manifest.shards}
    for name in folder.listing()["file"].to_pylist():
        if name in names.MARKERS:
            yield f"{name} says that the job is unfinished"
        elif name not in listed and not re.search(rf"^[_.]|/{names.STATE}/", name) and not names.is_clutter(name):
            yield f"{name} is a stray file"
    with ThreadPoolExecutor(4) as pool:
        yield from filter(None, pool.map(partial(_check_shard, folder, manifest), manifest.shards))
    listed_rejects = _values(folder.read(own_file(folder, manifest, names.REJECTS)))
    rejects = sum(own.get("samples", 1) for own in listed_rejects) if isinstance(listed_rejects, list) else -1
    if (
        not manifest.samples + manifest.further_rows - rejects
        == manifest.rows
        == sum(shard.rows for shard in manifest.shards)
    ):
        yield f"{names.MANIFEST} does not add up: its samples are not its shards' rows and the {rejects:,} rejects"


def _values(text: Bytes) -> object:
    try:
        return msgspec.json.Decoder().decode_lines(text)
    except msgspec.DecodeError:
        return bytes(text)


def _check_shard(folder: Folder, manifest: Manifest, shard: Shard) -> str | None:
    name = shard.name
    try:
        data = folder.read(name)
        if checksum(data) != shard.checksum:
            cut = f"has {len(data):,} bytes, not {shard.size:,}"
            return f"{name} is damaged: it {cut if len(data) != shard.size else 'fails its checksum'}"
        name = names.index(shard.name)
        index = whole_index = memoryview(folder.read(name))
    except Missing:
        return f"{name} is missing"
    for group in shard.groups:
        size = group.rows * names.index_row_bytes(len(manifest.columns))
        if xxhash.xxh3_64_intdigest(index[:size]) != group.index_checksum:
            return f"{name} is damaged: it fails its checksum"
        index = index[size:]
    hashes, pages = index[: shard.rows * ROW_HASH.itemsize], index[shard.rows * ROW_HASH.itemsize :]
    if checksum(hashes) != shard.hashes_checksum or (checksum(pages) if pages else "") != shard.pages_checksum:
        return f"{name} is damaged: it fails its checksum"
    if sum(group.rows for group in shard.groups) != shard.rows:
        return f"{shard.name} has the wrong row count"
    if not index_is_right(data, shard, whole_index, manifest.columns):
        return f"{shard.name} is damaged: its index leads to other values than a Parquet reader finds"
    return None
