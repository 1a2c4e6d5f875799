"""Refusing a job that would remove what it reads."""

import os
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.format import names
from prep.prepare.plan.scan import Scan
from prep.storage import open_folder
from prep.storage.folder import Folder

_REMEDY = "Write to another output, and move that into place when it is finished."


def check_apart(input: Folder, output: Folder) -> None:
    if _identity(input.uri) == _identity(output.uri):
        raise PrepError(f"The output {output.uri} is the input, which this job would replace. {_REMEDY}")


def check_reads_survive(root: Folder, replaced: Collection[str], scanned: Scan, classes_from: str | None) -> None:
    """Raise if the job reads, under any name, a file of the splits of `root` that it may replace."""
    doomed = {}
    for file in root.listing().to_pylist():
        split, _, rest = file["file"].partition("/")
        if ("" in replaced and names.is_ours(file["file"])) or (split in replaced and names.is_ours(rest)):
            doomed[_identity(f"{root.uri}/{file['file']}")] = file["version"]
    versions = pa.array(doomed.values(), pa.int64())
    read = [f"{open_folder(classes_from).uri}/{names.MANIFEST}"] if classes_from else []
    for result in scanned.splits.values():  # Only a file of the same version can be the same file.
        suspects = result.inputs["file"].filter(pc.is_in(result.inputs["version"], versions)).to_pylist()
        read += [f"{folder.uri}/{name}" for folder in (scanned.folder, result.folder) if folder for name in suspects]
    for uri in read:
        if _identity(uri) in doomed:
            raise PrepError(f"This job reads {uri}, and would remove it in replacing {root.uri}. {_REMEDY}")


def _identity(uri: str) -> object:
    """The same for every path that leads to one entry of one folder, through links or mounts."""
    if "://" in uri:
        return uri
    parent, name = os.path.split(os.path.realpath(uri))
    try:
        folder = os.stat(parent)
    except OSError:
        return uri
    return folder.st_dev, folder.st_ino, name
