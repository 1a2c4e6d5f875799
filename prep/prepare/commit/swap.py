"""Bringing the top of each folder to the newest version, for readers that take every Parquet file there.

Any job may do this, at any time, and several at once. Nothing leaves the top before it has a copy under `_prep/`.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from prep.format import names
from prep.format.manifest import Manifest, read_if_sound, read_splits, to_json
from prep.format.versions import Version, history, newest_number
from prep.prepare.commit.output import mark_incomplete, split_folder
from prep.prepare.plan.plan import Plan
from prep.storage.folder import Folder, Missing, sizes_in


@dataclass(frozen=True)
class _Swap:
    """What one folder needs."""

    folder: Folder
    plan: str | None
    """None if the newest version has nothing here."""
    coming: list[str]
    going: list[str]
    unsaved: list[str]
    """Those that are going, and have no copy yet."""
    marked: bool


def by_split(files: dict[str, int], splits: Collection[str]) -> dict[str, dict[str, int]]:
    """The listing of a root, as that of each split. The split "" gets the rest."""
    each: dict[str, dict[str, int]] = {split: {} for split in ("", *splits)}
    for name, size in files.items():
        split, _, rest = name.partition("/")
        own, name = (each[split], rest) if rest and split in each else (each[""], name)
        own[name] = size
    return each


def top_plan(folder: Folder) -> str | None:
    """The id of the plan that the top of the folder shows, or is being built for."""
    return plan.id if (plan := read_if_sound(folder, names.PLAN, Plan)) else None


def swap(root: Folder) -> None:
    """It writes nothing where all is in place."""
    while version := next(history(root), None):
        _swap_to(root, version)
        if newest_number(root) == version.number:
            return


def _swap_to(root: Folder, version: Version) -> None:
    files = by_split(sizes_in(root), [*version.splits, *version.former])
    needed = (_needed(split_folder(root, s), version, s, files[s]) for s in (*version.splits, *version.former))
    swaps = [own for own in needed if own]
    for own in swaps:
        own.folder.copy({shard: names.hidden(shard) for shard in own.unsaved})
    if swaps and newest_number(root) != version.number:
        return
    for own in swaps:
        # A first version was built where it lies, under its marker.
        for marker in names.MARKERS if own.coming or own.going else ():
            mark_incomplete(own.folder, marker)
    for own in swaps:
        own.folder.copy({names.hidden(shard): shard for shard in own.coming})
        own.folder.delete(own.going)
        for copy in names.COPIES:  # The plan's comes last, and shows that the others are there.
            if own.plan:
                with suppress(Missing):
                    own.folder.put(copy, own.folder.read(names.of_plan(own.plan, copy)))
            else:
                own.folder.delete([copy])
    if swaps:
        building = [s for s in read_splits(root) if s not in version.splits and root.stat(f"{s}/{names.PLAN}")]
        name_splits(root, {*version.splits, *building * ("" not in version.splits)})
    for own in swaps:
        if own.marked or own.coming or own.going:
            own.folder.delete(names.MARKERS)


def _needed(folder: Folder, version: Version, split: str, present: dict[str, int]) -> _Swap | None:
    member, shown = version.splits.get(split), top_plan(folder)
    plan = member.plan if member else None
    marked = any(marker in present for marker in names.MARKERS)
    if member is None:
        if shown and names.of_plan(shown, names.MANIFEST) not in present:
            return None  # A job is building a new data set of this name.
        wanted = set()
    else:
        if not (manifest := read_if_sound(folder, names.of_plan(member.plan, names.MANIFEST), Manifest)):
            return None  # Someone has removed or damaged it, or put another in its place.
        wanted = {shard.name for shard in manifest.shards}
    coming = sorted(wanted - present.keys())
    if any(names.hidden(shard) not in present for shard in coming):
        if shown == plan and names.SWAPPING not in present:
            return None  # It has lost shards since, which is for a job to repair.
        coming = [shard for shard in coming if names.hidden(shard) in present]
    going = [name for name in present if names.shard_of(name) == name and name not in wanted]
    copied = all((copy in present) == bool(member) for copy in names.COPIES) and shown == plan
    if copied and not (marked or coming or going):
        return None
    unsaved = [shard for shard in going if names.hidden(shard) not in present]
    return _Swap(folder, plan, coming, going, unsaved, marked)


def name_splits(root: Folder, splits: Collection[str]) -> None:
    """Mark the folder as one of these splits, or if that is "", as none."""
    if "" in splits:
        root.delete(name for name in (names.SPLITS, names.CHOOSE_A_SPLIT) if root.stat(name))
    elif set(read_splits(root)) != set(splits) or not root.stat(names.CHOOSE_A_SPLIT):
        root.put(names.CHOOSE_A_SPLIT, b"Each folder here is a data set. Read one of them, not this folder.\n")
        root.put(names.SPLITS, to_json(sorted(splits)))
