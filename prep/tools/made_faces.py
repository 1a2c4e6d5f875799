"""Made-up faces in Glint360K's two forms, for the demo, the tests and the benchmarks.

Each is a distinct 112x112 JPEG of 7 to 8 KB, like Glint360K's, since decoding time follows size.
"""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from prep.ops.jpeg import Pixels, encode_jpeg
from prep.sources.formats.recordio import MAGIC

_SIDE, _PLAY = 112, 8


def faces(count: int, per_identity: int = 47, seed: int = 0) -> Iterator[tuple[int, bytes]]:
    """Each image's identity and bytes, sorted by identity."""
    random = np.random.default_rng(seed)
    noise = Image.fromarray(random.integers(0, 256, (1024, 1024), np.uint8)).filter(ImageFilter.GaussianBlur(0.9))
    grain = np.repeat((np.asarray(noise, np.int16)[..., None] - 128) * 2 // 3, 3, axis=2)
    for number in range(count):
        if number % per_identity == 0:
            face = _face(random).astype(np.int16)
        x, y, u, v, light = random.integers(0, (_PLAY, _PLAY, 1024 - _SIDE, 1024 - _SIDE, 30)).tolist()
        pixels = face[y : y + _SIDE, x : x + _SIDE] + grain[v : v + _SIDE, u : u + _SIDE] + (light - 15)
        yield number // per_identity, encode_jpeg(pixels.clip(0, 255).astype(np.uint8), 95)


def _face(random: np.random.Generator) -> Pixels:
    def colour() -> tuple[int, ...]:
        return tuple(random.integers(30, 220, 3).tolist())

    wide, apart, mouth, tone = random.integers((30, 13, 9, 90), (42, 21, 18, 230)).tolist()
    image = Image.new("RGB", (_SIDE + _PLAY,) * 2, colour())
    pen = ImageDraw.Draw(image)
    pen.ellipse((54 - wide, 4, 66 + wide, 90), colour())
    pen.ellipse((60 - wide, 20, 60 + wide, 112), (tone, tone * 4 // 5, tone * 2 // 3))
    for x in (60 - apart, 60 + apart):
        pen.ellipse((x - 8, 51, x + 8, 60), (230, 230, 230))
        pen.ellipse((x - 4, 51, x + 4, 60), (40, 35, 30))
    pen.chord((60 - mouth, 82, 60 + mouth, 98), 0, 180, (150, 60, 60))
    return np.asarray(image.filter(ImageFilter.GaussianBlur(1)))


def write_folders(folder: Path, images: Iterable[tuple[int, bytes]]) -> None:
    for number, (identity, data) in enumerate(images):
        (folder / f"id_{identity}").mkdir(parents=True, exist_ok=True)
        (folder / f"id_{identity}" / f"{number}.jpg").write_bytes(data)


def write_recordio(folder: Path, images: Iterable[tuple[int, bytes]]) -> None:
    """Images from key 1, then the header record 0, then a record for each identity's range of keys."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "train.rec", "wb") as rec, open(folder / "train.idx", "w") as idx:

        def write(key: int, labels: tuple[int, int], data: bytes = b"") -> None:
            idx.write(f"{key}\t{rec.tell()}\n")
            rec.write(record(struct.pack("<IfQQff", 2, 0, key, 0, *labels) + data))

        firsts: dict[int, int] = {}
        key = 0
        for key, (identity, data) in enumerate(images, 1):
            firsts.setdefault(identity, key)
            write(key, (identity, 1), data)
        starts = [*firsts.values(), key + 1]
        write(0, (key + 1, key + 1 + len(firsts)))
        for i in range(len(firsts)):
            write(key + 1 + i, (starts[i], starts[i + 1]))


def record(content: bytes) -> bytes:
    """One RecordIO record, cut wherever the magic number falls on a word."""
    cuts = 4 * np.flatnonzero(np.frombuffer(content, "<u4", len(content) // 4) == MAGIC)
    parts = [content[start:stop] for start, stop in zip([0, *cuts + 4], [*cuts, len(content)], strict=True)]
    kinds = [1, *[2] * (len(parts) - 2), 3] if len(parts) > 1 else [0]
    framed = (struct.pack("<II", MAGIC, kind << 29 | len(part)) + part for kind, part in zip(kinds, parts, strict=True))
    return b"".join(framed) + bytes(-len(content) % 4)
