"""Checksums of a shard's pages, with which a reader can check a few steps of an episode without the rest."""

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.storage.folder import Bytes

PAGE_BYTES = 16 << 10
PAGE_CHECKSUM = np.dtype("<u4")


def page_count(size: int) -> int:
    return -(-size // PAGE_BYTES)


def page_checksums(data: Bytes) -> NDArray[np.uint32]:
    """Of bytes that begin with a page. The last may be short."""
    view = memoryview(data)
    digests = [xxhash.xxh3_64_intdigest(view[at : at + PAGE_BYTES]) for at in range(0, len(view), PAGE_BYTES)]
    return np.array(digests, np.uint64).astype(PAGE_CHECKSUM)
