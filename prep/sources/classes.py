"""One class list for all the splits of a data set."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import BOX_LABELS, LABEL, AnyField, LabelSet, Number
from prep.sources.input import Input
from prep.sources.natural import natural_sorted
from prep.sources.source import ScanResult

Numbers = NDArray[np.signedinteger[Any]]


def label_sets(rows: Numbers, labels: Numbers, count: int) -> pa.ChunkedArray:
    """A list for each of `count` rows, in order and without repeats, from the row of each label. -1 is left out."""
    width = int(labels.max(initial=0)) + 1
    rows, labels = np.divmod(np.unique((rows.astype(np.int64) * width + labels)[labels >= 0]), width)
    return pa.chunked_array([pa.LargeListArray.from_arrays(rows.searchsorted(np.arange(count + 1)), labels)])


def _is_set(result: ScanResult) -> bool:
    return any(isinstance(column, LabelSet) for column in result.columns)


def with_items(lists: pa.ChunkedArray, items: Numbers) -> pa.ChunkedArray:
    """Lists as long as these, of those items."""
    offsets = np.append(0, pc.list_value_length(lists).to_numpy()).cumsum(dtype=np.int64)
    return pa.chunked_array([pa.LargeListArray.from_arrays(offsets, items.astype(np.int64))])


def flat_labels(result: ScanResult) -> Numbers | None:
    """The class numbers of all the rows, one after the other. None if they are quantities, or are not known yet."""
    listed = _is_set(result) or result.roles.boxes
    values = result.samples.passthrough.get(BOX_LABELS.name if result.roles.boxes else LABEL.name)
    if values is None or not (listed or LABEL in result.columns):
        return None
    numbers: Numbers = (pc.list_flatten(values) if listed else values).to_numpy()
    return numbers


def _renumbered(result: ScanResult, labels: Numbers, classes: list[str]) -> ScanResult:
    """With these in place of its `flat_labels`."""
    name, values = LABEL.name, labels
    if result.roles.boxes:
        name, values = BOX_LABELS.name, with_items(result.samples.passthrough[BOX_LABELS.name], labels)
    elif _is_set(result):
        rows = pc.list_parent_indices(result.samples.passthrough[LABEL.name]).to_numpy()
        values = label_sets(rows, labels, len(result.samples))
    return replace(result, samples=result.samples.with_passthrough(name, values), classes=classes)


def extended(earlier: list[str], names: Iterable[str], order: str | None) -> list[str]:
    """A class list that begins with the earlier one. The new names follow in natural or text order, or as they come."""
    known = set(earlier)
    new = [name for name in dict.fromkeys(names) if name not in known]
    return earlier + (new if order is None else natural_sorted(new) if order == "natural" else sorted(new))


def share_classes(input: Input, splits: dict[str, ScanResult]) -> dict[str, ScanResult]:
    """The splits, relabelled by one list: the given one, or their own classes in natural or text order."""
    splits, given = _one_label_type(splits), input.classes
    fixed = any(result.fixed_classes for result in splits.values())
    earlier = (input.schema and input.schema.classes) or []
    for own in (result.classes for result in splits.values() if fixed and result.roles.boxes and result.classes):
        # A gap in the categories' ids is named by its number, until a category has that id.
        earlier = [
            own[at] if name == str(at) and at < len(own) and own[at] not in earlier else name
            for at, name in enumerate(earlier)
        ]

    def listed() -> list[str]:
        names = [name for result in splits.values() for name in result.classes or ()]
        return extended(earlier, names, None if fixed else input.class_order)

    names = listed()
    if (known := given or names) and not fixed and any(result.classes is None for result in splits.values()):
        splits = {split: _named(input, split, result, known) for split, result in splits.items()}
        names = listed()
    if given is not None:
        if unknown := sorted(set(names) - set(given)):
            raise PrepError(
                f"The input has {len(unknown):,} classes that the list from --classes-from lacks, "
                f"such as {unknown[0]!r}. Remove them, or build both data sets from one input."
            )
        names = given
    if sets := [flat_labels(result) for result in splits.values() if _is_set(result)]:
        sizes = [
            column.shape[0]
            for r in splits.values()
            for column in r.columns
            if isinstance(column, LabelSet) and column.shape
        ]
        sizes += [1 + int(own.max(initial=0)) for own in sets if own is not None]
        names = names or list(map(str, range(max(sizes))))
        if len(names) > LabelSet.most_classes:
            raise PrepError(f"A label set has {len(names):,} classes, where the limit is {LabelSet.most_classes:,}.")
    number = {name: label for label, name in enumerate(names)}

    def relabelled(result: ScanResult) -> ScanResult:
        if _is_set(result):
            columns = (LabelSet(c.name, shape=(len(names),)) if c.name == LABEL.name else c for c in result.columns)
            result = replace(result, columns=tuple(columns))
        if result.classes is None or (labels := flat_labels(result)) is None:
            return replace(result, classes=names) if names and (LABEL in result.columns or _is_set(result)) else result
        # The last entry keeps -1, which some sources give to a sample that has no label.
        renumbered = np.array([*(number[name] for name in result.classes), -1], np.int32)
        return _renumbered(result, renumbered[np.maximum(-1, labels)], names)

    return {split: relabelled(result) for split, result in splits.items()}


def _one_label_type(splits: dict[str, ScanResult]) -> dict[str, ScanResult]:
    """If one split's labels are sets or quantities, so are all, even where they happen to be single whole numbers."""
    quantity = Number(LABEL.name, "float64")
    fractional = next((name for name, result in splits.items() if quantity in result.columns), None)
    if fractional is None and not any(map(_is_set, splits.values())):
        return splits

    def fitted(name: str, result: ScanResult) -> ScanResult:
        if fractional is None:
            return result if _is_set(result) else widened(result, LabelSet(LABEL.name))
        if flat_labels(result) is not None and (result.classes or _is_set(result)):
            kind = f"names, such as {result.classes[0]!r}" if result.classes else "sets"
            raise PrepError(
                f"The labels of {name} are {kind}, but those of {fractional} are numbers with fractions. Correct "
                "that, or build each from its own input."
            )
        return widened(result, quantity)

    return {name: fitted(name, result) for name, result in splits.items()}


