"""Files in folders, each a sample, which tables may name."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError, Reject
from prep.records import Content
from prep.sources.arrange import arrange
from prep.sources.detect.tables import tables_of
from prep.sources.input import IMAGE, TABLE, Input, named, select, without_repeats
from prep.sources.natural import in_natural_order
from prep.sources.parts import parts_of
from prep.sources.ranges import read_ranges
from prep.sources.samples import Samples
from prep.sources.source import IMAGE_FILES, Sample, ScanResult, Source
from prep.sources.tables.files import TableFiles
from prep.sources.tables.names import Names
from prep.storage import open_folder
from prep.storage.folder import Folder


def _claim_images(input: Input, files: pa.Table) -> pa.Table:
    return named(files, IMAGE) if input.file else input.images


def _claim_any(input: Input, files: pa.Table) -> pa.Table:
    return named(files if input.file else pa.concat_tables([input.images, files]).sort_by("file"), input.sample_names)


def _claim_tables(input: Input, files: pa.Table) -> pa.Table:
    if input.layout.table or input.file:
        return named(files, TABLE)
    found = tables_of(input, TableFiles(input), Names(_nameable(input)["file"]), ())
    return pa.concat_tables([files[:0], *(file.listing for file in found)])


def _nameable(input: Input) -> pa.Table:
    """What a table may name. Beside images, a file with another extension is a note or an annotation."""
    others = select(input.others, lambda files: pc.invert(pc.match_substring_regex(files, TABLE)))
    if input.accepts.content is not Content.PICTURE:
        return _claim_any(input, others if len(others) or len(input.images) else input.others)
    bare = named(others, r"(^|/)[^./]+$") if len(input.images) else others
    bare = select(bare, lambda files: pc.invert(pc.match_substring_regex(files, r"(^|/)[A-Z]+$")))  # As LICENSE is.
    return pa.concat_tables([input.images, bare]).sort_by("file") if len(bare) else input.images


def _scan(input: Input, files: pa.Table, labelled: bool = True) -> dict[str, ScanResult]:
    layout = input.layout
    detected = input.accepts.finds_tables and not layout.layout
    with_tables = layout.table or detected or layout.layout == "list" or layout.image_column
    if (layout.table or layout.layout == "list") and not input.file:
        files = _nameable(input)
    files = in_natural_order(files) if input.natural else files
    splits = arrange(input, Samples.of_files(files), TableFiles(input) if with_tables else None, labelled)
    return {
        split: replace(
            own, inputs=pa.concat_tables([own.inputs, listing_of(own.samples, None if own.folder else files)])
        )
        for split, own in splits.items()
    }


def listing_of(samples: Samples, whole: pa.Table | None) -> pa.Table:
    """Each file that is there, once. Those that a table names are a dictionary, which may be the `whole` listing."""
    if samples.parts is not None:
        parts = parts_of(samples).listing.cast(Samples.LISTING)
        return without_repeats(parts.filter(pc.not_equal(parts["version"], 0)))  # A table may name a missing file.
    if not pa.types.is_dictionary(samples.files.type) or not len(samples):
        return samples.listing.cast(Samples.LISTING)
    files = samples.files.chunk(0) if samples.files.num_chunks == 1 else samples.files.combine_chunks()
    row_of = np.full(len(files.dictionary), -1, np.int32)
    row_of[files.indices.to_numpy()] = np.arange(len(files), dtype=np.int32)
    there = row_of >= 0
    if samples.problems is not None:
        there &= ~pc.equal(pc.struct_field(samples.problems, "reason"), "missing").fill_null(False).to_numpy()[row_of]
    if whole is not None and len(whole) == len(there) and there.all():
        return whole
    names = files.dictionary if there.all() else files.dictionary.filter(there)
    return pa.table([names, *(own.take(row_of[there]) for own in (samples.sizes, samples.versions))], Samples.LISTING)


def _scan_list(input: Input, files: pa.Table) -> dict[str, ScanResult]:
    splits = _scan(input, _nameable(input))
    if splits and not input.choices.used.get("table"):
        raise PrepError(f"No table in {input.uri} names its files. Give one with --table.")
    return splits


def read_files(folder: Folder, samples: Samples) -> Iterator[Sample]:
    """A name that begins with ../ lies outside the folder, as a mask may."""
    keys = samples.files.to_pylist()
    if samples.details and any(key.startswith("../") for key in keys):
        steps = folder.uri.split("/")
        above = len(steps) - max(key.count("../") for key in keys)
        names = [posixpath.normpath("/".join([*steps[above:], key])) for key in keys]
        folder, samples = open_folder("/".join(steps[:above]) or "/"), replace(samples, files=pa.chunked_array([names]))
    for row, data in read_ranges(folder, samples):
        dead = not data and not samples.versions[row].as_py()  # A listing gives a link to nothing no version.
        yield Sample(row, keys[row], Reject("broken link") if dead else data)


_scan_flat = partial(_scan, labelled=False)
FOLDERS = Source("folders", "image folders", (Content.PICTURE,), _claim_images, _scan, read_files)
FLAT = Source("flat", "images without classes", (Content.PICTURE,), _claim_images, _scan_flat, read_files)
FILES = Source("folders", "files in folders", (Content.FILE,), _claim_any, _scan, read_files)
FLAT_FILES = Source("flat", "files without classes", (Content.FILE,), _claim_any, _scan_flat, read_files)
LIST = Source("list", "files that a table names", IMAGE_FILES, _claim_tables, _scan_list, read_files)
