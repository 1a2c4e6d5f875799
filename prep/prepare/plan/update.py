"""What an update keeps and what it converts, from the input as it is and the newest version."""

import posixpath
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import checksum, read_splits, to_json
from prep.kernels import PerSplit, Recipe, Resolved
from prep.prepare.commit.output import Output, Published
from prep.prepare.context import Context
from prep.prepare.job import Job
from prep.prepare.plan.changes import Difference, check_recipe
from prep.prepare.plan.plan import versions
from prep.prepare.plan.resolve import inputs_of, resolve_kernel, split_of
from prep.prepare.plan.saved import Earlier, check_arrivals, check_new_flags, saved_input, with_classes
from prep.prepare.plan.scan import Scan, Scanner, Split, as_saved
from prep.prepare.plan.sift import Kept, part_hashes, sift_by_file, sift_by_key, sift_by_sample
from prep.prepare.plan.survey import Packed, estimated
from prep.sources.input import Input
from prep.sources.layout import Layout
from prep.sources.parts import parts_of
from prep.sources.pattern import Mask
from prep.sources.source import ScanResult
from prep.storage.folder import Missing
from prep.words import counted

_TEXT = pa.large_string()


@dataclass(frozen=True)
class Update:
    scanner: Scanner
    input: Input
    """With the saved layout and schema."""
    packed: Packed | None
    earlier: dict[str, Earlier]
    kept: dict[str, Kept]
    scanned: Scan | None = None
    """None if nothing had to be read."""
    fresh: dict[str, Mask] | None = None
    """If all the input was read, which of each split's samples to convert."""
    difference: str = ""
    """How the files differ, in words."""

    @property
    def job(self) -> Job:
        return self.scanner.job

    @property
    def output(self) -> Output:
        return self.scanner.output

    @property
    def asked(self) -> Recipe:
        return as_saved(self.input.typed or Layout().adding(self.job))

    @property
    def erased(self) -> list[str]:
        """The exclusions that this update and earlier ones have added."""
        plans = [own.published.plan for own in self.earlier.values()]
        new = [glob for glob in self.job.exclude if glob not in plans[0].recipe["layout"].get("exclude", ())]
        return list(dict.fromkeys([*(glob for plan in plans for glob in plan.erased), *new]))

    def to_convert(self, split: str) -> int:
        if self.fresh is not None:
            return int(self.fresh[split].sum()) if split in self.fresh else 0
        result = self.scanned and self.scanned.splits.get(split)
        return estimated(result.samples) if result else 0

    @property
    def names(self) -> list[str]:
        """Of the splits that it has, or had."""
        return list(dict.fromkeys([*self.earlier, *(self.scanned.splits if self.scanned else ())]))

    @property
    def changes_rows(self) -> bool:
        losing = any(own.lost for own in self.earlier.values()) or not all(own.intact for own in self.kept.values())
        return losing or any(map(self.to_convert, self.names)) or bool(self.scanned and self.scanned.survey)

    def lines(self) -> list[str]:
        """What changes, in words."""
        lines = [f"  files    {self.difference}"] * bool(self.difference)
        about = "about " * bool(self.scanned and self.scanned.survey)
        for name in self.names:
            kept = self.kept.get(name, Kept())
            lost = self.earlier[name].lost if name in self.earlier else 0
            lines.append(
                f"  {name or 'rows':<8} {about}{self.to_convert(name):,} to convert, {kept.rows:,} kept, "
                f"{kept.removed:,} removed and {kept.dropped - kept.removed:,} replaced; "
                f"{counted(len(kept.cut), 'shard')} to copy" + f", and {lost:,} lost" * bool(lost)
            )
        return lines

    def check_removals(self, rows: dict[str, int] | None = None) -> None:
        """Raise if too many rows would go. `rows` are those that each split ends with, once that is known."""
        for name, own in self.earlier.items():
            before = own.published.manifest.rows
            going = self.kept[name].removed if rows is None else before - rows.get(name, 0)
            if going > self.job.max_removed * before:
                raise PrepError(
                    f"{going:,} of the {before:,} rows of {own.published.folder.uri} ({going / before:.0%}) would go, "
                    f"as when a mount is missing{': ' * bool(self.difference)}{self.difference}. Nothing was changed. "
                    "If that is meant, pass --max-removed 1."
                )

    def splits(self, scanned: Scan | None) -> list[Split]:
        """The data sets of the new version. One that has lost all its samples is not among them."""
        made = next(iter(self.earlier.values())).made
        if scanned and self.fresh is not None:
            results = {n: replace(r, samples=r.samples.filter(self.fresh[n])) for n, r in scanned.splits.items()}
            some = replace(scanned, reading=replace(scanned.reading, splits=results))
        else:
            some = scanned  # type: ignore[assignment]
        kernel = resolve_kernel(self.scanner, some, made)
        splits = [
            self._split(name, scanned, some, self._kernel_for(name, kernel, some))
            for name in dict.fromkeys([*self.earlier, *(some.splits if some else ())])
        ]
        return [own for own in splits if own.result or self.kept[own.name].rows or (scanned and scanned.survey)]

    def _kernel_for(self, name: str, kernel: Resolved[Any], scanned: Scan | None) -> Resolved[Any]:
        """Raises unless it makes the columns that the split has, or for a new split, that the others have."""
        made = self.earlier.get(name, next(iter(self.earlier.values()))).made
        if isinstance(kernel, PerSplit):
            roles = scanned.splits[name].roles if scanned and name in scanned.splits else None
            kernel = kernel.for_split(roles, made, final=True)
            made = made if name in self.earlier else kernel.columns()
        if kernel.columns() != made:
            raise PrepError(
                f"{self.output.root.uri} has the columns {', '.join(map(str, made))}, but this job now makes "
                f"{', '.join(map(str, kernel.columns()))}. Pass --overwrite to build it anew."
            )
        return kernel

    def _split(self, name: str, scanned: Scan | None, some: Scan | None, kernel: Resolved[Any]) -> Split:
        kept = self.kept.get(name, Kept())
        earlier = checksum(to_json([[r.shard.name for r in kept.whole], [(c.kept, c.rejects) for c in kept.cut]]))
        if scanned and some and name in some.splits:
            split = split_of(self.job, self.output, self.packed, some, name, kernel)
            parts = part_hashes(scanned.splits[name].samples, self.input.accepts)
            return replace(
                split, result=split.result if len(some.splits[name].samples) else None, parts=parts, earlier=earlier
            )
        own, source = self.earlier[name], (scanned or self.packed)
        assert source
        classes = own.classes and ((scanned and scanned.reading.classes) or own.classes)
        columns = with_classes(own.published.manifest.columns, classes)
        context = Context(
            self.input.folder, own.published.folder, self.output.root, kernel, source.source, columns, versions(), 0, 1
        )
        recipe = own.published.plan.recipe | {"layout": as_saved(self.input.layout)}
        inputs = self.packed.inputs if self.packed else self.input.stat()
        by_files = bool(scanned and scanned.survey)
        return Split(name, None, context, recipe, classes, inputs, by_files, None, by_files, earlier)


