"""The few rows that a report shows, by kind of data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from prep import seeded
from prep.build.plan import Plan, load_samples
from prep.cli.findings import class_name
from prep.cli.report import pictures
from prep.errors import PrepError, Reject
from prep.format import names
from prep.format.arrays import split_jpegs
from prep.format.images import decode_jpeg
from prep.format.manifest import read_json
from prep.kernels.decode import decode
from prep.sources import source_named
from prep.storage import FIRST_CONTACT, open_folder
from prep.train.dataset import Dataset

_MOST = {"images": 48, "episodes": 3, "points": 6}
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
    shown = (_row(data, position) for position in rows.tolist())
    return [Figure(_caption(data, row), row["key"], _pictures(data, row, kind)) for row in shown]


def _row(data: Dataset, position: int) -> dict[str, Any]:
    """As `data[position]`, but frames stay JPEGs: one long episode's pixels can take gigabytes."""
    values = zip(data.manifest.columns, data.stored.row(position), strict=True)
    return {c.name: split_jpegs(value) if c.encoding == "jpegs" else c.decode(value) for c, value in values}


def _caption(data: Dataset, row: dict[str, Any]) -> str:
    if data.manifest.recipe["kind"] == "images" and "label" in row:
        return class_name(data, row["label"])
    scalars = [name for name, value in row.items() if isinstance(value, int | float | str) and name != "key"]
    return ", ".join(f"{n}: {class_name(data, row[n]) if n == 'label' else row[n]!s:.60}" for n in scalars[:4])


def _pictures(data: Dataset, row: dict[str, Any], kind: str) -> list[tuple[str, str]]:
    if kind == "images":
        return [(pictures.thumbnail(row["image"], data.columns["image"]), "")]
    if kind == "points":
        return [(pictures.views(row["points"]), "front, side and top")]
    shown = []
    for name, column in data.columns.items():
        values = row[name]
        if column.holds_pixels:
            for step in np.unique(np.linspace(0, len(values) - 1, 4, dtype=int)):
                pixels = decode_jpeg(values[step], column.shape[-1]) if column.encoding == "jpegs" else values[step]
                shown.append((pictures.thumbnail(pixels), f"{name}, step {step}"))
        elif column.shape and values.size:
            draw = (
                pictures.heat_map
                if kind == "custom" and values.ndim > 1 and min(values.shape[:2]) > 4
                else pictures.plot
            )
            span = f", {values.min():.3g} to {values.max():.3g}" if values.dtype.kind in "iuf" else ""
            shown.append((draw(values), f"{name} {'x'.join(map(str, values.shape))}{span}"))
    return shown[:14]


def before_and_after(data: Dataset) -> list[Figure] | str:
    """A few sources beside their rows, or why they can't be shown."""
    plan = read_json(data.stored.folder, names.PLAN, Plan)
    if not plan or plan.recipe["kind"] != "images":
        return []
    keys = [str(key, "utf-8") for key in data.stored.last_column(0)]
    figures = []
    try:
        samples = load_samples(data.stored.folder, plan.shards[0])
        samples = samples.take(np.sort(np.argsort(samples["position"].to_numpy())[:_COMPARED]))
        for sample in source_named("images", plan.layout).read(open_folder(plan.input, FIRST_CONTACT), samples):
            if sample.key in keys and not isinstance(sample.data, Reject):
                source = decode(sample.data, 3, plan.recipe["background"], at_least=pictures.SIDE)
                stored = pictures.thumbnail(data[keys.index(sample.key)]["image"], data.columns["image"])
                note = "{} {}x{}".format(source.form, *source.size)
                figures.append(Figure("", sample.key, [(pictures.thumbnail(source.pixels), note), (stored, "stored")]))
    except (PrepError, Reject):
        return f"The sources are no longer at {plan.input}, or can't be read from here."
    return figures
