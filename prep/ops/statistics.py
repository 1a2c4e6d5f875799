"""Mean, std, min, max and quantiles of each dimension, gathered a shard at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TAIL = np.array([0, 1, 2, 4, 6, 8, 9, 10, 11, 12, 14, 17, 20, 25, 30, 40, 55, 75, 100, 150, 200, 300, 400]) / 1000
_FINE = np.concatenate([_TAIL, [0.5], 1 - _TAIL[::-1]])
"""The quantiles that a sketch keeps. They lie close around 1% and 99%."""
_MOST_EXACT = 512
"""A sketch keeps every value of up to so many steps, unless they are wide."""


@dataclass(frozen=True)
class Statistics:
    count: int
    mean: list[float]
    std: list[float]
    """1 for a constant dimension, so that dividing by it is safe. Its min equals its max."""
    min: list[float]
    max: list[float]
    q01: list[float] = field(default_factory=list)
    """The 1% quantile. It is exact for one shard, and estimated from their sketches for several."""
    q99: list[float] = field(default_factory=list)
    sketch: bytes = field(default=b"", repr=False)
    """As float64, each dimension's sorted values at the ranks that `_ranks` gives."""


def measure(values: NDArray[Any], quantiles: bool = False) -> Statistics:
    """Over the first axis, with the others flattened. There must be at least one value."""
    flat = values.reshape(len(values), -1)
    exact = flat.astype("float64")
    result = _finished(len(exact), exact.mean(0), exact.var(0), exact.min(0), exact.max(0))
    if not quantiles:
        return result
    ordered = np.array(flat.T, order="C")
    ordered.sort()

    def at(ranks: NDArray[Any]) -> NDArray[np.float64]:
        low, high = (ordered[:, own(ranks).astype(np.int64)].astype("float64") for own in (np.floor, np.ceil))
        return low + (high - low) * (ranks % 1)

    return _with_quantiles(result, at)


def _ranks(count: int, width: int) -> NDArray[Any]:
    if count * width <= _MOST_EXACT * 8 and count <= _MOST_EXACT:
        return np.arange(count)
    return np.unique(np.round(_FINE * (count - 1)))


def _with_quantiles(statistics: Statistics, at: Callable[[NDArray[Any]], NDArray[np.float64]]) -> Statistics:
    """`at` gives each dimension's values at some ranks."""
    count, width = statistics.count, len(statistics.mean)
    values = at(np.append(_ranks(count, width), np.array([0.01, 0.99]) * (count - 1)))
    return replace(statistics, q01=values[:, -2].tolist(), q99=values[:, -1].tolist(), sketch=values[:, :-2].tobytes())


def _pooled(parts: Sequence[Statistics], ranks: NDArray[Any]) -> NDArray[np.float64]:
    """Each kept value stands for the steps whose ranks are nearest to its own."""
    width = len(parts[0].mean)
    kept = [_ranks(part.count, width) for part in parts]
    weights = np.concatenate([np.diff([-0.5, *(own[1:] + own[:-1]) / 2, own[-1] + 0.5]) for own in kept])
    sketches = [np.frombuffer(part.sketch).reshape(width, -1) for part in parts]
    found = np.empty((width, len(ranks)))
    for dimension, own in enumerate(found):
        values = np.concatenate([sketch[dimension] for sketch in sketches])
        order = np.argsort(values, kind="stable")
        own[:] = np.interp(ranks, weights[order].cumsum() - (weights[order] + 1) / 2, values[order])
    return found


def merge(parts: Sequence[Statistics]) -> Statistics:
    """Works from each part's own mean, so that a large offset costs no precision."""
    counts = [part.count for part in parts]
    means, stds, lows, highs = (
        np.array([getattr(part, name) for part in parts]) for name in ("mean", "std", "min", "max")
    )
    mean = np.average(means, 0, counts)
    variance = np.average(np.where(lows == highs, 0, stds) ** 2 + (means - mean) ** 2, 0, counts)
    result = _finished(sum(counts), mean, variance, lows.min(0), highs.max(0))
    if not all(part.sketch for part in parts):
        return result
    if len(parts) == 1:
        return replace(result, q01=parts[0].q01, q99=parts[0].q99, sketch=parts[0].sketch)
    return _with_quantiles(result, lambda ranks: _pooled(parts, ranks))


def _finished(
    count: int, mean: NDArray[Any], variance: NDArray[Any], low: NDArray[Any], high: NDArray[Any]
) -> Statistics:
    constant = low == high
    mean, std = np.where(constant, low, mean), np.where(constant, 1, np.sqrt(variance))
    return Statistics(count, mean.tolist(), std.tolist(), low.tolist(), high.tolist())
