"""A batch's rows where the user's code makes them: any number for a sample, and some samples at a time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from prep import seeded
from prep.errors import Reject
from prep.fields import LABEL
from prep.fields.field import Encoded
from prep.format.shard import NO_ROWS, Rejected, row_key
from prep.kernels import Row
from prep.kernels.stored_episodes import StoredEpisodes
from prep.kernels.user.calls import Named, Result
from prep.kernels.user.resolved import Limit, UserKernel
from prep.prepare.context import Context
from prep.prepare.execute.fields import SampleFields
from prep.prepare.execute.rows import Rows, SeveralRows
from prep.prepare.execute.spilling_rows import Spill, SpillingRows
from prep.sources.samples import Samples
from prep.sources.source import Sample
from prep.storage.folder import Bytes


def rows_of(context: Context, samples: Samples, spill: Spill | None = None) -> Rows:
    if isinstance(context.kernel, StoredEpisodes):
        return SpillingRows(context, samples, spill)
    return NamedRows(context, samples) if isinstance(context.kernel, UserKernel) else Rows(context, samples)


class NamedRows(SeveralRows):
    """The plan says which samples share a call, whatever the order in which they arrive."""

    def __init__(self, context: Context, samples: Samples) -> None:
        super().__init__(context, samples)
        kernel = cast(UserKernel, context.kernel)
        self._kernel, self._yields, self._limit = kernel, kernel.calls.code.yields, Limit()
        self._fields = SampleFields(samples, kernel.calls.fields)
        self._call_of = _calls(samples, kernel.calls.batch_size or 1, by_file=self._yields)
        self._lacking = np.bincount(self._call_of).tolist()
        self._waiting: dict[int, dict[int, tuple[Named, float | None]]] = defaultdict(dict)
        self._classes: dict[str, int] = {}

    @property
    def rejects(self) -> list[Rejected]:
        """The rows of one table that gave nothing share an entry, since they may be most of a billion."""
        members = self._samples.members
        if members is None or self._samples.names is not None or not pa.types.is_integer(members.type):
            return super().rejects
        entries: dict[object, Rejected] = {}
        for at, own in enumerate(super().rejects):
            first = entries.get(which := own.key.rpartition("#")[0] if own.reason == NO_ROWS else at)
            entries[which] = Rejected(first.key, NO_ROWS, "", first.samples + 1) if first else own
        return list(entries.values())

    def add(self, sample: Sample) -> None:
        super().add(sample)
        call = self._call_of[sample.row]
        self._lacking[call] -= 1
        if not self._lacking[call] and (waiting := self._waiting.pop(call, None)):
            self._call(waiting)

    def _add(self, position: int, sample: Sample) -> None:
        self._waiting[self._call_of[sample.row]][sample.row] = (
            self._kernel.prepared(self._fields.named(sample)),
            sample.label,
        )

    def _reject(self, row: int, key: str, reject: Reject) -> None:
        self._rejects[self._positions[row]] = Rejected(key, str(reject.reason), str(reject.detail))

    def _call(self, waiting: dict[int, tuple[Named, float | None]]) -> None:
        rows = sorted(waiting)
        measure = self._positions[rows[0]] % self._every == 0

        def keep(sample: Named, result: Result) -> Row:
            made = self._convert((sample, result), measure)
            if self._yields:
                self._limit.add(sample, made)
            return made

        outcomes = self._kernel.calls.results([waiting[row][0] for row in rows], keep)
        for row, made in zip(rows, outcomes, strict=True):
            sample, label = waiting[row]
            if isinstance(made, Reject) or not made:
                self._reject(row, sample.key, made if isinstance(made, Reject) else Reject(NO_ROWS))
            else:
                self._held[self._positions[row]] = [
                    (*own, label, row_key(sample.key, number) if self._yields else sample.key)
                    for number, own in enumerate(made)
                ]

    def _stored(self) -> tuple[Sequence[int], Sequence[Row]]:
        """One sample's rows are shuffled among the others, unless the source's order is kept."""
        positions, rows = super()._stored()
        if not (self._yields and self._samples.positions is not None and rows):
            return positions, rows
        order = seeded.permutation(len(rows), rows[0][-1]).tolist()
        return [positions[at] for at in order], [rows[at] for at in order]

    def _values(self) -> dict[str, Sequence[Encoded]]:
        values = super()._values()
        if self._kernel.names_classes:
            number = self._classes.setdefault
            values[LABEL.name] = [number(name, len(self._classes)) for name in values[LABEL.name]]
        return values

    def piece(self, name: str, classes: list[str] | None) -> Bytes:
        values = self._values()
        classes = list(self._classes) if self._kernel.names_classes else classes
        return self._piece(name, classes, values, self.rejects, dict(self._figures))


def _calls(samples: Samples, size: int, by_file: bool) -> list[int]:
    """Each sample's call. With `by_file`, none has samples of two packed files, since an update takes each alone."""
    rows = np.arange(len(samples))
    if by_file and samples.members is not None:
        files = samples.files.cast(pa.large_string()).combine_chunks().dictionary_encode().indices.to_numpy()
        rows -= np.maximum.accumulate(rows * (np.diff(files, prepend=-1) != 0))
    return list((np.cumsum(rows % size == 0) - 1).tolist())
