"""The episode kernel: choose, cast, transform and validate once. One episode is one row."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError, Reject, Unusable
from prep.fields import AnyField, Array, Field, Frames, Number
from prep.fields.field import Encoded
from prep.kernels import LARGE_ROW_BYTES, MAX_ROW_BYTES, Convert, Recipe, Row
from prep.kernels.images import Images
from prep.kernels.stored_images import StoredImages
from prep.kernels.user.calls import checked
from prep.kernels.user.code import UserCode
from prep.ops.statistics import Statistics, measure, merge
from prep.records import Accepts, Content, Episode, Picture
from prep.settings import check_settings

Arrays = dict[str, NDArray[Any]]

_PROBES = 5
"""Fields and shapes are those of most of the first episodes, so that one bad one does not condemn the rest."""

_PROBE_BYTES = 256 << 20
"""Those are in memory together, so large ones are fewer."""

_LARGE = 65504
"""A field with such values, as timestamps have, would lose its detail in the cast."""

_MOST_MEASURED = 4096
_MEASURED_AT_ONCE = 1 << 24
_RESERVED = ("steps", "key", "length", "mask", "goal", "episode", "start")


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """Store each episode's steps in order, checked once, with each field's statistics."""

    kind: ClassVar[str] = "episodes"
    accepts: ClassVar[Accepts] = Accepts(Content.EPISODE)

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
        if self.frames.halves or self.frames.mask_border:
            raise PrepError("halves and mask_border are for `prep images`, and not for frames. Leave them out.")
        if self.frames.transform is not None:
            raise PrepError("frames takes no transform. The episodes' own transform changes their arrays.")

    @cached_property
    def _function(self) -> UserCode | None:
        return None if self.transform is None else UserCode.of(self.transform)

    @property
    def threaded(self) -> bool:
        return self.transform is None

    def recipe(self) -> Recipe:
        own = {name: getattr(self, name) for name in ("fields", "cast", "limits", "cameras")}
        return own | self.frames.recipe() | {"transform": self._function and self._function.fingerprint}

    def warm_up(self) -> None:
        self.frames.warm_up()

    def resolve(self, first: Iterator[Episode], saved: Sequence[AnyField] = ()) -> _Resolved:
        episodes, sizes = [], []
        for episode in first:
            episodes.append(episode)
            sizes.append(sum(sum(map(_size, v)) if isinstance(v, list) else v.nbytes for v in episode.values()))
            if len(episodes) == _PROBES or sum(sizes) > _PROBE_BYTES:
                break
        if not episodes and not saved:
            raise Unusable(
                "neither it nor any episode before it can be read: each is damaged, incomplete or too large."
            )
        all_arrays, all_cameras = list(map(_array_names, episodes)), list(map(_camera_names, episodes))
        for flag, asked, each in (("fields", self.fields, all_arrays), ("cameras", self.cameras, all_cameras)):
            present = dict.fromkeys(name for names in each for name in names)
            if unknown := [name for name in asked or () if name not in present and not saved]:
                have = ", ".join(present) or "none"
                other = any(unknown[0] in _other_names(episode) for episode in episodes)
                why = f" {unknown[0]} is there, but it is not numbers with a row for each step." * other
                raise PrepError(f"--{flag} names {unknown[0]}, but the episodes have {have}.{why}")
        arrays, cameras = _usual(all_arrays), _usual(all_cameras)
        if saved and self.transform is None:
            arrays = [column.name for column in saved if isinstance(column, Array)]
        fields, results = self.fields or tuple(arrays), []
        for episode in episodes:
            with suppress(Reject):
                results.append(self._stored(episode, fields))
        forms = _usual([[(name, _kind(a), a.shape[1:]) for name, a in result.items()] for result in results])
        by_name: dict[str, Array] = {}
        for name, kind, shape in forms:  # One episode with values too large for the cast widens the column.
            dtype = np.result_type(*(r[name].dtype for r in results if name in r and _kind(r[name]) == kind))
            by_name.setdefault(name, Array(name, dtype.name, (-1, *shape)))
        columns = [column for column in saved if isinstance(column, Array)] or list(by_name.values())
        filmed = {column.name: [column] for column in saved if isinstance(column, Frames)}
        kernels = {
            name: self.frames.resolve_frames(
                (frame for e in episodes for frame in e.get(name, ())), filmed.get(name, ())
            )
            for name in (filmed if saved else cameras if self.cameras is None else self.cameras)
        }
        limits = self._limits(columns, list(kernels))
        steps = sum(len(next(iter(result.values()))) for result in results) / max(1, len(results))
        step = sum(c.decoded_bytes for c in columns) + sum(k.row_bytes(0) for k in kernels.values())
        growth, large = (
            steps * step / max(1, sum(sizes) / max(1, len(sizes))),
            max([steps * step, *sizes]) > LARGE_ROW_BYTES,
        )
        return _Resolved(self, fields, tuple(columns), limits, kernels, growth, steps * step, large)

    def _limits(self, columns: list[Array], cameras: list[str]) -> dict[str, Any]:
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
        def cast(values: object) -> NDArray[Any]:
            array = np.asarray(values)
            if array.dtype.kind != "f":
                return array
            return array.astype(np.promote_types(array.dtype, self.cast) if _is_large(array) else self.cast, copy=False)

        if lacking := [name for name in fields if name not in _array_names(episode)]:
            raise Reject("missing field", lacking[0])
        arrays = {name: cast(episode[name]) for name in fields}
        if (function := self._function) is None:
            return arrays
        steps = _steps(arrays)
        if function.yields:
            raise Unusable("an episode's transform must return one dict, and this one yields.")
        (result,) = function.results({name: own.copy() for name, own in arrays.items()}, {})
        arrays = {name: cast(values) for name, values in checked(result).items()}
        if odd := [n for n, a in arrays.items() if a.dtype.kind not in "biuf" or a.shape[:1] != (steps,)]:
            raise Unusable(
                f"the transform must give numbers with a row for each of {steps} steps, and {odd[0]} is not."
            )
        return arrays


@dataclass(frozen=True)
class _Resolved:
    """An episode kernel that knows its fields."""

    asked: Episodes
    fields: tuple[str, ...]
    arrays: tuple[Array, ...]
    limits: dict[str, Any]
    cameras: dict[str, StoredImages]
    growth: float
    usual_bytes: float
    """The mean stored size of the first episodes. A compressed file's own size says little of that."""
    large: bool
    """Whether the first episodes are too large for several threads to hold a shard each."""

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
        return *self.arrays, *self.frames.values(), Number("steps", counted=True)

    def row_bytes(self, sample_bytes: float) -> float:
        return max(sample_bytes * max(1, self.growth) * 1.5, self.usual_bytes)

    def seconds(self, sample_bytes: float) -> float:
        return 1e-3 + 12e-9 * sample_bytes

    def statistics(self, values: Mapping[str, Sequence[Encoded]]) -> dict[str, Statistics]:
        measured = {}
        for column in self.arrays:
            if values[column.name] and 0 < (width := int(np.prod(column.shape[1:]))) <= _MOST_MEASURED:
                steps = np.concatenate(list(map(column.decode, values[column.name])))
                at_once = _MEASURED_AT_ONCE // width  # They are measured as float64.
                pieces = [measure(steps[start : start + at_once]) for start in range(0, len(steps), at_once)]
                measured[column.name] = merge(pieces) if len(pieces) > 1 else pieces[0]
        return measured

    def converter(self, figures: Counter[str]) -> Convert[Episode]:
        converters = {name: kernel.converter(figures) for name, kernel in self.cameras.items()}

        def convert(episode: Episode, measure: bool) -> Row:
            arrays = self.asked._stored(episode, self.fields)
            steps = _steps({**arrays, **{name: episode.get(name, []) for name in self.cameras}})
            size = sum(array.nbytes for array in arrays.values())
            _check_row(size + steps * sum(k.row_bytes(0) for k in self.cameras.values() if k.asked.encoding == "raw"))
            checked = [self._validated(column, arrays) for column in self.arrays]
            self._check_nothing_is_dropped(episode, arrays)
            values = [
                column.encode(_narrowed(array, column)) for array, column in zip(checked, self.arrays, strict=True)
            ]
            shown = range(min(steps // 2, 32), steps, 64)
            for name in self.cameras:
                frames: list[Encoded] = []
                for step, frame in enumerate(episode[name]):
                    try:
                        frames += converters[name](frame, measure and step in shown)
                    except Reject as reject:
                        raise Reject(
                            f"frame {reject.reason}", f"{name}, step {step}. {reject.detail}".strip()
                        ) from None
                    _check_row(size := size + _size(frames[-1]))
                values.append(self.frames[name].encode(frames))
            if self.asked.fields is None:
                figures.update(f"left_out/{name}" for name in _other_names(episode))
            return *values, steps

        return convert

    def _check_nothing_is_dropped(self, episode: Episode, arrays: Arrays) -> None:
        """The columns come from the first episodes, so this one may have more."""
        for flag, asked, kept, present in (
            ("fields", self.asked.fields, self.fields, _array_names(episode)),
            ("cameras", self.asked.cameras, tuple(self.cameras), _camera_names(episode)),
        ):
            if asked is None and (new := [name for name in present if name not in kept]):
                raise Unusable(
                    f"it has {', '.join(new)}, which most of the first episodes lack. To store every episode without "
                    f"that, pass {shlex.join([f'--{flag}', *kept, '--overwrite'])}. To keep it, prepare the episodes "
                    "that have it as a data set of their own."
                )
        if new := [name for name in arrays if all(name != column.name for column in self.arrays)]:
            raise Unusable(
                f"it gives {', '.join(new)}, which most of the first episodes did not give, or not in one shape and "
                "type. Have a transform return the same fields for every episode, or leave it out of --fields, and "
                "pass --overwrite."
            )

    def _validated(self, column: Field, arrays: Arrays) -> NDArray[Any]:
        name = column.name
        if (array := arrays.get(name)) is None:
            raise Reject("missing field", name)
        if array.shape[1:] != column.shape[1:]:
            raise Reject("unsteady shape", f"{name} has steps of shape {array.shape[1:]}, not {column.shape[1:]}")
        if array.dtype.kind not in "biuf":
            raise Reject("unsteady type", f"{name} is {array.dtype}, not {column.dtype}")
        flat = array.reshape(len(array), -1)
        checks = {"not finite": np.isfinite(flat)} if array.dtype.kind == "f" else {}
        if array.dtype != column.dtype:
            both_floats = array.dtype.kind == np.dtype(column.dtype).kind == "f"
            if not (both_floats or (column.dtype in ("float16", "float32") and _is_large(array))):
                checks["unsteady type"] = _survives(flat, column.dtype)
        if name in self.limits:
            checks["over its limit"] = (flat < np.float64(self.limits[name])) & (flat > -np.float64(self.limits[name]))
        for reason, good in checks.items():
            if not good.all():
                step, dimension = divmod(int(good.argmin()), flat.shape[1])
                raise Reject(reason, f"{name}, step {step}, dimension {dimension}, value {flat[step, dimension]!s}")
        return array


def _narrowed(array: NDArray[Any], column: Field) -> NDArray[Any]:
    """A sound array in its column's type. Values that are too large for that stop the job."""
    if array.dtype != column.dtype and _is_large(array):
        large = array[(array >= _LARGE) | (array <= -_LARGE)]
        if len(lost := large[~_survives(large, column.dtype)]):
            raise Unusable(
                f"its {column.name} holds {lost[0]!s}, which would lose its detail as {column.dtype}, the type that "
                "the first episodes gave that field. Pass --cast float64 --overwrite."
            )
    return array.astype(column.dtype, copy=False)


def _survives(array: NDArray[Any], dtype: str) -> NDArray[np.bool_]:
    """Which values are exactly the same in another type."""
    with np.errstate(over="ignore", invalid="ignore"):
        other = array.astype(dtype)
        same: NDArray[np.bool_] = (other == array) & (other.astype(array.dtype) == array)
    return same


def _is_large(array: NDArray[Any]) -> bool:
    """Whether any finite value is as large as `_LARGE`."""
    if not array.size or -_LARGE < float(array.min()) <= float(array.max()) < _LARGE:
        return False
    return bool((np.isfinite(array) & ((array >= _LARGE) | (array <= -_LARGE))).any())


def _kind(array: NDArray[Any]) -> str:
    """The array's type, with all floats as one."""
    return "float" if array.dtype.kind == "f" else str(array.dtype.name)


def _check_row(size: float) -> None:
    if size > MAX_ROW_BYTES:
        raise Unusable(
            f"it would take over {MAX_ROW_BYTES >> 20} MiB stored. Keep less with --fields or --cameras, or store "
            "frames smaller or as jpeg, and pass --overwrite. Or cut the episode into shorter ones."
        )


def _array_names(episode: Episode) -> list[str]:
    return [name for name, v in episode.items() if not isinstance(v, list) and v.ndim and v.dtype.kind in "biuf"]


def _other_names(episode: Episode) -> list[str]:
    """Fields that can't be stored: text, and single values."""
    return [name for name in episode if name not in _array_names(episode) + _camera_names(episode)]


def _camera_names(episode: Episode) -> list[str]:
    return [name for name, value in episode.items() if isinstance(value, list)]


def _bound(name: str, bound: Any, columns: Mapping[str, Field]) -> Any:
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


def _size(frame: Picture) -> int:
    return int(frame.nbytes) if isinstance(frame, np.ndarray) else len(frame)
