"""One file for each input layout, and the choice among them."""

import warnings

import pyarrow as pa

from prep.errors import PrepError
from prep.sources.files import FILES, FLAT_FILES
from prep.sources.folders import FLAT, FOLDERS
from prep.sources.idx import IDX
from prep.sources.input import Input, named
from prep.sources.lists import LIST
from prep.sources.npz_episodes import NPZ_EPISODES
from prep.sources.pairs import PAIRS
from prep.sources.parquet import PARQUET
from prep.sources.point_files import FLAT_POINT_FILES, POINT_FILES
from prep.sources.recordio import RECORDIO
from prep.sources.source import Source
from prep.sources.tar import TAR
from prep.sources.tfrecord import TFRECORD
from prep.sources.tfrecord_episodes import TFRECORD_EPISODES
from prep.sources.tree import has_class_folders
from prep.sources.verification import VERIFICATION
from prep.sources.zip import ZIP

# Sources report empty input themselves. `catch_warnings` around each call would not be safe in threads.
warnings.filterwarnings("ignore", ".*contained no data", UserWarning, r"prep\.sources")

SOURCES: dict[str, tuple[Source, ...]] = {
    "images": (FOLDERS, FLAT, RECORDIO, LIST, TAR, ZIP, PARQUET, TFRECORD, IDX, PAIRS, VERIFICATION),
    "episodes": (NPZ_EPISODES, TFRECORD_EPISODES),
    "points": (POINT_FILES, FLAT_POINT_FILES),
    "custom": (FILES, FLAT_FILES),
}
"""The layouts that each kind of kernel reads. "flat" is never recognised, only asked for."""


def source_named(kind: str, layout: str) -> Source:
    for source in SOURCES[kind]:
        if source.name == layout:
            return source
    raise PrepError(f"layout can't be {layout!r}. Choose from {', '.join(s.name for s in SOURCES[kind])}.")


def recognise(input: Input, kind: str, layout: str | None) -> tuple[Source, pa.Table]:
    """The input's layout, and the files that it claims."""
    choices = [source_named(kind, layout)] if layout else [s for s in SOURCES[kind] if s.name != "flat"]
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
        found = " and ".join(f"{s.description} ({claimed['file'][0]})" for s, claimed in claims.items())
        raise PrepError(f"{input.uri} holds {found}. Pass {' or '.join(f'--layout {s.name}' for s in claims)}.")
    if layout and input.file and choices[0] not in (FOLDERS, FLAT, FILES, FLAT_FILES):
        return choices[0], files
    example = f", only files such as {files['file'][0]}" if len(files) and not input.file else ""
    remedy = " If it is one of them under another name, pass --layout." if input.file and len(choices) > 1 else ""
    raise PrepError(
        f"Found none of these in {input.uri}{example}: {', '.join(s.description for s in choices)}.{remedy}"
    )


def _likeliest(input: Input, claims: dict[Source, pa.Table]) -> dict[Source, pa.Table]:
    """Without the claims that another plainly beats."""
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
