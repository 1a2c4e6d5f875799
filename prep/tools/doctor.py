"""`prep.doctor`: try a training step at growing batch sizes, and say what holds it back."""

import gc
import math
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import psutil
import torch
from torch.overrides import TorchFunctionMode

from prep.errors import PrepError
from prep.load.adapters.device import copy_bytes_per_second, why_no_cuda
from prep.load.dataset import Dataset
from prep.load.loader import Loader
from prep.machine import usable_memory
from prep.tools.stages import Rates, measure_stages
from prep.words import size_in_words, time_in_words

Step = Callable[[dict[str, Any]], object]

_BATCH_SIZES = tuple(2**power for power in range(3, 15))

_WAITING = 0.1
"""A loop that waits for more of its time than this is bound by data."""

_REMEDIES = {
    "read": "reading is the slowest stage: move nearer the storage, enlarge the cache, or store jpeg",
    "decode": "decoding is the slowest stage: add CPUs, store raw, or pass resident=True",
    "gather": "the step is quicker than making its batch: use larger batches, more CPUs, or resident=True",
    "copy": "copying is the slowest stage: store smaller images, or pass resident=True",
}


@dataclass(frozen=True)
class Trial:
    batch_size: int
    samples_per_second: float
    peak_bytes: int
    """On the GPU, or else of this process."""
    waiting_share: float
    epoch_hours: float


@dataclass(frozen=True)
class Diagnosis:
    trials: list[Trial]
    out_of_memory_at: int | None
    finding: str
    """"bound by data", "bound by compute" or "not on the GPU at all"."""
    verdict: str


def doctor(
    step: Step,
    data: str | os.PathLike[str] | Dataset,
    *,
    device: str | torch.device | None = None,
    batch_sizes: Sequence[int] = _BATCH_SIZES,
    seconds: float = 2.0,
    expect_gpu: bool = True,
    **options: Any,
) -> Diagnosis:
    """Run `step(batch)` for about `seconds` at each batch size, until memory runs out, and print what it shows.

    The step really runs, so it changes the weights that it trains. `device` is the GPU if there is one.
    `options` are `Loader`'s. To train on the CPU on purpose, pass `expect_gpu=False`.
    """
    print("This runs your step for real, so its weights are changed by the trial. Build the model anew afterwards.")
    data = data if isinstance(data, Dataset) else Dataset(data)
    device = torch.device(device or ("cpu" if why_no_cuda() else "cuda"))
    to_gpu = copy_bytes_per_second() if device.type == "cuda" else None
    stages = measure_stages(data.reader, seconds, to_gpu)
    trials: list[Trial] = []
    places: Counter[str] = Counter()
    full = None
    print(f"{'batch':>7}{'samples/s':>12}{'peak memory':>14}{'waiting':>10}{'hours/epoch':>14}")
    for size in batch_sizes:
        growth = trials[-1].peak_bytes - trials[-2].peak_bytes if len(trials) > 1 else 0
        # The system would kill this process rather than refuse it, so on the CPU the limit must be foreseen.
        if device.type == "cpu" and growth * size / (trials[-1].batch_size if trials else 1) > 0.7 * usable_memory():
            full = size
            break
        try:
            with Loader(data, size, device=device, drop_last=True, **options) as loader:
                if not len(loader):
                    break
                per_row = loader.num_samples / len(data)
                supply = math.inf if options.get("resident") else stages.rates["read"] * per_row
                trials.append(trial := _trial(step, loader, seconds, supply, places))
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search("out of memory|allocate memory", str(error)):
                raise
            full = size
            break
        print(
            f"{size:>7,}{trial.samples_per_second:>12,.0f}{size_in_words(trial.peak_bytes):>14}"
            f"{trial.waiting_share:>10.1%}{trial.epoch_hours:>14.3g}"
        )
        if size / trial.samples_per_second > 2 * seconds:  # Larger ones would take minutes, and show the same.
            break
    gc.collect()
    torch.cuda.empty_cache()
    if full:
        print(f"{full:>7,}  out of memory")
    if not trials:
        raise PrepError(
            f"No batch of {batch_sizes[0]} {'fits in memory' if full else 'can be filled'}. Pass smaller batch_sizes."
        )
    finding, reason = _judge(trials, stages, per_row, places, expect_gpu)
    diagnosis = Diagnosis(trials, full, finding, f"Training is {finding}: {reason}.")
    print(diagnosis.verdict)
    return diagnosis


def _judge(
    trials: list[Trial], stages: Rates, per_row: float, places: Counter[str], expect_gpu: bool
) -> tuple[str, str]:
    if expect_gpu and places["cpu"] >= places.total() / 2:
        cause = why_no_cuda() or "a GPU is there, but the step computes on the CPU, so move the model to it"
        return "not on the GPU at all", cause.replace(". ", "; ")
    fastest = max(trial.samples_per_second for trial in trials)
    best = next(trial for trial in trials if trial.samples_per_second >= 0.95 * fastest)
    epoch = time_in_words(3600 * best.epoch_hours)
    pace = f"at batch {best.batch_size} it waits {best.waiting_share:.0%} of the time, and an epoch takes {epoch}"
    if best.waiting_share > _WAITING:
        slowest = stages.slowest if fastest > 0.5 * per_row * stages.rates[stages.slowest] else "gather"
        return "bound by data", f"{pace}; {_REMEDIES[slowest]}"
    return "bound by compute", f"{pace}, so only a faster step or device will help"


class _Places(TorchFunctionMode):
    """Counts the values that operations make, by the kind of device."""

    def __init__(self, places: Counter[str]) -> None:
        super().__init__()
        self._places = places

    def __torch_function__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self._places[result.device.type] += result.numel()
        return result


def _trial(step: Step, loader: Loader, seconds: float, supply: float, places: Counter[str]) -> Trial:
    """`supply` is the samples a second that storage keeps up. A short trial lives on read-ahead, and can't see it."""

    def settled() -> float:
        if loader.device.type == "cuda":
            torch.cuda.synchronize(loader.device)
        return time.perf_counter()

    batches = chain.from_iterable(repeat(loader))
    with _peak_memory(loader.device) as peak:
        batch = next(batches)
        with torch.compiler.set_stance("force_eager"), _Places(places):  # Compiled code would hide its operations.
            step(batch)
        step(next(batches))
        start, steps, waiting = settled(), 0, 0.0
        while steps < 3 or time.perf_counter() - start < seconds:
            asked = settled()
            batch = next(batches)
            waiting += time.perf_counter() - asked
            step(batch)
            steps += 1
        elapsed = settled() - start
    samples = steps * loader.batch_size
    rate = min(supply, samples / elapsed)
    return Trial(
        loader.batch_size,
        rate,
        peak[0],
        1 - (elapsed - waiting) * rate / samples,
        len(loader) * loader.batch_size / rate / 3600,
    )


@contextmanager
def _peak_memory(device: torch.device) -> Iterator[list[int]]:
    """Yields a list that holds the peak, in bytes, once the block has ended."""
    peak, done = [0], threading.Event()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        yield peak
        peak[0] = torch.cuda.max_memory_allocated(device)
        return

    def watch() -> None:
        while not done.wait(0.01) or not peak[0]:
            peak[0] = max(peak[0], psutil.Process().memory_info().rss)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()
