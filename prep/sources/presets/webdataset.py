"""WebDataset's habits: several images for one sample, and labels inside its JSON."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.formats.members import key_of
from prep.sources.input import Input
from prep.sources.layout import Layout
from prep.sources.pattern import escape
from prep.sources.samples import Samples
from prep.sources.tables.json_rows import as_table
from prep.sources.tables.table import columns_named, no_column

_LOOKED_AT = 2000


def one_image_each(input: Input, samples: Samples) -> Samples:
    """Where `0.jpg` has sidecars, `0.seg.png` belongs to it and is left out. Images of equal rank are a finding."""
    assert samples.members is not None
    if input.settled:
        return samples
    first = samples.slice(0, _LOOKED_AT)
    by_key = defaultdict(set)
    for file, name in zip(first.files.to_pylist(), samples.members[:_LOOKED_AT].to_pylist(), strict=True):
        by_key[file, key_of(name)].add(name[len(key_of(name)) :])
    whole = list(by_key.values())[: -1 if len(samples) > _LOOKED_AT else None]
    ends = sorted(set().union(*whole))
    grouped = sum(len(own) > 1 for own in whole)
    if input.layout.pattern or not grouped or len(ends) > 8:
        return samples
    if not samples.cells and (grouped < max(2, len(whole)) or any(own != whole[0] for own in whole)):
        return samples
    extra = [end for end in ends if end.count(".") > 1]
    if samples.cells and extra and all(len(own - set(extra)) == 1 for own in whole):
        input.choices.note(f"Passed over the images named *{', *'.join(extra)}, which belong to another image each.")
        input.choices.use(exclude=input.layout.adding(Layout(exclude=[f"*{escape(end)}" for end in extra])).exclude)
        for end in extra:
            samples = samples.filter(pc.invert(pc.ends_with(samples.members, end)))
        return samples
    left = [end for end in ends if not input.excludes(pa.chunked_array([[f"x{end}"]], pa.large_string()))[0]]
    if len(left) > 1:
        options = [Layout(exclude=[f"*{escape(other)}" for other in left if other != end]) for end in left]
        text = f"Each sample has several images, named *{' and *'.join(left)}, and each would be a row of its own."
        input.choices.find("several-images", text, *options)
    return samples


def with_json_fields(input: Input, samples: Samples) -> Samples:
    """With a cell for each field of the samples' JSON that the layout names as a column."""
    layout, cells = input.layout, dict(samples.cells)
    asked = {"--label-column": layout.label_column or (), "--split-column": filter(None, [layout.split_column])}
    lacking = [(flag, name) for flag, names in asked.items() for name in names if not columns_named(list(cells), name)]
    if "json" not in cells or not lacking or layout.table:
        return samples
    documents = []
    for key, text in zip(samples.keys.to_pylist(), cells["json"].to_pylist(), strict=True):
        document = None
        with suppress(ValueError, RecursionError):
            document = json.loads(text or "{}")
        if not isinstance(document, dict):
            raise PrepError(f"The JSON beside {key} in {input.uri} is not one object. Correct it.")
        documents.append({own: document[own] for _, name in lacking for own in columns_named(list(document), name)})
        if len(documents) == 1:
            first = list(document)
    fields = as_table(documents)
    for flag, name in lacking:
        if not columns_named(fields.column_names, name):
            raise no_column([*cells, *first], name, input.uri, flag)
    return replace(samples, cells=cells | {name: fields[name] for name in fields.column_names})
