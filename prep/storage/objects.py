"""A folder in an object store: S3, GCS or Azure Blob Storage."""

import io
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar

import xxhash
from obstore.exceptions import BaseError

from prep.storage.clouds import Cloud
from prep.storage.connection import LARGE_UPLOAD, Connection, Object, connect, timeouts
from prep.storage.folder import PAGE, Bytes, Entry, Refused, Span, chunk_spans, gone, listing_batch
from prep.storage.retry import first_done, retry

if TYPE_CHECKING:
    import pyarrow as pa


CONNECTIONS = 32
"""Requests that one reader has in flight. At S3's usual 30 ms each, that is about 1,000 a second."""

_AHEAD_BYTES = 64 << 20
_CHUNK_SPANS = 16
"""Handing a thread one small span at a time costs a third more CPU."""


_ODD_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")


def _is_plain(key: str) -> bool:
    """Whether obstore can name this key. It refuses some others, and takes `/a` and `a/` for `a`."""
    return not _ODD_KEY.search(key)


@dataclass(frozen=True)
class ObjectFolder:
    cloud: Cloud
    bucket: str
    prefix: str
    retry_timeout: float
    remote: ClassVar[bool] = True

    @property
    def uri(self) -> str:
        return f"{self.cloud.scheme}://{self.bucket}/{self.prefix}".rstrip("/")

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}" if self.prefix else name

    def _connect(self) -> Connection:
        return connect(self.cloud, self.bucket)

    def _send[T](
        self, connection: Connection, verb: str, name: str, by_obstore: Callable[[Any], T] | None, own: Callable[[], T]
    ) -> T:
        """Make a request by obstore if it can be, and else by the cloud's own client. Raises `FileNotFoundError`."""
        failed = False
        if by_obstore and connection.store:
            try:
                return by_obstore(connection.store)
            except BaseError:
                failed = True
        action = f"{verb} {self.uri}/{name}".rstrip("/")
        return retry(own, action, self.retry_timeout, self.cloud, connection, failed=failed)

    def stat(self, name: str) -> Entry | None:
        connection, key = self._connect(), self._key(name)

        def by_obstore(store: Any) -> Object:
            found = store.head(key)
            return Object(key, found["size"], found["e_tag"])

        if name:
            with suppress(FileNotFoundError):
                first = by_obstore if _is_plain(key) else None
                found = self._send(connection, "read", name, first, partial(connection.head, key))
                return Entry(found.size, _version(found.etag))
        return None

    def peek(self) -> list[str]:
        root, keys = self._key(""), None
        if (store := self._connect().store) and (not root or _is_plain(self.prefix)):
            with suppress(BaseError, FileNotFoundError):
                keys = [item["path"] for item in next(store.list(root, chunk_size=PAGE), ())]
        if keys is None:
            keys = [own.key for own in self._objects("", "", PAGE)]
        return sorted({name.split("/")[0] or "/" for key in keys if (name := key[len(root) :])})

    def listing(self, under: str = "") -> pa.Table:
        import pyarrow as pa

        from prep.storage.key_ranges import list_in_parallel

        if self._connect().lists_from_a_key:
            listing = pa.Table.from_batches(list_in_parallel(lambda after: self._pages(under, after, PAGE)[0]))
        else:
            listing = pa.Table.from_batches(self._pages(under, "", None)).sort_by("file")
        return _without_folder_markers(listing)

    def _pages(self, under: str, after: str, most: int | None) -> list[pa.RecordBatch]:
        """The rows of a listing after the file `after`: one page of at `most` so many, or all."""
        import pyarrow.compute as pc

        skip, offset, connection = len(self._key("")), after and self._key(after), self._connect()
        prefix = self._key(under and f"{under}/")
        # obstore would list `/a` as `a`. Such keys sort before "0".
        plain = _is_plain(prefix[:-1]) if prefix else offset >= "0"
        if connection.store and plain and (not offset or _is_plain(offset)):
            with suppress(BaseError, FileNotFoundError):
                found = connection.store.list(prefix, offset=offset or None, chunk_size=PAGE, return_arrow=True)
                pages = [listing_page(own, skip) for own in islice(found, 1 if most else None)]
                # Unless asked to escape keys, which obstore never does, MinIO replaces the characters that XML lacks.
                if not any(
                    pc.any(pc.match_substring(own["file"], "\N{REPLACEMENT CHARACTER}")).as_py() for own in pages
                ):
                    return pages or [listing_batch([], [], [])]
        objects = self._objects(under, offset, most)
        files, sizes = [own.key[skip:] for own in objects], [own.size for own in objects]
        return [listing_batch(files, sizes, [_version(own.etag) for own in objects])]

    def _objects(self, under: str, after: str, most: int | None) -> list[Object]:
        """By the cloud's own client. A store may need several replies to fill a page."""
        connection, prefix, token = self._connect(), self._key(under and f"{under}/"), None
        objects: list[Object] = []
        while most is None or len(objects) < most:
            try:
                page, token = self._send(
                    connection, "list", under, None, partial(connection.page, prefix, after, token)
                )
            except FileNotFoundError:
                raise gone(f"The bucket of {self.uri}", None) from None
            objects += page
            if not token:
                break
        return objects[:most]

    def read(self, name: str) -> Bytes:
        return self._get(self._connect(), name, None, None)

    def read_span(self, span: Span) -> Bytes:
        return self._read(self._connect(), span)

    def _read(self, connection: Connection, span: Span) -> Bytes:
        name, start, size, version = span
        return self._get(connection, name, (start, start + size), version) if size else b""

    def _get(self, connection: Connection, name: str, bounds: tuple[int, int] | None, version: int | None) -> Bytes:
        key = self._key(name)

        def check(etag: str | None) -> None:
            if version is not None and _version(etag) != version:
                raise FileNotFoundError

        def by_obstore(store: Any) -> Bytes:
            reply = store.get(key, options={"range": bounds} if bounds else None)
            check(reply.meta["e_tag"])
            return memoryview(reply.bytes())

        def own() -> Bytes:
            data, etag, is_range = connection.get(key, bounds)
            check(etag)
            if bounds and not is_range and bounds != (0, len(data)):
                raise Refused(f"Can't read {self.uri}/{name}: the store ignores Range. Use one that supports it.")
            return data

        try:
            return self._send(connection, "read", name, by_obstore if _is_plain(key) else None, own)
        except FileNotFoundError:
            raise gone(f"{self.uri}/{name}", version) from None

    def read_spans(self, spans: Sequence[Span]) -> Iterator[tuple[int, Bytes]]:
        connection, pool = self._connect(), ThreadPoolExecutor(CONNECTIONS)
        running: dict[Future[list[tuple[int, Bytes]]], int] = {}

        def fetch(chunk: range) -> list[tuple[int, Bytes]]:
            return [(i, self._read(connection, spans[i])) for i in chunk]

        def collect() -> Iterator[tuple[int, Bytes]]:
            for future in first_done(running):
                del running[future]
                yield from future.result()
                return  # One at a time, so that a new chunk is fetched for each that is used up.

        try:
            for chunk, size in chunk_spans(spans, min(_CHUNK_SPANS, max(1, len(spans) // (2 * CONNECTIONS)))):
                while running and (len(running) >= 2 * CONNECTIONS or sum(running.values()) + size > _AHEAD_BYTES):
                    yield from collect()
                running[pool.submit(fetch, chunk)] = size
            while running:
                yield from collect()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def open(self, name: str) -> BinaryIO:
        entry = self.stat(name)
        if entry is None:
            raise gone(f"{self.uri}/{name}", None)
        return io.BufferedReader(_File(self, name, entry), 1 << 16)

    def put(self, name: str, data: Bytes, *, replace: bool = True) -> bool:
        connection, key = self._connect(), self._key(name)
        large = memoryview(data).nbytes > LARGE_UPLOAD

        def by_obstore(store: Any) -> bool:
            """Its AlreadyExistsError settles nothing, since it stands for 409, which means "try again", too."""
            start, mode = time.monotonic(), "overwrite" if replace else "create"
            try:
                store.put(key, data, mode=mode, use_multipart=False, attributes=connection.attributes)
            finally:
                connection.slow_link |= large and time.monotonic() - start >= timeouts()[1]
            return True

        first = by_obstore if _is_plain(key) and not (large and connection.slow_link) else None
        try:
            return self._send(connection, "write", name, first, partial(connection.put, key, data, replace))
        except FileNotFoundError:
            raise gone(f"The bucket of {self.uri}", None) from None

    def copy(self, targets: Mapping[str, str]) -> None:
        def copy(name: str) -> None:
            own = partial((connection := self._connect()).copy, self._key(name), self._key(targets[name]))
            self._send(connection, "copy to", targets[name], None, own)

        _for_each(copy, targets)

    def delete(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            connection, key = self._connect(), self._key(name)
            first = (lambda store: store.delete(key)) if _is_plain(key) else None
            self._send(connection, "delete", name, first, partial(connection.delete, key))

        _for_each(remove, names)


def _for_each(request: Callable[[str], None], names: Iterable[str]) -> None:
    """Make the request for many files at once, and pass over those that don't exist."""
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        for future in [pool.submit(request, name) for name in names]:
            with suppress(FileNotFoundError):
                first_done([future]).pop().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _version(etag: str | None) -> int:
    return xxhash.xxh3_64_intdigest((etag or "").strip('"').encode()) >> 1


def listing_page(objects: Any, prefix_length: int) -> pa.RecordBatch:
    """A page of obstore's listing, as rows of ours."""
    import pyarrow as pa
    import pyarrow.compute as pc

    page = pa.record_batch(objects)
    versions = [_version(etag) for etag in page["e_tag"].to_pylist()]
    return listing_batch(pc.utf8_slice_codeunits(page["path"], prefix_length), page["size"], versions)


def _without_folder_markers(listing: pa.Table) -> pa.Table:
    """Consoles make a folder by putting an empty object named `folder/`, which obstore lists without its slash."""
    import pyarrow as pa
    import pyarrow.compute as pc

    batches, following = [], ""
    for batch in reversed(listing.to_batches()):
        if not batch.num_rows:
            continue
        files = batch["file"]
        if pc.min(batch["size"]).as_py() == 0:
            # A marker comes just before what its folder holds, which tells the folder `v1.0` from a file.
            successors = pa.concat_arrays([files[1:], pa.array([following], files.type)])
            empty = pc.equal(batch["size"], 0)
            named_as_file = pc.match_substring_regex(files, r"\.[^/]*$")
            keep = pc.or_(pc.invert(empty), named_as_file).to_numpy(zero_copy_only=False)
            doubtful = pc.indices_nonzero(pc.and_(empty, named_as_file))
            pairs = zip(files.take(doubtful).to_pylist(), successors.take(doubtful).to_pylist(), strict=True)
            keep[doubtful.to_numpy()] = [not successor.startswith(f"{file}/") for file, successor in pairs]
            batch = batch.filter(keep)
        following = files[0].as_py()
        batches.append(batch)
    return pa.Table.from_batches(batches[::-1], listing.schema)


class _File(io.RawIOBase):
    """One version of an object. Requests grow while it is read in order, so that streaming takes few of them."""

    def __init__(self, folder: ObjectFolder, name: str, entry: Entry) -> None:
        self._folder, self._name, self._entry = folder, name, entry
        self._position = self._start = 0
        self._held: Bytes = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._entry.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        skip = self._position - self._start
        if not 0 <= skip < len(self._held):
            in_order = 0 <= skip < len(self._held) + (1 << 20)
            size = max(len(buffer), min(4 * len(self._held), 16 << 20) if in_order else 0)
            size = max(0, min(size, self._entry.size - self._position))
            self._held = self._folder.read_span(Span(self._name, self._position, size, self._entry.version))
            self._start, skip = self._position, 0
        data = self._held[skip : skip + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
