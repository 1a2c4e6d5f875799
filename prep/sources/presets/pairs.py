"""Face verification pairs as LFW gives them: NAME/NAME_0001.jpg, and pairs.txt."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from prep.errors import PrepError
from prep.fields import Number
from prep.sources.formats.folders import read_files
from prep.sources.input import Input, named
from prep.sources.samples import Samples
from prep.sources.source import IMAGE_FILES, ScanResult, Source
from prep.sources.text import open_text

FOLDS = 10
_PAIR = re.compile(r"(\S+?) (\d+) (?:(\S+?) )?(\d+)")


def as_pairs(samples: Samples, inputs: pa.Table, same: Sequence[bool], folds: int = FOLDS) -> ScanResult:
    """Samples two by two. Folds are consecutive and as equal as can be, as in scikit-learn's `KFold`."""
    sizes = len(same) // folds + (np.arange(folds) < len(same) % folds)
    values: dict[str, ArrayLike] = {
        "pair": np.arange(len(same)),
        "same": same,
        "fold": np.repeat(np.arange(folds), sizes),
    }
    for name, each in values.items():
        samples = samples.with_passthrough(name, np.repeat(each, 2).astype(np.int64))
    return ScanResult(samples, inputs, tuple(Number(name, "int64") for name in values), paired=True)


def _claim(input: Input, files: pa.Table) -> pa.Table:
    return named(files, r"(?i)pairs[^/]*\.txt$" if input.file else r"(?i)^([^/]*/)?pairs\.txt$")[:1]


def _scan(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    name = files["file"][0].as_py()
    place = f"{input.folder.uri}/{name}"
    counts: list[int] = []
    stems, same = [], []
    with open_text(input, name) as text:
        for number, line in enumerate(text, 1):
            words = re.sub(r"[\s,;\"]+", " ", line).strip()
            if pair := _PAIR.fullmatch(words):
                stems += [f"{pair[1]}_{int(pair[2]):04}", f"{pair[3] or pair[1]}_{int(pair[4]):04}"]
                same.append(not pair[3])
            elif not same and re.fullmatch(r"[1-9]\d*( \d+)?", words):
                counts = [1, *map(int, words.split())][-2:]
            elif words and (same or counts) and not words.startswith("#"):
                raise PrepError(
                    f"Line {number} of {place} is neither 'name 1 2' nor 'name 1 other 2': {line.strip()!r}."
                )
    if not same or (counts and 2 * counts[0] * counts[1] != len(same)):
        promised = f", but its first line promises {2 * counts[0] * counts[1]:,}" if counts else ""
        raise PrepError(f"{place} holds {len(same):,} pairs{promised}. Copy it again.")
    known = pc.utf8_lower(pc.replace_substring_regex(input.images["file"], r"^.*/|\.[^.]*$", ""))
    wanted = pc.utf8_lower(pa.array(stems, known.type))
    where = pc.index_in(wanted, known)
    if where.null_count:
        lost = stems[pc.index(pc.is_null(where), True).as_py()]
        raise PrepError(
            f"{place} names {lost}, which is not in {input.folder.uri}. A lost image would change the score."
        )
    used = input.images.filter(pc.is_in(known, wanted))
    if len(used) > len(pc.unique(wanted)):
        raise PrepError(f"{input.folder.uri} holds more than one copy of the images in {place}. Keep one beside it.")
    samples = Samples.of_files(input.images.take(where))
    return {"": as_pairs(samples, pa.concat_tables([files, used]), same, counts[0] if counts else FOLDS)}


PAIRS = Source("pairs", "LFW pairs", IMAGE_FILES, _claim, _scan, read_files)
