"""Ways to read faces for training, each run as a process of its own. The last line printed is JSON."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from itertools import islice
from typing import Any

import numpy as np
import psutil
import torch

import prep
from benchmarks.peers.source import resized, samples

BATCH = 256


def rate(epoch: Callable[[], Iterable[int]], seconds: float = 3) -> float:
    """Images a second, over whole epochs after the first."""
    sum(epoch())
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        count += sum(epoch())
    return count / (time.perf_counter() - start)


class OnTheFly(torch.utils.data.Dataset):
    """The loader that prep replaces."""

    def __init__(self, root: str, most: int | None = None) -> None:
        self.samples = samples(root)[:most]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, i: int) -> tuple[torch.Tensor, int]:
        pixels = np.asarray(resized(self.samples[i][0]), np.float32)
        pixels = pixels[:, ::-1] if np.random.rand() < 0.5 else pixels
        return torch.from_numpy(((pixels - 127.5) / 128).transpose(2, 0, 1)), self.samples[i][1]

    def loader(self, **options: Any) -> Any:
        workers = len(os.sched_getaffinity(0))
        return torch.utils.data.DataLoader(self, BATCH, True, num_workers=workers, persistent_workers=True, **options)


def on_the_fly(root: str) -> float:
    loader = OnTheFly(root, 10_000).loader()
    return rate(lambda: (len(labels) for _, labels in loader))


def loader(uri: str, resident: str = "") -> float:
    batches = prep.Loader(uri, BATCH, dtype=torch.uint8, resident=bool(resident))
    return rate(lambda: (len(batch["label"]) for batch in batches))


def cold(uri: str) -> float:
    start = time.perf_counter()
    count = sum(len(batch["label"]) for batch in prep.Loader(uri, BATCH, dtype=torch.uint8))
    return count / (time.perf_counter() - start)


def _ray() -> Any:
    import ray.data

    ray.init(include_dashboard=False, log_to_driver=False, object_store_memory=2 << 30)
    ray.data.DataContext.get_current().enable_progress_bars = False
    ray.data.range(8).map_batches(lambda batch: batch).materialize()
    return ray


def ray_shuffled(uri: str) -> float:
    ray, start = _ray(), time.perf_counter()
    data = ray.data.read_parquet(uri, shuffle="files").map_batches(prep.decoder(uri, dtype="uint8"))
    batches = data.iter_torch_batches(batch_size=BATCH, local_shuffle_buffer_size=16_000)
    return sum(len(batch["label"]) for batch in batches) / (time.perf_counter() - start)


def ray_columns(uri: str, scratch: str) -> dict[str, float]:
    """Unshuffled. Ray's own column holds uint8, and its batches are not normalised."""
    ray = _ray()
    ray.data.read_parquet(uri).map_batches(prep.decoder(uri, dtype="uint8")).write_parquet(scratch)
    ways = {
        "own": ray.data.read_parquet(scratch),
        "uint8": ray.data.read_parquet(uri).map_batches(prep.decoder(uri, dtype="uint8")),
        "float32": ray.data.read_parquet(uri).map_batches(prep.decoder(uri)),
    }
    return {
        name: rate(lambda data=data: (len(b["label"]) for b in data.iter_torch_batches(batch_size=BATCH)))
        for name, data in ways.items()
    }


def ray_labels(uri: str) -> list[int]:
    data = _ray().data.read_parquet(uri, shuffle="files").map_batches(prep.decoder(uri, flip=True))
    return [label for batch in islice(data.iter_batches(batch_size=BATCH), 60) for label in batch["label"].tolist()]


def small_calls(uri: str) -> list[float]:
    """How much longer a step takes while the loader works, and while an unrelated process keeps the other core busy.

    Short spells take turns. The second figure is what the cores cost each other, as when they are hyperthreads.
    """
    torch.set_num_threads(1)
    x, batches = torch.ones(8), iter(prep.Loader(uri, BATCH, dtype=torch.uint8, workers=1))
    next(batches)
    other = psutil.Popen([sys.executable, "-c", "while True: sum(range(999))"])

    def spell(loading: bool) -> float:
        start = time.perf_counter()
        for _ in range(5):
            _ = loading and next(batches)
            for _ in range(8000):
                x.add(1).sum()
        return time.perf_counter() - start

    ratios = []
    for _ in range(40):
        other.suspend()
        alone, loading = spell(False), spell(True)
        time.sleep(0.05)  # Read-ahead fills up, and the loader falls idle.
        other.resume()
        ratios.append((loading / alone, spell(False) / alone))
    other.kill()
    return np.median(ratios, axis=0).tolist()


def full_size(uri: str, steps: str) -> dict[str, float]:
    def memory() -> int:
        return sum(p.memory_full_info().pss for p in [psutil.Process(), *psutil.Process().children()])

    start = time.perf_counter()
    batches = prep.Loader(uri, BATCH, dtype=torch.uint8)
    going = iter(batches)
    next(going)
    first = time.perf_counter() - start
    used = [memory() for step, _ in enumerate(islice(going, int(steps))) if step % 25 == 0]
    state = batches.state_dict()
    batches.close()
    state["stages"][0]["steps"] = len(batches) * 9 // 10
    start = time.perf_counter()
    batches = prep.Loader(uri, BATCH, dtype=torch.uint8, rank=1, world_size=4)
    batches.load_state_dict(state)
    next(iter(batches))
    half = len(used) // 2
    return {"first": first, "resume": time.perf_counter() - start, "early": max(used[:half]), "late": max(used[half:])}


def gpu_waiting(root: str, uri: str) -> dict[str, float]:
    """For each way of feeding MobileFaceNet on 4 cores, images a second. "no data" is the step alone."""
    from jobs.face_model import FaceModel

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:4])
    data = prep.Dataset(uri)
    model = FaceModel(data.num_classes, *data.image_size).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def train(batches: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> float:
        for step, (images, labels) in enumerate(islice(batches, 120)):
            if step == 20:
                torch.cuda.synchronize()
                start = time.perf_counter()
            with torch.autocast("cuda", torch.float16):
                embeddings = model.backbone(images.cuda(non_blocking=True))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                embeddings.float() @ model.centres.T, labels.cuda(non_blocking=True)
            ).backward()
            optimizer.step()
        torch.cuda.synchronize()
        return (step - 19) * BATCH / (time.perf_counter() - start)

    def decoded_on_the_gpu() -> Iterable[tuple[torch.Tensor, torch.Tensor]]:
        from torchvision.io import decode_jpeg

        for rows in torch.randperm(len(data)).split(BATCH):
            values = [data.stored.row(row) for row in rows.tolist()]
            images = decode_jpeg([torch.frombuffer(bytearray(v[0]), dtype=torch.uint8) for v in values], device="cuda")
            yield (torch.stack(images) - 127.5) / 128, torch.tensor([int.from_bytes(v[1], "little") for v in values])

    ours = prep.Loader(data, BATCH, flip=True, device="cuda")
    one = next(iter(ours))
    feeds = {
        "no data": [(one["image"], one["label"])] * 120,
        "on the fly": OnTheFly(root).loader(pin_memory=True),
        "Loader": ((batch["image"], batch["label"]) for batch in ours),
    }
    if find_spec("torchvision"):
        feeds["decoding on the GPU"] = decoded_on_the_gpu()
    return {name: train(batches) for name, batches in feeds.items()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
