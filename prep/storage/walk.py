"""Every file below a local folder, in sorted order."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

File = tuple[str, int, int]
"""Name, size and modification time."""

_THREADS = 16
_Above = frozenset[tuple[int, int]]


def walk(root: str, prefix: str) -> Iterator[File]:
    """Follows links, except back into a folder that is being walked."""
    with ThreadPoolExecutor(_THREADS) as pool:
        yield from _walk(root, prefix, frozenset(), pool)


def _walk(root: str, prefix: str, above: _Above, pool: ThreadPoolExecutor | None) -> Iterator[File]:
    """The first folder with many entries shares them out, for as long as the disk or the network keeps us waiting.

    From memory, threads would only queue for the interpreter lock.
    """
    folder = os.open(f"{root}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)
    try:
        here = os.fstat(folder)
        if (here.st_dev, here.st_ino) in above:
            return
        above |= {(here.st_dev, here.st_ino)}
        with os.scandir(folder) as entries:
            names = sorted(entry.name + "/" * _is_folder(entry) for entry in entries)

        def visit(names: list[str], pool: ThreadPoolExecutor | None = None) -> Iterator[File]:
            for name in names:
                if name[-1] == "/":
                    yield from _walk(root, prefix + name, above, pool)
                    continue
                try:
                    facts = os.stat(name, dir_fd=folder)
                    yield prefix + name, facts.st_size, facts.st_mtime_ns
                except OSError:
                    if os.path.islink(f"{root}/{prefix}{name}"):
                        yield prefix + name, 0, 0  # A link to nothing is listed as empty, not lost in silence.
                    elif os.path.lexists(f"{root}/{prefix}{name}"):
                        raise

        if pool is None or len(names) < 2 * _THREADS:
            yield from visit(names, pool)
            return
        step = min(len(names) // (2 * _THREADS), 32)
        parts = [names[i : i + step] for i in range(0, len(names), step)][::-1]
        while parts:
            start, used = time.perf_counter(), time.thread_time()
            files = list(visit(parts.pop()))
            if time.thread_time() - used < (time.perf_counter() - start) / 3:
                shared = [parts.pop() for _ in range(min(len(parts), 4 * _THREADS))]
                files += chain.from_iterable(pool.map(lambda part: list(visit(part)), shared))
            yield from files
    finally:
        os.close(folder)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # Links that point at each other.
        return False
