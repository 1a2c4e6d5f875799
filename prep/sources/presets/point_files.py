"""Point clouds: PCPNet's .xyz with its companions and shape lists, PLY, LAS, .npy, and folders of .npy files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep.errors import PrepError, Reject
from prep.records import Cloud, Content
from prep.sources.arrange import arrange
from prep.sources.detect.splits import split_word
from prep.sources.formats.folders import read_files
from prep.sources.formats.las import read_las
from prep.sources.formats.npy import read_npy
from prep.sources.formats.ply import read_ply
from prep.sources.formats.point_limits import check_count
from prep.sources.formats.point_text import read_numbers
from prep.sources.input import Input, named
from prep.sources.layout import Layout
from prep.sources.natural import natural_sorted
from prep.sources.parts import FileFormat, Group, grouped, parts_of, read_parts
from prep.sources.ranges import MAX_UNPACKED_BYTES
from prep.sources.samples import Samples
from prep.sources.source import ScanResult, Source
from prep.sources.tables.files import TableFiles
from prep.sources.text import open_text
from prep.storage import open_folder
from prep.storage.folder import Bytes

_CLOUDS = ("xyz", "las", "laz", "ply", "npy")
_COMPANIONS = ("normals", "curv", "pidx")
_ANY = rf"(?i)\.({'|'.join(_CLOUDS + _COMPANIONS)})$"
_TEXT = r"(?i)\.txt$"
_LISTS = ("list", "lists")
"""Folders that hold shape lists, beside the shapes."""
_FEW = 16
_NOTES = r"(?i)(^|/)(readme|licen[cs]e|notes?)[^/]*$"
_COORDINATES = "coord.npy"
"""A folder with this file is one cloud, and each .npy file in it is one of its arrays."""
_ARRAY = "array:"
_OF_A_CLOUD = ("points", "colors", "extra", *_COMPANIONS)
_NUMBERED_TEXT = r"/[^/]+_\d+\.txt$"
"""ModelNet's names. In an archive, a cloud must be told from a list by its name."""
_USUAL_NAMES = {"coord": "points", "color": "colors", "normal": "normals"}

Shapes = dict[str, Group]
"""By name. The role of each of a shape's files is its suffix."""


def _claim(input: Input, files: pa.Table) -> pa.Table:
    clouds = named(files, rf"(?i)\.({'|'.join(_CLOUDS)})$")
    return clouds if len(clouds) and not input.file else pa.concat_tables([clouds, named(files, _TEXT)])


def _shapes(paths: Sequence[str]) -> Shapes:
    """Of one name's clouds, the .xyz is the shape: a .ply beside it is its mesh.

    PCPNet's code leaves NAME.xyz.npy and the like beside its files. Those are copies, not shapes.
    """
    rows: dict[str, dict[str, int]] = defaultdict(dict)
    scenes = {posixpath.dirname(path) for path in paths if posixpath.basename(path).lower() == _COORDINATES}
    for row, path in enumerate(paths):
        stem, _, suffix = path.rpartition(".")
        if suffix.lower() == "npy" and (home := posixpath.dirname(path)) in scenes:
            name = posixpath.basename(stem)
            rows[home][_ARRAY + _USUAL_NAMES.get(name.lower(), name)] = row
        elif suffix.lower() != "npy" or stem.rpartition(".")[2].lower() not in _CLOUDS + _COMPANIONS:
            rows[stem][suffix.lower()] = row
    shapes = {}
    for name in natural_sorted(rows):
        if (first := f"{_ARRAY}points") in rows[name]:
            arrays = sorted(
                (own for own in rows[name].items() if own[0].startswith(_ARRAY)), key=lambda own: own[0] != first
            )
            shapes[name] = Group(arrays, whole_folder=True)
        elif cloud := next((role for role in (*_CLOUDS, "txt") if role in rows[name]), None):
            shapes[name] = Group([(role, rows[name][role]) for role in (cloud, *_COMPANIONS) if role in rows[name]])
    return shapes


