"""Checks on what was read, whichever settings gave it. Each finding stops the job unless its check is allowed."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.fields import LABEL
from prep.records import Content
from prep.sources.choices import Finding
from prep.sources.classes import Numbers, flat_labels
from prep.sources.detect.masks import MASK_FOLDER, VIEWS, kinds_in, mask_folders, mask_marks, siblings, some_paths
from prep.sources.detect.splits import is_split_name
from prep.sources.input import Input
from prep.sources.layout import Layout, flag
from prep.sources.pattern import escape
from prep.sources.source import ScanResult
from prep.sources.tables.names import hashes
from prep.words import some

Splits = Mapping[str, ScanResult]

_FEWEST_TO_JUDGE = 10


class Tally(NamedTuple):
    """What the checks need to know of one split's labels."""

    samples: int
    present: Numbers
    """The labels that it has rows of."""
    single: bool
    """Whether a row has one class."""


def findings(input: Input, splits: Splits) -> Iterator[Finding]:
    """Of some of the input, only those that need no count. `label_findings` takes the counts of all the tasks."""
    if input.accepts.content is Content.PICTURE and input.extent != "unit":
        yield from _masks(splits)
    if input.extent == "whole":
        labels = {split: own for split, result in splits.items() if (own := flat_labels(result)) is not None}
        tallies = {
            s: Tally(len(splits[s].samples), _present(own), LABEL in splits[s].columns) for s, own in labels.items()
        }
        yield from label_findings(input, splits, tallies if input.only is None else {})
        yield from _relabelled(input, splits)
    yield from _unused(input)


def label_findings(input: Input, splits: Splits, tallies: Mapping[str, Tally]) -> Iterator[Finding]:
    """The `splits` have the whole class list, but may be excerpts."""
    yield from _class_names(input, splits)
    yield from _disjoint(
        splits, {split: own for split, own in tallies.items() if len(own.present) and not splits[split].roles.boxes}
    )
    yield from _unique(input, splits, tallies)


def _present(labels: Numbers) -> Numbers:
    distinct = np.sort(pc.unique(labels).to_numpy())
    return distinct[distinct >= 0]


def _named(result: ScanResult, labels: Numbers) -> str:
    return some((result.classes[label] if result.classes else str(label) for label in labels), len(labels))


def _disjoint(splits: Splits, tallies: Mapping[str, Tally]) -> Iterator[Finding]:
    largest = max(tallies, key=lambda split: tallies[split].samples, default="")
    for split, (_, own, _) in tallies.items():
        if not np.isin(own, theirs := tallies[largest].present).any():
            yield Finding(
                "disjoint-classes",
                f"The splits {largest} and {split} share no class: {largest} has "
                f"{_named(splits[largest], theirs)}, and {split} has {_named(splits[split], own)}.",
            )
            return


def _class_names(input: Input, splits: Splits) -> Iterator[Finding]:
    """Names that the source itself numbers were chosen with care."""
    if any(result.fixed_classes for result in splits.values()):
        return
    classes = next((result.classes for result in splits.values() if result.classes), [])
    folded = [name.casefold() for name in classes if len(name) > 1]  # Letters are classes in either case.
    if len(set(folded)) < len(folded):
        twins = [name for name in classes if name.casefold() == Counter(folded).most_common(1)[0][0]]
        yield Finding("case-twins", f"The classes {twins[0]!r} and {twins[1]!r} differ only in letter case.")
    like_splits = [name for name in classes if is_split_name(name)]
    vehicle = [name.lower() for name in like_splits] == ["train"] and (any(splits) or len(classes) >= _FEWEST_TO_JUDGE)
    if like_splits and not vehicle and input.layout.splits != ():
        options = [Layout(splits=like_splits), *[Layout(splits=classes)] * (len(classes) <= 8)]
        yield Finding("split-as-class", f"The class {like_splits[0]!r} is named like a split.", options)


