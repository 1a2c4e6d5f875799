"""Every file below a local folder, in sorted order."""

import errno
import os
import stat
import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from prep.storage.long_paths import open_path

File = tuple[str, int, int]
"""Name, size and modification time."""

SPECIAL = -1
"""In place of the time of a pipe, a socket or a device, which must never be opened."""

_THREADS = 16
_SLOW_PARTS = 3
"""So many in a row must keep us waiting. One may only have had to wait for a CPU."""
_DEAD_END = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


class _Subfolder(NamedTuple):
    prefix: str
    above: tuple[tuple[int, int], ...]
    """The device and inode of each folder that leads to it."""
    pool: ThreadPoolExecutor | None


_Item = list[File] | _Subfolder


def walk(root: str, prefix: str) -> Iterator[File]:
    """Follows links, except back into a folder that is being walked. Any folder but lost+found must be readable."""
    return chain.from_iterable(_runs(root, prefix))


def _runs(root: str, prefix: str) -> Iterator[list[File]]:
    with ThreadPoolExecutor(_THREADS) as pool:
        yield from _expand(root, [_Subfolder(prefix, (), pool)])


def _expand(root: str, items: Iterable[_Item]) -> Iterator[list[File]]:
    """The items, with each subfolder replaced by its files. No depth of folders uses up the stack or descriptors."""
    pending = list(items)[::-1]
    while pending:
        if isinstance(item := pending.pop(), list):
            yield item
            continue
        try:
            pending += (yield from _visit(root, item))[::-1]
        except FileNotFoundError:  # It was removed just now.
            continue
        except OSError as error:
            if not (isinstance(error, PermissionError) and f"/{item.prefix}".endswith("/lost+found/")):
                if not os.path.isabs(str(error.filename)):
                    error.filename = f"{root}/{item.prefix}"
                raise


def _visit(root: str, subfolder: _Subfolder) -> Generator[list[File], None, list[_Item]]:
    """Return a folder's items, or if it is the first with many entries, yield all the files below it.

    That one shares its entries out, for as long as the disk or the network keeps us waiting. From memory, threads
    would only queue for the interpreter lock.
    """
    prefix, above, pool = subfolder
    folder = open_path(f"{root}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)
    try:
        here = os.fstat(folder)
        if (here.st_dev, here.st_ino) in above:
            return []
        above += ((here.st_dev, here.st_ino),)
        with os.scandir(folder) as entries:
            names = sorted([f"{entry.name}/" if _is_folder(entry) else entry.name for entry in entries])

        def items(names: list[str], pool: ThreadPoolExecutor | None = None) -> list[_Item]:
            files: list[File] = []
            found: list[_Item] = [files]
            for name in names:
                if name[-1] == "/":
                    found += _Subfolder(prefix + name, above, pool), (files := [])
                    continue
                try:
                    facts = os.stat(name, dir_fd=folder)
                except OSError as error:
                    if error.errno not in _DEAD_END:
                        error.filename = f"{root}/{prefix}{name}"
                        raise
                    with suppress(FileNotFoundError):  # It was removed just now.
                        os.lstat(name, dir_fd=folder)
                        files.append((prefix + name, 0, 0))  # A link to nothing is listed as empty, not lost.
                    continue
                if stat.S_ISREG(facts.st_mode):
                    files.append((prefix + name, facts.st_size, facts.st_mtime_ns))
                else:
                    files.append((prefix + name, 0, SPECIAL))
            return found

        if pool is None or len(names) < 2 * _THREADS:
            return items(names, pool)
        step = min(len(names) // (2 * _THREADS), 32)
        parts = [names[i : i + step] for i in range(0, len(names), step)][::-1]
        slow = 0
        while parts:
            start, used = time.perf_counter(), time.thread_time()
            runs = list(_expand(root, items(parts.pop())))
            slow = slow + 1 if time.thread_time() - used < (time.perf_counter() - start) / 3 else 0
            if slow >= _SLOW_PARTS:
                shared = [parts.pop() for _ in range(min(len(parts), 4 * _THREADS))]
                runs += chain.from_iterable(pool.map(lambda part: list(_expand(root, items(part))), shared))
            yield from runs
        return []
    finally:
        os.close(folder)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # It is taken for a file, and `os.stat` then meets the same error.
        return False
