"""The output folder's life: checked, begun, surveyed, committed, cleared.

At every moment, a folder that holds any shard holds either all of them or the INCOMPLETE marker.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import Manifest, read_json, to_json
from prep.format.row_hashes import read_row_hashes
from prep.format.shard import Receipt
from prep.prepare.commit.totals import make_manifest
from prep.prepare.plan.plan import Plan
from prep.storage.folder import TEMPORARY, Folder, Span
from prep.words import some

_SIGNS = (names.PLAN, names.MANIFEST, names.INCOMPLETE, names.CHOOSE_A_SPLIT)


def check_ours(output: Folder) -> None:
    """Raise unless the folder is new, empty, or one that `prep` has written to."""
    others = [name for name in output.peek() if not names.is_clutter(name) and not TEMPORARY.fullmatch(name)]
    others = [name for name in others if name != names.STATE or len(output.listing(name))]
    if others and not any(map(output.stat, _SIGNS)):
        raise PrepError(
            f"The output {output.uri} holds other files, such as {min(others)}. Choose a new or empty folder."
        )


def sizes(output: Folder) -> dict[str, int]:
    """Every file's size. Raises if a reader would take someone else's file for part of the data set."""
    listing = output.listing()
    files = dict(zip(listing["file"].to_pylist(), listing["size"].to_pylist(), strict=True))
    if strays := [name for name in files if names.passes_for_data(name) and not names.is_ours(name)]:
        raise PrepError(
            f"{output.uri} holds {some(strays, len(strays))}, which prep did not write and readers would take for "
            "part of the data set. Move that away."
        )
    return files


def mark_incomplete(output: Folder) -> None:
    output.put(names.INCOMPLETE, b"This data set is unfinished. Run the job that writes it again: it resumes.\n")


def clear(output: Folder) -> None:
    """Remove what `prep` wrote, but for the marker.

    The plan outlasts the shards: were it gone first, a new plan with the same id could take them for its own.
    """
    ours = [name for name in sizes(output) if names.is_ours(name) and name != names.INCOMPLETE]
    mark_incomplete(output)
    output.delete([names.MANIFEST])
    lists = [name for name in ours if name.startswith(f"{names.STATE}/plan/")]
    output.delete(sorted(set(ours) - {names.PLAN, *lists}))
    output.delete([names.PLAN])
    output.delete(lists)


def read_receipts(output: Folder, plan: Plan, present: dict[str, int]) -> dict[str, Receipt]:
    """By shard. A receipt that can't be read is as good as none."""
    files = [name for shard in plan.shards if (name := names.receipt(shard.name)) in present]
    receipts = {}
    for _, data in output.read_spans([Span(name, 0, present[name]) for name in files]):
        with suppress(msgspec.DecodeError):
            receipt = msgspec.json.decode(data, type=Receipt)
            receipts[receipt.shard.name] = receipt
    return receipts


def survey(output: Folder, plan: Plan) -> tuple[dict[str, Receipt], bool]:
    """Receipts of the shards that are whole, and whether the data set is published just as it should be.

    If it is not, it is marked incomplete, and what remains of the other shards is removed.
    """
    present = sizes(output)
    receipts, stale = {}, []
    for name, receipt in read_receipts(output, plan, present).items():
        if present.get(name) != receipt.shard.size:
            stale += [file for file in (name, names.receipt(name)) if file in present]
        elif present.get(names.index(name)) == names.index_bytes(receipt.shard.rows, len(plan.columns)):
            receipts[name] = receipt
    published = (
        len(receipts) == len(plan.shards)
        and {names.MANIFEST, names.CLASSES, names.REJECTS} <= present.keys()
        and names.INCOMPLETE not in present
        and all(names.plan_of(name) in (None, plan.id) for name in present)
    )
    if not published:
        mark_incomplete(output)
        output.delete(stale)
    return receipts, published


def commit(
    output: Folder,
    plan: Plan,
    receipts: Sequence[Receipt],
    classes: list[str] | None,
    num_classes: int,
    passed_over: int,
) -> Manifest:
    """Check the books, write the manifest, and only then lift the marker. Repeating any part is harmless."""
    if read_json(output, names.PLAN, Plan) != plan:
        raise PrepError(f"Another job overwrote {output.uri} while this one ran. Give each job its own output.")
    present = sizes(output)
    for planned, receipt in zip(plan.shards, receipts, strict=True):
        if present.get(planned.name) != receipt.shard.size:
            raise PrepError(f"{output.uri}/{planned.name} was built, but is now missing or changed. Run the job again.")
        assert planned.samples == receipt.shard.rows + len(receipt.account.rejects), planned.name
    output.delete(name for name in present if TEMPORARY.fullmatch(name) or names.plan_of(name) not in (None, plan.id))
    hashes = read_row_hashes(output, [receipt.shard for receipt in receipts], len(plan.columns))
    manifest = make_manifest(plan, receipts, hashes, classes, num_classes, passed_over)
    rejects = [reject for receipt in receipts for reject in receipt.account.rejects]
    output.put(names.CLASSES, to_json(classes))
    output.put(names.REJECTS, b"".join(to_json(reject) + b"\n" for reject in rejects))
    output.put(names.MANIFEST, to_json(manifest))
    output.delete([names.INCOMPLETE])
    return manifest
