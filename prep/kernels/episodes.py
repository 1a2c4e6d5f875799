"""The episode kernel's settings: which fields are kept, and how they are cast and transformed."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from prep.errors import PrepError, Reject, Unusable
from prep.fields import AnyField
from prep.kernels import Recipe
from prep.kernels.episode_columns import resolve_episodes
from prep.kernels.episode_fields import (
    Arrays,
    Fields,
    cast,
    is_camera,
    step_count,
)
from prep.kernels.images import Images
from prep.kernels.reader import Reads, read_file
from prep.kernels.stored_episodes import StoredEpisodes
from prep.kernels.user.calls import checked
from prep.kernels.user.code import UserCode
from prep.records import Content, Episode
from prep.settings import check_settings


@dataclass(frozen=True, kw_only=True)
class Episodes(Reads):
    """Store each episode's steps in order, checked once, with each field's statistics."""

    kind: ClassVar[str] = "episodes"
    content: ClassVar[Content] = Content.EPISODE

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

    def __post_init__(self) -> None:
        if isinstance(self.limits, Mapping):
            listed = {
                name: bound.tolist() if hasattr(bound, "tolist") else bound for name, bound in self.limits.items()
            }
            object.__setattr__(self, "limits", listed)
        super().__post_init__()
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

    @cached_property
    def _function(self) -> UserCode | None:
        return None if self.transform is None else UserCode.of(self.transform).beside(self._reader, "transform")

    @property
    def threaded(self) -> bool:
        return self.transform is None and self.read is None

    def recipe(self) -> Recipe:
        own = {name: getattr(self, name) for name in ("fields", "cast", "limits", "cameras")}
        own |= {"sizes": self.sizes or None, **self.frames.recipe(), **super().recipe()}
        return own | {"transform": self._function and self._function.fingerprint}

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

    def resolve(self, first: Iterator[Any], saved: Sequence[AnyField] = ()) -> StoredEpisodes:
        return resolve_episodes(self, first, saved, self._episode_of)
