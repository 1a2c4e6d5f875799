"""A data set's main figures, in words."""

import math
from collections import Counter

from prep.format import names
from prep.format.columns import Column
from prep.format.manifest import Manifest


def size_in_words(size: float) -> str:
    power = min(4, int(math.log10(size) // 3)) if size >= 1 else 0
    return f"{size / 1000**power:.{min(power, 1)}f} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def psnr(figures: dict[str, int]) -> float | None:
    """Of the stored JPEGs against the exact pixels, in decibels. None where nothing was compared."""
    if not figures.get("compared_values"):
        return None
    error = figures["squared_error"] / figures["compared_values"]
    return 10 * math.log10(255**2 / error) if error else math.inf


def column_in_words(column: Column) -> str:
    if not column.shape:
        return f"{column.name} ({column.dtype or column.encoding})"
    shape = "x".join(str(side) if side >= 0 else "N" for side in column.shape)
    return f"{column.name} ({column.encoding}, {column.dtype} {shape})"


def summary(uri: str, manifest: Manifest) -> str:
    rejected = sum(manifest.rejects.values())
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in Counter(manifest.rejects).most_common())
    facts = {
        "rows": f"{manifest.rows:,} in {len(manifest.shards):,} shard{'s' * (len(manifest.shards) != 1)}",
        "classes": f"{manifest.num_classes:,}" if manifest.num_classes else "",
        "columns": ", ".join(map(column_in_words, manifest.columns)),
        "rejects": f"{rejected:,}: {reasons} (listed in {names.REJECTS})" if rejected else "0",
        "layout": manifest.layout
        + (f", with {manifest.passed_over:,} other files passed over" * bool(manifest.passed_over)),
        "bytes": f"{size_in_words(manifest.input_bytes)} in, {size_in_words(manifest.bytes)} out "
        f"({manifest.bytes / max(1, manifest.input_bytes):.2f}x)",
    }
    if (decibels := psnr(manifest.figures)) is not None:
        sampled = manifest.figures["compared_values"] // manifest.columns[0].decoded_bytes
        value = f"{decibels:.1f} dB" if decibels < math.inf else "no loss"
        facts["PSNR"] = f"{value}, on a sample of {sampled:,}"
    return "\n".join([uri, *(f"  {name:<8} {text}" for name, text in facts.items() if text)])
