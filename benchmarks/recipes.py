"""The usual recipes for photos of varied sizes, stored at 500 pixels and quality 90, in batches of 256 crops of 224.

`prep`, torchvision and Pillow put channels first, which costs a pass. FFCV and DALI leave them last.
FFCV resizes with OpenCV, whose pixels are not Pillow's.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import prep
from benchmarks.harness import PREP, Bench, Row, Unavailable, peer, ratio, run
from benchmarks.inputs import folder_bytes
from benchmarks.loading import ours
from benchmarks.photo_sets import LONGEST, colour_jpegs, described, originals, plain, prepare, prepared, with_masks
from prep.tools.made_faces import write_folders


def _write_ffcv(source: Path, library: str, folder: Path) -> float:
    return peer("ffcv_write.py", source, folder / "f", "jpeg", library, LONGEST).seconds


def against_ffcv(bench: Bench) -> Iterator[Row]:
    source = originals(bench)
    beton = bench.made(f"{source.name}-ffcv", partial(_write_ffcv, source, "simplejpeg")) / "f"
    data = prepared(bench, source)
    rates = bench.race(
        {
            "random": lambda: ours("random_crops", data),
            "ffcv random": lambda: peer("ffcv_read.py", beton, "random").said,
            "centre": lambda: ours("centre_crops", data),
            "ffcv centre": lambda: peer("ffcv_read.py", beton, "centre").said,
        }
    )
    measure = f"Random resized crop and flip of {described(bench)}, uint8 out, against FFCV"
    yield ratio(rates, measure, "random", "ffcv random", 2.3)
    yield ratio(rates, f"Centre crop of {described(bench)}, uint8 out, against FFCV", "centre", "ffcv centre", 1.7)


def against_dali(bench: Bench) -> Iterator[Row]:
    """DALI reads files that are already at 500 pixels and quality 90, so it has as much to decode."""
    source = originals(bench)
    files, data = plain(bench, source), prepared(bench, source)
    rates = bench.race(
        {
            "dali random": lambda: peer("dali_read.py", files, "random").said,
            "random": lambda: ours("random_crops", data),
            "dali centre": lambda: peer("dali_read.py", files, "centre").said,
            "centre": lambda: ours("centre_crops", data),
        }
    )
    for recipe, measure in (("random", "Random resized crop and flip"), ("centre", "Centre crop")):
        measure = f"{measure} of {described(bench)}, uint8 out, against DALI on CPUs"
        yield ratio(rates, measure, recipe, f"dali {recipe}", None)


def against_torchvision(bench: Bench) -> Iterator[Row]:
    source = originals(bench)
    data = prepared(bench, source)
    rates = bench.race(
        {
            "torchvision": lambda: peer("torch_read.py", "normalised", source).said,
            "prep": lambda: ours("normalised_crops", data),
        }
    )
    measure = f"Random resized crop and flip of {described(bench)}, normalised, against torchvision on the originals"
    yield ratio(rates, measure, "prep", "torchvision", 4)


def preparing(bench: Bench) -> Iterator[Row]:
    source = originals(bench)
    writers = {name: lambda name=name: _write_ffcv(source, name, bench.fresh()) for name in ("simplejpeg", "pillow")}
    seconds = bench.race(writers | {"prep": lambda: prepare(source, bench.fresh())})
    manifest = prep.Dataset(bench.data / "out").manifest
    count, stored, files = manifest.rows, manifest.bytes, folder_bytes(plain(bench, source))
    bench.fresh()
    rates = {name: count / value for name, value in seconds.items()}
    measure = f"Preparing {count:,} {described(bench)} of {folder_bytes(source) / count / 1e3:.0f} kB, whole process"
    yield ratio(rates, f"{measure}, against FFCV's writer fed by simplejpeg", "prep", "simplejpeg", 1.5)
    yield ratio(rates, "The same, against FFCV's writer fed by Pillow", "prep", "pillow", 1.5)
    detail = f"{stored / count / 1e3:.1f} against {files / count / 1e3:.1f} kB a photo"
    yield Row("Their stored bytes, against plain JPEGs of the same pixels", stored / files, "x", detail, at_most=1.06)


def masks(bench: Bench) -> Iterator[Row]:
    source = originals(bench)
    pairs, shrunk = with_masks(bench, source), with_masks(bench, plain(bench, source))
    data = prepared(bench, pairs)
    rates = bench.race(
        {
            "pillow, shrunk": lambda: peer("torch_read.py", "masked", shrunk).said,
            "prep": lambda: ours("masked_crops", data),
            "pillow": lambda: peer("torch_read.py", "masked", pairs).said,
        }
    )
    measure = f"Random resized crop and flip of {described(bench)} and made-up masks, against Pillow in a `DataLoader`"
    yield ratio(rates, f"{measure} on files of 500 pixels and quality 90", "prep", "pillow, shrunk", 3)
    yield ratio(rates, "The same, against Pillow on the originals", "prep", "pillow", 3)


def agreement(bench: Bench) -> Iterator[Row]:
    """On the user's photos themselves, not on variants of them."""
    import torch

    paths = colour_jpegs(bench.photos or originals(bench), 200)
    write_folders(source := bench.fresh("few"), [(0, path.read_bytes()) for path in paths])
    builds = {"`raw` at their own size": [], "`jpeg` at 500 pixels": ["--longest", LONGEST, "--encoding", "jpeg"]}
    files = [bench.data / f"crops-{number}.npz" for number in range(len(builds))]
    for file, flags in zip(files, builds.values(), strict=True):
        run(*PREP, "images", "--input", source, "--output", output := bench.fresh(), *flags)
        crop = prep.CenterCrop(224, resize=256)
        (batch,) = prep.Loader(output, len(paths), shuffle=False, crop=crop, dtype=torch.uint8, key=True)
        np.savez(file, **dict(zip(batch["key"], batch["image"].numpy(), strict=True)))
    if not (results := peer("predictions.py", source, *files).said):
        raise Unavailable("timm/resnet18.a1_in1k could not be fetched from Hugging Face")
    for build, result, target in zip(builds, results, (100, None), strict=True):
        measure = f"ResNet-18 predicts as on Pillow's centre crops, for {described(bench)} stored as {build}"
        detail = f"{result['same']} of {len(paths)}; pixels differ by {result['difference']:.2g} of 255 on average"
        yield Row(measure, 100 * result["same"] / len(paths), "%", detail, target)


MEASUREMENTS = [against_ffcv, against_dali, against_torchvision, preparing, masks, agreement]
