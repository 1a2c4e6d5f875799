"""A data set's figures, or those of its unfinished job."""

import os
import re
from dataclasses import replace

import msgspec

from prep.format import names
from prep.format.figures import image_figures, psnr
from prep.format.manifest import JsonObject, own_file, read_splits, to_json
from prep.format.summary import leak_in_words, summary
from prep.format.versions import find_newest, kept_versions, open_version
from prep.storage import FIRST_CONTACT, open_folder
from prep.storage.folder import Folder, sizes_in
from prep.words import counted, printable

_QUICK_ROWS = 2_000_000
"""Past this, finding leaks between splits takes seconds, and is left to --json and the report."""


def inspect(output: str | os.PathLike[str]) -> JsonObject:
    """All the figures of a data set or a folder of splits, as plain values. `prep inspect --json` prints the same."""
    return describe(open_folder(os.fspath(output), FIRST_CONTACT), in_full=True)[0]


def describe(folder: Folder, in_full: bool) -> tuple[JsonObject, str]:
    """The figures, and the main ones in words. Only those `in_full` need every row's hash."""
    if splits := read_splits(folder):
        parts = {split: describe(open_folder(f"{folder.uri}/{split}", FIRST_CONTACT), in_full) for split in splits}
        each = [facts for facts, _ in parts.values()]
        whole = {
            "complete": all(facts["complete"] for facts in each),
            **{name: sum(facts[name] for facts in each) for name in ("rows", "rejected", "bytes")},
            "num_classes": max(facts["num_classes"] for facts in each),
            "splits": dict(zip(splits, each, strict=True)),
        }
        text = "\n".join(text for _, text in parts.values())
        if whole["complete"] and (in_full or whole["rows"] <= _QUICK_ROWS):
            from prep.tools import findings

            sets = {split: findings.opened(f"{folder.uri}/{split}") for split in splits}
            whole["leaks"] = findings.leaks(sets, None if in_full else 0)
            text += "".join(f"\n{leak_in_words(leak['splits'], leak['samples'])}" for leak in whole["leaks"])
        return whole, text
    if not (found := find_newest(folder)) and (folder.stat(names.INCOMPLETE) or sizes_in(folder, names.WORK)):
        return _unfinished(folder)
    manifest, version = found or open_version(folder)
    kept = [
        {"version": n, "made_by": kind, "rows": own.rows, "id": own.id}
        for n, (kind, own) in kept_versions(folder).items()
    ]
    decibels = psnr(manifest.figures)
    facts = {
        "complete": True,
        "rejected": sum(manifest.rejects.values()),
        "bytes": manifest.bytes,
        **msgspec.json.decode(to_json(replace(manifest, shards=[]))),
        "shards": len(manifest.shards),
        "version": version,
        "kept_versions": kept,
        "psnr": decibels if decibels != float("inf") else None,
    }
    images = image_figures(facts.pop("figures"))
    if in_full:
        from prep.tools import findings

        data, hashes = findings.opened(folder.uri)
        facts["images"] = msgspec.json.decode(to_json(images))
        facts["rows_by_class"] = findings.rows_by_class(data, hashes)
        facts["duplicate_sets"] = findings.duplicate_sets(data, hashes)
        facts["rejects_by_reason"] = facts.pop("rejects")
        facts["rejects"] = msgspec.json.Decoder().decode_lines(folder.read(own_file(folder, manifest, names.REJECTS)))
    recipe = ", ".join(f"{name}={value}" for name, value in manifest.recipe.items() if value is not None)
    lines = [summary(folder.uri, manifest)]
    if images:
        formats = ", ".join(f"{count:,} {form}" for form, count in list(images.formats.items())[:5])
        lines.append(f"  sources  {formats}; {images.rotated:,} rotated, {images.converted:,} converted")
        lines.append(f"  pixels   mean {images.mean}, std {images.std}, on a sample of {images.measured:,}")
    listed = "; ".join("{version} ({made_by}, {rows:,} rows)".format(**own) for own in kept)
    lines += [printable(f"  recipe   {recipe}"), f"  versions {listed}"]
    if any(map(folder.stat, names.MARKERS)):
        lines.append("  A job has not finished moving this version's shards. If it has stopped, run it again.")
    return facts, "\n".join(lines)


def _unfinished(folder: Folder) -> tuple[JsonObject, str]:
    from prep.prepare.commit.output import receipts_of
    from prep.prepare.commit.swap import top_plan
    from prep.prepare.work import read_one

    present, plan = sizes_in(folder), top_plan(folder)
    receipts = list(receipts_of(folder, plan, present))
    planned = read_one(folder, names.plan_part(plan, "shards", 0), int) if plan else None
    pieces = sum(bool(re.search(r"/piece-[^/]*\.json$", name)) for name in present)
    rejects = [reject for receipt in receipts for reject in receipt.account.rejects]
    facts = {
        "complete": False,
        "rows": sum(receipt.shard.rows for receipt in receipts),
        "rejected": len(rejects),
        "num_classes": max((receipt.account.num_classes for receipt in receipts), default=0),
        "bytes": sum(receipt.shard.size for receipt in receipts),
        "shards": len(receipts),
        "planned_shards": planned,
        "rejects": msgspec.to_builtins(rejects),
    }
    state = f"{len(receipts):,}{f' of {planned:,}' if planned else ''} shards are built"
    state = f"{counted(pieces, 'piece')} of converted rows and {state}" if pieces else state
    return facts, printable(
        f"{folder.uri} is unfinished: {state}, with {facts['rows']:,} rows and {len(rejects):,} rejects. "
        "If its job has stopped, run that again to resume."
    )
