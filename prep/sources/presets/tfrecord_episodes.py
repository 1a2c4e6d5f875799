"""TFRecord files with one `Example` for each step, grouped by sequence_id and ordered by sequence_index."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from prep.errors import PrepError, Reject
from prep.records import Content, Episode, Picture
from prep.sources.containers import each_split
from prep.sources.formats import tf_example
from prep.sources.formats.tf_example import HEAD_BYTES, unwrapped
from prep.sources.formats.tfrecord import claim_records
from prep.sources.input import File, Input, is_image_file
from prep.sources.parts import Group, grouped, read_parts
from prep.sources.presets.steps import first_step, step_problem
from prep.sources.ranges import REQUEST_BYTES
from prep.sources.samples import Contents, Samples
from prep.sources.source import Sample, ScanResult, Source
from prep.sources.streams import as_block, read_packed, scan_each
from prep.storage.folder import Bytes, Folder

_EPISODE, _STEP = "sequence_id", "sequence_index"
_DOUBTFUL = Reject("damaged", "a record that may be one of its steps fails its checksum")

_MAX_EPISODE_BYTES = 384 << 20
"""Its records, their features and its arrays are in memory together."""


class _Step(NamedTuple):
    """A step's number, and where its record is."""

    number: int
    file: str
    offset: int
    size: int
    row: int
    """Among all the records."""


def _value(packed: bytes) -> bytes | NDArray[Any]:
    feature = tf_example.feature(packed)
    return feature if isinstance(feature, np.ndarray) else unwrapped(feature[0] if len(feature) == 1 else b"")


@lru_cache(maxsize=1 << 14)
def _single(packed: bytes) -> Any:
    """A feature's one number or text. None if it has none, or several."""
    value = _value(packed)
    if isinstance(value, bytes):
        return value.rstrip(b"\0").decode(errors="backslashreplace") or None
    return value.item() if value.size == 1 else None


def _steps(input: Input, file: File) -> Contents:
    folder = input.folder
    rows: list[tuple[int, int, str | None, int | None]] = []
    for offset, record in tf_example.records(folder, file.name):
        start, size = offset - HEAD_BYTES, HEAD_BYTES + len(record)
        try:
            features = tf_example.packed_features(record)
            episode, step = _single(features.get(_EPISODE, b"")), _single(features.get(_STEP, b""))
        except Reject:
            rows.append((start, size, None, None))
            continue
        if episode is None or not (isinstance(step, int) or re.fullmatch(r"\d{1,18}(\.0)?", str(step))):
            raise PrepError(
                f"Record {len(rows)} of {folder.uri}/{file.name} lacks a single {_EPISODE} and {_STEP}. "
                f"{'If it is RLDS, put its features.json beside it. ' * any(n.startswith('steps/') for n in features)}"
                f"It has {', '.join(features)}."
            )
        rows.append((start, size, str(episode), int(step)))
    offsets, sizes, episodes, steps = zip(*rows, strict=True) if rows else [()] * 4
    samples = Samples.packed(file, offsets, sizes, pa.array(episodes, pa.string()), step=pa.array(steps, pa.int64()))
    return Contents(as_block(folder, file, samples), {})


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    def scan(own: pa.Table) -> ScanResult:
        records = scan_each(input.folder, own, lambda file: input.contents_of(file, _steps).samples)
        by_id: dict[str, list[_Step]] = defaultdict(list)
        doubtful: set[_Step | None] = set()
        last = None
        assert records.members is not None and records.offsets is not None
        places = (column.to_numpy().tolist() for column in (records.files, records.offsets, records.sizes))
        every_step = map(_Step._make, zip(records.details["step"].to_pylist(), *places, count(), strict=False))
        for id, step in zip(records.members.to_numpy().tolist(), every_step, strict=True):
            if id is None:  # Its episode is unknown. If it was a last step, no gap would show.
                doubtful.add(last)
            else:
                by_id[id].append(last := step)
        first = first_step([step.number for step in steps] for steps in by_id.values())
        place = {file: number for number, file in enumerate(own["file"].to_pylist())}
        episodes = [(id, steps) for id, shared in by_id.items() for steps in _episodes(input, id, shared, first)]
        episodes.sort(key=lambda episode: (place[episode[1][0].file], episode[1][0].offset))
        groups, sizes = [], records.sizes.to_numpy().copy()
        for _, steps in episodes:
            joined = _joined(sorted(steps))
            sizes[list(joined)] = list(joined.values())
            problem = _problem(steps, first) if doubtful.isdisjoint(steps) else _DOUBTFUL
            groups.append(Group([("", row) for row in joined], problem))
        samples = grouped(replace(records, sizes=pa.chunked_array([sizes])), groups)
        starts = records.take([steps[0].row for _, steps in episodes])
        return ScanResult(replace(samples, files=starts.files, blocks=starts.blocks), own, ordered=True)

    return each_split(input, files, scan)


