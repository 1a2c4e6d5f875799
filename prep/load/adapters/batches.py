"""Batches of NumPy arrays, for TensorFlow, JAX and anything else."""

import os
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from prep.errors import PrepError
from prep.fields import BoxValues
from prep.load.adapters.host import Host
from prep.load.adapters.tf_data import Names, to_tf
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

    def to_tf(self, x: Names = None, y: Names = None) -> Any:
        """As a `tf.data.Dataset` of dicts, whose every pass is the next `len(self)` batches.

        For `model.fit`, name the model's inputs as `x` and its targets as `y`, and it gives such pairs. With
        `pad=True`, `valid` then follows as their weights. It reads nothing ahead, so `state_dict` stays exact unless
        you add a `prefetch`.
        """
        return to_tf(self, x, y, self.has_full_batches, self.box_columns)

    @property
    def box_columns(self) -> list[str]:
        return [column.name for column in self.dataset.manifest.columns if isinstance(column, BoxValues)]
