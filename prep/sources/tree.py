"""Splits and classes from the folders in images' paths, on disk or inside archives."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.format.columns import LABEL
from prep.sources.input import Input
from prep.sources.source import CARRIED
from prep.sources.splits import split_folders

Path = tuple[str, ...]


def organise(
    input: Input, samples: pa.Table, paths: Any, labelled: bool
) -> dict[str, tuple[pa.Table, list[str] | None]]:
    """By split, its samples and their classes. Where there are classes, the samples gain a `label`.

    Folders that hold everything, such as a lone `images/`, are looked through. The next level is splits, if
    it is named so, and the one after that is classes.
    """
    folders, folder_of = _folders(paths)
    counts = np.bincount(folder_of, minlength=len(folders)).tolist()
    inner = _unwrapped(dict(enumerate(folders)), input.splits)
    splits = _splits(input, inner, counts)
    split_of = {i: path[0] if splits else "" for i, path in inner.items() if not splits or path[:1] in splits}
    if splits:
        inner = _unwrapped({i: inner[i][1:] for i in split_of}, None)
    parts = {}
    for split in sorted(set(split_of.values())):
        own = {i: inner[i] for i, name in split_of.items() if name == split}
        classes = sorted({path[0] for path in own.values() if path}) if labelled else []
        if classes:
            _check_loose(input, sum(counts[i] for i in own if not own[i]), sum(counts[i] for i in own), "class")
        number = {name: label for label, name in enumerate(classes)}
        labels = np.full(len(folders), -1, np.int32)
        for i, path in own.items():
            labels[i] = (number[path[0]] if path else -1) if classes else 0
        label = labels[folder_of]
        part = samples.append_column(CARRIED + LABEL.name, pa.array(label)) if classes else samples
        parts[split] = (part if label.min() >= 0 else part.filter(pa.array(label >= 0)), classes or None)
    return parts


def has_class_folders(paths: Any) -> bool:
    """Whether the images are in differently named folders, splits aside."""
    names = {folder[-1] for folder in _folders(paths)[0] if folder}
    return len(names - split_folders(names)) > 1


def _folders(paths: Any) -> tuple[list[Path], NDArray[np.int32]]:
    """The distinct folders, and which one each path is in."""
    numbers: dict[str, int] = {}
    pieces = []
    for chunk in paths.chunks:
        rooted = pc.binary_join_element_wise(pa.scalar("", chunk.type), chunk, pa.scalar("/", chunk.type))
        parents = pc.list_element(pc.split_pattern(rooted, "/", max_splits=1, reverse=True), 0).dictionary_encode()
        known = [numbers.setdefault(name, len(numbers)) for name in parents.dictionary.to_pylist()]
        pieces.append(np.array(known, np.int32)[parents.indices.to_numpy()])
    return [tuple(name.split("/")[1:]) for name in numbers], np.concatenate(pieces)


def _unwrapped(paths: dict[int, Path], asked: tuple[str, ...] | None) -> dict[int, Path]:
    while len(tops := {path[:1] for path in paths.values()}) == 1 and any(len(path) > 1 for path in paths.values()):
        (name,) = tops.pop()
        if name in (asked or ()) or (asked is None and split_folders({name})):
            break
        paths = {i: path[1:] for i, path in paths.items()}
    return paths


def _splits(input: Input, paths: dict[int, Path], counts: list[int]) -> set[Path]:
    tops = {path[0] for path in paths.values() if path}
    if input.splits == ():
        return set()
    splits = split_folders(tops) | (tops & set(input.splits or ()))
    if input.splits is None and splits and splits != tops:
        nested = Counter(path[0] in splits for path in paths.values() if len(path) > 1)
        if len(splits) == 1 and not nested[True]:  # Bus, car and train.
            return set()
        raise PrepError(
            f"In {input.uri}, {', '.join(sorted(splits))} may be splits, but {min(tops - splits)} is not named as one. "
            f"Pass --splits {' '.join(sorted(splits))} to build just those, or --splits alone to take all for classes."
        )
    if splits:
        _check_loose(input, sum(counts[i] for i, path in paths.items() if not path), sum(counts), "split")
    return {(name,) for name in splits}


def _check_loose(input: Input, loose: int, total: int, kind: str) -> None:
    """A few images beside the folders, such as a cover picture, are passed over. Many are the user's data."""
    if 2 * loose >= total or loose > max(3, total // 1000):
        remedy = "--layout flat" if kind == "class" else "--layout flat --splits"
        raise PrepError(
            f"In {input.uri}, {loose:,} of {total:,} images lie beside the {kind} folders, so they have no {kind}. "
            f"Move them, or pass {remedy} to take every image without a {kind}."
        )
