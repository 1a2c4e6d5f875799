"""The manifest, which publishes a data set and is all that a reader needs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import AnyField
from prep.format import names, version_1
from prep.format.pages import PAGE_CHECKSUM, page_count
from prep.ops.statistics import Statistics
from prep.storage.folder import Bytes, Folder, Missing

FORMAT_VERSION = 2

MOST_NUMBERED_CLASSES = 10_000_000
"""The largest public set of faces has 4 million identities."""


JsonObject = dict[str, Any]


GROUP = np.dtype([(name, "<u8") for name in ("rows", "offset", "size", "checksum", "index_checksum")])
"""A Parquet row group: its bytes in the shard, and checksums of them and of its part of the index."""


class Group(NamedTuple):
    """An entry of `GROUP`."""

    rows: int
    offset: int
    size: int
    checksum: int
    index_checksum: int


class Shard(
    msgspec.Struct,
    frozen=True,
    gc=False,
    omit_defaults=True,
    rename={"hashes_checksum": "census_checksum", "packed": "groups"},
):
    name: str
    rows: int
    size: int
    checksum: str
    packed: bytes
    """Its row groups, as an array of `GROUP`. A data set may have a million, which no reader should have to parse."""
    counts: dict[str, list[int]]
    """For each counted column, a number for each row."""
    hashes_checksum: str
    pages_checksum: str = ""
    """Set if its index ends with the checksums of its pages, as those of episodes do."""

    @property
    def groups(self) -> list[Group]:
        return list(map(Group._make, np.frombuffer(self.packed, GROUP).tolist()))

    def index_bytes(self, columns: int) -> int:
        pages = page_count(self.size) if self.pages_checksum else 0
        return names.index_bytes(self.rows, columns) + pages * PAGE_CHECKSUM.itemsize


@dataclass(frozen=True)
class Manifest:
    format_version: int
    id: str
    """A hash of the columns and the shards. Two data sets with one id hold the same rows in the same order."""
    recipe: JsonObject
    layout: str
    versions: dict[str, str]
    columns: tuple[AnyField, ...]
    samples: int
    rows: int
    rejects: dict[str, int]
    """How many, by reason."""
    passed_over: int
    """Files in the input that are not samples."""
    num_classes: int
    first_classes: list[str]
    """The first few names. None at all if labels are only numbers."""
    input_bytes: int
    figures: dict[str, int]
    """Totals that the kernel counted along the way."""
    statistics: dict[str, Statistics]
    duplicates: int
    """Rows that repeat another's content."""
    conflicts: int
    """Contents that appear under more than one label."""
    class_sizes: tuple[int, int, int] | None
    """Rows in the smallest, the median and the largest class."""
    shards: list[Shard]
    plan: str
    """The id of the plan that built this version."""
    split: str | None
    """Its name in a folder of splits, which then has the list of versions. "" if it is in none, and None if unknown."""
    further_rows: int = 0
    """Those that are not the first of their sample."""

    @property
    def bytes(self) -> int:
        return sum(shard.size for shard in self.shards)

    def counts(self, column: str) -> NDArray[np.int64]:
        """Each row's number in a counted column. It is empty for any other column."""
        return np.array([count for shard in self.shards for count in shard.counts.get(column, ())], np.int64)

    @property
    def has_class_names(self) -> bool:
        return bool(self.first_classes)

    @property
    def paired(self) -> bool:
        """Whether rows go two by two, and so repeat their images on purpose."""
        return self.layout in ("pairs", "bin")


@dataclass(frozen=True)
class _Versioned:
    format_version: int = FORMAT_VERSION


class Unreadable(PrepError):
    """A JSON file is there, and is damaged. Unlike an outage, that says something about the data set."""


def checksum(data: Bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def to_json(value: object) -> bytes:
    return msgspec.json.encode(value, order="deterministic")


def read_json[T](folder: Folder, name: str, kind: type[T]) -> T | None:
    """One of the data set's JSON files, or None if it is absent."""
    try:
        data = folder.read(name)
        if name.endswith(("/manifest.json", "/plan.json")) and _version_of(folder, data) == 1:
            return msgspec.convert(version_1.upgrade(msgspec.json.decode(data)), kind)
        return msgspec.json.decode(data, type=kind)
    except Missing:
        return None
    except (msgspec.DecodeError, KeyError) as error:
        # An overwrite must read the list of versions, to know which shards the kept ones need.
        remedy = "build into another output" if "/versions/" in name else "rerun the job with --overwrite"
        raise Unreadable(f"{folder.uri}/{name} is damaged ({error}). Copy it again, or {remedy}.") from None


def read_if_sound[T](folder: Folder, name: str, kind: type[T]) -> T | None:
    """As `read_json`, but None for a damaged file too."""
    with suppress(Unreadable):
        return read_json(folder, name, kind)
    return None


def _version_of(folder: Folder, data: Bytes) -> int:
    if (version := msgspec.json.decode(data, type=_Versioned).format_version) > FORMAT_VERSION:
        raise PrepError(
            f"{folder.uri} has format version {version}, and this prep reads up to {FORMAT_VERSION}. Upgrade prep."
        )
    return version


def data_set_id(columns: Sequence[object], shard_checksums: Sequence[str]) -> str:
    return checksum(msgspec.json.encode([columns, shard_checksums]))


def id_is_right(folder: Folder, manifest: Manifest) -> bool:
    """Whether the manifest, as it is written, still has the columns and shards that gave it its id."""
    written = msgspec.json.decode(folder.read(own_file(folder, manifest, names.MANIFEST)))
    return bool(written["id"] == data_set_id(written["columns"], [shard["checksum"] for shard in written["shards"]]))


def read_splits(folder: Folder) -> list[str]:
    """Empty unless this is a folder of splits."""
    return read_json(folder, names.SPLITS, list[str]) or []


def own_file(folder: Folder, manifest: Manifest, copy: str) -> str:
    """Where this version has one of `names.COPIES`. Format 1 has only the copy, until it gets a second version."""
    name = names.of_plan(manifest.plan, copy)
    return copy if manifest.format_version == 1 and not folder.stat(name) else name


def read_class_names(folder: Folder, manifest: Manifest) -> list[str] | None:
    """By label, or None where the source has only numbers."""
    if not manifest.has_class_names:
        return None
    name = own_file(folder, manifest, names.CLASSES)
    classes = read_json(folder, name, list[str] | None)  # type: ignore[arg-type]
    if (
        not classes
        or len(classes) != manifest.num_classes
        or classes[: len(manifest.first_classes)] != manifest.first_classes
    ):
        raise PrepError(
            f"{folder.uri}/{name} is {'damaged' if classes else 'missing'}. "
            "Running the job again restores it once it is deleted."
        )
    return list(classes)


def numbered_classes(folder: Folder, manifest: Manifest) -> list[str]:
    """Each label as its own name."""
    if manifest.num_classes > MOST_NUMBERED_CLASSES:
        raise PrepError(
            f"The labels of {folder.uri} are numbers up to {manifest.num_classes - 1:,}, and a list of classes may "
            f"have {MOST_NUMBERED_CLASSES:,}. If they are ids, store them as text, which numbers them from 0."
        )
    return [str(label) for label in range(manifest.num_classes)]
