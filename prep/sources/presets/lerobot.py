"""LeRobot data sets, v2.1 and v3: listing their episodes from `meta/`."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError, Reject
from prep.format.manifest import checksum, to_json
from prep.records import Content
from prep.sources.detect.splits import split_of
from prep.sources.input import File, Input, files_in, named
from prep.sources.natural import natural_sorted
from prep.sources.parts import Group, grouped, parts_of
from prep.sources.presets.episode_splits import by_named_splits
from prep.sources.presets.lerobot_files import Info, Listed, Span, read_episodes, read_info, read_rows, read_tasks
from prep.sources.samples import Samples
from prep.sources.source import ScanResult, Source

_INFO = r"(^|/)meta/info\.json$"
_BOOKKEEPING = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")


def _claim(input: Input, files: pa.Table) -> pa.Table:
    return named(files, _INFO)


def _episodes(input: Input, root: str, info: Info, tables: list[str]) -> Iterator[Listed]:
    """Those that `meta/` lists."""
    tasks = {text: number for number, text in read_tasks(input.folder, root).items()}
    for name in tables:
        for row in read_rows(input.folder, name):
            try:
                yield _listed(root, info, row, tasks)
            except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
                raise PrepError(
                    f"An episode in {input.folder.uri}/{name} does not fit the paths in info.json ({error!r:.100})."
                ) from None


def _listed(root: str, info: Info, row: dict[str, Any], tasks: dict[str, int]) -> Listed:
    number = int(row["episode_index"])

    def path(template: str, column: str, key: str = "") -> str:
        shared = {name: row[f"{column}/{name}"] for name in ("chunk_index", "file_index") if f"{column}/{name}" in row}
        own = template.format(episode_index=number, episode_chunk=number // info.chunks_size, video_key=key, **shared)
        return posixpath.normpath(root + own)

    videos = {
        key: Span(
            path(info.video_path or "", f"videos/{key}", key),
            float(row.get(f"videos/{key}/from_timestamp", 0)),
            row.get(f"videos/{key}/to_timestamp"),
        )
        for key, feature in info.features.items()
        if feature.dtype == "video"
    }
    values = {name: own for name, own in row.items() if name not in _BOOKKEEPING and "/" not in name}
    own_tasks = {text: tasks.get(text) for text in row.get("tasks") or ()}
    return Listed(root, number, int(row["length"]), path(info.data_path, "data"), videos, values, own_tasks)


def _in_range(number: int, numbers: str) -> bool:
    start, _, stop = numbers.partition(":")
    return int(start or 0) <= number < int(stop or number + 1)


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    """An episode's parts are its data file and its videos. Each has its share of a shared file as its size."""
    present = {file.name: file for file in files_in(input.others)}
    excluded, metas = set(input.excluded["file"].to_pylist()), list[str]()
    episodes: list[Listed] = []
    splits: list[list[str]] = []
    for name in natural_sorted(files["file"].to_pylist()):
        root = name.removesuffix("meta/info.json")
        info, meta = read_info(input.folder, root), natural_sorted(n for n in present if n.startswith(f"{root}meta/"))
        tables = [own for own in meta if own.startswith(f"{root}meta/episodes/") and own.endswith(".parquet")]
        if not (tables := tables or [own for own in meta if own == f"{root}meta/episodes.jsonl"]):
            raise PrepError(
                f"{input.folder.uri}/{root}meta has neither episodes.jsonl nor episodes/, so it is not whole."
            )
        listed = list(_episodes(input, root, info, tables))
        if len(listed) < info.total_episodes:
            text = (
                f"{root}meta lists {len(listed):,} of the {info.total_episodes:,} episodes that its info.json counts."
            )
            input.choices.find("passed-over", f"{text} The download may be incomplete.")
        listed = [own for own in listed if own.data not in excluded]
        keys = pa.chunked_array([[f"{own.data}#/{own.number}" for own in listed]], pa.large_string())
        listed = [own for own, gone in zip(listed, input.excludes(keys), strict=True) if not gone]
        lone = len(info.splits) <= 1  # Tools that add episodes often leave its range as it was.
        home = split_of(root, input.layout.splits)  # As in train/meta/info.json.
        ranges = {home: ":"} if home and lone else info.splits
        splits += [[n for n, numbers in ranges.items() if lone or _in_range(e.number, numbers)] for e in listed]
        episodes, metas = episodes + listed, metas + meta
    if not episodes:
        return {}
    samples = _samples(episodes, present)
    results = by_named_splits(input, samples, splits, sorted({name for own in splits for name in own}))
    for split, result in results.items():
        used = [*metas, *parts_of(result.samples).files.unique().to_pylist()]
        results[split] = replace(
            result, inputs=input.others.filter(pc.is_in(input.others["file"], pa.array(used, pa.large_string())))
        )
    return results


def _samples(episodes: list[Listed], present: dict[str, File]) -> Samples:
    steps: dict[str, int] = {}
    for episode in episodes:
        for name in episode.files:
            steps[name] = steps.get(name, 0) + episode.length
    rows: list[tuple[str, int, int, str, bytes | None]] = []
    groups = []
    for episode in episodes:
        first, described = len(rows), to_json(episode)
        for name in episode.files:
            if (file := present.get(name)) or name == episode.data:
                version, size = (file.version, file.size * episode.length // max(1, steps[name])) if file else (0, 0)
                rows.append((name, version, size, str(episode.number), described if name == episode.data else None))
        rows.append((*rows[first][:2], 0, checksum(described), None))  # With it, an update sees an edit in meta/.
        problem = None if episode.data in present else Reject("missing", episode.data)
        groups.append(Group([("", row) for row in range(first, len(rows))], problem))
    kinds = pa.large_string(), pa.int64(), pa.int64(), pa.large_string(), pa.large_binary()
    names, versions, sizes, members, described_as = map(
        pa.chunked_array, ([own] for own in zip(*rows, strict=True)), kinds, strict=True
    )
    return grouped(Samples(names, versions, sizes, members, details={"episode": described_as}), groups)


LEROBOT = Source("lerobot", "LeRobot episodes", (Content.EPISODE,), _claim, _scan, read_episodes)
