"""Calling the user's code on one sample or on a batch, and giving each result back to its sample."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from prep.errors import DoesNotFit, PrepError, Reject, Unusable
from prep.fields import KEY
from prep.kernels import Recipe
from prep.kernels.user.code import UserCode
from prep.records import EVERY_FIELD

Result = dict[str, Any]
"""One row, as the user's code gave it."""


class Named(NamedTuple):
    """A sample with its fields."""

    key: str
    value: Any
    fields: dict[str, Any]
    """By name, the key, the label and the source's columns, as far as the code asks for them."""
    size: int = 0
    """Its bytes in the input."""


@dataclass(frozen=True)
class Calls:
    code: UserCode
    batch_size: int | None = None
    gpus: float = 0
    deterministic: bool = True
    by_name: bool = True
    """Whether fields are passed as further arguments."""

    @property
    def is_heavy(self) -> bool:
        """Whether it is likely to be a model."""
        return bool(self.code.is_class or self.batch_size or self.gpus)

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of those that it is to be given. Rows that are yielded are told apart by their keys."""
        return (*self.code.parameters, *[KEY.name] * self.code.yields) if self.by_name else (EVERY_FIELD,)

    def recipe(self, name: str) -> Recipe:
        """Defaults are None, as they are in a recipe that does not name them."""
        return {
            name: self.code.fingerprint,
            "yields": self.code.yields or None,
            "batch_size": self.batch_size,
            "deterministic": self.deterministic and None,
        }

    def warm_up(self) -> None:
        """Ray says which GPU a worker has only once it is given work."""
        if not self.gpus:
            self.code.opened()

    def results[T](self, samples: Sequence[Named], keep: Callable[[Named, Result], T]) -> list[list[T] | Reject]:
        """For each sample of one call, what `keep` makes of its rows. A batch that fails is tried sample by sample."""
        kept: list[list[T]] = [[] for _ in samples]
        try:
            for at, result in self._batch(samples) if self.batch_size else self._one(samples[0]):
                try:
                    kept[at].append(keep(samples[at], result))
                except Unusable as error:
                    raise error.at(samples[at].key) from None
            return list(kept)
        except (Reject, Unusable) as error:
            if isinstance(error, DoesNotFit):
                raise
            fault = error
        each = [self.results([own], keep)[0] for own in samples] if len(samples) > 1 else []
        if isinstance(fault, Reject):
            sound = [at for at, own in enumerate(each) if not isinstance(own, Reject)]
            if self.code.yields and 1 < len(sound) < len(samples):  # Their rows may depend on each other.
                for at, own in zip(sound, self.results([samples[at] for at in sound], keep), strict=True):
                    each[at] = own
            return each or [fault]
        raise fault.at("the batch that begins with " * bool(each) + samples[0].key)

    def _arguments(self, sample: Named) -> dict[str, Any]:
        names = self.code.parameters if self.by_name else ()
        return sample.fields if EVERY_FIELD in names else {n: sample.fields[n] for n in names if n in sample.fields}

    def _one(self, sample: Named) -> Iterator[tuple[int, Result]]:
        for given in self.code.results(sample.value, self._arguments(sample)):
            if (result := checked(given)).pop(KEY.name, sample.key) != sample.key:
                raise Unusable("your function can't change the key: that column says which sample a row is from.")
            yield 0, result

    def _batch(self, samples: Sequence[Named]) -> Iterator[tuple[int, Result]]:
        arguments, places = list(map(self._arguments, samples)), {own.key: at for at, own in enumerate(samples)}
        fields = {name: _stacked([own[name] for own in arguments]) for name in arguments[0]}
        for given in self.code.results(_stacked([own.value for own in samples]), fields):
            key = (result := checked(given)).pop(KEY.name, None)
            if not self.code.yields:
                columns = [_parted(name, values, len(samples)) for name, values in result.items()]
                rows = (dict(zip(result, row, strict=True)) for row in zip(*columns, strict=True))
                yield from zip(_owners(key, samples), rows, strict=True)
            elif isinstance(key, str) and key in places:
                yield places[key], result
            else:
                raise Unusable(
                    "with batch_size, a function that yields gives one row at a time, and its key must be that of the "
                    f"sample that it belongs to. Take key as a parameter. This row has {key!r:.60}."
                )


def _owners(keys: Any, samples: Sequence[Named]) -> Sequence[int]:
    """Each returned row's place in the batch. With their keys, rows may come in another order."""
    if keys is None:
        return range(len(samples))
    places: dict[str, list[int]] = {}
    for at, own in enumerate(samples):
        places.setdefault(own.key, []).append(at)
    try:
        return [places[key].pop(0) for key in _parted(KEY.name, keys, len(samples))]
    except LookupError, TypeError:
        raise Unusable("your function can't change the key: it must give those of its batch, in any order.") from None


def checked(given: object) -> Result:
    if not isinstance(given, Mapping) or not given.keys() - {KEY.name} or not all(isinstance(n, str) for n in given):
        hint = " To give several rows, yield each one, as with `yield from`." * isinstance(given, list | Iterator)
        raise Unusable(f"your function must return a dict of named values, and it gave {given!r:.80}.{hint}")
    return dict(given)


def _stacked(values: list[Any]) -> Any:
    """Numbers and arrays of one shape become one array. Anything else stays a list."""
    if all(isinstance(own, np.ndarray) and own.shape == values[0].shape for own in values):
        return np.stack(values)
    return np.array(values) if all(isinstance(own, int | float) for own in values) else values


def as_numpy(value: Any) -> Any:
    """A torch tensor as an array, wherever it is. Any other value stays as it is."""
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return (value.float() if "bfloat16" in str(value.dtype) else value).numpy()


def _parted(name: str, values: Any, count: int) -> Sequence[Any]:
    values = as_numpy(values)
    values = np.asarray(values) if hasattr(values, "__array__") else values
    length = len(values) if isinstance(values, list | tuple) or np.ndim(values) else None
    if length != count:
        found = f"is {values!r:.40}" if length is None else f"has {length}"
        raise Unusable(
            f"your function's {name} must have an entry for each of the batch's {count} samples, and it {found}."
        )
    return values


def check_fields(code: UserCode, offered: Sequence[str], where: str) -> None:
    if lacking := [name for name in code.required if name not in offered]:
        raise PrepError(
            f"Your function has the parameter {lacking[0]}, but the samples{where} have only {', '.join(offered)}. "
            "Rename it, or give it a default."
        )
