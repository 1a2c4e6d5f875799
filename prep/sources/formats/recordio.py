"""MXNet RecordIO, as `im2rec` and InsightFace write it: NAME.rec, with offsets in NAME.idx."""

import math
import struct
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from prep.errors import PrepError, Reject
from prep.fields import LABEL, Number
from prep.ops.stored_values import Numbers
from prep.sources.containers import each_split
from prep.sources.input import File, Input, named
from prep.sources.ranges import read_ranges
from prep.sources.samples import Contents, Samples
from prep.sources.source import IMAGE_FILES, Sample, ScanResult, Source
from prep.sources.streams import scan_each
from prep.sources.text import open_text
from prep.storage.folder import Bytes, Folder

MAGIC = 0xCED7230A
_FRAME = struct.Struct("<II")
_HEADER = struct.Struct("<IfQQ")
_LENGTH = (1 << 29) - 1
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)

_PROBES = 32
_SMALL = 128
"""Records up to this size are read while planning, to leave out metadata. Glint360K's are 40 bytes."""


def _claim(input: Input, files: pa.Table) -> pa.Table:
    return named(files, r"(?i)\.rec$")


def _index(input: Input, name: str) -> pa.Table:
    """A listing of the file's index, if it has one."""
    return input.once(("index", name), lambda: input.stat(f"{name[:-3]}idx") or input.stat(f"{name[:-3]}IDX"))


def _indexes(input: Input, files: pa.Table) -> pa.Table:
    return pa.concat_tables([files[:0], *(_index(input, name) for name in files["file"].to_pylist())])


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    def scan(files: pa.Table) -> ScanResult:
        samples = scan_each(input.folder, files, lambda file: input.contents_of(file, _records).samples)
        return ScanResult(samples, pa.concat_tables([files, _indexes(input, files)]), (LABEL,))

    splits = each_split(input, files, scan)
    if input.schema:
        quantities = any(type(input.schema.label(split)) is Number for split in input.schema.columns)
    else:
        quantities = any(_has_quantities(input.folder, result.samples) for result in splits.values())
    if not quantities:
        return splits
    return {
        split: replace(result, samples=_as_quantities(result.samples), columns=(Number(LABEL.name, "float64"),))
        for split, result in splits.items()
    }


def _as_quantities(samples: Samples) -> Samples:
    return replace(samples, details={**samples.details, "quantity": pa.chunked_array([np.ones(len(samples), np.int8)])})


def _has_quantities(folder: Folder, samples: Samples) -> bool:
    """Whether a fair share of some records have labels with fractions. A stray one among classes is a reject."""
    if LABEL.name in samples.passthrough or not len(samples):
        return False
    rows = np.unique(np.linspace(0, len(samples) - 1, _PROBES, dtype=int)).tolist()
    some = _as_quantities(Samples.concat(samples.slice(row, 1) for row in rows))
    fractions = 0
    with suppress(PrepError):  # A wrong index is for the workers to report.
        fractions = sum(not float(sample.label or 0).is_integer() for sample in _read(folder, some))
    return 4 * fractions >= len(rows) and fractions > (len(rows) > 2)


def _records(input: Input, file: File) -> Contents:
    folder, index = input.folder, _index(input, file.name)["file"].to_pylist()
    uri, size = f"{folder.uri}/{file.name}", file.size
    with folder.open(file.name) as stream:
        if index:
            keys, offsets = _read_index(input, index[0])
            _check_index(stream, uri, f"{folder.uri}/{index[0]}", offsets, size)
        else:
            keys, offsets = _rebuild_index(stream, uri, size)
    sizes = np.diff(offsets, append=size)
    small = np.flatnonzero(sizes <= _SMALL)
    keep = np.ones(len(keys), bool)
    for sample in _read(folder, Samples.packed(file, offsets[small], sizes[small], keys[small])):
        keep[small[sample.row]] = not (isinstance(sample.data, Reject) and sample.data.reason == "empty")
    keys, offsets = keys[keep], offsets[keep]
    return Contents(Samples.packed(file, offsets, sizes[keep], keys), {})


def _read_index(input: Input, name: str) -> tuple[Numbers, Numbers]:
    """Keys and offsets, by offset."""
    try:
        with open_text(input, name) as text:
            keys, offsets = np.loadtxt(text, np.int64, ndmin=2).T
    except ValueError as error:
        raise PrepError(
            f"{input.folder.uri}/{name} is not lines of a key, a tab and an offset ({str(error).rstrip('.')}). "
            "Copy it again, or remove it to have it rebuilt."
        ) from None
    order = np.argsort(offsets, kind="stable")
    return keys[order], offsets[order]


