"""Sending a job's settings, and so the user's function, to other processes as Ray would."""

import functools
import inspect
import pickle
from typing import Any

import cloudpickle

from prep.errors import PrepError

_REMEDY = (
    "Open it in the __init__ of a class, and pass that class, which each worker opens for itself. "
    "Or move the function, and what it uses, into a module that the script imports."
)
_DEEPEST = 6


def serialise(settings: object) -> bytes:
    try:
        return cloudpickle.dumps(settings)
    except Exception as error:  # The user's objects may raise anything.
        where = f"it uses {path}, and Python " if (path := ".".join(_culprit(settings))) else ""
        raise PrepError(f"Your function can't be sent to a worker: {where}{error}. {_REMEDY}") from None


def _culprit(value: Any, depth: int = _DEEPEST) -> list[str]:
    """The names by which a value leads to one that can't be pickled."""
    parts = dict(getattr(value, "__dict__", {}))
    if isinstance(value, functools.partial):
        parts = {getattr(value.func, "__name__", "func"): value.func, **value.keywords}
    elif inspect.ismethod(value):
        parts = {"self": value.__self__}
    elif inspect.isfunction(value):
        reached = inspect.getclosurevars(value)
        parts = {**reached.globals, **reached.nonlocals}
    for name, part in parts.items() if depth else ():
        try:
            cloudpickle.dumps(None if name[:2] == "__" and not inspect.isfunction(part) else part)
        except Exception:
            return [name, *_culprit(part, depth - 1)]
    return []


def deserialise(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise PrepError(f"A worker can't load your function: {error}. Install what it imports on every node.") from None
