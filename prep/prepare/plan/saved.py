"""The newest version as an update sees it: its shards, its classes, and the layout and schema that it saved."""

from dataclasses import dataclass, replace
from typing import Any

from prep.errors import PrepError
from prep.fields import AnyField, LabelSet
from prep.format.agreement import are_numbers
from prep.format.manifest import read_class_names
from prep.format.shard import Receipt
from prep.prepare.commit.output import Published, sizes
from prep.sources.input import Input
from prep.sources.layout import Layout
from prep.sources.schema import Schema


@dataclass(frozen=True)
class Earlier:
    """One data set of the newest version."""

    published: Published
    receipts: list[Receipt]
    """Of the shards that are whole."""
    classes: list[str] | None

    @classmethod
    def of(cls, published: Published) -> Earlier:
        present, manifest = sizes(published.folder), published.manifest
        if not (whole := [shard for shard in manifest.shards if published.is_whole(shard, present)]):
            raise PrepError(f"{published.folder.uri} has lost all its shards. Pass --overwrite to build it anew.")
        return cls(published, list(published.receipts(whole, present)), read_class_names(published.folder, manifest))

    @property
    def lost(self) -> int:
        return len(self.published.manifest.shards) - len(self.receipts)

    @property
    def made(self) -> tuple[AnyField, ...]:
        """The kernel's columns."""
        return self.published.manifest.columns[: self.receipts[0].account.content_columns]

    @property
    def passed(self) -> tuple[AnyField, ...]:
        """The source's columns."""
        return self.published.manifest.columns[len(self.made) : -1]


def with_classes(columns: tuple[AnyField, ...], classes: list[str] | None) -> tuple[AnyField, ...]:
    """With any label set as wide as the class list."""
    return tuple(LabelSet(c.name, shape=(len(classes or ()),)) if isinstance(c, LabelSet) else c for c in columns)


def schema_of(
    columns: dict[str, tuple[AnyField, ...]], classes: list[str] | None, made: tuple[AnyField, ...]
) -> Schema:
    """A label set of bare numbers has no names to keep."""
    numbered = are_numbers(classes) and any(isinstance(c, LabelSet) for own in columns.values() for c in own)
    return Schema(columns, None if numbered else classes, frozenset(column.name for column in made))


def saved_input(input: Input, earlier: dict[str, Earlier]) -> tuple[Input, bool]:
    """The input under the saved layout and schema, and whether the job's own flags leave that layout as it was."""
    first, stated = next(iter(earlier.values())), input.layout
    classes = max((own.classes or [] for own in earlier.values()), key=len) or None
    if input.classes and classes and input.classes[: len(classes)] != classes:
        raise PrepError(
            f"The list from --classes-from would renumber the classes of {first.published.folder.uri}, which an "
            "update never does. Pass --overwrite to build it anew."
        )
    schema = replace(schema_of({name: own.passed for name, own in earlier.items()}, classes, first.made), drops=True)
    if first.published.plan.format_version == 1:  # It saved no layout.
        return replace(input, schema=schema), False
    saved = Layout(**first.published.plan.recipe["layout"])
    replacing: dict[str, Any] = {n: own for n, own in stated.stated().items() if n not in ("exclude", "allow")}
    layout = replace(saved, **replacing).adding(Layout(exclude=stated.exclude, allow=stated.allow))
    if stated.splits is None and saved.splits:
        layout = replace(layout, splits=tuple(earlier) if any(earlier) else None)

    def deciding(own: Layout) -> Layout:
        return replace(own, splits=None, allow=[name for name in own.allow if name == "unlabelled"])

    same = all(deciding(Layout(**own.published.plan.recipe["layout"])) == deciding(layout) for own in earlier.values())
    return replace(input, layout=layout, schema=schema, settled=True), same
