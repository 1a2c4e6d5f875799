"""Mean, std, min and max of each dimension, gathered a shard at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Statistics:
    count: int
    mean: list[float]
    std: list[float]
    """1 for a constant dimension, so that dividing by it is safe. Its min equals its max."""
    min: list[float]
    max: list[float]


def measure(values: NDArray[Any]) -> Statistics:
    """Over the first axis, with the others flattened. There must be at least one value."""
    values = values.reshape(len(values), -1).astype("float64")
    return _finished(len(values), values.mean(0), values.var(0), values.min(0), values.max(0))


def merge(parts: Sequence[Statistics]) -> Statistics:
    """Works from each part's own mean, so that a large offset costs no precision."""
    counts = [part.count for part in parts]
    means, stds, lows, highs = (
        np.array([getattr(part, name) for part in parts]) for name in ("mean", "std", "min", "max")
    )
    mean = np.average(means, 0, counts)
    variance = np.average(np.where(lows == highs, 0, stds) ** 2 + (means - mean) ** 2, 0, counts)
    return _finished(sum(counts), mean, variance, lows.min(0), highs.max(0))


def _finished(
    count: int, mean: NDArray[Any], variance: NDArray[Any], low: NDArray[Any], high: NDArray[Any]
) -> Statistics:
    constant = low == high
    mean, std = np.where(constant, low, mean), np.where(constant, 1, np.sqrt(variance))
    return Statistics(count, mean.tolist(), std.tolist(), low.tolist(), high.tolist())
