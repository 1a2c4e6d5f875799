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

from prep.format.images import decode_jpeg, decoding_buffer

REQUEST = struct.Struct("<7q")
"""Offsets of the output and the input; then images, height, width, channels, and whether channels go first."""


def decode_all(packed: NDArray[np.uint8], out: NDArray[np.uint8], shape: tuple[int, ...], planar: bool) -> None:
    """`packed` holds each image's size as int64, and then the images. `shape` is (images, height, width, channels)."""
    count, _, _, channels = shape
    sizes, data = packed[: 8 * count].view(np.int64).tolist(), packed[8 * count :].data
    images, at = out[: np.prod(shape)].reshape(count, channels, -1), 0
    scratch = decoding_buffer(images[0].size) if planar and channels == 3 else None
    if scratch is not None:
        from prep.train.copying import to_planes
    for size, image in zip(sizes, images, strict=True):
        if decode_jpeg(data[at : at + size], channels, image if scratch is None else scratch).shape != shape[1:]:
            raise ValueError("An image does not have its column's shape")
        if scratch is not None:
            to_planes(scratch, image)
        at += size


def main() -> None:
    memory = np.frombuffer(mmap.mmap(int(sys.argv[1]), 0), np.uint8)
    if sys.argv[3] == "True":  # Load Numba while the trainer is still fetching.
        from prep.train.copying import to_planes

        to_planes(decoding_buffer(3), np.empty((3, 1), np.uint8))
    while request := os.read(0, REQUEST.size):
        out, packed, *shape, planar = REQUEST.unpack(request)
        decode_all(memory[packed:], memory[out:], tuple(shape), planar)
        os.write(int(sys.argv[2]), b".")


if __name__ == "__main__":
    main()
