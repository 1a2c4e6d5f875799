"""Columns of numbers as people save them: .xyz, .normals, .curv and .pidx."""

import io
import re
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from prep.errors import Reject
from prep.storage.folder import Bytes

_NUMBER = re.compile(r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)")
_SPACING = str.maketrans({";": " ", "|": " ", '"': " ", "\u00a0": " ", "\u2212": "-"})
_SPACED_LINE = re.compile(r"(?m)^[ \t]*[-+\d,eE]*\d([ \t]+[-+]?\d[-+\d,eE]*)+[ \t]*$")
_HEAD_LINES = 30


def read_numbers(data: Bytes, name: str, single: bool = False) -> NDArray[np.float64]:
    """A row for each line. Titles, headers, comments and a leading count are passed over. Raises `Reject`.

    With `single`, a line holds one number.
    """
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text[:4096]:
        raise Reject("not UTF-8 text", name)
    if not text.isascii() or any(mark in text for mark in ';|"'):
        quoted_commas = re.search(r'"[-+]?\d+,\d+"', text[:4096])
        text = (text.replace('","', '" "') if quoted_commas else text).translate(_SPACING)
    if "," in text:
        # Between digits on a line that has other separators, a comma is a decimal point.
        decimal = _SPACED_LINE.search(text[:8192]) and re.search(r"\d,\d", text)
        text = text.replace(",", "." if decimal else " ")
    head = [line.split() for line in islice(io.StringIO(text), _HEAD_LINES)]
    first = next(
        (i for i, words in enumerate(head) if len(words) > (not single) and all(map(_NUMBER.fullmatch, words))), 0
    )
    try:
        values = np.loadtxt(io.StringIO(text), comments="#", skiprows=first, ndmin=2)
    except ValueError:
        raise Reject("not numbers", f"{name}, {_first_bad_line(text, first)}") from None
    for number, words in enumerate(head[:first], 1):
        if len(words) == values.shape[1] and 2 * sum(map(bool, map(_NUMBER.fullmatch, words))) >= len(words):
            raise Reject("not numbers", f"{name}, line {number}, is neither a header nor numbers: {' '.join(words)!r}")
    counts = [int(words[0]) for words in head[:first] if len(words) == 1 and words[0].isdecimal()]
    if counts and counts[-1] != len(values):
        raise Reject("mismatched lengths", f"{name} promises {counts[-1]:,} points, but holds {len(values):,}")
    return values[:, _by_header(head[:first], values.shape[1])]


def _by_header(lines: list[list[str]], width: int) -> list[int]:
    """The columns, with those that a header names x, y, z and nx, ny, nz first. pandas leaves its index unnamed."""
    for words in lines[::-1]:
        names = [name for word in words if (name := re.sub(r"[(\[].*|[\W_]|ormal", "", word.lower()))]
        if len(names) in (width, width - 1):
            names = [""] * (width - len(names)) + names
            known = [names.index(name) for name in ("x", "y", "z", "nx", "ny", "nz") if name in names]
            if len(known) in (3, 6):
                return known + [i for i in range(width) if i not in known]
    return list(range(width))


def _first_bad_line(text: str, first: int) -> str:
    width = 0
    for number, line in enumerate(islice(io.StringIO(text), first, None), first + 1):
        words = line.partition("#")[0].split()
        width = width or len(words)
        if words and (len(words) != width or not all(map(_NUMBER.fullmatch, words))):
            return f"line {number}, is not {width} numbers: {line.strip()[:80]!r}"
    return "which is not rows of numbers"
