"""Windows of consecutive steps, cut from episodes at training time."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.format.arrays import SIDE_BYTES
from prep.format.columns import Column
from prep.format.manifest import Manifest
from prep.settings import check_settings
from prep.train.gather import Gatherer, Picked, Repeated
from prep.train.sampling import Needs, counts_of


@dataclass(frozen=True)
class Windows:
    """Each sample is `length` consecutive steps of one episode.

    A batch has every field as (windows, length, ...), and each window's `episode` (its row), `start` and `length`.
    `Loader` adds `mask`, zeros the steps past a window's own length, and tiles `goal` over time.
    """

    length: int
    shift: int = 1
    """Steps from one window's start to the next."""
    min_length: int | None = None
    """Draw each window's own length from this to `length`, anew each epoch."""
    goal: str | None = None
    """A field or camera whose value at a window's last step is its goal."""
    normalise: bool | tuple[str, ...] = False
    """In `Loader`, bring these fields, or all floating-point ones, to mean 0 and std 1."""

    def __post_init__(self) -> None:
        check_settings(self, length=(1, 1 << 20), shift=(1, 1 << 30))
        check_settings(self, min_length=(1, self.length))

    def counts(self, manifest: Manifest) -> NDArray[np.int64]:
        steps = counts_of(manifest, "steps", "Windows are cut from episodes")
        short = int((steps < self.length).sum())
        if short == len(steps):
            raise PrepError(f"No episode has {self.length} steps. The longest has {steps.max()}.")
        if short:
            words = f"{short:,} of {len(steps):,} episodes are shorter than {self.length} steps, and give no window."
            warnings.warn(words, stacklevel=4)
        return np.maximum(0, (steps - self.length) // self.shift + 1)

    def choose(self, manifest: Manifest, columns: Sequence[Column]) -> list[Column]:
        return [column for column in columns if column.name != "steps"]

    def needs(self, manifest: Manifest, columns: Sequence[Column]) -> Needs:
        per_step = {column.name: column for column in columns if column.shape}
        fields = [name for name in per_step if name in manifest.statistics]
        if self.goal and self.goal not in per_step:
            raise PrepError(f"goal is {self.goal!r}, but these windows hold {', '.join(per_step)}.")
        if not isinstance(self.normalise, bool) and (unknown := set(self.normalise) - set(fields)):
            raise PrepError(f"normalise names {min(unknown)!r}, but there are statistics for {', '.join(fields)}.")
        jpegs = any(column.encoding == "jpegs" for column in columns)
        return Needs([self.length * column.decoded_bytes for column in per_step.values()], self.length * jpegs)

    def gather(self, manifest: Manifest, columns: Sequence[Column], picked: Picked, into: Gatherer) -> dict[str, Any]:
        starts, least = picked.within * self.shift, self.min_length or self.length
        draws = seeded.uniform(picked.samples, *picked.seed, "length")
        lengths = least + (draws * (self.length - least + 1)).astype(int)
        arrays: dict[str, Any] = {}
        for column in columns:
            addresses, sizes = picked.places[column.name]
            if column.holds_pixels:
                steps = starts[:, None] + np.minimum(np.arange(self.length), lengths[:, None] - 1)
                arrays[column.name] = _frames(column, addresses[:, None] + SIDE_BYTES, steps, into)
            elif column.shape:
                first = addresses + SIDE_BYTES + starts * column.decoded_bytes
                arrays[column.name] = into.arrays(first, column.dtype, (self.length, *column.shape[1:]))
            else:
                arrays[column.name] = into.values(column, addresses, sizes)
        return arrays | {"episode": picked.rows, "start": starts, "length": lengths}


def _frames(column: Column, bodies: NDArray[np.int64], steps: NDArray[np.int64], into: Gatherer) -> Repeated:
    """Each frame once, however many windows hold it."""
    jpeg = column.encoding == "jpegs"
    places = (bodies + steps * (4 if jpeg else column.decoded_bytes)).ravel()
    addresses, first, index = np.unique(places, return_index=True, return_inverse=True)
    sizes = addresses
    if jpeg:
        starts, stops = into.arrays(addresses, "<u4", (2,)).astype(np.int64).T
        addresses, sizes = bodies[first // steps.shape[1], 0] - SIDE_BYTES + starts, stops - starts
    return Repeated(into.images(jpeg, column.shape[1:], addresses, sizes), index.reshape(steps.shape))
