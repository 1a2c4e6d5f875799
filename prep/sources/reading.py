"""One reading of the input: its samples, labels and splits under one layout."""

import re
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.boxes.sources import BOX_SOURCES
from prep.sources.by_range import read_large_by_range
from prep.sources.cells import with_fields
from prep.sources.checks import findings
from prep.sources.choices import Choices, Finding
from prep.sources.classes import share_classes
from prep.sources.conform import conformed
from prep.sources.detect.tables import NO_LABELS
from prep.sources.input import TABLE, Input, named
from prep.sources.labels import has_labels, with_labels
from prep.sources.layout import Layout
from prep.sources.passthrough import declare_columns, with_cells_stored
from prep.sources.pattern import ARCHIVE
from prep.sources.registry import recognise, settled, with_boxes, with_given_tables
from prep.sources.schema import NotSeen
from prep.sources.source import ScanResult, Source
from prep.sources.split_column import MOST_SPLITS, by_split_column
from prep.words import some

_PACKED = rf"(?i)({ARCHIVE}|\.(rar|7z|tar\.\w+|(zip|tar|tgz|gz)[._-]?(part\w*|\d+|a[a-z])))$"
"""Archives, with those that prep can't open."""
_SHEET = (
    r"(?i)(\.([ct]sv|xlsx?)|(label|annot|instances|captions|truth)[^/]*\.(jsonl?|mat|txt)"
    r"|(^|[/#])(annotations/[^/]*\.xml|data\.yaml))(\.gz)?$"
)
"""Files that are likely to hold labels, with those that prep can't read."""
_TIME = r"(?i)(^|_)(start|begin|end|stop)(_|$)"
_NAMED = 10_000


@dataclass(frozen=True)
class Reading:
    source: Source
    splits: dict[str, ScanResult]
    layout: Layout
    """The settings that give this reading, whether they were stated or proposed."""
    findings: list[Finding]
    """Those whose checks the layout does not allow."""
    idle: list[str]
    """A sentence for each stated setting that did nothing here."""
    choices: Choices
    classes: list[str] | None
    """Of all the splits, with those that the job leaves out."""
    passed_over: int
    """How many files and members of archives are neither samples nor tables."""
    passed_members: int
    """How many of those are members."""
    unused: list[str]
    """The names of a few files and members that were passed over."""


def read(input: Input, claimed: tuple[Source, pa.Table] | None = None) -> Reading:
    """Raises `Unclear` where the stated layout leaves a choice that changes rows, labels or splits.

    `claimed` are the source and its files, where those are known.
    """
    stated, choices, schema = input.layout, Choices(), input.schema
    input = with_given_tables(replace(input, choices=choices))
    source, files = claimed or recognise(input)
    source = with_boxes(input, source)
    splits = {name: result for name, result in source.scan(input, files).items() if len(result.samples)}
    if not splits and not input.settled:
        inner = [name for name in choices.passed_members if re.search(_PACKED, name)]
        hint = f" Only a plain tar inside a tar is opened, so unpack {inner[0]}." if inner else ""
        raise NotSeen(f"{input.uri} was read as {source.description}, but holds no samples.{hint}")
    splits = by_split_column(input, splits)
    _check_split_names(input, splits)
    # Splits that this job leaves out still have their say in the class list.
    fixed = schema.columns if schema else {}
    splits = {
        name: with_cells_stored(own, fixed.get(name, ()), input.accepts.taken)
        for name, own in with_labels(input, splits).items()
    }
    if input.accepts.videos and (
        times := [n for own in splits.values() for n in own.samples.passthrough if re.search(_TIME, n)]
    ):
        choices.note(f"Each clip is stored whole. {times[0]} is kept as a column, and does not trim it.")
    free = declare_columns({name: own for name, own in splits.items() if name not in fixed})
    splits = {name: with_fields(input.accepts, free.get(name, own)) for name, own in splits.items()}
    splits = {n: conformed(input, schema, n, own) if schema and n in fixed else own for n, own in splits.items()}
    splits = share_classes(input, splits)
    classes = next((result.classes for result in splits.values() if result.classes), None)
    inputs = list({id(result.inputs): result.inputs for result in splits.values()}.values())
    if input.only is not None:
        inputs = [source.inputs(input, files)]
    passed_members = sum(result.passed_over for result in splits.values())
    passed_over = input.passed_over(sum(map(len, inputs))) + passed_members
    unused = _unused(input, inputs, _without_labels(input, splits, classes)) if passed_over else []
    splits = {name: splits[name] for name in stated.splits or splits if name in splits}
    found = [*choices.findings, *findings(input, splits)]
    idle = [finding for finding in found if finding.check == "unused-flags"]
    if input.settled or input.extent != "whole":  # The flags may be for other files.
        found = [finding for finding in found if finding not in idle]
    elif needless := [name for name in stated.allow if name not in {"readmitted", *(f.check for f in found)}]:
        choices.note(f"--allow {' '.join(needless)} is not needed for this input.")
    if len(input.excluded):
        choices.note(f"Excluded {some(input.excluded['file'][:3].to_pylist(), len(input.excluded))}.")
    source = settled(source, choices)
    source = replace(source, read=partial(read_large_by_range, source.read)) if input.accepts.videos else source
    return Reading(
        source,
        splits,
        replace(stated, **choices.used | {"layout": source.name}),  # type: ignore[arg-type]
        [finding for finding in found if finding.check not in stated.allow],
        [finding.text for finding in idle],
        choices,
        classes,
        passed_over,
        passed_members,
        unused,
    )


