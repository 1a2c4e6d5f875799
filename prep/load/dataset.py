"""Random access to a data set, with NumPy alone."""

import operator
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import BOXES, KEY, AnyField, BoxValues, Image
from prep.fields.boxes import have_area
from prep.format.manifest import Manifest, numbered_classes
from prep.load.pipeline.columns import common_shape
from prep.load.pipeline.transform import Sample, Transform, TransformFailed, call, check_transform
from prep.load.read.shard_reader import ShardReader
from prep.ops.normalise import denormalise
from prep.ops.statistics import Statistics

if TYPE_CHECKING:
    from prep.load.adapters.batches import Batches


class Dataset:
    """The rows of a finished data set, local or on S3. Opening one reads its manifest and its class
    names, and checks that every shard is there. It stays with the version that it opened: the newest, or the kept
    one whose number is `version`.

    It is a map-style data set for a stock torch `DataLoader`, forked or spawned, and is safe to share between
    threads. `cache_dir` and `cache_bytes` set the disk cache for S3, in place of $PREP_CACHE_DIR and $PREP_CACHE_GB.
    `transform` makes a dict of each row's dict, whose images are uint8 HWC. Every reader of this object applies it.
    """

    def __init__(
        self,
        uri: str | os.PathLike[str],
        *,
        version: int | None = None,
        transform: Transform | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int | None = None,
    ) -> None:
        check_transform(transform)
        self.transform = transform
        self.reader = ShardReader(uri, version, cache_dir, cache_bytes)

    @property
    def uri(self) -> str:
        return self.reader.folder.uri

    @property
    def version(self) -> int:
        """From 1. Each update and overwrite of the output adds one."""
        return self.reader.version

    @property
    def manifest(self) -> Manifest:
        return self.reader.manifest

    @property
    def columns(self) -> dict[str, AnyField]:
        """Each column's encoding, type and shape, and for images the mean and std."""
        return {column.name: column for column in self.manifest.columns}

    @property
    def num_classes(self) -> int:
        return self.manifest.num_classes

    @property
    def image_size(self) -> tuple[int, int]:
        """Height and width of the stored images, or of the first camera's frames."""
        for column in self.manifest.columns:
            if isinstance(column, Image):
                if (shape := common_shape(self.manifest, column) if column.varies else column.image_size) is None:
                    raise PrepError(f"The images of {self.uri} have varied sizes. A crop gives them one.")
                return shape[0], shape[1]
        raise PrepError(f"{self.uri} holds no images.")

    @property
    def statistics(self) -> dict[str, Statistics]:
        """For each field of episodes, the mean, std, min and max of each dimension over all steps."""
        return self.manifest.statistics

    @cached_property
    def classes(self) -> list[str]:
        """Class names by label. Where the source has only numbers, they are those numbers."""
        return self.reader.class_names or numbered_classes(self.reader.folder, self.manifest)

    def __len__(self) -> int:
        return self.manifest.rows

    def __getitem__(self, which: int | str) -> Sample:
        """The row at a position, or with a key. Images are as stored: uint8 HWC, or normalised floats in CHW."""
        row = self.index(which) if isinstance(which, str) else operator.index(which)
        manifest = self.reader.manifest
        if not -manifest.rows <= row < manifest.rows:
            raise IndexError(f"{self.uri} has {len(self):,} rows, so there is no row {row:,}.")
        values = self.reader.row(row % manifest.rows)
        sample: Sample = {
            column.name: column.decode(value) for column, value in zip(manifest.columns, values, strict=True)
        }
        if BOXES in manifest.columns:
            kept = have_area(sample[BOXES.name])
            sample |= {own.name: sample[own.name][kept] for own in manifest.columns if isinstance(own, BoxValues)}
        if self.transform is None:
            return sample
        for column in manifest.columns:
            if isinstance(column, Image) and not column.holds_pixels:
                sample[column.name] = denormalise(sample[column.name], column.mean, column.std)
        try:
            return call(self.transform, sample)
        except TransformFailed as error:
            raise error.at(KEY.decode(values[-1])) from None

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._find(key) is not None

    def index(self, key: str) -> int:
        """The position of the first row with this key. The first call reads all keys, and keeps 12 bytes a row."""
        row = self._find(key)
        if row is None:
            raise KeyError(
                f"{self.uri} has no row with the key {key!r}. Its keys are like {KEY.decode(self.reader.row(0)[-1])!r}."
            )
        return row

    def batches(self, batch_size: int, **options: Any) -> Batches:
        """Dicts of NumPy arrays, an epoch for each pass. See `Batches` for the options."""
        from prep.load.adapters.batches import Batches

        return Batches(self, batch_size, **options)

    def __repr__(self) -> str:
        return f"Dataset({self.uri!r}, rows={len(self):,}, columns={list(self.columns)})"

    def _find(self, key: str) -> int | None:
        hashes, rows = self._keys
        wanted = np.uint64(xxhash.xxh3_64_intdigest(key.encode()))
        candidates = sorted(rows[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")].tolist())
        return next((row for row in candidates if self.reader.row(row)[-1] == key.encode()), None)

    @cached_property
    def _keys(self) -> tuple[NDArray[np.uint64], NDArray[np.unsignedinteger]]:
        def hashed(group: int) -> NDArray[np.uint64]:
            return np.fromiter(map(xxhash.xxh3_64_intdigest, self.reader.column(group, -1)), np.uint64)

        with ThreadPoolExecutor(32 if self.reader.folder.remote else 1) as pool:
            hashes = np.concatenate(list(pool.map(hashed, range(len(self.reader.groups)))))
        rows = np.argsort(hashes).astype(np.min_scalar_type(len(self)))
        return hashes[rows], rows
