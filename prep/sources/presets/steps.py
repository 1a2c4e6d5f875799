"""Whether an episode's steps are all there."""

from collections import Counter
from collections.abc import Iterable, Sequence

from prep.errors import Reject


def first_step(episodes: Iterable[Sequence[int]]) -> int:
    """1 if most episodes count their steps from 1 and none from 0, and otherwise 0."""
    starts = Counter(min(steps) for steps in episodes if steps)
    return int(not starts[0] and 2 * starts[1] >= starts.total())


def step_problem(steps: Sequence[int], first: int, of: str) -> Reject | None:
    """For step numbers in ascending order, the first that is missing or repeated."""
    for expected, step in enumerate(steps, first):
        if step != expected:
            return Reject("repeated step" if step < expected else "missing step", f"{of}, step {min(step, expected)}")
    return None
