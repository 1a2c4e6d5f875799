"""Work folders, under `_prep/work/`: what a job needs to resume, and removes when it commits.

Each is named for the version that its job means to publish, so one whose number is taken belongs to no job.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import pyarrow as pa

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import checksum, to_json
from prep.sources.samples import Samples
from prep.storage import open_folder
from prep.storage.folder import Bytes, Folder, Missing, Span

CLAIM = "claim.json"
"""The ids of the plans whose files the job is writing. It is written before them, and removed last."""

_FILE_BYTES = 16 << 20


def work_folder(root: Folder, version: int, *key: object) -> Folder:
    """Jobs with the same `key` make the same files, and may use each other's."""
    return open_folder(f"{root.uri}/{names.WORK}/{version:05}-{checksum(to_json(key))}")


def version_of(work_file: str) -> int:
    """From its name in the output."""
    number = work_file.removeprefix(f"{names.WORK}/").partition("-")[0]
    return int(number) if number.isdecimal() else 0


def claim(work: Folder, plans: Sequence[str] = ()) -> None:
    claimed = read_one(work, CLAIM, list[str])
    if claimed is None or not set(plans) <= set(claimed):
        work.put(CLAIM, to_json(sorted({*(claimed or ()), *plans})))


def read_all[T](folder: Folder, sizes: Mapping[str, int], files: Sequence[str], kind: type[T]) -> Iterator[T]:
    """Those of the JSON files that are listed in `sizes`. A receipt that can't be read is as good as none."""
    for _, data in folder.read_spans([Span(name, 0, sizes[name]) for name in files if name in sizes]):
        with suppress(msgspec.DecodeError):
            yield msgspec.json.decode(data, type=kind)


def read_one[T](folder: Folder, name: str, kind: type[T]) -> T | None:
    with suppress(Missing, msgspec.DecodeError):
        return msgspec.json.decode(folder.read(name), type=kind)
    return None


def table_bytes(table: pa.Table) -> Bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue()).cast("B")


def table_from(data: Bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


class ListedAt(NamedTuple):
    """Where a list of samples is."""

    file: str
    offset: int
    size: int
    checksum: str

    def load(self, work: Folder) -> Samples:
        """Nothing else of the file is read."""
        try:
            data = work.read_span(Span(self.file, self.offset, self.size))
        except Missing:
            data = b""
        if checksum(data) != self.checksum:
            raise PrepError(f"{work.uri}/{self.file} is missing or damaged. Run `prep clean`, and then the job again.")
        return Samples.from_arrow(table_from(data))


class Lists:
    """Stores many lists of samples in a few files. They can be loaded after `flush`."""

    def __init__(self, work: Folder, stem: str) -> None:
        self._work, self._stem, self._number, self._held = work, stem, 0, bytearray()

    def add(self, samples: Samples) -> ListedAt:
        if len(self._held) > _FILE_BYTES:
            self.flush()
        data, offset = table_bytes(samples.to_arrow()), len(self._held)
        self._held += data
        return ListedAt(f"{self._stem}-{self._number:05}.bin", offset, len(data), checksum(data))

    def flush(self) -> None:
        self._work.put(f"{self._stem}-{self._number:05}.bin", memoryview(self._held))
        self._number, self._held = self._number + 1, bytearray()
