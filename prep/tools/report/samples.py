"""The few rows that a report shows, by kind of data."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from prep import seeded
from prep.errors import PrepError, Reject
from prep.fields import KEY, LABEL, LabelSet
from prep.format import names
from prep.format.manifest import read_json
from prep.load.dataset import Dataset
from prep.ops import pictures
from prep.ops.decode import decode
from prep.prepare.plan.plan import Plan, load_samples
from prep.records import Content
from prep.sources.registry import source_named
from prep.storage import FIRST_CONTACT, open_folder
from prep.tools.findings import class_name

_MOST = {"images": 48, "episodes": 3, "points": 6}
_PICTURES = {"points": 1}
"""Of one row. The other arrays of a point cloud say little as plots."""
_COMPARED = 5


@dataclass(frozen=True)
class Figure:
    caption: str
    key: str
    pictures: list[tuple[str, str]]
    """Each one's data URI and note."""


def contact_sheet(data: Dataset, share: int) -> list[Figure]:
    """Random rows. `share` is how many data sets the page must hold."""
    kind = data.manifest.recipe["kind"]
    count = max(1, _MOST.get(kind, 8) // max(1, share // 2))
    rows = np.unique((seeded.uniform(np.arange(4 * count), "report") * len(data)).astype(int))
    rows = np.arange(len(data)) if len(data) <= count else rows[seeded.permutation(len(rows), "report")[:count]]
    return [_figure(data, position, kind) for position in rows.tolist()]


def _figure(data: Dataset, position: int, kind: str) -> Figure:
    values = list(zip(data.manifest.columns, data.reader.row(position), strict=True))
    plain: dict[str, Any] = {c.name: c.decode(value) for c, value in values if c.native and not c.shape}
    key = plain.pop(KEY.name)
    if LABEL.name in plain:
        plain[LABEL.name] = class_name(data, plain[LABEL.name])
    for column, value in values:
        if isinstance(column, LabelSet):
            plain[column.name] = ", ".join(class_name(data, own) for own in column.decode(value).nonzero()[0].tolist())
    caption = ", ".join([f"{name}: {value!s:.60}" for name, value in plain.items() if not isinstance(value, bytes)][:4])
    shown = islice((picture for column, value in values for picture in column.preview(value)), _PICTURES.get(kind, 14))
    return Figure(plain.get(LABEL.name, caption) if kind == "images" else caption, key, list(shown))


def before_and_after(data: Dataset) -> list[Figure] | str:
    """A few sources beside their rows, or why they can't be shown."""
    plan = read_json(data.reader.folder, names.PLAN, Plan)
    if not plan or not plan.input or plan.recipe["kind"] != "images":
        return []
    keys = [str(key, "utf-8") for key in data.reader.last_column(0)]
    figures = []
    try:
        samples = load_samples(data.reader.folder, plan.shards[0])
        samples = samples.take(np.flatnonzero(np.asarray(samples.positions) < _COMPARED))
        for sample in source_named(Content.PICTURE, plan.layout).read(open_folder(plan.input, FIRST_CONTACT), samples):
            if sample.key in keys and not isinstance(sample.data, Reject | Mapping):
                source = decode(sample.data, 3, plan.recipe["background"], at_least=pictures.SIDE)
                ((stored, _),) = data.columns["image"].preview(data.reader.row(keys.index(sample.key))[0])
                note = "{} {}x{}".format(source.form, *source.size)
                figures.append(Figure("", sample.key, [(pictures.thumbnail(source.pixels), note), (stored, "stored")]))
    except PrepError, Reject:
        return f"The sources are no longer at {plan.input}, or can't be read from here."
    return figures
