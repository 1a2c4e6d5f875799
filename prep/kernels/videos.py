"""The video kernel. A clip is stored as an episode that has only frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar, Literal

from prep.errors import PrepError
from prep.fields import AnyField
from prep.kernels import Recipe
from prep.kernels.episode_columns import resolve_episodes
from prep.kernels.episode_fields import RESERVED
from prep.kernels.episodes import Episodes
from prep.kernels.images import Images
from prep.kernels.stored_episodes import StoredEpisodes
from prep.records import Accepts, Content, Episode, Streamed

if TYPE_CHECKING:
    from prep.ops.video import Video

_SUFFIXES = ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .ts .mts .m2ts .flv .wmv .ogv .3gp .mxf .y4m .ivf .h264 .h265"


@dataclass(frozen=True, kw_only=True)
class Videos(Images):
    """Decode each clip once, and store its frames as a player shows them. Frames take the settings of images."""

    kind: ClassVar[str] = "videos"

    fps: float | None = None
    """How many frames to store for each second. By default, each clip's own average."""
    width: int | None = None
    """The width of the stored frames. All clips must come to one size, with or without it."""
    encoding: Literal["raw", "jpeg"] = "jpeg"
    """jpeg is the smallest; raw is exact, with nothing to decode."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fps is not None and not 0 < self.fps <= 1000:
            raise PrepError(f"fps is {self.fps}, but it must be above 0, and at most 1,000.")
        self._episodes  # noqa: B018

    @cached_property
    def _episodes(self) -> Episodes:
        return Episodes(frames=Images(**{own.name: getattr(self, own.name) for own in fields(Images)}))

    @property
    def accepts(self) -> Accepts:
        return Accepts(Content.FILE, tuple(_SUFFIXES.split()), videos=True, taken=(*RESERVED, "frames", "fps"))

    def recipe(self) -> Recipe:
        return self._episodes.frames.recipe() | {"fps": self.fps}

    def resolve(self, first: Iterator[Video], saved: Sequence[AnyField] = ()) -> StoredEpisodes:  # type: ignore[override]
        return resolve_episodes(self._episodes, first, saved, partial(_episode, self.fps))


def _episode(fps: float | None, video: Video) -> Episode:
    from prep.ops.video import frames_at, timing

    own = timing(video)
    fps = fps or min(own.fps, 1000)
    return {"frames": Streamed(partial(frames_at, video, fps), True, round(own.seconds * fps)), "fps": float(fps)}
