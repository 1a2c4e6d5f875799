"""A data set that prep wrote, as the input of the user's function. Its rows keep their keys, labels and splits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from prep.errors import PrepError
from prep.fields import KEY, LABEL, AnyField, Binary, BoxValues, LabelSet, SourceSide
from prep.format import names
from prep.format.manifest import Manifest, read_class_names, read_splits
from prep.format.versions import open_version
from prep.records import Content, Value
from prep.sources.formats.parquet_schema import explained
from prep.sources.input import File, Input
from prep.sources.samples import Contents, Samples
from prep.sources.source import Sample, ScanResult, Source
from prep.sources.streams import scan_each
from prep.sources.tables.table import main_column
from prep.storage import open_folder
from prep.storage.folder import Folder, Span, check_version


def is_prepared(input: Input) -> bool:
    marks = names.MANIFEST, names.SPLITS, names.INCOMPLETE
    return not input.roots and input.once("is prepared", lambda: any(map(input.folder.stat, marks)))


def _split(folder: Folder, split: str) -> Folder:
    return open_folder(f"{folder.uri}/{split}") if split else folder


def _manifests(input: Input) -> dict[str, Manifest]:
    def read() -> dict[str, Manifest]:
        return {own: open_version(_split(input.folder, own)).manifest for own in read_splits(input.folder) or [""]}

    return input.once("manifests", read)


def _claim(input: Input, files: pa.Table) -> pa.Table:
    """The shards of the newest version."""
    shards = [f"{split}/{shard.name}".lstrip("/") for split, own in _manifests(input).items() for shard in own.shards]
    listing = input.once("shards", input.folder.listing)
    found = listing.filter(pc.is_in(listing["file"], pa.array(shards, listing["file"].type)))
    if lacking := set(shards) - set(found["file"].to_pylist()):
        raise PrepError(f"{input.folder.uri}/{min(lacking)} is missing. `prep verify` lists the damage.")
    return found


def _columns(input: Input, manifest: Manifest) -> tuple[AnyField, list[AnyField], list[AnyField]]:
    """The main one, those that pass through, and the others, which are read only if they are asked for."""
    every = {column.name: column for column in manifest.columns}
    main = every[main_column(list(every), input.accepts.column or next(iter(every)), input.uri)]
    rest = [column for column in manifest.columns if column not in (main, KEY)]
    passing: list[AnyField] = [
        own
        for own in rest
        if isinstance(own, LabelSet) or (own.native and not isinstance(own, Binary | BoxValues | SourceSide))
    ]
    return main, passing, [own for own in rest if own not in passing]


def _rows(input: Input, file: File) -> Contents:
    split, _, name = file.name.rpartition("/")
    manifest = _manifests(input)[split]
    main, passing, others = _columns(input, manifest)
    with explained(f"{input.folder.uri}/{file.name}"), input.folder.open(file.name) as stream:
        table = pq.ParquetFile(stream).read([*(own.name for own in passing), KEY.name], use_threads=False)
    counts = [group.rows for shard in manifest.shards if shard.name == name for group in shard.groups]
    rows, same = np.arange(len(table)), np.zeros(len(table), np.int8)
    wanted = [manifest.columns.index(own) for own in (main, *(c for c in others if input.accepts.asks_for(c.name)))]
    places = pa.DictionaryArray.from_arrays(same, [" ".join(map(str, wanted))])
    samples = Samples.packed(file, rows, np.full(len(rows), file.size // max(1, len(rows))), rows, columns=places)
    passthrough = {own.name: table[own.name] for own in passing}
    blocks = pa.chunked_array([np.repeat(np.arange(len(counts), dtype=np.int32), counts)])
    return Contents(replace(samples, names=table[KEY.name], passthrough=passthrough, blocks=blocks), {})


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    results = {}
    for split, manifest in _manifests(input).items():
        own = files.filter(pc.starts_with(files["file"], f"{split}/")) if split else files
        samples = scan_each(input.folder, own, lambda file: input.contents_of(file, _rows).samples)
        _, passing, others = _columns(input, manifest)
        if dropped := [c.name for c in others if not (isinstance(c, SourceSide) or input.accepts.asks_for(c.name))]:
            input.choices.note(f"Dropped {', '.join(dropped)}. To keep one, take it as a parameter and return it.")
        labelled = any(column.name == LABEL.name for column in passing)
        classes = read_class_names(_split(input.folder, split), manifest) if labelled else None
        passing = [msgspec.structs.replace(column, counted=False) for column in passing]
        unlisted = tuple(column.name for column in others)
        results[split] = ScanResult(samples, own, tuple(passing), classes, bool(classes), unlisted=unlisted)
    return results


@lru_cache(maxsize=8)
def _manifest_with(uri: str, shard: str) -> Manifest:
    return open_version(open_folder(uri)).manifest


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    """A row group at a time, which is checked, and whose values the index leads to."""
    assert samples.offsets is not None and samples.blocks is not None
    keys, rows = samples.keys.to_pylist(), samples.offsets.to_pylist()
    places = zip(*(own.to_pylist() for own in (samples.files, samples.versions, samples.blocks)), strict=True)
    for (file, version, _), own in groupby(enumerate(places), lambda item: item[1]):
        (split, _, name), numbers = file.rpartition("/"), [number for number, _ in own]
        check_version(folder, file, version)
        manifest = _manifest_with((home := _split(folder, split)).uri, f"{name} {version}")
        content, index, first = _group(home, manifest, name, rows[numbers[0]])
        wanted = list(map(int, samples.details["columns"][numbers[0]].as_py().split()))
        for number in numbers:
            entry = index[rows[number] - first].tolist()
            (_, main), *others = (
                (manifest.columns[at].name, manifest.columns[at].decode(content[entry[2 * at] :][: entry[2 * at + 1]]))
                for at in wanted
            )
            yield Sample(number, keys[number], Value(main, dict(others)))


def _group(folder: Folder, manifest: Manifest, name: str, row: int) -> tuple[memoryview, np.ndarray, int]:
    """Of the row group that holds this row of a shard: its bytes, its entries in the index, and its first row."""
    first, width = 0, names.index_row_bytes(len(manifest.columns))
    for group in (group for shard in manifest.shards if shard.name == name for group in shard.groups):
        if row < first + group.rows:
            content = folder.read_span(Span(name, group.offset, group.size))
            index = folder.read_span(Span(names.index(name), first * width, group.rows * width))
            if list(map(xxhash.xxh3_64_intdigest, (content, index))) != [group.checksum, group.index_checksum]:
                raise PrepError(f"{folder.uri}/{name} fails its checksum. `prep verify` lists the damage.")
            return memoryview(content), np.frombuffer(index, "<u4").reshape(group.rows, -1), first
        first += group.rows
    raise PrepError(f"{folder.uri} has been updated since this job began. Run the job again, with --update.")


PREPARED = Source("prep", "a prepared data set", (Content.FILE,), _claim, _scan, _read, list_file=_rows)