def plan_update(scanner: Scanner, input: Input) -> Update:
    """It reads no more than it must, and changes nothing that is published."""
    job, output = scanner.job, scanner.output
    published = output.own(job.splits)
    for own in published.values():
        check_recipe(own.folder, own.plan.recipe, job.recipe())
    job = replace(job, order=next(iter(published.values())).plan.recipe["order"])
    scanner, stated = replace(scanner, job=job), as_saved(input.layout)
    earlier = {name: Earlier.of(own) for name, own in published.items()}
    input, same_layout = saved_input(
        replace(input, natural=job.order == "source" and job.class_order == "natural"), earlier
    )
    check_arrivals(input, packed := Packed.of(input), next(iter(published.values())))
    update = Update(scanner, input, packed, earlier, {name: Kept(own.receipts) for name, own in earlier.items()})
    whole = is_complete(job, output) and not any(own.lost for own in earlier.values())
    plans = [own.plan for own in published.values()]
    if packed and whole and (glance := packed.glance(stated)) and all(plan.glance == glance for plan in plans):
        return update
    if packed and whole and same_layout and packed.stand_alone and len({plan.inputs for plan in plans}) == 1:
        return _by_file(update, scanner, packed)
    scanned = scanner.scan(input, packed, whole=True)
    check_new_flags(Layout(**plans[0].recipe["layout"]), Layout().adding(job), scanned.reading)
    return _by_sample(update, scanned, same_layout)


