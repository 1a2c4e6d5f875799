"""Handing on large files unread, for a kernel that streams them."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from prep.sources.samples import Samples
from prep.sources.source import Read, Sample
from prep.storage.file_range import FileRange
from prep.storage.folder import Folder

_LARGE = 16 << 20


def read_large_by_range(read: Read, folder: Folder, samples: Samples) -> Iterator[Sample]:
    """As `read`, but a large file or member that lies in the input as it is comes as a `FileRange`."""
    large = (samples.sizes.to_numpy() > _LARGE) & (samples.blocks is None)
    if "sparse" in samples.details:
        large &= pc.is_null(samples.details["sparse"]).to_numpy()
    if samples.details.keys() - {"sparse"}:  # Only their own source knows how to unpack them.
        large[:] = False
    small, own = np.flatnonzero(~large), samples.filter(large)
    if len(small):
        yield from (sample._replace(row=int(small[sample.row])) for sample in read(folder, samples.take(small)))
    for at, (row, key) in enumerate(zip(np.flatnonzero(large).tolist(), own.keys.to_pylist(), strict=True)):
        stretch = () if own.offsets is None else (own.offsets[at].as_py(), own.sizes[at].as_py())
        yield Sample(row, key, FileRange(folder, own.files[at].as_py(), own.versions[at].as_py(), *stretch))
