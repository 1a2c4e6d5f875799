"""Pascal VOC: an XML file for each image, and lists of each split's images in ImageSets."""

import math
import posixpath
import unicodedata
from dataclasses import replace
from xml.etree import ElementTree

from prep.fields import BoxValues
from prep.records import UNSTATED
from prep.sources.boxes.annotations import Annotated, Annotations, Box, bad
from prep.sources.boxes.files import Files
from prep.sources.source import ScanResult

_NAMES = r"(?i)\.xml$"
_EXTRAS = BoxValues("box_difficult", "int64"), BoxValues("box_truncated", "int64")
_MOST_WITHOUT = 0.1
_YES = "1", "1.0", "true", "yes"


def recognise(files: Files) -> bool:
    keys = files.named(_NAMES)
    return 4 * len(keys) >= len(files.images) and any(
        parse(files.text(key)).boxes for key in keys[:: len(keys) // 8 + 1]
    )


def scan(files: Files) -> dict[str, ScanResult]:
    splits = files.arranged(table=_lists(files))
    return splits and files.annotated(splits, files.named(_NAMES), parse, _collect, _MOST_WITHOUT)


def _lists(files: Files) -> list[str]:
    """With masks, those of the images that have one. trainval repeats train and val."""
    task = "Segmentation" if files.input.layout.masks else "Main"
    keys = files.named(rf"(^|/)ImageSets/{task}/(train|val|trainval|test)\.txt$")
    splits = {key: posixpath.basename(key).removesuffix(".txt") for key in keys}
    whole = {"train", "val"} <= set(splits.values())
    return [f"{split}:{key}" for key, split in splits.items() if not (whole and split == "trainval")]


def parse(text: str) -> Annotated:
    """Its pixels are numbered from 1, and a box includes its last."""
    try:
        root = ElementTree.fromstring(text.strip())
        for element in root.iter():
            element.tag = element.tag.lower()
        if root.tag != "annotation":
            return bad(f"it begins with <{root.tag:.40}>, not <annotation>")
        boxes = list(map(_box, root.iter("object")))
        height, width = (round(_number(root, "size", side, 0)) for side in ("height", "width"))
    except (ElementTree.ParseError, ValueError) as error:
        return bad(str(error)[:200])
    return Annotated(boxes, (height, width) if 0 < min(height, width) <= max(height, width) < 2**31 else UNSTATED)


def _box(element: ElementTree.Element) -> Box:
    if not (name := unicodedata.normalize("NFC", (element.findtext("name") or "").strip())):
        raise ValueError("an object has no name")
    x1, y1, x2, y2 = written = [_number(element, "bndbox", side) for side in ("xmin", "ymin", "xmax", "ymax")]
    if 0 <= min(written) <= max(written) <= 1 and any(own % 1 for own in written):
        raise ValueError(f"the box {written} is in shares of the image's sides, and VOC's are in pixels")
    flags = ((element.findtext(own) or "").strip().lower() in _YES for own in ("difficult", "truncated"))
    return Box(name, (min(x1, x2) - 1, min(y1, y2) - 1, max(x1, x2), max(y1, y2)), written, tuple(flags))


def _number(element: ElementTree.Element, child: str, tag: str, default: float | None = None) -> float:
    found = element.find(child)  # A path of both would leave ElementTree's C code for its slower Python.
    if not (text := "" if found is None else found.findtext(tag, "").strip()) and default is not None:
        return default
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{child}/{tag} is {text!r:.40}, which is not a number")
    return number


def _collect(images: list[Annotated]) -> Annotations:
    classes = sorted({box.label for image in images for box in image.boxes})
    numbers = {name: number for number, name in enumerate(classes)}
    return replace(Annotations.of(images, _EXTRAS, numbers), classes=classes, fixed=False)
