"""Batches of NumPy arrays, for TensorFlow, JAX and anything else."""

from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from prep.errors import PrepError
from prep.format.images import normalise
from prep.train.dataset import Dataset
from prep.train.gather import Picked, Repeated
from prep.train.stream import Batch, Options, Stream, split


class Batches(Stream):
    """Rows as `Dataset` gives them, stacked: images are uint8 NHWC, or with a float `dtype`, normalised NHWC.

    Images that are stored as floats stay as they are, in NCHW. The order, ranks and saved state are `Loader`'s,
    except that shuffling is off unless asked for, and ranks are only ever given by hand.
    """

    def __init__(
        self,
        data: Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        dtype: DTypeLike | None = None,
        drop_last: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(data, batch_size, shuffle, seed, drop_last, **options)
        self._dtype = np.dtype(dtype or "uint8")
        if self._dtype != np.uint8 and self._dtype.kind != "f":
            raise PrepError(f"dtype can't be {self._dtype}. Choose uint8, or a float type for normalised images.")

    def _finish(self, arrays: Batch, picked: Picked, sizes: list[int]) -> list[Batch]:
        arrays = {name: v.values[v.index] if isinstance(v, Repeated) else v for name, v in arrays.items()}
        for column in self._columns:
            if column.holds_pixels and self._dtype != np.uint8:
                values = normalise(arrays[column.name], column.mean, column.std)
                arrays[column.name] = np.ascontiguousarray(np.moveaxis(values, -3, -1), self._dtype)
        return split(arrays, sizes)
