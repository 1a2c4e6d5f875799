"""Calling the user's transform on each sample of a batch, and putting the results together again."""

import random
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields.deferred import Column, Columns, Deferred, holds_images
from prep.ops.stored_values import Allocate

Sample = dict[str, Any]
Transform = Callable[[Sample], Mapping[str, Any]]
Seeds = NDArray[np.uint64]
"""One for each sample."""


class TransformFailed(PrepError):
    """Workers know a sample only by its `position` in the batch, so whoever sent the batch names it."""

    position = 0

    def at(self, key: str) -> PrepError:
        return PrepError(f"The transform failed on {key}{self.args[0]}", *self.args[1:])


def check_transform(transform: object) -> None:
    if transform is not None and not callable(transform):
        raise PrepError(f"transform can't be {transform!r:.60}. Give a function from a sample's dict to a dict.")


def call(transform: Transform, sample: Sample) -> Sample:
    try:
        result = transform(sample)
    except (Exception, SystemExit) as error:
        lines = traceback.format_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        raise TransformFailed(":", *"".join(lines).rstrip().split("\n")) from None
    if not isinstance(result, Mapping) or not result:
        raise TransformFailed(f": it must return the sample as a dict, and gave {result!r:.80}.")
    return dict(result)


@dataclass(frozen=True)
class Transforms:
    """A data set's transform, which always gets NumPy arrays, and then a reader's."""

    of_dataset: Transform | None
    of_reader: Transform | None
    tensors: bool
    """Whether the reader's gets torch tensors, and images with channels first."""

    def apply(self, columns: Columns, seeds: Seeds, allocate: Allocate) -> Columns:
        """Sets the global random generators, so no other thread may be using them."""
        if "torch" not in sys.modules:  # If the transform itself imports it, it was not seeded, so we start again.
            made = self._apply({n: v if holds_images(v) else deepcopy(v) for n, v in columns.items()}, seeds, allocate)
            if "torch" not in sys.modules:
                return made
        return self._apply(columns, seeds, allocate)

    def _apply(self, columns: Columns, seeds: Seeds, allocate: Allocate) -> Columns:
        for number, (transform, tensors) in enumerate([(self.of_dataset, False), (self.of_reader, self.tensors)]):
            if transform is not None:
                results = []
                for position, sample in enumerate(_samples(columns, tensors)):
                    _seed(int(seeds[position]) ^ number)
                    try:
                        results.append(call(transform, sample))
                    except TransformFailed as error:
                        error.position = position
                        raise
                columns = _collated(results, columns, tensors, allocate)
        return dict(columns)


def _samples(columns: Columns, tensors: bool) -> Iterator[Sample]:
    """Images come first, because torchvision takes the first plain tensor for the image."""

    def entries(values: Column) -> Sequence[Any]:
        if isinstance(values, list):
            return values
        if isinstance(values, np.ndarray) and values.ndim == 1:
            plain = values.dtype in ("int64", "float64", "bool")  # Python's own numbers come back as these types.
            return list(values.tolist() if plain else values)
        arrays = values.samples(planar=tensors) if isinstance(values, Deferred) else list(values)
        if not tensors:
            return arrays
        import torch

        return list(map(torch.from_numpy, arrays))

    names = sorted(columns, key=lambda name: not holds_images(columns[name]))
    return (dict(zip(names, values, strict=True)) for values in zip(*(entries(columns[n]) for n in names), strict=True))


def check_alike(first: Mapping[str, str], other: Mapping[str, str]) -> None:
    """Raise unless two of a transform's results have the same type for each name."""
    if first.keys() != other.keys():
        raise PrepError(f"The transform must always give the same names, not both {[*first]} and {[*other]}.")
    if odd := next((name for name in first if first[name] != other[name]), None):
        raise PrepError(f"The transform's {odd} must always have one type, not both {first[odd]} and {other[odd]}.")


def _collated(results: list[Sample], before: Columns, planar: bool, allocate: Allocate) -> Columns:
    if odd := next((result for result in results if result.keys() != results[0].keys()), None):
        check_alike(dict.fromkeys(results[0], ""), dict.fromkeys(odd, ""))
    columns: Columns = {}
    for name in {**{name: None for name in before if name in results[0]}, **results[0]}:
        values = [result[name] for result in results]
        if all(isinstance(value, str | bytes) for value in values):
            columns[name] = values
            continue
        try:
            arrays = [np.asarray(value.detach() if hasattr(value, "detach") else value) for value in values]
            if kinds := [value for value, array in zip(values, arrays, strict=True) if array.dtype.kind not in "biufc"]:
                raise PrepError(f"must be numbers or text, not {kinds[0]!r:.60}")
            alike = (v for v in before.values() if isinstance(v, Deferred) and v.resembles(arrays[0], planar))
            if isinstance(source := before[name] if name in before else next(alike, None), Deferred):
                columns[name] = source.with_samples(arrays, planar, allocate)
            elif len(shapes := {array.shape for array in arrays}) > 1:
                raise PrepError(f"must have one shape, not both {min(shapes)} and {max(shapes)}")
            elif len(types := {array.dtype for array in arrays}) > 1:
                raise PrepError(f"must always have one type, not both {' and '.join(sorted(map(str, types)))}")
            else:
                columns[name] = np.stack(arrays)
        except PrepError as error:
            raise PrepError(f"The transform's {name} can't go into a batch: it {error}.") from None
        except (TypeError, ValueError) as error:
            raise PrepError(f"The transform's {name} can't be made a NumPy array: {error}") from None
    return columns


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed & 0xFFFFFFFF)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def generators_kept() -> Iterator[None]:
    """Put the global random generators back afterwards, for a transform that runs in the trainer's own thread."""
    torch = sys.modules.get("torch")
    python, numpy, tensors = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        if torch:
            torch.set_rng_state(tensors)
