"""InsightFace's verification sets, such as lfw.bin: a pickle of images two by two, and a flag for each pair."""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from prep.errors import PrepError
from prep.sources.formats.pickles import Inert, unpickled
from prep.sources.input import Input, files_in, named
from prep.sources.presets.pairs import as_pairs
from prep.sources.ranges import MAX_UNPACKED_BYTES
from prep.sources.samples import Samples
from prep.sources.source import IMAGE_FILES, Sample, ScanResult, Source
from prep.storage.folder import Folder, Span


def _images_and_flags(loaded: Any) -> tuple[list[bytes], list[bool]]:
    same: Any
    match loaded:
        case [[*files], Inert() as flags] if len(files) > 1 and not len(flags.content()) % (len(files) // 2):
            same = np.frombuffer(flags.content(), np.uint8).reshape(len(files) // 2, -1).any(axis=1).tolist()
        case [[*files], [*each]] if all(isinstance(flag, Inert | int | float) for flag in each):
            same = [any(flag.content()) if isinstance(flag, Inert) else bool(flag) for flag in each]
        case _:
            raise pickle.UnpicklingError("it holds something else")
    if not all(isinstance(file, Inert | bytes | bytearray) for file in files):
        raise pickle.UnpicklingError("its images are not bytes")
    return [file.content() if isinstance(file, Inert) else bytes(file) for file in files], same


def _load(folder: Folder, name: str, size: int, version: int) -> tuple[list[bytes], list[bool]]:
    place = f"{folder.uri}/{name}"
    if size > MAX_UNPACKED_BYTES:
        raise PrepError(
            f"{place} has {size:,} bytes, and a verification set may have {MAX_UNPACKED_BYTES:,}. Split it."
        )
    data = bytes(folder.read_span(Span(name, 0, size, version)))
    try:
        images, same = _images_and_flags(unpickled(data))
    except pickle.UnpicklingError as error:
        raise PrepError(f"{place} is not a verification set, which is a pickle of images and flags: {error}.") from None
    if len(images) != 2 * len(same):
        raise PrepError(f"{place} has {len(images):,} images for {len(same):,} pairs. Copy it again.")
    return images, same


def _claim(input: Input, files: pa.Table) -> pa.Table:
    return named(files, r"(?i)^[^/]*\.bin$")


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    """Several sets in one folder are splits, named as their files are."""
    sets = {}
    for i, file in enumerate(files_in(files)):
        images, same = _load(input.folder, *file)
        rows = np.arange(len(images))
        samples = Samples.packed(file, rows, list(map(len, images)), rows, file_size=np.full(len(rows), file.size))
        samples = replace(samples, blocks=pa.chunked_array([np.zeros(len(rows), np.int32)]))
        sets[file.name[:-4] if len(files) > 1 else ""] = as_pairs(samples, files.slice(i, 1), same)
    return sets


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    name, size, version = (c[0].as_py() for c in (samples.files, samples.details["file_size"], samples.versions))
    images, _ = _load(folder, name, size, version)
    for row, key in enumerate(samples.keys.to_pylist()):
        yield Sample(row, key, images[int(key.rpartition("#")[2])])


VERIFICATION = Source("bin", "InsightFace verification pairs", IMAGE_FILES, _claim, _scan, _read)
