"""Telling masks, and a sample's further images, from samples by what their folders and files are called."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from prep.sources.detect.splits import is_split_name, split_word
from prep.sources.pattern import ARCHIVE, escape
from prep.sources.samples import Samples

PICTURE_FOLDER = re.compile(r"(?i)(\w*[-_ ])?((jpeg)?(images?|imgs?)|photos|rgb|frames|leftimg8bit)(tr|ts)?|.+_input")
MASK_FOLDER = re.compile(
    r"(?i)(\w*[-_ ])?(masks?|labels?|ann(otations?|ot)?|gt(fine|coarse)?|ground[-_ ]?truths?|trimaps?|manual|depths?|"
    r"seg(s|mentation\w*)?)(tr|ts)?"
)
MASK_STEM = re.compile(r"(?i)(.+?)([-_. ](masks?|seg(mentation)?|gt|label(ids)?|anno(tation)?|depth))([-_]\d+)?")
VIEWS = (("left", "right"), ("input", "target"))
"""What the folders of two images of each sample are called."""

_LOOKED_AT, _RUNS = 2000, 20


def some_paths(samples: Samples) -> list[str]:
    """Runs from all over, with each archive as a folder. Some are enough, since most images would have a mask."""
    starts = range(0, len(samples), max(_LOOKED_AT // _RUNS, len(samples) // _RUNS))
    keys = (key for start in starts for key in samples.slice(start, _LOOKED_AT // _RUNS).keys.to_pylist())
    return [re.sub(f"{ARCHIVE}#/?", "/", key, count=1) for key in keys]


def siblings(paths: Sequence[str]) -> list[set[str]]:
    """The names of the folders in each folder."""
    inside = defaultdict(set)
    for folder in set(map(posixpath.dirname, paths)):
        for depth, name in enumerate(steps := folder.split("/")):
            inside[tuple(steps[:depth])].add(name)
    return [names for _, names in sorted(inside.items())]


def mask_folders(paths: Sequence[str]) -> dict[str, str]:
    """For the name of each folder that may hold masks, a folder of pictures that it lies beside."""
    found: dict[str, str] = {}
    for names in siblings(paths):
        masks = sorted(filter(MASK_FOLDER.fullmatch, names))
        if pictures := [name for name in sorted(names - set(masks)) if masks and _are_pictures(masks, name)]:
            found |= dict.fromkeys(masks, pictures[0])
    return found


def mask_marks(paths: Sequence[str]) -> list[str]:
    """The ends, such as _mask, that many names add to another file's name, or put in place of its last word."""
    stems = {posixpath.splitext(path)[0] for path in paths}
    bases = stems | {re.sub(r"[-_. ][^\W_]+$", "", stem) for stem in stems if not MASK_STEM.fullmatch(stem)}
    marks = [found[2] for stem in stems if (found := MASK_STEM.fullmatch(stem)) and found[1] in bases]
    return sorted(set(marks)) if 10 * len(marks) >= len(stems) else []


def kinds_in(paths: Sequence[str], folder: str) -> list[str]:
    """Patterns for the kinds of file in a folder that has several for each image, as Cityscapes' has."""
    names = [path.rpartition("/")[2] for path in paths if folder in path.split("/")[:-1]]
    ends = Counter(found[0] for name in names if (found := re.search(r"[-_.][A-Za-z]+\.\w+$", name)))
    return [f"*{escape(end)}" for end, count in sorted(ends.items()) if len(names) / 8 <= count < len(names)]


def may_be_a_class(folder: str) -> bool:
    """As `face_mask` and `with_mask` may, whatever lies beside them."""
    return bool(re.fullmatch(r"(?i).+[-_ ]mask", folder)) and not split_word(folder)


def any_of(names: Sequence[str]) -> str:
    """The pattern for all these names."""
    return escape(names[0]) if len(names) == 1 else f"{{{','.join(map(escape, names))}}}"


def _are_pictures(masks: list[str], folder: str) -> bool:
    """`Trout` is, beside `Trout GT`, and `train` beside `train_masks`. `face` beside `face_mask` is a class."""
    ends = {mask[len(folder) + 1 :].lower() for mask in masks if mask.startswith(folder)}
    return bool(PICTURE_FOLDER.fullmatch(folder) or "gt" in ends or (ends and is_split_name(folder)))
