"""Windows of consecutive steps, cut from episodes at training time."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep import seeded
from prep.errors import PrepError
from prep.fields import Field
from prep.fields.deferred import Columns, Tiled
from prep.fields.image_batch import ImageBatch
from prep.format.manifest import Manifest
from prep.load.samplers.sampler import BatchIndex, BufferSpec, Sampler, counts_of
from prep.ops.statistics import Statistics
from prep.ops.stored_values import Allocate, Numbers
from prep.settings import check_settings


@dataclass(frozen=True)
class Windows(Sampler):
    """Each sample is `length` consecutive steps of one episode.

    A batch has every field as (windows, length, ...), and each window's `episode` (its row), `start` and `length`.
    `mask` is false past a window's own length, where values are zero. `goal` is tiled over time, as a view.
    """

    length: int
    shift: int = 1
    """Steps from one window's start to the next."""
    min_length: int | None = None
    """Draw each window's own length from this to `length`, anew each epoch."""
    goal: str | None = None
    """A field or camera whose value at a window's last step is its goal."""
    normalise: bool | tuple[str, ...] = False
    """Bring these fields, or all floating-point ones, to mean 0 and std 1."""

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

    def choose(self, manifest: Manifest, fields: Sequence[Field]) -> list[Field]:
        per_step = [field.name for field in fields if field.shape]
        measured = [name for name in per_step if name in manifest.statistics]
        if self.goal and self.goal not in per_step:
            raise PrepError(f"goal is {self.goal!r}, but these windows hold {', '.join(per_step)}.")
        if not isinstance(self.normalise, bool) and (unknown := set(self.normalise) - set(measured)):
            raise PrepError(f"normalise names {min(unknown)!r}, but there are statistics for {', '.join(measured)}.")
        return [field for field in fields if field.name != "steps"]

    def buffers(self, manifest: Manifest, fields: Sequence[Field]) -> BufferSpec:
        return BufferSpec([self.length * field.decoded_bytes for field in fields if field.shape])

    def gather(self, fields: Sequence[Field], index: BatchIndex, allocate: Allocate) -> Columns:
        starts, (lengths, mask) = index.within * self.shift, self._lengths(index)
        columns = {f.name: f.gather_steps(index.values[f.name], starts, mask, allocate) for f in fields}
        return columns | {"episode": index.rows, "start": starts, "length": lengths, "mask": mask}

    def _lengths(self, index: BatchIndex) -> tuple[Numbers, NDArray[np.bool_]]:
        """Each window's own length, and the mask."""
        least, draws = self.min_length or self.length, seeded.uniform(index.samples, *index.seed, "length")
        lengths = least + (draws * (self.length - least + 1)).astype(np.int64)
        return lengths, np.arange(self.length) < lengths[:, None]

    def before_transform(self, index: BatchIndex, columns: Columns) -> None:
        _, mask = self._lengths(index)
        for name, values in columns.items():
            if self.min_length and name != "mask" and isinstance(values, np.ndarray) and values.ndim > 1:
                values[~mask] = 0

    def finish(self, manifest: Manifest, index: BatchIndex, columns: Columns) -> Columns:
        """Normalise, take the goal and zero the padding, in place. Frames zero their own when they are rendered."""
        lengths, mask = self._lengths(index)
        for name, drawn in (("length", lengths), ("mask", mask)):
            if not np.array_equal(np.asarray(columns.get(name, drawn)), drawn):
                raise PrepError(f"The transform must leave {name} as it is. Give yours another name.")
        if self.goal and self.goal not in columns:
            raise PrepError(f"The transform must keep {self.goal}, which is the goal.")
        for name in (field.name for field in manifest.columns if field.shape and field.name in columns):
            if isinstance(values := columns[name], np.ndarray):
                if values.shape[:2] != mask.shape:
                    raise PrepError(f"The transform must keep the {self.length} steps of {name}.")
                values = columns[name] = self._normalised(name, values, manifest.statistics.get(name))
                if self.min_length:
                    values[~mask] = 0
            if name == self.goal and isinstance(values, np.ndarray | ImageBatch):
                columns["goal"] = Tiled(values[np.arange(len(mask))[:, None], lengths[:, None] - 1], self.length)
        return columns

    def _normalised(self, name: str, values: NDArray[Any], statistics: Statistics | None) -> NDArray[Any]:
        floats = values.dtype.kind == "f"
        if not statistics or not (
            self.normalise and floats if isinstance(self.normalise, bool) else name in self.normalise
        ):
            return values
        if len(statistics.mean) != values[0, 0].size:
            raise PrepError(f"The transform changed the shape of {name}, so its statistics can't normalise it.")
        values = values if floats else values.astype(np.float32)
        mean, std = np.array([statistics.mean, statistics.std], values.dtype).reshape(2, *values.shape[2:])
        values -= mean
        values /= np.maximum(std, np.finfo(values.dtype).tiny)
        return values