def _unique(input: Input, splits: Splits, tallies: Mapping[str, Tally]) -> Iterator[Finding]:
    judged = [split for split, tally in tallies.items() if tally.single and not splits[split].fixed_classes]
    for split in sorted(judged, key=lambda split: -tallies[split].samples)[:1]:
        result, (count, own, _) = splits[split], tallies[split]
        if count >= _FEWEST_TO_JUDGE and len(own) >= 0.9 * count:
            text = f"Nearly every row would be its own class: {count:,} rows have {len(own):,} labels"
            names = [name for name in result.header.names if name in result.samples.passthrough][:6]
            options = [Layout(label_column=[result.header.flag_for(name)]) for name in names]
            options += [Layout(label_column=())] * ("label_column" in input.choices.used)
            yield Finding("unique-labels", f"{text}, {_named(result, own)}.", options)


def _relabelled(input: Input, splits: Splits) -> Iterator[Finding]:
    """A table may have a row for each of an image's boxes or labels."""
    for result in splits.values() if input.choices.used.get("table") else ():
        if LABEL not in result.columns or LABEL.name not in result.samples.passthrough:
            continue
        keys = result.samples.keys
        if pa.types.is_dictionary(keys.type) and keys.num_chunks == 1:
            images = keys.chunk(0).indices.to_numpy()
        else:
            images = np.unique(hashes(keys.cast(pa.large_string())), return_inverse=True)[1]
        seen = np.zeros(images.max() + 1, bool)
        seen[images] = True
        if seen.sum() == len(images):
            continue
        labels = result.samples.passthrough[LABEL.name].to_numpy()
        last = np.empty(images.max() + 1, labels.dtype)
        last[images] = labels
        if (differs := last[images] != labels).any():
            key = keys[int(np.argmax(differs))].as_py()
            text = f"{result.header.place} gives {key} several rows with different labels."
            remedy = " To make a label set, give it one row, with its labels in one cell."
            yield Finding("repeated-images", text + remedy, [Layout(label_column=()), Layout(table=())])
            return


def _masks(splits: Splits) -> Iterator[Finding]:
    """Those that could not be paired with images, or that the layout says are none."""
    paths = [path for result in splits.values() if not result.ordered for path in some_paths(result.samples)]
    if folders := mask_folders(paths):
        name, globs = next(iter(folders)), list(map(escape, folders))
        text = f"{name} lies beside {folders[name]}, so its files may be masks, but they would be samples."
        kinds = [Layout(masks=[glob]) for glob in (*kinds_in(paths, name), *globs[:4])]
        yield Finding("masks", text, [Layout(exclude=globs), *kinds])
    elif marks := list(map(escape, mask_marks(paths))):
        text = f"Files with {marks[0]} in their names may be masks of those without, but they would be samples."
        options = [Layout(exclude=[f"*{mark}*" for mark in marks]), Layout(masks=[f"*{marks[0]}.*"])]
        yield Finding("masks", text, options)
    for names in siblings(paths):
        masks = sorted(filter(MASK_FOLDER.fullmatch, names))
        spelt = {name.lower(): name for name in names if name not in masks}
        usual = (*VIEWS, *[("a", "b")] * bool(masks))
        if views := next(([spelt[name] for name in own] for own in usual if set(own) == spelt.keys()), None):
            text = f"{' and '.join(views)} may hold two images of each sample, but each would be a row of its own."
            yield Finding("several-images", text, [Layout(images=views, masks=list(map(escape, masks)) or None)])
            return


def _unused(input: Input) -> Iterator[Finding]:
    used = {"layout", "splits", "allow", "exclude", *input.choices.used}
    for name, value in input.layout.stated().items():
        if value and name not in used:
            yield Finding("unused-flags", f"Nothing in this input uses {flag(name)}.")
    for glob in input.layout.exclude:
        if glob not in input.choices.excluded:
            yield Finding("unused-flags", f"No file in this input fits --exclude {glob}.")
