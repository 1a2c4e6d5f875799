"""Sets of photos of varied sizes, made from the few or many that `--photos` names, and class masks for them."""

import io
import os
import random
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image, ImageDraw, JpegImagePlugin

from benchmarks.harness import PREP, Bench, Unavailable, run
from benchmarks.made import photos
from prep.tools.made_faces import write_folders

COUNT, LONGEST, QUALITY = 10_240, 500, 90
_BLOCK = 16


def colour_jpegs(folder: Path, most: int) -> dict[Path, int]:
    """The number of pixels in each RGB JPEG under `folder`, for a random `most` of them if there are more."""
    paths, found = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")), {}
    for path in random.Random(0).sample(paths, min(most, len(paths))):
        with Image.open(path) as image:
            if (image.format, image.mode) == ("JPEG", "RGB") and min(image.size) >= _BLOCK:
                found[path] = image.width * image.height
    if not found:
        raise Unavailable(f"{folder} holds no colour JPEGs")
    return found


def variants(path: Path, count: int) -> Iterator[bytes]:
    """JPEGs with the size and the detail of the one at `path`, and about its bytes. Metadata is left out.

    Each has the photo's whole 16x16 blocks shifted around, and perhaps mirrored, and is encoded with the photo's own
    quantisation tables and subsampling. Nothing is resampled, and blocks stay on the JPEG grid, so nothing is blurred.
    They are distinct until there are four for each block.
    """
    with Image.open(path) as image:
        pixels = np.array(image)
        settings = {"qtables": image.quantization, "subsampling": JpegImagePlugin.get_sampling(image)}
        settings["progressive"] = "progressive" in image.info
    rows, columns = (side // _BLOCK for side in pixels.shape[:2])
    blocks = pixels[: rows * _BLOCK, : columns * _BLOCK]
    mirrors = [np.flip(blocks, axes).copy() for axes in ((), 0, 1, (0, 1))]
    moves = list(np.ndindex(len(mirrors), rows, columns))
    random.Random(0).shuffle(moves)
    for mirror, down, across in islice(cycle(moves), count):
        blocks[:] = np.roll(mirrors[mirror], (down * _BLOCK, across * _BLOCK), (0, 1))
        Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG", **settings)
        yield data.getvalue()


def multiplied(folder: Path, count: int) -> Iterator[tuple[int, bytes]]:
    """`count` labelled variants of the photos in `folder`.

    Each photo has an equal share, except that one with over twice the median's pixels has fewer in proportion.
    A few camera photos among small ones would otherwise be most of the work.
    """
    sizes = colour_jpegs(folder, count)
    pixels = np.array(list(sizes.values()))
    shares = np.minimum(1, 2 * np.median(pixels) / pixels).cumsum()
    counts = np.diff((shares / shares[-1] * count).round().astype(int), prepend=0)
    files = (data for path, times in zip(sizes, counts, strict=True) for data in variants(path, times))
    return ((number % 10, data) for number, data in enumerate(files))


def originals(bench: Bench) -> Path:
    """Class folders of photos as a user would have them. They are made up if there is no `--photos`."""
    count = bench.count(COUNT)
    if bench.photos is None:
        return bench.made(f"made-up-{count}", partial(write_folders, images=photos(count, 500, 375, 1.6)))
    name = f"real-{xxhash.xxh32_hexdigest(bytes(bench.photos.resolve()))}-{count}"
    return bench.made(name, partial(write_folders, images=multiplied(bench.photos, count)))


def plain(bench: Bench, source: Path) -> Path:
    """The class folders `source`, as Pillow shrinks them to 500 pixels and saves them at quality 90 in 4:2:0."""

    def shrunk() -> Iterator[tuple[int, bytes]]:
        for path in sorted(source.glob("*/*"), key=lambda path: int(path.stem)):
            with Image.open(path) as image:
                image.thumbnail((LONGEST, LONGEST), reducing_gap=None)
                image.save(data := io.BytesIO(), "JPEG", quality=QUALITY, subsampling="4:2:0")
            yield int(path.parent.name.removeprefix("id_")), data.getvalue()

    return bench.made(f"{source.name}-plain", partial(write_folders, images=shrunk()))


def mask(width: int, height: int, seed: int) -> Image.Image:
    """Class ids in regions with ragged edges.

    Like COCO's masks of things and stuff, one of 640x480 has five or six edges in a row and takes 6 kB as a grey PNG.
    """
    draws, image = np.random.default_rng(seed), Image.new("L", (width, height))
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    waves = np.arange(2, 30)[:, None]
    for size in sorted(draws.uniform(0.05, 0.5, draws.integers(8, 16)), reverse=True):
        ripples = np.sin(waves * angles + draws.uniform(0, 2 * np.pi, waves.shape)) / waves
        radii = size * (1 + 0.25 * ripples.sum(0))
        outline = (draws.random(2) + (radii * [np.cos(angles), np.sin(angles)]).T) * (width, height)
        ImageDraw.Draw(image).polygon(outline.ravel().tolist(), int(draws.integers(1, 200)))
    return image


def with_masks(bench: Bench, source: Path) -> Path:
    """The photos of the class folders `source` in `images/`, beside a PNG for each in `masks/`."""

    def write(folder: Path) -> None:
        (folder / "images").mkdir()
        (folder / "masks").mkdir()
        for path in source.glob("*/*"):
            os.link(path, folder / "images" / path.name)
            with Image.open(path) as image:
                mask(*image.size, int(path.stem)).save(folder / f"masks/{path.stem}.png")

    return bench.made(f"{source.name}-masks", write)


def prepare(source: Path, output: Path) -> float:
    """Store `source` at 500 pixels and quality 90. Gives the seconds that the whole process took."""
    flags = ["--longest", LONGEST, "--encoding", "jpeg", "--quality", QUALITY]
    return run(*PREP, "images", "--input", source, "--output", output, *flags).seconds


def prepared(bench: Bench, source: Path) -> Path:
    return bench.made(f"{source.name}-prepared", partial(prepare, source))


def described(bench: Bench) -> str:
    """What a row should call its input."""
    return "made-up photos" if bench.photos is None else "real photos"
