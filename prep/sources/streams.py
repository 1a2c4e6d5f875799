"""Container files that may be compressed, and so may have to be read front to back."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from prep.errors import PrepError, Reject
from prep.records import Record
from prep.sources.input import File, files_in
from prep.sources.ranges import MAX_UNPACKED_BYTES, read_ranges, too_large
from prep.sources.samples import Samples
from prep.sources.source import Sample
from prep.storage.folder import Bytes, Folder, check_version

_SIGNATURES = {b"\x1f\x8b\x08": ".gz", b"BZh91AY": ".bz2", b"\xfd7zXZ": ".xz", b"\x28\xb5\x2f\xfd": ".zst"}
_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}


def compression(folder: Folder, name: str) -> str:
    """Told by content: browsers unpack downloads and keep the name."""
    with folder.open(name) as file:
        head = file.read(8)
    head = head[:3] + b"9" + head[4:] if head.startswith(b"BZh") else head
    return next((suffix for signature, suffix in _SIGNATURES.items() if head.startswith(signature)), "")


@contextmanager
def unpacked(folder: Folder, name: str) -> Iterator[BinaryIO]:
    """The file's content. Seek only forward."""
    suffix = compression(folder, name)
    with folder.open(name) as file:
        try:
            yield io.BufferedReader(_UNPACKERS[suffix](file)) if suffix else file
        except EOFError:
            raise PrepError(f"{folder.uri}/{name} is cut off. Copy it again.") from None
        except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            raise PrepError(f"Can't read {folder.uri}/{name}, which may be damaged: {error}.") from None


def as_block(folder: Folder, file: File, samples: Samples) -> Samples:
    """One file's samples, which are one block if it is compressed."""
    if not compression(folder, file.name):
        return samples
    return replace(samples, blocks=pa.chunked_array([np.zeros(len(samples), np.int32)]))


def scan_each(folder: Folder, files: pa.Table, scan: Callable[[File], Samples]) -> Samples:
    """The samples of all the files. If any has blocks, every file is at least one."""
    rows = files_in(files)
    waits = folder.remote or any(re.search(r"(?i)\.(t?gz|bz2|xz)$", file.name) for file in rows)
    with ThreadPoolExecutor(16 if waits else 1) as pool:  # Otherwise threads would only queue for the interpreter.
        each = list(pool.map(scan, rows))
    if any(own.blocks is not None for own in each):
        first = 0
        for at, own in enumerate(each):
            blocks = first + (np.zeros(len(own), np.int64) if own.blocks is None else own.blocks.to_numpy())
            each[at], first = replace(own, blocks=pa.chunked_array([blocks])), int(blocks.max(initial=first)) + 1
    try:
        return Samples.concat(each)
    except pa.ArrowException as error:
        raise PrepError(f"The files in {folder.uri} don't hold the same kinds of value: {error}.") from None


def read_packed(folder: Folder, samples: Samples) -> Iterator[tuple[int, Bytes | Reject]]:
    """As `read_ranges`, for samples from `scan_each`. A compressed file is unpacked once, as far as is needed."""
    if samples.blocks is None or samples.offsets is None:
        yield from read_ranges(folder, samples)
        return
    places = zip(
        *(c.to_pylist() for c in (samples.files, samples.versions, samples.offsets, samples.sizes)), strict=True
    )
    for (name, version), own in groupby(enumerate(places), lambda item: item[1][:2]):
        with unpacked(folder, name) as stream:
            check_version(folder, name, version)
            last, data = (0, 0), b""
            for row, (_, _, offset, size) in own:
                if size <= MAX_UNPACKED_BYTES and (offset, size) != last:  # Links in a tar share their bytes.
                    if offset != sum(last):
                        stream.seek(offset)
                    last, data = (offset, size), stream.read(size)
                    if len(data) < size:
                        raise EOFError
                yield row, data if size <= MAX_UNPACKED_BYTES else too_large(size, MAX_UNPACKED_BYTES)


def read_parsed(folder: Folder, samples: Samples, parse: Callable[[int, Bytes], Record]) -> Iterator[Sample]:
    """What `parse` makes of each sample's row and bytes, or the `Reject` that it raises."""
    keys = samples.keys.to_pylist()
    for row, data in read_packed(folder, samples):
        try:
            sample = Sample(row, keys[row], data if isinstance(data, Reject) else parse(row, data))
        except Reject as reject:  # Its traceback would keep the bytes.
            sample = Sample(row, keys[row], Reject(reject.reason, reject.detail))
        yield sample
