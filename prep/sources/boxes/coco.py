"""COCO: a JSON file for each split, which lists its images, their annotations and the categories."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa

from prep.errors import PrepError
from prep.fields import BoxValues
from prep.records import UNSTATED
from prep.sources.boxes.annotations import Annotated, Annotations, Box, bad, numbered_names
from prep.sources.boxes.files import Files
from prep.sources.input import Input
from prep.sources.selectors import plain_paths
from prep.sources.source import Header, ScanResult
from prep.sources.tables.join import probes_of, tidy
from prep.sources.tables.names import Names
from prep.sources.tables.table import Table, TableFile
from prep.sources.text import decoded
from prep.words import counted

_EXTRAS = BoxValues("box_ids", "int64"), BoxValues("box_crowd", "int64"), BoxValues("box_area", "float64")
_ROW = "\0row"
_MOST_FILES, _HEAD_BYTES = 32, 1 << 16
_SPARSEST = 10
"""Category ids are the class numbers, unless they leave more than a thousand gaps and so many for each category."""

Id = int | str


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None
    """LVIS has only this."""
    height: float | None = None
    width: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[float, ...] | None = None
    id: Id | None = None
    iscrowd: bool | int | None = None
    area: float | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int = ""


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


@dataclass(frozen=True)
class _Read:
    """What is kept of one file."""

    names: pa.ChunkedArray
    ids: pa.ChunkedArray
    categories: dict[Id, str]
    annotations: Annotations
    """Each label is a place in `categories`."""
    notes: list[str]
    strays: int
    """How many annotations are of no image."""


def recognise(files: Files) -> bool:
    stated = files.input.layout.table
    if stated is not None:
        return bool(_with_boxes(files, stated))
    return len(files.named(r"(?i)\.json$")) <= _MOST_FILES and bool(_find(files))


def scan(files: Files) -> dict[str, ScanResult]:
    input = files.input
    if not (tables := input.layout.table or _find(files)):
        raise PrepError(f"No JSON file in {input.uri} has COCO's images and annotations. Name one with --table.")
    each = {file.name: _read(input, file) for _, file in files.tables.stated(tables)}
    starts = dict(zip(each, np.cumsum([0, *(len(own.annotations.table) for own in each.values())]), strict=False))
    annotations = _joined(input, each)

    def table(file: TableFile) -> Table:
        own = each[file.name]
        for note in own.notes:
            input.choices.note(note)
        if own.strays:
            text = f"{file.place} has {counted(own.strays, 'annotation')} of no image that it lists."
            input.choices.find("passed-over", text)
        cells = {"file_name": tidy(own.names), "image_id": own.ids, _ROW: starts[file.name] + np.arange(len(own.ids))}
        return Table(pa.table(cells), Header(file.place), "file_name")

    files = replace(files, input=replace(input, layout=replace(input.layout, table=tables)))
    results = {}
    for split, result in files.arranged(table).items():
        cells = dict(result.samples.cells)
        if (rows := cells.pop(_ROW, None)) is None:
            input.choices.note(f"No JSON file lists the images of {split}, so that split has no boxes.")
        elif len(keys := result.samples.keys.cast(pa.large_string())) > len(keys.unique()):
            counts = keys.value_counts()
            key = counts.field("values")[int(np.argmax(counts.field("counts")))]
            input.choices.find("repeated-images", f"{key} is listed several times, and would have a row for each.")
        result = replace(result, samples=replace(result.samples, cells=cells))
        results[split] = result if rows is None else annotations.put_on(result, rows.to_numpy())
    return results


def _find(files: Files) -> list[str]:
    """The files that have boxes. COCO's own download has captions and keypoints too, for the same images."""
    keys = files.named(r"(?i)(^|/)instances[^/]*\.json$") or files.named(r"(?i)\.json$")
    found, names = _with_boxes(files, keys), Names(pa.chunked_array([plain_paths(files.images)], pa.large_string()))
    present = [name for name, own in found.items() if names.has(probes_of(own.names)).any()]
    for name in (name for name in found if present and name not in present):
        files.input.choices.note(f"Passed over {name}, since its images are not in the input.")
    return present or list(found)


def _with_boxes(files: Files, keys: Sequence[str]) -> dict[str, _Read]:
    found: dict[str, _Read] = {}
    for _, file in (own for key in keys[: 8 * _MOST_FILES] for own in files.tables.stated([key])):
        with file.open() as stream:
            head = stream.read(_HEAD_BYTES).replace(b"\0", b"")
        if re.search(rb'"(images|annotations|categories)"\s*:\s*\[', head):
            with suppress(_NotCoco):
                found |= {file.name: own} if (own := _read(files.input, file)).categories else {}
    return found


