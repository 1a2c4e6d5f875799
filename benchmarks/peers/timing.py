"""The one way that steady rates are timed, for prep and for its peers."""

import time
from collections.abc import Callable, Iterable


def rate(stretch: Callable[[], Iterable[int]], seconds: float = 3) -> float:
    """Samples a second, over whole stretches after the first. A stretch, such as an epoch, yields batch sizes."""
    sum(stretch())
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        count += sum(stretch())
    return count / (time.perf_counter() - start)
