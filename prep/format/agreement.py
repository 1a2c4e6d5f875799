"""Whether two splits of one data set mean the same by a label and by a pixel."""

from dataclasses import dataclass

from prep.fields import BOX_LABELS, LABEL, Field
from prep.format.manifest import JsonObject, Manifest, checksum, read_class_names, to_json
from prep.storage.folder import Folder


@dataclass(frozen=True)
class SplitSchema:
    name: str
    columns: tuple[Field, ...]
    recipe: JsonObject
    classes: str | None
    """From `hash_classes`, or None if the class list is not known."""

    @classmethod
    def of(cls, name: str, folder: Folder, manifest: Manifest) -> SplitSchema:
        return cls(name, manifest.columns, manifest.recipe, hash_classes(read_class_names(folder, manifest)))


def are_numbers(names: list[str] | None) -> bool:
    """Whether each class is named by its own number."""
    return all(name == str(label) for label, name in enumerate(names or ()))


def hash_classes(names: list[str] | None) -> str:
    """Names that are just their own numbers count as none."""
    return checksum(to_json(None if are_numbers(names) else names))


def disagreement(one: SplitSchema, other: SplitSchema) -> str:
    """The first way in which they differ, in words, or "". Sizes may differ where both recipes state theirs."""
    stated = all(split.recipe.get("width") for split in (one, other))
    for ours, theirs in shared_columns(one, other):
        for fact, own in ours.facts().items():
            if (found := theirs.facts().get(fact, own)) != own and not (fact == "size" and stated):
                return f"the {fact} of {ours.name} is {own} in {one.name}, but {found} in {other.name}"
        if (
            ours.name in (LABEL.name, BOX_LABELS.name)
            and one.classes
            and other.classes
            and one.classes != other.classes
        ):
            return f"{one.name} has another class list than {other.name}, so one label would mean two classes"
    return ""


def shared_columns(one: SplitSchema, other: SplitSchema) -> list[tuple[Field, Field]]:
    """The label and the arrays that both have."""
    theirs = {column.name: column for column in other.columns}
    return [(c, theirs[c.name]) for c in one.columns if c.name in theirs and (c.shape or c.name == LABEL.name)]
