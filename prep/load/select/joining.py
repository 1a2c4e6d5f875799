"""The columns and classes that several data sets have together."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from prep.errors import PrepError
from prep.fields import BOXES, KEY, AnyField, BoxValues, LabelSet, Mask, SourceSide
from prep.format.manifest import checksum, numbered_classes
from prep.load.read.stores import SOURCE, Member, Stores, holds_classes
from prep.ops.statistics import merge


def join(each: Sequence[Stores], wanted: Sequence[str] | None) -> Stores:
    """With the `wanted` columns, or else all. Raises, by column, unless the sets fit together."""
    places = [_places(own) for own in each]
    names = _names(each, places, wanted)
    columns = [_common(name, each, places) for name in names]
    labelled = any(map(holds_classes, columns))
    classes = _classes(each) if labelled else None
    count = len(classes) if classes else max(own.manifest.num_classes for own in each) * labelled
    columns = [LabelSet(c.name, shape=(count,)) if isinstance(c, LabelSet) else c for c in columns]
    members = []
    for source, (stores, own) in enumerate(zip(each, places, strict=True)):
        numbers = _numbers(stores, classes)
        for member in stores.members:
            chosen = [*(member.places[own[name]] for name in names), 0, member.places[-1]]
            labels = numbers if member.labels is None else member.labels if numbers is None else numbers[member.labels]
            members.append(Member(member.reader, chosen, source, labels))
    if any(isinstance(own, Mask) for own in columns) and any(own.labels is not None for own in members):
        warnings.warn("This mix gives some classes other numbers, but the ids in masks stay as they are.", stacklevel=3)
    manifests = [own.manifest for own in each]
    measured = [name for name in manifests[0].statistics if all(name in own.statistics for own in manifests)]
    fits = {own.recipe.get("fit") for own in manifests}
    manifest = replace(
        manifests[0],
        id=checksum(" ".join(own.id for own in manifests).encode()) if len(each) > 1 else manifests[0].id,
        recipe=manifests[0].recipe | ({"fit": None} if len(fits) > 1 else {}),
        columns=(*columns, SOURCE, KEY),
        samples=sum(own.samples for own in manifests),
        rows=sum(own.rows for own in manifests),
        num_classes=count,
        first_classes=(classes or [])[:4],
        statistics={
            name: merge([own.statistics[name] for own in manifests])
            for name in measured
            if name.removesuffix(".shape") in names
        },
        shards=[shard for own in manifests for shard in own.shards],
    )
    return Stores(members, manifest, classes, mixed=True)


def _places(stores: Stores) -> dict[str, int]:
    """Of its columns by their names in the mix, but for the key. A stored `source` becomes `source_source`."""
    places = {column.name: at for at, column in enumerate(stores.manifest.columns[:-1])}
    if (at := places.pop(SOURCE.name, None)) is not None and not stores.mixed:
        name = SOURCE.name
        while (name := f"source_{name}") in places:
            pass
        places[name] = at
    return places


def _names(each: Sequence[Stores], places: Sequence[dict[str, int]], wanted: Sequence[str] | None) -> list[str]:
    every = {
        name: stores.manifest.columns[at] for stores, own in zip(each, places, strict=True) for name, at in own.items()
    }
    shared = [name for name in every if all(name in own for own in places)]
    sides = [name for name, column in every.items() if isinstance(column, SourceSide)]
    asked = [name for name in (every if wanted is None else wanted) if name not in (*sides, SOURCE.name, KEY.name)]
    asked += [BOXES.name] * any(isinstance(every.get(name), BoxValues) for name in asked)  # They say which are kept.
    for name in asked:
        if lacking := [stores.uri for stores, own in zip(each, places, strict=True) if name not in own]:
            usable = [name for name in shared if name not in sides]
            raise PrepError(f"{lacking[0]} has no column {name}. To mix what all have, pass columns={usable}.")
    return [name for name in shared if name in (*asked, *sides)]


def _common(name: str, each: Sequence[Stores], places: Sequence[dict[str, int]]) -> AnyField:
    first, *others = (stores.manifest.columns[own[name]] for stores, own in zip(each, places, strict=True))
    for stores, other in zip(each[1:], others, strict=True):
        if other != first and not (isinstance(first, LabelSet) and isinstance(other, LabelSet)):
            facts = [(fact, own, other.facts().get(fact, own)) for fact, own in first.facts().items()]
            facts += [("form", first, other), ("type", type(first).__name__, type(other).__name__)]
            fact, ours, theirs = next(own for own in facts if str(own[1]) != str(own[2]))
            raise PrepError(
                f"The column {name} does not fit: its {fact} is {ours} in {each[0].uri}, but {theirs} in {stores.uri}. "
                "Build them with the same settings, or leave it out with columns=."
            )
    return msgspec.structs.replace(first, name=name)


def _class_list(stores: Stores) -> list[str]:
    return stores.class_names or numbered_classes(stores.members[0].reader.folder, stores.manifest)


def _classes(each: Sequence[Stores]) -> list[str] | None:
    """The first's, and then the others' new ones. None if all are only numbers."""
    if not any(own.class_names for own in each):
        return None
    return list(dict.fromkeys(name for own in each for name in _class_list(own)))


def _numbers(stores: Stores, classes: list[str] | None) -> np.ndarray | None:
    """As `Member.labels`."""
    if not classes or classes[: len(own := _class_list(stores))] == own:
        return None
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([*map(numbers.__getitem__, own), -1])
