"""What both kinds of window share: taking steps from episodes that may have several rows, and normalising them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import Field
from prep.fields.deferred import Column, RealSteps
from prep.fields.image_batch import ImageBatch
from prep.format.episode_rows import EpisodeRows
from prep.format.manifest import Manifest
from prep.load.samplers.sampler import BatchIndex
from prep.ops.statistics import Statistics
from prep.ops.stored_values import Allocate, Numbers

_BLOCK_BYTES = 128 << 10
"""A shuffle window then has about 2,000 blocks, and a batch of 256 has over 90% of a uniform shuffle's episodes."""
_LARGE_STEP = 4096


def has_steps(column: Field) -> bool:
    return column.shape[:1] == (-1,)


def take_steps(
    column: Field, index: BatchIndex, episodes: EpisodeRows, steps: Numbers, real: RealSteps | None, allocate: Allocate
) -> Column:
    """`steps` has one for each sample, or several. Frames that are not `real` stay undecoded."""
    each = steps.reshape(len(steps), -1)
    rows = episodes.rows_of(each) if episodes.divided else np.broadcast_to(index.rows[:, None], each.shape)
    if (rows == index.rows[:, None]).all():
        values = index.values[column.name][np.arange(len(each)).repeat(each.shape[1])]
    else:
        assert index.in_rows
        values = index.in_rows(column.name, rows)
    mask = np.ones((steps.size, 1), bool) if real is None else real.reshape(-1, 1)
    taken = column.gather_steps(values, (each - episodes.starts[rows]).ravel(), mask, allocate)
    if isinstance(taken, ImageBatch):
        return replace(taken, index=taken.index.reshape(steps.shape))
    return np.reshape(taken, (*steps.shape, *column.shape[1:]))  # type: ignore[arg-type]


def block_size(manifest: Manifest, episodes: EpisodeRows, shift: int, spans: dict[str, int]) -> int:
    """In samples. It is at least as long as a sample's `spans` of large columns, so that no byte is read thrice."""
    large = [spans.get(own.name, 1) for own in manifest.columns if has_steps(own) and own.decoded_bytes > _LARGE_STEP]
    return max(1, max([_BLOCK_BYTES * int(episodes.starts[-1]) // manifest.bytes, *large]) // shift)


def check_normalise(normalise: bool | Sequence[str], manifest: Manifest, names: Sequence[str]) -> None:
    measured = [name for name in names if name in manifest.statistics]
    if not isinstance(normalise, bool) and (unknown := set(normalise) - set(measured)):
        raise PrepError(f"normalise names {min(unknown)!r}, but there are statistics for {', '.join(measured)}.")


def normalised(
    normalise: bool | Sequence[str], name: str, values: NDArray[Any], axes: int, statistics: Statistics | None
) -> NDArray[Any]:
    """In place where possible, if `normalise` asks for it. So many `axes` come before those of a step."""
    floats = values.dtype.kind == "f"
    if not statistics or not (normalise and floats if isinstance(normalise, bool) else name in normalise):
        return values
    if len(statistics.mean) != np.prod(values.shape[axes:]):
        raise PrepError(f"The transform changed the shape of {name}, so its statistics can't normalise it.")
    values = values if floats else values.astype(np.float32)
    mean, std = np.array([statistics.mean, statistics.std], values.dtype).reshape(2, *values.shape[axes:])
    values -= mean
    values /= np.maximum(std, np.finfo(values.dtype).tiny)
    return values