def _check_split_names(input: Input, splits: dict[str, ScanResult]) -> None:
    """Each becomes a folder's name."""
    if lacking := [name for name in input.layout.splits or () if name not in splits and not input.settled]:
        has = f"the splits {some(splits, len(splits)) if len(splits) > 12 else ', '.join(splits)}"
        raise NotSeen(f"{input.uri} has no split named {lacking[0]}: it has {has if any(splits) else 'no splits'}.")
    if len(splits) > MOST_SPLITS:
        raise PrepError(f"{input.uri} would have {len(splits):,} splits, where the limit is {MOST_SPLITS:,}.")
    if unfit := [name for name in splits if re.search(r"^[._]|[/\\\x00-\x1f]|^.{200}", name)]:
        raise PrepError(f"A split can't be named {unfit[0][:80]!r}, since that is to be a folder. Rename it.")


def _without_labels(input: Input, splits: dict[str, ScanResult], classes: list[str] | None) -> str:
    """A clause that says so, if no label tells the rows apart. A folder that holds them all may be no class."""
    if input.settled:
        return ""
    if not any(map(has_labels, splits.values())):
        return "No row would have a label"
    by_folder = input.layout.pattern is None and any("{label" in own for own in input.choices.used.get("pattern", ()))
    return f"Every row would have the label {classes[0]!r}" if by_folder and classes and len(classes) == 1 else ""


def _unused(input: Input, inputs: list[pa.Table], without_labels: str) -> list[str]:
    """The names of a few files that were passed over, archives and tables first.

    Such an archive is a finding, and so is a table while the rows are `without_labels`.
    """
    names = list(input.choices.passed_members)
    if input.was_listed and not (input.file or input.is_table):
        likeliest = [
            named(input.others, _PACKED),
            named(input.others, _SHEET),
            named(input.others, TABLE),
            input.others,
            input.images[:100],
        ]
        files = pa.concat_tables(own[:_NAMED] for own in likeliest)["file"].unique()
        for own in inputs:
            files = files.filter(pc.invert(pc.is_in(files, own["file"].filter(pc.is_in(own["file"], files)))))
        names += files[:100].to_pylist()
    archives = [name for name in names if re.search(_PACKED, name) and name not in input.choices.empty_archives]
    meant = (input.typed or input.layout).layout or input.layout.splits
    if archives := [name for name in archives if not meant or name in input.choices.passed_members]:
        input.choices.find("passed-over", f"The archive {archives[0]} would be passed over, and may hold samples.")
    if without_labels:
        _find_unused_table(input, names, without_labels)
    return [*archives, *(name for name in names if name not in archives)][:3]


def _find_unused_table(input: Input, passed_over: list[str], without_labels: str) -> None:
    """For images or clips without labels, unless the layout settles which table is read."""
    layout = input.layout
    if layout.layout or layout.table is not None or layout.label_column is not None or "table" in input.choices.used:
        return
    sheets = [name for name in passed_over if re.search(_SHEET, name) and not re.search(NO_LABELS, name)]
    if sheets and input.accepts.finds_tables:
        pictures = not input.accepts.videos
        input.choices.find(
            "passed-over",
            f"{without_labels}, and {sheets[0]} would be passed over. To be used, it must be a plain table with a row "
            f"for each sample and a column of their names or stems{', or hold boxes' * pictures}.",
            *(Layout(layout=name) for name in BOX_SOURCES if pictures),
        )
