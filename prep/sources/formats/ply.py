"""The vertices of a PLY file, ASCII or binary."""

import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import Reject
from prep.sources.formats.point_limits import check_count
from prep.storage.folder import Bytes

_ALIASES = {"char": "int8", "uchar": "uint8", "short": "int16", "ushort": "uint16", "int": "int32", "uint": "uint32",
            "float": "float32", "double": "float64"}  # fmt: skip
_TYPES = _ALIASES | {name: name for name in _ALIASES.values()}
_ORDERS = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}

Element = tuple[str, int, list[list[str]]]


def read_ply(data: Bytes) -> dict[str, NDArray[Any]]:
    """Each vertex property, by its name in lower case. Raises `Reject`."""
    end = re.search(rb"end_header[ \t]*(\r\n|\n|\r)", data[: 1 << 20], re.IGNORECASE)
    header = [line.split() for line in bytes(data[: end.start() if end else 0]).decode("latin-1").lower().splitlines()]
    if not end or not any(words and words[0].endswith("ply") for words in header[:3]):
        raise Reject("not a point cloud" if len(data) else "empty", "it has no PLY header")
    format, elements = _layout(header)
    body, count = memoryview(data)[end.end() :], elements[-1][1]
    check_count(min(count, len(body)), len(elements[-1][2]))
    vertices = (_ascii if format == "ascii" else _binary)(body, elements, _ORDERS[format])
    if len(vertices) != count:
        raise Reject("cut off", f"it holds {len(vertices):,} of {count:,} vertices")
    declared = _record(elements[-1], "=")
    with np.errstate(over="ignore"):
        return {n: vertices[n].astype(declared[n]) if n not in "xyz" else vertices[n] for n in declared.names or ()}


def _damaged(finding: object) -> Reject:
    return Reject("damaged", f"its header or vertices can't be read: {finding}")


def _layout(header: list[list[str]]) -> tuple[str, list[Element]]:
    """The format, and the elements up to and including the vertices."""
    formats = [words[1] for words in header if words[:1] == ["format"] and len(words) > 1]
    if len(formats) != 1 or formats[0] not in _ORDERS:
        raise _damaged("it names no known format")
    elements: list[Element] = []
    for words in header:
        if words[:1] == ["element"] and len(words) > 2 and re.fullmatch(r"[0-9]{1,18}", words[2]):
            elements.append((words[1], int(words[2]), []))
        elif words[:1] == ["property"] and len(words) > 2 and elements:
            elements[-1][2].append(words[1:])
        elif words[:1] in (["element"], ["property"]):
            raise _damaged(" ".join(words))
    names = [name for name, _, _ in elements]
    if "vertex" not in names:
        raise _damaged("it has no vertex element")
    return formats[0], elements[: names.index("vertex") + 1]


def _record(element: Element, order: str) -> np.dtype[Any]:
    name, _, properties = element
    if odd := [words[0] for words in properties if words[0] not in _TYPES]:
        raise _damaged(f"the element {name} has a property of type {odd[0]}, and comes before the vertices end")
    if len({words[1] for words in properties}) < max(len(properties), name == "vertex"):
        raise _damaged(f"the element {name} has no properties, or two of one name")
    return np.dtype([(words[1], np.dtype(_TYPES[words[0]]).newbyteorder(order)) for words in properties])  # type: ignore[arg-type]


def _ascii(body: Bytes, elements: list[Element], order: str) -> NDArray[Any]:
    """Floats keep all their digits, whatever type the header gives them."""
    record = _record(elements[-1], order)
    wide = [(name, "f8" if record[name].kind == "f" else record[name]) for name in record.names or ()]
    lines = (line for line in io.TextIOWrapper(io.BytesIO(body), "latin-1") if line.strip())
    skip, count = sum(count for _, count, _ in elements[:-1]), min(elements[-1][1], len(body))
    try:
        return np.loadtxt(lines, wide, skiprows=skip, max_rows=count, ndmin=1)
    except (ValueError, OverflowError) as error:
        raise _damaged(error) from None


def _binary(body: Bytes, elements: list[Element], order: str) -> NDArray[Any]:
    start = sum(element[1] * _record(element, order).itemsize for element in elements[:-1] if element[1])
    record = _record(elements[-1], order)
    return np.frombuffer(body[start:], record, min(elements[-1][1], len(body[start:]) // record.itemsize))
