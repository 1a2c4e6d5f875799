"""From video's limited range of values to JPEG's full one."""

import numpy as np
from numpy.typing import NDArray

from prep.ops.compiled import compiled


@compiled
def to_full_range(plane: NDArray[np.uint8], colour: bool) -> NDArray[np.uint8]:
    """Brightness runs from 16 to 235, and colour from 16 to 240. FFmpeg takes several times as long for this."""
    factor, zero, middle = (74607, 128, 128) if colour else (76309, 16, 0)  # The factor is in 65,536ths.
    shift = np.int32((middle << 16) + (1 << 15) - zero * factor)
    out = np.empty(plane.shape, np.uint8)
    for y in range(plane.shape[0]):
        row, own = np.ascontiguousarray(plane[y]), out[y]
        for x in range(len(row)):
            own[x] = min(max(np.int32(np.int32(row[x]) * np.int32(factor) + shift) >> 16, 0), 255)
    return out
