"""A process that decodes JPEGs from shared memory to shared memory. It ends when its input closes.

It is started as a module, never forked or spawned from the trainer, so it needs no `__main__` guard and knows
nothing of CUDA. Per-image Python would otherwise fight the training loop for the interpreter lock.
"""

import mmap
import os
import struct
import sys

import numpy as np
from numpy.typing import NDArray

from prep.format.images import decode_jpeg

REQUEST = struct.Struct("<7q")
"""The memory's descriptor; offsets of the output and the input; then images, height, width and channels."""


def decode_all(packed: NDArray[np.uint8], out: NDArray[np.uint8], shape: tuple[int, ...]) -> None:
    """`packed` holds each image's size as int64, and then the images. `shape` is (images, height, width, channels)."""
    count, _, _, channels = shape
    sizes, data, at = packed[: 8 * count].view(np.int64).tolist(), packed[8 * count :].data, 0
    for size, image in zip(sizes, out[: np.prod(shape)].reshape(count, -1), strict=True):
        if decode_jpeg(data[at : at + size], channels, image).shape != shape[1:]:
            raise ValueError("An image does not have its column's shape")
        at += size


def main() -> None:
    mapped: dict[int, NDArray[np.uint8]] = {}
    while request := os.read(0, REQUEST.size):
        descriptor, out, packed, *shape = REQUEST.unpack(request)
        if len(mapped.get(descriptor, ())) != os.fstat(descriptor).st_size:
            mapped[descriptor] = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
        decode_all(mapped[descriptor][packed:], mapped[descriptor][out:], tuple(shape))
        os.write(int(sys.argv[1]), b".")


if __name__ == "__main__":
    main()
