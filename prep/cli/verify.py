"""`prep verify`."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import combinations, starmap

from prep.errors import PrepError
from prep.format import names
from prep.format.agreement import SplitSchema, disagreement
from prep.format.manifest import Manifest, Shard, checksum, read_manifest, read_splits
from prep.format.shard import index_is_right
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder, Missing
from prep.words import counted, printable, size_in_words

_SHOWN = 20


def verify(output: str, /) -> None:
    """Read a whole data set: check its checksums, index and counts, and look for stray files and splits that disagree.

    Args:
        output: The data set, or the folder of splits, local or s3://.
    """
    root = open_folder(output, FIRST_CONTACT)
    problems, schemas = [], []
    for split in read_splits(root) or [""]:
        folder = open_folder(f"{root.uri}/{split}")
        manifest = read_manifest(folder)
        found = [f"{folder.uri}/{problem}" for problem in _problems(folder, manifest)]
        try:
            schemas.append(SplitSchema.of(split, folder, manifest))
        except PrepError as error:
            found.append(str(error))
        problems += found
        if not found:
            counts = (
                f"{manifest.rows:,} rows, {counted(len(manifest.shards), 'shard')}, {size_in_words(manifest.bytes)}"
            )
            print(printable(f"{folder.uri} is whole: {counts}."))
    if problems:
        lines = problems if len(problems) <= _SHOWN else [*problems[:_SHOWN], f"and {len(problems) - _SHOWN:,} more"]
        raise PrepError(
            f"{root.uri} is not whole.",
            *(f"  {line}" for line in lines),
            "Delete damaged files, move stray ones away, and run the job again: it rebuilds only what is missing.",
        )
    if finding := next(filter(None, starmap(disagreement, combinations(schemas, 2))), ""):
        raise PrepError(f"The splits of {root.uri} don't agree: {finding}. Rebuild them all at once, with --overwrite.")


def _problems(folder: Folder, manifest: Manifest) -> Iterator[str]:
    listed = {shard.name for shard in manifest.shards}
    for name in folder.listing()["file"].to_pylist():
        if name == names.INCOMPLETE:
            yield f"{name} says that the job is unfinished"
        elif name not in listed and not name.startswith(("_", ".")) and not names.is_clutter(name):
            yield f"{name} is a stray file"
    with ThreadPoolExecutor(4) as pool:
        yield from filter(None, pool.map(partial(_check_shard, folder, manifest), manifest.shards))
    rejects = bytes(folder.read(names.REJECTS)).count(b"\n")
    if not manifest.samples - rejects == manifest.rows == sum(shard.rows for shard in manifest.shards):
        yield f"{names.MANIFEST} does not add up: its samples are not its shards' rows and the {rejects:,} rejects"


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
        if checksum(index[:size]) != group.index_checksum:
            return f"{name} is damaged: it fails its checksum"
        index = index[size:]
    if checksum(index) != shard.census_checksum:
        return f"{name} is damaged: it fails its checksum"
    if sum(group.rows for group in shard.groups) != shard.rows:
        return f"{shard.name} has the wrong row count"
    if not index_is_right(data, shard, whole_index):
        return f"{shard.name} is damaged: its index leads to other values than a Parquet reader finds"
    return None
