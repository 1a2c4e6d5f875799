"""Counts, sizes, times and lists of names, as messages say them."""

import math
import re
from collections.abc import Iterable
from itertools import islice

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(*lines: str) -> str:
    """The lines, joined, with control characters escaped, so that no file's name can move the cursor or add a line."""
    return "\n".join(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], line) for line in lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def some(names: Iterable[str], count: int) -> str:
    """The first few of `count` names."""
    shown = list(islice(names, 3))
    return ", ".join(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")


def size_in_words(size: float) -> str:
    power = min(4, int(math.log10(size) // 3)) if size >= 1 else 0
    return f"{size / 1000**power:.{min(power, 1)}f} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def time_in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
