"""Versions: which manifest a data set has now, and which it had before.

A version is published by one put-if-absent of a small file, in the output of its job. In a folder of splits that is
the folder above the data sets, so that one write moves them all. These files are never removed: a slow job could
otherwise take a number that has been used.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import Manifest, read_json, read_splits
from prep.storage import FIRST_CONTACT, is_bucket, open_folder
from prep.storage.folder import Denied, Folder
from prep.words import some

Kind = Literal["build", "update", "overwrite"]


@dataclass(frozen=True)
class Member:
    """One data set of a version."""

    plan: str
    id: str
    rows: int


@dataclass(frozen=True)
class Version:
    number: int
    kind: Kind
    splits: dict[str, Member]
    """The split "" is a data set in the output itself."""
    former: list[str]
    """The splits that only earlier versions have."""
    keep: int
    """How many earlier versions its job was to keep."""


class Opened(NamedTuple):
    manifest: Manifest
    version: int


def newest_number(root: Folder) -> int:
    """0 if no version is published here. It is found by halving, since readers may have no right to list."""

    def exists(number: int) -> bool:
        with suppress(Denied):  # That is what S3 says of an absent file to such a reader.
            return bool(root.stat(names.version(number)))
        return False

    there, absent = 0, 1
    while exists(absent):
        there, absent = absent, 2 * absent
    while absent - there > 1:
        middle = (there + absent) // 2
        there, absent = (middle, absent) if exists(middle) else (there, middle)
    return there


def history(root: Folder) -> Iterator[Version]:
    """The versions that were published in this folder, newest first."""
    for number in range(newest_number(root), 0, -1):
        if version := read_json(root, names.version(number), Version):
            yield version


def _members(folder: Folder, split: str | None) -> Iterator[tuple[Version, Member | None]]:
    """A data set's history, from its own folder or from the one above. `split` is as its newest manifest has it."""
    parent, _, name = folder.uri.rpartition("/")
    homes = [(folder, "")]
    if split != "" and not is_bucket(folder.uri):
        homes.insert(0 if split else 1, (open_folder(parent or "/", FIRST_CONTACT), name))
    for root, own in homes:
        versions = history(root)
        try:
            newest = next(versions, None)
        except PrepError:
            if root is folder:
                raise
            continue  # The reader may have no right to look there.
        if newest and (own in newest.splits or own in newest.former):
            yield newest, newest.splits.get(own)
            yield from ((version, version.splits.get(own)) for version in versions)
            return


def _top(folder: Folder) -> Manifest | None:
    return read_json(folder, names.MANIFEST, Manifest)


def find_newest(folder: Folder) -> Opened | None:
    """None unless a finished data set is here. One that has no versions, as in format 1, counts as version 1."""
    top = _top(folder)
    for version, member in _members(folder, top.split if top else None):
        if member is None:
            return None
        if top and top.plan == member.plan:
            return Opened(top, version.number)
        if manifest := read_json(folder, names.of_plan(member.plan, names.MANIFEST), Manifest):
            return Opened(manifest, version.number)
        break  # The folder was copied here from elsewhere.
    return Opened(top, 1) if top else None


def kept_versions(folder: Folder) -> dict[int, tuple[Kind, Member]]:
    """By number, newest first, the versions of a data set that can still be opened."""
    top, kept = _top(folder), {}
    for version, member in _members(folder, top.split if top else None):
        if member and not folder.stat(names.of_plan(member.plan, names.MANIFEST)):
            break
        if member:
            kept[version.number] = version.kind, member
    return kept or ({1: ("build", Member(top.plan, top.id, top.rows))} if top else {})


def version_with_id(folder: Folder, id: str) -> int | None:
    """The newest version whose manifest had this id, whether or not it is kept."""
    return next((version.number for version, member in _members(folder, None) if member and member.id == id), None)


def open_version(folder: Folder, number: int | None = None) -> Opened:
    """The newest version of a finished data set, or a kept one. Otherwise, an error that says what is there."""
    if number is None:
        if newest := find_newest(folder):
            return newest
    elif kept := kept_versions(folder):
        if isinstance(number, bool) or number not in kept:
            raise PrepError(
                f"{folder.uri} has no version {number!r}, only {some(map(str, kept), len(kept))}. "
                "--keep sets how many older versions a job keeps."
            )
        own = read_json(folder, names.of_plan(kept[number][1].plan, names.MANIFEST), Manifest)
        if manifest := own or _top(folder):
            return Opened(manifest, int(number))
    raise _no_data_set(folder)


def _no_data_set(folder: Folder) -> PrepError:
    newest = next(history(folder), None)
    if splits := [name for name in newest.splits if name] if newest else read_splits(folder):
        return PrepError(
            f"{folder.uri} holds the splits {', '.join(splits)}. Choose one, as in {folder.uri}/{splits[0]}."
        )
    if folder.stat(names.INCOMPLETE) or len(folder.listing(names.WORK)):
        return PrepError(f"{folder.uri} is unfinished. Wait for the job that writes it, or run that job again.")
    parent, _, name = folder.uri.rpartition("/")
    if names.shard_of(name):
        return PrepError(f"{name} is one shard. Give the data set's folder, {parent}.")
    if not folder.peek():
        return PrepError(f"{folder.uri} does not exist, or is empty.")
    if kept := kept_versions(folder):
        return PrepError(f"The newest version has no split {name}. To open {folder.uri}, pass version={max(kept)}.")
    return PrepError(f"{folder.uri} is not a data set that prep wrote: it has no {names.MANIFEST}.")
