"""A folder in S3, or in any store that speaks its protocol."""

import io
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar

import xxhash
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from obstore.exceptions import BaseError
from obstore.store import S3Store

from prep.storage import s3_client
from prep.storage.folder import PAGE, Bytes, Entry, Refused, Span, chunk_spans, gone, listing_batch
from prep.storage.s3_client import Connection, connect, is_plain
from prep.storage.s3_retry import first_done, retry

if TYPE_CHECKING:
    import pyarrow as pa


CONNECTIONS = 32
"""Requests that one reader has in flight. At S3's usual 30 ms each, that is about 1,000 a second."""

_AHEAD_BYTES = 64 << 20
_CHUNK_SPANS = 16
"""Handing a thread one small span at a time costs a third more CPU."""


@dataclass(frozen=True)
class S3Folder:
    bucket: str
    prefix: str
    retry_timeout: float
    remote: ClassVar[bool] = True

    @property
    def uri(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}" if self.prefix else name

    def _send[T](
        self,
        verb: str,
        name: str,
        by_obstore: Callable[[S3Store], T] | None,
        by_botocore: Callable[[BaseClient], T],
        connection: Connection | None = None,
        upload: int | None = None,
    ) -> T:
        """Make a request in the first way if it can be, and else in the second. Raises `FileNotFoundError`."""
        connection, failed = connection or connect(self.bucket), False
        if by_obstore and connection.store:
            try:
                return by_obstore(connection.store)
            except BaseError:
                failed = True

        def request() -> T:
            connection.credentials()
            return by_botocore(connection.client(upload))

        action = f"{verb} {self.uri}/{name}".rstrip("/")
        return retry(request, action, self.retry_timeout, signed=connection.signed, failed=failed)

    def stat(self, name: str) -> Entry | None:
        key = self._key(name)

        def by_obstore(store: S3Store) -> Entry:
            found = store.head(key)
            return Entry(found["size"], _version(found["e_tag"]))

        def by_botocore(client: BaseClient) -> Entry:
            found = client.head_object(Bucket=self.bucket, Key=key)
            return Entry(found["ContentLength"], _version(found.get("ETag")))

        with suppress(FileNotFoundError):
            return self._send("read", name, by_obstore if is_plain(key) else None, by_botocore) if name else None
        return None

    def peek(self) -> list[str]:
        root = self._key("")

        def by_obstore(store: S3Store) -> list[str]:
            return [item["path"] for item in next(store.list(root, chunk_size=PAGE), ())]

        def by_botocore(client: BaseClient) -> list[str]:
            return [item["Key"] for item in self._objects(client, root, "")]

        keys = self._list("", by_obstore if not root or is_plain(self.prefix) else None, by_botocore)
        return sorted({name.split("/")[0] or "/" for key in keys if (name := key[len(root) :])})

    def listing(self, under: str = "") -> pa.Table:
        import pyarrow as pa

        from prep.storage.key_ranges import list_in_parallel

        pages = list_in_parallel(lambda after: self._page(under, after))
        return _without_folder_markers(pa.Table.from_batches(pages))

    def _page(self, under: str, after: str) -> pa.RecordBatch:
        """The next rows of a listing, after the file `after`."""
        import pyarrow.compute as pc

        skip, offset = len(self._key("")), after and self._key(after)
        prefix = self._key(under and f"{under}/")

        def by_obstore(store: S3Store) -> pa.RecordBatch:
            objects = next(store.list(prefix, offset=offset or None, chunk_size=PAGE, return_arrow=True), None)
            return listing_page(objects, skip)

        def by_botocore(client: BaseClient) -> pa.RecordBatch:
            found = self._objects(client, prefix, offset)
            versions = [_version(item.get("ETag")) for item in found]
            return listing_batch([item["Key"][skip:] for item in found], [item["Size"] for item in found], versions)

        # obstore would list `/a` as `a`. Such keys sort before "0".
        plain = is_plain(prefix[:-1]) if prefix else offset >= "0"
        page = self._list(under, by_obstore if plain and (not offset or is_plain(offset)) else None, by_botocore)
        # Unless asked to escape keys, which obstore never does, MinIO replaces the characters that XML lacks.
        if pc.any(pc.match_substring(page["file"], "\N{REPLACEMENT CHARACTER}")).as_py():
            return self._list(under, None, by_botocore)
        return page

    def _list[T](
        self, under: str, by_obstore: Callable[[S3Store], T] | None, by_botocore: Callable[[BaseClient], T]
    ) -> T:
        try:
            return self._send("list", under, by_obstore, by_botocore)
        except FileNotFoundError:
            raise gone(f"The bucket of {self.uri}", None) from None

    def _objects(self, client: BaseClient, prefix: str, after: str) -> list[dict[str, Any]]:
        """A page of objects from botocore. A store may need several replies to fill it."""
        start = {"StartAfter": after} if after else {}
        replies = client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix, **start)
        return list(islice((item for reply in replies for item in reply.get("Contents", ())), PAGE))

    def read(self, name: str) -> Bytes:
        return self._get(connect(self.bucket), name, None, None)

    def read_span(self, span: Span) -> Bytes:
        return self._read(connect(self.bucket), span)

    def _read(self, connection: Connection, span: Span) -> Bytes:
        name, start, size, version = span
        return self._get(connection, name, (start, start + size), version) if size else b""

    def _get(self, connection: Connection, name: str, bounds: tuple[int, int] | None, version: int | None) -> Bytes:
        key = self._key(name)

        def check(etag: str | None) -> None:
            if version is not None and _version(etag) != version:
                raise FileNotFoundError

        def by_obstore(store: S3Store) -> Bytes:
            reply = store.get(key, options={"range": bounds} if bounds else None)
            check(reply.meta["e_tag"])
            return memoryview(reply.bytes())

        def by_botocore(client: BaseClient) -> Bytes:
            part = {"Range": f"bytes={bounds[0]}-{bounds[1] - 1}"} if bounds else {}
            reply = client.get_object(Bucket=self.bucket, Key=key, **part)
            with closing(reply["Body"]) as body:
                check(reply.get("ETag"))
                if bounds and "ContentRange" not in reply and bounds != (0, reply.get("ContentLength")):
                    raise Refused(f"Can't read {self.uri}/{name}: the store ignores Range. Use one that supports it.")
                return memoryview(body.read())

        try:
            return self._send("read", name, by_obstore if is_plain(key) else None, by_botocore, connection)
        except FileNotFoundError:
            raise gone(f"{self.uri}/{name}", version) from None

    def read_spans(self, spans: Sequence[Span]) -> Iterator[tuple[int, Bytes]]:
        connection, pool = connect(self.bucket), ThreadPoolExecutor(CONNECTIONS)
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
        connection, key, size = connect(self.bucket), self._key(name), memoryview(data).nbytes
        large = size > s3_client.LARGE_UPLOAD

        def by_obstore(store: S3Store) -> bool:
            """Its AlreadyExistsError settles nothing, since it stands for 409, which means "try again", too."""
            start = time.monotonic()
            try:
                store.put(key, data, mode="overwrite" if replace else "create", use_multipart=False)
            finally:
                connection.slow_link |= large and time.monotonic() - start >= s3_client.STALL
            return True

        def by_botocore(client: BaseClient) -> bool:
            condition = {} if replace else {"IfNoneMatch": "*"}
            try:
                client.put_object(Bucket=self.bucket, Key=key, Body=io.BytesIO(data), **condition)
            except ClientError as error:
                if replace or error.response["ResponseMetadata"]["HTTPStatusCode"] != 412:
                    raise
                return False
            return True

        usual = is_plain(key) and not (large and connection.slow_link)
        try:
            return self._send("write", name, by_obstore if usual else None, by_botocore, connection, upload=size)
        except FileNotFoundError:
            raise gone(f"The bucket of {self.uri}", None) from None

    def copy(self, targets: Mapping[str, str]) -> None:
        def copy(name: str) -> None:
            source, target = {"Bucket": self.bucket, "Key": self._key(name)}, self._key(targets[name])
            self._send(
                "write",
                targets[name],
                None,
                lambda client: client.copy_object(Bucket=self.bucket, Key=target, CopySource=source),
                upload=s3_client.LARGE_UPLOAD + 1,  # The store may be silent for as long as it copies.
            )

        _for_each(copy, targets)

    def delete(self, names: Iterable[str]) -> None:
        def remove(name: str) -> None:
            key = self._key(name)
            by_obstore = (lambda store: store.delete(key)) if is_plain(key) else None
            self._send("delete", name, by_obstore, lambda client: client.delete_object(Bucket=self.bucket, Key=key))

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
