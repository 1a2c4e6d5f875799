"""Settling on a reading of the input, or stopping with the flags for each one that works."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import xxhash

from prep.errors import PrepError
from prep.fields import BOX_LABELS, LABEL
from prep.records import Roles
from prep.sources.classes import flat_labels
from prep.sources.input import Input
from prep.sources.labels import has_labels
from prep.sources.layout import Layout, Unclear, flag
from prep.sources.reading import Reading, read
from prep.sources.source import ScanResult
from prep.words import counted, some

_OF_CLASSES = ("disjoint-classes", "case-twins", "mixed-labels", "split-as-class", "unique-labels", "masks")
"""The checks that fail where folders were wrongly taken for classes."""
GO_ON = "To go on, add one of these lines to the command:"

_MOST_TRIES = 80
_MOST_LINES = 12
_PATIENCE = 60
"""Seconds after which no more readings are tried, once two work."""


def decide(input: Input) -> Reading:
    """The reading that is plainly meant. Otherwise it raises, with a line of flags for each reading that was tried."""
    outcome = _attempt(input, input.layout, first=True)
    if isinstance(outcome, Reading):
        return outcome
    lines, dead_end = _advice(input, outcome.options)
    said = [*["In a sample of the input:"] * (input.extent != "whole"), *outcome.args]
    if not lines:
        raise PrepError(*said, *[f"Whichever is meant: {dead_end}"] * bool(dead_end))
    raise PrepError(*said, f"Nothing was {'published' if input.contents else 'written'}. {GO_ON}", *lines)


def _attempt(input: Input, layout: Layout, first: bool = False) -> Reading | Unclear:
    try:
        reading = read(replace(input, layout=layout))
    except Unclear as doubt:
        return Unclear(*doubt.args, options=doubt.options)  # Its traceback would keep all that was read.
    if not (reading.splits or first):
        raise PrepError("A flag that leaves no sample is no advice.")
    if not reading.findings:
        return reading
    added = map(flag, layout.stated().keys() - input.layout.stated().keys())
    if any(f"uses {name}." in finding.text for name in added for finding in reading.findings):
        raise PrepError("A flag that does nothing is no advice.")
    options = [
        *next((finding.options for finding in reading.findings if finding.options), ()),
        *reading.choices.otherwise * (first and reading.findings[0].check in _OF_CLASSES),
    ]
    allow = Layout(allow=list(dict.fromkeys(finding.check for finding in reading.findings)))
    return Unclear(*dict.fromkeys(finding.text for finding in reading.findings), options=[*options, allow])


def _advice(input: Input, options: Sequence[Layout]) -> tuple[list[str], str]:
    """Each option is tried, and followed through whatever it leaves open. Readings that come out alike count once.

    With the lines comes the first objection that no flag of the layout can answer.
    """
    dead_end = ""
    stated, start = input.layout, time.monotonic()
    waiting = [(Layout(), option, [rank]) for rank, option in enumerate(options)]
    lines: dict[str, tuple[int, list[int], str]] = {}
    tried: set[str] = set()
    among = "in a sample: " * (input.extent != "whole")
    while waiting and len(tried) < _MOST_TRIES and len(lines) < _MOST_LINES:
        waiting.sort(key=lambda entry: sum(entry[2]))  # The likeliest choices are followed through first.
        so_far, option, ranks = waiting.pop(0)
        settled = stated.adding(so_far).stated().keys() - {"allow", "exclude"}
        added = so_far.adding(option)
        if settled & option.stated().keys() or added.flags() in tried:
            continue
        if len(lines) > 1 and time.monotonic() - start > _PATIENCE:
            break
        tried.add(added.flags())
        whole = stated.adding(added)
        try:
            outcome = _attempt(input, whole)
        except PrepError:
            continue
        if isinstance(outcome, Unclear):
            dead_end = dead_end or " ".join(outcome.args) * (not outcome.options)
            waiting += ((added, option, [*ranks, rank]) for rank, option in enumerate(outcome.options))
        else:  # A list is given in full, since a flag replaces what a script has set.
            flags = Layout(**{name: getattr(whole, name) for name in added.stated()}).flags()
            line, alike = (len(added.allow), ranks, f"{flags}  # {among}{_in_words(outcome)}"), _signature(outcome)
            lines[alike] = min(lines.get(alike, line), line, key=lambda own: (own[0], len(own[2])))
        del outcome
    return [line for *_, line in sorted(lines.values())], dead_end


def _signature(reading: Reading) -> str:
    digest = xxhash.xxh3_64(ascii(reading.layout.masks or ()).encode())
    for split, result in reading.splits.items():
        digest.update(ascii((split, result.columns, result.roles, result.classes, examples({split: result}))).encode())
        for numbers in (result.samples.sizes.to_numpy(), flat_labels(result)):
            digest.update(b"" if numbers is None else np.ascontiguousarray(numbers).data)
    return digest.hexdigest()


def _in_words(reading: Reading) -> str:
    splits = reading.splits
    bare = [name for name, result in splits.items() if not has_labels(result)]
    sizes = [
        f"{name} {len(result.samples):,}{' unlabelled' * (name in bare and len(bare) < len(splits))}"
        for name, result in splits.items()
    ]
    rows = ", ".join(sizes[:6]) + ", ..." * (len(sizes) > 6) if any(splits) else counted(len(splits[""].samples), "row")
    labelled = [result for name, result in splits.items() if name not in bare]
    key, label, _ = examples({"": (labelled or list(splits.values()))[0]})[0]
    roles = (labelled or list(splits.values()))[0].roles
    if more := [*(roles.images if roles.images != Roles.images else ()), *roles.masks, *["boxes"] * roles.boxes]:
        rows += f" with {' and '.join(more)}"
    if not labelled:
        return f"{rows}, without labels, such as {key}"
    if classes := labelled[0].classes:
        rows += f"; {counted(len(classes), 'class')} ({some((name[:40] for name in classes), len(classes))})"
    return f"{rows}; {key} is {label or 'labelled by its record'}"


def examples(splits: dict[str, ScanResult]) -> list[tuple[str, str, str]]:
    """The key, label and split of up to three rows that lie far apart. A label that is not known yet is ""."""

    def places() -> Iterator[tuple[str, int]]:
        largest = sorted(splits, key=lambda name: -len(splits[name].samples))[:3]
        for turn in range(3 * bool(largest)):
            split = largest[turn % len(largest)]
            yield split, (len(splits[split].samples) - 1) * turn // 2

    found = []
    for split, row in dict.fromkeys(places()):
        sample, classes = splits[split].samples.slice(row, 1), splits[split].classes
        cells = sample.passthrough.get(BOX_LABELS.name if splits[split].roles.boxes else LABEL.name)
        label = [] if cells is None else cells[0].as_py()
        names = [classes[own] if classes and own >= 0 else str(own) for own in np.ravel(label).tolist()]
        text = " + ".join(names)[:80] or "none of the classes" * (cells is not None)
        found.append((sample.keys[0].as_py(), text, split))
    return found
