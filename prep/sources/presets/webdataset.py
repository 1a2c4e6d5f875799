"""WebDataset's habits: several images for one sample, and labels inside its JSON."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from prep.errors import PrepError
from prep.sources.detect.masks import MASK_STEM, any_of
from prep.sources.formats.members import key_of
from prep.sources.input import Input
from prep.sources.layout import Layout
from prep.sources.pattern import escape
from prep.sources.samples import Samples
from prep.sources.tables.json_rows import as_table
from prep.sources.tables.table import columns_named, no_column

_LOOKED_AT = 2000


def propose_fields(input: Input, samples: Samples) -> Layout | None:
    """Where `0.seg.png` belongs to `0.jpg`, or `0.left.png` to `0.right.png`. Ends without names are a finding."""
    assert samples.members is not None
    first = samples.slice(0, _LOOKED_AT)
    by_key = defaultdict(set)
    for file, name in zip(first.files.to_pylist(), samples.members[:_LOOKED_AT].to_pylist(), strict=True):
        by_key[file, key_of(name)].add(name[len(key_of(name)) :])
    whole = list(by_key.values())[: -1 if len(samples) > _LOOKED_AT else None]
    ends = sorted(set().union(*whole))
    grouped = sum(len(own) > 1 for own in whole)
    if input.layout.pattern or not grouped or len(ends) > 8:
        return None
    if not samples.cells and (grouped < max(2, len(whole)) or any(own != whole[0] for own in whole)):
        return None
    globs = {end: f"*{escape(end)}" for end in ends}
    plain, masks = (
        [end for end in ends if end.count(".") == 1],
        [end for end in ends if MASK_STEM.fullmatch("x" + end.rpartition(".")[0])],
    )
    images = [end for end in ends if end not in (*plain, *masks)]
    one_each = all(len(own.intersection(plain)) == bool(plain) for own in whole)
    named = all(end.split(".")[1][:1].isalpha() for end in images)
    if (
        one_each
        and named
        and (plain or images)
        and "several-images" not in input.layout.allow
        and input.layout.images is None
    ):
        firsts = [f"*.{any_of([end[1:] for end in plain])}"] if plain else []
        every = [*(f"image={own}" for own in firsts), *map(globs.get, images)]
        return Layout(images=every if len(every) > 1 else None, masks=list(map(globs.get, masks)) or None)  # type: ignore[arg-type]
    options = [Layout(exclude=[globs[other] for other in ends if other != end]) for end in ends]
    options.append(Layout(images=[f"{end[1:].replace('.', '_')}={globs[end]}" for end in ends]))
    options += [Layout(masks=["*.png"])] * (".png" in ends)
    text = f"Each sample has several images, named *{' and *'.join(ends)}, and each would be a row of its own."
    input.choices.find("several-images", text, *options)
    return None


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
