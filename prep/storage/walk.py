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
    return chain.from_iterable(_runs(root, prefix))


def _runs(root: str, prefix: str) -> Iterator[list[File]]:
    with ThreadPoolExecutor(_THREADS) as pool:
        yield from _walk(root, prefix, frozenset(), pool)


def _walk(root: str, prefix: str, above: _Above, pool: ThreadPoolExecutor | None) -> Iterator[list[File]]:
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
            names = sorted([f"{entry.name}/" if _is_folder(entry) else entry.name for entry in entries])

        def visit(names: list[str], pool: ThreadPoolExecutor | None = None) -> Iterator[list[File]]:
            files: list[File] = []
            for name in names:
                if name[-1] == "/":
                    yield files
                    yield from _walk(root, prefix + name, above, pool)
                    files = []
                    continue
                try:
                    facts = os.stat(name, dir_fd=folder)
                    files.append((prefix + name, facts.st_size, facts.st_mtime_ns))
                except OSError:
                    if os.path.islink(f"{root}/{prefix}{name}"):
                        files.append((prefix + name, 0, 0))  # A link to nothing is listed as empty, not lost.
                    elif os.path.lexists(f"{root}/{prefix}{name}"):
                        raise
            yield files

        if pool is None or len(names) < 2 * _THREADS:
            yield from visit(names, pool)
            return
        step = min(len(names) // (2 * _THREADS), 32)
        parts = [names[i : i + step] for i in range(0, len(names), step)][::-1]
        while parts:
            start, used = time.perf_counter(), time.thread_time()
            runs = list(visit(parts.pop()))
            if time.thread_time() - used < (time.perf_counter() - start) / 3:
                shared = [parts.pop() for _ in range(min(len(parts), 4 * _THREADS))]
                runs += chain.from_iterable(pool.map(lambda part: list(visit(part)), shared))
            yield from runs
    finally:
        os.close(folder)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # Links that point at each other.
        return False
