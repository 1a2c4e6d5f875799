"""Every source, and the choice among them."""

import re
import warnings
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.records import Content
from prep.sources.boxes.sources import BOX_SOURCES, may_have_classes, recognise_boxes
from prep.sources.choices import Choices
from prep.sources.formats.folders import FILES, FLAT, FLAT_FILES, FOLDERS, LIST
from prep.sources.formats.idx import IDX
from prep.sources.formats.json_lines import JSON_LINES
from prep.sources.formats.parquet import PARQUET, with_files
from prep.sources.formats.prepared import PREPARED, is_prepared
from prep.sources.formats.recordio import RECORDIO
from prep.sources.formats.tar import TAR
from prep.sources.formats.text_rows import TEXT_ROWS
from prep.sources.formats.tfrecord import TFRECORD, TFRECORD_FILES
from prep.sources.formats.zip import ZIP
from prep.sources.input import TABLE, Input, named, select
from prep.sources.layout import Layout, Unclear
from prep.sources.pattern import Paths, match
from prep.sources.presets.cifar import CIFAR
from prep.sources.presets.hdf5_episodes import HDF5
from prep.sources.presets.hugging_face import is_repository
from prep.sources.presets.lerobot import LEROBOT
from prep.sources.presets.npz_episodes import NPZ, NPZ_EPISODES
from prep.sources.presets.pairs import PAIRS
from prep.sources.presets.point_files import FLAT_POINT_FILES, POINT_FILES, POINT_FORMAT
from prep.sources.presets.rlds import RLDS
from prep.sources.presets.tfrecord_episodes import TFRECORD_EPISODES
from prep.sources.presets.verification import VERIFICATION
from prep.sources.source import Source

# Sources report empty input themselves. `catch_warnings` around each call would not be safe in threads.
warnings.filterwarnings("ignore", ".*contained no data", UserWarning, r"prep\.sources")

_ARCHIVES = {archive.name: archive for archive in (TAR, ZIP)}
_FILE_FORMATS = (NPZ, POINT_FORMAT)

SOURCES = (
    *(FOLDERS, FLAT, FILES, FLAT_FILES, NPZ_EPISODES, TFRECORD_EPISODES, POINT_FILES, FLAT_POINT_FILES, RECORDIO, LIST),
    *(archive.source(file_format) for archive in _ARCHIVES.values() for file_format in (None, *_FILE_FORMATS)),
    *(PARQUET, TFRECORD, TFRECORD_FILES, IDX, CIFAR, PAIRS, VERIFICATION, *BOX_SOURCES.values()),
    *(JSON_LINES, TEXT_ROWS, PREPARED, LEROBOT, RLDS, HDF5),
)
"""Two may share a name if they hold different contents. "flat" is never recognised, only asked for."""

_CONTAINERS = (RECORDIO, PARQUET, TFRECORD_FILES, JSON_LINES)
"""For a kernel that takes any file, these hold samples as archives do, unless it names suffixes."""
_WITH_COLUMNS = (PARQUET, TFRECORD_FILES, JSON_LINES, TEXT_ROWS)
_WITH_FILES = (RECORDIO, LIST, PARQUET, TFRECORD_FILES, PAIRS, VERIFICATION)
_OF_RECORDIO = r"(?i)\.(idx|lst)$|(^|/)property$"

_ILLUSTRATIONS = 10
"""A repository of Parquet files may have so many pictures for its README."""


def source_named(content: Content, layout: str) -> Source:
    sources = {source.name: source for source in SOURCES if content in source.holds}
    if layout not in sources:
        raise PrepError(f"layout can't be {layout!r}. Choose from {', '.join(sources)}.")
    return sources[layout]


def settled(source: Source, choices: Choices) -> Source:
    """Loose files that a table names are a list."""
    return LIST if source in (FOLDERS, FILES) and choices.used.get("table") else source


def with_given_tables(input: Input) -> Input:
    """Tables that are given as the input are tables of the folder that holds them."""
    layout, content = input.layout, input.accepts.content
    wanted = input.accepts.finds_tables or (content is Content.FILE and layout.image_column)
    if input.accepts.column:
        return input
    if not input.roots or any(root.endswith("/") for root in input.roots):
        return input
    if layout.layout != "list":
        files = input.stat(*input.roots)
        if not wanted or layout.layout not in (None, "coco", *_ARCHIVES) or len(named(files, TABLE)) < len(files):
            return input
        if len(PAIRS.claim(input, files)) or len(with_files(input, PARQUET.claim(input, files))):
            return input
    return replace(input, roots=(), is_table=True, layout=Layout(table=layout.table or input.roots).adding(layout))


def with_boxes(input: Input, source: Source) -> Source:
    """Loose images whose only labels are boxes are read with those. Raises `Unclear` if they are in several formats."""
    found = recognise_boxes(input) if source is FOLDERS else []
    options = [Layout(layout=own.name) for own in found]
    if found and may_have_classes(input):
        input.choices.note(f"There are boxes too, which {options[0].flags()} would read.")
        input.choices.otherwise += options
    elif len(found) > 1:
        formats = " and ".join(own.description for own in found)
        raise Unclear(f"{input.uri} holds {formats}.", options=[*options, Layout(layout=FOLDERS.name)])
    elif found:
        return found[0]
    return source


