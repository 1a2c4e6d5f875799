"""TFRecord files with one `Example` for each step, grouped by sequence_id and ordered by sequence_index."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep.errors import PrepError, Reject
from prep.sources import tf_example
from prep.sources.input import Input
from prep.sources.parts import Part, read_parts, samples_of_parts
from prep.sources.ranges import REQUEST_BYTES, packed_samples
from prep.sources.source import Found, Source
from prep.sources.splits import each_split
from prep.sources.steps import first_step, step_problem
from prep.sources.streams import scan_each
from prep.sources.tf_example import HEAD_BYTES, is_image_file, unwrapped
from prep.sources.tfrecord import claim_records
from prep.storage.folder import Bytes, Folder

_EPISODE, _STEP = "sequence_id", "sequence_index"
_DOUBTFUL = "damaged: a record that may be one of its steps fails its checksum"

_MAX_EPISODE_BYTES = 384 << 20
"""Its records, their features and its arrays are in memory together."""

_Step = tuple[int, str, int, int, int]
"""Its number, and its record's file, offset, size and version."""


def _value(packed: bytes) -> Any:
    """An array, or bytes."""
    feature = tf_example.feature(packed)
    return feature if isinstance(feature, np.ndarray) else unwrapped(feature[0] if len(feature) == 1 else b"")


@lru_cache(maxsize=1 << 14)
def _single(packed: bytes) -> Any:
    """A feature's one number or text. None if it has none, or several."""
    value = _value(packed)
    if isinstance(value, bytes):
        return value.rstrip(b"\0").decode(errors="backslashreplace") or None
    return value.item() if value.size == 1 else None


def _steps(folder: Folder, file: dict[str, Any]) -> pa.Table:
    rows: list[tuple[int, int, str | None, int | None]] = []
    for offset, record in tf_example.records(folder, file["file"]):
        start, size = offset - HEAD_BYTES, HEAD_BYTES + len(record)
        try:
            features = tf_example.packed_features(record)
            episode, step = _single(features.get(_EPISODE, b"")), _single(features.get(_STEP, b""))
        except Reject:
            rows.append((start, size, None, None))
            continue
        if episode is None or not (isinstance(step, int) or re.fullmatch(r"\d{1,18}(\.0)?", str(step))):
            raise PrepError(
                f"Record {len(rows)} of {folder.uri}/{file['file']} lacks a single {_EPISODE} and {_STEP}. "
                f"It has {', '.join(features)}."
            )
        rows.append((start, size, str(episode), int(step)))
    offsets, sizes, episodes, steps = zip(*rows, strict=True) if rows else [()] * 4
    return packed_samples(
        file, offsets, sizes, episode=pa.array(episodes, pa.string()), step=pa.array(steps, pa.int64())
    )


def _scan(input: Input, files: pa.Table) -> dict[str, Found]:
    def scan(own: pa.Table) -> Found:
        records = scan_each(input.folder, own, partial(_steps, input.folder))
        by_id: dict[str, list[_Step]] = defaultdict(list)
        doubtful: set[_Step | None] = set()
        last = None
        names, *places = (records[name].to_numpy().tolist() for name in ("episode", *Part._fields[1:]))
        for id, step in zip(names, zip(records["step"].to_pylist(), *places, strict=True), strict=True):
            if id is None:  # Its episode is unknown. If it was a last step, no gap would show.
                doubtful.add(last)
            else:
                by_id[id].append(last := step)
        first = first_step([step[0] for step in steps] for steps in by_id.values())
        place = {file: number for number, file in enumerate(own["file"].to_pylist())}
        episodes = [(id, steps) for id, shared in by_id.items() for steps in _episodes(input, id, shared, first)]
        episodes.sort(key=lambda episode: (place[episode[1][0][1]], episode[1][0][2]))
        samples = []
        for id, steps in episodes:
            problem = _problem(steps, first) if doubtful.isdisjoint(steps) else _DOUBTFUL
            samples.append((f"{steps[0][1]}#{id}", _runs(sorted(steps)), problem))
        table = samples_of_parts(samples)
        if "block" in records.column_names:
            starts = pa.array([steps[0][1] for _, steps in episodes], pa.string())
            table = table.append_column("block", starts.dictionary_encode().indices)
        return Found(table, own, ordered=True)

    return each_split(input, files, scan)


