"""`prep.doctor`: try a training step at growing batch sizes, and say what holds it back."""

import gc
import math
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil

from prep.errors import PrepError
from prep.fields import Image
from prep.format.manifest import read_splits
from prep.load.dataset import Dataset
from prep.load.samplers.groups import Groups
from prep.load.stream import Stream
from prep.load.unpaired import Unpaired
from prep.machine import usable_memory
from prep.storage import FIRST_CONTACT, open_folder
from prep.tools import frameworks
from prep.tools.stages import Rates, measure_stages
from prep.words import size_in_words, time_in_words

Step = Callable[[Any], object]

_BATCH_SIZES = tuple(2**power for power in range(3, 15))

_OUT_OF_MEMORY = re.compile("out of memory|allocate memory|RESOURCE_EXHAUSTED|ResourceExhausted")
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
    """On torch's GPU, or else of this process."""
    waiting_share: float
    epoch_hours: float
    """NaN for a loader that has no length."""


@dataclass(frozen=True)
class Diagnosis:
    trials: list[Trial]
    out_of_memory_at: int | None
    finding: str
    """"bound by data", "bound by compute" or "not on the GPU at all"."""
    verdict: str


def doctor(
    step: Step,
    data: str | os.PathLike[str] | Dataset | Iterable[Any],
    *,
    device: Any = None,
    batch_sizes: Sequence[int] = _BATCH_SIZES,
    seconds: float = 2.0,
    expect_gpu: bool = True,
    **options: Any,
) -> Diagnosis:
    """Run `step(batch)` for about `seconds` at each batch size, until memory runs out, and print what it shows.

    `data` is a data set, a folder of splits, or any loader, which is tried at its own batch size. For a data set,
    `options` are `Loader`'s, and `device` is the GPU if there is one. A step whose module imports TensorFlow or JAX,
    and not torch, gets NumPy arrays. The step really runs, so it changes the weights that it trains. To train on the
    CPU on purpose, pass `expect_gpu=False`.
    """
    if not callable(step):
        raise PrepError("doctor takes your step, which is a function of one batch, and then the data.")
    if isinstance(groups := options.get("sample"), Groups) and batch_sizes == _BATCH_SIZES:
        batch_sizes = [groups.classes * groups.each]
    print("This runs your step for real, so its weights are changed by the trial. Build the model anew afterwards.")
    if isinstance(data, str | os.PathLike):
        data = Dataset(_training_split(data))
    if not isinstance(data, Dataset) and (options or device is not None or batch_sizes != _BATCH_SIZES):
        raise PrepError(
            "A loader is tried as it is. Leave out device, batch_sizes and its options, or give a data set."
        )
    trials = _Trials(step, seconds)
    if isinstance(data, Dataset):
        trials.of_sizes(data, device, batch_sizes, options)
    else:
        trials.of_loader(data)
    finding, reason = trials.judge(expect_gpu)
    diagnosis = Diagnosis(trials.done, trials.full, finding, f"Training is {finding}: {reason}.")
    print(diagnosis.verdict)
    return diagnosis


def _training_split(uri: str | os.PathLike[str]) -> str | os.PathLike[str]:
    if not (splits := read_splits(folder := open_folder(uri, FIRST_CONTACT))):
        return uri
    split = next((name for name in splits if "train" in name.lower()), splits[0])
    print(f"Trying the split {split}.")
    return f"{folder.uri}/{split}"


