"""Tables whose paths lead out of the input."""

import os
import posixpath
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.input import Input
from prep.sources.tables.join import probes_of
from prep.storage import open_folder
from prep.storage.clouds import CLOUDS
from prep.storage.folder import Folder

_OUTWARD = rf"^(/|\.\./|({'|'.join(CLOUDS)})://)"


def _absolute(home: str, path: str) -> str:
    if "://" in path:
        return path
    scheme, mark, rest = home.rpartition("://")
    return posixpath.normpath(path) if path[:1] == "/" else scheme + mark + posixpath.normpath(f"{rest}/{path}")


def elsewhere(
    input: Input, tables: Sequence[tuple[str, pa.ChunkedArray]]
) -> tuple[Folder, pa.Table, list[pa.ChunkedArray]] | None:
    """If paths lead to files that are not in the input: a folder above them all, the files, and the paths from there.

    Each table is given as its own folder's URI and its paths. A file that is there as written beats any namesake.
    """

    def leads_out(uri: str) -> bool:
        parent, _, name = uri.rpartition("/")
        if uri.startswith(f"{input.folder.uri}/") or ("://" in uri) < input.folder.remote:
            return False
        try:
            return bool(open_folder(parent or "/").stat(name))
        except PrepError:  # It is another machine's, or another account's.
            return False

    outward = (
        _absolute(home, path)
        for home, paths in tables
        for path in probes_of(paths.filter(pc.match_substring_regex(paths, _OUTWARD)))
    )
    if not any(map(leads_out, outward)):
        return None
    each = [[path and _absolute(home, path) for path in paths.to_pylist()] for home, paths in tables]
    shared = os.path.commonprefix([path for paths in each for path in paths if path]).rpartition("/")[0]
    if any("://" in path for paths in each for path in paths[:1]) and "://" not in shared:
        raise PrepError(f"The tables of {input.uri} name files in several buckets. Make a table for each.")
    relative = [[path[len(shared) + 1 :] for path in paths] for paths in each]
    home = Input(open_folder(shared or "/"), output=input.output)
    if home.folder.remote:
        files = pa.concat_tables([home.images, home.others])
    else:  # The folder may be the whole disk.
        files = home.stat(*sorted({path for paths in relative for path in paths}))
    return home.folder, files, [pa.chunked_array([paths], pa.large_string()) for paths in relative]
