"""Whether two splits of one data set mean the same by a label and by a pixel."""

from dataclasses import dataclass
from typing import Any

from prep.format.columns import LABEL, Column
from prep.format.manifest import Manifest, checksum, read_class_names, to_json
from prep.storage.folder import Folder


@dataclass(frozen=True)
class SplitSchema:
    name: str
    columns: tuple[Column, ...]
    recipe: dict[str, Any]
    classes: str | None
    """From `hash_classes`, or None if the class list is not known."""

    @classmethod
    def of(cls, name: str, folder: Folder, manifest: Manifest) -> "SplitSchema":
        return cls(name, manifest.columns, manifest.recipe, hash_classes(read_class_names(folder, manifest)))


def hash_classes(names: list[str] | None) -> str:
    """Names that are just their own numbers count as none."""
    numbers = all(name == str(label) for label, name in enumerate(names or ()))
    return checksum(to_json(None if numbers else names))


def disagreement(one: SplitSchema, other: SplitSchema) -> str:
    """The first way in which they differ, in words, or "". Sizes may differ where both recipes state theirs."""
    stated = all(split.recipe.get("width") for split in (one, other))
    for ours, theirs in shared_columns(one, other):
        facts = _facts(ours, not stated), _facts(theirs, not stated)
        for fact in facts[0]:
            if facts[1].get(fact, facts[0][fact]) != facts[0][fact]:
                return (
                    f"the {fact} of {ours.name} is {facts[0][fact]} in {one.name}, but {facts[1][fact]} in {other.name}"
                )
        if ours == LABEL and one.classes and other.classes and one.classes != other.classes:
            return f"{one.name} has another class list than {other.name}, so one label would mean two classes"
    return ""


def shared_columns(one: SplitSchema, other: SplitSchema) -> list[tuple[Column, Column]]:
    """The label and the arrays that both have."""
    theirs = {column.name: column for column in other.columns}
    return [(c, theirs[c.name]) for c in one.columns if c.name in theirs and (c.shape or c.name == LABEL.name)]


def _facts(column: Column, with_size: bool) -> dict[str, object]:
    facts: dict[str, object] = {"type": column.dtype or column.encoding}
    if not column.is_image:
        return facts | {"shape": column.shape}
    facts |= {"number of channels": len(column.mean), "mean": column.mean, "std": column.std}
    return facts | ({"size": "{1}x{0}".format(*column.image_size)} if with_size else {})
