"""A disk cache of bounded size, which every process of a user on one machine shares.

Entries are named by their content, so none is ever stale. They appear by rename and are read by mapping, so a
killed writer leaves no entry, and eviction takes nothing from a reader. Locks die with their process.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from filelock import BaseFileLock, FileLock

from prep.errors import PrepError
from prep.storage.folder import Bytes
from prep.storage.local import map_file

type Check = Callable[[Bytes], bool]
"""Whether some bytes are the right ones."""

_WAIT_SECONDS = 30
"""After this, whoever is fetching an entry is taken to be stuck, and a waiter fetches its own copy."""

_ENTRY = re.compile(r"[0-9a-f]+\.prep-group(\.part)?")
"""Nothing else is ever removed, since the folder may be one that holds the user's own files."""


@dataclass(frozen=True)
class Cache:
    folder: Path
    limit: int

    @classmethod
    def open(cls, folder: str | os.PathLike[str] | None = None, limit: int | None = None) -> Cache:
        """By default, at $PREP_CACHE_DIR or ~/.cache/prep, of $PREP_CACHE_GB or half the room on its disk."""
        base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        path = Path(folder or os.environ.get("PREP_CACHE_DIR") or base / "prep").expanduser()
        if limit == 0:
            return cls(path, 0)
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            with cls(path, 0)._ledger() as ledger:
                room = shutil.disk_usage(path).free + int.from_bytes(ledger.read())
        except OSError as error:
            raise PrepError(f"Can't use {path} as a cache: {error.strerror}. Set PREP_CACHE_DIR to another.") from None
        if limit is None:
            gigabytes = os.environ.get("PREP_CACHE_GB", "").strip()
            if gigabytes and not re.fullmatch(r"\d*\.?\d+", gigabytes):
                raise PrepError(f"PREP_CACHE_GB is {gigabytes!r}, but it must be a number, such as 40 or 0.5.")
            limit = int(float(gigabytes) * 1e9) if gigabytes else room // 2
        return cls(path, limit)

    def get(self, key: str, size: int, fetch: Callable[[], list[Bytes]], sound: Check) -> Bytes:
        """The entry, which `fetch` gives in parts unless another process has, or is about to. `key` is hexadecimal."""
        path, parts = self.folder / f"{key}.prep-group", None
        if size <= self.limit:
            with suppress(OSError):  # A full or vanished disk, or a stuck writer, costs speed and nothing else.
                if data := _read(path, sound):
                    return data
                with self._lock(key[-3:]):  # Entries share locks, so that the lock files stay few.
                    return _read(path, sound) or self._write(path, parts := fetch(), size)
        return b"".join(parts or fetch())

    def _lock(self, name: str) -> BaseFileLock:
        return FileLock(self.folder / "prep-cache-locks" / name, _WAIT_SECONDS, poll_interval=0.005)

    def _write(self, path: Path, parts: list[Bytes], size: int) -> Bytes:
        unfinished = path.with_name(f"{path.name}.part")
        try:
            with open(unfinished, "wb") as file:
                self._make_room(file, size)
                file.writelines(parts)
            data = map_file(unfinished)
            unfinished.rename(path)
            return data
        finally:
            unfinished.unlink(missing_ok=True)

    @contextmanager
    def _ledger(self) -> Iterator[BinaryIO]:
        """A locked file holding the bytes in use. It may say too many, and each eviction counts afresh."""
        with self._lock("ledger"), open(self.folder / "prep-cache-ledger", "r+b", 0, opener=_creating) as ledger:
            yield ledger

    def _make_room(self, file: BinaryIO, size: int) -> None:
        with self._ledger() as ledger:
            used = int.from_bytes(ledger.read())
            if not used or used + size > self.limit:
                used = self._evict(min(self.limit - size, self.limit * 9 // 10))
            os.pwrite(ledger.fileno(), (used + size).to_bytes(8), 0)
            file.truncate(size)

    def _evict(self, down_to: int) -> int:
        """Remove the entries that were used longest ago, and give the bytes that remain."""
        entries = []
        for name in filter(_ENTRY.fullmatch, os.listdir(self.folder)):
            for path in (self.folder / name, self.folder / name.removesuffix(".part")):
                with suppress(FileNotFoundError):
                    facts = path.stat()
                    entries.append((facts.st_mtime_ns, facts.st_size, path))
                    break
        used = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if used > down_to and size:
                path.unlink(missing_ok=True)
                finished = path.with_name(path.name.removesuffix(".part"))  # As it may have been meanwhile.
                finished.unlink(missing_ok=True)
                used -= size
        return used


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


def _read(path: Path, sound: Check) -> Bytes | None:
    with suppress(FileNotFoundError):
        if sound(data := map_file(path)):
            os.utime(path)
            return data
        path.unlink()
    return None
