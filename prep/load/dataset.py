"""Random access to a data set, with NumPy alone."""

import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prep import seeded
from prep.errors import PrepError
from prep.fields import BOXES, KEY, AnyField, BoxValues, Image
from prep.fields.boxes import have_area
from prep.format.manifest import Manifest, numbered_classes
from prep.load.pipeline.columns import common_shape
from prep.load.pipeline.transform import Sample, Transform, TransformFailed, call, check_transform
from prep.load.read.shard_reader import ShardReader
from prep.load.read.stores import Stores
from prep.load.select.choices import (
    Balanced,
    Choice,
    Fixed,
    Flags,
    Items,
    as_array,
    in_epoch,
    places_in,
    unweighted,
    varies,
)
from prep.load.select.picking import as_selection, firsts_of_each, rows_at, rows_with_keys
from prep.load.select.values import check_comparable, class_labels, column_values, find_column, hashed, value_hashes
from prep.ops.normalise import denormalise
from prep.ops.statistics import Statistics
from prep.storage import FIRST_CONTACT, open_folder

if TYPE_CHECKING:
    from prep.load.adapters.batches import Batches


class Dataset:
    """The rows of a finished data set, local or in a bucket. Opening one reads its manifest and its class
    names, and checks that every shard is there. It stays with the version that it opened: the newest, or the kept
    one whose number is `version`.

    It is a map-style data set for a stock torch `DataLoader`, forked or spawned, and is safe to share between
    threads. `cache_dir` and `cache_bytes` set the disk cache, in place of $PREP_CACHE_DIR and $PREP_CACHE_GB.
    `transform` makes a dict of each row's dict, whose images are uint8 HWC. Every reader of this object applies it.

    `select`, `split`, `unique`, `balanced` and `prep.mix` give data sets too, and copy nothing. Where the rows differ
    from epoch to epoch, indexing and `column` give those of the first.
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
        self.stores = Stores.of(ShardReader(uri, version, cache_dir, cache_bytes))
        self.choice: Choice = Fixed(range(self.manifest.rows))
        self.splits: Sequence[int] = [self.manifest.recipe.get("saved", {}).get("splits", 0)]
        """For each stored data set, the `split` calls that led to its rows. A further one must draw anew."""

    @classmethod
    def of(cls, stores: Stores, choice: Choice, transform: Transform | None, splits: Sequence[int]) -> Dataset:
        """For the package's own use."""
        data = cls.__new__(cls)
        data.stores, data.choice, data.transform, data.splits = stores, choice, transform, splits
        return data

    def choosing(self, choice: Choice, splits: int = 0) -> Dataset:
        """For the package's own use."""
        return Dataset.of(self.stores, choice, self.transform, [own + splits for own in self.splits])

    @property
    def reader(self) -> ShardReader:
        """Of the stored data set, or of the first in a mix."""
        return self.stores.members[0].reader

    @property
    def uri(self) -> str:
        return self.stores.uri

    @property
    def version(self) -> int:
        """From 1. Each update and overwrite of the output adds one."""
        if len(self.stores.members) > 1:
            raise PrepError("A mix has no version. Each of its sets has its own.")
        return self.reader.version

    @property
    def manifest(self) -> Manifest:
        """Of all that is stored, whichever rows are chosen."""
        return self.stores.manifest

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
        """For each field of episodes, the mean, std, min, max, `q01` and `q99` of each dimension over all steps."""
        return self.manifest.statistics

    @cached_property
    def classes(self) -> list[str]:
        """Class names by label. Where the source has only numbers, they are those numbers."""
        return self.stores.class_names or numbered_classes(self.reader.folder, self.manifest)

    def __len__(self) -> int:
        return self.choice.size

    @cached_property
    def _rows(self) -> Items:
        """The stored row at each position."""
        return in_epoch(self.choice, self.stores.starts)

    def __getitem__(self, which: int | str) -> Sample:
        """The row at a position, or with a key. Images are as stored: uint8 HWC, or normalised floats in CHW."""
        if not (isinstance(which, str) or hasattr(which, "__index__")) or np.ndim(which):
            raise TypeError(
                f"A data set is indexed by one position or key, not by {which!r:.40}. For several, use select."
            )
        row = self.index(which) if isinstance(which, str) else operator.index(which)
        manifest = self.stores.manifest
        if not -len(self._rows) <= row < len(self._rows):
            raise IndexError(f"{self.uri} has {len(self):,} rows, so there is no row {row:,}.")
        values = self.stores.row(int(self._rows[row]))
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

    def __getitems__(self, positions: Sequence[int]) -> list[Sample]:
        """A torch `DataLoader` asks for its batches so."""
        if varies(self.choice):
            warnings.warn(
                "These rows should differ from epoch to epoch, but a DataLoader gets those of the first each time. "
                "Use prep.Loader, or give each epoch's DataLoader data.in_epoch(epoch).",
                stacklevel=1,
            )
        return list(map(self.__getitem__, positions))

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._find(key) is not None

    def index(self, key: str) -> int:
        """The position of the first row with this key. The first call reads all keys, and keeps 12 bytes a row."""
        row = self._find(key)
        if row is None:
            raise KeyError(
                f"{self.uri} has no row with the key {key!r}. Its keys are like {KEY.decode(self.stores.row(0)[-1])!r}."
            )
        return row

    def column(self, name: str) -> NDArray[Any]:
        """One column's values, as rows have them, in one array. No other column is read, and no transform applies."""
        return column_values(self.stores, find_column(self.stores, name), self._rows)

    def select(self, rows: ArrayLike | slice | Iterable[str]) -> Dataset:
        """The rows at these positions, in that order, or those that a mask is true for, or all with these keys.

        They are the same in every epoch.
        """
        given = as_selection(rows)
        if isinstance(given, np.ndarray) and given.dtype.kind in "UTO":
            return self.choosing(Fixed(rows_with_keys(self.stores, self.choice.support, given)))
        return self.choosing(Fixed(rows_at(self._rows, given)))

    def in_epoch(self, epoch: int) -> Dataset:
        """The rows that an unshuffled reader with the seed 0 has in that epoch, as a fixed selection."""
        return self.choosing(Fixed(in_epoch(self.choice, self.stores.starts, operator.index(epoch))))

    def split(self, share: float, by: str | None = None, seed: int = 0) -> tuple[Dataset, Dataset]:
        """The other rows, and about that share of them, by a hash of each key. An update moves no row across.

        `by` names a column to go by instead, so that the rows with one value stay together.
        """
        if not (isinstance(share, float | np.floating) and 0 < share < 1):
            raise PrepError(f"The share to split off can't be {share!r}. Give a number between 0 and 1, such as 0.1.")
        if not isinstance(seed, int | np.integer):
            raise PrepError(f"seed can't be {seed!r}. Give a whole number.")
        support, column = self.choice.support, KEY if by is None else find_column(self.stores, by)
        hashes = value_hashes(self.stores, column, support)
        # A group's rows may be in several sets of a mix, and must all have one draw.
        counts = self.splits if by is None else [max(self.splits)] * len(self.splits)
        each = np.split(hashes, places_in(support, self.stores.starts[1:-1]))
        inside = np.concatenate(
            [seeded.uniform(own, seed, "split", n) < share for own, n in zip(each, counts, strict=True)]
        )
        if inside.all() or not inside.any():
            raise PrepError(
                f"Splitting off {share:g} by {column.name} leaves one side empty, since there are only "
                f"{len(np.unique(hashes)):,} values. Pass another share or seed."
            )
        return self._keeping(~inside, 1), self._keeping(inside, 1)

    def unique(self, against: Source | Sequence[Source] | None = None) -> Dataset:
        """Only the first of the rows with one stored content, and none whose content any set of `against` has."""
        others = [
            opened(own) for own in (against if isinstance(against, list | tuple) else [against]) if own is not None
        ]
        check_comparable([self.stores, *(own.stores for own in others)])
        contents = self.stores.hashes("content", self.choice.support)
        kept = firsts_of_each(contents)
        for other in others:
            kept &= ~np.isin(contents, other.stores.hashes("content", other.choice.support))
        data = self._keeping(kept)
        if isinstance(data.choice, Fixed):  # It may have named a row twice.
            return data.choosing(Fixed((rows := as_array(data.choice.items))[firsts_of_each(rows)]))
        return data

    def balanced(self) -> Dataset:
        """Each class equally often, to within one row, in an epoch as long as this one's. Each epoch has other rows."""
        if (among := unweighted(self.choice)) is None:
            raise PrepError("A mix with weights or samples can't be balanced too. Balance each set, and then mix them.")
        return self.choosing(Balanced(among, class_labels(self.stores, among.items, "balanced()")))

    def save(self, uri: str | os.PathLike[str]) -> Dataset:
        """Copy the rows to a new or empty folder, local or in a bucket, as a plain data set, and open that.

        The transform is not applied. The result has it too.
        """
        from prep.load.select.save import save

        save(self.stores, self.choice, max(self.splits), open_folder(uri, FIRST_CONTACT))
        return Dataset(uri, transform=self.transform)

    def _keeping(self, kept: Flags, splits: int = 0) -> Dataset:
        """`kept` has a flag for each row that any epoch may have."""
        stored, support = np.zeros(self.manifest.rows, bool), self.choice.support
        stored[slice(support.start, support.stop) if isinstance(support, range) else support] = kept
        return self.choosing(self.choice.keeping(stored), splits)

    def batches(self, batch_size: int, **options: Any) -> Batches:
        """Dicts of NumPy arrays, an epoch for each pass. See `Batches` for the options."""
        from prep.load.adapters.batches import Batches

        return Batches(self, batch_size, **options)

    def __repr__(self) -> str:
        return f"Dataset({self.uri!r}, rows={len(self):,}, columns={list(self.columns)})"

    def _find(self, key: str) -> int | None:
        hashes, rows = self._keys
        (wanted,) = hashed([key.encode()])
        candidates = sorted(rows[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")].tolist())
        return next((row for row in candidates if self.stores.row(int(self._rows[row]))[-1] == key.encode()), None)

    @cached_property
    def _keys(self) -> tuple[NDArray[np.uint64], NDArray[np.unsignedinteger]]:
        hashes = value_hashes(self.stores, KEY, self._rows)
        rows = np.argsort(hashes).astype(np.min_scalar_type(len(self)))
        return hashes[rows], rows


type Source = str | os.PathLike[str] | Dataset


def opened(data: object) -> Dataset:
    if not isinstance(data, str | os.PathLike | Dataset):
        raise PrepError(f"A data set is a path, a URI or a prep.Dataset, and this is a {type(data).__name__}.")
    return data if isinstance(data, Dataset) else Dataset(data)
