"""From a job's reading to its published version: what a build, an overwrite and an update have in common."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from prep.errors import DoesNotFit, PrepError
from prep.fields import LABEL
from prep.format import names
from prep.format.manifest import Manifest, read_class_names, read_json
from prep.format.shard import samples_in
from prep.format.versions import Kind
from prep.kernels.stored_images import StoredImages
from prep.kernels.user.resolved import UserKernel
from prep.prepare.commit.budget import Budget
from prep.prepare.commit.output import survey
from prep.prepare.commit.publish import publish, write_manifests
from prep.prepare.commit.splits import Arrangement, check_siblings
from prep.prepare.execute.task import check_versions
from prep.prepare.passes import convert_batches, keep_rows, merge, plan_batches
from prep.prepare.plan.changes import check_files, check_recipe
from prep.prepare.plan.overlap import check_reads_survive
from prep.prepare.plan.plan import Plan
from prep.prepare.plan.resolve import resolve
from prep.prepare.plan.scan import Scan, Scanner, Split, as_saved, given_classes
from prep.prepare.plan.sift import Kept
from prep.prepare.plan.survey import Packed
from prep.prepare.plan.update import Update
from prep.prepare.progress import say
from prep.prepare.target import (
    Target,
    begin,
    check_plan,
    new_plan,
    note_if_empty,
    save_examples,
    stopped_empty,
    unfinished_plan,
)
from prep.prepare.unit_pass import Converted, convert_units, reconsider, settle
from prep.sources.classes import extended
from prep.sources.layout import Layout
from prep.storage.probe import check_writable
from prep.words import size_in_words

_SEVERAL_TIMES = 3


@dataclass(frozen=True)
class Produced:
    manifests: dict[str, Manifest]
    """By the splits' names in the output's root."""
    built: int = 0
    changed: bool = False
    """Whether anything was written."""
    leaks: dict[tuple[str, str], int] | None = None


@dataclass(frozen=True)
class Goal:
    """What a job has to do, by one reading of its input."""

    splits: list[Split]
    """Those to build."""
    arrangement: Arrangement
    hidden: bool
    """Whether they replace published ones, and so are built out of sight."""
    repairs: dict[str, Plan]
    """The plans of those that are published, and have lost files."""
    finished: dict[str, Manifest]
    """The splits that need nothing, by their names in the output's root."""
    least_classes: int
    """The most that an earlier version or another split has."""


