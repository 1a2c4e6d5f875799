"""The user's function that reads one file of a format that prep does not know."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from prep.errors import PrepError, Unusable
from prep.kernels.user.code import UserCode
from prep.records import Accepts, Content
from prep.storage.folder import Bytes

Read = Callable[[bytes], Mapping[str, Any]]


def reader(read: Read | None, suffixes: Sequence[str]) -> UserCode | None:
    if read is None:
        if suffixes:
            raise PrepError("suffixes chooses the files that read= gets, and there is none. Leave it out.")
        return None
    code = UserCode.of(read)
    if code.yields or code.required:
        raise PrepError("read must take one file's bytes and nothing else, and return one dict.")
    return code


def accepted(content: Content, read: Read | None, suffixes: tuple[str, ...]) -> Accepts:
    return Accepts(content) if read is None else Accepts(Content.FILE, suffixes)


def read_file(code: UserCode, data: Bytes) -> dict[str, Any]:
    (result,) = code.results(bytes(data), {})
    if not isinstance(result, Mapping) or not all(isinstance(name, str) and name for name in result):
        raise Unusable(f"read must return a dict of arrays by name, and gave {result!r:.60}.")
    return dict(result)
