"""Point clouds: PCPNet's .xyz with its companions and shape lists, PLY, and .npy."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep.errors import PrepError, Reject
from prep.fields import LABEL
from prep.records import Cloud, Content
from prep.sources.formats.folders import read_files
from prep.sources.formats.npy import read_npy
from prep.sources.formats.ply import read_ply
from prep.sources.formats.point_limits import check_count
from prep.sources.formats.point_text import read_numbers
from prep.sources.input import Input, named
from prep.sources.natural import natural_sorted
from prep.sources.parts import FileFormat, Group, grouped, parts_of, read_parts
from prep.sources.ranges import MAX_UNPACKED_BYTES
from prep.sources.samples import Samples
from prep.sources.source import ScanResult, Source
from prep.sources.text import open_text
from prep.sources.tree import organise
from prep.storage.folder import Bytes

_CLOUDS = ("xyz", "ply", "npy")
_COMPANIONS = ("normals", "curv", "pidx")
_ANY = rf"(?i)\.({'|'.join(_CLOUDS + _COMPANIONS)})$"

Shapes = dict[str, Group]
"""By name. The role of each of a shape's files is its suffix."""


def _claim(input: Input, files: pa.Table) -> pa.Table:
    suffixes = (*_CLOUDS, "txt") if input.file else _CLOUDS
    return named(files, rf"(?i)\.({'|'.join(suffixes)})$")


def _shapes(paths: Sequence[str]) -> Shapes:
    """Of one name's clouds, the .xyz is the shape: a .ply beside it is its mesh.

    PCPNet's code leaves NAME.xyz.npy and the like beside its files. Those are copies, not shapes.
    """
    rows: dict[str, dict[str, int]] = defaultdict(dict)
    for row, path in enumerate(paths):
        stem, _, suffix = path.rpartition(".")
        if suffix.lower() != "npy" or stem.rpartition(".")[2].lower() not in _CLOUDS + _COMPANIONS:
            rows[stem][suffix.lower()] = row
    shapes = {}
    for name in natural_sorted(rows):
        if cloud := next((role for role in _CLOUDS if role in rows[name]), None):
            shapes[name] = Group([(role, rows[name][role]) for role in (cloud, *_COMPANIONS) if role in rows[name]])
    return shapes


def _group(paths: Sequence[str]) -> list[Group]:
    return list(_shapes(paths).values())


def _listed(input: Input, name: str, shapes: Shapes) -> Shapes:
    with open_text(input.folder, name) as text:
        lines = [line.strip(' \t\n",;').replace("\\", "/").removeprefix("./") for line in text]
    by_case = {shape.casefold(): shape for shape in shapes}
    listed = {}
    for line in filter(lambda line: line and line[0] != "#", lines):
        path = posixpath.join(posixpath.dirname(name), line)
        forms = (path, path.rpartition(".")[0] if path.lower().endswith(_CLOUDS) else path)
        known = [form if form in shapes else by_case[form.casefold()] for form in forms if form.casefold() in by_case]
        if not known:
            raise PrepError(
                f"{input.folder.uri}/{name} lists {line!r}, but no .xyz, .ply or .npy of that name is beside it."
            )
        listed[known[0]] = shapes[known[0]]
    return listed


def _scan(input: Input, files: pa.Table, labelled: bool = True) -> dict[str, ScanResult]:
    """A shape list is the input itself, or is named by --splits."""
    candidates = Samples.of_files(named(input.others, _ANY))
    shapes = _shapes(candidates.files.to_pylist())

    def scanned(chosen: Shapes, lists: pa.Table) -> ScanResult:
        samples = grouped(candidates, list(chosen.values()))
        return ScanResult(samples, pa.concat_tables([lists, parts_of(samples).listing]))

    lists = {split: input.stat(f"{split}.txt") for split in input.splits or ()}
    if input.file and input.file.lower().endswith(".txt"):
        lists = {"": files}
    elif input.file:
        shapes = {name: own for name, own in shapes.items() if name == input.file.rpartition(".")[0]}
    if lists and all(map(len, lists.values())):
        chosen = {split: _listed(input, own["file"][0].as_py(), shapes) for split, own in lists.items()}
        return {split: replace(scanned(chosen[split], own), ordered=True) for split, own in lists.items()}
    if not shapes:
        return {}
    result = scanned(shapes, files[:0])
    return {
        split: ScanResult(own, result.inputs, (LABEL,) if classes else (), classes)
        for split, (own, classes) in organise(input, result.samples, result.samples.files, labelled).items()
    }


def _from_table(values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """The first three columns are the point. The next three are its normal if they have unit length."""
    if not values.size:
        raise Reject("empty")
    if values.ndim != 2 or values.shape[1] < 3 or values.dtype.kind not in "iuf" or values.shape[1] > 32 > len(values):
        raise Reject("not a point cloud", f"it is {values.dtype} of shape {values.shape}, not a row for each point")
    check_count(*values.shape)
    cloud, rest = {"points": values[:, :3]}, values[:, 3:]
    if rest.shape[1] >= 3 and np.mean(np.abs(np.linalg.norm(rest[:, :3], axis=1) - 1) < 0.02) > 0.9:
        cloud["normals"], rest = rest[:, :3], rest[:, 3:]
    return cloud | ({"extra": rest} if rest.size else {})


def _from_ply(data: Bytes) -> dict[str, NDArray[Any]]:
    properties, cloud = read_ply(data), {}
    for name, group in (("points", "x y z"), ("normals", "nx ny nz"), ("colors", "red green blue")):
        if all(
            axis in properties and (name != "colors" or properties[axis].dtype == np.uint8) for axis in group.split()
        ):
            cloud[name] = np.stack([properties.pop(axis) for axis in group.split()], axis=1)
    if "points" not in cloud:
        raise Reject("not a point cloud", "its vertices have no x, y and z")
    return cloud | ({"extra": np.stack(list(properties.values()), axis=1)} if properties else {})


def _cloud(parts: list[tuple[str, Bytes]]) -> Cloud:
    (role, data), *companions = parts
    if role == "npy":
        if (values := read_npy(data)) is None:
            raise Reject("not a point cloud", "it does not hold plain numbers")
        cloud = _from_table(values)
    else:
        cloud = _from_ply(data) if role == "ply" else _from_table(read_numbers(data, ".xyz"))
    for role, data in companions:
        values = read_numbers(data, f".{role}", single=role == "pidx")
        cloud[role] = values.ravel() if role == "pidx" else values
    return cloud


POINT_FORMAT = FileFormat(Content.CLOUD, "point clouds", _ANY, _group, _cloud, MAX_UNPACKED_BYTES, classes=True)
_read = partial(read_parts, read_files, POINT_FORMAT.parse, POINT_FORMAT.limit)
POINT_FILES = Source("folders", "point clouds (.xyz, .ply, .npy)", (Content.CLOUD,), _claim, _scan, _read)
FLAT_POINT_FILES = replace(
    POINT_FILES, name="flat", description="point clouds without classes", scan=partial(_scan, labelled=False)
)
