"""The manifest, which publishes a data set and is all that a reader needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import xxhash

from prep.errors import PrepError
from prep.fields import AnyField
from prep.format import names, version_1
from prep.ops.statistics import Statistics
from prep.storage.folder import Bytes, Folder, Missing

FORMAT_VERSION = 2

MOST_NUMBERED_CLASSES = 10_000_000
"""The largest public set of faces has 4 million identities."""


JsonObject = dict[str, Any]


@dataclass(frozen=True)
class Group:
    """A Parquet row group: its bytes in the shard, and checksums of them and of its part of the index."""

    rows: int
    offset: int
    size: int
    checksum: str
    index_checksum: str


class Shard(msgspec.Struct, frozen=True, rename={"hashes_checksum": "census_checksum"}):
    name: str
    rows: int
    size: int
    checksum: str
    groups: list[Group]
    counts: dict[str, list[int]]
    """For each counted column, a number for each row."""
    hashes_checksum: str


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

    @property
    def bytes(self) -> int:
        return sum(shard.size for shard in self.shards)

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


def checksum(data: Bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def to_json(value: object) -> bytes:
    return msgspec.json.encode(value, order="deterministic")


def read_json[T](folder: Folder, name: str, kind: type[T]) -> T | None:
    """One of the data set's JSON files, or None if it is absent."""
    try:
        data = folder.read(name)
        if name in (names.MANIFEST, names.PLAN) and _version_of(folder, data) == 1:
            return msgspec.convert(version_1.upgrade(msgspec.json.decode(data)), kind)
        return msgspec.json.decode(data, type=kind)
    except Missing:
        return None
    except (msgspec.DecodeError, KeyError) as error:
        raise PrepError(
            f"{folder.uri}/{name} is damaged ({error}). Copy it again, or rerun the job with --overwrite."
        ) from None


def _version_of(folder: Folder, data: Bytes) -> int:
    if (version := msgspec.json.decode(data, type=_Versioned).format_version) > FORMAT_VERSION:
        raise PrepError(
            f"{folder.uri} has format version {version}, and this prep reads up to {FORMAT_VERSION}. Upgrade prep."
        )
    return version


def data_set_id(columns: Sequence[object], shard_checksums: Sequence[str]) -> str:
    return checksum(msgspec.json.encode([columns, shard_checksums]))


def id_is_right(folder: Folder) -> bool:
    """Whether the manifest, as it is written, still has the columns and shards that gave it its id."""
    written = msgspec.json.decode(folder.read(names.MANIFEST))
    return bool(written["id"] == data_set_id(written["columns"], [shard["checksum"] for shard in written["shards"]]))


def read_splits(folder: Folder) -> list[str]:
    """Empty unless this is a folder of splits."""
    return read_json(folder, names.SPLITS, list[str]) or []


def read_manifest(folder: Folder) -> Manifest:
    """The manifest of a finished data set. For anything else, an error that says what is there instead."""
    if manifest := read_json(folder, names.MANIFEST, Manifest):
        return manifest
    if splits := read_splits(folder):
        raise PrepError(
            f"{folder.uri} holds the splits {', '.join(splits)}. Choose one, as in {folder.uri}/{splits[0]}."
        )
    if folder.stat(names.INCOMPLETE):
        raise PrepError(f"{folder.uri} is unfinished. Wait for the job that writes it, or run that job again.")
    parent, _, name = folder.uri.rpartition("/")
    if names.plan_of(name):
        raise PrepError(f"{name} is one shard. Give the data set's folder, {parent}.")
    if not folder.peek():
        raise PrepError(f"{folder.uri} does not exist, or is empty.")
    raise PrepError(f"{folder.uri} is not a data set that prep wrote: it has no {names.MANIFEST}.")


def read_class_names(folder: Folder, manifest: Manifest) -> list[str] | None:
    """By label, or None where the source has only numbers."""
    if not manifest.has_class_names:
        return None
    classes = read_json(folder, names.CLASSES, list[str] | None)  # type: ignore[arg-type]
    if (
        not classes
        or len(classes) != manifest.num_classes
        or classes[: len(manifest.first_classes)] != manifest.first_classes
    ):
        raise PrepError(
            f"{folder.uri}/{names.CLASSES} is {'damaged' if classes else 'missing'}. "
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
