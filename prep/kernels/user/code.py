"""The user's function or class, as it travels to the workers and is opened there."""

import functools
import inspect
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from prep.errors import PrepError, Reject, Unusable
from prep.kernels.user.fingerprint import fingerprint
from prep.records import EVERY_FIELD
from prep.serialise import deserialise, serialise

_opened: dict[str, Callable[..., Any]] = {}
"""By its token, the code that this process opened last."""


@dataclass(frozen=True)
class UserCode:
    """It always runs as a copy, in the job's own process too, so a run leaves the user's objects as they were."""

    pickled: bytes
    fingerprint: str
    is_class: bool
    yields: bool
    parameters: tuple[str, ...]
    """Those after the first. `EVERY_FIELD` stands for `**kwargs`."""
    required: tuple[str, ...]
    token: str

    @classmethod
    def of(cls, code: Callable[..., Any]) -> UserCode:
        if not callable(code):
            raise PrepError(f"{code!r:.60} is not a function or a class.")
        inner, bound = (code.func, set(code.keywords)) if isinstance(code, functools.partial) else (code, set())
        if is_class := isinstance(inner, type):
            if not any("__call__" in vars(base) for base in inner.__mro__):
                raise PrepError(f"The class {inner.__name__} needs a __call__ method, which gets each sample.")
            called, bound = functools.partial(inner.__call__, None), set()
        else:
            called = code  # type: ignore[assignment]
        further: list[inspect.Parameter] = []
        with suppress(ValueError):  # Some compiled functions have no signature.
            further = list(inspect.signature(called).parameters.values())[1:]
        further = [own for own in further if own.name not in bound and own.kind is not own.VAR_POSITIONAL]
        named = [own for own in further if own.kind is not own.VAR_KEYWORD]
        body = inner if inspect.isroutine(inner) else inner.__call__  # type: ignore[operator]
        return cls(
            serialise(code),
            f"{getattr(inner, '__name__', type(inner).__name__)}@{fingerprint(code)}",
            is_class,
            inspect.isgeneratorfunction(body) or inspect.isgeneratorfunction(inspect.unwrap(body)),
            (*(own.name for own in named), *[EVERY_FIELD] * (len(named) < len(further))),
            tuple(own.name for own in named if own.default is own.empty),
            uuid.uuid4().hex,
        )

    def opened(self) -> Callable[..., Any]:
        """The function, or the class's one instance in this process."""
        if self.token not in _opened:
            close()
            code = deserialise(self.pickled)
            try:
                _opened[self.token] = code() if self.is_class else code
            except Exception as error:
                raise PrepError(f"Can't open {self.fingerprint.partition('@')[0]}.", *_traceback(error)) from None
        return _opened[self.token]

    def results(self, value: object, fields: dict[str, Any]) -> Iterator[object]:
        """What one call returns or yields. It raises `Reject` as the function does, and else `Unusable`."""
        function = self.opened()
        try:
            if self.yields:
                yield from function(value, **fields)
            else:
                yield function(value, **fields)
        except Reject:
            raise
        except Exception as error:
            raise Unusable("your function failed. To skip a sample, raise prep.Reject.", *_traceback(error)) from None


def close() -> None:
    """Let go of whatever is open, such as a model's memory."""
    _opened.clear()


def _traceback(error: Exception) -> list[str]:
    lines = traceback.format_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
    return "".join(lines).rstrip().split("\n")
