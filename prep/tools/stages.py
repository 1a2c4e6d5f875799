"""How fast this machine can read, decode and copy a data set's rows, each stage by itself."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from prep import seeded
from prep.load.read.prefetch import default_workers, fetchers
from prep.load.read.shard_reader import RowGroup, ShardReader


@dataclass(frozen=True)
class Rates:
    rates: dict[str, float]
    """Rows a second, for "read", "decode" and "copy"."""
    read_bytes_per_second: float

    @property
    def slowest(self) -> str:
        return min(self.rates, key=self.rates.__getitem__)


def measure_stages(stored: ShardReader, seconds: float = 2.0, to_gpu: float | None = None) -> Rates:
    """Reads random row groups as a loader would, so what is cached counts as cached.

    "copy" is within memory, unless `to_gpu` gives the bytes a second that reach a GPU.
    """
    kept: list[RowGroup] = []

    def read(group: int) -> int:
        if time.monotonic() > deadline:
            return 0
        loaded = stored.row_group(group)
        kept[:] = [loaded]
        return len(loaded.content)

    first = stored.row_group(0)  # Connecting and importing are not reading.
    groups = seeded.permutation(len(stored.groups), time.time_ns()).tolist()
    groups = [group for group in groups if group][:4096] or [0]
    start = time.monotonic()
    deadline = start + seconds
    with ThreadPoolExecutor(fetchers(stored.folder.remote)) as pool:
        bytes_per_second = sum(pool.map(read, groups)) / (time.monotonic() - start)
    loaded, manifest = (kept or [first])[0], stored.manifest
    columns = [(i, column) for i, column in enumerate(manifest.columns) if column.shape]
    coded = any(column.compressed for _, column in columns)
    times, size, deadline = [], 0, time.monotonic() + seconds / 2
    for entry in loaded.index[:2000].tolist():
        start = time.perf_counter()
        size += sum(
            np.asarray(c.decode(loaded.content.data[entry[2 * i] :][: entry[2 * i + 1]])).nbytes for i, c in columns
        )
        times.append(time.perf_counter() - start)
        if time.monotonic() > deadline:
            break
    row_bytes = max(1, size / len(times))
    source, target = np.ones((2, 32 << 20), np.uint8)
    start = time.perf_counter()
    target[:] = source
    copying = to_gpu or len(source) / (time.perf_counter() - start)
    rates = {"read": bytes_per_second * manifest.rows / manifest.bytes, "copy": copying / row_bytes}
    if coded:
        rates["decode"] = default_workers() / float(np.median(times))
    return Rates(rates, bytes_per_second)
