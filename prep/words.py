"""Counts and lists of names, as messages say them."""

from collections.abc import Iterable
from itertools import islice


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def some(names: Iterable[str], count: int) -> str:
    """The first few of `count` names."""
    shown = list(islice(names, 3))
    return ", ".join(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")
