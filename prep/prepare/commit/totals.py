"""Adding up the shards' receipts into the manifest. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from prep.format.manifest import FORMAT_VERSION, Manifest, data_set_id
from prep.format.row_hashes import RowHashes, class_sizes, find_duplicates
from prep.format.shard import Receipt
from prep.ops.statistics import merge
from prep.prepare.plan.plan import Plan


def make_manifest(
    plan: Plan,
    receipts: Sequence[Receipt],
    hashes: RowHashes,
    classes: list[str] | None,
    num_classes: int,
    passed_over: int,
) -> Manifest:
    rejects = [reject for receipt in receipts for reject in receipt.account.rejects]
    shards = [receipt.shard for receipt in receipts]
    figures: Counter[str] = Counter()
    measured = defaultdict(list)
    for receipt in receipts:
        figures.update(receipt.account.figures)
        for name, statistics in receipt.account.statistics.items():
            measured[name].append(statistics)
    duplicates, per_class = find_duplicates(hashes), sorted(class_sizes(hashes)[1].tolist())
    return Manifest(
        format_version=FORMAT_VERSION,
        id=data_set_id(plan.columns, [shard.checksum for shard in shards]),
        recipe=plan.recipe,
        layout=plan.layout,
        versions=plan.versions,
        columns=plan.columns,
        samples=plan.samples,
        rows=sum(shard.rows for shard in shards),
        rejects=dict(Counter(reject.reason for reject in rejects)),
        passed_over=passed_over,
        num_classes=num_classes,
        first_classes=(classes or [])[:4],
        input_bytes=sum(shard.input_bytes for shard in plan.shards),
        figures=dict(figures),
        statistics={name: merge(each) for name, each in measured.items()},
        duplicates=duplicates.extra_rows,
        conflicts=int(duplicates.conflicting.sum()),
        class_sizes=(per_class[0], per_class[len(per_class) // 2], per_class[-1]) if per_class else None,
        shards=shards,
    )
