"""The commit: check the books, write the manifests, and publish them all with one put-if-absent."""

from collections.abc import Collection, Mapping, Sequence

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import Manifest, read_if_sound, to_json
from prep.format.shard import samples_in
from prep.format.versions import Kind, Member, Version, history
from prep.prepare.commit.output import Output, Published, split_folder
from prep.prepare.commit.swap import top_plan
from prep.prepare.commit.totals import make_manifest
from prep.prepare.execute.count import Counts, count_rows
from prep.prepare.execute.task import StartEngine
from prep.prepare.target import Target
from prep.prepare.work import CLAIM
from prep.storage.folder import Folder


class Overtaken(PrepError):
    """Another job has published the version that this one was building."""


def write_manifests(
    output: Output, targets: Sequence[Target], engine: StartEngine, least_classes: int, passed_over: int
) -> tuple[dict[str, Manifest], Counts]:
    """By split. No reader finds them until they are published. Repeating any part is harmless."""
    highest = max(receipt.account.num_classes for target in targets for receipt in target.receipts)
    for target in targets:
        _check_books(output, target)
    shards = {target.name: [receipt.shard for receipt in target.receipts] for target in targets}
    counts, manifests = count_rows({target.name: target.context for target in targets}, shards, engine), {}
    for target in targets:
        folder, classes = target.context.output, target.classes
        numbered = highest if any(receipt.account.num_classes for receipt in target.receipts) else 0
        if classes and numbered > len(classes):
            raise PrepError(
                f"{folder.uri} has the label {numbered - 1}, but its class list names only {len(classes):,}."
            )
        num_classes = len(classes) if classes else numbered and max(numbered, least_classes)
        manifests[target.name] = manifest = make_manifest(target, counts, num_classes, passed_over)
        rejects = b"".join(to_json(reject) + b"\n" for own in target.receipts for reject in own.account.rejects)
        files = {names.CLASSES: to_json(classes), names.REJECTS: rejects, names.MANIFEST: to_json(manifest)}
        for copy, data in files.items():
            folder.put(names.of_plan(target.plan.id, copy), data)
    return manifests, counts


def _check_books(output: Output, target: Target) -> None:
    context = target.context
    if not context.hidden and top_plan(context.output) != target.plan.id:
        raise PrepError(f"Another job overwrote {context.output.uri} while this one ran. Give each job its own output.")
    present = output.sizes(target.name)
    for shard in (receipt.shard for receipt in target.receipts):
        place = context.place(shard.name) if names.plan_of(shard.name) == target.plan.id else shard.name
        if present.get(place) != shard.size:
            raise PrepError(
                f"{context.output.uri}/{place} was built, but is now missing or changed. Run the job again."
            )
    assert target.samples == sum(own.converted + samples_in(own.account.rejects) for own in target.receipts), (
        target.name
    )


def publish(
    output: Output,
    targets: Sequence[Target],
    manifests: Mapping[str, Manifest],
    staying: Collection[str],
    kind: Kind,
    keep: int | None,
) -> None:
    """The next version has these manifests, and the published splits that are `staying`."""
    root, before = output.root, next(history(output.root), None)
    if keep is None:  # Forgetting the flag for once must not cost versions.
        keep = max(1, before.keep if before else 1)
    for published in output.published.values():
        _keep_copies(published)
    for split in output.unreadable - {*staying} if kind != "build" else ():
        _mark_lost_manifest(split_folder(root, split), before.splits.get(split) if before else None)
    members = {split: _member(own.manifest) for split, own in output.published.items()}
    for number in range(before.number + 1 if before else 1, output.number + 1):  # They were not published from here.
        root.put(names.version(number), to_json(Version(number, "build", members, [], keep)), replace=False)
    splits = {split: members[split] for split in staying if split in members}
    splits |= {split: _member(manifest) for split, manifest in manifests.items()}
    former = {*output.finished, *([*before.splits, *before.former] if before else ())} - splits.keys()
    version = Version(output.number + 1, kind, dict(sorted(splits.items())), sorted(former), keep)
    if not all(target.context.work.stat(CLAIM) for target in targets):
        raise PrepError(f"`prep clean` removed this job's files from {root.uri} while it ran. Run the job again.")
    name, data = names.version(version.number), to_json(version)
    if not root.put(name, data, replace=False) and root.read(name) != data:
        raise Overtaken


def _member(manifest: Manifest) -> Member:
    return Member(manifest.plan, manifest.id, manifest.rows)


def _keep_copies(published: Published) -> None:
    """The next version takes the top, where format 1 has its only files, and a damaged manifest its only sound copy."""
    folder, plan = published.folder, published.manifest.plan
    if not folder.stat(own := names.of_plan(plan, names.MANIFEST)):
        for copy in (names.CLASSES, names.REJECTS, names.PLAN, names.MANIFEST):
            folder.copy({copy: names.of_plan(plan, copy)})
    elif not read_if_sound(folder, own, Manifest):
        folder.put(own, folder.read(names.MANIFEST))


def _mark_lost_manifest(folder: Folder, member: Member | None) -> None:
    """Put an empty file in its place, so that it counts as damaged.

    With none, the versions before it would count as removed, and a swap would take its shards for an unfinished job's.
    """
    if plan := member.plan if member else top_plan(folder):
        folder.put(names.of_plan(plan, names.MANIFEST), b"", replace=False)
