"""Applying patterns, and keeping what their names in braces took from the paths."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from prep.errors import PrepError
from prep.fields import LABEL
from prep.sources.detect.columns import label_columns
from prep.sources.input import Input
from prep.sources.labels import Labels, with_label
from prep.sources.layout import Layout, Unclear
from prep.sources.pattern import Matches, Paths, Values, is_loose, match
from prep.sources.schema import NotSeen
from prep.sources.source import ScanResult


def matched(input: Input, patterns: Sequence[str], paths: Paths) -> Matches:
    """Raises `Unclear` if a name in braces could take more or less, and the layout does not say which."""
    layout = input.layout
    found = match(patterns, paths, input.root_folders, layout.match == "longest")
    if not found.matched.any() and not input.settled:
        raise NotSeen(f"No path in {input.uri} fits {' or '.join(patterns)}. They are like {paths.shown(0)}.")
    input.choices.use(pattern=patterns)
    for pattern in found.unused if layout.pattern else ():
        input.choices.find("unused-flags", f"The pattern {pattern} takes no sample.")
    if layout.match:
        input.choices.use(match=layout.match)
    elif is_loose(patterns) and (longest := match(patterns, paths, input.root_folders, True)) != found:
        name = next((n for n, own in found.values.items() if not own.same_as(longest.values[n])), LABEL.name)
        if not _only_numbers_differ(found.values[name], longest.values[name]):
            raise Unclear(
                f"In {' '.join(patterns)}, {{{name}}} may take more or less of a path.",
                options=[Layout(match="longest"), Layout(match="shortest")],
            )
    return found


def _only_numbers_differ(short: Values, long: Values) -> bool:
    """Whether the longer reading only ever runs on into a number, as from cat to cat_01 in cat_01_left.jpg."""
    rows = np.flatnonzero(short.codes >= 0)
    rows = rows[:: len(rows) // 2000 + 1].tolist()
    rests = (long.distinct[long.codes[row]][len(short.distinct[short.codes[row]]) + 1 :] for row in rows)
    return all(not rest or any(map(str.isdigit, rest[:2])) for rest in rests)


def with_captures(input: Input, result: ScanResult, values: Mapping[str, Values]) -> ScanResult:
    """`{label}` names the class, and other names become columns. `values` has a row for each sample."""
    cells, header = dict(result.samples.cells), result.header
    for name, own in values.items():
        if name != LABEL.name and own.distinct:
            if name in cells:
                raise PrepError(f"The pattern has {{{name}}}, and {header.place} has that column too. Rename one.")
            cells[name] = own.text()
            header = replace(header, names=(*header.names, name), untyped=header.untyped | {name})
    result = replace(result, samples=replace(result.samples, cells=cells), header=header)
    if not (label := values.get(LABEL.name)) or not label.distinct:
        return result
    if input.layout.label_column and label_columns(input, header, cells):
        raise PrepError("Both --label-column and {label} in the pattern give the label. Give {label} another name.")
    classes = [unicodedata.normalize("NFC", name) for name in label.distinct]
    numbers = pa.array(label.codes, mask=label.codes < 0 if label.codes.min() < 0 else None)
    return with_label(input, result, Labels(pa.chunked_array([numbers]), classes))
