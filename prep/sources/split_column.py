"""Parting a table's rows into splits by one of its columns."""

import unicodedata
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.detect.columns import doubt_splits, split_column
from prep.sources.input import Input
from prep.sources.layout import Layout
from prep.sources.source import ScanResult
from prep.sources.tables.table import no_column

MOST_SPLITS = 1000


def by_split_column(input: Input, splits: dict[str, ScanResult]) -> dict[str, ScanResult]:
    """Only for one data set. Values that differ only in letter case, Unicode form or a last full stop are one split."""
    if list(splits) != [""] or input.layout.splits == () or (input.settled and not input.layout.split_column):
        return splits
    result, asked = splits[""], input.layout.split_column
    header, cells = result.header, result.samples.cells
    if not (name := split_column(input, header, cells)):
        if asked and header.names:
            raise no_column(header.names, asked, header.place, "--split-column")
        doubt_splits(input, header, cells)
        return splits
    input.choices.use(split_column=header.flag_for(name))
    if pa.types.is_nested(cells[name].type):
        raise PrepError(f"The column {name} in {header.place} holds {cells[name].type}, and so names no splits.")
    values = cells[name].cast(pa.large_string()).fill_null("")
    if len(counted := values.value_counts()) > MOST_SPLITS:
        raise PrepError(f"The column {name} in {header.place} names over {MOST_SPLITS:,} splits. Choose another.")
    counts = Counter({own["values"]: own["counts"] for own in counted.to_pylist()})
    if empty := counts.pop("", 0):
        text = f"{empty:,} of the rows of {header.place} have nothing under {name}, and would be passed over."
        input.choices.find("passed-over", text, Layout(split_column=""))
    spellings: dict[str, list[str]] = {}
    for value, _ in counts.most_common():
        spellings.setdefault(_folded(value), []).append(value)
    known = {_folded(split): split for split in input.schema.columns} if input.schema else {}
    return {
        known.get(_folded(own[0]), own[0]): replace(
            result, samples=result.samples.filter(pc.is_in(values, pa.array(own, values.type)))
        )
        for own in sorted(spellings.values())
    }


def _folded(split: str) -> str:
    return unicodedata.normalize("NFKC", split).casefold().removesuffix(".")
