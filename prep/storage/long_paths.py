"""Reaching a file whose path is longer than the operating system takes in one call."""

import errno
import os
from collections.abc import Callable

_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
_AT_ONCE = 3
"""So many names of 255 bytes fit in the shortest PATH_MAX, which is macOS's 1,024."""


def open_path(path: str, flags: int) -> int:
    """As `os.open`, for an absolute path of any length."""
    try:
        return os.open(path, flags)
    except OSError as error:
        return _in_steps(error, os.open, path, flags)


def stat_path(path: str) -> os.stat_result:
    """As `os.stat`, for an absolute path of any length."""
    try:
        return os.stat(path)
    except OSError as error:
        return _in_steps(error, os.stat, path)


def _in_steps[T](error: OSError, call: Callable[..., T], path: str, *arguments: object) -> T:
    """If the path's length was the trouble, go down a few folders at a time, and call again from the last."""
    if error.errno != errno.ENAMETOOLONG:
        raise error
    *folders, name = path.strip("/").split("/")
    parent = os.open("/", _THROUGH)
    try:
        for start in range(0, len(folders), _AT_ONCE):
            below = os.open("/".join([".", *folders[start : start + _AT_ONCE]]), _THROUGH, dir_fd=parent)
            os.close(parent)
            parent = below
        return call(name, *arguments, dir_fd=parent)
    finally:
        os.close(parent)