def is_complete(job: Job, output: Output) -> bool:
    """Whether every split that the job asks for, or that the output names, is published."""
    return bool(output.within) or set(job.splits or read_splits(output.root)) <= output.published.keys()


def _dirty(packed: Packed | None, difference: Difference) -> pa.Array:
    """The files that are new or changed, and those whose index or the like is."""
    dirty = pa.chunked_array([*difference.added.chunks, *difference.changed.chunks], _TEXT).combine_chunks()
    if packed is None or not packed.source.beside:
        return dirty
    stems = {posixpath.splitext(name)[0] for files in difference for name in files.to_pylist()}
    return pa.array([name for name in packed.inputs["file"].to_pylist() if posixpath.splitext(name)[0] in stems], _TEXT)


def _by_file(update: Update, scanner: Scanner, packed: Packed) -> Update:
    """Packed files that stand alone are kept, dropped or converted whole."""
    first = next(iter(update.earlier.values())).published
    difference = Difference.since(first.folder, first.plan, packed.inputs)
    dirty = _dirty(packed, difference)
    changed, removed = dirty.filter(pc.invert(pc.is_in(dirty, difference.added))), difference.removed.combine_chunks()
    kept = {name: sift_by_file(own.published, own.receipts, removed, changed) for name, own in update.earlier.items()}
    update = replace(update, kept=kept, difference=str(difference))
    packed = replace(packed, input=replace(packed.input, only=dirty))
    if not packed.chosen:
        return update
    if not update.job.dry_run:
        update.check_removals()
    return replace(update, packed=packed, scanned=scanner.scan(packed.input, packed))


def _by_sample(update: Update, scanned: Scan, same_layout: bool) -> Update:
    kept, fresh, differences = {}, {}, []
    for name, own in update.earlier.items():
        if name not in scanned.splits:
            rows = own.published.manifest.rows
            kept[name] = Kept(dropped=rows, removed=rows, intact=False)
    for name, result in scanned.splits.items():
        samples, fresh[name] = result.samples, np.ones(len(result.samples), bool)
        if not (earlier := update.earlier.get(name)):
            continue
        published, old_format = earlier.published, earlier.published.plan.format_version == 1
        inputs = result.inputs if old_format else inputs_of(result, update.packed, scanned.reading.layout)
        difference = Difference.since(published.folder, published.plan, inputs)
        differences.append(str(difference))
        unchanged = _unchanged(update.input, published, result, _dirty(update.packed, difference), difference)
        if update.input.accepts.fields:
            kept[name], fresh[name] = sift_by_key(published, earlier.receipts, samples, unchanged, bool(earlier.lost))
            continue
        joined = scanned.reading.layout.table or samples.parts is not None or samples.boxes is not None
        plain = same_layout and not (joined or result.packed)
        if not earlier.lost and (
            (old_format and not difference) or (plain and not (len(difference.removed) or len(difference.changed)))
        ):
            kept[name], fresh[name] = update.kept[name], ~unchanged
        else:
            unchanged &= not (result.paired and (difference or earlier.lost))  # Pairs are rows that lie side by side.
            kept[name], fresh[name] = sift_by_sample(published, earlier.receipts, samples, unchanged)
    difference_in_words = "; ".join(dict.fromkeys(filter(None, differences)))
    return replace(update, kept=kept, scanned=scanned, fresh=fresh, difference=difference_in_words)


def _unchanged(input: Input, published: Published, result: ScanResult, dirty: pa.Array, difference: Difference) -> Mask:
    """Which samples come from the same files as before, and from no others."""
    samples = result.samples
    unchanged: Mask = ~pc.is_in(samples.files.cast(_TEXT), dirty).to_numpy()
    if (hashes := part_hashes(samples, input.accepts)) is None:
        return unchanged
    if samples.parts is not None:
        touched = pc.is_in(parts_of(samples).files.cast(_TEXT), dirty)
        unchanged[pc.list_parent_indices(samples.parts).filter(touched).to_numpy()] = False
    with suppress(Missing):
        saved = np.frombuffer(published.folder.read(names.plan_part(published.plan.id, "parts", 0)), np.uint64)
        return unchanged & np.isin(hashes, saved)
    # Format 1 does not say which had them.
    return unchanged & (not (input.accepts.fields or len(difference.removed) + len(difference.changed)))
