"""Removing what no kept version needs, and no running job."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from prep.format import names
from prep.format.manifest import Manifest, read_json
from prep.format.versions import Version, history
from prep.prepare.commit.output import split_folder
from prep.prepare.commit.swap import by_split, top_plan
from prep.prepare.work import CLAIM, read_all, version_of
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
    """Whether a job has published, and has not finished tidying up."""
    return any(version_of(name) <= newest for name in sizes_in(root, names.WORK))


def sweep(root: Folder, keep: int | None = None, unfinished_too: bool = False) -> Swept:
    """Call it after `swap`. `keep` is by default that of the job that published the newest version."""
    if unfinished_too:  # A job that has lost its claim does not publish.
        root.delete(name for name in sizes_in(root, names.WORK) if name.endswith(CLAIM))
    listing = sizes_in(root)
    # A job claims before it writes, and publishes before its claim goes. So in this order, none is missed.
    work = sizes_in(root, names.WORK)
    claims = {name: read_all(root, work, [name], list[str]) for name in work if name.endswith(CLAIM)}
    claimed = {name: [plan for plans in own for plan in plans] for name, own in claims.items()}
    versions = history(root)
    newest = next(versions, None)
    number = newest.number if newest else 0
    kept = [newest, *islice(versions, newest.keep if keep is None else keep)] if newest else []
    running = {plan for name, plans in claimed.items() if version_of(name) > number for plan in plans}

    known = {"", *newest.splits, *newest.former} if newest else set()
    files = by_split(listing, known | {name.partition("/")[0] for name in listing if f"/{names.STATE}/plan/" in name})
    older_bytes = freed = 0
    for at, version in enumerate(kept):
        if at and any(names.of_plan(m.plan, names.MANIFEST) not in files.get(s, ()) for s, m in version.splits.items()):
            del kept[at:]
    for split, present in files.items():
        folder, shown = split_folder(root, split), None
        if (
            not newest
            or split not in newest.splits
            or names.of_plan(newest.splits[split].plan, names.MANIFEST) not in present
        ):
            if names.MANIFEST in present or (split and names.version(1) in present):
                continue  # It is not in this folder's versions.
            shown = top_plan(folder)
        now, ever = (_used(folder, split, own, present) for own in (kept[:1], kept))
        gone = []
        for name, size in present.items():
            plan = names.plan_of(name)
            if name.startswith(f"{names.WORK}/") or (plan and (plan in running or plan == shown)):
                continue
            if TEMPORARY.fullmatch(name) or (plan and name.startswith(names.STATE) and name not in ever):
                gone.append(name)
                freed += size
            elif plan and name not in now:
                older_bytes += size
        # A version that has lost its manifest is not opened, so no reader meets half of one.
        _delete_in_turn(folder, gone, first=lambda name: name.endswith("/manifest.json"))
    stale = [name for name in work if unfinished_too or version_of(name) <= number]
    _delete_in_turn(root, stale, first=lambda name: not name.endswith(CLAIM))
    return Swept(
        number, [version.number for version in kept[1:]], older_bytes, freed + sum(map(work.__getitem__, stale))
    )


def _used(folder: Folder, split: str, versions: Iterable[Version], present: dict[str, int]) -> set[str]:
    """The files that these versions have in one split. A shard that is at the top needs no second copy."""
    plans, used = {version.splits[split].plan for version in versions if split in version.splits}, set()
    for plan in plans:
        manifest = read_json(folder, names.of_plan(plan, names.MANIFEST), Manifest)
        for shard in (shard.name for shard in manifest.shards) if manifest else ():
            used |= {shard if shard in present else names.hidden(shard), names.index(shard), names.receipt(shard)}
    return used | {name for name in present if not names.shard_of(name) and names.plan_of(name) in plans}


def _delete_in_turn(folder: Folder, files: list[str], first: Callable[[str], bool]) -> None:
    for turn in (True, False):
        if own := [name for name in files if first(name) == turn]:
            folder.delete(own)