def _group(paths: Sequence[str]) -> list[Group]:
    shapes = _shapes(paths).values()
    return [own for own in shapes if own.parts[0][0] != "txt"] or list(shapes)


def _text_clouds(input: Input, files: pa.Table) -> pa.Table:
    """The .txt files that are rows of numbers, as ModelNet's are. Those in a folder are taken to be alike."""

    def is_numbers(name: str) -> bool:
        with input.folder.open(name) as file:
            lines = file.read(2048).splitlines()[:8]
        return any(re.fullmatch(rb"\s*([-+\d.eE]+[\s,;]+){2}[-+\d.eE\s,;]+", line) for line in lines)

    names = named(files, _TEXT)["file"].to_pylist()
    folders: dict[str, list[str]] = defaultdict(list)
    for name in names:
        folders[posixpath.dirname(name)].append(name)

    def is_cloud(name: str) -> bool:
        alike = folders[home := posixpath.dirname(name)]
        judged = alike[:: len(alike) // 3] if home and len(alike) > _FEW and not re.search(_NOTES, name) else [name]
        return any(input.once(("numbers", own), partial(is_numbers, own)) for own in judged)

    found = list(map(is_cloud, names))
    return named(files, _TEXT).filter(pa.array(found, pa.bool_()))


def _find_passed_texts(input: Input, clouds: pa.Table) -> None:
    """A stray mesh must not take the place of a data set of .txt files."""
    if len(named(input.others, _TEXT)) > len(clouds) and len(texts := _text_clouds(input, input.others)) > len(clouds):
        text = f"{len(texts):,} files such as {texts['file'][0]} look like clouds, but would be passed over"
        input.choices.find("passed-over", f"{text} for {clouds['file'][0]}. To read them, --exclude that.")


def _listed(input: Input, name: str, shapes: Shapes) -> Shapes:
    """A shape is looked for beside the list, and then in the folder above."""
    with open_text(input, name) as text:
        lines = [line.strip(' \t\n",;').replace("\\", "/").removeprefix("./") for line in text]
    by_case = {shape.casefold(): shape for shape in shapes}
    listed, home = {}, posixpath.dirname(name)
    for line in filter(lambda line: line and line[0] != "#", lines):
        forms = (line, line.rpartition(".")[0] if line.lower().endswith(_CLOUDS) else line)
        paths = [posixpath.join(start, form) for start in (home, posixpath.dirname(home)) for form in forms]
        known = [path if path in shapes else by_case[path.casefold()] for path in paths if path.casefold() in by_case]
        if not known:
            raise PrepError(
                f"{input.folder.uri}/{name} lists {line!r}, but no .xyz, .ply or .npy of that name is beside it."
                + " For ModelNet's lists, pass --table train:LIST test:LIST."
                * any(own.parts[0][0] == "txt" for own in shapes.values())
            )
        listed[known[0]] = shapes[known[0]]
    return listed


def _scan(input: Input, files: pa.Table, labelled: bool = True) -> dict[str, ScanResult]:
    """A shape list is the input itself, or is named by --splits. Shapes in class folders may have tables instead."""
    name, moved = input.file or "", None
    is_list = bool(re.search(_TEXT, name)) and not len(_text_clouds(input, files))
    if is_list and not len(named(input.others, _ANY)) and input.folder.uri.rpartition("/")[2].lower() in _LISTS:
        above, _, folder = input.folder.uri.rpartition("/")
        moved, name = open_folder(above or "/"), f"{folder}/{name}"
        input = replace(input, folder=moved, roots=(name,), memo={})
    listing = named(input.others, _ANY)
    if not len(listing) or (name and not is_list):
        listing = pa.concat_tables([listing, _text_clouds(input, files if name and not is_list else input.others)])
    elif not (name or input.layout.layout or input.settled):
        _find_passed_texts(input, listing)
    candidates = Samples.of_files(listing)
    shapes = _shapes(candidates.files.to_pylist())

    def with_inputs(result: ScanResult) -> ScanResult:
        return replace(result, inputs=pa.concat_tables([result.inputs, parts_of(result.samples).listing]), folder=moved)

    places = ("", *(f"{folder}/" for folder in _LISTS))
    lists = {s: input.stat(*(f"{start}{s}.txt" for start in places))[:1] for s in input.layout.splits or ()}
    if is_list:
        lists = {"": input.stat(name)}
    elif name:
        shapes = {
            own: group
            for own, group in shapes.items()
            if own == name.rpartition(".")[0] or (group.whole_folder and not own and name.lower() == _COORDINATES)
        }
    if lists and all(map(len, lists.values())) and not input.layout.table:
        chosen = {split: _listed(input, own["file"][0].as_py(), shapes) for split, own in lists.items()}
        return {
            split: with_inputs(ScanResult(grouped(candidates, list(chosen[split].values())), own, ordered=True))
            for split, own in lists.items()
        }
    if not shapes:
        return {}
    with_tables = input.layout.table or all(shape.parts[0][0] == "txt" for shape in shapes.values())
    if not (with_tables or name or input.layout.layout) and input.layout.splits is None:
        found = named(input.others, rf"^({'|'.join(places)})[^/]*\.txt$")["file"].to_pylist()
        if stems := [stem for own in found if split_word(stem := posixpath.basename(own)[:-4])]:
            text = f"{stems[0]}.txt may list the shapes of a split, but would be passed over, and all shapes joined."
            input.choices.find("passed-over", text, Layout(splits=stems), *(Layout(splits=[own]) for own in stems[:8]))
    tables = TableFiles(input) if with_tables else None
    splits = arrange(input, grouped(candidates, list(shapes.values())), tables, labelled)
    return {split: with_inputs(result) for split, result in splits.items()}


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
    return {f"point_{name}" if name in _OF_A_CLOUD else name: own for name, own in properties.items()} | cloud


def _array(data: Bytes) -> NDArray[Any]:
    if (values := read_npy(data)) is None:
        raise Reject("not a point cloud", "it does not hold plain numbers")
    return values


def _cloud(parts: list[tuple[str, Bytes]]) -> Cloud:
    (role, data), *companions = parts
    if role.startswith(_ARRAY):
        arrays = {role.removeprefix(_ARRAY): _array(data) for role, data in parts}
        check_count(len(np.atleast_1d(arrays["points"])), 3)
        count = len(np.atleast_1d(arrays["points"]))
        if odd := [name for name, own in arrays.items() if own.shape[:1] != (count,)]:
            text = f"{odd[0]} has the shape {arrays[odd[0]].shape}, for {count:,} points"
            raise Reject("mismatched lengths", f"{text}. --exclude can leave such a file out")
        return arrays
    if role == "npy":
        cloud = _from_table(_array(data))
    elif role in ("las", "laz"):
        cloud = read_las(data)
    else:
        cloud = _from_ply(data) if role == "ply" else _from_table(read_numbers(data, f".{role}"))
    for role, data in companions:
        values = read_numbers(data, f".{role}", single=role == "pidx")
        cloud[role] = values.ravel() if role == "pidx" else values
    return cloud


POINT_FORMAT = FileFormat(
    Content.CLOUD, "point clouds", f"{_ANY}|{_NUMBERED_TEXT}", _group, _cloud, MAX_UNPACKED_BYTES, classes=True
)
_read = partial(read_parts, read_files, POINT_FORMAT.parse, POINT_FORMAT.limit)
POINT_FILES = Source("folders", "point clouds (.xyz, .ply, .npy, .las, .laz)", (Content.CLOUD,), _claim, _scan, _read)
FLAT_POINT_FILES = replace(
    POINT_FILES, name="flat", description="point clouds without classes", scan=partial(_scan, labelled=False)
)
