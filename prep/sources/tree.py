"""Splits and classes from the folders in samples' paths, on disk or inside archives."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import LABEL
from prep.sources.input import Input
from prep.sources.samples import Samples
from prep.sources.splits import split_folders

Paths = dict[int, tuple[str, ...]]
"""Folders by number, as what is left of their paths."""

_NO_CLASS = re.compile(r"(?i)(jpeg)?(images?|imgs?)|photos|pics|pictures|data|files|jpg|png|unknown|unlabell?ed")
"""Names that say nothing of a folder's content. Alone at its level, such a folder is not a class."""


def organise(
    input: Input, samples: Samples, paths: pa.ChunkedArray, labelled: bool
) -> dict[str, tuple[Samples, list[str] | None]]:
    """By split, its samples and their classes. Where there are classes, the samples gain a label.

    Folders that hold everything, such as a lone `images/`, are looked through. The next two levels are splits, if
    one is named so, and classes, in either order.
    """
    folders, folder_of = _folders(paths)
    counts = np.bincount(folder_of, minlength=len(folders)).tolist()
    splits = _by_split(input, dict(enumerate(folders)), counts)
    among_classes = {name for own in splits.values() if len(tops := _names(own, 0)) > 1 for name in tops}
    organised = {}
    for split, own in sorted(splits.items()):
        own = _unwrapped(own, among_classes, split)
        classes = sorted(_names(own, 0)) if labelled else []
        if classes:
            _check_loose(input, sum(counts[i] for i in own if not own[i]), sum(counts[i] for i in own), "class")
        number = {name: label for label, name in enumerate(classes)}
        labels = np.full(len(folders), -1, np.int32)
        for i, path in own.items():
            labels[i] = (number[path[0]] if path else -1) if classes else 0
        label = labels[folder_of]
        chosen = samples.with_passthrough(LABEL.name, label) if classes else samples
        organised[split] = (chosen if label.min() >= 0 else chosen.filter(pa.array(label >= 0)), classes or None)
    return organised


def has_class_folders(paths: pa.ChunkedArray) -> bool:
    """Whether the folders tell the images apart by more than their split."""
    folders = _folders(paths)[0]
    splits = split_folders({name for folder in folders for name in folder})
    return (
        len({tuple(n for n in folder if n not in splits and not _NO_CLASS.fullmatch(n)) for folder in folders} - {()})
        > 1
    )


def _folders(paths: pa.ChunkedArray) -> tuple[list[tuple[str, ...]], NDArray[np.int32]]:
    """The distinct folders, and which one each path is in."""
    numbers: dict[str, int] = {}
    pieces = []
    for chunk in paths.chunks:
        rooted = pc.binary_join_element_wise(pa.scalar("", chunk.type), chunk, pa.scalar("/", chunk.type))
        parents = pc.list_element(pc.split_pattern(rooted, "/", max_splits=1, reverse=True), 0).dictionary_encode()
        known = [numbers.setdefault(name, len(numbers)) for name in parents.dictionary.to_pylist()]
        pieces.append(np.array(known, np.int32)[parents.indices.to_numpy()])
    return [tuple(name.split("/")[1:]) for name in numbers], np.concatenate(pieces)


def _names(paths: Paths, level: int) -> set[str]:
    return {path[level] for path in paths.values() if len(path) > level}


def _unwrapped(paths: Paths, keep: set[str], split: str = "") -> Paths:
    """Without leading folders that hold everything, unless one is to be kept, or may be the only class."""
    while all(paths.values()) and len(tops := _names(paths, 0)) == 1 and not tops & keep:
        (name,) = tops
        if not (_names(paths, 1) or name == split or _NO_CLASS.fullmatch(name)):
            break
        paths = {i: path[1:] for i, path in paths.items()}
    return paths


def _by_split(input: Input, paths: Paths, counts: list[int]) -> dict[str, Paths]:
    def splits_among(names: set[str]) -> set[str]:
        return split_folders(names) | (names & set(input.splits or ()))

    if input.splits == ():
        return {"": paths}
    paths = _unwrapped(paths, {name for path in list(paths.values())[:1] for name in path if splits_among({name})})
    for level in (0, 1):
        names = _names(paths, level)
        splits = splits_among(names)
        # One such name among plain folders is a class, as in bus, car and train.
        certain = bool(input.splits) or (splits == names and (level == 0 or len(splits) > 1))
        nested = level == 0 and any(len(path) > 1 and path[0] in splits for path in paths.values())
        if not splits or not (certain or nested or len(splits) > 1):
            continue
        if not certain:
            raise PrepError(
                f"In {input.uri}, {', '.join(sorted(splits))} may be splits, but {min(names - splits)} is not named as "
                f"one. Pass --splits {' '.join(sorted(splits))} to build just those, or --splits alone for no splits."
            )
        _check_loose(input, sum(counts[i] for i, path in paths.items() if len(path) <= level), sum(counts), "split")
        return {
            split: {
                i: path[:level] + path[level + 1 :] for i, path in paths.items() if path[level : level + 1] == (split,)
            }
            for split in splits
        }
    return {"": paths}


def _check_loose(input: Input, loose: int, total: int, kind: str) -> None:
    """A few files beside the folders, such as a cover picture, are passed over. Many are the user's data."""
    if 2 * loose >= total or loose > max(3, total // 1000):
        remedy = "--layout flat" if kind == "class" else "--layout flat --splits"
        raise PrepError(
            f"In {input.uri}, {loose:,} of {total:,} samples lie beside the {kind} folders, so they have no {kind}. "
            f"Move them, or pass {remedy} to take every sample without a {kind}."
        )
