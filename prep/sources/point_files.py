"""Point clouds: PCPNet's .xyz with its companions and shape lists, PLY, and .npy."""

import posixpath
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep.errors import PrepError, Reject
from prep.format.columns import LABEL
from prep.sources.input import Input, named
from prep.sources.natural import natural_sorted
from prep.sources.npy import read_npy
from prep.sources.parts import Part, read_parts, samples_of_parts
from prep.sources.ply import read_ply
from prep.sources.point_limits import check_count
from prep.sources.point_text import read_numbers
from prep.sources.ranges import MAX_UNPACKED_BYTES
from prep.sources.source import Found, Source
from prep.sources.text import open_text
from prep.sources.tree import organise
from prep.storage.folder import Bytes

_CLOUDS = ("xyz", "ply", "npy")
_COMPANIONS = ("normals", "curv", "pidx")
_ANY = rf"(?i)\.({'|'.join(_CLOUDS + _COMPANIONS)})$"

Shapes = dict[str, dict[str, dict[str, Any]]]
"""By a shape's name, its files by role."""


def _claim(input: Input, files: pa.Table) -> pa.Table:
    suffixes = (*_CLOUDS, "txt") if input.file else _CLOUDS
    return named(files, rf"(?i)\.({'|'.join(suffixes)})$")


def _shapes(files: pa.Table) -> Shapes:
    """PCPNet's code leaves NAME.xyz.npy and the like beside its files. Those are copies, not shapes."""
    shapes: Shapes = defaultdict(dict)
    for file in named(files, _ANY).to_pylist():
        stem, _, suffix = file["file"].rpartition(".")
        if suffix.lower() != "npy" or stem.rpartition(".")[2].lower() not in _CLOUDS + _COMPANIONS:
            shapes[stem][suffix.lower()] = file
    return {name: shapes[name] for name in natural_sorted(shapes) if shapes[name].keys() & set(_CLOUDS)}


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


def _scan(input: Input, files: pa.Table, labelled: bool = True) -> dict[str, Found]:
    """A shape list is the input itself, or is named by --splits."""
    shapes = _shapes(input.others)
    lists = {split: input.stat(f"{split}.txt") for split in input.splits or ()}
    if input.file and input.file.lower().endswith(".txt"):
        lists = {"": files}
    elif input.file:
        shapes = {name: own for name, own in shapes.items() if name == input.file.rpartition(".")[0]}
    if lists and all(map(len, lists.values())):
        chosen = {split: _listed(input, own["file"][0].as_py(), shapes) for split, own in lists.items()}
        return {split: Found(*_tables(chosen[split], own), ordered=True) for split, own in lists.items()}
    if not shapes:
        return {}
    samples, inputs = _tables(shapes, files[:0])
    return {
        split: Found(own, inputs, (LABEL,) if classes else (), classes)
        for split, (own, classes) in organise(input, samples, samples["file"], labelled).items()
    }


def _tables(shapes: Shapes, lists: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The samples and the inputs. Of one name's clouds, the .xyz is the shape: a .ply beside it is its mesh."""
    samples, used = [], []
    for files in shapes.values():
        roles = [next(role for role in _CLOUDS if role in files), *(role for role in _COMPANIONS if role in files)]
        samples.append((files[roles[0]]["file"], [Part.whole(role, files[role]) for role in roles], None))
        used += [files[role] for role in roles]
    return samples_of_parts(samples), pa.concat_tables([lists, pa.Table.from_pylist(used, lists.schema)])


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
            part in properties and (name != "colors" or properties[part].dtype == np.uint8) for part in group.split()
        ):
            cloud[name] = np.stack([properties.pop(part) for part in group.split()], axis=1)
    if "points" not in cloud:
        raise Reject("not a point cloud", "its vertices have no x, y and z")
    return cloud | ({"extra": np.stack(list(properties.values()), axis=1)} if properties else {})


def _cloud(parts: list[tuple[str, Bytes]]) -> dict[str, NDArray[Any]]:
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


_read = partial(read_parts, _cloud, MAX_UNPACKED_BYTES)
POINT_FILES = Source("folders", "point clouds (.xyz, .ply, .npy)", _claim, _scan, _read)
FLAT_POINT_FILES = Source("flat", "point clouds without classes", _claim, partial(_scan, labelled=False), _read)
