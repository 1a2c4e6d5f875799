"""What the rows' hashes show, with rows turned into keys: class sizes, duplicates, and leaks between splits."""

from collections.abc import Mapping
from itertools import chain

import numpy as np

from prep.fields import BOX_LABELS
from prep.format.manifest import JsonObject
from prep.format.row_hashes import RowHashes, class_sizes, find_duplicates, find_leaks, read_row_hashes
from prep.load.dataset import Dataset

_ROWS_OF_A_SET = 6


def opened(uri: str) -> tuple[Dataset, RowHashes]:
    """For reading a few rows: from S3, just their own bytes."""
    data = Dataset(uri, cache_bytes=0)
    return data, read_row_hashes(data.reader.folder, data.manifest.shards, len(data.columns))


def class_name(data: Dataset, label: int) -> str:
    return (
        data.classes[label] if isinstance(label, int) and data.manifest.has_class_names and label >= 0 else str(label)
    )


def _named(data: Dataset, hashes: RowHashes, row: int) -> JsonObject:
    label = int(hashes["label"][row])
    return {
        "row": row,
        "key": str(data.reader.row(row)[-1], "utf-8"),
        "class": class_name(data, label) if label >= 0 else None,
    }


def rows_by_class(data: Dataset, hashes: RowHashes) -> dict[str, int]:
    """Named classes that have no rows are there too. With boxes, it is the boxes that are counted."""
    if BOX_LABELS in (columns := data.manifest.columns):
        each = (data.reader.column(group, columns.index(BOX_LABELS)) for group in range(len(data.reader.groups)))
        counted = np.unique(np.frombuffer(b"".join(chain.from_iterable(each)), np.int64), return_counts=True)
    else:
        counted = class_sizes(hashes)
    labels, sizes = (values.tolist() for values in counted)
    empty = dict.fromkeys(data.classes, 0) if data.manifest.has_class_names else {}
    return empty | {class_name(data, label): size for label, size in zip(labels, sizes, strict=True)}


def duplicate_sets(data: Dataset, hashes: RowHashes, most: int) -> list[JsonObject]:
    """Those under different labels come first."""
    if data.manifest.paired:
        return []
    return [
        {
            "copies": len(rows),
            "labels_differ": len(set(hashes["label"][rows].tolist())) > 1,
            "rows": [_named(data, hashes, row) for row in rows[:_ROWS_OF_A_SET].tolist()],
        }
        for rows in find_duplicates(hashes).first(most)
    ]


def leaks(splits: Mapping[str, tuple[Dataset, RowHashes]], most: int) -> list[JsonObject]:
    return [
        {
            "splits": list(pair),
            "samples": len(rows[0]),
            "examples": [
                [_named(*splits[split], int(row)) for split, row in zip(pair, both, strict=True)]
                for both in zip(rows[0][:most], rows[1][:most], strict=True)
            ],
        }
        for pair, rows in find_leaks({name: hashes for name, (_, hashes) in splits.items()}).items()
    ]
