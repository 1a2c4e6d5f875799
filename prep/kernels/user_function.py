"""A function of the user's: calling it, and noticing when it is edited."""

import functools
import inspect
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from prep.errors import PrepError, Reject, Unusable

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))


@dataclass(frozen=True)
class UserFunction:
    function: Callable[[Any], Any]
    fingerprint: str
    """Of its code and all that it reaches: helpers, constants, closures, weights. Not of comments or libraries."""

    @classmethod
    def of(cls, function: Callable[[Any], Any]) -> UserFunction:
        if not callable(function):
            raise PrepError(f"{function!r} is not a function.")
        digest = xxhash.xxh3_64()
        for piece in _pieces(function, {}):
            digest.update(piece.encode(errors="backslashreplace") + b"\0" if isinstance(piece, str) else piece)
        return cls(function, f"{getattr(function, '__name__', type(function).__name__)}@{digest.hexdigest()[:12]}")

    def __call__(self, sample: Any) -> Mapping[str, Any]:
        try:
            result = self.function(sample)
        except Reject:
            raise
        except Exception as error:
            lines = traceback.format_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
            raise Unusable(
                "your function failed. To skip a sample, raise prep.Reject.", *"".join(lines).rstrip().split("\n")
            ) from None
        if not isinstance(result, Mapping) or not result or not all(isinstance(name, str) for name in result):
            raise Unusable(f"your function must return a dict of named values, and it gave {result!r:.80}.")
        return result


def _is_library(module: str | None) -> bool:
    if module in (None, "__main__") or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    return not file or file.startswith(_LIBRARIES) or "-packages" in file


def _pieces(value: Any, seen: dict[int, tuple[int, Any]]) -> Iterator[str | bytes]:
    """Whatever decides what `value` does, the same in every process."""

    def each(*values: Any) -> Iterator[str | bytes]:
        for piece in values:
            yield from _pieces(piece, seen)

    if value is None or isinstance(value, bool | int | float | complex | str | bytes):
        yield repr(value)
        return
    if id(value) in seen:
        yield f"again {seen[id(value)][0]}"
        return
    if not isinstance(value, tuple | frozenset):
        seen[id(value)] = len(seen), value
    yield type(value).__name__
    if isinstance(value, types.ModuleType):
        yield value.__name__
    elif isinstance(value, types.CodeType):
        yield from each(value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, functools.partial):  # It counts as a routine too.
        yield from each(value.func, value.args, value.keywords)
    elif inspect.isroutine(value) or isinstance(value, type | np.ufunc):
        yield from _of_definition(value, each)
    elif isinstance(value, list | tuple):
        yield from each(len(value), *value)
    elif isinstance(value, set | frozenset):
        yield from sorted(repr(list(_pieces(item, {}))) for item in value)
    elif isinstance(value, Mapping):
        yield from each(*value.items())
    elif isinstance(value, property):
        yield from each(value.fget)
    elif hasattr(value, "__array__") and hasattr(value, "shape"):
        array = np.asarray(value.detach().cpu().double() if hasattr(value, "detach") else value)
        yield from each(array.dtype.str, array.shape)
        yield from each(array.tolist()) if array.dtype.hasobject else [array.tobytes()]
    else:
        state: Any = None
        with suppress(Exception):  # What can't be pickled, such as a lock, has no say in the result.
            state = [list(piece) if isinstance(piece, Iterator) else piece for piece in value.__reduce_ex__(2)[1:]]
        yield from each(type(value), state)


def _of_definition(value: Any, each: Callable[..., Iterator[str | bytes]]) -> Iterator[str | bytes]:
    if hasattr(value, "__wrapped__"):
        yield from each(value.__wrapped__)
    if inspect.ismethod(value):
        yield from each(value.__func__, value.__self__)
    elif isinstance(value, type) and not _is_library(value.__module__):
        members = {
            name: member for name, member in vars(value).items() if inspect.isfunction(member) or name[:2] != "__"
        }
        yield from each(value.__bases__, {name: member for name, member in members.items() if name != "_abc_impl"})
    elif inspect.isfunction(value) and not _is_library(value.__module__):
        names = sorted(set(_names(value.__code__)))
        reached = [value.__globals__[name] for name in names if name in value.__globals__ and name[:2] != "__"]
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                reached.append(cell.cell_contents)
        for module in reached:  # It grows: of the user's own modules, whatever the function names counts too.
            if inspect.ismodule(module) and not _is_library(module.__name__):
                reached += [
                    v for n in names if (v := vars(module).get(n)) is not None and not any(v is r for r in reached)
                ]
        yield from each(value.__code__, value.__defaults__, value.__kwdefaults__, reached)
    else:
        yield getattr(value, "__qualname__", None) or getattr(value, "__name__", "")


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
