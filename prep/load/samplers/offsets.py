"""Windows in which each field has its own steps, around every step of an episode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from prep.errors import PrepError
from prep.fields import FIRST_STEP, STEPS, Field
from prep.fields.deferred import Columns
from prep.format.episode_rows import EpisodeRows
from prep.format.manifest import Manifest
from prep.load.read.step_window import StepReads
from prep.load.read.stores import Stores
from prep.load.samplers.sampler import BatchIndex, BufferSpec, Sampler
from prep.load.samplers.steps import block_size, check_normalise, has_steps, normalised, take_steps
from prep.ops.stored_values import Allocate, Numbers

if TYPE_CHECKING:
    from prep.load.samplers.windows import Windows

_MOST_OFFSETS = 1 << 20
_GAP = 16
"""The steps between two offsets that are further apart are not read."""


def checked_offsets(offsets: Any) -> dict[str, tuple[int, ...]]:
    example = '{"action": range(16), "observation.images.top": [-1, 0]}'
    if not isinstance(offsets, Mapping):
        raise PrepError(f"offsets can't be {offsets!r:.60}. Give each field's steps, as in {example}.")
    checked = {}
    for name, given in offsets.items():
        steps = np.asarray(given[: _MOST_OFFSETS + 1] if isinstance(given, range) else given)
        if steps.ndim != 1 or steps.dtype.kind not in "iu" or not 0 < len(steps) <= _MOST_OFFSETS:
            raise PrepError(
                f"The offsets of {name} can't be {given!r:.60}. Give whole steps, not seconds, as in {example}."
            )
        checked[name] = tuple(steps.clip(-(1 << 40), 1 << 40).tolist() if steps.itemsize == 8 else steps.tolist())
    return dict(sorted(checked.items()))


@dataclass(frozen=True, eq=False)
class OffsetWindows(Sampler):
    """`Windows` with `offsets`, over one data set."""

    asked: Windows
    offsets: Mapping[str, Sequence[int]]
    episodes: EpisodeRows

    def usual_texts(self) -> Sequence[str]:
        return "task", "language_instruction"

    def __repr__(self) -> str:
        return repr(self.asked)

    def counts(self, stores: Stores) -> Numbers:
        return self.asked.starts_in(self.episodes, 1)

    def choose(self, manifest: Manifest, fields: Sequence[Field]) -> list[Field]:
        per_step = [column.name for column in fields if has_steps(column)]
        if unknown := [name for name in self.offsets if name not in per_step]:
            chosen = " that columns= chooses" * any(
                own.name == unknown[0] and has_steps(own) for own in manifest.columns
            )
            raise PrepError(
                f"offsets names {unknown[0]!r}, but the fields with steps{chosen} are {', '.join(per_step)}."
            )
        if taken := [
            column.name
            for column in fields
            if column.name.removesuffix("_is_pad") in self.offsets.keys() - {column.name}
        ]:
            raise PrepError(f"Windows add {taken[0]}, and this data set has that column. Leave it out with columns=.")
        check_normalise(self.asked.normalise, manifest, per_step)
        return [column for column in fields if column not in (STEPS, FIRST_STEP)]

    def buffers(self, manifest: Manifest, fields: Sequence[Field]) -> BufferSpec:
        return BufferSpec([len(self.offsets.get(own.name, "1")) * own.decoded_bytes for own in fields if own.shape])

    def step_reads(self, manifest: Manifest, fields: Sequence[Field]) -> StepReads:
        reach = {}
        for name, offsets in self.offsets.items():
            ordered = np.unique(offsets)
            reach[name] = [
                (int(own[0]), int(own[-1])) for own in np.split(ordered, np.flatnonzero(np.diff(ordered) > _GAP) + 1)
            ]
        spans = {name: max(last - first + 1 for first, last in own) for name, own in reach.items()}
        block = block_size(manifest, self.episodes, self.asked.shift, spans)
        return StepReads(self.episodes, self._step_of, {own: reach.get(own.name, [(0, 0)]) for own in fields}, block)

    def _step_of(self, rows: Numbers, within: Numbers) -> Numbers:
        return self.asked.step_of(self.episodes, rows, within)

    def gather(self, fields: Sequence[Field], index: BatchIndex, allocate: Allocate) -> Columns:
        episodes, steps, columns = self.episodes, self._step_of(index.rows, index.within), Columns()
        begin, end = episodes.bounds(index.rows)
        for column in fields:
            if not has_steps(column):
                columns[column.name] = column.gather(index.values[column.name], allocate)
            elif column.name not in self.offsets:
                columns[column.name] = take_steps(column, index, episodes, steps, None, allocate)
            else:
                wanted = steps[:, None] + self.offsets[column.name]
                inside = wanted.clip(begin[:, None], end[:, None] - 1)
                columns[column.name] = take_steps(column, index, episodes, inside, None, allocate)
                columns[f"{column.name}_is_pad"] = inside != wanted
        return columns | {"episode": episodes.first_rows[episodes.owners[index.rows]], "start": steps - begin}

    def finish(self, manifest: Manifest, index: BatchIndex, columns: Columns) -> Columns:
        for name, values in columns.items():
            if isinstance(values, np.ndarray):
                axes = 1 + (name in self.offsets)
                columns[name] = normalised(self.asked.normalise, name, values, axes, manifest.statistics.get(name))
        return columns
