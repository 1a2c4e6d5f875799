"""The inputs of the matrix, and for each, the library calls that no program could do without."""

import gzip
import io
import pickle
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import pyarrow.parquet as pq
import simplejpeg
from scipy.spatial import cKDTree

import prep
from benchmarks.made import CONTAINERS, cloud, photos, write_clouds, write_digits, write_episodes
from prep.sources.tf_example import message

SIZE = {"width": 128, "height": 96}
_SIZE_FLAGS = ("--width", "128", "--height", "96")
_FRAME_STEPS = 200


@dataclass(frozen=True)
class Case:
    input: str
    make: Callable[[Path, int], object]
    count: int
    """Of the small input."""
    kernel: Any
    command: tuple[str, ...] = ()
    script: tuple[str, ...] = ()
    codec: Callable[[int], object] = int
    """The work for the sample of this number."""
    read: bool = False
    """Readers see only the output, so one source for each kernel and encoding goes through them."""
    sample: Any = None
    search: Callable[[int], object] | None = None
    """SciPy finding the patches of the shape of this number."""


def _examples(path: Path) -> None:
    example = message("Example")
    with open(path, "rb") as file:
        while head := file.read(12):
            data = file.read(int.from_bytes(head[:8], "little") + 4)[:-4]
            google_crc32c.value(data)
            for entry in example.FromString(data).features.feature:
                message("Feature").FromString(entry.value)


def _members(path: Path) -> None:
    with tarfile.open(path) as archive:
        archive.getmembers()


UNPACK: dict[str, Callable[[Path], object]] = {
    "*.tar*": _members,
    "*.zip": lambda path: zipfile.ZipFile(path).testzip(),
    "*.parquet": pq.read_table,
    "*.tfrecord*": _examples,
    "*.bin": lambda path: pickle.loads(path.read_bytes()),
    "*ubyte.gz": lambda path: gzip.decompress(path.read_bytes()),
    "obs_act_etc/*/*.npz": lambda path: dict(np.load(path)),
}
"""Each container's own library, reading it once."""


def _histogram(data: bytes) -> dict[str, Any]:
    return {"counts": np.bincount(np.frombuffer(data, np.uint8), minlength=256)}


def _image_cases() -> dict[str, Case]:
    def packed(form: str, folder: Path, count: int) -> object:
        return CONTAINERS[form](folder, list(photos(count, 200, 150, seed=9)))

    files = [data for _, data in photos(100, 200, 150, seed=9)]
    small = [np.ascontiguousarray(simplejpeg.decode_jpeg(data)[:96, :128]) for data in files]

    def decode(i: int) -> object:
        return simplejpeg.decode_jpeg(files[i % 100])

    def both_ways(i: int) -> object:
        return decode(i), simplejpeg.encode_jpeg(small[i % 100], 90, colorsubsampling="420")

    def to_halves(i: int) -> object:
        return decode(i), (small[i % 100] / np.float32(255)).astype(np.float16)

    def case(form: str, codec: Callable[[int], object], encoding: str, dtype: str = "uint8") -> Case:
        flags = (*_SIZE_FLAGS, "--encoding", encoding, "--dtype", dtype)
        script = "preprocess_lfw.py" if form in ("pairs", "bin") else "preprocess_glint.py"
        kernel = prep.Images(**SIZE, encoding=encoding, dtype=dtype)
        return Case(
            form, partial(packed, form), 1000, kernel, ("images", *flags), (script, *flags), codec, form == "folders"
        )

    return {f"{form}, jpeg": case(form, both_ways, "jpeg") for form in CONTAINERS} | {
        "folders, raw": case("folders", decode, "raw"),
        "folders, float16": case("folders", to_halves, "raw", "float16"),
        "idx, raw": Case(
            "idx", write_digits, 5000, prep.Images(), ("images",), ("preprocess_mnist.py", "--dtype", "uint8")
        ),
        "custom": Case(
            "folders",
            partial(packed, "folders"),
            1000,
            prep.Custom(_histogram),
            codec=lambda i: _histogram(files[i % 100]),
            read=True,
        ),
    }


def _episode_cases() -> dict[str, Case]:
    frames = [data for _, data in photos(100, 128, 128)]

    def case(form: str, count: int, steps: int = 1000, **more: Any) -> Case:
        make = partial(write_episodes, steps=steps, form=form, frames="codec" in more)
        return Case(f"{form}-{steps}", make, count, prep.Episodes(), ("episodes",), ("preprocess_play.py",), **more)

    return {
        "npz episodes": case("npz", 40, read=True, sample=prep.Windows(40, shift=4)),
        "tfrecord episodes": case("tfrecord", 5),
        "episodes with frames": case(
            "tfrecord",
            4,
            _FRAME_STEPS,
            codec=lambda _: [simplejpeg.decode_jpeg(frames[i % 100]).shape for i in range(_FRAME_STEPS)],
            read=True,
            sample=prep.Windows(4, shift=4),
        ),
    }


def _point_cases() -> dict[str, Case]:
    points, text = cloud(20_000, 0), io.BytesIO()
    np.savetxt(text, points, "%.6f")
    tree = cKDTree(points)

    def case(form: str) -> Case:
        return Case(
            form,
            partial(write_clouds, points=len(points), form=form),
            10,
            prep.Points(),
            ("points",),
            ("preprocess_points.py",),
            lambda _: cKDTree(np.loadtxt(io.BytesIO(text.getvalue())) if form == "xyz" else points),
            form == "npy",
            prep.Patches(k=200, per_shape=100),
            lambda i: tree.query(points[i % 200 :: 200], 200),
        )

    return {f"{form} points": case(form) for form in ("npy", "ply", "xyz")}


def cases() -> dict[str, Case]:
    return _image_cases() | _episode_cases() | _point_cases()
