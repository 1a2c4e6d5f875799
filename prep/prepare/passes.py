"""The two passes over samples that the driver has listed: converting batches, and merging pieces into shards."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from prep.fields import FIRST_STEP
from prep.format import names
from prep.format.piece import Piece
from prep.format.shard import Receipt, samples_in
from prep.kernels import gpus_of
from prep.kernels.stored_episodes import StoredEpisodes
from prep.kernels.user.resolved import UserKernel
from prep.prepare.execute.build import Batch, piece_receipt
from prep.prepare.execute.merge import Merge, Merging, Rewrite
from prep.prepare.execute.schedule import batch_tasks
from prep.prepare.execute.task import Needs, Phase, StartEngine, Task
from prep.prepare.plan.assign_shards import ENOUGH_SHARDS, batch_rows, cut_batches, samples_for_user_code
from prep.prepare.plan.merges import plan_joins, plan_merges, share_of_figures
from prep.prepare.plan.scan import Split
from prep.prepare.plan.sift import Kept
from prep.prepare.progress import Progress, say
from prep.prepare.target import Target, note_shard_count, save_examples
from prep.prepare.work import Lists, read_all
from prep.sources.parts import parts_of
from prep.sources.ranges import REQUEST_BYTES
from prep.sources.samples import Samples
from prep.sources.source import ScanResult
from prep.storage.folder import Folder, sizes_in
from prep.words import counted


def count_requests(samples: Samples) -> int:
    """About how many GETs reading these samples takes, if packed ones are neighbours."""
    if samples.parts is not None:
        return len(parts_of(samples))
    if samples.members is None:
        return len(samples)
    return len(samples.files.unique()) + int(pc.sum(samples.sizes).as_py()) // REQUEST_BYTES


def rows_in_a_batch(split: Split, result: ScanResult) -> tuple[int, bool]:
    """How many samples, and whether batches become pieces. Those of mixed, packed input do, if there are several."""
    asked, kernel = split.recipe["shard_rows"], split.context.kernel
    if isinstance(kernel, UserKernel) and (kernel.needs_merging or not asked):
        usual = batch_rows(result, kernel, asked)
        rows = min(usual, samples_for_user_code(len(result.samples), kernel.calls))
        if kernel.needs_merging or rows < usual:
            return rows, True
    if isinstance(kernel, StoredEpisodes) and kernel.streamed:  # A few small videos may be much work.
        return min(batch_rows(result, kernel, asked), -(-len(result.samples) // ENOUGH_SHARDS)), True
    if result.packed and split.recipe["order"] == "mixed":
        rows = batch_rows(result, kernel, asked)
        return rows, rows < len(result.samples)
    return asked or batch_rows(result, kernel), False


def plan_batches(target: Target, split: Split) -> list[Batch]:
    """Cut the split's samples into batches, and store their lists where tasks find them."""
    if not (result := split.result):
        return []
    (rows, as_pieces), lists, batches = rows_in_a_batch(split, result), Lists(target.context.work, "samples"), []
    seed = split.recipe["seed"] if split.recipe["order"] == "mixed" else None
    for number, (samples, block) in enumerate(cut_batches(result, rows, seed)):
        if not number:
            save_examples(target, samples)
        name, size = f"piece-{number:06}.bin" if as_pieces else target.new_shard(), int(pc.sum(samples.sizes).as_py())
        batches.append(Batch(name, len(samples), size, count_requests(samples), block, lists.add(samples)))
        target.samples, target.input_bytes = target.samples + len(samples), target.input_bytes + size
    lists.flush()
    note_shard_count(target)
    return batches


def whole_pieces(work: Folder, present: Mapping[str, int], pieces: Sequence[str]) -> Iterator[Piece]:
    """The receipts of those that are there."""
    receipts = read_all(work, present, [piece_receipt(name) for name in pieces if name in present], Piece)
    return (piece for piece in receipts if all(name in present for name in piece.files))