class _NotCoco(PrepError):
    """A file is JSON, but has no list of images."""


def _read(input: Input, file: TableFile) -> _Read:
    if input.layout.text_encoding:
        input.choices.use(text_encoding=input.layout.text_encoding)
    return input.once(("coco", file.place, input.layout.text_encoding), partial(_parse, input, file))


def _parse(input: Input, file: TableFile) -> _Read:
    with decoded(file.open(), file.place, input) as stream:
        text = stream.read()
    dropped = [name for name in ("segmentation", "keypoints") if re.search(rf'"{name}"\s*:\s*(\[\s*[\[\d]|\{{)', text)]
    try:
        document = msgspec.json.decode(text, type=_Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        other = isinstance(error, msgspec.ValidationError) and (" - at " not in str(error) or '"bbox"' not in text)
        kind = _NotCoco if other else PrepError
        raise kind(f"{file.place} is not COCO's JSON: {str(error).replace('`', '')}.") from None
    del text
    categories = {own.id: str(own.name).strip() for own in document.categories}
    ids = [image.id for image in document.images]
    if len(set(ids)) < len(ids) or len(categories) < len(document.categories):
        raise PrepError(f"{file.place} gives one id to several images or categories. Give each its own.")
    by_image = defaultdict(list)
    for annotation in document.annotations:
        by_image[str(annotation.image_id)].append(annotation)
    places = {str(id): place for place, id in enumerate(categories)}
    images = [_annotated(image, by_image.pop(str(image.id), []), places) for image in document.images]
    names = [image.file_name or "/".join((image.coco_url or "").split("/")[-2:]) for image in document.images]
    whole = all(isinstance(id, int) and abs(id) < 2**63 for id in ids)
    notes = [f"Only boxes are stored, and not {' or '.join(dropped)}."] * bool(dropped)
    if not all(map(_is_number, (own.id for own in document.annotations))):
        notes.append(f"Some annotations of {file.name} have no whole number as their id, and get -1.")
    return _Read(
        pa.chunked_array([names], pa.large_string()),
        pa.chunked_array([ids], pa.int64()) if whole else pa.chunked_array([list(map(str, ids))], pa.large_string()),
        categories,
        Annotations.of(images, _EXTRAS),
        notes,
        sum(map(len, by_image.values())),
    )


def _is_number(id: Id | None) -> bool:
    return isinstance(id, int) and abs(id) < 2**63


def _annotated(image: _Image, annotations: list[_Annotation], places: dict[str, int]) -> Annotated:
    """A box is its top left corner and its sides."""
    boxes = []
    for own in annotations:
        if len(own.bbox or ()) != 4 or not own.bbox or not abs(sum(own.bbox)) < np.inf:
            return bad(f"the bbox of annotation {own.id} is {own.bbox!r:.60}, and not four numbers")
        if (label := places.get(str(own.category_id))) is None:
            return bad(f"annotation {own.id} has the category {own.category_id}, which is not listed")
        x, y, width, height = own.bbox
        area = abs(width * height) if own.area is None else own.area
        extras = own.id if _is_number(own.id) else -1, bool(own.iscrowd), area
        boxes.append(Box(label, (x, y, x + width, y + height), own.bbox, extras))  # type: ignore[arg-type]
    sides = image.height or 0, image.width or 0
    return Annotated(boxes, (round(sides[0]), round(sides[1])) if all(0 < own < 2**31 for own in sides) else UNSTATED)


def _joined(input: Input, each: dict[str, _Read]) -> Annotations:
    """With one class list. It keeps the categories' ids as their numbers, if the files agree on them."""
    named = {(id, name) for own in each.values() for id, name in own.categories.items()}
    by_id = {id: name for id, name in named if isinstance(id, int) and 0 <= id < 1000 + _SPARSEST * len(named)}
    repeats = max(len(own.categories) - len(set(own.categories.values())) for own in each.values())
    if len(by_id) == len(named) == len({name for _, name in named}) + repeats:
        classes, numbers = numbered_names(by_id), [list(own.categories) for own in each.values()]
    else:
        input.choices.note("The categories' ids can't be the classes' numbers, so classes are numbered by their names.")
        names = [[name or str(id) for id, name in own.categories.items()] for own in each.values()]
        classes = list(dict.fromkeys(name for own in names for name in own))
        place = {name: number for number, name in enumerate(classes)}
        numbers = [[place[name] for name in own] for own in names]
    tables = [
        own.annotations.relabelled(np.array(to, np.int64)) for own, to in zip(each.values(), numbers, strict=True)
    ]
    return replace(next(iter(each.values())).annotations, table=pa.concat_tables(tables), classes=classes)
