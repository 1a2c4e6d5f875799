"""A folder on a disk of this machine, or on a shared file system."""

import os
import stat
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse, islice
from pathlib import PurePath
from typing import TYPE_CHECKING, BinaryIO, ClassVar

from prep.errors import PrepError
from prep.storage.folder import Bytes, Entry, Span, chunk_spans, gone, listing_batch
from prep.storage.long_paths import open_path, stat_path
from prep.storage.walk import walk

if TYPE_CHECKING:
    import pyarrow as pa

_AHEAD = 24
"""Spans that the operating system is asked to fetch before they are needed."""

_TRIES = 20

_READ = os.O_RDONLY | os.O_NONBLOCK
"""Opening a pipe would otherwise wait for a writer. It makes no difference to a file."""


@dataclass(frozen=True)
class LocalFolder:
    uri: str
    remote: ClassVar[bool] = False

    def stat(self, name: str) -> Entry | None:
        try:  # A reader may call this for 100,000 files, and context managers would double the time.
            found = stat_path(f"{self.uri}/{name}")
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError as error:
            raise self._failure("read", name, error) from None
        return Entry(found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None

    def peek(self) -> list[str]:
        with self._explained("list", ""), suppress(FileNotFoundError), os.scandir(self.uri) as entries:
            return [entry.name for entry in islice(filterfalse(_is_special, entries), 1000)]
        return []

    def listing(self, under: str = "") -> pa.Table:
        import pyarrow as pa

        batches = [listing_batch([], [], [])]
        if os.path.isdir(f"{self.uri}/{under}"):
            with self._explained("list", under):
                files = walk(self.uri, f"{under}/" if under else "")
                while batch := list(islice(files, 1 << 14)):
                    try:
                        batches.append(listing_batch(*zip(*batch, strict=True)))
                    except UnicodeEncodeError as error:
                        raise PrepError(f"The name {error.object!r} in {self.uri} is not UTF-8. Rename it.") from None
        return pa.Table.from_batches(batches)

    def read(self, name: str) -> Bytes:
        with self._explained("read", name), self.open(name) as file:
            return file.read()

    def read_span(self, span: Span) -> Bytes:
        ((_, data),) = self.read_spans([span])
        return data

    def read_spans(self, spans: Sequence[Span]) -> Iterator[tuple[int, Bytes]]:
        """Many at a time: the kernel's code then stays in the CPU's cache, which a decoder would clear."""
        opened: deque[int] = deque()
        advise = getattr(os, "posix_fadvise", None)
        name, version = "", None
        try:
            for chunk, _ in chunk_spans(spans, _AHEAD):
                for name, start, size, version in spans[chunk.start + len(opened) : chunk.stop + _AHEAD]:  # noqa: B007
                    opened.append(open_path(f"{self.uri}/{name}", _READ) if size else -1)
                    if advise and size:
                        advise(opened[-1], start, size, os.POSIX_FADV_WILLNEED)
                read = []
                for name, start, size, version in spans[chunk.start : chunk.stop]:  # noqa: B007
                    read.append(data := os.pread(opened[0], size, start) if size else b"")
                    if size:
                        if version is not None and (len(data) < size or os.fstat(opened[0]).st_mtime_ns != version):
                            raise FileNotFoundError
                        os.close(opened[0])
                    opened.popleft()
                yield from zip(chunk, read, strict=True)
        except FileNotFoundError:
            raise gone(f"{self.uri}/{name}", version) from None
        except OSError as error:
            raise self._failure("read", name, error) from None
        finally:
            for descriptor in opened:
                if descriptor >= 0:
                    os.close(descriptor)

    def open(self, name: str) -> BinaryIO:
        with self._explained("read", name), suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISREG(stat_path(path := f"{self.uri}/{name}").st_mode):
                raise PrepError(f"Can't read {path}: it is not a regular file. Move it away.")
            return open(path, "rb", opener=open_path)
        raise gone(f"{self.uri}/{name}", None)

    def put(self, name: str, data: Bytes, *, replace: bool = True) -> bool:
        def write(temporary: str) -> None:
            with open(temporary, "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())

        return self._publish(name, write, replace, lambda: True)

    def copy(self, targets: Mapping[str, str]) -> None:
        for name, target in targets.items():
            path = f"{self.uri}/{name}"
            self._publish(target, partial(os.link, path), True, partial(os.path.exists, path))

    def _publish(self, name: str, make: Callable[[str], None], replace: bool, possible: Callable[[], bool]) -> bool:
        """`make` creates a temporary file, which then gets the name."""
        path = f"{self.uri}/{name}"
        parent = os.path.dirname(path)
        with self._explained("write", name):
            for tries_left in reversed(range(_TRIES)):
                if not possible():
                    break
                temporary = f"{parent}/.prep-{uuid.uuid4().hex}.tmp"
                try:
                    os.makedirs(parent, exist_ok=True)
                    make(temporary)
                    with suppress(FileExistsError):
                        (os.replace if replace else os.link)(temporary, path)
                        return True
                    return False
                except FileNotFoundError, FileExistsError:  # Another job has swept the file or its empty folder away.
                    if not tries_left:
                        raise
                finally:
                    with suppress(FileNotFoundError, NotADirectoryError):
                        os.unlink(temporary)
        return False

    def delete(self, names: Iterable[str]) -> None:
        """Subfolders that this leaves empty go too, as they do in a bucket."""
        folders: set[PurePath] = set()
        for name in names:
            with self._explained("delete", name), suppress(FileNotFoundError):
                os.unlink(f"{self.uri}/{name}")
            if (parent := PurePath(name).parent) not in folders:
                folders.update(PurePath(parent, "file").parents[:-1])
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):
                os.rmdir(f"{self.uri}/{folder}")

    @contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(verb, name, error) from None

    def _failure(self, verb: str, name: str, error: OSError) -> PrepError:
        place = error.filename if verb == "list" and error.filename else os.path.join(self.uri, name)
        hidden = verb == "list" and isinstance(error, PermissionError)
        remedy = " Make it readable, or move it away." if hidden else ""
        return PrepError(f"Can't {verb} {os.path.normpath(place)}: {error.strerror}.{remedy}")


def _is_special(entry: os.DirEntry[str]) -> bool:
    """Whether it is a pipe, a socket or a device, and so holds nothing."""
    return not (entry.is_symlink() or entry.is_file() or entry.is_dir())


def map_file(path: str | os.PathLike[str]) -> memoryview:
    """A file's bytes, mapped for as long as anything views them. Unlike `mmap`, it holds no descriptor open."""
    import pyarrow as pa

    with pa.memory_map(os.fspath(path)) as file:
        return memoryview(file.read_buffer()).cast("B")


def read_ahead(path: str, start: int, size: int) -> None:
    """Ask the operating system to bring these bytes into memory."""
    if hasattr(os, "posix_fadvise"):
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), start, size, os.POSIX_FADV_WILLNEED)
