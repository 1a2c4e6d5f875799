"""From a shard's samples to its bytes. No I/O."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from prep.errors import Reject, Unusable
from prep.fields import KEY, LABEL
from prep.format.shard import Account, Rejected, write_shard
from prep.kernels import Row
from prep.prepare.context import Context
from prep.sources.samples import Samples
from prep.sources.source import Sample
from prep.storage.folder import Bytes


class Rows:
    """One shard's rows, gathered as its samples arrive. They keep their order unless they have `positions`."""

    def __init__(self, context: Context, samples: Samples) -> None:
        self._context, self._samples = context, samples
        positions = samples.positions
        self._positions: Sequence[int] = range(len(samples)) if positions is None else positions.to_pylist()
        self._problems = samples.rejects()
        self._figures: Counter[str] = Counter()
        self._convert = context.kernel.converter(self._figures)
        self._rows: list[Row | None] = [None] * len(samples)
        self._rejects: dict[int, Rejected] = {}
        self._every = context.measure_every

    @property
    def rejects(self) -> list[Rejected]:
        return [self._rejects[position] for position in sorted(self._rejects)]

    def add(self, sample: Sample) -> None:
        """This is the one error boundary: bugs and outages fail the shard."""
        row, key, data, label = sample
        position = self._positions[row]
        try:
            if row in self._problems:
                raise self._problems[row]
            if isinstance(data, Reject):
                raise data
            self._rows[position] = (*self._convert(data, position % self._every == 0), label, key)
        except Reject as reject:
            self._rejects[position] = Rejected(key, reject.reason, reject.detail)
        except Unusable as error:
            raise error.at(key) from None

    def stored_bytes(self, row: int) -> int:
        """About what a sample that was added takes in the file."""
        if (values := self._rows[self._positions[row]]) is None:
            return 0
        *made, _, key = values
        passed = [column[row].as_py() for column in self._samples.passthrough.values()]
        return sum(4 + len(v) if isinstance(v, str | bytes) else np.asarray(v).nbytes for v in (*made, key, *passed))

    def encode(self, name: str) -> Bytes:
        """The file of that name, which lasts until this thread encodes another."""
        columns, kernel = self._context.columns, self._context.kernel
        kept = [position for position, row in enumerate(self._rows) if row is not None]
        rows, names = np.argsort(self._positions)[kept], [*(c.name for c in kernel.columns()), LABEL.name, KEY.name]
        made = list(zip(names, zip(*filter(None, self._rows), strict=True), strict=False))
        # A label that the kernel made beats one that came with the sample.
        values = dict(reversed(made)) | {n: v.take(rows).to_pylist() for n, v in self._samples.passthrough.items()}
        values = {column.name: values.get(column.name, ()) for column in columns}
        account = Account(
            rejects=self.rejects,
            figures=dict(self._figures),
            num_classes=max(-1, max(values[LABEL.name], default=-1)) + 1 if LABEL in columns else 0,
            statistics=kernel.statistics(values)
            | {n: s for c in columns if kept for n, s in c.statistics(values[c.name]).items()},
            content_columns=len(kernel.columns()),
        )
        return write_shard(name, columns, list(values.values()), account)
