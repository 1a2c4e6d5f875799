"""Windows of consecutive steps, cut from episodes or from any arrays at training time."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.fields import FIRST_STEP, STEPS, Array, Field
from prep.fields.array import SIDE_BYTES, Steps
from prep.fields.deferred import Columns, Tiled
from prep.fields.image_batch import ImageBatch
from prep.format.episode_rows import EpisodeRows
from prep.format.manifest import Manifest, checksum, to_json
from prep.load.read.step_window import StepReads
from prep.load.read.stores import Stores
from prep.load.samplers.offsets import OffsetWindows, checked_offsets
from prep.load.samplers.rows import Rows
from prep.load.samplers.sampler import BatchIndex, BufferSpec, Sampler, counts_of
from prep.load.samplers.steps import block_size, check_normalise, has_steps, normalised, take_steps
from prep.ops.stored_values import Allocate, Numbers
from prep.settings import check_settings

_UNCHECKED = ("offsets", "_episodes", "_timed")


@dataclass(frozen=True)
class Windows(Sampler):
    """Each sample is `length` consecutive steps of one episode, or entries along the first axis of a row's arrays.

    A batch has every field as (windows, length, ...), and each window's `episode` (its row), `start` and `length`.
    `mask` is false past a window's own length, where values are zero. `goal` is tiled over time, as a view.

    With `offsets` in place of a length, every step of an episode is a sample, and each field has steps of its own.
    """

    length: int = 0
    shift: int = 1
    """Steps from one window's start to the next."""
    min_length: int | None = None
    """Draw each window's own length from this to `length`, anew each epoch."""
    goal: str | None = None
    """A field or camera whose value at a window's last step is its goal."""
    normalise: bool | tuple[str, ...] = False
    """Bring these fields, or all floating-point ones, to mean 0 and std 1."""
    arrays: tuple[str, ...] | str = ()
    """For rows that are no episodes, the arrays to cut, which must be equally long. By default all."""
    offsets: Mapping[str, Iterable[int]] | None = None
    """For some fields, the steps to give, counted from the sample's own. The others give that step, with no time axis.

    Past an episode's ends its first or last step repeats, and `<field>_is_pad` is true.
    """
    _episodes: EpisodeRows | None = field(default=None, compare=False)
    _timed: Sequence[str] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        if isinstance(self.normalise, str):
            object.__setattr__(self, "normalise", (self.normalise,))
        if self.offsets is None and isinstance(self.length, Mapping):
            raise PrepError("Pass those by name, as in Windows(offsets=...).")
        if self.offsets is None:
            check_settings(self, *_UNCHECKED, length=(1, 1 << 20), shift=(1, 1 << 30))
            check_settings(self, *_UNCHECKED, min_length=(1, self.length))
            return
        check_settings(self, *_UNCHECKED, shift=(1, 1 << 30))
        object.__setattr__(self, "offsets", checked_offsets(self.offsets))
        if idle := [name for name in ("length", "min_length", "goal", "arrays") if getattr(self, name)]:
            raise PrepError(f"offsets gives each field its steps, so {idle[0]} has no use. Leave one out.")

    def __repr__(self) -> str:
        """A loader's state has it, so offsets are given by their hash."""
        shown = {name: getattr(self, name) for name in ("length", "shift", "min_length", "goal", "normalise")}
        shown |= {"arrays": self.arrays} if self.arrays else {}
        if self.offsets is not None:
            shown = {"offsets": checksum(to_json(self.offsets)), "shift": self.shift, "normalise": self.normalise}
        return f"Windows({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def over(self, manifest: Manifest) -> Sampler:
        if self.offsets is None:
            episodes = EpisodeRows.of(manifest) if _holds_episodes(manifest) else None
            return replace(self, _episodes=episodes, _timed=self._cut(manifest))
        counts_of(manifest, STEPS.name, "offsets are for episodes and videos")
        return OffsetWindows(self, checked_offsets(self.offsets), EpisodeRows.of(manifest))

    def starts_in(self, episodes: EpisodeRows, length: int) -> Numbers:
        """For each row, how many windows of that length start in it."""
        rows = np.arange(len(episodes.owners))
        stops = np.minimum(episodes.starts[1:], episodes.bounds(rows)[1] - length + 1)
        return np.maximum(0, -((self.step_of(episodes, rows, 0) - stops) // self.shift))

    def step_of(self, episodes: EpisodeRows, rows: Numbers, within: Numbers | int) -> Numbers:
        """The step at which one of a row's windows starts."""
        first = episodes.starts[rows]
        return (
            first + ((episodes.bounds(rows)[0] - first) % self.shift if episodes.divided else 0) + within * self.shift
        )

    def step_reads(self, manifest: Manifest, fields: Sequence[Field]) -> StepReads | None:
        if not (episodes := self._episodes):
            return None
        reach = {column: [(0, (self.length - 1) * has_steps(column))] for column in fields}
        block = block_size(manifest, episodes, self.shift, {column.name: self.length for column in manifest.columns})
        return StepReads(episodes, partial(self.step_of, episodes), reach, block)

    def _cut(self, manifest: Manifest) -> list[str]:
        """The columns that have steps."""
        if _holds_episodes(manifest):
            if self.arrays:
                raise PrepError(
                    "Windows cut all of an episode's fields. To choose some, pass columns= in place of arrays."
                )
            return [column.name for column in manifest.columns if has_steps(column)]
        free = [own.name for own in manifest.columns if isinstance(own, Array) and own.free_sides == len(own.shape)]
        if not free:
            raise PrepError(
                f"Windows are cut from episodes or arrays, and this data set holds {manifest.recipe['kind']} rows."
            )
        asked = [self.arrays] if isinstance(self.arrays, str) else list(self.arrays)
        if unknown := set(asked) - set(free):
            raise PrepError(f"arrays names {min(unknown)!r}, but this data set's arrays are {', '.join(free)}.")
        return asked or free

    def _steps(self, stores: Stores) -> Numbers:
        manifest, cut = stores.manifest, self._cut(stores.manifest)
        if self._episodes:
            return self._episodes.lengths
        first, *others = (_lengths(stores, column) for column in manifest.columns if column.name in cut)
        if not all(np.array_equal(first, own) for own in others):
            raise PrepError(
                f"{' and '.join(cut)} differ in length. Say which to cut, as in Windows(arrays={cut[0]!r})."
            )
        return first

    def counts(self, stores: Stores) -> NDArray[np.int64]:
        steps, noun = self._steps(stores), "episode" if _holds_episodes(stores.manifest) else "row"
        short = int((steps < self.length).sum())
        if short == len(steps):
            raise PrepError(f"No {noun} has {self.length} steps. The longest has {steps.max()}.")
        if short:
            words = f"{short:,} of {len(steps):,} {noun}s are shorter than {self.length} steps, and give no window."
            warnings.warn(words, stacklevel=4)
        if self._episodes:
            return self.starts_in(self._episodes, self.length)
        return np.maximum(0, (steps - self.length) // self.shift + 1)

    def choose(self, manifest: Manifest, fields: Sequence[Field]) -> list[Field]:
        cut = self._cut(manifest)
        per_step = [field.name for field in fields if field.name in cut]
        if self.goal and self.goal not in per_step:
            raise PrepError(f"goal is {self.goal!r}, but these windows hold {', '.join(per_step)}.")
        check_normalise(self.normalise, manifest, per_step)
        if _holds_episodes(manifest):
            return [field for field in fields if field not in (STEPS, FIRST_STEP)]
        if not per_step:
            raise PrepError(f"columns must include an array to cut, such as {cut[0]}.")
        if taken := [field.name for field in fields if field.name in ("episode", "start", "length", "mask")]:
            raise PrepError(f"Windows add {taken[0]}, and this data set has that column. Leave it out with columns=.")
        return [_with_steps(manifest, field) if field.name in cut else field for field in fields]

    def buffers(self, manifest: Manifest, fields: Sequence[Field]) -> BufferSpec:
        cut = self._cut(manifest)
        whole = Rows().buffers(manifest, [field for field in fields if field.shape and field.name not in cut])
        sizes = [self.length * field.decoded_bytes for field in fields if field.name in cut]
        return BufferSpec(sizes + whole.array_bytes, whole.padded)

    def gather(self, fields: Sequence[Field], index: BatchIndex, allocate: Allocate) -> Columns:
        starts, (lengths, mask) = index.within * self.shift, self._lengths(index)
        if (episodes := self._episodes) and episodes.divided:
            steps = self.step_of(episodes, index.rows, index.within)
            each = steps[:, None] + np.arange(self.length)
            columns = {
                own.name: take_steps(own, index, episodes, each, mask, allocate)
                if has_steps(own)
                else own.gather(index.values[own.name], allocate)
                for own in fields
            }
            rows = episodes.first_rows[episodes.owners[index.rows]]
            return columns | {"episode": rows, "start": steps - episodes.starts[rows], "length": lengths, "mask": mask}
        of_arrays = any(isinstance(own, Steps) for own in fields)
        columns = {
            own.name: own.gather(index.values[own.name], allocate)
            if of_arrays and not isinstance(own, Steps)
            else own.gather_steps(index.values[own.name], starts, mask, allocate)
            for own in fields
        }
        return columns | {"episode": index.rows, "start": starts, "length": lengths, "mask": mask}

    def _lengths(self, index: BatchIndex) -> tuple[Numbers, NDArray[np.bool_]]:
        """Each window's own length, and the mask."""
        least, draws = self.min_length or self.length, seeded.uniform(index.samples, *index.seed, "length")
        lengths = least + (draws * (self.length - least + 1)).astype(np.int64)
        return lengths, np.arange(self.length) < lengths[:, None]

    def before_transform(self, index: BatchIndex, columns: Columns) -> None:
        _, mask = self._lengths(index)
        for name, values in columns.items():
            if self.min_length and name in self._timed and isinstance(values, np.ndarray):
                values[~mask] = 0

    def finish(self, manifest: Manifest, index: BatchIndex, columns: Columns) -> Columns:
        """Normalise, take the goal and zero the padding, in place. Frames zero their own when they are rendered."""
        lengths, mask = self._lengths(index)
        for name, drawn in (("length", lengths), ("mask", mask)):
            if not np.array_equal(np.asarray(columns.get(name, drawn)), drawn):
                raise PrepError(f"The transform must leave {name} as it is. Give yours another name.")
        if self.goal and self.goal not in columns:
            raise PrepError(f"The transform must keep {self.goal}, which is the goal.")
        for name in (name for name in self._cut(manifest) if name in columns):
            if isinstance(values := columns[name], np.ndarray):
                if values.shape[:2] != mask.shape:
                    raise PrepError(f"The transform must keep the {self.length} steps of {name}.")
                values = columns[name] = normalised(self.normalise, name, values, 2, manifest.statistics.get(name))
                if self.min_length:
                    values[~mask] = 0
            if name == self.goal and isinstance(values, np.ndarray | ImageBatch):
                columns["goal"] = Tiled(values[np.arange(len(mask))[:, None], lengths[:, None] - 1], self.length)
        return columns


def _holds_episodes(manifest: Manifest) -> bool:
    return "steps" in manifest.shards[0].counts


def _with_steps(manifest: Manifest, column: Field) -> Steps:
    sides = manifest.statistics[f"{column.name}.shape"]
    if sides.min[1:] != sides.max[1:]:
        raise PrepError(f"Windows cut {column.name} along its first axis, so its other sides must not vary. They do.")
    return Steps(column.name, column.dtype, (-1, *map(int, sides.min[1:])))


def _lengths(stores: Stores, column: Field) -> Numbers:
    """Of every row's array. If they vary, they follow from the sizes in the index."""
    sides, steps = stores.manifest.statistics[f"{column.name}.shape"], _with_steps(stores.manifest, column)
    if sides.min == sides.max:
        return np.full(stores.manifest.rows, int(sides.min[0]))
    return (stores.value_sizes(column) - SIDE_BYTES * len(column.shape)) // max(1, steps.decoded_bytes)