def _candidates(input: Input) -> list[Source]:
    layout, content, suffixes = input.layout, input.accepts.content, input.accepts.suffixes
    sources = [source for source in SOURCES if content in source.holds and source.name not in ("flat", *BOX_SOURCES)]
    if layout.layout:
        sources = [source_named(content, layout.layout)]
    elif content is Content.FILE and not suffixes and is_prepared(input):
        sources = [PREPARED]
    elif input.accepts.column:
        sources = list(_WITH_COLUMNS)
    elif input.is_table or (content is Content.FILE and layout.table):
        sources = [source for source in sources if source.name in ("folders", "list", *_ARCHIVES)]
    elif content is Content.FILE and layout.image_column:
        sources = list(_WITH_FILES)
    elif content is Content.FILE:
        sources = [
            own for own in sources if own.name in ("folders", *_ARCHIVES) or (own in _CONTAINERS and not suffixes)
        ]
    if suffixes and sources[0].name not in ("folders", "flat", "list", *_ARCHIVES):
        raise PrepError("suffixes chooses among the files in folders and archives, not in tables. Leave it out.")
    if input.accepts.column and (layout.image_column or sources[0] not in (*_WITH_COLUMNS, PREPARED)):
        flags = Layout(image_column=layout.image_column, layout=None if layout.image_column else layout.layout).flags()
        raise PrepError(f"column gives your function a table's cells, and {flags} gives it files. Leave one out.")
    return sources


def recognise(input: Input) -> tuple[Source, pa.Table]:
    """What holds the samples, among the sources whose records the kernel accepts, and the files that it claims."""
    layout, sources = input.layout, _candidates(input)
    if sources == [PREPARED]:
        return PREPARED, PREPARED.claim(input, input.stat())
    if input.file:
        files = input.stat(input.file)
    elif (
        RECORDIO in sources and not (input.roots or layout.pattern or layout.exclude) and input.folder.stat("train.rec")
    ):
        # It wins over all else, so what may be millions of files beside it need no listing.
        return RECORDIO, input.stat("train.rec", "val.rec", "validation.rec", "test.rec")
    else:
        files = input.others
    claims = {s: claimed for s in sources if (s is not LIST or layout.layout) and len(claimed := s.claim(input, files))}
    claims = _likeliest(input, claims) if len(claims) > 1 or (PARQUET in claims and not layout.layout) else claims
    if (
        list(claims) == [FILES]
        and len(claims[FILES]) == 1
        and not (input.accepts.suffixes or layout.layout or layout.table)
    ):
        for name in TEXT_ROWS.claim(input, claims[FILES])["file"].to_pylist():
            raise PrepError(f"{name} is a table. Pass column= to get its rows, or suffixes= to get the file whole.")
    if len(claims) == 1:
        return claims.popitem()
    if claims:
        rivals = " and ".join(f"{s.description} ({claimed['file'][0]})" for s, claimed in claims.items())
        raise Unclear(f"{input.uri} holds {rivals}.", options=[Layout(layout=source.name) for source in claims])
    if layout.layout == JSON_LINES.name and len(tables := named(files, r"(?i)\.json$")):
        return JSON_LINES, tables
    if LIST in sources and (layout.table or len(LIST.claim(input, files))):
        return LIST, files
    if PARQUET in sources and len(tables := PARQUET.claim(input, files)):
        return PARQUET, tables
    if layout.layout and input.file and sources[0] not in (FOLDERS, FLAT, FILES, FLAT_FILES):
        return sources[0], files
    example = f", only files such as {files['file'][0]}" if len(files) and not input.file else ""
    remedy = " If it is one of them under another name, pass --layout." if input.file and len(sources) > 1 else ""
    raise PrepError(
        f"Found none of these in {input.uri}{example}: {', '.join(s.description for s in sources)}.{remedy}"
    )


def _likeliest(input: Input, claims: dict[Source, pa.Table]) -> dict[Source, pa.Table]:
    """Without the claims that another plainly beats, and those that hold no sample."""
    if PAIRS in claims and (input.file or FOLDERS in claims):
        return {PAIRS: claims[PAIRS]}
    if CIFAR in claims:
        return {CIFAR: claims[CIFAR]} | ({FOLDERS: claims[FOLDERS]} if FOLDERS in claims else {})
    if RLDS in claims and len(claims[RLDS]) == len(claims[TFRECORD_EPISODES]):
        del claims[TFRECORD_EPISODES]
    if claims.keys() - {VERIFICATION}:  # Any file may be named .bin.
        claims.pop(VERIFICATION, None)
    if FILES in claims and not input.accepts.suffixes:  # Every name matches, and a container is not a sample itself.
        packed = pa.concat_tables([claims[FILES][:0], *(own for source, own in claims.items() if source is not FILES)])
        packed = pa.concat_tables([packed, named(claims[FILES], _OF_RECORDIO)]) if RECORDIO in claims else packed
        claims[FILES] = select(claims[FILES], lambda names: pc.invert(pc.is_in(names, packed["file"])))
    if PARQUET in claims and not (input.accepts.column or FILES in claims):
        claims[PARQUET] = with_files(input, claims[PARQUET])
        if len(claims[PARQUET]) and len(claims.get(FOLDERS, ())) <= _ILLUSTRATIONS and is_repository(input):
            claims.pop(FOLDERS, None)
    claims = {source: files for source, files in claims.items() if len(files)}
    if input.layout.pattern and len(claims) > 1:
        claims = {source: files for source, files in claims.items() if _fits(input, source, files)} or claims
    for source, files in list(claims.items()):
        if len(claims) > 1 and source.is_empty(input, files):
            input.choices.empty_archives.update(claims.pop(source)["file"].to_pylist())
    return claims


def _fits(input: Input, source: Source, files: pa.Table) -> bool:
    """Whether the stated patterns may be for these files."""
    patterns = input.layout.pattern or ()
    if source.name in _ARCHIVES:
        return not any(re.search(r"\.(parquet|pq|rec|tfrecords?)$", pattern) for pattern in patterns)
    return bool(match(patterns, Paths(files["file"]), input.root_folders).matched.any())
