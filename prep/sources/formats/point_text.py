"""Columns of numbers as people save them: .xyz, .normals, .curv and .pidx."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from prep.errors import Reject
from prep.sources.formats.point_limits import MAX_NUMBERS, MAX_POINTS, check_count
from prep.storage.folder import Bytes

_NUMBER = re.compile(r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)")
_SPELLINGS = {b";": b" ", b"|": b" ", b'"': b" ", "\u00a0".encode(): b" ", "\u2212".encode(): b"-"}
_SPACED_LINE = re.compile(rb"(?m)^[ \t]*[-+\d,eE]*\d([ \t]+[-+]?\d[-+\d,eE]*)+[ \t]*$")
_HEAD_LINES = 30
_LINE_LENGTH = 1 << 20


def read_numbers(data: Bytes, name: str, single: bool = False) -> NDArray[np.float64]:
    """A row for each line. Titles, headers, comments and a leading count are passed over. Raises `Reject`.

    With `single`, a line holds one number.
    """
    text = bytes(data)
    if b"\0" in text[:4096]:
        raise Reject("not UTF-8 text", name)
    try:
        return _numbers(_spaced(text), name, single)
    except UnicodeDecodeError:
        raise Reject("not UTF-8 text", name) from None


def _spaced(text: bytes) -> bytes:
    """The text with spaces between its numbers, and with decimal points. As bytes, it takes the least memory."""
    if re.search(rb'"[-+]?\d+,\d+"', text[:4096]):
        text = text.replace(b'","', b'" "')
    for mark, plain in _SPELLINGS.items():
        if mark[:1] in text:
            text = text.replace(mark, plain)
    if b"," in text:
        # Between digits on a line that has other separators, a comma is a decimal point.
        head = text[:8192].removeprefix(codecs.BOM_UTF8).replace(b"\r", b"\n")
        text = text.replace(b",", b"." if _SPACED_LINE.search(head) and re.search(rb"\d,\d", text) else b" ")
    return text


def _lines(text: bytes) -> Iterator[str]:
    """The lines, none longer than a point could need."""
    return iter(partial(io.TextIOWrapper(io.BytesIO(text), "utf-8-sig").readline, _LINE_LENGTH), "")


def _numbers(text: bytes, name: str, single: bool) -> NDArray[np.float64]:
    lines = list(islice(_lines(text), _HEAD_LINES))
    if any(len(line) == _LINE_LENGTH for line in lines):
        raise Reject("not numbers", f"{name} has a line of over {_LINE_LENGTH:,} characters")
    head = [line.split() for line in lines]
    first = next(
        (i for i, words in enumerate(head) if len(words) > (not single) and all(map(_NUMBER.fullmatch, words))), 0
    )
    width = len(lines[first].partition("#")[0].split()) if lines else 0
    rows = max(text.count(b"\n"), text.count(b"\r")) - first
    if rows > MAX_POINTS or rows * width > MAX_NUMBERS:  # Only then is it worth counting them exactly.
        filled = (line for line in islice(_lines(text), first, None) if line.partition("#")[0].strip())
        check_count(sum(1 for _ in islice(filled, MAX_POINTS + 1)), width)
    try:
        values = np.loadtxt(io.TextIOWrapper(io.BytesIO(text), "utf-8-sig"), comments="#", skiprows=first, ndmin=2)
    except ValueError:
        raise Reject("not numbers", f"{name}, {_first_bad_line(text, first)}") from None
    for number, words in enumerate(head[:first], 1):
        if len(words) == values.shape[1] and 2 * sum(map(bool, map(_NUMBER.fullmatch, words))) >= len(words):
            raise Reject("not numbers", f"{name}, line {number}, is neither a header nor numbers: {' '.join(words)!r}")
    counts = [int(words[0]) for words in head[:first] if len(words) == 1 and words[0].isdecimal()]
    if counts and counts[-1] != len(values):
        raise Reject("mismatched lengths", f"{name} promises {counts[-1]:,} points, but holds {len(values):,}")
    order = _by_header(head[:first], values.shape[1])
    return values if order == sorted(order) else values[:, order]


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


def _first_bad_line(text: bytes, first: int) -> str:
    width = 0
    for number, line in enumerate(islice(_lines(text), first, None), first + 1):
        words = line.partition("#")[0].split()
        width = width or len(words)
        if words and (len(words) != width or not all(map(_NUMBER.fullmatch, words))):
            return f"line {number}, is not {width} numbers: {line.strip()[:80]!r}"
    return "which is not rows of numbers"
