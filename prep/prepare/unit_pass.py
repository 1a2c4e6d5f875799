"""The first pass over large packed input: converting its units, and settling the layout and the classes from them."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from prep.errors import PrepError
from prep.fields import LABEL, LabelSet
from prep.format.manifest import checksum
from prep.format.piece import Piece
from prep.kernels import gpus_of
from prep.prepare.commit.budget import Budget
from prep.prepare.execute.build import piece_receipt
from prep.prepare.execute.task import Needs, Phase
from prep.prepare.execute.units import Converting, ConvertUnit, Novel, Unit, unit_receipt
from prep.prepare.passes import whole_pieces
from prep.prepare.plan.merges import Pieces
from prep.prepare.plan.plan import fingerprint
from prep.prepare.plan.saved import schema_of, with_classes
from prep.prepare.plan.scan import Scan, Scanner, Split, as_saved
from prep.prepare.progress import Progress, say
from prep.prepare.work import claim, read_all
from prep.sources.advice import GO_ON
from prep.sources.arrange import untaken_in_words
from prep.sources.checks import Tally, label_findings
from prep.sources.choices import Finding
from prep.sources.classes import extended
from prep.sources.detect.folders import is_many
from prep.sources.layout import Check, Layout
from prep.storage.folder import Folder, sizes_in
from prep.words import counted, some

_MOST_NOVEL = 500
"""Files whose unusual samples the layout is chosen from again."""


@dataclass
class Share:
    """What the units hold of one split."""

    budget: Budget
    pieces: Pieces = field(default_factory=Pieces)
    samples: int = 0
    input_bytes: int = 0


@dataclass
class Converted:
    """The sum of the units' receipts. It does not depend on the order in which they came."""

    scanned: Scan
    work: Folder
    shares: dict[str, Share]
    odd: dict[int, Unit] = field(default_factory=dict)
    """By number, the units that have something to tell."""
    classes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Those that the excerpts lack, each with the unit that has it first, and its place there."""
    idle: set[str] = field(default_factory=set)
    notes: set[str] = field(default_factory=set)
    passed_members: int = 0

    def add(self, unit: Unit) -> None:
        shares = list(self.shares.values())
        for number, _, samples, size in unit.pieces:
            shares[number].samples += samples
            shares[number].input_bytes += size
        for at, name in enumerate(unit.classes):
            self.classes[name] = min(self.classes.get(name, (unit.number, at)), (unit.number, at))
        if unit.novel or unit.misfit or unit.has_tables or unit.findings or unit.untaken:
            self.odd[unit.number] = unit
        self.idle.intersection_update(unit.idle)
        self.notes.update(unit.notes)
        self.passed_members += unit.passed_members

    def add_piece(self, number: int, piece: Piece) -> int:
        """Gives how many samples it accounts for."""
        share = list(self.shares.values())[number]
        share.pieces.add(piece)
        return share.budget.add(piece.converted, piece.rejects)

    @property
    def units(self) -> list[Unit]:
        return [self.odd[number] for number in sorted(self.odd)]


def convert_units(scanner: Scanner, scanned: Scan, splits: Sequence[Split], wanted: Collection[str]) -> Converted:
    """Convert the units that are missing, for the `wanted` splits."""
    job, survey, first = scanner.job, scanned.survey, splits[0]
    assert survey
    input, layout = survey.packed.portable(), scanned.reading.layout
    if not input.schema:
        columns = {split.name: split.source_columns for split in splits}
        input = replace(input, schema=schema_of(columns, scanned.reading.classes, first.context.kernel.columns()))
    assert input.schema
    deciding = replace(layout, allow=[name for name in layout.allow if name == "unlabelled"])
    key = [first.context.versions, first.recipe | {"layout": as_saved(deciding)}, first.context.kernel.columns()]
    key += [input.schema.columns, input.schema.classes, input.classes, fingerprint(survey.packed.inputs), list(wanted)]
    work = scanner.work(key, survey.packed.chosen, bool(survey.novel))
    claim(work)
    # A task reports every finding, so that allowing one afterwards needs no work to be redone.
    input = replace(input, layout=deciding, settled=True, extent="unit")
    contexts = {split.name: replace(split.context, work=work) for split in splits if split.name in wanted}
    usual = max(contexts.values(), key=lambda context: context.samples)
    tasks, traits = survey.units(usual), None if survey.packed.input.settled else survey.traits
    expected = round(sum(task.samples for task in tasks))
    shares = {
        name: Share(Budget(2 * expected + 2000, False, job.max_rejects, c.output.uri)) for name, c in contexts.items()
    }
    converted = Converted(scanned, work, shares, idle=set(scanned.reading.idle))
    done, missing = _resume(converted, tasks)
    if not missing:
        return converted
    if len(missing) < len(tasks):
        say(f"Resuming: {len(tasks) - len(missing):,} of {len(tasks):,} units are already converted.")
    run, where = scanner.engine()
    say(f"Converting {counted(len(missing), 'unit')} of packed files {where}.")
    shared = Converting(input, list(contexts), list(contexts.values()), traits, job.seed, job.shard_rows)
    results = run(
        Phase(shared, missing, [Needs.of(usual)], usual.kernel.threaded and usual.worth_sharing, gpus_of(usual.kernel))
    )
    total = done + sum(round(task.samples) for task in missing)
    with closing(Progress(total, done)) as progress, closing(results):
        for result in results:
            if isinstance(result, Unit):
                converted.add(result)
                progress.expect(
                    sum(samples for _, _, samples, _ in result.pieces) - round(tasks[result.number].samples)
                )
            else:
                progress.add(converted.add_piece(*result))
                list(shares.values())[result[0]].budget.check()
    return converted


def _resume(converted: Converted, tasks: Sequence[ConvertUnit]) -> tuple[int, list[ConvertUnit]]:
    """Add the units that are done. Gives the count of their samples, and the other tasks."""
    work, present, done = converted.work, sizes_in(converted.work), set()
    pieces: dict[str, int] = {}
    for unit in read_all(work, present, [unit_receipt(task.number) for task in tasks], Unit):
        own = {name: number for number, name, *_ in unit.pieces}
        if all(name in present and piece_receipt(name) in present for name in own):
            converted.add(unit)
            done.add(unit.number)
            pieces |= own
    samples = sum(converted.add_piece(pieces.pop(own.name), own) for own in whole_pieces(work, present, list(pieces)))
    if pieces:
        work.delete(map(piece_receipt, pieces))
        raise PrepError(
            f"{work.uri}/{piece_receipt(min(pieces))} was damaged, and has been removed. Run the job again."
        )
    return samples, [task for task in tasks if task.number not in done]


def reconsider(scanner: Scanner, converted: Converted) -> Scan | None:
    """The reading to convert by instead, if the units have shown that the excerpts misled."""
    scanned, units = converted.scanned, converted.units
    assert scanned.survey
    packed, tables, misfit = scanned.survey.packed, any(u.has_tables for u in units), any(u.misfit for u in units)
    if (novel := _most_telling(units)) and not (tables or scanned.survey.novel):
        again = scanner.from_excerpts(replace(scanned.survey, novel=novel))
        if again and _outline(again) != _outline(scanned):
            say("Some files are unlike those that were looked at first, so all are converted again.")
            return again
        misfit = misfit or not again
    if not (tables or misfit):
        return None
    say("The layout can't be settled from a part of these files, so all of them are listed.")
    return scanner.scan(packed.input, packed, whole=True)


def _most_telling(units: Sequence[Unit]) -> list[Novel]:
    """Those of the units that failed come first, and then the first with each trait."""
    firsts: dict[str, Novel] = {}
    for novel in (novel for unit in units for novel in unit.novel):
        for trait in novel.traits:
            firsts.setdefault(trait, novel)
    failed = [
        novel
        for unit in sorted(units, key=lambda u: not u.misfit)
        if unit.misfit or unit.untaken
        for novel in unit.novel
    ]
    ordered = [
        *failed[: _MOST_NOVEL // 10],
        *(firsts[trait] for trait in sorted(firsts, key=lambda t: checksum(t.encode()))),
    ]
    return list({id(own): own for own in ordered}.values())[:_MOST_NOVEL]


def _outline(scanned: Scan) -> object:
    """All that converting by this reading depends on."""
    splits = {name: (with_classes(own.columns, None), own.fixed_classes) for name, own in scanned.splits.items()}
    classes = (scanned.reading.classes or []) if scanned.reading.layout.label_column else []
    numerals = any(map(str.isdecimal, classes)), "-1" in classes  # They decide what a cell with a number means.
    return scanned.reading.layout, splits, bool(scanned.reading.classes), numerals


def settle(converted: Converted, splits: Sequence[Split]) -> list[Split]:
    """The splits with the whole class list. Raises for what a check finds in the totals."""
    scanned = converted.scanned
    input, known = scanned.input, scanned.reading.classes or []
    found = sorted(converted.classes, key=converted.classes.__getitem__)
    numbered = not schema_of({s.name: s.source_columns for s in splits}, known or None, ()).classes
    order = None if numbered or any(result.fixed_classes for result in scanned.splits.values()) else input.class_order
    earlier = (input.schema and input.schema.classes) or []
    classes = input.classes or extended(earlier, [*known, *found], order) or None
    if (
        any(isinstance(c, LabelSet) for s in splits for c in s.source_columns)
        and len(classes or ()) > LabelSet.most_classes
    ):
        raise PrepError(
            f"A label set has {len(classes or ()):,} classes, where the limit is {LabelSet.most_classes:,}."
        )
    _check_totals(converted, classes, all(own.name != LABEL.name for own in splits[0].context.kernel.columns()))

    def settled(split: Split) -> Split:
        context = replace(split.context, work=converted.work, columns=with_classes(split.context.columns, classes))
        return replace(split, context=context, classes=split.classes and classes, classes_open=False)

    return list(map(settled, splits))


def _check_totals(converted: Converted, classes: list[str] | None, sources_labels: bool) -> None:
    scanned, units, number = converted.scanned, converted.units, {name: at for at, name in enumerate(classes or ())}
    results = {name: replace(result, classes=result.classes and classes) for name, result in scanned.splits.items()}
    tallies = {}
    for name, share in converted.shares.items() if sources_labels and not scanned.input.settled else ():
        if LABEL in results[name].columns and LABEL.name in results[name].samples.passthrough:
            named = any(piece.named for piece in share.pieces.by_name.values())
            present = sorted(number[label] if named else int(label) for label in share.pieces.labels)
            tallies[name] = Tally(share.samples, np.array(present, np.int64), True)
    firsts = {cast(Check, check): text for unit in reversed(units) for check, text in unit.findings}
    found = [Finding(check, text) for check, text in firsts.items()]
    found += label_findings(scanned.input, results, tallies)
    found += [Finding("unused-flags", text) for text in sorted(converted.idle) if not scanned.input.settled]
    for note in sorted(converted.notes - set(scanned.reading.choices.notes)):
        say(f"  {note}")
    if untaken := sum(unit.untaken for unit in units):
        keys = some((key for unit in units for key in unit.untaken_keys), untaken)
        total = untaken + sum(share.samples for share in converted.shares.values())
        if is_many(untaken, total):
            text = f"{untaken:,} of {total:,} samples would be passed over, since no pattern fits them: {keys}."
            found.append(Finding("passed-over", text))
        else:
            say(f"  {untaken_in_words(untaken, keys)}")
    if found := [finding for finding in found if finding.check not in scanned.input.layout.allow]:
        allow = Layout(allow=[*scanned.input.layout.allow, *dict.fromkeys(finding.check for finding in found)])
        options = [*(option.flags() for option in found[0].options), f"{allow.flags()}  # no work is redone"]
        raise PrepError(*(finding.text for finding in found), f"Nothing was published. {GO_ON}", *options)
