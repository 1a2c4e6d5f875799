"""Splits that a data set of episodes states for itself."""

from collections.abc import Sequence

import numpy as np

from prep.errors import PrepError
from prep.sources.input import Input
from prep.sources.layout import Layout
from prep.sources.samples import Samples
from prep.sources.source import ScanResult
from prep.words import some


def by_named_splits(
    input: Input, samples: Samples, names: Sequence[Sequence[str]], usual: Sequence[str]
) -> dict[str, ScanResult]:
    """`names` has the splits of each sample. The `usual` ones are built unasked, if there are several."""
    asked, schema = input.layout.splits, input.schema
    if asked is None:
        asked = [name for name in schema.columns if name] if schema else usual if len(usual) > 1 else ()
    if not asked:
        return {"": ScanResult(samples, input.stat(), ordered=True)}
    masks = {split: np.array([split in own for own in names]) for split in asked}
    if not input.settled and (unknown := [split for split, own in masks.items() if not own.any()]):
        known = sorted({name for own in names for name in own})
        raise PrepError(f"{input.uri} has no split named {unknown[0]}: it has {', '.join(known) or 'no splits'}.")
    if input.layout.splits is None and len(left := samples.filter(~np.any(list(masks.values()), axis=0))):
        text = f"None of the splits {', '.join(asked)} has {some(left.keys[:3].to_pylist(), len(left))}."
        input.choices.find("passed-over", text, Layout(splits=tuple(asked)), Layout(splits=()))
    return {split: ScanResult(samples.filter(own), input.stat(), ordered=True) for split, own in masks.items()}
