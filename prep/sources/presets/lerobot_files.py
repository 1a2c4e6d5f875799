"""Reading a LeRobot data set's files: `meta/`, and each episode's rows, pictures and videos."""

import codecs
import math
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from prep.errors import PrepError, Reject
from prep.ops.decode_depth import decode_depth
from prep.ops.video import frames_between
from prep.records import NOT_NUMBERS, Episode, PerEpisode, Streamed
from prep.sources.presets.steps import step_problem
from prep.sources.samples import Samples
from prep.sources.source import Sample
from prep.storage.file_range import FileRange, open_range
from prep.storage.folder import Folder

_CODES = 4095
"""Depth in a video has 12 bits."""


class Feature(msgspec.Struct, frozen=True):
    dtype: str
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def facts(self) -> dict[str, Any]:
        return {name.removeprefix("video."): own for name, own in ((self.video_info or {}) | (self.info or {})).items()}


class Info(msgspec.Struct, frozen=True):
    codebase_version: str
    data_path: str
    features: dict[str, Feature]
    video_path: str | None = None
    chunks_size: int = 1000
    total_episodes: int = 0
    splits: dict[str, Annotated[str, msgspec.Meta(pattern=r"^\d*:\d*$")]] = {}


class Span(msgspec.Struct, frozen=True):
    """Where in a video an episode is, in seconds."""

    file: str
    start: float
    stop: float | None


class Listed(msgspec.Struct, frozen=True):
    """An episode as `meta/` has it."""

    root: str
    number: int
    length: int
    data: str
    videos: dict[str, Span]
    values: dict[str, Any]
    tasks: dict[str, int | None]

    @property
    def files(self) -> list[str]:
        return [self.data, *(own.file for own in self.videos.values())]


@contextmanager
def _reading(folder: Folder, name: str) -> Iterator[None]:
    try:
        yield
    except (msgspec.MsgspecError, pa.ArrowException, KeyError, StopIteration) as error:
        raise PrepError(f"{folder.uri}/{name} is not as LeRobot v2.1 or v3 writes it: {error!s:.200}.") from None


def read_info(folder: Folder, root: str) -> Info:
    with _reading(folder, name := f"{root}meta/info.json"):
        info = msgspec.json.decode(bytes(folder.read(name)).removeprefix(codecs.BOM_UTF8), type=Info)
    if not info.codebase_version.startswith(("v2", "v3")):
        raise PrepError(f"{folder.uri}/{name} is of LeRobot {info.codebase_version}, and prep reads v2 and v3.")
    return info


def read_rows(folder: Folder, name: str) -> list[dict[str, Any]]:
    """Of one of the tables in `meta/`, without the statistics, which are most of it."""
    with _reading(folder, name):
        if name.endswith(".jsonl"):
            lines = bytes(folder.read(name)).removeprefix(codecs.BOM_UTF8)
            return msgspec.json.Decoder(dict[str, Any]).decode_lines(lines)
        with folder.open(name) as file:
            table = pq.ParquetFile(file)
            wanted = [own for own in table.schema_arrow.names if not own.startswith("stats/")]
            return list(table.read(wanted, use_threads=False).to_pylist())


def read_tasks(folder: Folder, root: str) -> dict[int, str]:
    """By `task_index`. In v3 the text is the table's index, which pandas may leave without a name."""
    for name in (f"{root}meta/tasks.parquet", f"{root}meta/tasks.jsonl"):
        if folder.stat(name):
            with _reading(folder, name):
                return {
                    row["task_index"]: row["task" if "task" in row else "__index_level_0__"]
                    for row in read_rows(folder, name)
                }
    raise PrepError(f"{folder.uri}/{root}meta has neither tasks.jsonl nor tasks.parquet, so it is not whole.")


@contextmanager
def _parquet(file: FileRange) -> Iterator[pq.ParquetFile]:
    try:
        with open_range(file) as opened:
            yield pq.ParquetFile(opened, pre_buffer=False, buffer_size=1 << 20)
    except (pa.ArrowException, OSError) as error:
        raise Reject("damaged", f"{file.name}: {error!s:.200}") from None


@dataclass(frozen=True)
class _Rows:
    """The row groups of one data file that hold some episodes, without their pictures."""

    file: FileRange
    groups: list[int]
    sizes: list[int]
    table: pa.Table

    @classmethod
    def of(cls, file: FileRange, numbers: list[int], pictures: list[str]) -> _Rows:
        with _parquet(file) as parquet:
            names = parquet.schema_arrow.names
            if "episode_index" not in names:
                raise Reject("missing field", "episode_index")
            at = [own.path for own in parquet.schema].index("episode_index")
            each = [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]
            known = [own.column(at).statistics for own in each]
            groups = [
                group
                for group, own in enumerate(known)
                if not (own and own.has_min_max) or any(own.min <= number <= own.max for number in numbers)
            ]
            table = parquet.read_row_groups(groups, [name for name in names if name not in pictures], use_threads=False)
        return cls(file, groups, [each[group].num_rows for group in groups], table)

    def pictures(self, name: str, rows: NDArray[np.int64], depth: bool) -> partial[Generator[Any]]:
        """What reads them from these of its rows."""
        starts = np.cumsum([0, *self.sizes])
        first, last = (starts.searchsorted(rows[[0, -1]], "right") - 1).tolist()
        return partial(_pictures, self.file, self.groups[first : last + 1], name, rows - starts[first], depth)


