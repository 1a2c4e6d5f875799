"""An episode's fields by kind, and the checks on their values."""

import math
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import Reject, Unusable
from prep.fields import AnyField, Array, Field, Number, PixelMaps, Text
from prep.fields.field import Encoded
from prep.kernels.images import Images
from prep.ops.casting import survives
from prep.ops.decode_depth import decode_depth, plane_bits
from prep.ops.placement import Size, place, shrunk
from prep.ops.video_frame import VideoFrame
from prep.records import Episode, PerEpisode, Picture, Streamed

Arrays = dict[str, NDArray[Any]]

RESERVED = ("steps", "first_step", "key", "length", "mask", "goal", "episode", "start")

_LARGE = 65504
"""A field with such values, as timestamps have, would lose its detail in the cast."""
_LEAST_SIDE = 8
"""Anything smaller is more likely a grid of symbols than a picture."""
_MOST_CHANNELS = 4
_MAP_NAME = re.compile("(?i)depth|seg|mask")


@dataclass
class Fields:
    arrays: Arrays = field(default_factory=dict)
    """Numbers with a row for each step."""
    streams: dict[str, Streamed] = field(default_factory=dict)
    """Those that are too large to hold."""
    cameras: dict[str, Sequence[Picture] | NDArray[np.uint8] | Streamed] = field(default_factory=dict)
    texts: Arrays = field(default_factory=dict)
    """With an entry for each step."""
    values: Arrays = field(default_factory=dict)
    """Of the whole episode."""
    others: list[str] = field(default_factory=list)
    """The names of those that can't be stored."""

    @classmethod
    def of(cls, episode: Episode) -> Fields:
        fields = cls()
        for name, given in _flattened(episode):
            if isinstance(given, Streamed):
                (fields.cameras if given.camera else fields.streams)[name] = given
            elif isinstance(given, list) and _are_files(given):
                fields.cameras[name] = given
            else:
                fields._add(name, given)
        return fields

    def regrouped(self, maps: Collection[str], values: Collection[str]) -> Fields:
        """With these lists of image files read as exact arrays, and these arrays as values of the whole episode."""
        own = Fields(*map(copy, vars(self).values()))
        for name in [name for name in self.cameras if name in maps]:
            own.streams[name] = Streamed(partial(_decoded, files := own.cameras.pop(name)), False, length_of(files))
        own.values |= {name: own.arrays.pop(name) for name in self.arrays if name in values}
        lone = [name for name, texts in self.texts.items() if len(texts) == 1]
        own.values |= {name: own.texts.pop(name)[0, ...] for name in lone}
        return own

    def _add(self, name: str, given: Any) -> None:
        try:
            array = np.asarray(given.value if isinstance(given, PerEpisode) else given)
        except ValueError:
            raise Reject("unsteady shape", f"the steps of {name} differ in shape") from None
        if array.dtype.kind == "S" or (array.dtype == object and all(isinstance(v, str | bytes) for v in array.flat)):
            array = _as_text(array)
        whole, is_text = isinstance(given, PerEpisode) or not array.ndim, array.dtype.kind in "UT"
        name = f"source_{name}" if name in RESERVED and (whole or is_text) else name
        if not (array.dtype.kind in "biuf" or (is_text and array.ndim <= (not whole))) or (whole and not array.size):
            self.others.append(name)
        else:
            (self.values if whole else self.texts if is_text else self.arrays)[name] = array


