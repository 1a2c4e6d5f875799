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

import pyarrow.parquet as pq
import torch

import prep
from benchmarks.harness import PREP, PYTHON, Bench, Row, Unavailable, run
from benchmarks.images import photo_set
from benchmarks.inputs import face_folders, prepared_faces
from benchmarks.readers import BATCH, OnTheFly

Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]
CORES, WARM_UP, STEPS = 4, 20, 100


def _model(name: str, data: prep.Dataset) -> torch.nn.Module:
    if name == "ResNet-50":
        from torchvision.models import resnet50

        return resnet50(num_classes=data.num_classes)
    from jobs.face_model import EMBEDDING, FaceModel

    backbone = FaceModel(data.num_classes, *data.image_size).backbone
    return torch.nn.Sequential(backbone, torch.nn.Linear(EMBEDDING, data.num_classes, bias=False))


def _trained(model: torch.nn.Module, feed: Callable[[], Batches]) -> float:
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


def _decoded_on_the_gpu(uri: str) -> Callable[[], Batches]:
    from torchvision.io import decode_jpeg

    stored = pq.read_table(uri, columns=["image", "label"])
    files = [torch.frombuffer(bytearray(file), dtype=torch.uint8) for file in stored["image"].to_pylist()]
    labels = torch.tensor(stored["label"].to_pylist())

    def epoch() -> Batches:
        for rows in torch.randperm(len(files))[: len(files) // BATCH * BATCH].split(BATCH):
            images = torch.stack(decode_jpeg([files[row] for row in rows.tolist()], device="cuda"))
            mirrored = torch.rand(len(rows), 1, 1, 1, device="cuda") < 0.5
            yield (torch.where(mirrored, images.flip(-1), images) - 127.5) / 128, labels[rows]

    return epoch


def rates(name: str, repeats: str, root: str, jpeg: str, raw: str) -> dict[str, float]:
    """For each feed, images a second. This runs as a process of its own."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    torch.backends.cudnn.benchmark = True
    data = prep.Dataset(jpeg)
    model = _model(name, data).cuda().to(memory_format=torch.channels_last)

    def ours(uri: str, **options: bool) -> Callable[[], Batches]:
        loader = prep.Loader(uri, BATCH, flip=True, device="cuda", drop_last=True, **options)
        return lambda: ((batch["image"], batch["label"]) for batch in loader)

    one = next(iter(ours(raw)()))
    feeds = {
        "no data": lambda: [one],
        "resizing on the fly": OnTheFly(root, *data.image_size).loader(pin_memory=True, drop_last=True).__iter__,
        "`Loader`, `jpeg`": ours(jpeg),
        "`Loader`, `raw`": ours(raw),
        "`Loader`, `resident=True`": ours(jpeg, resident=True),
        "torchvision's decoding on the GPU": _decoded_on_the_gpu(jpeg),
    }
    return Bench(Path(), 1, int(repeats)).race({way: partial(_trained, model, feed) for way, feed in feeds.items()})


def _waiting(bench: Bench, name: str, inputs: Callable[[], Iterable[Path]]) -> Iterator[Row]:
    if not torch.cuda.is_available() or not find_spec("torchvision"):
        raise Unavailable("it needs a GPU and torchvision")
    measured = run(PYTHON, "-m", "benchmarks.gpu", name, bench.repeats, *inputs()).said
    alone = measured.pop("no data")
    for way, rate in measured.items():
        detail = f"{rate:,.0f} images/s, against {alone:,.0f} with no loading"
        yield Row(
            f"{name} waits, with {way}", 100 * (1 - rate / alone), "%", detail, None, 2 if "Loader" in way else None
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


MEASUREMENTS = [faces, photos]

if __name__ == "__main__":
    print(json.dumps(rates(*sys.argv[1:])))
