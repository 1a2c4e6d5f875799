"""The sources of images with boxes, and recognising them among plain folders of images."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa

from prep.records import Content
from prep.sources.boxes import coco, voc, yolo
from prep.sources.boxes.files import Files, read_any
from prep.sources.detect.masks import MASK_FOLDER, PICTURE_FOLDER, siblings, some_paths
from prep.sources.detect.splits import split_word
from prep.sources.input import Input, named
from prep.sources.samples import Samples
from prep.sources.source import ScanResult, Source

_FORMATS = {
    "coco": ("COCO's JSON", r"(?i)\.json$", coco.recognise, coco.scan),
    "yolo": ("YOLO's labels", r"(?i)\.txt$", yolo.recognise, yolo.scan),
    "voc": ("Pascal VOC's XML", r"(?i)\.xml$", voc.recognise, voc.scan),
}


def _claim(input: Input, files: pa.Table) -> pa.Table:
    return files if len(files) else input.images


def _scan(scan: Callable[[Files], dict[str, ScanResult]], input: Input, _: pa.Table) -> dict[str, ScanResult]:
    return scan(Files.of(input))


BOX_SOURCES = {
    name: Source(name, f"images with {what}", (Content.PICTURE,), _claim, partial(_scan, scan), read_any)
    for name, (what, _, _, scan) in _FORMATS.items()
}


def recognise_boxes(input: Input) -> list[Source]:
    """For loose images, the formats whose files lie among them, unless the layout says where their labels are."""
    layout = input.layout
    if input.settled or input.file or input.is_table or layout.layout or layout.table == ():
        return []
    if layout.label_column is not None or any("{label" in pattern.lower() for pattern in layout.pattern or ()):
        return []
    likely = {name: check for name, (_, names, check, _) in _FORMATS.items() if len(named(input.others, names))}
    if layout.table:
        likely = {"coco": coco.recognise} if all(name.lower().endswith(".json") for name in layout.table) else {}
    files = Files.loose(input) if likely else None
    return [BOX_SOURCES[name] for name, check in likely.items() if files and check(files)]


def may_have_classes(input: Input) -> bool:
    """Whether folders or a table may give each image a label, as ImageNet's do beside its boxes."""
    if input.layout.table:
        return False
    if len(named(input.others, r"(?i)\.ya?ml$")) and len(named(input.others, r"(?i)(^|/)labels/.*\.txt$")):
        return False  # Only YOLO has both, and its folders are splits under any name.
    paths = some_paths(Samples.of_files(input.images))
    plain = PICTURE_FOLDER.fullmatch, MASK_FOLDER.fullmatch, split_word, lambda name: name.startswith("VOC")
    classes = any(sum(not any(test(name) for test in plain) for name in names) > 1 for names in siblings(paths))
    return classes or bool(len(named(input.others, r"(?i)\.([ct]sv|jsonl|parquet)$")))
