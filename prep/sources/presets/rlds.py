"""RLDS, as TensorFlow Datasets writes it: one `Example` for each episode, which `features.json` describes."""

import json
import math
import posixpath
import re
import zlib
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep.errors import PrepError, Reject
from prep.ops.decode_depth import decode_depth
from prep.records import NOT_NUMBERS, Content, Episode, PerEpisode, Streamed
from prep.sources.containers import each_split
from prep.sources.formats import tf_example
from prep.sources.formats.tfrecord import claim_records
from prep.sources.input import File, Input
from prep.sources.samples import Contents, Samples
from prep.sources.source import Sample, ScanResult, Source
from prep.sources.streams import as_block, read_parsed, scan_each
from prep.storage.folder import Bytes, Folder

_STEPS = "steps/"


@dataclass(frozen=True)
class _Leaf:
    """One feature, as an `Example` has it."""

    kind: str
    """tensor, image, text, or whatever else the file calls it."""
    sequences: int
    """How many it lies in. The steps are one."""
    dtype: str = ""
    shape: tuple[int, ...] = ()
    encoding: str = "none"


def _leaves(feature: dict[str, Any], name: str = "", sequences: int = 0) -> Iterator[tuple[str, _Leaf]]:
    if "featuresDict" in feature:
        for key, inner in sorted(feature["featuresDict"]["features"].items()):
            yield from _leaves(inner, f"{name}/{key}".lstrip("/"), sequences)
    elif "sequence" in feature:
        yield from _leaves(feature["sequence"]["feature"], name, sequences + 1)
    elif "classLabel" in feature:
        yield name, _Leaf("tensor", sequences, "int64")
    elif kind := next((own for own in ("tensor", "image") if own in feature), None):
        own = feature[kind]
        shape = tuple(map(int, own.get("shape", {}).get("dimensions", ())))
        dtype = own["dtype"] if own["dtype"] in ("string", "bfloat16") else np.dtype(own["dtype"]).name
        kinds = {"string": "other" if shape else "text", "bfloat16": "other"}
        yield name, _Leaf(kinds.get(dtype, kind), sequences, dtype, shape, own.get("encoding", "none"))
    else:
        yield name, _Leaf("text" if "text" in feature else "other", sequences)


def _described(folder: Folder, home: str) -> dict[str, _Leaf]:
    name = posixpath.join(home, "features.json")
    try:
        return dict(_leaves(json.loads(bytes(folder.read(name)))))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise PrepError(f"{folder.uri}/{name} is not as TensorFlow Datasets writes it ({error!r:.100}).") from None


def _claim(input: Input, files: pa.Table) -> pa.Table:
    def has_steps(home: str) -> bool:
        there = input.folder.stat(posixpath.join(home, "features.json"))
        return bool(there) and any(name.startswith(_STEPS) for name in _described(input.folder, home))

    records = claim_records(input, files)
    homes = map(posixpath.dirname, records["file"].to_pylist())
    return records.filter(pa.array([input.once(("rlds", own), partial(has_steps, own)) for own in homes], pa.bool_()))


def _records(input: Input, file: File) -> Contents:
    places = [(offset, len(record)) for offset, record in tf_example.records(input.folder, file.name)]
    offsets, sizes = np.reshape(places, (-1, 2)).T
    return Contents(as_block(input.folder, file, Samples.packed(file, offsets, sizes, np.arange(len(places)))), {})


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    def scan(own: pa.Table) -> ScanResult:
        samples = scan_each(input.folder, own, lambda file: input.contents_of(file, _records).samples)
        return ScanResult(samples, own, ordered=True)

    _check_shards(input, files)
    return each_split(input, files, scan)


def _check_shards(input: Input, files: pa.Table) -> None:
    """A file's name says how many its split has."""
    names = [*files["file"].to_pylist(), *input.excluded["file"].to_pylist()]
    found = Counter(match.groups() for name in names if (match := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})", name)))
    for (stem, total), count in () if input.roots else found.items():
        if count < int(total):
            text = f"Only {count:,} of the {int(total):,} files of {stem} are there. The download may be incomplete."
            input.choices.find("passed-over", text)


def _unpacked(leaf: _Leaf, data: bytes) -> NDArray[Any]:
    """One step's tensor, or its image of depth or ids."""
    if leaf.kind == "image":
        values = decode_depth(data)
        # A float is stored as the four bytes of an RGBA pixel.
        values = values.view("<f4") if leaf.dtype == "float32" and values.shape[2:] == (4,) else values
        return values.reshape(*values.shape[:2], -1)
    size = math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize
    try:
        data = zlib.decompressobj().decompress(data, size + 1) if leaf.encoding == "zlib" else data
        return np.frombuffer(data, leaf.dtype).reshape(leaf.shape)
    except ValueError, zlib.error:
        raise Reject("unsteady shape", f"a step does not have the shape {leaf.shape}") from None


def _each(leaf: _Leaf, steps: list[bytes]) -> Generator[NDArray[Any]]:
    return (_unpacked(leaf, own) for own in steps)


def _field(name: str, leaf: _Leaf, feature: tf_example.Feature) -> Any:
    """With an entry for each step, or one entry if it lies in no sequence."""
    if leaf.kind == "other" or leaf.sequences > name.startswith(_STEPS) or (leaf.kind == "tensor" and -1 in leaf.shape):
        return NOT_NUMBERS
    if isinstance(feature, np.ndarray) != (leaf.kind == "tensor" and leaf.encoding == "none") and len(feature):
        raise Reject("unsteady type", f"{name} is not what features.json says")
    if leaf.kind == "text":
        return np.array(feature, object)
    if leaf.kind == "image" and not leaf.sequences:
        return NOT_NUMBERS
    if leaf.kind == "image" and leaf.dtype == "uint8" and leaf.shape[2:] != (1,):
        return list(feature)
    if leaf.kind == "image" or (leaf.encoding != "none" and leaf.sequences and math.prod(leaf.shape) > 4096):
        return Streamed(partial(_each, leaf, list(feature)), False, len(feature))
    values = np.array(list(_each(leaf, list(feature))) if leaf.encoding != "none" else feature)
    if values.size % max(1, math.prod(leaf.shape)) or 0 in leaf.shape:
        raise Reject("unsteady shape", f"{name} has {values.size:,} numbers, and steps of the shape {leaf.shape}")
    return values.astype(leaf.dtype, copy=False).reshape(-1, *leaf.shape)


def _episode(leaves: dict[str, _Leaf], packed: dict[str, bytes]) -> Episode:
    episode: dict[str, Any] = {}
    for name, leaf in leaves.items():
        values = _field(name, leaf, tf_example.feature(packed.get(name, b"")))
        if name.startswith(_STEPS) or values is NOT_NUMBERS:
            episode[name.removeprefix(_STEPS)] = values
        elif len(values) == 1:
            episode[name] = PerEpisode(values[0, ...])
    return episode


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    files, described = samples.files.to_pylist(), cache(partial(_described, folder))

    def parse(row: int, record: Bytes) -> Episode:
        return _episode(described(posixpath.dirname(files[row])), tf_example.packed_features(record))

    return read_parsed(folder, samples, parse)


RLDS = Source("rlds", "RLDS episodes", (Content.EPISODE,), _claim, _scan, _read, list_file=_records)