def _check_index(stream: BinaryIO, uri: str, index: str, offsets: Numbers, size: int) -> None:
    """Try a few records and the last, so that a wrong pair of files fails now. Workers check all the others."""
    inside = int(np.searchsorted(offsets, size))
    if offsets[0] != 0 or not np.diff(offsets).all():
        raise _mismatch(uri, index, "its offsets repeat, or don't start at 0")
    for i in np.unique(np.linspace(0, inside - 1, min(inside, 8), dtype=int)).tolist():
        end = _end_of_record(stream, int(offsets[i]))
        if end is not None and end > size:
            raise _cut_off(uri, size)
        if end != (offsets[i + 1] if i + 1 < len(offsets) else size):
            raise _mismatch(uri, index, f"the record listed at byte {offsets[i]:,} is not there, or ends elsewhere")
    if inside < len(offsets):
        raise _cut_off(uri, size)


def _rebuild_index(stream: BinaryIO, uri: str, size: int) -> tuple[Numbers, Numbers]:
    """Walk the records. Writers put each key in its header's id; where ids repeat, records are numbered instead."""
    ids, offsets, at = array("Q"), array("q"), 0
    while at < size:
        stream.seek(at)
        head = stream.read(_FRAME.size + _HEADER.size)
        end = _end_of_record(stream, at)
        if end is None:
            raise PrepError(f"{uri} is damaged, or is not RecordIO: no record starts at byte {at:,}.")
        if end > size:
            raise _cut_off(uri, size)
        ids.append(int.from_bytes(head[16:24], "little"))
        offsets.append(at)
        at = end
    keys = np.frombuffer(ids, np.int64)
    return keys if np.diff(np.sort(keys)).all() else np.arange(len(keys)), np.frombuffer(offsets, np.int64)


def _end_of_record(stream: BinaryIO, at: int) -> int | None:
    """Where the record at this byte ends, which is past the end of a file that is cut off. None if none is here."""
    while True:
        stream.seek(at)
        frame = stream.read(_FRAME.size)
        if len(frame) < _FRAME.size:
            return at + _FRAME.size
        magic, word = _FRAME.unpack(frame)
        if magic != MAGIC:
            return None
        at += _FRAME.size + ((word & _LENGTH) + 3 & ~3)
        if word >> 29 in (_WHOLE, _LAST):
            return at


def _content(record: Bytes) -> Bytes | None:
    """What one record holds, or None if these bytes are not exactly one record.

    The writer cuts a record wherever its content has the magic number, and leaves that out.
    """
    pieces: list[Bytes] = []
    at = 0
    while at + _FRAME.size <= len(record):
        magic, word = _FRAME.unpack_from(record, at)
        kind, start = word >> 29, at + _FRAME.size
        at = start + ((word & _LENGTH) + 3 & ~3)
        if magic != MAGIC or kind not in ((_MIDDLE, _LAST) if pieces else (_WHOLE, _FIRST)):
            return None
        pieces.append(record[start : start + (word & _LENGTH)])
        if kind in (_WHOLE, _LAST):
            whole = pieces[0] if kind == _WHOLE else MAGIC.to_bytes(4, "little").join(pieces)
            return whole if at == len(record) else None
    return None


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    keys = samples.keys.to_pylist()
    for row, record in read_ranges(folder, samples):
        content = None if isinstance(record, Reject) else _content(record)
        if content is None:
            assert samples.offsets is not None
            (uri, _, number), at = f"{folder.uri}/{keys[row]}".rpartition("#"), samples.offsets[row].as_py()
            raise _mismatch(uri, f"{uri[:-3]}idx", f"record {number} is not at byte {at:,}, or ends elsewhere")
        yield Sample(row, keys[row], *_unpack(content, "quantity" in samples.details))


def _unpack(content: Bytes, quantity: bool) -> tuple[Bytes | Reject, float]:
    """The image and its own first label. The ranges in metadata records are float32, and so not to be trusted."""
    flag, label = _HEADER.unpack_from(content)[:2] if len(content) >= _HEADER.size else (0, 0)
    start = _HEADER.size + 4 * flag
    if start >= len(content):
        return Reject("empty") if start == len(content) else Reject("damaged", "it is shorter than its header"), 0
    if flag:
        (label,) = struct.unpack_from("<f", content, _HEADER.size)
    if quantity and math.isfinite(label):
        return content[start:], label
    if not (label.is_integer() and abs(label) < 2**31):
        return Reject("label is not a class number", str(label)), 0
    return content[start:], int(label)


def _cut_off(uri: str, size: int) -> PrepError:
    return PrepError(f"{uri} is cut off: it ends at byte {size:,}, before its last record does. Copy it again.")


def _mismatch(uri: str, index: str, finding: str) -> PrepError:
    return PrepError(
        f"{index} does not match {uri}: {finding}. Copy both again, or remove the .idx to have it rebuilt."
    )


RECORDIO = Source(
    "recordio",
    "RecordIO",
    IMAGE_FILES,
    _claim,
    _scan,
    _read,
    list_file=_records,
    files_stand_alone=True,
    beside=_indexes,
)
