"""One file for each input layout, and the choice among them."""

import warnings

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.records import Content
from prep.sources.formats.folders import FILES, FLAT, FLAT_FILES, FOLDERS
from prep.sources.formats.idx import IDX
from prep.sources.formats.lists import LIST
from prep.sources.formats.parquet import PARQUET
from prep.sources.formats.recordio import RECORDIO
from prep.sources.formats.tar import TAR
from prep.sources.formats.tfrecord import TFRECORD, TFRECORD_FILES
from prep.sources.formats.zip import ZIP
from prep.sources.input import Input, named, select
from prep.sources.presets.npz_episodes import NPZ, NPZ_EPISODES
from prep.sources.presets.pairs import PAIRS
from prep.sources.presets.point_files import FLAT_POINT_FILES, POINT_FILES, POINT_FORMAT
from prep.sources.presets.tfrecord_episodes import TFRECORD_EPISODES
from prep.sources.presets.verification import VERIFICATION
from prep.sources.source import Source
from prep.sources.tree import has_class_folders

# Sources report empty input themselves. `catch_warnings` around each call would not be safe in threads.
warnings.filterwarnings("ignore", ".*contained no data", UserWarning, r"prep\.sources")

_ARCHIVES = (TAR, ZIP)
_ARCHIVE_NAMES = "|".join(archive.names for archive in _ARCHIVES)
_FILE_FORMATS = (NPZ, POINT_FORMAT)

SOURCES = (
    *(FOLDERS, FLAT, FILES, FLAT_FILES, NPZ_EPISODES, TFRECORD_EPISODES, POINT_FILES, FLAT_POINT_FILES, RECORDIO, LIST),
    *(archive.source(file_format) for archive in _ARCHIVES for file_format in (None, *_FILE_FORMATS)),
    *(PARQUET, TFRECORD, TFRECORD_FILES, IDX, PAIRS, VERIFICATION),
)
"""Two may share a name if they hold different contents. "flat" is never recognised, only asked for."""

_TABLES = (RECORDIO, LIST, PARQUET, TFRECORD_FILES, PAIRS, VERIFICATION)
"""A kernel that takes any file might want these whole, so for it they are opened only on request."""


def source_named(content: Content, layout: str) -> Source:
    sources = {source.name: source for source in SOURCES if content in source.holds}
    if layout not in sources:
        raise PrepError(f"layout can't be {layout!r}. Choose from {', '.join(sources)}.")
    return sources[layout]


def _choices(input: Input, layout: str | None) -> list[Source]:
    content = input.accepts.content
    choices = [source for source in SOURCES if content in source.holds and source.name != "flat"]
    if layout:
        choices = [source_named(content, layout)]
    elif content is Content.FILE:
        choices = [source for source in choices if (source in _TABLES) == bool(input.image_column)]
    if input.accepts.suffixes and choices[0] in _TABLES:
        raise PrepError("suffixes chooses among the files in folders and archives, not in tables. Leave it out.")
    return choices


def recognise(input: Input, layout: str | None) -> tuple[Source, pa.Table]:
    """The input's layout, among those whose records the kernel accepts, and the files that it claims."""
    choices = _choices(input, layout)
    if input.file:
        files = input.stat(input.file)
    elif RECORDIO in choices and input.folder.stat("train.rec"):
        # It wins over all else, so what may be millions of files beside it need no listing.
        return RECORDIO, input.stat("train.rec", "val.rec", "validation.rec", "test.rec")
    else:
        files = input.others
    claims = _likeliest(input, {source: claimed for source in choices if len(claimed := source.claim(input, files))})
    if len(claims) == 1:
        return claims.popitem()
    if claims:
        rivals = " and ".join(f"{s.description} ({claimed['file'][0]})" for s, claimed in claims.items())
        raise PrepError(f"{input.uri} holds {rivals}. Pass {' or '.join(f'--layout {s.name}' for s in claims)}.")
    if layout and input.file and choices[0] not in (FOLDERS, FLAT, FILES, FLAT_FILES):
        return choices[0], files
    example = f", only files such as {files['file'][0]}" if len(files) and not input.file else ""
    remedy = " If it is one of them under another name, pass --layout." if input.file and len(choices) > 1 else ""
    raise PrepError(
        f"Found none of these in {input.uri}{example}: {', '.join(s.description for s in choices)}.{remedy}"
    )


def _likeliest(input: Input, claims: dict[Source, pa.Table]) -> dict[Source, pa.Table]:
    """Without the claims that another plainly beats."""
    if input.accepts.content is not Content.PICTURE:
        packed = {source: files for source, files in claims.items() if source.name in (a.name for a in _ARCHIVES)}
        if not (packed and FILES in claims and not input.accepts.suffixes):
            return {source: files for source, files in claims.items() if source not in packed} or claims
        # Every name matches, and an archive that holds samples is not one itself.
        loose = select(claims[FILES], lambda names: pc.invert(pc.match_substring_regex(names, _ARCHIVE_NAMES)))
        return ({FILES: loose} if len(loose) else {}) | packed
    if PAIRS in claims and (input.file or FOLDERS in claims):
        return {PAIRS: claims[PAIRS]}
    if claims.keys() - {VERIFICATION}:  # Any file may be named .bin.
        claims.pop(VERIFICATION, None)
    if FOLDERS not in claims:  # A list beside an archive names what is in the archive.
        return {source: files for source, files in claims.items() if source is not LIST} or claims
    if LIST in claims and not has_class_folders(claims[FOLDERS]["file"]):
        return {LIST: claims[LIST]}
    # Among loose images, an archive deep in the folders is a stray.
    return {s: files for s, files in claims.items() if s in (FOLDERS, LIST) or len(named(files, "^[^/]*$"))}
