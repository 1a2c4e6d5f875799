"""TFRecord files with one `Example` for each step, grouped by sequence_id and ordered by sequence_index."""

from collections import defaultdict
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

_Step = tuple[int, str, int, int, int]
"""Its number, and its record's file, offset, size and version."""


def _value(packed: bytes) -> Any:
    """An array, or bytes."""
    feature = tf_example.feature(packed)
    return feature if isinstance(feature, np.ndarray) else unwrapped(feature[0] if len(feature) == 1 else b"")


@lru_cache(maxsize=1 << 14)
def _single(packed: bytes) -> Any:
    value = np.asarray(_value(packed)).item()
    return value.decode() if isinstance(value, bytes) else value


def _steps(folder: Folder, file: dict[str, Any]) -> pa.Table:
    rows: list[tuple[int, int, str | None, int | None]] = []
    for offset, record in tf_example.records(folder, file["file"]):
        start, size = offset - HEAD_BYTES, HEAD_BYTES + len(record)
        try:
            features = tf_example.packed_features(record)
            rows.append((start, size, str(_single(features[_EPISODE])), int(_single(features[_STEP]))))
        except Reject:
            rows.append((start, size, None, None))
        except (KeyError, ValueError):
            raise PrepError(
                f"Record {len(rows)} of {folder.uri}/{file['file']} lacks a single {_EPISODE} and {_STEP}. "
                f"It has {', '.join(features)}."
            ) from None
    offsets, sizes, episodes, steps = zip(*rows, strict=True) if rows else [()] * 4
    return packed_samples(
        file, offsets, sizes, episode=pa.array(episodes, pa.string()), step=pa.array(steps, pa.int64())
    )


def _scan(input: Input, files: pa.Table) -> dict[str, Found]:
    def scan(own: pa.Table) -> Found:
        records = scan_each(input.folder, own, partial(_steps, input.folder))
        episodes: dict[str, list[_Step]] = defaultdict(list)
        doubtful: set[str | None] = set()
        last = None
        names, *places = (records[name].to_numpy().tolist() for name in ("episode", *Part._fields[1:]))
        for episode, step in zip(names, zip(records["step"].to_pylist(), *places, strict=True), strict=True):
            if episode is None:  # Its episode is unknown. If it was a last step, no gap would show.
                doubtful.add(last)
            else:
                episodes[last := episode].append(step)
        numbers = {episode: sorted(step[0] for step in steps) for episode, steps in episodes.items()}
        first, samples = first_step(numbers.values()), []
        for episode, steps in episodes.items():
            problem = _DOUBTFUL if episode in doubtful else step_problem(numbers[episode], first, _STEP)
            samples.append((f"{steps[0][1]}#{episode}", _runs(sorted(steps)), problem))
        table = samples_of_parts(samples)
        if "block" in records.column_names:
            starts = pa.array([steps[0][1] for steps in episodes.values()], pa.string())
            table = table.append_column("block", starts.dictionary_encode().indices)
        return Found(table, own, ordered=True)

    return each_split(input, files, scan)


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
    head, table = len(packed[0]) - first.nbytes, np.frombuffer(b"".join(packed), np.uint8).reshape(len(packed), -1)
    if not packed[0].endswith(first.tobytes()) or (table[:, :head] != table[0, :head]).any():
        return None
    return table[:, head:].copy().view(first.dtype).reshape(-1, *first.shape)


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
    "tfrecord", "episodes in TFRecord files", claim_records, _scan, partial(read_parts, _episode)
)
