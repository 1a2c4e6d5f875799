"""The inputs of the matrix."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import prep
from benchmarks.laid_out import write_laid_out
from benchmarks.made import CONTAINERS, photos, write_clouds, write_digits, write_episodes


@dataclass(frozen=True)
class Case:
    input: str
    make: Callable[..., object]
    """Takes a folder and `count`."""
    count: int
    """Of the small input."""
    unit: str
    kernel: Any
    command: tuple[str, ...] = ()
    read: bool = False
    """Readers see only the output, so one source for each kernel and encoding goes through them."""
    sample: Any = None
    layout: dict[str, Any] = field(default_factory=dict)
    """The job's settings for how the input is laid out."""
    crop: Any = None

    @property
    def flags(self) -> list[str]:
        flags = ([f"--{name.replace('_', '-')}", *np.atleast_1d(own)] for name, own in self.layout.items())
        return [*self.command, *chain.from_iterable(flags)]


def _histogram(data: bytes) -> dict[str, Any]:
    return {"counts": np.bincount(np.frombuffer(data, np.uint8), minlength=256)}


def _images(form: str, encoding: str, dtype: str = "uint8") -> Case:
    def make(folder: Path, count: int) -> object:
        return CONTAINERS[form](folder, list(photos(count, 200, 150, seed=9)))

    kernel = prep.Images(width=128, height=96, encoding=encoding, dtype=dtype)
    command = ("images", "--width", "128", "--height", "96", "--encoding", encoding, "--dtype", dtype)
    return Case(form, make, 1000, "photos", kernel, command, read=form == "folders")


def _laid_out(form: str, **layout: Any) -> Case:
    """Photos that keep their shape."""
    make, kernel = partial(write_laid_out, form=form), prep.Images(longest=160, encoding="jpeg")
    command, read = ("images", "--longest", "160", "--encoding", "jpeg"), form in ("table", "masks", "coco")
    return Case(form, make, 1000, "photos", kernel, command, read, layout=layout, crop=prep.RandomResizedCrop(96))


def _episodes(form: str, count: int, steps: int, frames: bool = False, sample: prep.Windows | None = None) -> Case:
    make, unit = partial(write_episodes, steps=steps, form=form, frames=frames), f"x {steps:,} steps"
    return Case(f"{form}-{steps}", make, count, unit, prep.Episodes(), ("episodes",), sample is not None, sample)


def _points(form: str) -> Case:
    make, patches = partial(write_clouds, points=20_000, form=form), prep.Patches(k=200, per_shape=100)
    return Case(form, make, 10, "x 20,000 points", prep.Points(), ("points",), form == "npy", patches)


CASES = {
    **{f"{form}, jpeg": _images(form, "jpeg") for form in CONTAINERS},
    "folders, raw": _images("folders", "raw"),
    "folders, float16": _images("folders", "raw", "float16"),
    "a pattern with splits": _laid_out("names", pattern="{split}/{label}_*.jpg", exclude="*_thumb*"),
    "a table of label sets": _laid_out("table", table="labels.csv", label_column="tags", label_separator="|"),
    "WebDataset": _laid_out("webdataset"),
    "stereo pairs": _laid_out("stereo", images=("left", "right")),
    "masks": _laid_out("masks"),
    **{f"{form} boxes": _laid_out(form, layout=form) for form in ("coco", "yolo", "voc")},
    "idx, raw": Case("idx", write_digits, 5000, "digits", prep.Images(), ("images",)),
    "custom": replace(_images("folders", "raw"), kernel=prep.Custom(_histogram), command=()),
    "npz episodes": _episodes("npz", 40, 1000, sample=prep.Windows(40, shift=4)),
    "tfrecord episodes": _episodes("tfrecord", 5, 1000),
    "episodes with frames": _episodes("tfrecord", 4, 200, frames=True, sample=prep.Windows(4, shift=4)),
    **{f"{form} points": _points(form) for form in ("npy", "ply", "xyz")},
}
