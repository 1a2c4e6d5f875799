"""Whether numbers can change their type without loss."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def survives(array: NDArray[Any], dtype: str) -> NDArray[np.bool_]:
    """Which values are exactly the same in another type."""
    with np.errstate(over="ignore", invalid="ignore"):
        other = array.astype(dtype)
        same: NDArray[np.bool_] = (other == array) & (other.astype(array.dtype) == array)
    return same
