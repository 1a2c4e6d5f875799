"""The episode kernel: choose, cast, transform and validate once. One episode is one row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError, Reject, Unusable
from prep.format.arrays import decode_array, encode_array, encode_jpegs
from prep.format.columns import Column
from prep.format.statistics import Statistics, measure
from prep.kernels import Convert
from prep.kernels.images import Images
from prep.kernels.user_function import UserFunction
from prep.settings import check_settings

Arrays = dict[str, NDArray[Any]]
Episode = Mapping[str, NDArray[Any] | list[Any]]
"""Each field's array, and each camera's list of images, with an entry for each step."""

_PROBES = 5
"""Fields and shapes are those of most of the first episodes, so that one bad one does not condemn the rest."""

_LARGE = 65504
"""A field with such values, as timestamps have, would lose its detail in the cast."""

_MOST_MEASURED = 4096
_MOST_ROW_BYTES = 1 << 30
_RESERVED = ("steps", "key", "length", "mask", "goal", "episode", "start")


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """Store each episode's steps in order, checked once, with each field's statistics."""

    kind: ClassVar[str] = "episodes"

    fields: tuple[str, ...] | None = None
    """The arrays to keep. By default all that hold numbers."""
    cast: Literal["float32", "float64", "float16"] = "float32"
    """The type of floating-point fields. Others, and those with values as large as timestamps, keep theirs."""
    transform: Callable[[Arrays], Arrays] | None = None
    """From the kept fields to those to store. Each array has a row for each step, and must keep that."""
    limits: dict[str, float | tuple[float | tuple[float, ...], ...]] = field(default_factory=dict)
    """Bounds that a stored field's absolute values must stay under: one, or one for each dimension.

    Of several such lists, the one as long as the field is wide applies.
    """
    cameras: tuple[str, ...] | None = None
    """The frames to keep, by column name. By default all; with no names, none."""
    frames: Images = field(default_factory=lambda: Images(encoding="jpeg"))
    """How frames are stored."""

    def __post_init__(self) -> None:
        if isinstance(self.limits, Mapping):
            listed = {
                name: bound.tolist() if hasattr(bound, "tolist") else bound for name, bound in self.limits.items()
            }
            object.__setattr__(self, "limits", listed)
        check_settings(self, "transform", "frames")
        if not isinstance(self.frames, Images):
            raise PrepError(f"frames can't be {self.frames!r}. Give a kernel, such as prep.Images(encoding='jpeg').")
        if self.frames.dtype != "uint8":
            raise PrepError("Frames are stored as uint8, and normalised in training. Leave out their dtype.")
        self._function  # noqa: B018  # Fingerprinted now, before a call can change its state.

    @cached_property
    def _function(self) -> UserFunction | None:
        return None if self.transform is None else UserFunction.of(self.transform)

    @property
    def threaded(self) -> bool:
        return self.transform is None

    def recipe(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("fields", "cast", "limits", "cameras")}
        return own | {"transform": self._function and self._function.fingerprint} | self.frames.recipe()

    def warm_up(self) -> None:
        self.frames.warm_up()

    def settle(self, first: Iterator[Episode]) -> _Settled:
        episodes = list(islice(first, _PROBES))
        if not episodes:
            raise Unusable("neither it nor any episode before it can be read.")
        arrays = _usual(
            [
                [n for n, v in e.items() if not isinstance(v, list) and v.ndim and v.dtype.kind in "biuf"]
                for e in episodes
            ]
        )
        cameras = _usual([[name for name, value in e.items() if isinstance(value, list)] for e in episodes])
        for flag, asked, found in (("fields", self.fields, arrays), ("cameras", self.cameras, cameras)):
            if unknown := [name for name in asked or () if name not in found]:
                raise PrepError(f"--{flag} names {unknown[0]}, but the episodes have {', '.join(found) or 'none'}.")
        fields, results = self.fields or tuple(arrays), []
        for episode in episodes:
            with suppress(Reject):
                results.append(self._stored(episode, fields))
        forms = _usual([[(name, a.dtype.name, a.shape[1:]) for name, a in result.items()] for result in results])
        by_name: dict[str, Column] = {}
        for name, dtype, shape in forms:
            by_name.setdefault(name, Column(name, "array", dtype, (-1, *shape)))
        columns = list(by_name.values())
        kernels = {
            name: self.frames.settle(frame for e in episodes for frame in e.get(name, ()))
            for name in (cameras if self.cameras is None else self.cameras)
        }
        limits = self._limits(columns, list(kernels))
        sizes = [sum(sum(map(_size, v)) if isinstance(v, list) else v.nbytes for v in e.values()) for e in episodes]
        steps = sum(len(next(iter(result.values()))) for result in results) / len(results)
        step = sum(c.decoded_bytes for c in columns) + sum(k.row_bytes(0) for k in kernels.values())
        return _Settled(self, fields, tuple(columns), limits, kernels, steps * step / max(1, sum(sizes) / len(sizes)))

    def _limits(self, columns: list[Column], cameras: list[str]) -> dict[str, Any]:
        """The bounds that apply, once the columns are known to be sound."""
        known = {column.name: column for column in columns}
        if not known:
            raise PrepError("The first episodes have no array of numbers in common. Check the input, and --fields.")
        if taken := [name for name in known if name in (*_RESERVED, *cameras)]:
            raise PrepError(
                f"A field can't be named {taken[0]}. Leave it out with --fields, or rename it in a transform."
            )
        return {name: _bound(name, bound, known) for name, bound in self.limits.items()}

    def _stored(self, episode: Episode, fields: Sequence[str]) -> Arrays:
        def cast(values: Any) -> NDArray[Any]:
            array = np.asarray(values)
            if array.dtype.kind != "f" or (array.size and np.abs(array).max() >= _LARGE):
                return array
            return array.astype(self.cast, copy=False)

        if lacking := [name for name in fields if not isinstance(episode.get(name), np.ndarray)]:
            raise Reject("missing field", lacking[0])
        arrays = {name: cast(episode[name]) for name in fields}
        if (function := self._function) is None:
            return arrays
        steps = _steps(arrays)
        arrays = {name: cast(values) for name, values in function({n: a.copy() for n, a in arrays.items()}).items()}
        if odd := [n for n, a in arrays.items() if a.dtype.kind not in "biuf" or a.shape[:1] != (steps,)]:
            raise Unusable(
                f"the transform must give numbers with a row for each of {steps} steps, and {odd[0]} is not."
            )
        return arrays


@dataclass(frozen=True)
class _Settled:
    """An episode kernel that knows its fields."""

    kind: ClassVar[str] = Episodes.kind

    asked: Episodes
    fields: tuple[str, ...]
    arrays: tuple[Column, ...]
    limits: dict[str, Any]
    cameras: dict[str, Images]
    growth: float

    @property
    def threaded(self) -> bool:
        return self.asked.threaded

    def columns(self) -> tuple[Column, ...]:
        frames = []
        for name, kernel in self.cameras.items():
            (image,) = kernel.columns()
            encoding: Any = "jpegs" if image.encoding == "jpeg" else "array"
            frames.append(Column(name, encoding, "uint8", (-1, *image.shape), image.mean, image.std))
        return *self.arrays, *frames, Column("steps", "number", "int64", counted=True)

    def row_bytes(self, sample_bytes: float) -> float:
        return sample_bytes * max(1, self.growth) * 1.5

    def seconds(self, sample_bytes: float) -> float:
        return 1e-3 + 12e-9 * sample_bytes

    def statistics(self, values: Mapping[str, Sequence[Any]]) -> dict[str, Statistics]:
        return {
            column.name: measure(
                np.concatenate([decode_array(v, column.dtype, column.shape) for v in values[column.name]])
            )
            for column in self.arrays
            if values[column.name] and 0 < np.prod(column.shape[1:]) <= _MOST_MEASURED
        }

    def converter(self, figures: Counter[str]) -> Convert:
        converters = {name: kernel.converter(figures) for name, kernel in self.cameras.items()}

        def convert(episode: Episode, measure: bool) -> tuple[Any, ...]:
            arrays = self.asked._stored(episode, self.fields)
            steps = _steps({**arrays, **{name: episode.get(name, []) for name in self.cameras}})
            values = [encode_array(self._validated(column, arrays)) for column in self.arrays]
            shown = range(min(steps // 2, 32), steps, 64)
            for name, kernel in self.cameras.items():
                if steps * kernel.row_bytes(0) > _MOST_ROW_BYTES:
                    raise Unusable(f"its {steps:,} frames would take over 1 GB. Store them smaller, or as jpeg.")
                frames: list[Any] = []
                for step, frame in enumerate(episode[name]):
                    try:
                        frames += converters[name](frame, measure and step in shown)
                    except Reject as reject:
                        raise Reject(
                            f"frame {reject.reason}", f"{name}, step {step}. {reject.detail}".strip()
                        ) from None
                values.append(encode_jpegs(frames) if kernel.encoding == "jpeg" else encode_array(np.stack(frames)))
            return *values, steps

        return convert

    def _validated(self, column: Column, arrays: Arrays) -> NDArray[Any]:
        name = column.name
        if (array := arrays.get(name)) is None:
            raise Reject("missing field", name)
        if array.shape[1:] != column.shape[1:]:
            raise Reject("unsteady shape", f"{name} has steps of shape {array.shape[1:]}, not {column.shape[1:]}")
        if array.dtype.kind == np.dtype(column.dtype).kind == "f":
            with np.errstate(over="ignore"):
                array = array.astype(column.dtype, copy=False)
        flat = array.reshape(len(array), -1)
        if array.dtype.kind not in "biuf":
            raise Reject("unsteady type", f"{name} is {array.dtype}, not {column.dtype}")
        checks = {"not finite": np.isfinite(flat)}
        if array.dtype != column.dtype:
            with np.errstate(invalid="ignore"):
                checks["unsteady type"] = flat.astype(column.dtype) == flat
        if name in self.limits:
            checks["over its limit"] = np.abs(flat.astype(np.float64)) < self.limits[name]
        for reason, good in checks.items():
            if not good.all():
                step, dimension = np.argwhere(~good)[0]
                raise Reject(reason, f"{name}, step {step}, dimension {dimension}, value {flat[step, dimension]!s}")
        return array.astype(column.dtype, copy=False)


def _bound(name: str, bound: Any, columns: Mapping[str, Column]) -> Any:
    if name not in columns:
        raise PrepError(f"There are limits for {name}, but the stored fields are {', '.join(columns)}.")
    width = int(np.prod(columns[name].shape[1:]))
    choices = bound if isinstance(bound, tuple) and bound and isinstance(bound[0], tuple) else (bound,)
    for choice in choices:
        if np.size(choice) in (1, width):
            return choice
    counts = " or ".join(str(np.size(choice)) for choice in choices)
    raise PrepError(f"There are {counts} limits for {name}, which has {width} dimensions. Pass others with --limits.")


def _steps(fields: Mapping[str, Any]) -> int:
    lengths = {name: len(values) if getattr(values, "ndim", 1) else 0 for name, values in fields.items()}
    ((usual, _),) = Counter(lengths.values()).most_common(1)
    if odd := [name for name, length in lengths.items() if length != usual]:
        other = next(name for name, length in lengths.items() if length == usual)
        raise Reject("unequal lengths", f"{odd[0]} has {lengths[odd[0]]:,} steps, but {other} has {usual:,}")
    if not usual:
        raise Reject("empty")
    return usual


def _usual(lists: list[list[Any]]) -> list[Any]:
    """What at least half of the lists hold, in the order first met."""
    counts = Counter(item for items in lists for item in items)
    return [item for item, count in counts.items() if 2 * count >= len(lists)]


def _size(frame: Any) -> int:
    return int(frame.nbytes) if isinstance(frame, np.ndarray) else len(frame)
