"""Image files in folders, with or without classes."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from prep.errors import Reject
from prep.format.columns import LABEL
from prep.sources.input import IMAGE, Input, named
from prep.sources.natural import in_natural_order
from prep.sources.ranges import read_ranges
from prep.sources.source import Found, Sample, Source
from prep.sources.tree import organise
from prep.storage.folder import Folder


def _claim(input: Input, files: pa.Table) -> pa.Table:
    return named(files, IMAGE) if input.file else input.images


def scan_files(input: Input, files: pa.Table, labelled: bool = True) -> dict[str, Found]:
    files = in_natural_order(files) if input.natural else files
    return {
        split: Found(samples, samples.select(files.column_names), (LABEL,) if classes else (), classes)
        for split, (samples, classes) in organise(input, files, files["file"], labelled).items()
    }


def read_files(folder: Folder, samples: pa.Table) -> Iterator[Sample]:
    keys = samples["file"].to_pylist()
    for row, data in read_ranges(folder, samples):
        dead = not data and not samples["version"][row].as_py()  # A listing gives a link to nothing no version.
        yield Sample(row, keys[row], Reject("broken link") if dead else data)


FOLDERS = Source("folders", "image folders", _claim, scan_files, read_files)
FLAT = Source("flat", "images without classes", _claim, partial(scan_files, labelled=False), read_files)
