"""LAS and LAZ point clouds, through laspy."""

import io
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.errors import Reject
from prep.extras import import_extra
from prep.sources.formats.point_limits import check_count
from prep.storage.folder import Bytes

_COLOURS = ("red", "green", "blue")
_HEADER = struct.Struct("<94xHIIB")
"""Its size, where the points begin, the number of variable-length records, and the format of a point."""
_LEAST_RECORD, _COMPRESSED = 54, 0x80


def read_las(data: Bytes) -> dict[str, NDArray[Any]]:
    """The scaled coordinates as `points`, any `colors`, and the other dimensions by their names. Raises `Reject`."""
    laspy = import_extra("laspy")
    if len(data) < _HEADER.size or data[:4] != b"LASF":
        raise Reject("not a point cloud" if len(data) else "empty", "it has no LAS header" * bool(len(data)))
    _, start, records, form = _HEADER.unpack_from(data)
    if not records * _LEAST_RECORD <= start <= len(data):
        raise Reject("damaged", "its header does not fit in it")
    damage = [laspy.LaspyException, ValueError, OverflowError, EOFError, struct.error, KeyError, IndexError]
    damage += [import_extra("lazrs").LazrsError] if form & _COMPRESSED else []
    try:
        with laspy.open(io.BytesIO(data), laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as file:
            count, size = file.header.point_count, file.header.point_format.size
            check_count(count, -(-size // 8))
            if not form & _COMPRESSED and start + count * size > len(data):
                raise Reject("cut off", f"it has {(len(data) - start) // size:,} of its {count:,} points")
            points = file.read_points(count)
    except tuple(damage) as error:
        if isinstance(error, Reject):
            raise
        raise Reject("damaged", f"{error!s:.200}") from None
    if not count:
        raise Reject("empty")
    named = {
        name: np.asarray(points[name]) for name in points.point_format.dimension_names if name not in ("X", "Y", "Z")
    }
    cloud = {"points": np.stack([points.x, points.y, points.z], axis=1)}
    if named.keys() >= set(_COLOURS):
        cloud["colors"] = np.stack([named.pop(name) for name in _COLOURS], axis=1)
    return cloud | named
