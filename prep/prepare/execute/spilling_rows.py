"""A batch's rows where a sample is an episode, which may be too long to hold."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, cast

from prep.format.piece import Piece
from prep.kernels import Row
from prep.kernels.stored_episodes import StoredEpisodes
from prep.prepare.context import Context
from prep.prepare.execute.rows import SeveralRows, row_bytes
from prep.sources.samples import Samples
from prep.sources.source import Sample
from prep.storage.folder import Bytes

_HELD_BYTES = 8 << 20
"""A larger row is written at once as a piece of its own, since a batch's size rests on a guess."""

Spill = Callable[[str, Callable[[str, list[str] | None], Bytes]], Piece | None]
"""Stores a piece under a name that sorts by this text. The function gives its bytes, as `Rows.piece` does."""


class SpillingRows(SeveralRows):
    """With `spill`, most rows go into pieces that come before the batch's own, in the samples' order."""

    def __init__(self, context: Context, samples: Samples, spill: Spill | None) -> None:
        super().__init__(context, samples)
        self._spill = spill if cast(StoredEpisodes, context.kernel).streamed else None
        self._spilled: dict[int, list[Piece | None]] = {}
        self._spilled_bytes: dict[int, int] = {}
        self._counts: dict[int, int] = {}

    def _add(self, position: int, sample: Sample) -> None:
        held: list[Row] = []
        pieces: list[Piece | None] = []
        size = spilled = count = 0
        with closing(cast(Generator[Row], self._convert(sample.data, position % self._every == 0))) as rows:
            for row in rows:
                held.append((*row, sample.label, sample.key))
                count += 1
                if self._spill and (size := size + row_bytes(row)) > _HELD_BYTES + spilled:
                    pieces.append(self._write(position, len(pieces), [(position, own) for own in held]))
                    held, spilled = [], size
        self._held[position], self._counts[position] = held, count
        if pieces:
            self._spilled[position], self._spilled_bytes[position] = pieces, spilled

    def _write(self, position: int, number: int, rows: Sequence[tuple[int, Row]]) -> Piece | None:
        assert self._spill
        stored: Any = zip(*rows, strict=True)
        values = self._by_column(*stored)
        return self._spill(
            f"{position:06}-{number:06}", lambda name, classes: self._piece(name, classes, values, [], {})
        )

    def earlier_pieces(self) -> list[Piece]:
        """Rows that are still held between the spilled ones are written now, so that the order stands."""
        pieces: list[Piece | None] = []
        run: list[tuple[int, Row]] = []
        last = max(self._spilled, default=-1)
        for position in sorted(own for own in self._held if own <= last):
            if position in self._spilled:
                if run:
                    pieces.append(self._write(run[0][0], len(self._spilled.get(run[0][0], ())), run))
                pieces, run = pieces + self._spilled[position], []
            run += [(position, row) for row in self._held.pop(position)]
        if run:
            self._held[run[0][0]] = [row for _, row in run]
        return list(filter(None, pieces))

    def stored_bytes(self, row: int) -> int:
        return super().stored_bytes(row) + self._spilled_bytes.get(self._positions[row], 0)

    def stored_rows(self, row: int) -> int:
        return self._counts.get(self._positions[row], 0)
