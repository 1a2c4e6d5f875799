"""The episode kernel's settings, and the columns that the first episodes give."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError, Reject, Unusable
from prep.fields import FIRST_STEP, STEPS, AnyField, Array, Field, Frames, PixelMaps, Text
from prep.kernels import LARGE_ROW_BYTES, Recipe
from prep.kernels.episode_fields import (
    RESERVED,
    Arrays,
    Fields,
    as_picture,
    cast,
    changes,
    first_steps,
    is_camera,
    is_map,
    resized_maps,
    step_count,
    value_column,
)
from prep.kernels.images import Images
from prep.kernels.reader import Read, accepted, read_file, reader
from prep.kernels.stored_episodes import StoredEpisodes
from prep.kernels.user.calls import checked
from prep.kernels.user.code import UserCode
from prep.records import Accepts, Content, Episode, Streamed
from prep.settings import check_settings

_PROBES = 5
"""Fields and shapes are those of most of the first episodes, so that one bad one does not condemn the rest."""

_PROBE_BYTES = 256 << 20
"""Those are in memory together, so large ones are fewer."""


@dataclass(frozen=True, kw_only=True)
class Episodes:
    """Store each episode's steps in order, checked once, with each field's statistics."""

    kind: ClassVar[str] = "episodes"

    fields: tuple[str, ...] | None = None
    """The arrays, texts and single values to keep. By default all."""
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
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The width and height of single cameras or depth maps, in place of the size of the others."""
    read: Read | None = None
    """For any other format, from one file's bytes to its episode: a dict of arrays, texts and single values."""
    suffixes: tuple[str, ...] = ()
    """How the names of the files that read gets must end. By default it gets every file."""

    def __post_init__(self) -> None:
        if isinstance(self.limits, Mapping):
            listed = {
                name: bound.tolist() if hasattr(bound, "tolist") else bound for name, bound in self.limits.items()
            }
            object.__setattr__(self, "limits", listed)
        if isinstance(self.suffixes, str):
            object.__setattr__(self, "suffixes", (self.suffixes,))
        check_settings(self, "transform", "frames", "read")
        if not isinstance(self.frames, Images):
            raise PrepError(f"frames can't be {self.frames!r}. Give a kernel, such as prep.Images(encoding='jpeg').")
        if self.frames.dtype != "uint8":
            raise PrepError("Frames are stored as uint8, and normalised in training. Leave out their dtype.")
        if self.frames.halves or self.frames.mask_border:
            raise PrepError("halves and mask_border are for `prep images`, and not for frames. Leave them out.")
        if self.frames.transform is not None:
            raise PrepError("frames takes no transform. The episodes' own transform changes their arrays.")
        for name in self.sizes:
            self.frames_of(name)
        self._reader  # noqa: B018

    @cached_property
    def _function(self) -> UserCode | None:
        return None if self.transform is None else UserCode.of(self.transform)

    @cached_property
    def _reader(self) -> UserCode | None:
        return reader(self.read, self.suffixes)

    @property
    def accepts(self) -> Accepts:
        return accepted(Content.EPISODE, self.read, self.suffixes)

    @property
    def threaded(self) -> bool:
        return self.transform is None and self.read is None

    def recipe(self) -> Recipe:
        own = {name: getattr(self, name) for name in ("fields", "cast", "limits", "cameras")}
        own |= {"sizes": self.sizes or None, "suffixes": self.suffixes or None}
        code = {"transform": self._function, "read": self._reader}
        return own | self.frames.recipe() | {name: own and own.fingerprint for name, own in code.items()}

    def warm_up(self) -> None:
        from prep.ops.full_range import to_full_range

        self.frames.warm_up()
        to_full_range(np.zeros((2, 4), np.uint8)[:, :2], False)

    def frames_of(self, name: str) -> Images:
        """How one camera is stored."""
        if name not in self.sizes:
            return self.frames
        return replace(self.frames, width=self.sizes[name][0], height=self.sizes[name][1], longest=None, shortest=None)

    def _episode_of(self, record: Any) -> Episode:
        return read_file(self._reader, record) if self._reader else record

    def keeps(self, name: str, episode: Fields) -> bool:
        """Whether one of its arrays is kept. One of frames may be chosen as a field or as a camera."""
        if name in (*(self.fields or ()), *(self.cameras or ())):
            return True
        array = episode.arrays.get(name)
        frames = array is not None and is_camera(name, array.dtype, array.shape[1:])
        return self.fields is None and not (frames and self.cameras is not None)

    def kept(self, episode: Fields, fields: Sequence[str], cameras: Collection[str]) -> Fields:
        """With only these arrays, cast and transformed. Those that are named in `cameras` become cameras."""
        if lacking := [n for n in fields if n not in episode.arrays | episode.streams and n not in cameras]:
            raise Reject("missing field", lacking[0])
        arrays = self._transformed({n: cast(episode.arrays[n], self.cast) for n in fields if n in episode.arrays})
        streams = {name: episode.streams[name] for name in fields if name in episode.streams}
        filmed: dict[str, Any] = {n: own.pop(n) for own in (arrays, streams) for n in list(own) if n in cameras}
        return replace(episode, arrays=arrays, streams=streams, cameras=episode.cameras | filmed)

    def _transformed(self, arrays: Arrays) -> Arrays:
        if (function := self._function) is None:
            return arrays
        if function.yields or not arrays:
            why = "must return one dict, and this one yields" if arrays else "gets its arrays, and none is kept"
            raise Unusable(f"an episode's transform {why}.")
        steps = step_count(arrays)
        (result,) = function.results({name: own.copy() for name, own in arrays.items()}, {})
        arrays = {name: cast(values, self.cast) for name, values in checked(result).items()}
        if odd := [n for n, a in arrays.items() if a.dtype.kind not in "biuf" or a.shape[:1] != (steps,)]:
            raise Unusable(
                f"the transform must give numbers with a row for each of {steps} steps, and {odd[0]} is not."
            )
        return arrays

    def resolve(
        self, first: Iterator[Any], saved: Sequence[AnyField] = (), episode_of: Callable[[Any], Episode] | None = None
    ) -> StoredEpisodes:
        episode_of = episode_of or self._episode_of
        episodes, sizes = self._probed(first, episode_of, saved)
        self._check_names(episodes if not saved else [])
        names = _usual([[n for n in (*own.arrays, *own.streams) if self.keeps(n, own)] for own in episodes])
        names += [n for n in self.fields or () if n not in names and any(n in e.arrays | e.streams for e in episodes)]
        if saved and self.transform is None:
            names = [column.name for column in saved if column.shape[:1] == (-1,)]
        elif self.fields:
            names.sort(key=[*self.fields, *names].index)
        results = []
        for episode in episodes:
            with suppress(Reject):
                results.append(self.kept(episode, names, [c.name for c in saved if isinstance(c, Frames)]))
        heads = [own.arrays | {n: cast(_head(s), self.cast) for n, s in own.streams.items()} for own in results]
        arrays, filmed = self._array_columns(heads)
        cameras = [
            name for name in self.cameras or _usual([list(own.cameras) for own in episodes]) if name not in filmed
        ]
        cameras = filmed + cameras * (self.cameras != ())
        values = self._value_columns(episodes)
        if saved:
            arrays = [column for column in saved if isinstance(column, Array) and column.free_sides]
            cameras = [column.name for column in saved if isinstance(column, Frames)]
            values = [column for column in saved if column.shape[:1] != (-1,) and column not in (STEPS, FIRST_STEP)]
        kernels = {
            name: self.frames_of(name).resolve_frames(
                _frames(name, results or episodes), [c for c in saved if c.name == name]
            )
            for name in cameras
        }
        self._check_columns(arrays, cameras, values)
        limits = {name: _bound(name, bound, {own.name: own for own in arrays}) for name, bound in self.limits.items()}
        steps = sum(map(_about_steps, results)) / max(1, len(results))
        usual = steps * (sum(c.decoded_bytes for c in arrays) + sum(k.row_bytes(0) for k in kernels.values()))
        streamed = any(isinstance(own, Streamed) for e in episodes for own in (e.cameras | e.streams).values())
        return StoredEpisodes(
            self,
            episode_of,
            tuple(names),
            tuple(arrays),
            kernels,
            tuple(values),
            limits,
            divisible=not saved or FIRST_STEP in saved,
            growth=1 if streamed else usual / max(1, sum(sizes) / max(1, len(sizes))),
            usual_bytes=usual,
            large=max([usual * (not streamed), *sizes]) > LARGE_ROW_BYTES,
            streamed=streamed,
        )

    def _probed(
        self, first: Iterator[Any], episode_of: Callable[[Any], Episode], saved: Sequence[AnyField]
    ) -> tuple[list[Fields], list[int]]:
        """The first episodes that can be read, and the bytes that each holds."""
        episodes, sizes, why = [], [], "each is damaged, incomplete or too large"
        for record in first:
            try:
                episode = Fields.of(episode_of(record))
                for name, own in (episode.cameras | episode.streams).items():
                    chosen = self.cameras if name in episode.cameras else self.fields
                    if isinstance(own, Streamed) and (chosen is None or name in chosen):
                        _head(own)
            except Reject as reject:
                why = f"this one is a reject ({f'{reject.reason}: {reject.detail}'.strip(': ')})"
                continue
            frames = (frame for own in episode.cameras.values() if isinstance(own, list) for frame in own)
            episodes.append(episode)
            sizes.append(sum(own.nbytes for own in episode.arrays.values()) + sum(map(len, frames)))
            if len(episodes) == _PROBES or sum(sizes) > _PROBE_BYTES:
                break
        if not episodes and not saved:
            raise Unusable(f"neither it nor any sample before it can be read: {why}.")
        return episodes, sizes

    def _check_names(self, episodes: Sequence[Fields]) -> None:
        """Raise for a field or a camera that is asked for, and that none of the episodes has."""
        fields = dict.fromkeys(n for e in episodes for n in (*e.arrays, *e.streams, *e.texts, *e.values))
        cameras = dict.fromkeys(name for episode in episodes for name in episode.cameras)
        cameras |= {n: None for e in episodes for n, a in e.arrays.items() if is_camera(n, a.dtype, a.shape[1:], True)}
        cameras |= {n: None for e in episodes for n in e.streams if n in (self.cameras or ())}
        for flag, asked, present in (("fields", self.fields, fields), ("cameras", self.cameras, cameras)):
            if episodes and (unknown := [name for name in asked or () if name not in present]):
                why = f" {unknown[0]} is there, but it is neither numbers nor text." * any(
                    unknown[0] in e.others for e in episodes
                )
                why += " Cameras are chosen with --cameras." * (unknown[0] in cameras)
                raise PrepError(
                    f"--{flag} names {unknown[0]}, but the episodes have {', '.join(present) or 'none'}.{why}"
                )

    def _array_columns(self, episodes: Sequence[Arrays]) -> tuple[list[Array], list[str]]:
        """The columns of the arrays that most of them have, and the names of those that are frames instead."""
        forms, filmed, columns = [], [], dict[str, Array]()
        for arrays in episodes:
            filmed.append(
                [n for n, a in arrays.items() if is_camera(n, a.dtype, a.shape[1:], n in (self.cameras or ()))]
            )
            forms.append([(n, _kind(a), *self._form(n, a)) for n, a in arrays.items() if n not in filmed[-1]])
        for name, kind, type_, shape in _usual(forms):  # One episode with values too large for the cast widens it.
            dtype = np.result_type(*(own[name].dtype for own in episodes if name in own and _kind(own[name]) == kind))
            columns.setdefault(name, type_(name, dtype.name, (-1, *shape)))
        return list(columns.values()), [name for name in _usual(filmed) if name not in columns]

    def _form(self, name: str, array: NDArray[Any]) -> tuple[type[Array], tuple[int, ...]]:
        """Its column's type, and the shape of a stored step."""
        if len(array) and is_map(name, array.dtype, array.shape[1:]):
            return PixelMaps, resized_maps(array[:1], self.frames_of(name)).shape[1:]
        return Array, array.shape[1:]

    def _value_columns(self, episodes: Sequence[Fields]) -> list[AnyField]:
        """For the texts and single values. Text that changes at most steps is left out: each would be a row."""
        columns: list[AnyField | None] = []
        for name in dict.fromkeys(name for own in episodes for name in (*own.texts, *own.values)):
            texts = [own.texts[name] for own in episodes if name in own.texts]
            values = [own.values[name] for own in episodes if name in own.values]
            if name in RESERVED or (self.fields is not None and name not in self.fields):
                continue
            if texts:
                steady = 2 * sum(len(changes(own)) for own in texts) < sum(map(len, texts))
                columns.append(Text(name) if steady or self.fields else None)
            else:
                column = value_column(name, values)
                columns.append(
                    column if self.fields or isinstance(column, Text) or len(values) == len(episodes) else None
                )
        return list(filter(None, columns))

    def _check_columns(self, arrays: Sequence[Array], cameras: Sequence[str], values: Sequence[Field]) -> None:
        if not (arrays or cameras):
            raise PrepError("The first episodes have no array of numbers in common. Check the input, and --fields.")
        names = [*(column.name for column in (*arrays, *values)), *cameras]
        if taken := [name for name in names if name in RESERVED or names.count(name) > 1]:
            raise PrepError(
                f"A field can't be named {taken[0]}. Leave it out with --fields, or rename it in a transform."
            )
        sized = [*cameras, *(column.name for column in arrays if isinstance(column, PixelMaps))]
        if unknown := [name for name in self.sizes if name not in sized]:
            raise PrepError(f"--sizes names {unknown[0]}, but the cameras are {', '.join(sized) or 'none'}.")
        if (self.frames.width or self.frames.shrinks) and not sized:
            warnings.warn("A size is given for frames, but these episodes have no camera.", stacklevel=1)


def _head(field: Streamed) -> Any:
    """Its first step, in a list."""
    if not (steps := first_steps(field, 1)):
        raise Reject("empty")
    return steps


def _frames(name: str, episodes: Sequence[Fields]) -> Iterator[Any]:
    """The first few of each episode."""
    for episode in episodes:
        with suppress(Reject):
            steps = (episode.cameras | episode.arrays | episode.streams).get(name, ())
            yield from map(as_picture, first_steps(steps, 2 if isinstance(steps, Streamed) else 32))


def _about_steps(episode: Fields) -> int:
    each = (episode.arrays | episode.streams | episode.cameras).values()
    return next((own.steps if isinstance(own, Streamed) else len(own) for own in each), 0)


def _kind(array: NDArray[Any]) -> str:
    """The array's type, with all floats as one."""
    return "float" if array.dtype.kind == "f" else str(array.dtype.name)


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


def _usual(lists: list[list[Any]]) -> list[Any]:
    """What at least half of the lists hold, in the order first met."""
    counts = Counter(item for items in lists for item in items)
    return [item for item, count in counts.items() if 2 * count >= len(lists)]
