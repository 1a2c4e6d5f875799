"""Batches of NumPy arrays, for TensorFlow, JAX and anything else."""

import os
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from prep.errors import PrepError
from prep.load.adapters.host import Host
from prep.load.dataset import Dataset
from prep.load.stream import Options, Stream


class Batches(Stream):
    """`Loader`'s numbers and options, without a device: images are uint8 NHWC, or with a float `dtype`, normalised.

    Images that are stored as floats keep their channels first. Shuffling is off unless asked for, and ranks are only
    ever given by hand.
    """

    def __init__(
        self,
        data: str | os.PathLike[str] | Dataset,
        batch_size: int,
        *,
        shuffle: bool = False,
        dtype: DTypeLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        try:
            kind = None if dtype is None else np.dtype(dtype)
        except TypeError:
            kind = np.dtype(object)
        if kind is not None and kind != np.uint8 and kind.kind != "f":
            raise PrepError(f"dtype can't be {dtype!r}. Choose uint8, or a float type for normalised images.")
        super().__init__(data, batch_size, Host(kind), None if kind is None else kind.kind == "f", shuffle, options)
