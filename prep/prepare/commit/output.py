"""A job's output, as the job finds it: what is published there, and what earlier attempts have built.

At every moment, the top of a folder that holds any shard holds either one whole version or a marker.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow.parquet as pq

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import Manifest, Shard, Unreadable, own_file, read_if_sound, read_splits
from prep.format.shard import Account, Receipt, account_in, is_whole
from prep.format.versions import Opened, Version, find_newest, history, newest_number
from prep.prepare.context import Context
from prep.prepare.plan.plan import Plan
from prep.prepare.work import read_all
from prep.sources.detect.splits import split_folders
from prep.storage import FIRST_CONTACT, is_bucket, open_folder
from prep.storage.folder import TEMPORARY, Folder, sizes_in
from prep.words import some

_SIGNS = (names.PLAN, names.MANIFEST, names.INCOMPLETE, names.CHOOSE_A_SPLIT, names.version(1))


def split_folder(root: Folder, split: str) -> Folder:
    return open_folder(f"{root.uri}/{split}") if split else root


@dataclass(frozen=True)
class _Accounted:
    """A receipt of any format, without its shard's row groups."""

    @dataclass(frozen=True)
    class Named:
        name: str

    shard: Named
    account: Account


@dataclass(frozen=True)
class Published:
    """The newest version of one data set."""

    folder: Folder
    manifest: Manifest
    saved: Plan | None

    @property
    def plan(self) -> Plan:
        if self.saved is None:
            what = (
                "a copy that `save` wrote, which no job can update"
                if "saved" in self.manifest.recipe
                else "a data set without its plan"
            )
            raise PrepError(f"{self.folder.uri} holds {what}. Choose another output, or pass --overwrite.")
        return self.saved

    def is_whole(self, shard: Shard, present: Mapping[str, int]) -> bool:
        return is_whole(shard, len(self.manifest.columns), present.get)

    def receipts(self, shards: list[Shard], present: Mapping[str, int]) -> Iterator[Receipt]:
        """Of these shards. Where one is lost, the shard's own footer serves."""
        files = [names.receipt(shard.name) for shard in shards]
        accounts = {own.shard.name: own.account for own in read_all(self.folder, present, files, _Accounted)}
        for shard in shards:
            if shard.name not in accounts:
                with self.folder.open(shard.name) as file:
                    accounts[shard.name] = account_in(pq.ParquetFile(file))
            yield Receipt(shard, accounts.pop(shard.name))


@dataclass(frozen=True)
class Output:
    root: Folder
    """The folder that has the versions."""
    within: str
    """Set if the job was given one split of `root` as its output."""
    published: dict[str, Published]
    """By split. The split "" stands for one data set in `root` itself."""
    number: int
    """Of the newest version, or 0."""
    unreadable: frozenset[str] = frozenset()
    """The splits that were published, and have no sound manifest. Their shards may be those of older versions too."""

    @classmethod
    def open(cls, uri: str, overwrite: bool) -> Output:
        """Raises for a damaged manifest, unless the job is to `overwrite` it."""
        own, within = open_folder(uri, FIRST_CONTACT), ""
        check_ours(own)
        parent, _, name = own.uri.rpartition("/")
        may_be_split = not own.stat(names.version(1)) and (own.stat(names.MANIFEST) or split_folders({name}))
        with suppress(PrepError):  # The job may have no right to read there.
            if (
                may_be_split
                and not is_bucket(own.uri)
                and name in read_splits(open_folder(parent or "/", FIRST_CONTACT))
            ):
                uri, within = parent or "/", name
        root, published, unreadable = open_folder(uri), {}, set()
        newest = next(history(root), None)
        number = newest.number if newest else 0
        for split in dict.fromkeys(
            [*(newest.splits if newest else [""] * bool(root.stat(names.MANIFEST))), *read_splits(root)]
        ):
            folder = split_folder(root, split)
            try:
                found = find_newest(folder)
                finished = newest and split in newest.splits
            except Unreadable:
                if not overwrite:
                    raise
                found = _by_own_manifest(folder, newest, split)
                finished = not (newest and split in newest.former)
            if found:
                plan = read_if_sound(folder, own_file(folder, found.manifest, names.PLAN), Plan)
                published[split], number = Published(folder, found.manifest, plan), max(number, found.version)
            elif finished and any(map(folder.stat, names.COPIES)):
                unreadable.add(split)
        if newest_number(root) != (newest.number if newest else 0):  # The splits may be of two versions.
            return cls.open(own.uri, overwrite)
        return cls(root, within, published, number, frozenset(unreadable))

    @property
    def finished(self) -> set[str]:
        """The splits that only a new version may replace or remove, whether or not they can be opened."""
        return {*self.published, *self.unreadable}

    def sizes(self, split: str) -> dict[str, int]:
        """As `sizes`, for one data set. One in the root is listed without the splits that it is to replace."""
        return sizes(split_folder(self.root, split), () if split else tuple(self.finished))

    def erased(self, splits: Sequence[str] | None) -> dict[str, list[str]]:
        """By URI, the exclusions that updates have added to this job's data sets, even where no manifest is sound."""
        plans = {own.folder.uri: own.saved for own in self.own(splits).values()}
        newest = next(history(self.root), None) if self.unreadable else None
        for split in (own for own in self.unreadable if own in ([self.within] if self.within else splits or [own])):
            folder, member = split_folder(self.root, split), newest and newest.splits.get(split)
            plan = member and read_if_sound(folder, names.of_plan(member.plan, names.PLAN), Plan)
            plans[folder.uri] = plan or read_if_sound(folder, names.PLAN, Plan)
        return {uri: plan.erased for uri, plan in plans.items() if plan}

    def name(self, split: str) -> str:
        """What a reading's split is called in `root`."""
        return "/".join(filter(None, (self.within, split)))

    def own(self, splits: Sequence[str] | None) -> dict[str, Published]:
        """Those that are this job's to check or to update, by the names that its reading gives them."""
        if self.within:
            return {"": self.published[self.within]} if self.within in self.published else {}
        return {name: own for name, own in self.published.items() if not splits or name in splits}


