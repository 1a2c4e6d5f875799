"""Ways to read images for training, each run as a process of its own. The last line printed is JSON."""

import json
import os
import random
import sys
import time
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import psutil
import torch

import prep
from benchmarks.peers.source import resized, samples
from benchmarks.peers.timing import rate

BATCH = 256
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_FASTEST = {"persistent_workers": True, "multiprocessing_context": "fork"}


class OnTheFly(torch.utils.data.Dataset):
    """The loader that prep replaces."""

    def __init__(self, root: str, height: int = 112, width: int = 96) -> None:
        self.samples, self.size = samples(root), (width, height)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, i: int) -> tuple[torch.Tensor, int]:
        pixels = np.asarray(resized(self.samples[i][0], *self.size)).transpose(2, 0, 1)
        values = np.subtract(pixels[..., ::-1] if np.random.rand() < 0.5 else pixels, np.float32(127.5), order="C")
        values /= 128
        return torch.from_numpy(values), self.samples[i][1]

    def loader(self, **options: Any) -> Any:
        workers = len(os.sched_getaffinity(0))
        return torch.utils.data.DataLoader(self, BATCH, True, num_workers=workers, **_FASTEST, **options)


def on_the_fly(root: str) -> float:
    """An epoch takes long, so this times a stretch of one. The loader is thus spared the pause between two."""
    batches = chain.from_iterable(repeat(OnTheFly(root).loader()))
    return rate(lambda: (len(labels) for _, labels in islice(batches, 16)))


def flipped_floats(uri: str) -> float:
    """The README's call."""
    batches = prep.Loader(uri, BATCH, flip=True)
    return rate(lambda: (len(batch["label"]) for batch in batches))


def loader(uri: str, resident: str = "") -> float:
    batches = prep.Loader(uri, BATCH, dtype=torch.uint8, resident=bool(resident))
    return rate(lambda: (len(batch["label"]) for batch in batches))


def _crops(uri: str, column: str, **options: Any) -> float:
    batches = prep.Loader(uri, BATCH, **options)
    return rate(lambda: (len(batch[column]) for batch in batches))


def random_crops(uri: str) -> float:
    return _crops(uri, "image", crop=prep.RandomResizedCrop(224), flip=True, dtype=torch.uint8)


def normalised_crops(uri: str) -> float:
    return _crops(uri, "image", crop=prep.RandomResizedCrop(224), flip=True, **IMAGENET)


def centre_crops(uri: str) -> float:
    return _crops(uri, "image", crop=prep.CenterCrop(224, resize=256), shuffle=False, dtype=torch.uint8)


def masked_crops(uri: str) -> float:
    return _crops(uri, "mask", crop=prep.RandomResizedCrop(224), flip=True, dtype=torch.uint8)


def augment(sample: dict[str, Any]) -> dict[str, Any]:
    """A random brightness and an erased square, on a uint8 CHW tensor."""
    image = sample["image"].mul(random.uniform(0.6, 1.4)).clamp_(max=255).byte()
    top, left = torch.randint(64, (2,)).tolist()
    image[:, top : top + 32, left : left + 32] = 0
    return {"image": image, "label": sample["label"]}


def transformed(uri: str) -> float:
    batches = prep.Loader(uri, BATCH, dtype=torch.uint8, transform=augment)
    return rate(lambda: (len(batch["label"]) for batch in batches))


def transformed_by_torch(uri: str) -> float:
    data = prep.Dataset(
        uri, transform=lambda row: augment(row | {"image": torch.from_numpy(row["image"]).movedim(2, 0)})
    )
    workers = len(os.sched_getaffinity(0))
    batches = torch.utils.data.DataLoader(data, BATCH, True, num_workers=workers, **_FASTEST)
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


def ray_columns(uri: str, scratch: str, rounds: str) -> dict[str, list[float]]:
    """For each way, images a second, and the seconds until its first batch. None shuffles.

    Ray's own column holds uint8, and is normalised in both places where it can be.
    """

    def in_tasks(batch: dict[str, Any]) -> dict[str, Any]:
        values = np.subtract(batch["image"], np.float32(127.5))
        values /= 128
        return batch | {"image": values}

    read = _ray().data.read_parquet
    read(uri).map_batches(prep.decoder(uri, dtype="uint8")).write_parquet(scratch, compression="none")
    ways = {
        "own": read(scratch),
        "uint8": read(uri).map_batches(prep.decoder(uri, dtype="uint8")),
        "normalised in tasks": read(scratch).map_batches(in_tasks),
        "normalised by the trainer": read(scratch),
        "float32": read(uri).map_batches(prep.decoder(uri)),
        "normaliser": read(uri).map_batches(prep.decoder(uri, dtype="uint8")),
    }
    in_the_trainer = {
        "normalised by the trainer": lambda batch: batch | {"image": batch["image"].float().sub_(127.5).div_(128)},
        "normaliser": prep.normaliser(uri),
    }

    def epoch(name: str) -> tuple[float, float]:
        start, count, first = time.perf_counter(), 0, 0.0
        for batch in map(in_the_trainer.get(name, dict), ways[name].iter_torch_batches(batch_size=BATCH)):
            count, first = count + len(batch["image"]), first or time.perf_counter() - start
        return count / (time.perf_counter() - start), first

    torch.set_num_threads(1)  # More would spin on the cores that Ray's tasks need.
    epoch("own"), epoch("float32")  # The workers import what they need.
    medians = np.median([list(map(epoch, ways)) for _ in range(int(rounds))], axis=0)
    return dict(zip(ways, medians.tolist(), strict=True))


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


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