class _Trials:
    def __init__(self, step: Step, seconds: float) -> None:
        self._step, self._seconds = step, seconds
        self.done: list[Trial] = []
        self.full: int | None = None
        """The batch size at which memory ran out."""
        self._stages: Rates | None = None
        self._per_row = 1.0
        self._on_a_gpu: tuple[bool | None, str] = None, ""
        print(f"{'batch':>7}{'samples/s':>12}{'peak memory':>14}{'waiting':>10}{'hours/epoch':>14}")

    def of_loader(self, loader: Iterable[Any]) -> None:
        """One of prep's own is put back where it was."""
        if not isinstance(loader, Stream | Unpaired):
            return self._try(loader, None, math.inf)
        state, self._stages = loader.state_dict(), measure_stages(loader.dataset.reader, self._seconds)
        self._try(loader, getattr(loader, "device", None), math.inf)
        return loader.load_state_dict(state)

    def of_sizes(self, data: Dataset, device: Any, batch_sizes: Sequence[int], options: dict[str, Any]) -> None:
        make, device, to_gpu = _reader(data, device, frameworks.used_by(self._step))
        self._stages, trials = measure_stages(data.reader, self._seconds, to_gpu), self.done
        for size in batch_sizes:
            growth = trials[-1].peak_bytes - trials[-2].peak_bytes if len(trials) > 1 else 0
            # The system would kill this process rather than refuse it, so on the CPU the limit must be foreseen.
            if not to_gpu and growth * size / (trials[-1].batch_size if trials else 1) > 0.7 * usable_memory():
                self.full = size
                break
            try:
                with make(size, **{"drop_last": not options.get("pad")} | options) as loader:
                    if not len(loader):
                        break
                    self._per_row = loader.num_samples / len(data)
                    supply = self._stages.rates["read"] * self._per_row
                    self._try(loader, device, math.inf if options.get("resident") else supply)
            except Exception as error:
                if not (isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}")):
                    raise
                self.full = size
                break
            if size / trials[-1].samples_per_second > 2 * self._seconds:  # Larger ones would show the same, slowly.
                break
        gc.collect()
        if to_gpu:
            sys.modules["torch"].cuda.empty_cache()
        if self.full:
            print(f"{self.full:>7,}  out of memory")
        if not trials:
            finding = "fits in memory" if self.full else "can be filled"
            raise PrepError(f"No batch of {batch_sizes[0]} {finding}. Pass smaller batch_sizes.")

    def _try(self, loader: Iterable[Any], device: Any, supply: float) -> None:
        """`supply` is the samples a second that storage keeps up. A short trial lives on read-ahead."""
        with _peak_memory(device) as peak, closing(_endless(loader)) as batches:
            size = frameworks.batch_size_of(batch := next(batches))
            self._on_a_gpu = frameworks.computes_on_a_gpu(lambda: self._step(batch), frameworks.used_by(self._step))
            frameworks.wait_for(self._step(next(batches)))
            start, steps, waiting = time.perf_counter(), 0, 0.0
            while steps < 3 or time.perf_counter() - start < self._seconds:
                asked = time.perf_counter()
                batch = next(batches)
                waiting += time.perf_counter() - asked
                frameworks.wait_for(self._step(batch))
                steps += 1
            elapsed = time.perf_counter() - start
        rate = min(supply, steps * size / elapsed)
        share, hours = 1 - (elapsed - waiting) * rate / (steps * size), _length(loader) * size / rate / 3600
        self.done.append(Trial(size, rate, peak[0], share, hours))
        print(f"{size:>7,}{rate:>12,.0f}{size_in_words(peak[0]):>14}{share:>10.1%}{hours:>14.3g}")

    def judge(self, expect_gpu: bool) -> tuple[str, str]:
        on_a_gpu, cause = self._on_a_gpu
        if expect_gpu and on_a_gpu is False:
            return "not on the GPU at all", cause
        fastest, stages = max(trial.samples_per_second for trial in self.done), self._stages
        best = next(trial for trial in self.done if trial.samples_per_second >= 0.95 * fastest)
        pace = f"at batch {best.batch_size} it waits {best.waiting_share:.0%} of the time"
        pace += f", and an epoch takes {time_in_words(3600 * best.epoch_hours)}" if best.epoch_hours > 0 else ""
        doubt = ". The doctor can't tell whether the step runs on a GPU" * (expect_gpu and on_a_gpu is None)
        if best.waiting_share <= _WAITING:
            return "bound by compute", f"{pace}, so only a faster step or device will help{doubt}"
        if stages is None:
            return "bound by data", f"{pace}; the doctor can't tell which stage of this loader is slow{doubt}"
        slowest = stages.slowest if fastest > 0.5 * self._per_row * stages.rates[stages.slowest] else "gather"
        return "bound by data", f"{pace}; {_REMEDIES[slowest]}{doubt}"


def _reader(data: Dataset, device: Any, used: list[str]) -> tuple[Callable[..., Stream], Any, float | None]:
    """What makes a loader for a batch size, torch's device if any, and the bytes a second that reach a GPU."""
    if device is None and "torch" not in (used or frameworks.installed()):
        dtype = "float32" if any(isinstance(own, Image) for own in data.manifest.columns) else None
        return partial(data.batches, shuffle=True, dtype=dtype), None, None
    from prep.load.adapters.device import Device, copy_bytes_per_second, why_no_cuda
    from prep.load.loader import Loader

    device = Device(device or ("cpu" if why_no_cuda() else "cuda"), None).torch  # type: ignore[arg-type]
    return partial(Loader, data, device=device), device, copy_bytes_per_second() if device.type == "cuda" else None


def _endless(loader: Iterable[Any]) -> Generator[Any]:
    while True:
        count = 0
        for count, batch in enumerate(loader, 1):  # noqa: B007
            yield batch
        if not count:
            raise PrepError("The loader gave no batch. Give one that can be iterated again, or a longer one.")


def _length(loader: Any) -> float:
    try:
        return len(loader)
    except TypeError:
        return math.nan


@contextmanager
def _peak_memory(device: Any) -> Iterator[list[int]]:
    """Yields a list that holds the peak, in bytes, once the block has ended."""
    peak, done = [0], threading.Event()
    if device is not None and device.type == "cuda":
        torch = sys.modules["torch"]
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
