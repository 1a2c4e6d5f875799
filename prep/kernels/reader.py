"""The user's function that reads one file of a format that prep does not know."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from prep.errors import PrepError, Unusable
from prep.kernels import Recipe
from prep.kernels.user.code import UserCode
from prep.records import Accepts, Content
from prep.storage.folder import Bytes


@dataclass(frozen=True, kw_only=True)
class Reads:
    """The settings that a kernel has if such a function may take the place of its sources."""

    content: ClassVar[Content]

    read: Callable[[bytes], Mapping[str, Any]] | None = None
    """For any other format, from one file's bytes to a dict.

    An episode's has arrays, texts and single values. A cloud's has `points`, and any arrays with a row for each point.
    """
    suffixes: tuple[str, ...] = ()
    """How the names of the files that read gets must end. By default it gets every file."""

    def __post_init__(self) -> None:
        if isinstance(self.suffixes, str):
            object.__setattr__(self, "suffixes", (self.suffixes,))
        if self.read is None and self.suffixes:
            raise PrepError("suffixes chooses the files that read= gets, and there is none. Leave it out.")
        if self._reader and (self._reader.yields or self._reader.required):
            raise PrepError("read must take one file's bytes and nothing else, and return one dict.")

    @cached_property
    def _reader(self) -> UserCode | None:
        return None if self.read is None else UserCode.of(self.read)

    @property
    def accepts(self) -> Accepts:
        return Accepts(self.content) if self.read is None else Accepts(Content.FILE, self.suffixes)

    def recipe(self) -> Recipe:
        return {"read": self._reader and self._reader.fingerprint, "suffixes": self.suffixes or None}


def read_file(code: UserCode, data: Bytes) -> dict[str, Any]:
    (result,) = code.results(bytes(data), {})
    if not isinstance(result, Mapping) or not all(isinstance(name, str) and name for name in result):
        raise Unusable(f"read must return a dict of arrays by name, and gave {result!r:.60}.")
    return dict(result)
