"""Noticing classes at the start of files' names, as in cat.12.jpg."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from prep.sources.detect.splits import split_word
from prep.sources.pattern import escape

_NAME = re.compile(r"(?:^|/)(?P<label>-?\d+|[^\W\d][\w -]*?)(?P<mark>[-_. ](?=\d+\.[^./]+$)|_c(?=\d+s\d[^/]*$))")
_WORD = re.compile(r"[^\W\d](?:[^\W\d]|[ -]){2,}")
_CAMERA = re.compile(r"(?i)(im(g|age)|dsc\w?|pxl|photo|pic|frame|screenshot|scan|sample|file|ilsvrc).*")


class Starts(NamedTuple):
    labels: set[str]
    pattern: str
    """For the files' names."""
    files: int


def _starts(paths: Sequence[str]) -> Starts | None:
    """None unless every name is a start, one mark and a serial number."""
    found = [own for path in paths if (own := _NAME.search(path))]
    labels, marks = {own["label"] for own in found}, {own["mark"] for own in found}
    if len(found) < len(paths) or len(marks) != 1 or any(_CAMERA.fullmatch(own) or split_word(own) for own in labels):
        return None
    return Starts(labels, f"{{label}}{escape(marks.pop())}[0-9]*", len(paths))


def classes_in_names(paths: Mapping[str, Sequence[str]]) -> dict[str, Starts]:
    """From some paths of each split, the splits whose names may begin with a class.

    Any name may begin alike by chance. So the starts must be words, or come before a camera's number as an
    identity does, or be shared by two splits.
    """
    each = {split: starts for split, own in paths.items() if (starts := _starts(own))}
    shared = {label for label, n in Counter(label for own in each.values() for label in own.labels).items() if n > 1}

    def likely(own: Starts) -> bool:
        telling = all(map(_WORD.fullmatch, own.labels)) or "_c[" in own.pattern or len(own.labels & shared) > 1
        return telling and 1 < len(own.labels) <= own.files / 2

    return each if any(map(likely, each.values())) else {}
