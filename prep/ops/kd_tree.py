"""A KD-tree that is nothing but an order of the points, and a cut and an axis for each inner node.

Node 0 holds all points. Node i, holding points [start, stop), gives the first half, up to (start + stop) // 2, to
node 2i + 1 and the rest to node 2i + 2. On its axis, the first half is at most its cut, and the rest at least.
Nodes past the end of the arrays are leaves.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from prep.ops.compiled import compiled

LEAF = 32
"""Most points in a leaf."""

Floats = NDArray[np.float32]
Axes = NDArray[np.uint8]
Indices = NDArray[np.int64]
Squares = NDArray[np.float64]


@compiled
def build(points: Floats) -> tuple[Indices, Floats, Axes]:
    """The order of the points, the cuts and the axes."""
    points, order, leaves = points.copy(), np.arange(len(points)), 1
    while leaves * LEAF < len(points):
        leaves *= 2
    cuts, axes = np.empty(leaves - 1, np.float32), np.empty(leaves - 1, np.uint8)
    spans = np.zeros((2 * leaves - 1, 2), np.int64)
    spans[0, 1] = len(points)
    for node in range(leaves - 1):
        start, stop = spans[node]
        middle, widest = (start + stop) // 2, -1.0
        for axis in range(3):
            low = high = points[start, axis]
            for i in range(start, stop):
                low, high = min(low, points[i, axis]), max(high, points[i, axis])
            if high - low > widest:
                axes[node], widest = axis, high - low
        _select(points, order, start, stop - 1, middle, axes[node])
        cuts[node] = points[middle, axes[node]]
        spans[2 * node + 1], spans[2 * node + 2] = (start, middle), (middle, stop)
    return order, cuts, axes


@compiled
def _select(points: Floats, order: Indices, low: int, high: int, wanted: int, axis: int) -> None:
    """Hoare's selection. Pivots are scattered, since scans come sorted in every way."""
    turn = 0
    while low < high:
        turn = (turn * 1103515245 + 12345) & 0x7FFFFFFF
        pivot, i, j = points[low + turn % (high - low + 1), axis], low, high
        while i <= j:
            while points[i, axis] < pivot:
                i += 1
            while points[j, axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for c in range(3):
                    points[i, c], points[j, c] = points[j, c], points[i, c]
                i, j = i + 1, j - 1
        low, high = i if j < wanted else low, j if wanted < i else high


@njit(inline="always")
def _scan(
    points: Floats, start: int, stop: int, at: Squares, limit: float, found: Indices, squares: Squares, n: int
) -> int:
    x, y, z = at[0], at[1], at[2]
    for i in range(np.uint64(start), np.uint64(stop)):
        square = (points[i, 0] - x) ** 2 + (points[i, 1] - y) ** 2 + (points[i, 2] - z) ** 2
        found[np.uint64(n)], squares[np.uint64(n)] = i, square
        n += square <= limit
    return n


@compiled
def within(
    points: Floats, cuts: Floats, axes: Axes, centre: int, limit: float, found: Indices, squares: Squares
) -> int:
    """How many points are within a squared distance of one. They go to `found`, and their squares to `squares`.

    Those two need room for one more than all the points.
    """
    at = points[centre].astype(np.float64)
    waiting, gaps = np.empty((64, 3), np.int64), np.zeros((64, 3))
    waiting[0] = 0, 0, len(points)
    depth, n = 1, 0
    while depth:
        depth -= 1
        node, start, stop = waiting[depth, 0], waiting[depth, 1], waiting[depth, 2]
        x, y, z = gaps[depth, 0], gaps[depth, 1], gaps[depth, 2]
        while node < len(cuts):
            axis, middle = axes[node], (start + stop) // 2
            beyond = at[axis] - cuts[node]
            gaps[depth, 0], gaps[depth, 1], gaps[depth, 2] = x, y, z
            gaps[depth, axis] = beyond * beyond
            if beyond < 0:
                waiting[depth] = 2 * node + 2, middle, stop
                node, stop = 2 * node + 1, middle
            else:
                waiting[depth] = 2 * node + 1, start, middle
                node, start = 2 * node + 2, middle
            depth += gaps[depth, 0] + gaps[depth, 1] + gaps[depth, 2] <= limit
        n = _scan(points, start, stop, at, limit, found, squares, n)
    return n


@compiled
def reach(points: Floats, centre: int, k: int, found: Indices, squares: Squares) -> float:
    """A squared distance within which at least `k` points lie, judged by the smallest node that has as many."""
    start, stop = 0, len(points)
    while (stop - start) // 2 >= k and stop - start > LEAF:
        middle = (start + stop) // 2
        start, stop = (start, middle) if centre < middle else (middle, stop)
    n = _scan(points, start, stop, points[centre].astype(np.float64), np.inf, found, squares, 0)
    top = squares[:n].max()
    if top == 0 or n <= k:
        return float(top)
    counts = np.zeros(257, np.int32)
    for i in range(n):
        counts[int(squares[i] / top * 256)] += 1
    return float(top * (np.searchsorted(np.cumsum(counts), k) + 1.001) / 256)


@compiled
def smallest(keys: Squares, top: float, k: int) -> Indices:
    """The indices of the `k` smallest keys, ascending. Quick where keys are spread evenly from 0 to `top`.

    On a surface, squared distances are.
    """
    n = len(keys)
    scale = n / top if top > 0 else 0.0
    ends, order = np.zeros(n + 2, np.int32), np.empty(n, np.int64)
    for i in range(n):
        ends[int(keys[i] * scale) + 1] += 1
    if ends.max() > 64:
        return np.argsort(keys, kind="mergesort")[:k]
    for i in range(n):
        ends[i + 1] += ends[i]
    for i in range(n):
        bucket = int(keys[i] * scale)
        order[ends[bucket]] = i
        ends[bucket] += 1
    for i in range(1, min(n, k + 64)):
        own, j = order[i], i
        while j and keys[order[j - 1]] > keys[own]:
            order[j], j = order[j - 1], j - 1
        order[j] = own
    return order[:k]
