"""Building shards: the one routine under every engine."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from prep.build.plan import Planned, load_samples, versions
from prep.errors import PrepError, Reject, Unusable
from prep.format import names
from prep.format.columns import LABEL, Column
from prep.format.manifest import to_json
from prep.format.shard import Account, Receipt, Rejected, describe_shard, write_shard
from prep.kernels import Settled
from prep.sources import source_named
from prep.sources.source import CARRIED, Sample
from prep.storage.folder import Bytes, Folder


@dataclass(frozen=True)
class Context:
    """What all the tasks of one data set share."""

    input: Folder
    output: Folder
    kernel: Settled
    layout: str
    columns: tuple[Column, ...]
    versions: dict[str, str]
    samples: int

    @property
    def measure_every(self) -> int:
        """One row in so many gets the costly figures: at least 64 rows, and few enough to cost about 1%."""
        return max(1, min(256, self.samples // 64))


@dataclass(frozen=True)
class Task:
    """Shards that one CPU builds in a row."""

    context: int
    shards: list[Planned]


def check_worker(context: Context, where: str) -> None:
    """Raise unless this process would write the planned bytes, to the place where the driver looks for them."""
    own = versions()
    if differing := [name for name in own if own[name] != context.versions.get(name)]:
        has, wanted = (", ".join(f"{name} {side.get(name)}" for name in differing) for side in (own, context.versions))
        raise PrepError(
            f"{where} has {has}, but {context.output.uri} was planned with {wanted}, which may give other bytes. "
            "Install the planned versions there, or the same ones everywhere and pass --overwrite."
        )
    for folder, present in (
        (context.input, context.input.peek),
        (context.output, lambda: context.output.stat(names.PLAN)),
    ):
        if not folder.remote and not present():
            raise PrepError(f"{where} does not share {folder.uri} with the driver. Use s3:// or a shared file system.")


def build_shards(context: Context, shards: Sequence[Planned], starting: Callable[[str], None]) -> Iterator[Receipt]:
    """Build and publish each shard. `starting` hears each sample's key just before the kernel sees it."""
    tables = [load_samples(context.output, shard) for shard in shards]
    owners = np.repeat(np.arange(len(tables)), list(map(len, tables))).tolist()
    firsts = np.cumsum([0, *map(len, tables)]).tolist()
    begun: dict[int, Rows] = {}
    for sample in source_named(context.kernel.kind, context.layout).read(context.input, pa.concat_tables(tables)):
        owner = owners[sample.row]
        if owner not in begun:
            begun[owner] = Rows(context, tables[owner])
        starting(sample.key)
        if begun[owner].add(sample, sample.row - firsts[owner]):
            starting("")
            yield _publish(context, shards[owner].name, begun.pop(owner).encode())


class Rows:
    """One shard's rows, gathered as its samples arrive."""

    def __init__(self, context: Context, samples: pa.Table) -> None:
        self._context, self._samples = context, samples
        self._positions: list[int] = samples["position"].to_pylist()
        self._problems = samples["problem"].to_pylist() if "problem" in samples.column_names else None
        self._figures: Counter[str] = Counter()
        self._convert = context.kernel.converter(self._figures)
        self._rows: list[tuple[Any, ...] | None] = [None] * len(samples)
        self._rejects: dict[int, Rejected] = {}
        self._awaited, self._every = len(samples), context.measure_every

    def add(self, sample: Sample, row: int) -> bool:
        """True once the last has come. This is the one error boundary: bugs and outages fail the shard."""
        position = self._positions[row]
        try:
            if self._problems and self._problems[row]:
                raise Reject(*self._problems[row].split(": ", 1))
            if isinstance(sample.data, Reject):
                raise sample.data
            values = self._convert(sample.data, position % self._every == 0)
            self._rows[position] = (*values, *sample.fields, sample.key)
        except Reject as reject:
            self._rejects[position] = Rejected(sample.key, reject.reason, reject.detail)
        except Unusable as error:
            raise error.at(sample.key) from None
        self._awaited -= 1
        return not self._awaited

    def stored_bytes(self, row: int) -> int:
        """About what a sample that was added takes in the file."""
        if (values := self._rows[self._positions[row]]) is None:
            return 0
        carried = [self._samples[name][row].as_py() for name in self._samples.column_names if name.startswith(CARRIED)]
        return sum(4 + len(v) if isinstance(v, str | bytes) else np.asarray(v).nbytes for v in (*values, *carried))

    def encode(self) -> Bytes:
        columns, kernel = self._context.columns, self._context.kernel
        kept = [position for position, row in enumerate(self._rows) if row is not None]
        samples = self._samples.take(np.argsort(self._positions)[kept])
        made = zip(*filter(None, self._rows), strict=True)
        values = {
            c.name: samples[CARRIED + c.name].to_pylist()
            if CARRIED + c.name in samples.column_names
            else next(made, ())
            for c in columns
        }
        account = Account(
            rejects=[self._rejects[position] for position in sorted(self._rejects)],
            figures=dict(self._figures),
            num_classes=max(-1, max(values[LABEL.name], default=-1)) + 1 if LABEL in columns else 0,
            statistics=kernel.statistics(values),
            content_columns=len(kernel.columns()),
        )
        return write_shard(columns, list(values.values()), account)


def _publish(context: Context, name: str, data: Bytes) -> Receipt:
    """The first attempt to arrive wins, and the index and the receipt describe the file that won."""
    output = context.output
    if output.put(name, data, replace=False):
        receipt, index = describe_shard(name, data, context.columns)
    else:
        try:
            receipt, index = describe_shard(name, output.read(name), context.columns)
        except (pa.ArrowInvalid, OSError):  # No attempt publishes part of a file, so it was damaged since.
            output.put(name, data)
            receipt, index = describe_shard(name, data, context.columns)
    output.put(names.index(name), index)
    output.put(names.receipt(name), to_json(receipt))
    return receipt
