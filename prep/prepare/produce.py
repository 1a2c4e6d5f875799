"""From a job's reading to its published version: what a build, an overwrite and an update have in common."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import Manifest, read_json
from prep.format.versions import Kind
from prep.prepare.commit.budget import Budget
from prep.prepare.commit.output import sizes, survey
from prep.prepare.commit.publish import publish, write_manifests
from prep.prepare.commit.splits import Arrangement, check_siblings
from prep.prepare.execute.task import check_versions
from prep.prepare.passes import convert_batches, keep_rows, merge, plan_batches
from prep.prepare.plan.changes import check_files, check_recipe
from prep.prepare.plan.overlap import check_reads_survive
from prep.prepare.plan.plan import Plan
from prep.prepare.plan.scan import Scan, Scanner, Split, as_saved, resolve
from prep.prepare.plan.sift import Kept
from prep.prepare.plan.survey import Packed
from prep.prepare.plan.update import Update
from prep.prepare.progress import say
from prep.prepare.target import Target, begin, check_plan, new_plan, save_examples, unfinished_plan
from prep.prepare.unit_pass import Converted, convert_units, reconsider, settle
from prep.sources.layout import Layout
from prep.storage.probe import check_writable


@dataclass(frozen=True)
class Produced:
    manifests: dict[str, Manifest]
    """By the splits' names in the output's root."""
    built: int = 0
    changed: bool = False
    """Whether anything was written."""
    leaks: dict[tuple[str, str], int] | None = None


@dataclass(frozen=True)
class Producer:
    scanner: Scanner
    packed: Packed | None
    update: Update | None = None
    damaged: Collection[str] = ()
    """The published splits that a plain job is to repair."""

    @property
    def replacing(self) -> bool:
        return self.scanner.job.overwrite or self.scanner.job.update

    def produce(self, scanned: Scan | None, check_only: bool = False) -> Produced | None:
        """Build and publish whatever the output lacks. With `check_only`, give None rather than do so."""
        output, converted = self.scanner.output, None
        while True:
            splits = self.resolve(scanned)
            arrangement, least_classes = self.arrange(scanned, splits)
            hidden = self.replacing and arrangement.replaces_published
            published = (
                {}
                if hidden
                else {
                    n: output.published[output.name(n)]
                    for n in (s.name for s in splits)
                    if output.name(n) in output.published
                }
            )
            for split in splits if not hidden else ():
                self._check(split, published[split.name].plan if split.name in published else None)
            finished = {output.name(name): own.manifest for name, own in published.items() if name not in self.damaged}
            if (
                not (wanted := [split.name for split in splits if output.name(split.name) not in finished])
                and not hidden
            ):
                return Produced(finished)
            if check_only:
                return None
            if not (scanned and scanned.survey):
                break
            converted = convert_units(self.scanner, scanned, splits, wanted)
            if not (again := reconsider(self.scanner, converted)):
                splits = self._holding_samples(settle(converted, splits), converted)
                arrangement, least_classes = self.arrange(scanned, splits)
                break
            scanned, converted = again, None
            tell(scanned)
        if self.update:
            check_writable(output.root)
        splits = [split for split in splits if split.name in wanted]
        if not splits:
            raise PrepError(f"No row would be left in {output.root.uri}. To remove the data set, delete its folder.")
        plans = [
            self._plan(split, hidden, published[split.name].plan if split.name in published else None)
            for split in splits
        ]
        arrangement.apply(in_place=not hidden)
        targets = [
            self.target(*pair, hidden, converted, pair[0].name in published) for pair in zip(splits, plans, strict=True)
        ]
        built = self._build(splits, targets)
        passed_over = self._passed_over(scanned, converted)
        least_classes = max([least_classes, *(own.num_classes for own in finished.values())])
        manifests, counts = write_manifests(output, targets, self.scanner.engine, least_classes, passed_over)
        if self.update:
            self.update.check_removals({s.name: manifests[t.name].rows for s, t in zip(splits, targets, strict=True)})
        if any(split.name not in published for split in splits):
            kind: Kind = "update" if self.update else "overwrite" if hidden else "build"
            publish(output, targets, manifests, arrangement.kept | finished.keys(), kind, self.scanner.job.keep)
        return Produced(finished | manifests, built, True, None if finished else dict(counts.leaks))

    def resolve(self, scanned: Scan | None) -> list[Split]:
        if self.update:
            return self.update.splits(scanned)
        assert scanned
        return resolve(self.scanner.job, self.scanner.output, self.packed, scanned)

    def arrange(self, scanned: Scan | None, splits: Sequence[Split]) -> tuple[Arrangement, int]:
        """Raises unless the splits can go into the output. Also gives the most classes that any other there has."""
        job, output = self.scanner.job, self.scanner.output
        arrangement = Arrangement.of(output, [split.name for split in splits], keep_others=bool(job.splits))
        if self.update:  # A split that it has emptied is not one of the others.
            arrangement = replace(arrangement, kept=arrangement.kept - set(map(output.name, self.update.earlier)))
        if scanned:
            check_reads_survive(output.root, arrangement.replaced, scanned, job.classes_from if job.overwrite else None)
        arrangement.check(self.replacing, adding=bool(job.splits or output.within))
        before = [own.published.manifest.num_classes for own in self.update.earlier.values()] if self.update else []
        schemas = [
            replace(split.schema, classes=None)
            if split.by_files and split.context.work == output.root
            else split.schema
            for split in splits
        ]
        return arrangement, max([check_siblings(arrangement.siblings(), schemas), *before])

    def _check(self, split: Split, plan: Plan | None) -> None:
        """Raise if the output was begun or finished by another job. An excerpt's classes can't be compared yet."""
        folder = split.context.output
        if not split.by_files:
            check_plan(split, plan) if plan else unfinished_plan(split, self.replacing)
        elif plan := plan or (None if self.replacing else read_json(folder, names.PLAN, Plan)):
            check_recipe(folder, plan.recipe, split.recipe)
            check_files(folder, plan, split.result.inputs if split.result and not plan.content else split.inputs)

    def _holding_samples(self, splits: Sequence[Split], converted: Converted) -> list[Split]:
        """Without any whose last files an update has emptied."""
        shares = converted.shares
        return [s for s in splits if s.name not in shares or shares[s.name].samples or self._kept(s).rows]

    def _kept(self, split: Split) -> Kept:
        return self.update.kept.get(split.name, Kept()) if self.update else Kept()

    def _plan(self, split: Split, hidden: bool, published: Plan | None) -> Plan:
        if published:
            check_plan(split, published)
        if plan := published or (None if hidden else unfinished_plan(split, self.replacing)):
            check_versions(plan.versions, "This machine")
            return plan
        asked = as_saved(Layout().adding(self.scanner.job))
        return new_plan(self.scanner.output, split, hidden, asked, self.packed.glance(asked) if self.packed else "")

    def target(self, split: Split, plan: Plan, hidden: bool, converted: Converted | None, repairing: bool) -> Target:
        job, output, kept = self.scanner.job, self.scanner.output, self._kept(split)
        plan, context = begin(self.scanner, split, plan, hidden, self.replacing and not repairing)
        if converted:
            budget = converted.shares[split.name].budget
        else:
            count, result = kept.rows + len(kept.rejects) + split.context.samples, split.result
            at_random = not self.update and split.recipe["order"] == "mixed" and not (result and result.packed)
            budget = Budget(count, at_random, None if result and result.paired else job.max_rejects, context.output.uri)
        budget.add(kept.rows, kept.rejects)
        target = Target(output.name(split.name), plan, context, split.classes, budget)
        target.built = survey(context, plan.id, sizes(context.output, () if target.name else tuple(output.published)))
        keep_rows(target, kept)
        if self.update and (earlier := self.update.earlier.get(split.name)):
            before = earlier.published.manifest
            target.input_bytes = before.input_bytes * target.samples // before.samples
        if converted:
            share = converted.shares[split.name]
            target.pieces = share.pieces
            target.samples, target.input_bytes = target.samples + share.samples, target.input_bytes + share.input_bytes
            if split.result:
                save_examples(target, split.result.samples)
        return target

    def _build(self, splits: Sequence[Split], targets: Sequence[Target]) -> int:
        """Gives the count of the shards that were missing."""
        engine = self.scanner.engine
        batches = [
            [] if split.by_files else plan_batches(target, split) for split, target in zip(splits, targets, strict=True)
        ]
        built = convert_batches(targets, batches, engine)
        for target in targets:
            target.budget.close()
        return built + merge(targets, list(map(self._kept, splits)), engine)

    def _passed_over(self, scanned: Scan | None, converted: Converted | None) -> int:
        if self.update and self.update.fresh is None:  # Most files were not looked into.
            return max(own.published.manifest.passed_over for own in self.update.earlier.values())
        assert scanned
        return scanned.reading.passed_over + (
            converted.passed_members - scanned.reading.passed_members if converted else 0
        )


def tell(scanned: Scan) -> None:
    say(f"Found {scanned.found()} in {scanned.input.uri}, read as {scanned.in_words()}.")
    for line in scanned.lines():
        say(line)
