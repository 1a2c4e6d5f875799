"""The user's function or class, as it travels to the workers and is opened there."""

import functools
import inspect
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from prep.errors import PrepError, Reject, Unusable
from prep.kernels.user.fingerprint import reached_by
from prep.records import EVERY_FIELD
from prep.serialise import deserialise, serialise

_opened: dict[tuple[str, str], Callable[..., Any]] = {}
"""By its token and its role, the code of the kernel that this process ran last."""
_replaced: set[tuple[int, str]] = set()
"""By its owner's id and its name, each variable that is a copy for now. One that two functions share is copied once."""
_restoring = ExitStack()
"""Gives the user's modules back their own variables."""


@dataclass(frozen=True)
class UserCode:
    """It always runs as a copy, in the job's own process too, so a run leaves the user's objects as they were."""

    pickled: bytes
    """With the variables of its modules, which a worker's own import would not have as the script set them."""
    files: dict[tuple[str, int], str]
    fingerprint: str
    is_class: bool
    yields: bool
    parameters: tuple[str, ...]
    """Those after the first. `EVERY_FIELD` stands for `**kwargs`."""
    required: tuple[str, ...]
    token: str
    """It is the same for all the code of one kernel."""
    role: str = ""
    """It tells those apart."""

    @classmethod
    def of(cls, code: Callable[..., Any]) -> UserCode:
        check_callable(code)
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
        try:
            reached = reached_by(code)
            pickled = serialise((code, [own for own in reached.variables if _can_be_sent(own)]))
        except Exception:
            serialise(code)  # Alone, its error names what can't be sent.
            raise
        return cls(
            pickled,
            reached.files,
            f"{getattr(inner, '__name__', type(inner).__name__)}@{reached.fingerprint}",
            is_class,
            inspect.isgeneratorfunction(body) or inspect.isgeneratorfunction(inspect.unwrap(body)),
            (*(own.name for own in named), *[EVERY_FIELD] * (len(named) < len(further))),
            tuple(own.name for own in named if own.default is own.empty),
            uuid.uuid4().hex,
        )

    def beside(self, other: UserCode | None, role: str) -> UserCode:
        """As further code of the other's kernel, so that opening either does not close the other."""
        return replace(self, token=other.token, role=role) if other else self

    def opened(self) -> Callable[..., Any]:
        """The function, or the class's one instance in this process."""
        if (key := (self.token, self.role)) not in _opened:
            if all(token != self.token for token, _ in _opened):
                close()
            code, variables = deserialise(self.pickled)
            for owner, name, value in variables:
                is_sentinel = not getattr(value, "__dict__", True) or isinstance(value, Enum)  # It must stay itself.
                if not is_sentinel and (id(owner), name) not in _replaced:
                    _replaced.add((id(owner), name))
                    _restoring.callback(setattr, owner, name, getattr(owner, name, None))
                    setattr(owner, name, value)
            try:
                _opened[key] = code() if self.is_class else code
            except (Exception, SystemExit) as error:
                raise PrepError(f"Can't open {self.fingerprint.partition('@')[0]}.", *self._traceback(error)) from None
        return _opened[key]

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
        except (Exception, SystemExit) as error:
            raise Unusable(
                "your function failed. To skip a sample, raise prep.Reject.", *self._traceback(error)
            ) from None

    def _traceback(self, error: BaseException) -> list[str]:
        """Code that was sent by value has lost the name of its file."""
        frames = list(traceback.walk_tb(error.__traceback__))[1:]
        report = traceback.TracebackException.from_exception(error)
        places = ((frame.f_code, line) for frame, line in frames)
        report.stack = traceback.StackSummary.from_list(
            [
                (self.files.get((c.co_name, c.co_firstlineno), c.co_filename), line, c.co_name, None)
                for c, line in places
            ]
        )
        return "".join(report.format()).rstrip().split("\n")


def check_callable(code: object) -> None:
    if not callable(code):
        raise PrepError(f"{code!r:.60} is not a function or a class.")


def _can_be_sent(variable: object) -> bool:
    with suppress(PrepError):
        return bool(serialise(variable))
    return False


def close() -> None:
    """Let go of whatever is open, such as a model's memory."""
    _opened.clear()
    _replaced.clear()
    _restoring.close()
