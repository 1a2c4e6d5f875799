"""Counting duplicates, leaks and class sizes from the rows' hashes.

A small data set is counted where it is asked for. For a large one, tasks sort the hashes of some shards into buckets,
and then a task counts each bucket, so that no process holds more than a few million rows.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import ClassVar

import msgspec
import numpy as np

from prep.format.manifest import Shard
from prep.format.row_hashes import ROW_HASH, RowHashes, class_sizes, find_duplicates, find_leaks, read_row_hashes
from prep.ops.stored_values import Numbers
from prep.prepare.context import Context
from prep.prepare.execute.task import Needs, Phase, StartEngine
from prep.storage.folder import Span

ROWS_AT_ONCE = 4_000_000


@dataclass
class Counts:
    """By the name of each split, or of two."""

    duplicates: Counter[str] = field(default_factory=Counter)
    conflicts: Counter[str] = field(default_factory=Counter)
    leaks: Counter[tuple[str, str]] = field(default_factory=Counter)
    classes: dict[str, tuple[Numbers, Numbers]] = field(default_factory=dict)
    """The labels that have rows, and how many each has."""

    @classmethod
    def of(cls, splits: Mapping[str, RowHashes]) -> Counts:
        """Without class sizes."""
        counts = cls(leaks=Counter({pair: len(rows) for pair, (rows, _) in find_leaks(splits).items()}))
        for split, hashes in splits.items():
            found = find_duplicates(hashes)
            counts.duplicates[split], counts.conflicts[split] = found.extra_rows, int(found.conflicting.sum())
        return counts

    def add_classes(self, split: str, labels: Numbers, sizes: Numbers) -> None:
        before = self.classes.get(split, (labels[:0], sizes[:0]))
        labels, places = np.unique(np.append(before[0], labels), return_inverse=True)
        self.classes[split] = labels, np.bincount(places, np.append(before[1], sizes)).astype(np.int64)


@dataclass(frozen=True)
class SortHashes:
    split: str
    name: str
    shards: list[Shard]
    buckets: int
    requests: int
    seconds: ClassVar[float] = 1
    divisible: ClassVar[bool] = False

    def steps(self, shared: Mapping[str, Context], retried: bool) -> Iterator[object]:
        context = shared[self.split]
        hashes = read_row_hashes(context.output, self.shards, len(context.columns))
        buckets = ((hashes["content"] >> np.uint64(16)) % np.uint64(self.buckets)).astype(np.uint16)
        context.work.put(self.name, hashes[np.argsort(buckets, kind="stable")].tobytes())
        ends = np.append(0, np.bincount(buckets, minlength=self.buckets).cumsum()) * ROW_HASH.itemsize
        yield self.split, self.name, ends, class_sizes(hashes)


@dataclass(frozen=True)
class CountBucket:
    name: str
    spans: dict[str, list[Span]]
    requests: int
    seconds: ClassVar[float] = 1
    divisible: ClassVar[bool] = False

    def steps(self, shared: Mapping[str, Context], retried: bool) -> Iterator[object]:
        fetched = {split: shared[split].work.read_spans(spans) for split, spans in self.spans.items()}
        yield Counts.of({s: np.frombuffer(b"".join(data for _, data in own), ROW_HASH) for s, own in fetched.items()})


def count_rows(contexts: Mapping[str, Context], shards: Mapping[str, Sequence[Shard]], engine: StartEngine) -> Counts:
    """Of these splits' shards."""
    if (rows := sum(shard.rows for own in shards.values() for shard in own)) <= ROWS_AT_ONCE:
        hashes = {s: read_row_hashes(contexts[s].output, own, len(contexts[s].columns)) for s, own in shards.items()}
        counts = Counts.of(hashes)
        counts.classes = {split: class_sizes(own) for split, own in hashes.items()}
        return counts
    buckets, counts, (run, _) = -(-rows // ROWS_AT_ONCE), Counts(), engine()
    needs = [Needs(None, context.work, context.versions) for context in contexts.values()]
    sorts = [
        SortHashes(split, f"hashes-{number}-{at:05}-of-{buckets}.bin", some, buckets, len(some))
        for number, (split, own) in enumerate(shards.items())
        for at, some in enumerate(_in_lots(own))
    ]
    spans: list[dict[str, list[Span]]] = [{split: [] for split in shards} for _ in range(buckets)]
    with closing(run(Phase(contexts, sorts, needs))) as results:
        for split, name, ends, sizes in results:
            counts.add_classes(split, *sizes)
            for own, start, size in zip(spans, ends.tolist(), np.diff(ends).tolist(), strict=False):
                own[split].append(Span(name, start, size))
    tasks = [CountBucket(f"the count of bucket {at}", own, len(sorts)) for at, own in enumerate(spans)]
    with closing(run(Phase(contexts, tasks, needs))) as results:
        for own in results:
            counts.duplicates += own.duplicates
            counts.conflicts += own.conflicts
            counts.leaks += own.leaks
    return counts


def _in_lots(shards: Sequence[Shard]) -> Iterator[list[Shard]]:
    lot, rows = [], 0
    for shard in shards:
        lot.append(msgspec.structs.replace(shard, packed=b"", counts={}))
        if (rows := rows + shard.rows) >= ROWS_AT_ONCE or shard is shards[-1]:
            yield lot
            lot, rows = [], 0
