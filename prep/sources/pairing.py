"""Finding the file that belongs to each image, such as its mask or its labels, by their paths alone."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np

from prep.errors import PrepError
from prep.sources.detect.splits import is_split_name, split_word
from prep.sources.tables.names import MISSING, SEVERAL, Rows

_WORDS = re.compile(r"[^\W_]+")
_NEARLY_ALL = 0.9

Words = tuple[str, ...]


class Ambiguous(PrepError):
    """Several files could be one image's, or one file could be several images'."""


def pair(images: Sequence[str], others: Sequence[str], what: str) -> Rows:
    """For each image's path, its row among the others, or `MISSING`. `what` is what they are called, such as "mask".

    Two files belong together if they have one name, but for the extension and for words that nearly all names on one
    side begin or end with, and if their folders agree in all the words that both sides use. So
    `images/val/1.jpg` gets `val_masks/1_mask.png`, and never `train_masks/1_mask.png`.
    """
    sides = [[path.casefold().rpartition("/") for path in paths] for paths in (images, others)]
    words = [{folder: _folder_words(folder) for folder in {folder for folder, _, _ in side}} for side in sides]
    shared = set.intersection(*({word for own in side.values() for word in own} for side in words))
    kept = [{folder: tuple(word for word in own if word in shared) for folder, own in side.items()} for side in words]
    folders = [[own[folder] for folder, _, _ in side] for own, side in zip(kept, sides, strict=True)]
    stems = [[name.rpartition(".")[0] or name for _, _, name in side] for side in sides]
    rows = _lookup(*(list(zip(*own, strict=True)) for own in zip(folders, stems, strict=True)))
    if (rows == MISSING).any() and (rows >= 0).sum() < len(others):
        for ours, theirs in product(*map(_shortened, stems)):
            tried = _lookup(list(zip(folders[0], ours, strict=True)), list(zip(folders[1], theirs, strict=True)))
            if not _are_distinct(tried) and (rows >= 0).any():
                continue
            rows = max(rows, tried, key=_count)
            # Archives of images and of masks may be numbered differently, if no name comes twice.
            if len(set(ours)) == len(ours) and _are_distinct(tried := _lookup(ours, theirs)):
                rows = tried if _NEARLY_ALL * _count(tried) > max(1, _count(rows)) else rows
    if (rows == SEVERAL).any():
        raise Ambiguous(f"Several files could be the {what} of {images[int(np.argmax(rows == SEVERAL))]}.")
    if not _are_distinct(rows):
        row = int(np.argmax(np.bincount(rows[rows >= 0])))
        one, other, *_ = np.flatnonzero(rows == row).tolist()
        raise Ambiguous(f"{others[row]} could be the {what} of both {images[one]} and {images[other]}.")
    return rows


def _count(rows: Rows) -> int:
    return int((rows != MISSING).sum())


def _are_distinct(rows: Rows) -> bool:
    return not (rows == SEVERAL).any() and len(np.unique(rows[rows >= 0])) == (rows >= 0).sum()


def _lookup(ours: Sequence[object], theirs: Sequence[object]) -> Rows:
    rows: dict[object, int] = {}
    for row, key in enumerate(theirs):
        rows[key] = SEVERAL if key in rows else row
    return np.array([rows.get(key, MISSING) for key in ours], np.int32)


@cache
def _split_alike(word: str) -> str:
    """The same for val, valid and validation."""
    return re.sub("(?<=train)ing|(?<=test)ing|(?<=val)id(ation)?", "", word) if split_word(word) else word


def _folder_words(folder: str) -> Words:
    return tuple(dict.fromkeys(map(_split_alike, _WORDS.findall(folder))))


def _shortened(stems: Sequence[str]) -> list[list[Words]]:
    """The stems as words: whole, and then with one more of their common last or first words taken off each time."""
    forms = [[tuple(_WORDS.findall(stem)) or (stem,) for stem in stems]]
    for end, rest in ((-1, slice(-1)), (0, slice(1, None))):
        for _ in range(3):
            ends = {word: "" if is_split_name(word) else word for word in {own[end] for own in forms[-1]}}
            counts = Counter(ends[own[end]] for own in forms[-1] if len(own) > 1)
            ((word, count),) = counts.most_common(1) or [("", 0)]
            if word.isdecimal() or not count or count < _NEARLY_ALL * len(stems):
                break
            forms.append([own[rest] if len(own) > 1 and ends[own[end]] == word else own for own in forms[-1]])
    return forms
