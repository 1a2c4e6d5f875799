"""Finding the file that belongs to each image, such as its mask or its labels, by their paths alone."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import product

import numpy as np

from prep.errors import PrepError
from prep.sources.detect.masks import MASK_FOLDER, PICTURE_FOLDER, VIEWS
from prep.sources.detect.splits import is_split_name
from prep.sources.tables.names import MISSING, SEVERAL, Rows

_WORDS = re.compile(r"[^\W_]+")
_NEARLY_ALL = 0.9
_SPLIT = re.compile(r"(?:(?<![a-z])|(?<=train))(train|val|test)(?=ing|id|val|(?![a-z]))")
_SPLIT_ENDING = re.compile("(?<=^train)ing|(?<=^test)ing|(?<=^val)id(ation)?")
_VIEW_WORDS = {word for own in VIEWS for word in own}
_FIRST_CHANNEL = "0000"
"""nnU-Net ends each image's name with it."""

Words = tuple[str, ...]


class Ambiguous(PrepError):
    """Several files could be one image's, or one file could be several images'."""


def pair(images: Sequence[str], others: Sequence[str], what: str) -> Rows:
    """For each image's path, its row among the others, or `MISSING`. `what` is what they are called, such as "mask".

    Two files belong together if they have one name, but for the extension and for words that nearly all names on one
    side begin or end with. Their folders must agree too, unless no name comes twice, and they never name two splits.
    So `images/val/1.jpg` gets `val_masks/1_mask.png`, and never `train_masks/1_mask.png`.
    """
    sides = [[path.casefold().rpartition("/") for path in paths] for paths in (images, others)]
    folders = _telling_words([[folder for folder, _, _ in side] for side in sides])
    stems = [[name.rpartition(".")[0] or name for _, _, name in side] for side in sides]

    def tried(ours: Sequence[object], theirs: Sequence[object]) -> Rows:
        found = _lookup(list(zip(folders[0], ours, strict=True)), list(zip(folders[1], theirs, strict=True)))
        if (found == MISSING).any() and len(set(ours)) == len(ours) and len(set(theirs)) == len(theirs):
            found = _lookup(ours, theirs)
        return found

    rows = _within_splits(tried(*stems), images, others)
    if (rows == MISSING).any() and (rows >= 0).sum() < len(others):
        for (ours, our_start), (theirs, their_start) in product(*map(_shortened, stems)):
            # cat_1 is not dog_1, but volume_1 has segmentation_1.
            if our_start and their_start and our_start != their_start and not _is_role(our_start, their_start):
                continue
            if _count(found := tried(ours, theirs)) > _count(rows) and (_are_distinct(found) or not (rows >= 0).any()):
                rows = max(rows, _within_splits(found, images, others), key=_count)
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


def _is_role(*words: str) -> bool:
    """Whether one says what kind of file it is, and not which sample's."""
    return any(PICTURE_FOLDER.fullmatch(own) or MASK_FOLDER.fullmatch(own) or own in _VIEW_WORDS for own in words)


def _telling_words(sides: Sequence[Sequence[str]]) -> list[list[Words]]:
    """For each file's folder, its words, without those that only one side has, and has for all or as a role."""
    words = [{folder: _folder_words(folder) for folder in set(side)} for side in sides]
    used = [{word for own in side.values() for word in own} for side in words]
    kept = []
    for side, own, other in zip(words, used, used[::-1], strict=True):
        idle = {word for word in own - other if _is_role(word) or all(word in each for each in side.values())}
        kept.append({folder: tuple(word for word in each if word not in idle) for folder, each in side.items()})
    return [[own[folder] for folder in side] for own, side in zip(kept, sides, strict=True)]


def _folder_words(folder: str) -> Words:
    """val, valid and validation are one word."""
    return tuple(dict.fromkeys(_SPLIT_ENDING.sub("", word) for word in _WORDS.findall(folder)))


def _within_splits(rows: Rows, images: Sequence[str], others: Sequence[str]) -> Rows:
    """Without the pairs whose paths name different splits."""
    for at in np.flatnonzero(rows >= 0).tolist():
        ours, theirs = (set(_SPLIT.findall(path.lower())) for path in (images[at], others[rows[at]]))
        if ours and theirs and ours.isdisjoint(theirs):
            rows[at] = MISSING
    return rows


def _shortened(stems: Sequence[str]) -> list[tuple[list[Words], str]]:
    """The stems as words: whole, and then with one more of their common last or first words taken off each time.

    Each form comes with the first word that it has lost, if any.
    """
    forms = [([tuple(_WORDS.findall(stem)) or (stem,) for stem in stems], "")]
    for end, rest in ((-1, slice(-1)), (0, slice(1, None))):
        for _ in range(3):
            last, start = forms[-1]
            ends = {word: "split" if is_split_name(word) else word for word in {own[end] for own in last}}
            ((word, count),) = Counter(ends[own[end]] for own in last if len(own) > 1).most_common(1) or [("", 0)]
            if (word.isdecimal() and word != _FIRST_CHANNEL) or not count or count < _NEARLY_ALL * len(stems):
                break
            shorter = [own[rest] if len(own) > 1 and ends[own[end]] == word else own for own in last]
            forms.append((shorter, start or word * (end == 0)))
    return forms
