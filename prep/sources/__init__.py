"""One file for each input layout, and the choice among them."""

import pyarrow as pa

from prep.errors import PrepError
from prep.sources.folders import FLAT, FOLDERS
from prep.sources.input import Input, named
from prep.sources.recordio import RECORDIO
from prep.sources.source import Source

SOURCES: dict[str, tuple[Source, ...]] = {
    "images": (FOLDERS, FLAT, RECORDIO),
}
"""The layouts that each kind of kernel reads."""

_BY_REQUEST = (FLAT,)


def source_named(kind: str, layout: str) -> Source:
    for source in SOURCES[kind]:
        if source.name == layout:
            return source
    raise PrepError(f"layout can't be {layout!r}. Choose from {', '.join(s.name for s in SOURCES[kind])}.")


def recognise(input: Input, kind: str, layout: str | None) -> tuple[Source, pa.Table]:
    """The input's layout, and the files that it claims."""
    choices = [source_named(kind, layout)] if layout else [s for s in SOURCES[kind] if s not in _BY_REQUEST]
    if input.file:
        files = input.stat(input.file)
    elif RECORDIO in choices and input.folder.stat("train.rec"):
        # It wins over all else, so what may be millions of files beside it need no listing.
        return RECORDIO, input.stat("train.rec", "val.rec", "validation.rec", "test.rec")
    else:
        files = input.others
    claims = {source: claimed for source in choices if len(claimed := source.claim(input, files))}
    if FOLDERS in claims:  # Among loose images, an archive deep in the folders is a stray.
        claims = {s: claimed for s, claimed in claims.items() if s is FOLDERS or len(named(claimed, "^[^/]*$"))}
    if len(claims) == 1:
        return claims.popitem()
    if claims:
        found = " and ".join(f"{s.description} ({claimed['file'][0]})" for s, claimed in claims.items())
        raise PrepError(f"{input.uri} holds {found}. Pass {' or '.join(f'--layout {s.name}' for s in claims)}.")
    if layout and input.file:
        return choices[0], files
    example = f", only files such as {files['file'][0]}" if len(files) and not input.file else ""
    raise PrepError(f"Found none of these in {input.uri}{example}: {', '.join(s.description for s in choices)}.")
