"""CIFAR-10 and CIFAR-100, binary or pickled, unpacked or as downloaded. Nothing in a pickle can run."""

import pickle
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError, Reject
from prep.records import Content
from prep.sources.formats.pickles import Inert, unpickled
from prep.sources.formats.tar import TAR
from prep.sources.input import File, Input, named
from prep.sources.layout import Layout, Unclear
from prep.sources.natural import natural_sorted
from prep.sources.pattern import escape
from prep.sources.ranges import MAX_UNPACKED_BYTES
from prep.sources.samples import Samples
from prep.sources.source import Header, Sample, ScanResult, Source
from prep.sources.streams import read_packed
from prep.storage.folder import Folder

_PIXELS = 3 * 32 * 32
_TEN, _HUNDRED = r"(^|/)(data_batch_\d+|test_batch)(\.bin)?$", r"(^|/)(train|test)(\.bin)?$"
_NAMES = r"(^|/)(batches\.meta(\.txt)?|meta|(fine|coarse)_label_names\.txt)$"
_DOWNLOAD = r"(?i)(^|/)cifar-?100?-(python|binary)[^/]*\.(tar(\.gz)?|tgz)$"


class _Batch(NamedTuple):
    start: int
    """Where the first image begins in the file."""
    step: int
    labels: dict[str, np.ndarray]


def _claim(input: Input, files: pa.Table) -> pa.Table:
    hundred = len(named(files, r"(^|/)(meta|fine_label_names\.txt)$"))
    return named(files, f"{_TEN}|{_HUNDRED}" if hundred else _TEN) or named(files, _DOWNLOAD)


def _batch(name: str, data: bytes, place: str) -> _Batch:
    if name.endswith(".bin"):
        columns = ["label"] if "batch" in posixpath.basename(name) else ["coarse_label", "fine_label"]
        if not data or len(data) % (step := len(columns) + _PIXELS):
            raise PrepError(f"{place} is cut off, or is not CIFAR's: its rows must have {step:,} bytes. Copy it again.")
        rows = np.frombuffer(data, np.uint8).reshape(-1, step)
        return _Batch(len(columns), step, {column: rows[:, i].astype(np.int64) for i, column in enumerate(columns)})
    fields = _fields(data, place)
    try:
        labels = {
            n[:-1]: np.array(fields[n], np.int64) for n in ("labels", "coarse_labels", "fine_labels") if n in fields
        }
        array = fields.get("data")
        pixels = array.content() if isinstance(array, Inert) and array.is_row_major() else b""
    except pickle.UnpicklingError, TypeError, ValueError, OverflowError:
        labels, pixels = {}, b""
    if not pixels or {own.shape for own in labels.values()} != {(len(pixels) / _PIXELS,)} or pixels not in data:
        raise PrepError(f"{place} is not a CIFAR batch, with rows of {_PIXELS:,} bytes and a list of labels.")
    return _Batch(data.index(pixels), _PIXELS, labels)


def _fields(data: bytes, place: str) -> dict[str, object]:
    try:
        if not isinstance(loaded := unpickled(data), dict):
            raise pickle.UnpicklingError("it holds no dictionary")
    except pickle.UnpicklingError as error:
        raise PrepError(f"{place} is not one of CIFAR's pickles: {error}.") from None
    return {_text(name): value for name, value in loaded.items()}


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _class_names(name: str, data: bytes, place: str) -> dict[str, list[str]]:
    """By column."""
    if name.endswith(".txt"):
        column = posixpath.basename(name).removesuffix("_names.txt") if "_names" in name else "label"
        return {column: _text(data).split()}
    lists = {key: own for key, own in _fields(data, place).items() if key.endswith("_names") and isinstance(own, list)}
    return {key.removesuffix("_names"): list(map(_text, own)) for key, own in lists.items()}


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    packed = bool(len(named(files, _DOWNLOAD)))
    homes = sorted({name if packed else posixpath.dirname(name) for name in files["file"].to_pylist()})
    if len(homes) > 1:
        options = [Layout(exclude=[escape(other) for other in homes if other != home]) for home in homes]
        raise Unclear(f"{input.uri} holds several of CIFAR's downloads: {', '.join(homes)}.", options=options)
    if packed:
        whole = TAR.listed(input, files, f"{_TEN}|{_HUNDRED}|{_NAMES}").samples
    else:
        beside = named(input.stat(*sorted(input.folder.peek())) if input.file else input.others, _NAMES)
        beside = beside.filter(
            [posixpath.dirname(name) == homes[0] for name in beside["file"].to_pylist()] or pa.array([], pa.bool_())
        )
        whole = Samples.of_files(files := pa.concat_tables([files, beside]))
    keys, batches = whole.keys.to_pylist(), {}
    classes: dict[str, list[str]] = {}
    for row, data in read_packed(input.folder, whole):
        place = f"{input.folder.uri}/{keys[row]}"
        if isinstance(data, Reject) or len(data) > MAX_UNPACKED_BYTES:
            raise PrepError(f"{place} has over {MAX_UNPACKED_BYTES:,} bytes, and so is not CIFAR's.")
        name = keys[row].replace("#", "/")
        if pc.match_substring_regex(name, _NAMES).as_py():
            classes |= _class_names(name, bytes(data), place)
        else:
            batches[keys[row]] = row, _batch(name, bytes(data), place)
    by_split = defaultdict(list)
    for key in batches if whole.blocks is not None else natural_sorted(batches):  # A stream is read in its own order.
        split = "test" if posixpath.basename(key.replace("#", "/")).startswith("test") else "train"
        by_split[split * input.splits_by_path].append(_samples(whole.slice(batches[key][0], 1), batches[key][1]))
    results = {}
    for split, each in sorted(by_split.items()):
        samples = Samples.concat(each)
        header = Header(input.uri, tuple(samples.cells), classes=classes)
        name = split if len(by_split) > 1 or input.layout.splits else ""
        results[name] = ScanResult(samples, files, ordered=True, header=header)
    return results


def _samples(home: Samples, batch: _Batch) -> Samples:
    """`home` is the batch's file, or its member of the archive."""
    rows = np.arange(len(next(iter(batch.labels.values()))))
    start = batch.start + (0 if home.offsets is None else home.offsets[0].as_py())
    members = rows if home.members is None else pa.array([f"{home.members[0]}#{row}" for row in rows], pa.string())
    file = File(home.files[0].as_py(), 0, home.versions[0].as_py())
    samples = Samples.packed(file, start + batch.step * rows, np.full(len(rows), _PIXELS), members)
    cells = {name: pa.chunked_array([labels]) for name, labels in batch.labels.items()}
    return replace(samples, cells=cells, blocks=None if home.blocks is None else pa.chunked_array([0 * rows]))


def _read(folder: Folder, samples: Samples) -> Iterator[Sample]:
    keys = samples.keys.to_pylist()
    for row, data in read_packed(folder, samples):
        planes = data if isinstance(data, Reject) else np.frombuffer(data, np.uint8).reshape(3, 32, 32)
        yield Sample(row, keys[row], planes if isinstance(planes, Reject) else planes.transpose(1, 2, 0).copy())


CIFAR = Source("cifar", "CIFAR batches", (Content.PICTURE,), _claim, _scan, _read)
