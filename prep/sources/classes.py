"""One class list for all the splits of a data set."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from prep.errors import PrepError
from prep.format.columns import LABEL
from prep.sources.natural import natural_sorted
from prep.sources.source import CARRIED, Found

_LABEL = CARRIED + LABEL.name


def share_classes(splits: dict[str, Found], order: str, given: list[str] | None) -> dict[str, Found]:
    """The splits, relabelled by one list: `given`, or their own classes in natural or text order."""
    splits = _one_label_type(splits)
    known = given or [name for found in splits.values() for name in found.classes or ()]
    if known and not any(found.fixed_classes for found in splits.values()):
        splits = {split: _named(found, known) for split, found in splits.items()}
    lists = [found.classes for found in splits.values() if found.classes is not None]
    names = list(dict.fromkeys(name for classes in lists for name in classes))
    if given is not None:
        if unknown := sorted(set(names) - set(given)):
            raise PrepError(
                f"The input has {len(unknown):,} classes that the list from --classes-from lacks, "
                f"such as {unknown[0]!r}. Remove them, or build both data sets from one input."
            )
        names = given
    elif not any(found.fixed_classes for found in splits.values()):
        names = natural_sorted(names) if order == "natural" else sorted(names)
    number = {name: label for label, name in enumerate(names)}

    def relabelled(found: Found) -> Found:
        if found.classes is None:
            return replace(found, classes=names) if names and LABEL in found.columns else found
        # The last entry keeps -1, which some sources give to a sample that has no label.
        renumbered = np.array([*(number[name] for name in found.classes), -1], np.int32)
        labels = renumbered[np.maximum(-1, found.samples[_LABEL].to_numpy())]
        samples = found.samples.set_column(found.samples.column_names.index(_LABEL), _LABEL, pa.array(labels))
        return replace(found, samples=samples, classes=names)

    return {split: relabelled(found) for split, found in splits.items()}


def _one_label_type(splits: dict[str, Found]) -> dict[str, Found]:
    """If one split's labels are quantities, so are all, even where they happen to be whole numbers."""
    quantity = replace(LABEL, dtype="float64")
    if not (fractional := next((name for name, found in splits.items() if quantity in found.columns), None)):
        return splits

    def as_quantities(name: str, found: Found) -> Found:
        if LABEL not in found.columns:
            return found
        if found.classes:
            raise PrepError(
                f"The labels of {name} are names, such as {found.classes[0]!r}, but those of {fractional} are numbers "
                "with fractions. Correct that, or build each from its own input."
            )
        labels = found.samples[_LABEL].cast("float64", safe=False)
        samples = found.samples.set_column(found.samples.column_names.index(_LABEL), _LABEL, labels)
        return replace(found, samples=samples, columns=tuple(quantity if c == LABEL else c for c in found.columns))

    return {name: as_quantities(name, found) for name, found in splits.items()}


def _named(found: Found, known: list[str]) -> Found:
    """Labels that are numbers are names too if the other list's are, or else places in that list."""
    if found.classes is not None or LABEL not in found.columns or _LABEL not in found.samples.column_names:
        return found
    labels = found.samples[_LABEL].to_numpy()
    if not any(name.isdecimal() for name in known):
        if labels.max() >= len(known):
            raise PrepError(f"The input has the label {labels.max()}, but its class list names only {len(known):,}.")
        return replace(found, classes=known)
    numbers = np.unique(labels[labels >= 0])
    spelt = {str(int(name)): name for name in known if name.isdecimal()}
    places = pa.array(np.where(labels >= 0, numbers.searchsorted(labels), -1))
    samples = found.samples.set_column(found.samples.column_names.index(_LABEL), _LABEL, places)
    return replace(found, samples=samples, classes=[spelt.get(name, name) for name in map(str, numbers.tolist())])