def widened(result: ScanResult, field: AnyField) -> ScanResult:
    """With any single class numbers as sets, or as quantities."""
    if (labels := flat_labels(result)) is None:
        return result
    rows = np.arange(len(labels))
    values = label_sets(rows, labels, len(labels)) if isinstance(field, LabelSet) else labels.astype(np.float64)
    columns = tuple(field if column == LABEL else column for column in result.columns)
    return replace(result, samples=result.samples.with_passthrough(LABEL.name, values), columns=columns)


def _named(input: Input, split: str, result: ScanResult, known: list[str]) -> ScanResult:
    """Labels that are numbers are names too if the other list's are, or else places in that list."""
    if result.classes is not None or (labels := flat_labels(result)) is None:
        return result
    if not any(name.isdecimal() for name in known):
        if labels.max(initial=0) >= len(known):
            raise PrepError(f"The input has the label {labels.max()}, but its class list names only {len(known):,}.")
        if not input.classes:
            which, others = (
                (f"of {split}", "those of another split") if not input.schema else ("of some files", "others")
            )
            text = f"The labels {which} are numbers, and {others} are names. 0 may not be {known[0]!r}."
            input.choices.find("mixed-labels", text)
        return replace(result, classes=known)
    numbers = np.unique(labels[labels >= 0])
    spelt = {str(int(name)): name for name in known if name.isdecimal()}
    places = np.where(labels >= 0, numbers.searchsorted(labels), -1)
    return _renumbered(result, places, [spelt.get(name, name) for name in map(str, numbers.tolist())])
