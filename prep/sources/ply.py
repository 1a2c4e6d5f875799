"""The vertices of a PLY file, ASCII or binary."""

import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import Reject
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
    try:
        (format,) = (words[1] for words in header if words[:1] == ["format"])
        elements: list[Element] = []
        for words in header:
            if words[:1] == ["element"]:
                elements.append((words[1], int(words[2]), []))
            elif words[:1] == ["property"]:
                elements[-1][2].append(words[1:])
        position = [name for name, _, _ in elements].index("vertex")
        read = _ascii if format == "ascii" else _binary
        vertices = read(memoryview(data)[end.end() :], elements[: position + 1], _ORDERS[format])
    except (ValueError, LookupError, OverflowError) as error:
        raise Reject("damaged", f"its header or vertices can't be read: {error}") from None
    if len(vertices) != elements[position][1]:
        raise Reject("cut off", f"it holds {len(vertices):,} of {elements[position][1]:,} vertices")
    return {name: vertices[name] for name in vertices.dtype.names or ()}


def _record(element: Element, order: str) -> np.dtype[Any]:
    if any(words[0] == "list" for words in element[2]):
        raise ValueError(f"the element {element[0]} has a list, and comes before the vertices end")
    return np.dtype([(words[1], np.dtype(_TYPES[words[0]]).newbyteorder(order)) for words in element[2]])  # type: ignore[arg-type]


def _ascii(body: Bytes, elements: list[Element], order: str) -> NDArray[Any]:
    """Floats keep all their digits, whatever type the header gives them."""
    record = _record(elements[-1], order)
    wide = [(name, "f8" if record[name].kind == "f" else record[name]) for name in record.names or ()]
    lines = (line for line in io.TextIOWrapper(io.BytesIO(body), "latin-1") if line.strip())
    skip, count = sum(count for _, count, _ in elements[:-1]), min(elements[-1][1], len(body))
    return np.loadtxt(lines, wide, skiprows=skip, max_rows=count, ndmin=1)


def _binary(body: Bytes, elements: list[Element], order: str) -> NDArray[Any]:
    start = sum(element[1] * _record(element, order).itemsize for element in elements[:-1] if element[1])
    record = _record(elements[-1], order)
    return np.frombuffer(body[start:], record, min(elements[-1][1], len(body[start:]) // max(1, record.itemsize)))
