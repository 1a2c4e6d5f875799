"""`prep.mix`."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from prep.errors import PrepError
from prep.load.dataset import Dataset, opened
from prep.load.pipeline.transform import Sample, Transform
from prep.load.read.stores import SOURCE
from prep.load.select.choices import Mixed
from prep.load.select.joining import join

_MOST_SAMPLES = 1 << 39


def mix(
    sets: Sequence[str | os.PathLike[str] | Dataset],
    weights: Sequence[float] | None = None,
    samples: int | None = None,
    *,
    columns: Sequence[str] | None = None,
) -> Dataset:
    """Several data sets as one. Classes are joined by name, and `source` is each row's place in `sets`.

    An epoch has `samples` samples, or by default as many as the sets have together. Each set has its share of them
    by `weights`, exactly, or by default by its size. A set with too few goes round again, and one with too many gives
    others each epoch. The sets must agree in their columns, or in those that `columns` names.
    """
    if isinstance(sets, str | os.PathLike | Dataset | Mapping) or not len(sets := list(sets)):
        raise PrepError("mix takes a list of one or more data sets, and then any weights as a list of their own.")
    each = list(map(opened, sets))
    if samples is not None and not (isinstance(samples, int | np.integer) and 0 < samples <= _MOST_SAMPLES):
        raise PrepError(f"samples can't be {samples!r}. Give the length of an epoch, as a whole number above 0.")
    stores = join([own.stores for own in each], [columns] if isinstance(columns, str) else columns)
    offsets = np.cumsum([0, *(own.manifest.rows for own in each)]).tolist()
    members = [own.choice.shifted(offset) for own, offset in zip(each, offsets, strict=False)]
    choice = Mixed(members, _weights(weights, len(each)), samples and int(samples))
    return Dataset.of(
        stores, choice, _transform([own.transform for own in each]), [n for own in each for n in own.splits]
    )


def _weights(weights: Sequence[float] | None, count: int) -> list[float] | None:
    if weights is None:
        return None
    try:
        numbers = list(map(float, weights))
    except TypeError, ValueError:
        numbers = []
    if len(numbers) != count or not all(0 <= own < math.inf for own in numbers) or not sum(numbers):
        raise PrepError(f"weights can't be {weights!r}. Give a number of 0 or more for each of the {count} sets.")
    return numbers


@dataclass(frozen=True)
class _BySource:
    """Each set's own transform, for its own rows."""

    transforms: Sequence[Transform | None]

    def __call__(self, sample: Sample) -> Sample:
        if (source := sample.get(SOURCE.name)) is None:
            raise PrepError("The sets of this mix have transforms of their own, so columns must include source.")
        transform = self.transforms[source]
        return {**transform(sample), SOURCE.name: source} if transform else sample


def _transform(each: Sequence[Transform | None]) -> Transform | None:
    if any(isinstance(own, _BySource) for own in each):
        raise PrepError("A mix whose sets have transforms of their own can't be mixed again. Mix all the sets at once.")
    return each[0] if all(own is each[0] for own in each) else _BySource(each)
