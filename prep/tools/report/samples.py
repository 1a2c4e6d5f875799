"""The few rows that a report shows, by kind of data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from prep import seeded
from prep.errors import PrepError, Reject
from prep.fields import BOXES, KEY, LABEL, Boxes, BoxValues, Field, Image, LabelSet, Mask, SourceSide
from prep.fields.field import Preview
from prep.format import names
from prep.format.manifest import GROUP, own_file, read_json
from prep.load.dataset import Dataset
from prep.ops import pictures
from prep.ops.decode import decode
from prep.prepare.plan.plan import Plan
from prep.prepare.work import table_from
from prep.records import Content, Scene, Value
from prep.sources.registry import source_named
from prep.sources.samples import Samples
from prep.sources.scenes import read_records
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.file_range import FileRange
from prep.storage.folder import Bytes
from prep.tools.findings import class_name

_MOST = {"images": 48, "scenes": 12, "episodes": 3, "videos": 6, "points": 6}
_PICTURES = {"points": 1}
"""Of one row. The other arrays of a point cloud say little as plots."""
_COMPARED, _SEARCHED_GROUPS = 5, 64


@dataclass(frozen=True)
class Figure:
    caption: str
    key: str
    pictures: list[tuple[str, str]]
    """Each one's data URI and note."""


def look_of(data: Dataset) -> str:
    """The kind of data, or "scenes" for images that come with more, and need more room."""
    kind, columns = str(data.manifest.recipe["kind"]), data.manifest.columns
    return (
        "scenes" if kind == "images" and isinstance(columns[min(1, len(columns) - 1)], Image | Mask | Boxes) else kind
    )


def contact_sheet(data: Dataset, share: int) -> list[Figure]:
    """Random rows. `share` is how many data sets the page must hold."""
    kind = data.manifest.recipe["kind"]
    count = max(1, _MOST.get(look_of(data), 8) // max(1, share // 2))
    rows = np.unique((seeded.uniform(np.arange(4 * count), "report") * len(data)).astype(int))
    rows = np.arange(len(data)) if len(data) <= count else rows[seeded.permutation(len(rows), "report")[:count]]
    return [_figure(data, position, kind) for position in rows.tolist()]


def _figure(data: Dataset, position: int, kind: str) -> Figure:
    values = list(zip(data.manifest.columns, data.reader.row(position), strict=True))
    plain: dict[str, Any] = {
        c.name: c.decode(value) for c, value in values if c.native and not c.shape and not isinstance(c, SourceSide)
    }
    key = plain.pop(KEY.name)
    if LABEL.name in plain:
        plain[LABEL.name] = class_name(data, plain[LABEL.name])
    for column, value in values:
        if isinstance(column, LabelSet):
            plain[column.name] = ", ".join(class_name(data, own) for own in column.decode(value).nonzero()[0].tolist())
    caption = ", ".join([f"{name}: {value!s:.60}" for name, value in plain.items() if not isinstance(value, bytes)][:4])
    shown = islice(_previews(data, values), _PICTURES.get(kind, 14))
    return Figure(plain.get(LABEL.name, caption) if kind == "images" else caption, key, list(shown))


def _previews(data: Dataset, values: Sequence[tuple[Field, Bytes]]) -> Iterator[Preview]:
    """The first column's has the row's first mask and its boxes drawn on it."""
    drawn = [(column, value) for column, value in values if isinstance(column, Mask | BoxValues)]
    row = {column.name: column.decode(value) for column, value in drawn}
    classes = data.classes if BOXES.name in row else []
    overlays = {type(column): column.overlay(row, classes) for column, _ in reversed(drawn)}
    overlays_in_order = [own for own in (overlays.get(Mask), overlays.get(Boxes)) if own]
    several = sum(type(column) is Image for column, _ in values) > 1
    for at, (column, value) in enumerate(values):
        for source, note in column.preview(value, () if at else overlays_in_order):
            yield source, note or column.name * several


def first_picture(data: Dataset, position: int) -> str:
    """Of a row, as a data URI, or "" if it has none."""
    values = zip(data.manifest.columns, data.reader.row(position), strict=True)
    return next((source for column, value in values for source, _ in column.preview(value)), "")


def before_and_after(data: Dataset) -> list[Figure] | str:
    """A few sources beside their rows, or why they can't be shown."""
    folder, manifest = data.reader.folder, data.manifest
    plan = read_json(folder, own_file(folder, manifest, names.PLAN), Plan)
    if not plan or not plan.input or plan.recipe["kind"] != "images":
        return []
    if not folder.stat(examples := names.plan_part(plan.id, "examples", 0)):
        return []
    samples = Samples.from_arrow(table_from(folder.read(examples)))
    keys, figures = samples.keys.to_pylist(), []
    rows = _rows_of(data, set(keys))
    samples = samples.take(sorted(map(keys.index, rows))[:_COMPARED])
    try:
        source = source_named(Content.PICTURE, plan.layout)
        for sample in read_records(source, open_folder(plan.input, FIRST_CONTACT), samples):
            if not isinstance(sample.data, Reject | Mapping | Value | FileRange):
                picture = sample.data.images[0] if isinstance(sample.data, Scene) else sample.data
                image = decode(picture, 3, plan.recipe["background"], at_least=pictures.SIDE)
                note, stored = "{} {}x{}".format(image.form, *image.size), first_picture(data, rows[sample.key])
                figures.append(Figure("", sample.key, [(pictures.thumbnail(image.pixels), note), (stored, "stored")]))
    except PrepError, Reject:
        return f"The sources are no longer at {plan.input}, or can't be read from here."
    return figures


def _rows_of(data: Dataset, keys: set[str]) -> dict[str, int]:
    """A few of these keys' rows. They are near the start of the shards that this version converted."""
    shards, reader, found = data.manifest.shards, data.reader, dict[str, int]()
    own = [at for at, shard in enumerate(shards) if names.plan_of(shard.name) == data.manifest.plan]
    groups = np.cumsum([0, *(len(shard.packed) // GROUP.itemsize for shard in shards)])
    for group in islice((group for at in own for group in range(groups[at], groups[at + 1])), _SEARCHED_GROUPS):
        stored = (str(key, "utf-8") for key in reader.column(group, -1).views())
        found |= {key: int(reader.group_starts[group]) + row for row, key in enumerate(stored) if key in keys}
        if len(found) >= min(_COMPARED, len(keys)):
            break
    return found
