"""Handing batches over as NumPy arrays. `Device` does the same for torch."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.fields import Image
from prep.fields.deferred import Tiled
from prep.fields.image_batch import ImageBatch, Rendered
from prep.machine import local_ranks, usable_memory
from prep.ops.stored_values import Numbers, StoredValues


class Host:
    tensors = False
    """Whether batches hold torch tensors, and images with channels first."""
    remote = False
    """Whether batches have to be copied there."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        """Of the images. None leaves them as they are stored."""

    def __str__(self) -> str:
        return "this machine"

    def send(self, value: Any) -> Any:
        """An entry of a batch, as the caller gets it. Use within `aside`."""
        if isinstance(value, Tiled):
            once = self.send(value.values)
            return np.broadcast_to(once, (len(once), value.steps, *once.shape[2:]))
        return (
            value.pixels.astype(self.dtype or value.pixels.dtype, copy=False) if isinstance(value, Rendered) else value
        )

    def select(self) -> None:
        """Called in the caller's thread, before any other uses the device."""

    @contextmanager
    def aside(self) -> Iterator[object]:
        """Work without holding up the caller's. Yields what `hand_over` needs."""
        yield None

    def hand_over(self, done: object, values: Iterable[object]) -> None:
        """In the caller's thread, make the values that were sent safe to use."""

    # For resident data.

    def room(self) -> int:
        """Bytes that this rank could keep there."""
        return usable_memory() // local_ranks()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return np.empty(shape, dtype)

    def store(self, whole: Any, first: int, rows: NDArray[Any]) -> None:
        whole[first : first + len(rows)] = rows

    def take(self, whole: Any, rows: Numbers) -> Any:
        return whole.take(rows, 0)

    def kept_images(self, field: Image, whole: Any, planar: bool) -> ImageBatch:
        form: Any = whole.dtype.name if whole.dtype.kind == "f" else "chw" if planar else "hwc"
        values = StoredValues.cut(whole.reshape(-1).view(np.uint8), len(whole))
        return ImageBatch(values, np.arange(len(whole)), form, field.image_size, field.mean, field.std)
