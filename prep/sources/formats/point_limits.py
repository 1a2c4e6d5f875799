"""How large a point cloud may be, so that a worker with about 2 GB can downsample it and build its tree."""

from prep.errors import Reject

MAX_POINTS = 10_000_000
MAX_NUMBERS = 60_000_000


def check_count(points: int, columns: int) -> None:
    """Raise `Reject` for a table of points that is past either limit."""
    if points > MAX_POINTS or points * columns > MAX_NUMBERS:
        limits = f"{MAX_POINTS:,} points and {MAX_NUMBERS:,} numbers"
        raise Reject("too many points", f"{points:,} or more of {columns} numbers, where the limits are {limits}")
