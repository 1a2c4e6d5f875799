"""Made-up photos, digits, episodes and point clouds, and the containers that people keep images in."""

import gzip
import io
import pickle
import struct
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.harness import ROOT
from prep.ops.jpeg import encode_jpeg
from prep.sources.formats.tf_example import masked_crc
from prep.tools.made_faces import write_folders, write_recordio

sys.path.append(str(ROOT / "tests"))
from tf_writer import tfrecord

Images = list[tuple[int, bytes]]


def photos(count: int, width: int, height: int, grain: float = 1.0, seed: int = 0) -> Iterator[tuple[int, bytes]]:
    """Distinct JPEGs with detail at every scale. Sizes vary by a fifth, and every fourth stands upright."""
    random, side = np.random.default_rng(seed), int(1.5 * width)
    canvas = np.zeros((side, side, 3), np.float32)
    for cells, weight in ((side // 90, 1.0), (side // 12, 0.4), (side // 3, 0.25 * grain)):
        layer = Image.fromarray(random.integers(0, 256, (cells, cells, 3), np.uint8)).resize((side, side))
        canvas += weight * (np.asarray(layer, np.float32) - 128)
    canvas = (
        (canvas + 128 + 7 * grain * random.standard_normal((side, side, 1), np.float32)).clip(0, 255).astype(np.uint8)
    )
    for number in range(count):
        across, down = (
            int(length * random.uniform(0.9, 1.1)) for length in (width, height)[:: -1 if number % 4 == 3 else 1]
        )
        x, y = random.integers(0, (side - across, side - down))
        yield number % 10, encode_jpeg(np.ascontiguousarray(canvas[y : y + down, x : x + across]), 90)


def _tar(path: Path, images: Images) -> None:
    with tarfile.open(path, "w:gz", compresslevel=1) if path.suffix == ".gz" else tarfile.open(path, "w") as archive:
        for number, (label, data) in enumerate(images):
            member = tarfile.TarInfo(f"id_{label}/{number}.jpg")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def _zip(folder: Path, images: Images) -> None:
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        for number, (label, data) in enumerate(images):
            archive.writestr(f"id_{label}/{number}.jpg", data)


def _parquet(folder: Path, images: Images) -> None:
    columns = {"image": [{"bytes": data, "path": None} for _, data in images], "label": [label for label, _ in images]}
    pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=100)


def _listed(folder: Path, images: Images) -> None:
    write_folders(folder, [(0, data) for _, data in images])
    (folder / "list.txt").write_text(
        "".join(f"id_0/{number}.jpg {label}\n" for number, (label, _) in enumerate(images))
    )


def _pairs(folder: Path, images: Images) -> None:
    (folder / "a").mkdir()
    for number, (_, data) in enumerate(images):
        (folder / f"a/a_{number:04}.jpg").write_bytes(data)
    (folder / "pairs.txt").write_text("".join(f"a {number} {number + 1}\n" for number in range(0, len(images) - 1, 2)))


CONTAINERS: dict[str, Callable[[Path, Images], object]] = {
    "folders": write_folders,
    "tar": lambda folder, images: _tar(folder / "a.tar", images),
    "zip": _zip,
    "parquet": _parquet,
    "tfrecord": lambda folder, images: (folder / "a.tfrecord").write_bytes(
        tfrecord(({"image": data, "label": label} for label, data in images), masked_crc)
    ),
    "tar.gz": lambda folder, images: _tar(folder / "a.tar.gz", images),
    "recordio": write_recordio,
    "list": _listed,
    "pairs": _pairs,
    "bin": lambda folder, images: (folder / "a.bin").write_bytes(
        pickle.dumps(([data for _, data in images[: len(images) // 2 * 2]], [True] * (len(images) // 2)))
    ),
}


def write_digits(folder: Path, count: int) -> None:
    """As sparse as MNIST, so that they unpack as fast."""
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (count, 28, 28), np.uint8) * (random.random((count, 28, 7)) < 0.19).repeat(4, 2)
    for kind, array in (("images-idx3", pixels), ("labels-idx1", random.integers(0, 10, count, np.uint8))):
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (folder / f"train-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes(), 1))


FIELDS = {"obs": 18, "acts": 7, "achieved_goals": 11}


def camera_frames(count: int) -> Iterator[tuple[int, bytes]]:
    """The 128x128 JPEGs that episodes hold."""
    for label, data in photos(count, 200, 200):
        yield label, encode_jpeg(np.asarray(Image.open(io.BytesIO(data)).resize((128, 128))), 90)


def write_episodes(folder: Path, count: int, steps: int, form: str, frames: bool = False) -> None:
    random = np.random.default_rng(0)
    shots = (data for _, data in camera_frames(count * steps))
    for episode in range(count):
        arrays = {name: random.uniform(-1, 1, (steps, width)).astype(np.float32) for name, width in FIELDS.items()}
        if form == "npz":
            (folder / f"obs_act_etc/{episode}").mkdir(parents=True)
            np.savez(folder / f"obs_act_etc/{episode}/data.npz", **arrays)
            continue
        examples = [
            {name: array[step] for name, array in arrays.items()} | {"sequence_id": episode, "sequence_index": step}
            for step in range(steps)
        ]
        for example in examples if frames else ():
            example["img"] = next(shots)
        (folder / f"{episode}.tfrecords").write_bytes(tfrecord(examples, masked_crc))


def cloud(count: int, seed: int) -> np.ndarray:
    """Points on a bumpy closed surface."""
    random = np.random.default_rng(seed)
    directions = random.standard_normal((count, 3), np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions * (1 + 0.2 * np.sin(directions @ random.uniform(2, 7, (3, 1)).astype(np.float32)))


def write_clouds(folder: Path, count: int, points: int, form: str = "npy") -> None:
    for shape in range(count):
        values, path = cloud(points, shape), folder / f"{shape}.{form}"
        if form == "ply":
            header = f"ply\nformat binary_little_endian 1.0\nelement vertex {points}\n"
            header += "".join(f"property float {axis}\n" for axis in "xyz")
            path.write_bytes(f"{header}end_header\n".encode() + values.tobytes())
        else:
            np.save(path, values) if form == "npy" else np.savetxt(path, values, "%.6f")