def _pictures(file: FileRange, groups: list[int], name: str, rows: NDArray[np.int64], depth: bool) -> Generator[Any]:
    with _parquet(file) as parquet:
        if name not in parquet.schema_arrow.names:
            raise Reject("missing field")
        first = 0
        for batch in parquet.iter_batches(16, groups, [name], use_threads=False):
            start, stop = rows.searchsorted([first, first + len(batch)])
            for cell in batch[name].take(rows[start:stop] - first).to_pylist():
                data = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
                yield decode_depth(data) if depth else data
            if stop == len(rows):
                return
            first += len(batch)


def _frames(file: FileRange | None, span: Span, facts: dict[str, Any]) -> Generator[NDArray[Any]]:
    if file is None:
        raise Reject("missing", span.file)
    depth = bool(facts.get("is_depth_map"))
    with closing(frames_between(file, span.start, span.stop or math.inf, samples=depth)) as frames:
        yield from map(_millimetres(facts).take, frames) if depth and "depth_max" in facts else frames


def _millimetres(facts: dict[str, Any]) -> NDArray[np.uint16]:
    """For each code. Codes are spaced evenly between two distances in metres, or between their shifted logarithms."""
    ends, shift = np.array([facts.get("depth_min", 0.01), facts["depth_max"]]), facts.get("shift", 3.5)
    shares = np.arange(1 << 16).clip(max=_CODES) / _CODES
    if facts.get("use_log", True):
        metres = np.exp(np.interp(shares, [0, 1], np.log(ends + shift))) - shift
    else:
        metres = np.interp(shares, [0, 1], ends)
    return (metres * 1000).round().clip(0, 65535).astype(np.uint16)


def _array(name: str, values: pa.Array) -> NDArray[Any]:
    """With a side for each level of lists."""
    shape = [len(values)]
    while True:
        values = values.storage if isinstance(values, pa.ExtensionArray) else values
        if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
            return (
                np.array(values.fill_null("").to_pylist(), np.dtypes.StringDType()) if len(shape) == 1 else NOT_NUMBERS
            )
        if not isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            break
        lengths = pc.unique(pc.list_value_length(values)).to_pylist()
        shape.append(lengths[0] if len(lengths) == 1 and lengths[0] else -1)
        values = values.flatten()
    if not isinstance(values, pa.NumericArray | pa.BooleanArray) or pa.types.is_temporal(values.type):
        return NOT_NUMBERS
    if -1 in shape or values.null_count:
        raise Reject("unsteady shape", f"some steps of {name} lack values")
    return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(shape)


def _episode(listed: Listed, info: Info, tasks: dict[int, str], rows: _Rows, files: dict[str, FileRange]) -> Episode:
    places = np.flatnonzero(rows.table["episode_index"].to_numpy() == listed.number)
    if len(places) != listed.length or not len(places):
        raise Reject("unequal lengths", f"{listed.data} has {len(places):,} steps, but meta/ says {listed.length:,}")
    table = rows.table.slice(places[0], places[-1] + 1 - places[0]).take(places - places[0])
    episode: dict[str, Any] = {name: _array(name, table[name].combine_chunks()) for name in table.column_names}
    if "frame_index" in episode and (
        problem := step_problem(episode["frame_index"].ravel().tolist(), 0, "frame_index")
    ):
        raise problem
    for name, feature in info.features.items():
        depth = bool(feature.facts.get("is_depth_map"))
        if feature.dtype == "video":
            read = partial(_frames, files.get(listed.videos[name].file), listed.videos[name], feature.facts)
            episode[name] = Streamed(read, not depth, listed.length)
        elif feature.dtype == "image":
            (first,) = rows.pictures(name, places[:1], False)()
            episode[name] = Streamed(rows.pictures(name, places, depth), not depth, listed.length, first)
    if "task_index" in episode and "task" not in episode:
        numbers, which = np.unique(episode["task_index"].ravel(), return_inverse=True)
        if unknown := set(numbers.tolist()) - tasks.keys():
            raise Reject("missing task", f"meta/ has none with the index {min(unknown)}")
        episode["task"] = np.array([tasks[own] for own in numbers.tolist()], np.dtypes.StringDType())[which]
    return episode | {
        name: PerEpisode(own) for name, own in listed.values.items() if name not in episode and own is not None
    }


def read_episodes(folder: Folder, samples: Samples) -> Iterator[Sample]:
    """Episodes that share a data file share one reading of it."""
    assert samples.parts is not None
    keys, all_parts, problems = samples.keys.to_pylist(), samples.parts.to_pylist(), samples.rejects()
    each = [msgspec.json.decode(parts[0]["details.episode"], type=Listed) for parts in all_parts]
    meta = cache(lambda root: (read_info(folder, root), read_tasks(folder, root)))
    for name, own in groupby(range(len(each)), lambda row: each[row].data):
        numbers, rows = list(own), None
        for row in numbers:
            info, tasks = meta(each[row].root)
            files = {part["files"]: FileRange(folder, part["files"], part["versions"]) for part in all_parts[row]}
            try:
                if row in problems:
                    raise problems[row]
                pictures = [key for key, feature in info.features.items() if feature.dtype in ("image", "video")]
                rows = rows or _Rows.of(files[name], [each[at].number for at in numbers], pictures)
                sample = Sample(row, keys[row], _episode(each[row], info, tasks, rows, files))
            except Reject as reject:
                sample = Sample(row, keys[row], Reject(reject.reason, reject.detail))
            yield sample
