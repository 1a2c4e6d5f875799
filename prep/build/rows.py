"""From a shard's samples to its bytes. No I/O."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from prep.build.context import Context
from prep.errors import Reject, Unusable
from prep.format.columns import LABEL
from prep.format.shard import Account, Rejected, write_shard
from prep.sources.carried import set_apart
from prep.sources.source import CARRIED, Sample
from prep.storage.folder import Bytes


class Rows:
    """One shard's rows, gathered as its samples arrive. They keep the table's order unless it gives a `position`."""

    def __init__(self, context: Context, samples: pa.Table) -> None:
        self._context, self._samples = context, samples
        placed = "position" in samples.column_names
        self._positions: Sequence[int] = samples["position"].to_pylist() if placed else range(len(samples))
        self._problems = samples["problem"].to_pylist() if "problem" in samples.column_names else None
        self._figures: Counter[str] = Counter()
        self._convert = context.kernel.converter(self._figures)
        self._rows: list[tuple[Any, ...] | None] = [None] * len(samples)
        self._rejects: dict[int, Rejected] = {}
        self._every = context.measure_every

    @property
    def rejects(self) -> list[Rejected]:
        return [self._rejects[position] for position in sorted(self._rejects)]

    def add(self, sample: Sample) -> None:
        """This is the one error boundary: bugs and outages fail the shard."""
        row, key, data, fields = sample
        position = self._positions[row]
        try:
            if self._problems and self._problems[row]:
                raise Reject(*self._problems[row].split(": ", 1))
            if isinstance(data, Reject):
                raise data
            self._rows[position] = (*self._convert(data, position % self._every == 0), *fields, key)
        except Reject as reject:
            self._rejects[position] = Rejected(key, reject.reason, reject.detail)
        except Unusable as error:
            raise error.at(key) from None

    def stored_bytes(self, row: int) -> int:
        """About what a sample that was added takes in the file."""
        if (values := self._rows[self._positions[row]]) is None:
            return 0
        carried = [self._samples[name][row].as_py() for name in self._samples.column_names if name.startswith(CARRIED)]
        return sum(4 + len(v) if isinstance(v, str | bytes) else np.asarray(v).nbytes for v in (*values, *carried))

    def encode(self, name: str) -> Bytes:
        """The file of that name, which lasts until this thread encodes another."""
        columns, kernel = self._context.columns, self._context.kernel
        kept = [position for position, row in enumerate(self._rows) if row is not None]
        samples = self._samples.take(np.argsort(self._positions)[kept])
        made = zip(*filter(None, self._rows), strict=True)
        _, carried = set_apart(samples)
        values = {
            c.name: carried[c.name].to_pylist() if c.name in carried.column_names else next(made, ()) for c in columns
        }
        account = Account(
            rejects=self.rejects,
            figures=dict(self._figures),
            num_classes=max(-1, max(values[LABEL.name], default=-1)) + 1 if LABEL in columns else 0,
            statistics=kernel.statistics(values),
            content_columns=len(kernel.columns()),
        )
        return write_shard(name, columns, list(values.values()), account)