def _flattened(episode: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, given in episode.items():
        yield from _flattened(given, f"{prefix}{name}/") if isinstance(given, Mapping) else [(f"{prefix}{name}", given)]


def _are_files(steps: list[Any]) -> bool:
    """Whether they are bytes, and not all text."""
    if not steps or not all(isinstance(own, bytes | memoryview) for own in steps):
        return False
    try:
        return not [own for own in steps if str(own, "utf-8")] or any(b"\0" in bytes(own) for own in steps)
    except UnicodeDecodeError:
        return True


def _decoded(files: Any) -> Generator[NDArray[Any]]:
    with closing(files.read()) if isinstance(files, Streamed) else nullcontext(files) as each:
        yield from map(decode_depth, each)


def length_of(steps: Any) -> int:
    return steps.steps if isinstance(steps, Streamed) else len(steps)


def holds_maps(name: str, files: Any, deep: bool) -> bool:
    """Whether a camera's files are depth or ids. If `deep`, having 16 bits is enough."""
    first = files.first_file if isinstance(files, Streamed) else files[0]
    with suppress(Reject):
        return bool(len(first)) and plane_bits(first) >= (8 if _MAP_NAME.search(name) else 16 if deep else 17)
    return False


def _as_text(array: NDArray[Any]) -> NDArray[Any]:
    """An array of objects if it is not UTF-8."""
    try:
        texts = [own if isinstance(own, str) else own.decode() for own in array.flat]
    except UnicodeDecodeError:
        return array.astype(object)
    return np.array(texts, np.dtypes.StringDType()).reshape(array.shape)


def first_steps(steps: Sequence[Any] | NDArray[Any] | Streamed, count: int) -> list[Any]:
    if not isinstance(steps, Streamed):
        return list(steps[:count])
    with closing(steps.read()) as each:
        return list(islice(each, count))


def changes(texts: NDArray[Any]) -> list[int]:
    """The steps whose text is not that of the step before."""
    return list((np.flatnonzero(texts[1:] != texts[:-1]) + 1).tolist())


def is_steady(texts: Sequence[NDArray[Any]]) -> bool:
    """Whether these episodes' text changes at fewer than half of their steps."""
    return 2 * sum(len(changes(own)) for own in texts) < sum(map(len, texts))


def value_column(name: str, values: Sequence[NDArray[Any]]) -> AnyField | None:
    """The column that holds all of these values of whole episodes, if one does."""
    if all(own.dtype.kind in "UT" for own in values):
        return Text(name)
    if any(own.dtype.kind in "UT" or own.shape != values[0].shape for own in values):
        return None
    dtype = np.result_type(*values)
    if values[0].shape:
        return Array(name, dtype.name, values[0].shape)
    return Number(name, "float64" if dtype.kind == "f" else "int64")


def stored_value(column: Field, value: NDArray[Any] | None) -> Encoded:
    if isinstance(column, Text):
        return "" if value is None else str(value.tolist()).encode(errors="backslashreplace").decode()
    if value is None:
        raise Reject("missing field", column.name)
    fits = value.dtype.kind in "biuf" and value.shape == column.shape
    if not (fits and (value.dtype == column.dtype or (survives(value, column.dtype) | (value != value)).all())):
        raise Unusable(
            f"its {column.name} is {value!s:.60}, which does not fit {column}, as the first episodes have it. Leave "
            "it out with --fields, and pass --overwrite."
        )
    return column.encode(value.astype(column.dtype) if column.shape else value.astype(column.dtype).item())


def is_camera(name: str, dtype: Any, step: Sequence[int], asked: bool = False) -> bool:
    """Whether steps of this type and shape are frames. Grey ones may be ids, so they are only if that is `asked`."""
    if dtype != np.uint8 or len(step) not in (2, 3):
        return False
    if asked:
        return len(step) == 2 or step[2] in (1, 3, 4) or step[0] in (1, 3)
    return len(step) == 3 and 3 in (step[0], step[2]) and sorted(step)[1] >= _LEAST_SIDE and not _MAP_NAME.search(name)


def as_picture(step: Any) -> Picture:
    """With its channels last."""
    if not isinstance(step, np.ndarray):
        return step.pixels() if isinstance(step, VideoFrame) else step
    if not is_camera("", step.dtype, step.shape, asked=True):
        raise Reject("unsteady type", f"it is {step.dtype} of shape {step.shape}, and no picture")
    return step[..., None] if step.ndim == 2 else step if step.shape[2] in (1, 3, 4) else step.transpose(1, 2, 0)


def channels_last(maps: NDArray[Any]) -> NDArray[Any]:
    return np.moveaxis(maps, 1, 3) if maps.ndim == 4 and maps.shape[1] <= _MOST_CHANNELS < maps.shape[3] else maps


def is_map(name: str, step: Sequence[int], cameras: Collection[Size]) -> bool:
    """Whether steps of this shape lie in the frames: they are named as depth, or have one of these sizes."""
    plane = len(step) in (2, 3) and min(step[:2]) >= _LEAST_SIDE and math.prod(step[2:]) <= _MOST_CHANNELS
    return plane and ("depth" in name.lower() or tuple(step[:2]) in cameras)


def resized_maps(maps: NDArray[Any], asked: Images) -> NDArray[Any]:
    """Steps of height and width, brought to the frames' size with Pillow's nearest. Borders are zero."""
    source = maps.shape[1], maps.shape[2]
    size = (
        (asked.height, asked.width) if asked.height and asked.width else shrunk(source, asked.longest, asked.shortest)
    )
    if size == source:
        return maps
    nearest = _nearest(source, size, asked.fit)
    picked = maps.reshape(len(maps), source[0] * source[1], -1).take(nearest, 1)
    picked[:, nearest < 0] = 0
    return picked.reshape(len(maps), *size, *maps.shape[3:])


@lru_cache(maxsize=16)
def _nearest(source: Size, size: Size, fitting: str) -> NDArray[np.int32]:
    from prep.ops.fit import fit

    places = np.arange(source[0] * source[1], dtype=np.int32).reshape(*source, 1)
    return fit(places, place(source, size, fitting), "nearest", -1).ravel()


def cast(values: object, floats: str) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind != "f":
        return array
    return array.astype(np.promote_types(array.dtype, floats) if _is_large(array) else floats, copy=False)


def validated(column: Field, array: NDArray[Any] | None, limit: Any, first_step: int = 0) -> NDArray[Any]:
    """The array in its column's type. Raises `Reject`, or `Unusable` for values that are too large for that type."""
    name = column.name
    if array is None:
        raise Reject("missing field", name)
    if array.shape[1:] != column.shape[1:]:
        raise Reject("unsteady shape", f"{name} has steps of shape {array.shape[1:]}, not {column.shape[1:]}")
    if array.dtype.kind not in "biuf":
        raise Reject("unsteady type", f"{name} is {array.dtype}, not {column.dtype}")
    flat = array.reshape(len(array), -1)
    for reason, good in _checks(column, flat, limit):
        if not good.all():
            step, dimension = divmod(int(good.argmin()), flat.shape[1])
            raise Reject(
                reason, f"{name}, step {first_step + step}, dimension {dimension}, value {flat[step, dimension]!s}"
            )
    if array.dtype != column.dtype and _is_large(array):
        large = array[(array >= _LARGE) | (array <= -_LARGE)]
        if len(lost := large[~survives(large, column.dtype)]):
            raise Unusable(
                f"its {name} holds {lost[0]!s}, which would lose its detail as {column.dtype}, the type that "
                "the first episodes gave that field. Pass --cast float64 --overwrite."
            )
    return array.astype(column.dtype, copy=False)


def _checks(column: Field, flat: NDArray[Any], limit: Any) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Each reason for a reject, and which values are clear of it. Depth sensors mark gaps with NaN or infinity."""
    if flat.dtype.kind == "f" and not isinstance(column, PixelMaps):
        yield "not finite", np.isfinite(flat)
    if flat.dtype != column.dtype:
        both_floats = flat.dtype.kind == np.dtype(column.dtype).kind == "f"
        if not (both_floats or (column.dtype in ("float16", "float32") and _is_large(flat))):
            yield "unsteady type", survives(flat, column.dtype)
    if limit is not None:
        yield "over its limit", (flat < np.float64(limit)) & (flat > -np.float64(limit))


def _is_large(array: NDArray[Any]) -> bool:
    """Whether any finite value is as large as `_LARGE`."""
    if not array.size or -_LARGE < float(array.min()) <= float(array.max()) < _LARGE:
        return False
    return bool((np.isfinite(array) & ((array >= _LARGE) | (array <= -_LARGE))).any())


def step_count(fields: Mapping[str, Any]) -> int:
    """The length that they all have. Raises `Reject`."""
    lengths = {name: len(values) if getattr(values, "ndim", 1) else 0 for name, values in fields.items()}
    ((usual, _),) = Counter(lengths.values()).most_common(1)
    if odd := [name for name, length in lengths.items() if length != usual]:
        other = next(name for name, length in lengths.items() if length == usual)
        raise Reject("unequal lengths", f"{odd[0]} has {lengths[odd[0]]:,} steps, but {other} has {usual:,}")
    if not usual:
        raise Reject("empty")
    return usual
