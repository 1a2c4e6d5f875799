"""The episode kernel once nothing is left open: its columns, and an episode to its rows.

An episode is one row, unless it is too large for one or its text changes. Its rows then follow each other, all with
its key, and `first_step` says where in the episode each begins.
"""

import shlex
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from prep.errors import Reject, Unusable
from prep.fields import FIRST_STEP, STEPS, AnyField, Array, Frames, PixelMaps, Text
from prep.fields.field import Encoded
from prep.kernels import MAX_ROW_BYTES, Convert, Row
from prep.kernels.episode_fields import (
    Fields,
    as_picture,
    cast,
    changes,
    channels_last,
    is_steady,
    resized_maps,
    step_count,
    stored_value,
    validated,
)
from prep.kernels.stored_images import StoredImages
from prep.ops.placement import shrunk
from prep.ops.statistics import Statistics, measure, merge
from prep.ops.video_frame import VideoFrame
from prep.records import Episode, Picture, Streamed

if TYPE_CHECKING:
    from prep.kernels.episodes import Episodes

PART_BYTES = 32 << 20
"""The size of the rows of an episode that is read as it is converted, and so may have any length."""

_MOST_MEASURED = 4096
_MEASURED_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class StoredEpisodes:
    asked: Episodes
    episode_of: Callable[[Any], Episode]
    """From a record."""
    fields: tuple[str, ...]
    """The source's arrays that are kept."""
    arrays: tuple[Array, ...]
    cameras: dict[str, StoredImages]
    values: tuple[AnyField, ...]
    """The columns that have no steps."""
    maps: tuple[str, ...]
    """Those of the source's lists of image files that are not cameras."""
    limits: dict[str, Any]
    divisible: bool
    """Whether it has the column `first_step`, which the data sets of format 1 lack."""
    growth: float = 1
    usual_bytes: float = 0
    """The mean stored size of the first episodes. A compressed file's own size says little of that."""
    large: bool = False
    """Whether the first episodes are too large for several threads to hold a shard each."""
    streamed: bool = False
    """Whether episodes are read as they are converted. Their rows then go through pieces, which bounds the memory."""

    @property
    def threaded(self) -> bool:
        return self.asked.threaded and not self.large

    @cached_property
    def frames(self) -> dict[str, Frames]:
        images = {name: kernel.image() for name, kernel in self.cameras.items()}
        return {
            name: Frames(
                name, shape=(-1, *i.shape), encoding="jpegs" if i.compressed else "array", mean=i.mean, std=i.std
            )
            for name, i in images.items()
        }

    def columns(self) -> tuple[AnyField, ...]:
        return *self.arrays, *self.frames.values(), *self.values, STEPS, *[FIRST_STEP] * self.divisible

    def row_bytes(self, sample_bytes: float) -> float:
        return max(sample_bytes * max(1, self.growth) * 1.5, self.usual_bytes)

    def seconds(self, sample_bytes: float) -> float:
        return 1e-3 + (200e-9 if self.streamed else 12e-9) * sample_bytes

    def statistics(self, values: Mapping[str, Sequence[Encoded]]) -> dict[str, Statistics]:
        measured = {}
        for column in self.arrays:
            width = int(np.prod(column.shape[1:]))
            if values[column.name] and 0 < width <= _MOST_MEASURED and not isinstance(column, PixelMaps):
                steps = np.concatenate(list(map(column.decode, values[column.name])))
                at_once = _MEASURED_AT_ONCE // width  # They are measured as float64.
                pieces = [measure(steps[at : at + at_once], quantiles=True) for at in range(0, len(steps), at_once)]
                measured[column.name] = merge(pieces) if len(pieces) > 1 else pieces[0]
        return measured

    def converter(self, figures: Counter[str]) -> Callable[[Any, bool], Generator[Row]]:
        """Its function yields each row as soon as that is whole, and may raise `Reject` after some."""
        return _EpisodeRows(self, figures).convert


