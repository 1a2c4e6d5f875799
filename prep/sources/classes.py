"""One class list for all the splits of a data set."""

from dataclasses import replace

import numpy as np

from prep.errors import PrepError
from prep.fields import LABEL, Number
from prep.sources.natural import natural_sorted
from prep.sources.source import ScanResult


def share_classes(splits: dict[str, ScanResult], order: str, given: list[str] | None) -> dict[str, ScanResult]:
    """The splits, relabelled by one list: `given`, or their own classes in natural or text order."""
    splits = _one_label_type(splits)
    known = given or [name for result in splits.values() for name in result.classes or ()]
    if known and not any(result.fixed_classes for result in splits.values()):
        splits = {split: _named(result, known) for split, result in splits.items()}
    lists = [result.classes for result in splits.values() if result.classes is not None]
    names = list(dict.fromkeys(name for classes in lists for name in classes))
    if given is not None:
        if unknown := sorted(set(names) - set(given)):
            raise PrepError(
                f"The input has {len(unknown):,} classes that the list from --classes-from lacks, "
                f"such as {unknown[0]!r}. Remove them, or build both data sets from one input."
            )
        names = given
    elif not any(result.fixed_classes for result in splits.values()):
        names = natural_sorted(names) if order == "natural" else sorted(names)
    number = {name: label for label, name in enumerate(names)}

    def relabelled(result: ScanResult) -> ScanResult:
        if result.classes is None:
            return replace(result, classes=names) if names and LABEL in result.columns else result
        # The last entry keeps -1, which some sources give to a sample that has no label.
        renumbered = np.array([*(number[name] for name in result.classes), -1], np.int32)
        labels = renumbered[np.maximum(-1, result.samples.passthrough[LABEL.name].to_numpy())]
        return replace(result, samples=result.samples.with_passthrough(LABEL.name, labels), classes=names)

    return {split: relabelled(result) for split, result in splits.items()}


def _one_label_type(splits: dict[str, ScanResult]) -> dict[str, ScanResult]:
    """If one split's labels are quantities, so are all, even where they happen to be whole numbers."""
    quantity = Number(LABEL.name, "float64")
    if not (fractional := next((name for name, result in splits.items() if quantity in result.columns), None)):
        return splits

    def as_quantities(name: str, result: ScanResult) -> ScanResult:
        if LABEL not in result.columns:
            return result
        if result.classes:
            raise PrepError(
                f"The labels of {name} are names, such as {result.classes[0]!r}, but those of {fractional} are numbers "
                "with fractions. Correct that, or build each from its own input."
            )
        labels = result.samples.passthrough[LABEL.name].cast("float64", safe=False)
        samples = result.samples.with_passthrough(LABEL.name, labels)
        return replace(result, samples=samples, columns=tuple(quantity if c == LABEL else c for c in result.columns))

    return {name: as_quantities(name, result) for name, result in splits.items()}


def _named(result: ScanResult, known: list[str]) -> ScanResult:
    """Labels that are numbers are names too if the other list's are, or else places in that list."""
    if result.classes is not None or LABEL not in result.columns or LABEL.name not in result.samples.passthrough:
        return result
    labels = result.samples.passthrough[LABEL.name].to_numpy()
    if not any(name.isdecimal() for name in known):
        if labels.max() >= len(known):
            raise PrepError(f"The input has the label {labels.max()}, but its class list names only {len(known):,}.")
        return replace(result, classes=known)
    numbers = np.unique(labels[labels >= 0])
    spelt = {str(int(name)): name for name in known if name.isdecimal()}
    places = np.where(labels >= 0, numbers.searchsorted(labels), -1)
    samples = result.samples.with_passthrough(LABEL.name, places)
    return replace(result, samples=samples, classes=[spelt.get(name, name) for name in map(str, numbers.tolist())])
