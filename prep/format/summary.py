"""A data set's main figures, in words."""

import math
from collections import Counter
from collections.abc import Sequence

from prep.fields import BOXES, Boxes, LabelSet, Mask
from prep.format import names
from prep.format.episode_rows import EpisodeRows
from prep.format.figures import psnr
from prep.format.manifest import Manifest
from prep.words import counted, printable, size_in_words, some

LEFT_OUT = {
    "unstorable": "not numbers or plain text",
    "changing": "text that changes at most steps, which is kept only if --fields names it",
    "unshared": "the first episodes do not all have it in one form",
}
"""Why a field of episodes has no column, by the word that the kernel's figures have for it."""


def summary(uri: str, manifest: Manifest) -> str:
    return printable(uri, *(f"  {name:<8} {text}" for name, text in summary_facts(manifest).items()))


def summary_facts(manifest: Manifest) -> dict[str, str]:
    rejected = sum(manifest.rejects.values())
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in Counter(manifest.rejects).most_common())
    others = f", with {counted(manifest.passed_over, 'other file')} passed over" if manifest.passed_over else ""
    facts = {
        "rows": f"{manifest.rows:,} in {counted(len(manifest.shards), 'shard')}"
        + f", from {counted(manifest.samples, 'sample')}"
        * bool(manifest.recipe.get("yields") or manifest.further_rows),
        "classes": _classes(manifest),
        **{column.name: _ids(manifest, column.name) for column in manifest.columns if isinstance(column, Mask)},
        "boxes": _boxes(manifest),
        "steps": _spread(_episode_steps(manifest), "a clip" if manifest.recipe["kind"] == "videos" else "an episode"),
        "points": _spread(manifest.counts("points").tolist(), "a shape"),
        "columns": ", ".join(map(str, manifest.columns)),
        "left out": _left_out(manifest),
        "in extra": _named(
            _fields(manifest, "in_extra/"), "the first clouds have no such arrays, so they have no columns"
        ),
        "rejects": f"{rejected:,}: {reasons} (listed in {names.REJECTS})" if rejected else "0",
        "repeats": _repeats(manifest),
        "layout": manifest.layout + others,
        "bytes": f"{size_in_words(manifest.input_bytes)} in, {size_in_words(manifest.bytes)} out "
        f"({manifest.bytes / max(1, manifest.input_bytes):.2f}x)",
    }
    if (decibels := psnr(manifest.figures)) is not None:
        sampled = manifest.figures["measured_images"]
        value = f"{decibels:.1f} dB" if decibels < math.inf else "no loss"
        facts["PSNR"] = f"{value}, on a sample of {sampled:,}"
    return {name: text for name, text in facts.items() if text}


def leak_in_words(splits: Sequence[str], samples: int) -> str:
    one, other = map(printable, splits)
    return f"Leak: {samples:,} of the samples in {one} can be found in {other} too. `prep report` names them."


def _classes(manifest: Manifest) -> str:
    first = [name[:40] for name in manifest.first_classes]
    more = ", ..." if manifest.num_classes > len(first) else ""
    names = f" ({', '.join(first)}{more})" if first else ""
    if not manifest.class_sizes:
        several = any(isinstance(column, LabelSet | Boxes) for column in manifest.columns)
        return f"{manifest.num_classes:,}{names}, any number of them for a row" * several
    fewest, median, most = manifest.class_sizes
    return f"{manifest.num_classes:,}{names}, with {fewest:,} to {most:,} rows (median {median:,})"


def _ids(manifest: Manifest, mask: str) -> str:
    """The kernel counts all ids past 255 as 256."""
    start, blurred = f"ids/{mask}/", manifest.figures.get(f"jpeg_masks/{mask}")
    ids = sorted(int(name.removeprefix(start)) for name in manifest.figures if name.startswith(start))
    shown = [str(own) if own < 256 else "more" for own in ids]
    listed = ", ".join(shown if len(ids) <= 12 else [*shown[:8], "...", *shown[-2:]])
    text = f"a sample has {counted(len(ids), 'id')}: {listed}" * bool(ids)
    return text + (f"; {blurred:,} came from JPEG files, whose blurred edges are ids too" if blurred else "")


def _boxes(manifest: Manifest) -> str:
    if not (counts := BOXES in manifest.columns and manifest.statistics.get(f"{BOXES.name}.shape")):
        return ""
    empty = manifest.figures.get("empty_boxes", 0)
    dropped = f"; readers drop the {empty:,} that cover no pixel" * bool(empty)
    total, fewest, most = (round(own) for own in (counts.mean[0] * counts.count, counts.min[0], counts.max[0]))
    return f"{total:,}, with {fewest:,} to {most:,} in an image{dropped}"


def _episode_steps(manifest: Manifest) -> list[int]:
    return EpisodeRows.of(manifest).lengths.tolist() if len(manifest.counts("steps")) else []


def _spread(counts: list[int], each: str) -> str:
    counts = sorted(counts)
    return (
        f"{sum(counts):,}, with {counts[0]:,} to {counts[-1]:,} in {each} (median {counts[len(counts) // 2]:,})"
        if counts
        else ""
    )


def _fields(manifest: Manifest, figure: str) -> set[str]:
    return {name.removeprefix(figure) for name in manifest.figures if name.startswith(figure)}


def _named(fields: set[str], why: str) -> str:
    return f"{some(sorted(fields), len(fields))}: {why}" if fields else ""


def _left_out(manifest: Manifest) -> str:
    """Episodes may give one field different reasons, of which the first is told."""
    parts, told = [], set[str]()
    for reason, why in LEFT_OUT.items():
        parts.append(_named(fields := _fields(manifest, f"left_out/{reason}/") - told, why))
        told |= fields
    return "; ".join(filter(None, parts))


def _repeats(manifest: Manifest) -> str:
    if not manifest.duplicates or manifest.paired:
        return ""
    conflicts = f"; {manifest.conflicts:,} of the originals under different labels" if manifest.conflicts else ""
    return f"exact copies of other rows: {manifest.duplicates:,}{conflicts}"
