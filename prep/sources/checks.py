"""Checks on what was read, whichever settings gave it. Each finding stops the job unless its check is allowed."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.fields import LABEL
from prep.records import Content
from prep.sources.choices import Finding
from prep.sources.classes import Numbers, flat_labels
from prep.sources.detect.masks import MASK_FOLDER, MASK_STEM, PICTURE_FOLDER
from prep.sources.detect.splits import is_split_name
from prep.sources.input import Input
from prep.sources.layout import Layout, flag
from prep.sources.pattern import escape
from prep.sources.source import ScanResult
from prep.sources.tables.names import hashes
from prep.words import some

Splits = Mapping[str, ScanResult]

_LOOKED_AT = 2000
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
    yield from _disjoint(splits, {split: own for split, own in tallies.items() if len(own.present)})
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
    """Some keys are enough, since there would be a mask for most images."""
    keys = []
    for samples in (result.samples for result in splits.values() if not result.ordered):
        for start in range(0, len(samples), max(_LOOKED_AT // 20, len(samples) // 20)):
            keys += samples.slice(start, _LOOKED_AT // 20).keys.to_pylist()
    inside = defaultdict(set)
    for folder in {posixpath.dirname(key.replace("#", "/")) for key in keys}:
        for depth, name in enumerate(steps := folder.split("/")):
            inside[tuple(steps[:depth])].add(name)
    for names in (own for _, own in sorted(inside.items())):
        masks = sorted(filter(MASK_FOLDER.fullmatch, names))
        if masks and (pictures := sorted(filter(partial(_are_pictures, masks), names - set(masks)))):
            text = f"{masks[0]} lies beside {pictures[0]}, so its files may be masks, but they would be samples."
            yield Finding("masks", text, [Layout(exclude=list(map(escape, masks)))])
            return
    stems = {posixpath.splitext(key)[0] for key in keys}
    marks = [found[2] for stem in stems if (found := MASK_STEM.fullmatch(stem)) and found[1] in stems]
    if marks and 10 * len(marks) >= len(stems):
        text = f"Files with {min(marks)} in their names may be masks of those without, but they would be samples."
        yield Finding("masks", text, [Layout(exclude=[f"*{escape(mark)}*" for mark in sorted(set(marks))])])


def _are_pictures(masks: list[str], folder: str) -> bool:
    """`Trout` is, beside `Trout GT`, and `train` beside `train_masks`. `face` beside `face_mask` is a class."""
    ends = {mask[len(folder) + 1 :].lower() for mask in masks if mask.startswith(folder)}
    return bool(PICTURE_FOLDER.fullmatch(folder) or "gt" in ends or (ends and is_split_name(folder)))


def _unused(input: Input) -> Iterator[Finding]:
    used = {"layout", "splits", "allow", "exclude", *input.choices.used}
    for name, value in input.layout.stated().items():
        if value and name not in used:
            yield Finding("unused-flags", f"Nothing in this input uses {flag(name)}.")
    for glob in input.layout.exclude:
        if glob not in input.choices.excluded:
            yield Finding("unused-flags", f"No file in this input fits --exclude {glob}.")