def convert_batches(targets: Sequence[Target], batches: Sequence[list[Batch]], engine: StartEngine) -> int:
    """Build those that are missing. Gives how many of them were shards."""
    tasks: list[Task] = []
    missing: list[Batch] = []
    for number, (target, own) in enumerate(zip(targets, batches, strict=True)):
        work = target.context.work
        for piece in whole_pieces(work, sizes_in(work), [batch.name for batch in own]):
            _add(target, piece)
        for receipt in filter(None, (target.built.get(batch.name) for batch in own)):
            _add(target, receipt)
        target.budget.check()
        left = [batch for batch in own if batch.name not in target.built and batch.name not in target.pieces.by_name]
        tasks, missing = [*tasks, *batch_tasks(number, target.context, left)], missing + left
    if not missing:
        return 0
    shards, count = sum(bool(names.shard_of(batch.name)) for batch in missing), sum(map(len, batches))
    noun = "shard" if shards == len(missing) else "piece"
    if len(missing) < count:
        say(f"Resuming: {count - len(missing):,} of {count:,} {noun}s are already there.")
    run, where = engine()
    say(f"Building {counted(len(missing), noun)} {where}.")
    contexts, total = [target.context for target in targets], sum(batch.samples for own in batches for batch in own)
    busy = [contexts[number] for number, own in enumerate(batches) if own]
    threaded = all(context.kernel.threaded and context.worth_sharing for context in busy)
    results = run(Phase(contexts, tasks, list(map(Needs.of, busy)), threaded, gpus_of(busy[0].kernel)))
    with closing(Progress(total, total - sum(batch.samples for batch in missing))) as progress, closing(results):
        for number, receipt in results:
            progress.add(_add(targets[number], receipt))
            targets[number].budget.check()
    return shards


def _add(target: Target, receipt: Receipt | Piece) -> int:
    """Gives how many samples it accounts for."""
    if isinstance(receipt, Piece):
        target.pieces.add(receipt)
        return target.budget.add(receipt.converted, receipt.rejects)
    target.built[receipt.shard.name] = receipt
    return target.budget.add(receipt.converted, receipt.account.rejects)


def keep_rows(target: Target, kept: Kept) -> None:
    """Take over what stays of the earlier version. New shards come after that."""
    target.built |= {receipt.shard.name: receipt for receipt in kept.whole}
    target.shards += [receipt.shard.name for receipt in kept.whole]
    target.shards += [_renamed(target, cut.receipt) for cut in kept.cut]
    target.next_shard = 1 + max(map(names.shard_number, target.shards), default=-1)
    target.samples += kept.converted + samples_in(kept.rejects)


def _renamed(target: Target, receipt: Receipt) -> str:
    return names.shard(target.plan.id, names.shard_number(receipt.shard.name))


def merge_tasks(number: int, target: Target, kept: Kept) -> Iterator[Merge | Rewrite]:
    remote, pieces = target.context.output.remote, target.pieces
    for cut in kept.cut:
        shard, figures = cut.receipt.shard, cut.receipt.account.figures
        figures = share_of_figures(figures, 0, cut.rows, shard.rows)
        name = _renamed(target, cut.receipt)
        yield Rewrite(number, name, shard.name, shard.size, shard.checksum, cut.kept, cut.rejects, figures, remote)
    recipe, rows, start = target.plan.recipe, pieces.rows, 0
    mixed, named = recipe["order"] == "mixed", any(piece.named for piece in pieces.by_name.values())
    if FIRST_STEP in target.context.columns and any(piece.further_rows for piece in pieces.by_name.values()):
        mixed = False  # An episode's rows stay together.
    merges = (
        plan_merges(pieces, recipe["shard_rows"], recipe["seed"]) if mixed else plan_joins(pieces, recipe["shard_rows"])
    )
    for group, slices in merges:
        figures = share_of_figures(pieces.figures, start, start := start + int(slices["rows"].sum()), rows)
        yield Merge(number, target.new_shard(), group, slices, named, mixed, figures, remote * len(slices))


def merge(targets: Sequence[Target], kept: Sequence[Kept], engine: StartEngine) -> int:
    """Build the missing shards that are made by copying, and give their count."""
    planned = [
        task for number, pair in enumerate(zip(targets, kept, strict=True)) for task in merge_tasks(number, *pair)
    ]
    for number in {task.context for task in planned}:
        note_shard_count(targets[number])
    if not (tasks := [task for task in planned if task.name not in targets[task.context].built]):
        return 0
    if len(tasks) < len(planned):
        say(f"Resuming: {len(planned) - len(tasks):,} of {len(planned):,} shards are already there.")
    run, where = engine()
    say(f"Copying rows into {counted(len(tasks), 'shard')} {where}.")
    named = next((targets[task.context].classes for task in tasks if isinstance(task, Merge) and task.named), None)
    contexts = [target.context for target in targets]
    shared = Merging(contexts, named and pa.array(named, pa.string()), targets[0].plan.recipe["seed"])
    needs = [replace(Needs.of(context), input=None) for context in contexts]
    results = run(Phase(shared, tasks, needs, all(context.kernel.threaded for context in contexts)))
    with closing(Progress(len(tasks), 0, "shards")) as progress, closing(results):
        for number, receipt in results:
            targets[number].built[receipt.shard.name] = receipt
            progress.add(1)
    return len(tasks)
