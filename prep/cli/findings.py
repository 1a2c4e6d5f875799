"""What the census shows, with rows turned into keys: class sizes, duplicates, and leaks between splits."""

from collections.abc import Mapping
from typing import Any

from prep.format.census import Census, class_sizes, find_duplicates, find_leaks, read_census
from prep.train.dataset import Dataset

_ROWS_OF_A_SET = 6


def opened(uri: str) -> tuple[Dataset, Census]:
    """For reading a few rows: from S3, just their own bytes."""
    data = Dataset(uri, cache_bytes=0)
    return data, read_census(data.stored.folder, data.manifest.shards, len(data.columns))


def class_name(data: Dataset, label: Any) -> str:
    return (
        data.classes[label] if isinstance(label, int) and data.manifest.has_class_names and label >= 0 else str(label)
    )


def _named(data: Dataset, census: Census, row: int) -> dict[str, Any]:
    label = int(census["label"][row])
    return {
        "row": row,
        "key": str(data.stored.row(row)[-1], "utf-8"),
        "class": class_name(data, label) if label >= 0 else None,
    }


def rows_by_class(data: Dataset, census: Census) -> dict[str, int]:
    """Named classes that have no rows are there too."""
    labels, sizes = (values.tolist() for values in class_sizes(census))
    empty = dict.fromkeys(data.classes, 0) if data.manifest.has_class_names else {}
    return empty | {class_name(data, label): size for label, size in zip(labels, sizes, strict=True)}


def duplicate_sets(data: Dataset, census: Census, most: int) -> list[dict[str, Any]]:
    """Those under different labels come first."""
    if data.manifest.paired:
        return []
    return [
        {
            "copies": len(rows),
            "labels_differ": len(set(census["label"][rows].tolist())) > 1,
            "rows": [_named(data, census, row) for row in rows[:_ROWS_OF_A_SET].tolist()],
        }
        for rows in find_duplicates(census).first(most)
    ]


def leaks(splits: Mapping[str, tuple[Dataset, Census]], most: int) -> list[dict[str, Any]]:
    return [
        {
            "splits": list(pair),
            "samples": len(rows[0]),
            "examples": [
                [_named(*splits[split], int(row)) for split, row in zip(pair, both, strict=True)]
                for both in zip(rows[0][:most], rows[1][:most], strict=True)
            ],
        }
        for pair, rows in find_leaks({name: census for name, (_, census) in splits.items()}).items()
    ]
