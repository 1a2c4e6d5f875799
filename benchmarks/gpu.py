"""The share of its time that a GPU waits for data, when four cores feed it with batches of 256.

Each feed trains the same model in bfloat16. The share is what it loses against training on one batch that is
already on the GPU.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import torch

import prep
from benchmarks.harness import PREP, PYTHON, Bench, Row, Unavailable, run
from benchmarks.images import photo_set
from benchmarks.inputs import face_folders, prepared_faces
from benchmarks.photo_sets import described, originals, prepared
from benchmarks.readers import BATCH, IMAGENET, OnTheFly

Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]
Feed = Callable[[], Batches]
CORES, WARM_UP, STEPS = 4, 20, 100


def _model(name: str, data: prep.Dataset) -> torch.nn.Module:
    if name == "ResNet-50":
        from torchvision.models import resnet50

        return resnet50(num_classes=data.num_classes)
    from jobs.face_model import EMBEDDING, FaceModel

    backbone = FaceModel(data.num_classes, *data.image_size).backbone
    return torch.nn.Sequential(backbone, torch.nn.Linear(EMBEDDING, data.num_classes, bias=False))


def _trained(model: torch.nn.Module, feed: Feed) -> float:
    """Images a second, through as many epochs as the steps take."""
    optimizer, batches = torch.optim.SGD(model.parameters(), 0.01), chain.from_iterable(feed() for _ in repeat(None))
    for steps in (WARM_UP, STEPS):
        start = time.perf_counter()
        for images, labels in islice(batches, steps):
            with torch.autocast("cuda", torch.bfloat16):
                scores = model(images.cuda(non_blocking=True).contiguous(memory_format=torch.channels_last))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores.float(), labels.cuda(non_blocking=True)).backward()
            optimizer.step()
        torch.cuda.synchronize()
    return STEPS * BATCH / (time.perf_counter() - start)


def _decoded_on_the_gpu(uri: str, finish: Callable[[list[torch.Tensor]], torch.Tensor]) -> Feed:
    """`finish` makes a normalised batch of the decoded images."""
    from torchvision.io import decode_jpeg

    stored = pq.read_table(uri, columns=["image", "label"])
    files = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in stored["image"].to_pylist()]
    labels = torch.tensor(stored["label"].to_pylist())

    def epoch() -> Batches:
        for rows in torch.randperm(len(files))[: len(files) // BATCH * BATCH].split(BATCH):
            yield finish(decode_jpeg([files[row] for row in rows.tolist()], device="cuda")), labels[rows]

    return epoch


def _flipped(images: list[torch.Tensor]) -> torch.Tensor:
    batch, mirrored = torch.stack(images), torch.rand(len(images), 1, 1, 1, device="cuda") < 0.5
    return (torch.where(mirrored, batch.flip(-1), batch) - 127.5) / 128


def _ours(uri: str, **options: Any) -> Feed:
    loader = prep.Loader(uri, BATCH, flip=True, device="cuda", drop_last=True, **options)
    return lambda: ((batch["image"], batch["label"]) for batch in loader)


def _one_size(root: str, jpeg: str, raw: str) -> dict[str, Feed]:
    on_the_fly = OnTheFly(root, *prep.Dataset(jpeg).image_size)
    return {
        "resizing on the fly": on_the_fly.loader(pin_memory=True, drop_last=True).__iter__,
        "`Loader`, `jpeg`": _ours(jpeg),
        "`Loader`, `raw`": _ours(raw),
        "`Loader`, `resident=True`": _ours(jpeg, resident=True),
        "torchvision's decoding on the GPU": _decoded_on_the_gpu(jpeg, _flipped),
    }


def _random_crops(root: str, jpeg: str) -> dict[str, Feed]:
    from torchvision.transforms import v2

    from benchmarks.peers.torch_read import crops, loader, normalise

    batches, crop = loader(crops(root), pin_memory=True, drop_last=True), v2.RandomResizedCrop(224)
    return {
        "torchvision on the originals": lambda: ((normalise(x.cuda(non_blocking=True)), y) for x, y in batches),
        "`Loader`, `jpeg`": _ours(jpeg, crop=prep.RandomResizedCrop(224), **IMAGENET),
        "torchvision's decoding on the GPU": _decoded_on_the_gpu(jpeg, lambda each: _flipped(list(map(crop, each)))),
    }


def rates(name: str, repeats: str, root: str, jpeg: str, raw: str = "") -> dict[str, float]:
    """For each feed, images a second. This runs as a process of its own. Without `raw`, the feeds give random crops."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    torch.backends.cudnn.benchmark = True
    model = _model(name, prep.Dataset(jpeg)).cuda().to(memory_format=torch.channels_last)
    feeds = _one_size(root, jpeg, raw) if raw else _random_crops(root, jpeg)
    one = next(iter(feeds["`Loader`, `jpeg`"]()))
    feeds = {"no data": lambda: [one], **feeds}
    return Bench(Path(), 1, int(repeats)).race({way: partial(_trained, model, feed) for way, feed in feeds.items()})


def _waiting(bench: Bench, name: str, inputs: Callable[[], Iterable[Path]], on: str = "") -> Iterator[Row]:
    if not torch.cuda.is_available() or not find_spec("torchvision"):
        raise Unavailable("it needs a GPU and torchvision")
    measured = run(PYTHON, "-m", "benchmarks.gpu", name, bench.repeats, *inputs()).said
    alone = measured.pop("no data")
    for way, rate in measured.items():
        detail = f"{rate:,.0f} images/s, against {alone:,.0f} with no loading"
        yield Row(
            f"{name} waits{on}, with {way}", 100 * (1 - rate / alone), "%", detail, None, 2 if "Loader" in way else None
        )


def faces(bench: Bench) -> Iterator[Row]:
    def inputs() -> list[Path]:
        count = bench.count(60_000)
        return [face_folders(bench, count), *(prepared_faces(bench, count, encoding) for encoding in ("jpeg", "raw"))]

    return _waiting(bench, "MobileFaceNet", inputs)


def photos(bench: Bench) -> Iterator[Row]:
    def prepare(encoding: str, folder: Path) -> None:
        flags = ["--width", 224, "--height", 224, "--encoding", encoding]
        run(*PREP, "images", "--input", photo_set(bench), "--output", folder, *flags)

    def inputs() -> list[Path]:
        return [photo_set(bench), *(bench.made(f"photos-224-{e}", partial(prepare, e)) for e in ("jpeg", "raw"))]

    return _waiting(bench, "ResNet-50", inputs)


def random_crops(bench: Bench) -> Iterator[Row]:
    def inputs() -> list[Path]:
        return [source := originals(bench), prepared(bench, source)]

    return _waiting(bench, "ResNet-50", inputs, f" for random resized crops of {described(bench)}")


MEASUREMENTS = [faces, photos, random_crops]

if __name__ == "__main__":
    print(json.dumps(rates(*sys.argv[1:])))
