"""A folder in S3, or in any store that speaks its protocol."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, TypeVar

import xxhash
from obstore.exceptions import AlreadyExistsError
from obstore.store import S3Store

from prep.storage.folder import Bytes, Entry, Span, errands, gone, listing_batch, unheard
from prep.storage.s3_client import connect, persist

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

CONNECTIONS = 32
"""Requests that one reader has in flight. At S3's usual 30 ms each, that is about 1,000 a second."""

_AHEAD_BYTES = 64 << 20
_ERRAND_SPANS = 16
"""Handing a thread one small span at a time costs a third more CPU."""


@dataclass(frozen=True)
class S3Folder:
    bucket: str
    prefix: str
    patience: float
    remote: ClassVar[bool] = True

    @property
    def uri(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}" if self.prefix else name

    def _send(self, verb: str, name: str, request: Callable[[S3Store, str], T]) -> T:
        store, key = connect(self.bucket), self._key(name)
        return persist(lambda: request(store, key), verb, f"{self.uri}/{name}".rstrip("/"), self.patience)

    def stat(self, name: str) -> Entry | None:
        with suppress(FileNotFoundError):
            found = self._send("read", name, lambda store, key: store.head(key))
            return Entry(found["size"], _version(found["e_tag"]))
        return None

    def peek(self) -> list[str]:
        found = self._send("list", "", lambda store, key: next(store.list(key, chunk_size=1000), None)) or ()
        return sorted({item["path"][len(self._key("")) :].split("/")[0] for item in found} - {""})

    def listing(self, under: str = "", on_files: Callable[[int], None] = unheard) -> pa.Table:
        import pyarrow as pa

        from prep.storage.key_ranges import PAGE, list_in_parallel

        def page_after(after: str) -> pa.RecordBatch:
            offset = self._key(after) if after else None

            def request(store: S3Store, key: str) -> Any:
                return next(store.list(key, offset=offset, chunk_size=PAGE, return_arrow=True), None)

            return listing_page(self._send("list", under, request), len(self._key("")))

        return _without_folder_markers(pa.Table.from_batches(list_in_parallel(page_after, on_files=on_files)))

    def read(self, name: str) -> Bytes:
        try:
            return self._send("read", name, lambda store, key: memoryview(store.get(key).bytes()))
        except FileNotFoundError:
            raise gone(f"{self.uri}/{name}", None) from None

    def read_span(self, span: Span) -> Bytes:
        return self._read(connect(self.bucket), span)

    def _read(self, store: S3Store, span: Span) -> Bytes:
        name, start, size, version = span

        def request() -> Bytes:
            reply = store.get(self._key(name), options={"range": (start, start + size)})
            if version is not None and _version(reply.meta["e_tag"]) != version:
                raise FileNotFoundError
            return memoryview(reply.bytes())

        try:
            return persist(request, "read", f"{self.uri}/{name}", self.patience) if size else b""
        except FileNotFoundError:
            raise gone(f"{self.uri}/{name}", version) from None

    def read_spans(self, spans: Sequence[Span]) -> Iterator[tuple[int, Bytes]]:
        store, pool = connect(self.bucket), ThreadPoolExecutor(CONNECTIONS)
        running: dict[Future[list[tuple[int, Bytes]]], int] = {}

        def fetch(errand: range) -> list[tuple[int, Bytes]]:
            return [(i, self._read(store, spans[i])) for i in errand]

        def collect() -> Iterator[tuple[int, Bytes]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                yield from future.result()
                return  # One at a time, so that a new errand sets out for each that is used up.

        try:
            for errand, size in errands(spans, min(_ERRAND_SPANS, max(1, len(spans) // (2 * CONNECTIONS)))):
                while running and (len(running) >= 2 * CONNECTIONS or sum(running.values()) + size > _AHEAD_BYTES):
                    yield from collect()
                running[pool.submit(fetch, errand)] = size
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
        mode: Any = "overwrite" if replace else "create"
        try:
            self._send("write", name, lambda store, key: store.put(key, data, mode=mode, use_multipart=False))
        except AlreadyExistsError:
            return False
        except FileNotFoundError:
            raise gone(f"The bucket of {self.uri}", None) from None
        return True

    def delete(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            with suppress(FileNotFoundError):
                self._send("delete", name, lambda store, key: store.delete(key))

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(remove, names))


def _version(etag: str | None) -> int:
    return xxhash.xxh3_64_intdigest((etag or "").strip('"').encode()) >> 1


def listing_page(objects: Any, prefix_length: int) -> pa.RecordBatch:
    """A page of obstore's listing, or None for no page, as rows of ours."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if objects is None:
        return listing_batch([], [], [])
    page = pa.record_batch(objects)
    versions = [_version(etag) for etag in page["e_tag"].to_pylist()]
    return listing_batch(pc.utf8_slice_codeunits(page["path"], prefix_length), page["size"], versions)


def _without_folder_markers(listing: pa.Table) -> pa.Table:
    """Consoles make a folder by putting an empty object named `folder/`, which obstore lists without its slash."""
    import pyarrow as pa
    import pyarrow.compute as pc

    batches = []
    for batch in listing.to_batches():
        if batch.num_rows and pc.min(batch["size"]).as_py() == 0:
            named_as_file = pc.match_substring_regex(batch["file"], r"\.[^/]*$")
            batch = batch.filter(pc.or_(pc.greater(batch["size"], 0), named_as_file))
        batches.append(batch)
    return pa.Table.from_batches(batches, listing.schema)


class _File(io.RawIOBase):
    """One version of an object. Requests grow while it is read in order, so that streaming takes few of them."""

    def __init__(self, folder: S3Folder, name: str, entry: Entry) -> None:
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
