"""Removing what no kept version needs, and no running job."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

from prep.format import names
from prep.format.manifest import Manifest, read_if_sound, read_json
from prep.format.versions import Version, history
from prep.prepare.commit.output import split_folder
from prep.prepare.commit.swap import by_split, top_plan
from prep.prepare.work import CLAIM, read_one, version_of
from prep.storage.folder import TEMPORARY, Folder, sizes_in
from prep.words import counted, size_in_words


@dataclass(frozen=True)
class Swept:
    newest: int
    older: list[int]
    """The versions that are kept besides."""
    older_bytes: int
    """What they take beyond the newest."""
    freed_bytes: int

    def __str__(self) -> str:
        if not self.older:
            return f"This is version {self.newest}, and no older one is kept."
        return (
            f"This is version {self.newest}. Kept besides: {counted(len(self.older), 'older version')} "
            f"({', '.join(map(str, self.older))}), in {size_in_words(self.older_bytes)}, which `prep clean` frees."
        )


def unswept(root: Folder, newest: int) -> bool:
    """Whether a job has published, or has been overtaken, and has not finished tidying up."""
    return any(version_of(name) <= newest for name in sizes_in(root, names.WORK))


def was_interrupted(root: Folder) -> bool:
    """Whether the newest version was built in full, by a job that has not finished tidying up."""
    version = next(history(root), None)
    claimed = {plan for plans in _claims(root, sizes_in(root, names.WORK)).values() for plan in plans}
    return bool(version and version.kind != "update" and claimed & {own.plan for own in version.splits.values()})


def _claims(root: Folder, work: Iterable[str]) -> dict[str, list[str]]:
    return {name: read_one(root, name, list[str]) or [] for name in work if name.endswith(CLAIM)}


def sweep(root: Folder, keep: int | None = None, unfinished_too: bool = False) -> Swept:
    """Call it after `swap`. `keep` is by default that of the job that published the newest version."""
    if unfinished_too:  # A job that has lost its claim does not publish.
        root.delete(name for name in sizes_in(root, names.WORK) if name.endswith(CLAIM))
    # A job claims before it writes, and publishes before its claim goes. Read in this order, no plan is missed.
    listing, work = sizes_in(root), sizes_in(root, names.WORK)
    claims = _claims(root, work)
    versions = history(root)
    newest = next(versions, None)
    number = newest.number if newest else 0
    running = {plan for name, plans in claims.items() if version_of(name) > number for plan in plans}
    planned = {name.partition("/")[0] for name in listing if f"/{names.STATE}/plan/" in name}
    files = by_split(listing, planned | ({*newest.splits, *newest.former} if newest else set()))

    def is_there(version: Version) -> bool:
        return all(names.of_plan(own.plan, names.MANIFEST) in files.get(s, ()) for s, own in version.splits.items())

    kept = [newest, *takewhile(is_there, islice(versions, newest.keep if keep is None else keep))] if newest else []
    older_bytes = freed = 0
    for split, present in files.items():
        if split and names.version(1) in present and not (newest and split in newest.splits):
            continue  # It has versions of its own.
        folder = split_folder(root, split)
        gone, older = _unused(folder, split, present, kept, running)
        older_bytes += sum(map(present.__getitem__, older))
        freed += sum(map(present.__getitem__, gone))
        # A version that has lost its manifest is not opened, so no reader meets half of one.
        _delete_in_turn(folder, gone, first=lambda name: name.endswith("/manifest.json"))
    stale = [name for name in work if unfinished_too or version_of(name) <= number]
    # The claim of a plan is the last sign of its job.
    _delete_in_turn(root, stale, first=lambda name: not claims.get(name))
    freed += sum(map(work.__getitem__, stale))
    return Swept(number, [version.number for version in kept[1:]], older_bytes, freed)


def _unused(
    folder: Folder, split: str, present: Collection[str], kept: list[Version], running: set[str]
) -> tuple[list[str], set[str]]:
    """In one split, the files that nothing needs, and those that only older versions do."""
    plans = [own.plan if (own := version.splits.get(split)) else None for version in kept]
    manifests = [_manifest_of(folder, plan) if plan else None for plan in plans]
    perhaps = {
        name
        for at, plan in enumerate(plans)
        if plan and not manifests[at] and names.of_plan(plan, names.MANIFEST) in present
        for name in _perhaps_used(plan, plans[:at], present)
    }
    # One that is in no version may be of format 1, or a copy. With no manifest, it may be being built in place.
    read_top = read_if_sound if any(plans[:1]) else read_json
    if not (newest := (manifests[0] if kept else None) or read_top(folder, names.MANIFEST, Manifest)):
        running = running | {top_plan(folder) or ""}
    now = _used([newest], present)
    # A shard that is at the top needs no second copy, unless a swap is about to take it from there.
    copies = {names.hidden(name) for name in now if names.shard_of(name) == name}
    now, older = now - copies, (_used(manifests[1:], present) | perhaps) - now
    gone = [
        name
        for name in present
        if name not in now and name not in older and not name.startswith(f"{names.WORK}/")
        if TEMPORARY.fullmatch(name) or (name.startswith(names.STATE) and names.plan_of(name) not in {None, *running})
    ]
    return gone, older


def _manifest_of(folder: Folder, plan: str) -> Manifest | None:
    """From either of its places."""
    found = (read_if_sound(folder, name, Manifest) for name in (names.of_plan(plan, names.MANIFEST), names.MANIFEST))
    return next((manifest for manifest in found if manifest and manifest.plan == plan), None)


def _perhaps_used(plan: str, later: Collection[str | None], present: Collection[str]) -> Iterator[str]:
    """The files that a version with a damaged manifest may need: its plan's, and all shards but the `later` plans'."""
    for name in present:
        if (own := names.plan_of(name)) == plan or (names.shard_of(name) and own not in later):
            yield name


def _used(manifests: Iterable[Manifest | None], present: Collection[str]) -> set[str]:
    """The files of these versions of one split."""
    plans, used = set(), set()
    for manifest in filter(None, manifests):
        plans.add(manifest.plan)
        for shard in (shard.name for shard in manifest.shards):
            used |= {shard, names.hidden(shard), names.index(shard), names.receipt(shard)}
    return {name for name in present if name in used or (not names.shard_of(name) and names.plan_of(name) in plans)}


def _delete_in_turn(folder: Folder, files: list[str], first: Callable[[str], bool]) -> None:
    for turn in (True, False):
        if own := [name for name in files if first(name) == turn]:
            folder.delete(own)
