"""TFRecord files with one `Example` for each step, grouped by sequence_id and ordered by sequence_index."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from prep.errors import PrepError, Reject
from prep.sources import tf_example
from prep.sources.input import Input
from prep.sources.parts import Part, read_parts, samples_of_parts
from prep.sources.ranges import packed_samples
from prep.sources.source import Found, Sample, Source
from prep.sources.splits import each_split
from prep.sources.steps import first_step, step_problem
from prep.sources.streams import scan_each
from prep.sources.tf_example import Feature, is_image_file, unwrapped
from prep.sources.tfrecord import claim_records
from prep.storage.folder import Bytes, Folder

_EPISODE, _STEP = "sequence_id", "sequence_index"


def _value(feature: Feature) -> Any:
    """An array, or bytes."""
    return feature if isinstance(feature, np.ndarray) else unwrapped(feature[0] if len(feature) == 1 else b"")


def _steps(folder: Folder, file: dict[str, Any]) -> pa.Table:
    rows: list[tuple[int, int, str | None, int | None]] = []
    for offset, record in tf_example.records(folder, file["file"]):
        try:
            features = tf_example.features(record)
            episode, step = (np.asarray(_value(features[name])).item() for name in (_EPISODE, _STEP))
            rows.append(
                (offset, len(record), episode.decode() if isinstance(episode, bytes) else str(episode), int(step))
            )
        except Reject:
            rows.append((offset, len(record), None, None))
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
        episodes: dict[str, list[Part]] = defaultdict(list)
        doubtful: set[str | None] = set()
        last = None
        for episode, *part in zip(
            *(records[n].to_pylist() for n in ("episode", "step", *Part._fields[1:])), strict=True
        ):
            if episode is None:  # Its episode is unknown. If it was a last step, no gap would show.
                doubtful.add(last)
            else:
                episodes[last := episode].append(Part(*part))
        first = first_step([part.role for part in parts] for parts in episodes.values())
        samples = []
        for episode, parts in episodes.items():
            key, parts = f"{parts[0].file}#{episode}", sorted(parts)
            damage = (
                "damaged: a record that may be one of its steps fails its checksum" if episode in doubtful else None
            )
            samples.append((key, parts, damage or step_problem([part.role for part in parts], first, _STEP)))
        table = samples_of_parts(samples)
        if "block" in records.column_names:
            starts = pa.array([parts[0].file for parts in episodes.values()], pa.string())
            table = table.append_column("block", starts.dictionary_encode().indices)
        return Found(table, own, ordered=True)

    return each_split(input, files, scan)


def _episode(records: list[tuple[int, Bytes]]) -> dict[str, Any]:
    steps = [{name: _value(feature) for name, feature in tf_example.features(record).items()} for _, record in records]
    episode: dict[str, Any] = {}
    for name in sorted({name for step in steps for name in step} - {_EPISODE, _STEP}):
        values = [step.get(name) for step in steps]
        if any(map(is_image_file, values)):
            episode[name] = [value if isinstance(value, bytes) else b"" for value in values]
        elif shapes := [value.shape for value in values if isinstance(value, np.ndarray)]:
            for step, value in enumerate(values):
                if getattr(value, "shape", None) != shapes[0]:
                    finding = f"shape {value.shape}, not {shapes[0]}" if isinstance(value, np.ndarray) else "no value"
                    raise Reject("unsteady shape", f"{name}, step {step}, has {finding}")
            episode[name] = np.stack(values)  # type: ignore[arg-type]
    return episode


def _read(folder: Folder, samples: pa.Table) -> Iterator[Sample]:
    for row, key, parts in read_parts(folder, samples):
        try:
            episode = parts if isinstance(parts, Reject) else _episode(parts)
        except Reject as reject:
            episode = reject
        yield Sample(row, key, episode)


TFRECORD_EPISODES = Source("tfrecord", "episodes in TFRecord files", claim_records, _scan, _read)