def _problem(steps: list[_Step], first: int) -> str | None:
    return step_problem(sorted(step[0] for step in steps), first, _STEP)


def _grouped(steps: list[_Step], by: Callable[[str], str]) -> list[list[_Step]]:
    """The steps, by a function of their file's name."""
    groups = defaultdict(list)
    for step in steps:
        groups[by(step[1])].append(step)
    return list(groups.values())


def _episodes(input: Input, id: str, steps: list[_Step], first: int) -> Iterator[list[_Step]]:
    """The episodes among the steps that share one id. Each folder, and even each file, may count its ids anew."""
    if not _problem(steps, first):  # They fit together with no gap and no overlap.
        yield steps
        return
    for in_folder in _grouped(steps, posixpath.dirname):
        in_files = _grouped(in_folder, str)
        begin = [own[0][1] for own in in_files if min(own)[0] <= first]
        if len(begin) < 2:
            yield in_folder
        elif len(begin) == len(in_files):
            yield from in_files
        else:
            later = next(own[0][1] for own in in_files if own[0][1] not in begin)
            raise PrepError(
                f"In {input.uri}, {begin[0]} and {begin[1]} each begin an episode with {_EPISODE} {id}, so the steps "
                f"with that id in {later} could belong to either. Put each recording's files in a folder of their own."
            )


def _runs(steps: list[_Step]) -> list[Part]:
    """Steps that follow each other in a file share a part."""
    runs: list[list[Any]] = []
    end = ("", 0)
    for number, file, offset, size, version in steps:
        if (file, offset) == end and runs[-1][3] < REQUEST_BYTES:
            runs[-1][3] += size
        else:
            runs.append([number, file, offset, size, version])
        end = file, offset + size
    return list(map(Part._make, runs))


def _alike(packed: list[bytes]) -> NDArray[Any] | None:
    """Arrays that differ only in their last bytes, which are their numbers, stacked without parsing each."""
    first = _value(packed[0])
    if not isinstance(first, np.ndarray) or not first.size or len(set(map(len, packed))) > 1:
        return None
    head = packed[0][: -first.nbytes]
    if not packed[0].endswith(first.tobytes()) or not all(step.startswith(head) for step in packed):
        return None
    numbers = b"".join([memoryview(step)[len(head) :] for step in packed])
    return np.frombuffer(numbers, first.dtype).reshape(-1, *first.shape)


def _field(name: str, packed: list[bytes]) -> Any:
    """An array or a list of image files, with an entry for each step. None for anything else, such as text."""
    if (array := _alike(packed)) is not None:
        return array
    values = list(map(_value, packed))
    if any(map(is_image_file, values)):
        return [value if isinstance(value, bytes) else b"" for value in values]
    if (shape := next((value.shape for value in values if isinstance(value, np.ndarray)), None)) is None:
        return None
    for step, value in enumerate(values):
        if getattr(value, "shape", None) != shape:
            finding = f"shape {value.shape}, not {shape}" if isinstance(value, np.ndarray) else "no value"
            raise Reject("unsteady shape", f"{name}, step {step}, has {finding}")
    return np.stack(values)


def _episode(runs: list[tuple[int, Bytes]]) -> dict[str, Any]:
    steps = [tf_example.packed_features(record) for _, run in runs for record in tf_example.records_in(run)]
    names = sorted(set().union(*steps) - {_EPISODE, _STEP})
    fields = {name: _field(name, [step.get(name, b"") for step in steps]) for name in names}
    return {name: values for name, values in fields.items() if values is not None}


TFRECORD_EPISODES = Source(
    "tfrecord", "episodes in TFRecord files", claim_records, _scan, partial(read_parts, _episode, _MAX_EPISODE_BYTES)
)
