"""InsightFace's verification sets, such as lfw.bin: a pickle of images two by two, and a flag for each pair."""

import io
import pickle
import pickletools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from prep.errors import PrepError
from prep.sources.input import Input, named
from prep.sources.pairs import as_pairs
from prep.sources.ranges import MAX_UNPACKED_BYTES, packed_samples
from prep.sources.source import Found, Sample, Source
from prep.storage.folder import Folder, Span


class _Inert:
    """Stands in for NumPy's array, dtype and scalar, and only keeps what the pickle gives it."""

    parts: tuple[Any, ...] = ()

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.parts = (*self.parts, *state)

    def content(self) -> bytes:
        """An array's bytes come last in its state, or first where pickle's protocol 5 passes them."""
        for part in self.parts[::-1]:
            if isinstance(part, bytes | bytearray):
                return bytes(part)
        raise pickle.UnpicklingError("an array has no content")


def _latin1(text: str = "", encoding: str = "") -> bytes:
    return text if isinstance(text, bytes) else text.encode("latin-1")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Each answer is a new lambda, because a pickle can set attributes on whatever it is given."""
        if module.partition(".")[0] == "numpy" and name in (
            "_reconstruct",
            "ndarray",
            "dtype",
            "scalar",
            "_frombuffer",
        ):
            return lambda *parts: _Inert(*parts)
        if (module, name) in (("_codecs", "encode"), ("__builtin__", "bytes"), ("__builtin__", "bytearray")):
            return lambda *parts: _latin1(*parts)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and nothing in it is allowed to run")


def _unpickled(data: bytes) -> Any:
    try:
        # The unpickler would set aside as much memory as a length or a memo index asks for.
        if any(op.name.endswith("PUT") and int(arg or 0) > len(data) for op, arg, _ in pickletools.genops(data)):
            raise pickle.UnpicklingError("its memo is out of range")
        return _Unpickler(io.BytesIO(data), encoding="bytes").load()
    except MemoryError:
        raise
    except Exception as error:  # Unpickling bad bytes can raise nearly anything.
        raise pickle.UnpicklingError(error) from None


def _images_and_flags(loaded: Any) -> tuple[list[bytes], list[bool]]:
    same: Any
    match loaded:
        case [[*files], _Inert() as flags] if len(files) > 1 and not len(flags.content()) % (len(files) // 2):
            same = np.frombuffer(flags.content(), np.uint8).reshape(len(files) // 2, -1).any(axis=1).tolist()
        case [[*files], [*each]] if all(isinstance(flag, _Inert | int | float) for flag in each):
            same = [any(flag.content()) if isinstance(flag, _Inert) else bool(flag) for flag in each]
        case _:
            raise pickle.UnpicklingError("it holds something else")
    if not all(isinstance(file, _Inert | bytes | bytearray) for file in files):
        raise pickle.UnpicklingError("its images are not bytes")
    return [file.content() if isinstance(file, _Inert) else bytes(file) for file in files], same


def _load(folder: Folder, name: str, size: int, version: int) -> tuple[list[bytes], list[bool]]:
    place = f"{folder.uri}/{name}"
    if size > MAX_UNPACKED_BYTES:
        raise PrepError(
            f"{place} has {size:,} bytes, and a verification set may have {MAX_UNPACKED_BYTES:,}. Split it."
        )
    data = bytes(folder.read_span(Span(name, 0, size, version)))
    try:
        images, same = _images_and_flags(_unpickled(data))
    except pickle.UnpicklingError as error:
        raise PrepError(f"{place} is not a verification set, which is a pickle of images and flags: {error}.") from None
    if len(images) != 2 * len(same):
        raise PrepError(f"{place} has {len(images):,} images for {len(same):,} pairs. Copy it again.")
    return images, same


def _claim(input: Input, files: pa.Table) -> pa.Table:
    return named(files, r"(?i)^[^/]*\.bin$")


def _scan(input: Input, files: pa.Table) -> dict[str, Found]:
    """Several sets in one folder are splits, named as their files are."""
    sets = {}
    for i, file in enumerate(files.to_pylist()):
        images, same = _load(input.folder, file["file"], file["size"], file["version"])
        each = {"block": np.zeros(len(images), np.int32), "whole": np.full(len(images), file["size"])}
        samples = packed_samples(file, np.arange(len(images)), list(map(len, images)), **each)
        sets[file["file"][:-4] if len(files) > 1 else ""] = as_pairs(samples, files.slice(i, 1), same)
    return sets


def _read(folder: Folder, samples: pa.Table) -> Iterator[Sample]:
    name, size, version = (samples[column][0].as_py() for column in ("file", "whole", "version"))
    images, _ = _load(folder, name, size, version)
    for row, number in enumerate(samples["offset"].to_pylist()):
        yield Sample(row, f"{name}#{number}", images[number])


VERIFICATION = Source("bin", "InsightFace verification pairs", _claim, _scan, _read)