class _EpisodeRows:
    """One thread uses it."""

    def __init__(self, kernel: StoredEpisodes, figures: Counter[str]) -> None:
        self._kernel, self._asked, self._figures = kernel, kernel.asked, figures
        self._converters: dict[str, Convert[Picture]] = {n: k.converter(figures) for n, k in kernel.cameras.items()}

    def convert(self, record: Any, measure: bool) -> Generator[Row]:
        kernel = self._kernel
        given = Fields.of(kernel.episode_of(record)).regrouped(kernel.maps, [own.name for own in kernel.values])
        fields = self._asked.kept(given, kernel.fields, kernel.cameras)
        if lacking := [name for name in kernel.cameras if name not in fields.cameras]:
            raise Reject("missing field", lacking[0])
        sequences = {name: fields.cameras[name] for name in kernel.cameras} | fields.streams
        texts = {c.name: fields.texts[c.name] for c in kernel.values if isinstance(c, Text) and c.name in fields.texts}
        known = fields.arrays | texts | {name: own for name, own in sequences.items() if not isinstance(own, Streamed)}
        steps = step_count(known) if known else None
        arrays = {c.name: self._checked(c, fields.arrays.get(c.name)) for c in kernel.arrays if c.name not in sequences}
        self._check_nothing_is_dropped(given, fields)
        values = {c.name: stored_value(c, fields.values.get(c.name)) for c in kernel.values if c.name not in texts}
        cuts = {step for own in texts.values() for step in changes(own)}
        step_bytes = sum(own[:1].nbytes for own in arrays.values())
        if sequences:
            parts = self._parts(sequences, steps, step_bytes, cuts, measure)
        else:
            bounds = sorted({*cuts, *range(0, steps or 0, max(1, MAX_ROW_BYTES // max(1, step_bytes))), steps or 0})
            parts = ((start, stop, {}) for start, stop in pairwise(bounds))
        with closing(parts):
            for start, stop, held in parts:
                if start and not kernel.divisible:
                    raise Unusable("it is too long for one row, as 0.1.0 stored episodes. Pass --overwrite.")
                row = values | {
                    c.name: stored_value(c, texts[c.name][start, ...]) for c in kernel.values if c.name in texts
                }
                for column in kernel.arrays:
                    own = (
                        np.concatenate(held.pop(column.name))
                        if column.name in held
                        else arrays[column.name][start:stop]
                    )
                    row[column.name] = column.encode(own)
                row |= {name: column.encode(held.pop(name)) for name, column in kernel.frames.items()}
                row |= {STEPS.name: stop - start, FIRST_STEP.name: start}
                yield tuple(row[column.name] for column in kernel.columns())
        if self._asked.fields is None:
            unstored = {*given.others, *given.texts, *given.values} - {column.name for column in kernel.columns()}
            self._figures.update(f"left_out/{_why_left_out(name, given)}/{name}" for name in unstored)

    def _checked(self, column: Array, array: Any, first_step: int = 0) -> Any:
        if isinstance(column, PixelMaps) and array is not None and array.ndim > 2 and array.size:
            array = resized_maps(channels_last(array), self._asked.frames_of(column.name))
        return validated(column, array, self._kernel.limits.get(column.name), first_step)

    def _parts(
        self, sequences: Mapping[str, Any], steps: int | None, step_bytes: int, cuts: set[int], measure: bool
    ) -> Generator[tuple[int, int, dict[str, list[Encoded]]]]:
        """Each row's first step and end, and its steps of these fields, encoded."""
        limit = PART_BYTES if self._kernel.streamed and self._kernel.divisible else MAX_ROW_BYTES
        shown = min((steps or 0) // 2, 32)
        held: dict[str, list[Encoded]] = {name: [] for name in sequences}
        start = stop = size = 0
        with closing(_in_step(sequences, steps)) as each:
            for step, items in enumerate(each):
                measured = measure and step % 64 == shown
                encoded = [self._encoded(name, item, step, measured) for name, item in zip(held, items, strict=True)]
                added = step_bytes + sum(own.nbytes if isinstance(own, np.ndarray) else len(own) for own in encoded)
                if step in cuts or (size + added > limit and step > start):
                    yield start, step, held
                    start, size, held = step, 0, {name: [] for name in sequences}
                for own, value in zip(held.values(), encoded, strict=True):
                    own.append(value)
                stop, size = step + 1, size + added
        if not stop:
            raise Reject("empty")
        yield start, stop, held

    def _encoded(self, name: str, item: Any, step: int, measure: bool) -> Encoded:
        if name not in self._converters:
            column = next(own for own in self._kernel.arrays if own.name == name)
            return self._checked(column, cast(item, self._asked.cast)[None], step)
        try:
            jpeg = _straight_to_jpeg(item, self._kernel.cameras[name]) if isinstance(item, VideoFrame) else None
            if jpeg and not measure:
                return jpeg
            (value,) = self._converters[name](as_picture(item), measure)
            return jpeg or value
        except Reject as reject:
            raise Reject(f"frame {reject.reason}", f"{name}, step {step}. {reject.detail}".strip()) from None

    def _check_nothing_is_dropped(self, given: Fields, fields: Fields) -> None:
        """The columns come from the first episodes, so this one may have more."""
        asked, kernel = self._asked, self._kernel
        arrays = [name for name in (*given.arrays, *given.streams) if asked.keeps(name, given)]
        for flag, chosen, kept, present in (
            ("fields", asked.fields, [*kernel.fields, *(own.name for own in kernel.values)], arrays),
            ("cameras", asked.cameras, list(kernel.cameras), given.cameras),
        ):
            if chosen is None and (new := [name for name in present if name not in kept]):
                raise Unusable(
                    f"it has {', '.join(new)}, which most of the first episodes lack. To store every episode without "
                    f"that, pass {shlex.join([f'--{flag}', *kept, '--overwrite'])}. To keep it, prepare the episodes "
                    "that have it as a data set of their own."
                )
        if new := [name for name in (*fields.arrays, *fields.streams) if all(name != c.name for c in kernel.arrays)]:
            raise Unusable(
                f"it gives {', '.join(new)}, which most of the first episodes did not give, or not in one shape and "
                "type. Have a transform return the same fields for every episode, or leave it out of --fields, and "
                "pass --overwrite."
            )


def _why_left_out(name: str, episode: Fields) -> str:
    """A key of `LEFT_OUT`, which has the summary's words for it."""
    if name in episode.others:
        return "unstorable"
    return "changing" if name in episode.texts and not is_steady([episode.texts[name]]) else "unshared"


def _straight_to_jpeg(frame: VideoFrame, camera: StoredImages) -> bytes | None:
    asked, size = camera.asked, camera.size
    if not size or asked.encoding != "jpeg" or asked.color != "rgb" or asked.fit != "stretch":
        return None
    fits = asked.width or shrunk(frame.size, asked.longest, asked.shortest) == size
    return frame.jpeg(size, asked.filter, asked.quality) if fits else None


def _in_step(sequences: Mapping[str, Any], steps: int | None) -> Generator[list[Any]]:
    """For each step, an item of each. Raises `Reject` unless all end together, after `steps` if that is known."""

    def following(name: str, each: Iterator[Any]) -> Any:
        try:
            return next(each, None)
        except Reject as reject:
            raise Reject(reject.reason, f"{name}: {reject.detail}".strip(": ")) if steps else reject from None

    with ExitStack() as stack:
        opened = {
            name: stack.enter_context(closing(own.read())) if isinstance(own, Streamed) else iter(own)
            for name, own in sequences.items()
        }
        for step in count():
            items = {name: following(name, each) for name, each in opened.items()}
            ended = [name for name, item in items.items() if item is None]
            if len(ended) == len(items) and steps in (None, step):
                return
            if ended and step != steps:
                others = "the others have more" if steps is None else f"the episode has {steps:,}"
                raise Reject("unequal lengths", f"{ended[0]} has {step:,} steps, but {others}")
            if step == steps:
                longer = next(name for name in items if name not in ended)
                raise Reject("unequal lengths", f"{longer} has more than the episode's {steps:,} steps")
            yield list(items.values())
