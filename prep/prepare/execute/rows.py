"""From a batch's samples to the bytes of a shard or a piece. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from prep.errors import Reject, Unusable
from prep.fields import FIRST_STEP, KEY, LABEL
from prep.fields.field import Encoded
from prep.format.piece import Piece, as_names, piece_schema, write_piece
from prep.format.shard import FIRST_ROW, Account, Rejected, write_shard
from prep.kernels import Row, calls_of
from prep.ops.stored_values import Numbers
from prep.prepare.context import Context
from prep.sources.samples import Samples
from prep.sources.source import Sample
from prep.storage.folder import Bytes

Values = Mapping[str, Sequence[Encoded]]


class Rows:
    """One batch's rows, gathered as its samples arrive. They keep their order unless they have `positions`."""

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
        position = self._positions[sample.row]
        try:
            if isinstance(problem := self._problems.get(sample.row, sample.data), Reject):
                raise problem
            self._add(position, sample)
        except Reject as reject:
            self._rejects[position] = Rejected(sample.key, str(reject.reason), str(reject.detail))
        except Unusable as error:
            raise error.at(sample.key) from None

    def _add(self, position: int, sample: Sample) -> None:
        self._rows[position] = (*self._convert(sample.data, position % self._every == 0), sample.label, sample.key)

    def stored_bytes(self, row: int) -> int:
        """About what a sample that was added takes in the file."""
        passed = [column[row].as_py() for column in self._samples.passthrough.values()]
        return sum(row_bytes([*made, key, *passed]) for *made, _, key in self._rows_at(self._positions[row]))

    def stored_rows(self, row: int) -> int:
        """How many rows a sample that was added has given."""
        return len(self._rows_at(self._positions[row]))

    def _rows_at(self, position: int) -> Sequence[Row]:
        return list(filter(None, [self._rows[position]]))

    def _stored(self) -> tuple[Sequence[int], Sequence[Row]]:
        """The rows in their stored order, after the position of each one's sample."""
        return [position for position, row in enumerate(self._rows) if row is not None], list(filter(None, self._rows))

    def shard(self, name: str) -> Bytes:
        """The file of that name, which lasts until this thread makes another."""
        values = self._values()
        account = account_of(self._context, values, self.rejects, dict(self._figures))
        return write_shard(name, self._context.columns, self._sizes(values), partial(self._arrays, values), account)

    def piece(self, name: str, classes: list[str] | None) -> Bytes:
        """As `shard`. With `classes`, labels are stored as those names."""
        return self._piece(name, classes, self._values(), self.rejects, dict(self._figures))

    def earlier_pieces(self) -> list[Piece]:
        """Those that hold some of its rows. It is called once, after the last sample and before `piece`."""
        return []

    def _piece(
        self, name: str, classes: list[str] | None, values: Values, rejects: list[Rejected], figures: dict[str, int]
    ) -> Bytes:
        columns = self._context.columns
        schema, names = piece_schema(columns, bool(classes)), pa.array(classes or [], pa.string())

        def batch(rows: slice) -> pa.RecordBatch:
            arrays = zip(columns, self._arrays(values, rows), strict=True)
            named = [as_names(own, names) if classes and c.name == LABEL.name else own for c, own in arrays]
            return pa.record_batch([own.cast(field.type) for own, field in zip(named, schema, strict=True)], schema)

        counts = Counter(values[LABEL.name] if LABEL in columns else ())
        labels = {classes[label] if classes else str(label): count for label, count in counts.items() if label >= 0}
        sizes, facts = self._sizes(values), (labels, bool(classes), further_rows(self._context, values))
        return write_piece(name, len(sizes), int(sizes.sum()), batch, rejects, figures, *facts)

    def _values(self) -> dict[str, Sequence[Encoded]]:
        """By column, in the stored order."""
        return self._by_column(*self._stored())

    def _by_column(self, kept: Sequence[int], stored: Sequence[Row]) -> dict[str, Sequence[Encoded]]:
        rows = np.argsort(self._positions)[np.array(kept, np.int64)]
        names = [*(column.name for column in self._context.kernel.columns()), LABEL.name, KEY.name]
        made = list(zip(names, zip(*stored, strict=True), strict=False))
        # A label that the kernel made beats one that came with the sample.
        values = dict(reversed(made)) | {n: v.take(rows).to_pylist() for n, v in self._samples.passthrough.items()}
        return {column.name: values.get(column.name, ()) for column in self._context.columns}

    def _sizes(self, values: Values) -> Numbers:
        return np.sum([column.stored_bytes(values[column.name]) for column in self._context.columns], 0, np.int64)

    def _arrays(self, values: Values, rows: slice) -> list[pa.Array]:
        return [column.to_arrow(values[column.name][rows]) for column in self._context.columns]


class SeveralRows(Rows):
    """For kernels that may make any number of rows of one sample."""

    def __init__(self, context: Context, samples: Samples) -> None:
        super().__init__(context, samples)
        self._held: dict[int, list[Row]] = {}

    def _rows_at(self, position: int) -> Sequence[Row]:
        return self._held.get(position, ())

    def _stored(self) -> tuple[Sequence[int], Sequence[Row]]:
        positions = sorted(self._held)
        return [at for at in positions for _ in self._held[at]], [row for at in positions for row in self._held[at]]


def row_bytes(values: Sequence[Encoded]) -> int:
    return sum(4 + len(own) if isinstance(own, str | bytes) else np.asarray(own).nbytes for own in values)


def further_rows(context: Context, values: Values) -> int:
    if FIRST_STEP in context.columns:
        return sum(map(bool, values[FIRST_STEP.name]))
    calls = calls_of(context.kernel)
    return sum(not key.endswith(FIRST_ROW) for key in values[KEY.name]) if calls and calls.code.yields else 0


def account_of(context: Context, values: Values, rejects: list[Rejected], figures: dict[str, int]) -> Account:
    columns, kernel = context.columns, context.kernel
    of_fields = {n: s for c in columns if len(values[KEY.name]) for n, s in c.statistics(values[c.name]).items()}
    return Account(
        rejects=rejects,
        figures=figures,
        num_classes=max(-1, max(values[LABEL.name], default=-1)) + 1 if LABEL in columns else 0,
        statistics=kernel.statistics(values) | of_fields,
        content_columns=len(kernel.columns()),
        further_rows=further_rows(context, values),
    )
