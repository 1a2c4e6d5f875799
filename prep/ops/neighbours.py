"""Finding many patches in one call that releases the interpreter lock."""

import numpy as np
from numba import carray
from numpy.typing import NDArray

from prep.ops.compiled import compiled
from prep.ops.gather import pointer
from prep.ops.kd_tree import reach, smallest, within
from prep.ops.stored_values import Numbers


@compiled
def find_patches(
    trees: Numbers, centres: Numbers, cells: Numbers, radii: NDArray[np.float64], draws: NDArray[np.uint64], k: int
) -> tuple[Numbers, Numbers, NDArray[np.float32], NDArray[np.float64]]:
    """Each patch's points by position, the centre first; their count; the points, centred and scaled; the scale.

    A row of `trees` holds the addresses of a shape's points, cuts and axes, and the numbers of points and cuts.
    A radius of 0 asks for the `k` nearest, in order. Otherwise more than `k` within it are thinned at random.
    A row of `cells` is a run of positions. Unless it is empty, the patch has all of them, and its centre among them.
    """
    chosen, counts = np.zeros((len(centres), k), np.int64), np.empty(len(centres), np.int64)
    patches, scales = np.zeros((len(centres), k, 3), np.float32), radii.copy()
    found, squares = np.empty(trees[:, 3].max() + 1, np.int64), np.empty(trees[:, 3].max() + 1)
    for p in range(len(centres)):
        points = carray(pointer(trees[p, 0]), (trees[p, 3], 3), np.float32)
        cuts = carray(pointer(trees[p, 1]), trees[p, 4], np.float32)
        axes = carray(pointer(trees[p, 2]), trees[p, 4], np.uint8)
        start, stop = cells[p]
        centre = _middle(points, start, stop) if start < stop else centres[p]
        limit = radii[p] ** 2 if radii[p] else reach(points, centre, k, found, squares)
        n = within(points, cuts, axes, centre, limit, found, squares)
        own = 0
        while found[own] != centre:
            own += 1
        found[0], found[own], squares[0], squares[own] = centre, found[0], 0.0, squares[0] if own else 0.0
        count = counts[p] = min(n, k)
        if radii[p]:
            state = draws[p]
            for i in range(1, count):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                j = i + np.int64(state >> np.uint64(33)) % (n - i)
                found[i], found[j] = found[j], found[i]
            chosen[p, :count] = found[:count]
        else:
            nearest = smallest(squares[:n], limit, count)
            for i in range(count):
                chosen[p, i] = found[nearest[i]]
            scales[p] = np.sqrt(squares[nearest[-1]]) or 1.0
            if start < stop:
                scales[p] = max(np.sqrt(squares[nearest[-1]]), _include(points, chosen[p, :count], start, stop)) or 1.0
        shrink = 1 / scales[p]
        for i in range(count):
            for c in range(3):
                patches[p, i, c] = (np.float64(points[chosen[p, i], c]) - points[centre, c]) * shrink
    return chosen, counts, patches, scales


@compiled
def _middle(points: NDArray[np.float32], start: int, stop: int) -> int:
    """The position of the point that is nearest to the mean of a run."""
    own = points[start:stop].astype(np.float64)
    return start + int(np.argmin(((own - own.sum(0) / len(own)) ** 2).sum(1)))


@compiled
def _include(points: NDArray[np.float32], chosen: Numbers, start: int, stop: int) -> float:
    """Put a run's missing points last, in place of the farthest others. Gives the distance of the farthest added."""
    missing = np.ones(stop - start, np.bool_)
    for own in chosen:
        if start <= own < stop:
            missing[own - start] = False
    added = start + np.flatnonzero(missing)
    if not len(added):
        return 0.0
    kept, room = 0, len(chosen) - (stop - start)
    for own in chosen:
        inside = start <= own < stop
        if inside or room > 0:
            chosen[kept], kept, room = own, kept + 1, room - (not inside)
    squares = ((points[added].astype(np.float64) - points[chosen[0]]) ** 2).sum(1)
    chosen[kept:] = added[np.argsort(squares)]
    return float(np.sqrt(squares.max()))


@compiled
def take_points(addresses: Numbers, chosen: Numbers, counts: Numbers, out: NDArray[np.generic]) -> None:
    """An attribute of each patch's points, from the array at its address. `out` is (patches, k, width)."""
    for p in range(len(out)):
        values = carray(pointer(addresses[p]), (chosen[p].max() + 1, out.shape[2]), out.dtype)
        for i in range(counts[p]):
            for c in range(out.shape[2]):
                out[p, i, c] = values[chosen[p, i], c]