def _by_own_manifest(folder: Folder, version: Version | None, split: str) -> Opened | None:
    """A split as the version has it, whatever has become of the manifest's copy at the top."""
    if version and (member := version.splits.get(split)):
        manifest = read_if_sound(folder, names.of_plan(member.plan, names.MANIFEST), Manifest)
        return Opened(manifest, version.number) if manifest else None
    return None


def check_ours(output: Folder) -> None:
    """Raise unless the folder is new, empty, or one that `prep` has written to."""
    others = [name for name in output.peek() if not names.is_clutter(name) and not TEMPORARY.fullmatch(name)]
    if others and any(map(output.stat, _SIGNS)):
        return
    if names.STATE in others and all(map(_is_state, sizes_in(output, names.STATE))):
        others.remove(names.STATE)
    if others:
        raise PrepError(
            f"The output {output.uri} holds other files, such as {min(others)}. Choose a new or empty folder."
        )


def _is_state(name: str) -> bool:
    return names.is_ours(name) or name.startswith(f"{names.WORK}/")


def sizes(output: Folder, splits: tuple[str, ...] = ()) -> dict[str, int]:
    """Every file's size, outside these splits. Raises if a reader would take someone else's file for data."""
    inside = tuple(f"{split}/" for split in splits if split)
    files = {name: size for name, size in sizes_in(output).items() if not name.startswith(inside)}
    ours = {names.CHOOSE_A_SPLIT} if inside else ()
    if strays := [
        name for name in files if names.passes_for_data(name) and not names.is_ours(name) and name not in ours
    ]:
        raise PrepError(
            f"{output.uri} holds {some(strays, len(strays))}, which prep did not write and readers would take for "
            "part of the data set. Move that away."
        )
    return files


def mark_incomplete(output: Folder, marker: str = names.INCOMPLETE) -> None:
    output.put(marker, b"This data set is unfinished. Run the job that writes it again: it resumes.\n")


def clear(output: Folder) -> None:
    """Remove an unfinished data set, but for its marker. A finished one shares shards, and is for `sweep` to remove.

    The plan outlasts the shards: were it gone first, a new plan with the same id could take them for its own.
    """
    present = sizes(output)
    plans = {names.plan_of(name) for name in present if not name.startswith(names.STATE)} - {None}
    plans.update([plan.id] if (plan := read_if_sound(output, names.PLAN, Plan)) else ())
    mark_incomplete(output)
    output.delete([names.MANIFEST])
    ours = [name for name in present if names.plan_of(name) in plans or name in (names.CLASSES, names.REJECTS)]
    lists = [name for name in ours if name.startswith(f"{names.STATE}/plan/")]
    output.delete(sorted(set(ours) - set(lists)))
    output.delete([names.PLAN])
    output.delete(lists)


def receipts_of(folder: Folder, plan: str | None, present: Mapping[str, int]) -> Iterator[Receipt]:
    """Those of a plan's receipts that can be read, whether or not their shards are whole."""
    files = [name for name in present if name.endswith(f"{plan}.json") and names.shard_of(name)]
    return read_all(folder, present, files, Receipt)


def survey(context: Context, plan: str, present: Mapping[str, int]) -> dict[str, Receipt]:
    """By name, the receipts of those of a plan's shards that are whole. A shard of the wrong size is removed."""
    receipts, stale = {}, []
    for receipt in receipts_of(context.output, plan, present):
        shard, place = receipt.shard, context.place(receipt.shard.name)
        if is_whole(shard, len(context.columns), present.get, place):
            receipts[shard.name] = receipt
        elif present.get(place) != shard.size:
            stale += [place, names.receipt(shard.name)]
    context.output.delete(name for name in stale if name in present)
    return receipts