@dataclass(frozen=True)
class Producer:
    scanner: Scanner
    packed: Packed | None
    update: Update | None = None
    damaged: Collection[str] = ()
    """The published splits that a plain job is to repair."""
    widened: bool = False
    """Whether it has begun again, because a sample did not fit the columns that the first ones gave."""

    @property
    def replacing(self) -> bool:
        return self.scanner.job.overwrite or self.scanner.job.update

    @property
    def restarting(self) -> bool:
        """Whether an unfinished data set that does not fit is cleared."""
        return self.replacing or self.widened

    def produce(self, scanned: Scan | None, check_only: bool = False) -> Produced | None:
        """Build and publish whatever the output lacks. With `check_only`, give None rather than do so."""
        try:
            return self._produce(scanned, check_only)
        except DoesNotFit as error:
            if self.widened:
                raise
            say(f"{error} The job begins again, and each image keeps its own size.")
        return replace(self, widened=True).produce(scanned, check_only)

    def _produce(self, scanned: Scan | None, check_only: bool) -> Produced | None:
        while True:
            if self.update:
                splits = self.update.splits(scanned)
            else:
                assert scanned
                splits = resolve(self.scanner, self.packed, scanned, self.widened)
            goal = self._goal(scanned, splits)
            if not goal.splits:
                return Produced(goal.finished)
            if check_only:
                return None
            _tell_growth(goal.splits)
            if not (scanned and scanned.survey):
                return self._reach(goal, scanned, None)
            converted = convert_units(self.scanner, scanned, splits, [split.name for split in goal.splits])
            if not (again := reconsider(self.scanner, converted)):
                splits = self._holding_samples(settle(converted, splits), converted)
                return self._reach(self._goal(scanned, splits), scanned, converted)
            tell(scanned := again)

    def _goal(self, scanned: Scan | None, splits: Sequence[Split]) -> Goal:
        """Raises unless the splits can go into the output. Nothing is written."""
        job, output = self.scanner.job, self.scanner.output
        if not splits:
            raise PrepError(f"No row would be left in {output.root.uri}. To remove the data set, delete its folder.")
        earlier = self.update.earlier if self.update else {}
        arrangement = Arrangement.of(output, [split.name for split in splits], keep_others=bool(job.splits))
        arrangement = replace(arrangement, kept=arrangement.kept - set(map(output.name, earlier)))
        if scanned:
            check_reads_survive(output.root, arrangement.replaced, scanned, job.classes_from if job.overwrite else None)
        arrangement.check(self.replacing, adding=bool(job.splits or output.within))
        classes = [check_siblings(arrangement.siblings(), [split.schema for split in splits])]
        classes += (own.published.manifest.num_classes for own in earlier.values())
        hidden = self.replacing and arrangement.replaces_published
        wanted, repairs, finished = [], dict[str, Plan](), {}
        for split in splits:
            published = None if hidden else output.published.get(output.name(split.name))
            if not hidden:
                self._check(split, published.plan if published else None)
            if published and split.name not in self.damaged:
                finished[output.name(split.name)] = published.manifest
                classes.append(published.manifest.num_classes)
            else:
                wanted.append(split)
                repairs |= {split.name: published.plan} if published else {}
        return Goal(wanted, arrangement, hidden, repairs, finished, max(classes))

    def _check(self, split: Split, plan: Plan | None) -> None:
        """Raise if the output was begun or finished by another job."""
        folder = split.context.output
        if split.classes_open:
            if not (plan or self.restarting or stopped_empty(folder)):
                plan = read_json(folder, names.PLAN, Plan)
            if plan:
                check_recipe(folder, plan.recipe, split.recipe)
                check_files(folder, plan, split.result.inputs if split.result and not plan.content else split.inputs)
        elif plan:
            check_plan(split, plan)
        else:
            unfinished_plan(split, self.restarting)

    def _reach(self, goal: Goal, scanned: Scan | None, converted: Converted | None) -> Produced:
        """Build the shards, from `converted` if units have made their pieces already, and publish them."""
        output, splits = self.scanner.output, goal.splits
        if self.update:
            check_writable(output.root)
        plans = [self._plan(goal, split) for split in splits]
        goal.arrangement.apply(in_place=not goal.hidden)
        targets = [self._target(goal, split, plan, converted) for split, plan in zip(splits, plans, strict=True)]
        try:
            built, passed_over = self._build(splits, targets), self._passed_over(scanned, converted)
        except PrepError:
            for split, target in zip(splits, targets, strict=True):
                if not (goal.hidden or split.name in goal.repairs):
                    note_if_empty(target)
            raise
        manifests, counts = write_manifests(output, targets, self.scanner.engine, goal.least_classes, passed_over)
        if self.update:
            self.update.check_removals({split.name: manifests[output.name(split.name)].rows for split in splits})
        if len(goal.repairs) < len(splits):
            kind: Kind = "update" if self.update else "overwrite" if goal.hidden else "build"
            staying = goal.arrangement.kept | goal.finished.keys()
            publish(output, targets, manifests, staying, kind, self.scanner.job.keep)
        return Produced(goal.finished | manifests, built, True, None if goal.finished else dict(counts.leaks))

    def _holding_samples(self, splits: Sequence[Split], converted: Converted) -> list[Split]:
        """Without any whose last files an update has emptied."""
        shares = converted.shares
        return [s for s in splits if s.name not in shares or shares[s.name].samples or self._kept(s).rows]

    def _kept(self, split: Split) -> Kept:
        return self.update.kept.get(split.name, Kept()) if self.update else Kept()

    def _plan(self, goal: Goal, split: Split) -> Plan:
        if plan := goal.repairs.get(split.name) or (None if goal.hidden else unfinished_plan(split, self.restarting)):
            check_versions(plan.versions, "This machine")
            return plan
        job, output = self.scanner.job, self.scanner.output
        asked = as_saved(Layout().adding(job))
        plan = new_plan(output, split, goal.hidden, asked, self.packed.glance(asked) if self.packed else "")
        if self.update:
            return replace(plan, asked=self.update.asked, erased=self.update.erased)
        earlier = output.erased(job.splits).values()
        return replace(plan, erased=[glob for glob in job.exclude if any(glob in own for own in earlier)])

    def _target(self, goal: Goal, split: Split, plan: Plan, converted: Converted | None) -> Target:
        job, output, kept = self.scanner.job, self.scanner.output, self._kept(split)
        plan, context = begin(self.scanner, split, plan, goal.hidden, self.restarting)
        if converted:
            budget = converted.shares[split.name].budget
        else:
            count, result = kept.converted + samples_in(kept.rejects) + split.context.samples, split.result
            at_random = not self.update and split.recipe["order"] == "mixed" and not (result and result.packed)
            budget = Budget(count, at_random, None if result and result.paired else job.max_rejects, context.output.uri)
        budget.add(kept.converted, kept.rejects)
        target = Target(output.name(split.name), plan, context, split.classes, budget)
        target.built = survey(context, plan.id, output.sizes(target.name))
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
        self._name_classes(targets)
        return built + merge(targets, list(map(self._kept, splits)), engine)

    def _name_classes(self, targets: Sequence[Target]) -> None:
        """For labels that the user's code gives as text. Earlier classes keep their numbers."""
        job, output, kernel = self.scanner.job, self.scanner.output, targets[0].context.kernel
        if not (isinstance(kernel, UserKernel) and LABEL in kernel.made):
            return
        staying = [own for name, own in output.published.items() if name not in {target.name for target in targets}]
        staying *= bool(job.splits or output.within or not self.replacing)
        earlier = staying if job.overwrite else output.published.values()
        known = max((read_class_names(own.folder, own.manifest) or [] for own in earlier), key=len, default=[])
        found = [name for target in targets for name in target.pieces.labels] * kernel.names_classes
        classes = extended((kernel.names_classes and given_classes(job)) or known, found, job.class_order)
        if (job.classes_from or staying) and (new := set(found) - set(given_classes(job) or known)):
            raise PrepError(
                f"Your function gave the label {min(new)!r}, which "
                f"{job.classes_from or staying[0].folder.uri} does not have. Build all the splits in one job."
            )
        for target in targets:
            target.classes = classes or None

    def _passed_over(self, scanned: Scan | None, converted: Converted | None) -> int:
        if self.update and self.update.fresh is None:  # Most files were not looked into.
            return max(own.published.manifest.passed_over for own in self.update.earlier.values())
        assert scanned
        reading = scanned.reading
        return reading.passed_over + (converted.passed_members - reading.passed_members if converted else 0)


def tell(scanned: Scan) -> None:
    say(f"Found {scanned.found()} in {scanned.input.uri}, read as {scanned.in_words()}.")
    for line in scanned.lines():
        say(line)


def _tell_growth(splits: Sequence[Split]) -> None:
    """Raw pixels can take twenty times the room of their files, which nobody should find out from the bill."""
    before = after = 0.0
    for context in (split.context for split in splits):
        if isinstance(context.kernel, StoredImages) and context.kernel.asked.encoding == "raw":
            before += context.samples * context.sample_bytes
            after += context.samples * context.kernel.raw_bytes(context.sample_bytes)
    if after > _SEVERAL_TIMES * before:
        say(
            f"The output will take about {size_in_words(after)}, which is {after / before:.0f} times the input, since "
            "pixels are stored raw. --encoding jpeg is much smaller."
        )
