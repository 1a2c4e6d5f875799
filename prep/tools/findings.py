"""What the rows' hashes show, with rows turned into keys: class sizes, duplicates, and leaks between splits."""

from collections.abc import Mapping
from itertools import islice

import numpy as np

from prep.fields import BOX_LABELS, KEY
from prep.format.manifest import JsonObject
from prep.format.row_hashes import RowHashes, RowNumbers, class_sizes, find_duplicates, find_leaks, read_row_hashes
from prep.load.dataset import Dataset

_ROWS_OF_A_SET, _FEW = 6, 200


def opened(uri: str) -> tuple[Dataset, RowHashes]:
    """For reading a few rows: from S3, just their own bytes."""
    data = Dataset(uri, cache_bytes=0)
    return data, read_row_hashes(data.reader.folder, data.manifest.shards, len(data.columns))


def class_name(data: Dataset, label: int) -> str:
    return (
        data.classes[label] if isinstance(label, int) and data.manifest.has_class_names and label >= 0 else str(label)
    )


def _named(data: Dataset, hashes: RowHashes, rows: RowNumbers) -> list[JsonObject]:
    """A few keys are read one by one, and many as a column."""
    if len(rows) > _FEW:
        keys = data.select(rows).column(KEY.name).tolist()
    else:
        keys = [KEY.decode(data.reader.row(row)[-1]) for row in rows.tolist()]
    return [
        {"row": row, "key": key, "class": class_name(data, label) if label >= 0 else None}
        for row, key, label in zip(rows.tolist(), keys, hashes["label"][rows].tolist(), strict=True)
    ]


def rows_by_class(data: Dataset, hashes: RowHashes) -> dict[str, int]:
    """Named classes that have no rows are there too. With boxes, it is the boxes that are counted."""
    if BOX_LABELS in data.manifest.columns:
        rows = data.choice.support
        each = data.stores.column(BOX_LABELS, rows, lambda own: own.packed().as_numbers())
        counted = np.unique(each, return_counts=True)
    else:
        counted = class_sizes(hashes)
    labels, sizes = (values.tolist() for values in counted)
    empty = dict.fromkeys(data.classes, 0) if data.manifest.has_class_names else {}
    return empty | {class_name(data, label): size for label, size in zip(labels, sizes, strict=True)}


def duplicate_sets(data: Dataset, hashes: RowHashes, most: int | None = None) -> list[JsonObject]:
    """All, or the `most` first with a few rows of each. Those under different labels come first."""
    if data.manifest.paired or not (sets := find_duplicates(hashes).first(most)):
        return []
    shown = [rows[: most and _ROWS_OF_A_SET] for rows in sets]
    named = iter(_named(data, hashes, np.concatenate(shown)))
    return [
        {
            "copies": len(rows),
            "labels_differ": len(set(hashes["label"][rows].tolist())) > 1,
            "rows": list(islice(named, len(own))),
        }
        for rows, own in zip(sets, shown, strict=True)
    ]


def leaks(splits: Mapping[str, tuple[Dataset, RowHashes]], most: int | None = None) -> list[JsonObject]:
    """For each two splits that share samples, a row of each for all of those, or for the `most` first."""
    found = []
    for pair, rows in find_leaks({name: hashes for name, (_, hashes) in splits.items()}).items():
        sides = (_named(*splits[split], own[:most]) for split, own in zip(pair, rows, strict=True))
        found.append(
            {"splits": list(pair), "samples": len(rows[0]), "examples": list(map(list, zip(*sides, strict=True)))}
        )
    return found