def _problem(steps: list[_Step], first: int) -> Reject | None:
    return step_problem(sorted(step.number for step in steps), first, _STEP)


def _grouped(steps: list[_Step], by: Callable[[str], str]) -> list[list[_Step]]:
    """The steps, by a function of their file's name."""
    groups = defaultdict(list)
    for step in steps:
        groups[by(step.file)].append(step)
    return list(groups.values())


def _episodes(input: Input, id: str, steps: list[_Step], first: int) -> Iterator[list[_Step]]:
    """The episodes among the steps that share one id. Each folder, and even each file, may count its ids anew."""
    if not _problem(steps, first):  # They fit together with no gap and no overlap.
        yield steps
        return
    for in_folder in _grouped(steps, posixpath.dirname):
        in_files = _grouped(in_folder, str)
        begin = [own[0].file for own in in_files if min(own).number <= first]
        if len(begin) < 2:
            yield in_folder
        elif len(begin) == len(in_files):
            yield from in_files
        else:
            later = next(own[0].file for own in in_files if own[0].file not in begin)
            raise PrepError(
                f"In {input.uri}, {begin[0]} and {begin[1]} each begin an episode with {_EPISODE} {id}, so the steps "
                f"with that id in {later} could belong to either. Put each recording's files in a folder of their own."
            )


def _joined(steps: list[_Step]) -> dict[int, int]:
    """Steps that follow each other in a file share a part. By the row of its first step, each part's size."""
    sizes: dict[int, int] = {}
    row, end = 0, ("", 0)
    for step in steps:
        if (step.file, step.offset) != end or sizes[row] >= REQUEST_BYTES:
            row = step.row
        sizes[row], end = sizes.get(row, 0) + step.size, (step.file, step.offset + step.size)
    return sizes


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


def _field(name: str, packed: list[bytes]) -> NDArray[Any] | list[Picture]:
    """An array of numbers or of text, or a list of image files, with an entry for each step."""
    if (array := _alike(packed)) is not None:
        return array
    values = list(map(_value, packed))
    if any(map(is_image_file, values)):
        return [value if isinstance(value, bytes) else b"" for value in values]
    if (shape := next((value.shape for value in values if isinstance(value, np.ndarray)), None)) is None:
        return np.array(values, object)
    for step, value in enumerate(values):
        if getattr(value, "shape", None) != shape:
            finding = f"shape {value.shape}, not {shape}" if isinstance(value, np.ndarray) else "no value"
            raise Reject("unsteady shape", f"{name}, step {step}, has {finding}")
    return np.stack(list(map(np.asarray, values)))


def _episode(parts: list[tuple[str, Bytes]]) -> Episode:
    steps = [tf_example.packed_features(record) for _, data in parts for record in tf_example.records_in(data)]
    names = sorted(set().union(*steps) - {_EPISODE, _STEP})
    return {name: _field(name, [step.get(name, b"") for step in steps]) for name in names}


def _read_records(folder: Folder, parts: Samples) -> Iterator[Sample]:
    return (Sample(row, "", data) for row, data in read_packed(folder, parts))


_read = partial(read_parts, _read_records, _episode, _MAX_EPISODE_BYTES)
TFRECORD_EPISODES = Source(
    "tfrecord", "episodes in TFRecord files", (Content.EPISODE,), claim_records, _scan, _read, list_file=_steps
)
