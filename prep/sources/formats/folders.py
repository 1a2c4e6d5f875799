"""Files in folders, each a sample, with or without classes."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from prep.errors import Reject
from prep.fields import LABEL
from prep.records import Content
from prep.sources.input import IMAGE, Input, named
from prep.sources.natural import in_natural_order
from prep.sources.ranges import read_ranges
from prep.sources.samples import Samples
from prep.sources.source import Sample, ScanResult, Source
from prep.sources.tree import organise
from prep.storage.folder import Folder


def _claim_images(input: Input, files: pa.Table) -> pa.Table:
    return named(files, IMAGE) if input.file else input.images


def _claim_any(input: Input, files: pa.Table) -> pa.Table:
    return named(files if input.file else pa.concat_tables([input.images, files]).sort_by("file"), input.sample_names)


def _scan(input: Input, files: pa.Table, labelled: bool = True) -> dict[str, ScanResult]:
    files = in_natural_order(files) if input.natural else files
    return {
        split: ScanResult(samples, samples.listing, (LABEL,) if classes else (), classes)
        for split, (samples, classes) in organise(input, Samples.of_files(files), files["file"], labelled).items()
    }


def read_files(folder: Folder, samples: Samples) -> Iterator[Sample]:
    keys = samples.files.to_pylist()
    for row, data in read_ranges(folder, samples):
        dead = not data and not samples.versions[row].as_py()  # A listing gives a link to nothing no version.
        yield Sample(row, keys[row], Reject("broken link") if dead else data)


_scan_flat = partial(_scan, labelled=False)
FOLDERS = Source("folders", "image folders", (Content.PICTURE,), _claim_images, _scan, read_files)
FLAT = Source("flat", "images without classes", (Content.PICTURE,), _claim_images, _scan_flat, read_files)
FILES = Source("folders", "files in folders", (Content.FILE,), _claim_any, _scan, read_files)
FLAT_FILES = Source("flat", "files without classes", (Content.FILE,), _claim_any, _scan_flat, read_files)
