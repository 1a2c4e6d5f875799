"""The newest version as an update sees it: its shards, its classes, and the layout and schema that it saved."""

from dataclasses import dataclass, replace
from typing import Any

import pyarrow.parquet as pq

from prep.errors import PrepError
from prep.fields import AnyField, LabelSet, Text
from prep.format.agreement import are_numbers
from prep.format.manifest import read_class_names
from prep.format.shard import Receipt
from prep.prepare.commit.output import Output, Published, sizes
from prep.prepare.job import Job
from prep.prepare.plan.plan import load_inputs
from prep.prepare.plan.survey import Packed
from prep.sources.choices import Choices
from prep.sources.detect.columns import is_named_as_splits
from prep.sources.detect.splits import split_of, split_word
from prep.sources.input import Input
from prep.sources.layout import Layout, Unclear, flag
from prep.sources.reading import Reading
from prep.sources.registry import recognise, with_given_tables
from prep.sources.schema import Schema, splits_arrived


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

    def lone_splits(self) -> dict[str, str]:
        """By name, the value of each column that would have given splits if it had held several."""
        columns = [
            column.name for column in self.passed if isinstance(column, Text) and is_named_as_splits(column.name)
        ]
        for shard in [receipt.shard for receipt in self.receipts if receipt.shard.rows and columns][:1]:
            with self.published.folder.open(shard.name) as file:
                first = pq.ParquetFile(file).read_row_group(0, columns)
            return {name: value for name in columns if split_word(value := first[name][0].as_py())}
        return {}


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
    layout, typed = _over(saved, stated), _over(Layout(**first.published.plan.asked or {}), stated)
    if typed.split_column is None and list(earlier) == [""]:
        schema = replace(schema, lone_splits=first.lone_splits())
    if stated.splits is None and saved.splits:
        layout = replace(layout, splits=tuple(earlier) if any(earlier) else None)

    def deciding(own: Layout) -> Layout:
        return replace(own, splits=None, allow=[name for name in own.allow if name == "unlabelled"])

    same = all(deciding(Layout(**own.published.plan.recipe["layout"])) == deciding(layout) for own in earlier.values())
    return replace(input, layout=layout, schema=schema, settled=True, typed=typed), same


def _over(saved: Layout, stated: Layout) -> Layout:
    """What is stated replaces what was saved, but for exclusions and allowed checks, which add up."""
    replacing: dict[str, Any] = {n: own for n, own in stated.stated().items() if n not in ("exclude", "allow")}
    return replace(saved, **replacing).adding(Layout(exclude=stated.exclude, allow=stated.allow))


def check_arrivals(input: Input, packed: Packed | None, published: Published) -> None:
    """Raise if new files would make a first build ask, where the saved layout would join them or pass them over."""
    if not input.typed:
        return
    if input.typed.layout is None and "passed-over" not in input.layout.allow:
        try:
            recognise(with_given_tables(replace(input, layout=replace(input.layout, layout=None), choices=Choices())))
        except Unclear as doubt:
            raise PrepError(
                f"{doubt} An update reads only the kind that it was built from. Bring the new files into that form, "
                f"or pass --layout {input.layout.layout} to pass them over."
            ) from None
    if packed and input.splits_may_arrive and not input.layout.table:
        named = set(map(split_of, packed.files["file"].to_pylist()))
        if len(named) > 1 and named - set(
            map(split_of, load_inputs(published.folder, published.plan)["file"].to_pylist())
        ):
            raise splits_arrived(f"Files in {input.uri} are", named - {""})


def check_new_flags(saved: Layout, stated: Layout, reading: Reading) -> None:
    """Raise for a flag that this update adds, and that does nothing. A saved one may have outlived its files."""
    new = [f"--exclude {glob}." for glob in stated.exclude if glob not in saved.exclude]
    new += [f"pattern {glob} takes" for glob in stated.pattern or () if glob not in (saved.pattern or ())]
    new += [f"uses {flag(name)}." for name, value in stated.stated().items() if value != getattr(saved, name)]
    idle = [text for text in reading.idle if any(words in text for words in new)]
    if idle and "unused-flags" not in stated.allow:
        raise PrepError(*idle, "Nothing was changed. If that is meant, pass --allow unused-flags.")


def check_erased(output: Output, job: Job) -> None:
    """Raise if an overwrite would bring back samples that an update excluded."""
    for uri, erased in output.erased(job.splits).items() if "readmitted" not in job.allow else ():
        if back := [glob for glob in erased if glob not in job.exclude]:
            raise PrepError(
                f"An update excluded samples from {uri}, and this job would bring them back. "
                f"To keep them out, pass {Layout(exclude=back).flags()}. Otherwise pass --allow readmitted."
            )
