"""What is read from these data sets, as digests. `make.py` recorded those of 0.1.0, which every release must give."""

import hashlib
from itertools import islice

import numpy as np

import prep

SETS = [
    "raw",
    "jpeg",
    "floats",
    "splits/train",
    "splits/val",
    "table",
    "pairs",
    "frames",
    "raw-frames",
    "points",
    "custom",
]

_AUGMENTED = {"flip": True, "crop": {"width": 12, "height": 13}, "key": True, "seed": 3}
_WINDOWS = {"length": 4, "min_length": 2, "goal": "frames", "normalise": ["obs"]}
LOADERS = {
    "jpeg": lambda root, **ranks: prep.Loader(root / "jpeg", 4, **_AUGMENTED, **ranks),
    "raw": lambda root, **ranks: prep.Loader(root / "raw", 3, drop_last=True, **_AUGMENTED, **ranks),
    "floats": lambda root, **ranks: prep.Loader(root / "floats", 4, **_AUGMENTED, **ranks),
    "numpy": lambda root, **ranks: prep.Dataset(root / "raw").batches(4, shuffle=True, dtype="float32", **ranks),
    "windows": lambda root, **ranks: prep.Loader(
        root / "frames", 2, sample=prep.Windows(**_WINDOWS), **_AUGMENTED, **ranks
    ),
    "patches": lambda root, **ranks: prep.Loader(root / "points", 2, sample=prep.Patches(k=8, per_shape=12), **ranks),
    "padded": lambda root, **ranks: prep.Loader(root / "custom", 2, **ranks),
    "unpaired": lambda root, **ranks: prep.Unpaired(root / "raw", root / "splits/val", 3, crop=9, flip=True, **ranks),
}


def digest(values):
    """Of a row or a batch. Adding zero makes every zero positive."""
    parts = []
    for name, value in sorted(values.items()):
        array = np.asarray(value)
        parts.append((name, array.dtype.name, array.shape, (array + 0 if array.dtype.kind == "f" else array).tolist()))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def read_set(path):
    data = prep.Dataset(path)
    return {"classes": data.classes, "rows": list(map(digest, data))}


def resume(root, name, state):
    """The rest of the state's epoch and the start of the next: on the two ranks that saved it, and on one."""
    batches = []
    for ranks in ({"rank": 0, "world_size": 2}, {"rank": 1, "world_size": 2}, {}):
        with LOADERS[name](root, workers=0, **ranks) as loader:
            loader.load_state_dict(state)
            batches.append([*map(digest, loader), *map(digest, islice(loader, 2))])
    return batches
