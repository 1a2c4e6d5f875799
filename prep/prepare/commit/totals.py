"""Adding up the shards' receipts into the manifest. No I/O."""

from collections import Counter, defaultdict

from prep.format.manifest import FORMAT_VERSION, Manifest, data_set_id
from prep.format.shard import samples_in
from prep.ops.statistics import merge
from prep.prepare.execute.count import Counts
from prep.prepare.target import Target


def make_manifest(target: Target, counts: Counts, num_classes: int, passed_over: int) -> Manifest:
    plan, name, receipts = target.plan, target.name, target.receipts
    rejects = [reject for receipt in receipts for reject in receipt.account.rejects]
    shards = [receipt.shard for receipt in receipts]
    figures: Counter[str] = Counter()
    measured = defaultdict(list)
    for receipt in receipts:
        figures.update(receipt.account.figures)
        for field, statistics in receipt.account.statistics.items():
            measured[field].append(statistics)
    rows, per_class = sum(shard.rows for shard in shards), sorted(counts.classes[name][1].tolist())
    further, reasons = sum(receipt.account.further_rows for receipt in receipts), Counter[str]()
    for reject in rejects:
        reasons[reject.reason] += reject.samples
    return Manifest(
        format_version=FORMAT_VERSION,
        id=data_set_id(plan.columns, [shard.checksum for shard in shards]),
        recipe=plan.recipe,
        layout=plan.layout,
        versions=plan.versions,
        columns=plan.columns,
        samples=rows - further + samples_in(rejects),
        further_rows=further,
        rows=rows,
        rejects=dict(reasons),
        passed_over=passed_over,
        num_classes=num_classes,
        first_classes=(target.classes or [])[:4],
        input_bytes=target.input_bytes,
        figures=dict(figures),
        statistics={field: merge(each) for field, each in measured.items()},
        duplicates=counts.duplicates[name],
        conflicts=counts.conflicts[name],
        class_sizes=(per_class[0], per_class[len(per_class) // 2], per_class[-1]) if per_class else None,
        shards=shards,
        plan=plan.id,
        split=name,
    )
