"""A camera's frames through an episode."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.fields.array import SIDE_BYTES, steps_within
from prep.fields.deferred import RealSteps
from prep.fields.field import Overlay, Preview
from prep.fields.image import Image
from prep.fields.image_batch import ImageBatch
from prep.ops.stored_values import Allocate, Numbers, StoredValues
from prep.storage.folder import Bytes


class Frames(Image, frozen=True):
    """Any number of uint8 HWC images of one size, after their count as int64.

    In the encoding `jpegs`, uint32 offsets come next: where in the value each file begins, and where the last ends.
    """

    encoding: str = "array"

    def encode(self, value: Any) -> bytes:
        """`value` has a JPEG file, or contiguous pixels, for each step."""
        ends = np.cumsum([SIDE_BYTES + 4 * (len(value) + 1), *map(len, value)] if self.compressed else [], dtype="<u4")
        return b"".join([len(value).to_bytes(SIDE_BYTES, "little"), ends.tobytes(), *value])

    def decode(self, value: Bytes) -> NDArray[Any]:
        frames = self._split(value)
        images = np.empty((len(frames), *self.shape[1:]), np.uint8)
        for frame, image in zip(frames, images, strict=True):
            image[:] = self._decode_one(frame)
        return images

    def _split(self, value: Bytes) -> list[Bytes]:
        count, view = int.from_bytes(value[:SIDE_BYTES], "little"), memoryview(value)
        if self.compressed:
            bounds = np.frombuffer(value, "<u4", count + 1, SIDE_BYTES)
        else:
            bounds = SIDE_BYTES + np.arange(count + 1) * self.decoded_bytes
        return [view[start:stop] for start, stop in pairwise(bounds.tolist())]

    def gather(self, values: StoredValues, allocate: Allocate) -> ImageBatch:
        counts = values.read("int64", ())
        return self._frames(values, np.zeros_like(counts), np.arange(counts.max()) < counts[:, None], ragged=True)

    def gather_steps(self, values: StoredValues, starts: Numbers, mask: RealSteps, allocate: Allocate) -> ImageBatch:
        return self._frames(values, starts, mask, ragged=False)

    def step_bytes(self, values: StoredValues, starts: Numbers, stops: Numbers) -> Iterator[StoredValues]:
        if not self.compressed:
            yield steps_within(values, starts, stops, self.decoded_bytes)
            return
        yield StoredValues(values.offsets + SIDE_BYTES + 4 * starts, 4 * (stops - starts + 1), values.memory)
        begins, ends = (values.read("<u4", (), at=SIDE_BYTES + 4 * own).astype(np.int64) for own in (starts, stops))
        yield StoredValues(values.offsets + begins, ends - begins, values.memory)

    def _frames(self, values: StoredValues, starts: Numbers, mask: RealSteps, ragged: bool) -> ImageBatch:
        """Each frame once, however many windows hold it."""
        rows, steps = np.nonzero(mask)
        stride = 4 if self.compressed else self.decoded_bytes
        places = values.offsets[rows] + SIDE_BYTES + (starts[rows] + steps) * stride
        offsets, first, which = np.unique(places, return_index=True, return_inverse=True)
        frames = StoredValues(offsets, np.full(len(offsets), stride), values.memory)
        if self.compressed:
            begins, ends = frames.read("<u4", (2,)).astype(np.int64).T
            frames = StoredValues(values.offsets[rows[first]] + begins, ends - begins, values.memory)
        index = np.full(mask.shape, -1)
        index[rows, steps] = which
        return self._batch(frames, index, ragged)

    def preview(self, value: Bytes, overlays: Sequence[Overlay] = ()) -> list[Preview]:
        """Four frames. The others stay undecoded, since one long episode's pixels can take gigabytes."""
        frames = self._split(value)
        steps = np.unique(np.linspace(0, len(frames) - 1, 4, dtype=int)).tolist()
        return [(Image.preview(self, frames[step])[0][0], f"{self.name}, step {step}") for step in steps]
