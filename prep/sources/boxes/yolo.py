"""YOLO: a text file for each image, with a line for each box, and a YAML file that names the classes and splits."""

import math
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import yaml

from prep.errors import PrepError
from prep.records import RELATIVE
from prep.sources.boxes.annotations import MOST_CLASSES, Annotated, Annotations, Box, bad, numbered_names
from prep.sources.boxes.files import Files
from prep.sources.detect.splits import split_word
from prep.sources.pattern import INSIDE, escape
from prep.sources.source import ScanResult

_CLASS_LISTS = r"(?i)(\.names|\.labels|(^|/)classes\.txt)$"
_MOST_WITHOUT = 0.5
_SLACK = 0.5
"""How far a share of a side may lie outside 0 to 1. Anything further is in pixels."""


def recognise(files: Files) -> bool:
    keys = _label_files(files)
    some = (
        [parse(files.text(key), keypoints=True) for key in keys[:: len(keys) // 8 + 1]]
        if 4 * len(keys) >= len(files.images)
        else []
    )
    return 2 * sum(bool(own.problem) for own in some) < len(some) and any(own.boxes for own in some)


def scan(files: Files) -> dict[str, ScanResult]:
    key, settings = _settings(files)
    names, keypoints = _names(files, key, settings), "kpt_shape" in settings
    splits = files.arranged(None, **_splits(files, key, settings))

    def collect(images: list[Annotated]) -> Annotations:
        if any(box.extras for image in images for box in image.boxes):
            longer = (
                "keypoints"
                if keypoints
                else "an outline, or with six, a confidence. Keypoints need kpt_shape in the YAML"
            )
            files.input.choices.note(f"Only boxes are stored. A line of more than five numbers is taken for {longer}.")
        highest = max((box.label for image in images for box in image.boxes), default=0)
        return replace(Annotations.of(images), classes=numbered_names(names or {highest: ""}))

    parsed = partial(parse, classes=max(names, default=MOST_CLASSES - 1) + 1, keypoints=keypoints)
    splits = splits and files.annotated(splits, _label_files(files), parsed, collect, _MOST_WITHOUT)
    return {split: files.depending_on(result, files.listing([key] * bool(key))) for split, result in splits.items()}


def parse(text: str, classes: int = MOST_CLASSES, keypoints: bool = False) -> Annotated:
    """A line has the class, and then the centre and the sides, or the points of an outline, as shares of the sides."""
    boxes = []
    for number, line in enumerate(text.splitlines(), 1):
        if not (line := line.partition("#")[0].strip()):
            continue
        words = line.replace(",", ".").split() if re.match(r"\d+\s", line) else re.split(r"[\s,;]+", line.strip(",;"))
        try:
            label, *values = map(float, words)
        except ValueError:
            label, values = math.nan, []
        outline = len(values) > 5 and not keypoints
        if len(values) < 4 or (outline and len(values) % 2):
            return bad(f"line {number} is not a class and four numbers: {line!r:.60}")
        if not (label.is_integer() and 0 <= label < classes):
            return bad(f"line {number} has the class {label:g}, where those from 0 to {classes - 1:,} are known")
        if not all(-_SLACK <= value <= 1 + _SLACK for value in (values if outline else values[:4])):
            return bad(f"line {number} does not give shares of the image's sides, from 0 to 1: {line!r:.60}")
        if outline:
            x1, y1, x2, y2 = corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
            written = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        else:
            x, y, width, height = written = values[:4]
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        boxes.append(Box(int(label), corners, written, tuple(values[4:5])))
    return Annotated(boxes, RELATIVE)


def _label_files(files: Files) -> list[str]:
    """Those in folders named labels, if there are any."""
    keys = set(files.named(r"(?i)(^|/)labels/.*\.txt$") or files.named(r"(?i)\.txt$")) - set(files.named(_CLASS_LISTS))
    return sorted(keys)


def _settings(files: Files) -> tuple[str, Mapping[str, Any]]:
    """The file that names the classes, and what it says. Every value is text, since a class may be called no."""
    found = {}
    for key in files.named(r"(?i)\.ya?ml$"):
        try:
            settings = yaml.load(text := files.text(key), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            if "names" in text:
                raise PrepError(
                    f"{key} in {files.input.uri} is not YAML: {' '.join(str(error).split()):.300}"
                ) from None
            continue
        if isinstance(settings, dict) and "names" in settings:
            found[key] = settings
    if not found:
        found = {key: {"names": files.text(key).strip().splitlines()} for key in files.named(_CLASS_LISTS)}
    first = min(found, key=len, default="")
    if odd := [key for key in found if _names(files, key, found[key]) != _names(files, first, found[first])]:
        raise PrepError(f"{first} and {odd[0]} in {files.input.uri} name other classes. Leave one out with --exclude.")
    return first, found.get(first, {})


def _names(files: Files, key: str, settings: Mapping[str, Any]) -> dict[int, str]:
    names = settings.get("names", [])
    names = {str(number): name for number, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(
        isinstance(name, str) and number.isdecimal() and len(number) < 6 for number, name in names.items()
    ):
        raise PrepError(f"names in {key} of {files.input.uri} must be a list, or a name for each number from 0.")
    return {int(number): name.strip() for number, name in names.items()}


def _splits(files: Files, key: str, settings: Mapping[str, Any]) -> dict[str, list[str]]:
    """As patterns or tables, if all of them can be found. Their paths often begin on another machine."""
    places = {
        split: [own] if isinstance(own, str) else own
        for split in ("train", "val", "valid", "test")
        if (own := settings.get(split))
    }
    written = [
        (split, path) for split, own in places.items() for path in own if isinstance(path, str) and path != "null"
    ]
    if not key:
        return {}
    if not written:  # Darknet has lists beside its file of names.
        lists = files.named(r"(?i)(^|/)(train|val|valid|test)\.txt$")
        return {"table": [f"{split_word(posixpath.basename(own))}:{own}" for own in lists]} if len(lists) > 1 else {}
    listed = all(path.lower().endswith(".txt") for _, path in written)
    known = {files.path(own): own for own in files.named(r"(?i)\.txt$")} if listed else _folders(files)
    found: dict[str, str] = {}
    for split, path in written:
        if not (place := _find(path, known)):
            if split == "test":  # A download often leaves it out.
                continue
            return {}
        if found.setdefault(place, split) != split:
            files.input.choices.note(f"{key} gives {found[place]} and {split} the same images, which are read once.")
    if len(set(found.values())) < 2:
        return {}
    if listed:
        return {"table": [f"{split}:{place}" for place, split in found.items()]}
    return {"pattern": [f"{split}:{escape(place)}/**" for place, split in found.items()]}


def _folders(files: Files) -> dict[str, str]:
    """Every folder that has images below it, as a pattern would spell it."""
    steps = (folder.rpartition(INSIDE)[2].split("/") for folder in files.images.paths.folders[0])
    return {path: path for own in steps for depth in range(1, len(own)) if (path := "/".join(own[:depth]))}


def _find(path: str, known: Mapping[str, str]) -> str | None:
    """The one known path that has the most of this one's end."""
    steps = [step for step in path.replace("\\", "/").split("/") if step not in ("", ".", "..")]
    for start in range(len(steps)):
        end = "/" + "/".join(steps[start:])
        if found := [own for name, own in known.items() if f"/{name}".endswith(end)]:
            return found[0] if len(found) == 1 and (not start or len(steps) - start > 1 or split_word(end)) else None
    return None
