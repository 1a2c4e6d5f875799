"""IDX files, plain or gzipped: MNIST and its kin."""

import math
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep.errors import PrepError, Reject
from prep.fields import LABEL
from prep.records import Content
from prep.sources.containers import each_split
from prep.sources.input import File, Input, named
from prep.sources.ranges import MAX_UNPACKED_BYTES
from prep.sources.samples import Samples
from prep.sources.source import Sample, ScanResult, Source
from prep.sources.streams import as_block, compression, read_packed, scan_each, unpacked
from prep.storage.folder import Folder

_IMAGES = r"(?i)(images)?[-._]?idx[34][-._]ubyte(\.gz)?$"
_LABELS = r"(?i)(labels)?[-._]?idx[12][-._](ubyte|int)(\.gz)?$"
_TYPES = {0x08: "u1", 0x0B: ">i2", 0x0C: ">i4"}
MAX_IMAGES = 10_000_000
"""In one file, since the driver holds a row for each. The largest of MNIST's kin has 8.1 million."""


def _set_name(file: str, pattern: str) -> str:
    """Kaggle keeps each file in a folder of its own name."""
    folder, _, name = re.sub(r"(?i)[^/]*idx\d[-._](ubyte|int)/", "", file).rpartition("/")
    return f"{folder}/{re.sub(pattern, '', name).lower()}"


def _by_set(files: pa.Table, pattern: str) -> dict[str, int]:
    """The row of one file for each set. torchvision keeps each both packed and unpacked."""
    return {_set_name(file, pattern): row for row, file in reversed(list(enumerate(files["file"].to_pylist())))}


def _claim(input: Input, files: pa.Table) -> pa.Table:
    images = named(files, _IMAGES)
    return images.take(pa.array(sorted(_by_set(images, _IMAGES).values()), pa.int64()))


def _header(stream: BinaryIO, place: str) -> tuple[str, tuple[int, ...]]:
    head = stream.read(4)
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _TYPES or not 1 <= head[3] <= 4:
        raise PrepError(f"{place} is not an IDX file of whole numbers: it begins {head!r}.")
    if len(sides := stream.read(4 * head[3])) < 4 * head[3]:
        raise EOFError
    return _TYPES[head[2]], struct.unpack(f">{head[3]}I", sides)


def _check_count(count: int, place: str) -> None:
    if count > MAX_IMAGES:
        raise PrepError(f"{place} says that it holds {count:,} items, where the limit is {MAX_IMAGES:,}. Split it.")


def _labels(folder: Folder, name: str) -> NDArray[np.int64]:
    """QMNIST's have more columns, after the class."""
    with unpacked(folder, name) as stream:
        dtype, shape = _header(stream, f"{folder.uri}/{name}")
        _check_count(shape[0], f"{folder.uri}/{name}")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if len(data := stream.read(min(size, MAX_UNPACKED_BYTES))) < size or stream.read(1):
            raise EOFError
    return np.frombuffer(data, dtype)[:: max(1, math.prod(shape[1:]))].astype(np.int64)


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    labels = named(input.stat(*sorted(input.folder.peek())) if input.file else input.others, _LABELS)
    label_rows, used = _by_set(labels, _LABELS), []

    def images(file: File) -> Samples:
        place = f"{input.folder.uri}/{file.name}"
        with unpacked(input.folder, file.name) as stream:
            dtype, (count, *shape) = _header(stream, place)
            start, size = 8 + 4 * len(shape), math.prod(shape)
            if dtype != "u1" or len(shape) < 2 or shape[2:] not in ([], [1], [3]) or not size:
                raise PrepError(f"{place} holds {np.dtype(dtype).name} arrays of shape {tuple(shape)}, not images.")
            if start + count * size > file.size * (1100 if compression(input.folder, file.name) else 1):
                raise EOFError
        _check_count(count, place)
        rows, sides = np.arange(count), {"height": np.full(count, shape[0]), "width": np.full(count, shape[1])}
        samples = Samples.packed(file, start + size * rows, np.full(count, size), rows, **sides)
        samples = as_block(input.folder, file, samples)
        if (row := label_rows.get(_set_name(file.name, _IMAGES))) is None:
            return samples
        if len(values := _labels(input.folder, labels["file"][row].as_py())) != count:
            raise PrepError(f"{place} holds {count:,} images, but {labels['file'][row]} {len(values):,} labels.")
        used.append(row)
        return samples.with_passthrough(LABEL.name, values)

    def scan(own: pa.Table) -> ScanResult:
        used.clear()
        samples = scan_each(input.folder, own, images)
        if 0 < len(used) < len(own):
            raise PrepError(f"Only some of the image files in {input.uri} have a labels file beside them.")
        inputs = pa.concat_tables([own, labels.take(pa.array(sorted(used), pa.int64()))])
        return ScanResult(samples, inputs, (LABEL,) if used else (), ordered=True)

    return each_split(input, files, scan)


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    keys, heights, widths = (c.to_pylist() for c in (samples.keys, samples.details["height"], samples.details["width"]))
    for row, data in read_packed(folder, samples):
        pixels = (
            data if isinstance(data, Reject) else np.frombuffer(data, np.uint8).reshape(heights[row], widths[row], -1)
        )
        yield Sample(row, keys[row], pixels)


IDX = Source("idx", "IDX", (Content.PICTURE,), _claim, _scan, _read)
