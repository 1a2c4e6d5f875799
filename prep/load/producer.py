"""The threads, processes and memory that turn a rank's plan into batches on its device."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from prep.errors import PrepError
from prep.fields import BOXES, KEY, Field
from prep.fields.deferred import ImageFormat
from prep.load.adapters.host import Host
from prep.load.order.numbering import Epochs
from prep.load.order.order import Order, RankPlan, Stage
from prep.load.pipeline.crops import Crop
from prep.load.pipeline.make import Pipeline
from prep.load.pipeline.transform import TransformFailed, check_alike
from prep.load.pipeline.workers import Workers
from prep.load.read.prefetch import Prefetcher, default_workers, window_size
from prep.load.read.resident import Resident
from prep.load.read.step_window import StepReads
from prep.load.read.stores import Stores
from prep.load.samplers.rows import Rows
from prep.load.samplers.sampler import BatchIndex, Sampler
from prep.load.select.choices import Fixed, Items, places_in
from prep.ops.buffer_pool import BufferPool
from prep.words import size_in_words

Batch = dict[str, Any]

VALID = "valid"

_LOAD_BYTES = 8 << 20
"""Small batches are made several at a time, as one load, because each load costs about 0.2 ms of Python."""
_WORKER_LOADS = 4
"""A load that goes to a worker costs about 1.5 ms in all, so it may be so many times as large: a tenth faster."""
_MOST_LOAD_SAMPLES, _MOST_TRANSFORMED = 16384, 64
_AHEAD_BYTES = 256 << 20
_NO_RESIZING = "A crop is resized on the CPU, so its rows can't be resident on {}. Leave one out."


@dataclass(frozen=True)
class _Running:
    process: int
    prefetcher: Prefetcher
    workers: Workers | None
    buffers: BufferPool


@dataclass
class Producer:
    """Makes one reader's batches. Its threads and workers last until `close`. A forked child starts its own."""

    stores: Stores
    wanted: Items
    """The rows of any epoch."""
    sampler: Sampler
    fields: Sequence[Field]
    pipeline: Pipeline
    device: Host
    epochs: Epochs
    batch_size: int
    pad: bool
    workers: int | None
    step_reads: StepReads | None
    resident: Resident | None = None
    _running: _Running | None = None
    _first_types: dict[str, str] = field(default_factory=dict)
    """What the transform gave for the first batch."""

    def batches(self, passes: Iterable[tuple[RankPlan, int]]) -> Iterator[Batch]:
        """The batches of each plan from its step on, with no pause between two plans."""
        self.device.select()
        running = self._started()

        def make(index: BatchIndex, sizes: list[int]) -> tuple[list[Batch], object]:
            with self.device.aside() as done:
                load = {name: self.device.send(value) for name, value in self._make(running, index).items()}
                return _split(load, sizes), done

        for batches, done in running.prefetcher.loads(passes, self.batch_size * self.pad, make):
            self.device.hand_over(done, (value for batch in batches for value in batch.values()))
            yield from batches

    def _make(self, running: _Running, index: BatchIndex) -> Batch:
        allocate, finish = running.buffers.empty, partial(self.sampler.finish, self.stores.manifest, index)
        columns = (
            self.resident.take(places_in(self.wanted, index.rows))
            if self.resident
            else self.sampler.gather(self.fields, index, allocate)
        )
        if self.pipeline.transforms:
            self.sampler.before_transform(index, columns)
        try:
            batch = self.pipeline.make(columns, index.samples, index.seed, allocate, running.workers, finish)
        except TransformFailed as error:
            raise error.at(KEY.decode(self.stores.row(int(index.rows[error.position]))[-1])) from None
        if self.pipeline.transforms:
            types = {name: str(getattr(values, "dtype", "")) for name, values in batch.items()}
            self._first_types = self._first_types or types
            check_alike(self._first_types, types)
        if self.pad:
            batch[VALID] = np.arange(len(index.rows)) < len(index.rows) - index.padding
        return batch

    def check(self, pipeline: Pipeline) -> None:
        """Raise unless resident rows, as they are kept, can go through this pipeline."""
        crop, images = pipeline.spatial.crop, pipeline.image_format
        if self.resident and self.device.remote and crop and crop.resizes:
            raise PrepError(_NO_RESIZING.format(self.device))
        if self.resident and self._kept_format(images, crop) != self.resident.format:
            raise PrepError("The resident rows were kept for another kind of crop. Make a new loader with this one.")

    def use(self, pipeline: Pipeline) -> None:
        """Between two passes. Loads and workers are sized for a crop, so another starts them anew."""
        if pipeline.spatial != self.pipeline.spatial:
            self.close()
            self.pipeline = pipeline

    def _kept_format(self, images: ImageFormat, crop: Crop | None) -> ImageFormat:
        """Resizing and padding on the CPU take pixels with their channels last."""
        warped = bool(crop and not crop.is_plain) and not self.device.remote
        return replace(images, normalised=False, on_device=False, planar=images.planar and not warped)

    def make_resident(self) -> None:
        """Decode every wanted row now, and keep it on the device."""
        manifest, device, images = self.stores.manifest, self.device, self.pipeline.image_format
        spec, crop = self.sampler.buffers(manifest, self.fields), self.pipeline.spatial.crop
        uneven = self.pipeline.spatial.varied or BOXES in self.fields
        if not isinstance(self.sampler, Rows) or spec.padded or uneven:
            raise PrepError("resident=True is for rows of one shape. Leave it out: other data is mapped, not decoded.")
        if device.remote and self.pipeline.transforms:
            raise PrepError(f"A transform runs on the CPU, so its rows can't be resident on {device}. Leave one out.")
        if device.remote and crop and crop.resizes:
            raise PrepError(_NO_RESIZING.format(device))
        device.select()
        if (size := len(self.wanted) * sum(spec.array_bytes)) > 0.9 * device.room():
            raise PrepError(
                f"{self.stores.uri} takes {size_in_words(size)} decoded, which won't fit in the "
                f"{size_in_words(device.room())} that {device} has free. Leave out resident=True."
            )
        kept, stores = self._kept_format(images, crop), self.stores
        epochs = Epochs(Fixed(self.wanted), stores.starts, stores.group_starts, None, shuffle=False)
        plain = replace(self, pipeline=Pipeline(kept), epochs=epochs, pad=False)
        order = Order(epochs.lanes, epochs.total, window_size(stores, self.wanted, epochs.total, False), 0, False)
        running, share = plain._started(), order.share(0, [Stage(1, self.batch_size, False)], 0)
        with device.aside():
            loads = running.prefetcher.loads([(share, 0)], 0, lambda index, _: plain._make(running, index))
            self.resident = Resident(loads, len(self.wanted), self.fields, kept, device)
        plain.close()

    def close(self) -> None:
        if (running := self._running) and running.process == os.getpid():
            running.prefetcher.close()
            if running.workers:
                running.workers.close()
        self._running = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None}

    def _started(self) -> _Running:
        if self._running and self._running.process == os.getpid():
            return self._running
        spatial, transforms = self.pipeline.spatial, self.pipeline.transforms
        spec = self.sampler.buffers(self.stores.manifest, fields := spatial.shaped(self.fields))
        batch_bytes = self.batch_size * max(1, sum(spec.array_bytes))
        per_sample = transforms or (not self.resident and any(column.compressed for column in fields))
        cpus = default_workers() if self.workers is None else self.workers
        resizing = bool(spatial.crop and spatial.crop.resizes)
        # With two threads each, no worker waits for a request.
        threads = max(1, 2 * cpus if per_sample else cpus if resizing else min(cpus, 4))
        steps_per_load = 1 if spec.padded else self._steps_per_load(batch_bytes, threads if per_sample else 0)
        least = cpus + 2 if resizing else 2  # Such loads are large, and take long enough to need every CPU.
        depth = max(least, min(threads + 2, _AHEAD_BYTES // (steps_per_load * batch_bytes)))
        threads, workers = min(threads, depth), None
        if per_sample and cpus:
            with suppress(OSError):  # As in a DataLoader's own worker. The batches are the same without.
                workers = Workers(min(cpus, threads), transforms)
        if transforms and not workers:
            threads = 0  # It seeds the global generators, which the training loop may be using.
        prefetcher = Prefetcher(
            self.stores, self.wanted, self.epochs, steps_per_load, threads, depth, not self.resident, self.step_reads
        )
        buffers = BufferPool((depth + 3) * max(1, len(spec.array_bytes) + bool(spatial.crop or spatial.varied)))
        self._running = _Running(os.getpid(), prefetcher, workers, buffers)
        return self._running

    def _steps_per_load(self, batch_bytes: int, requests: int) -> int:
        """`requests` is how many loads are with worker processes at once."""
        steps = _LOAD_BYTES // batch_bytes
        if requests:  # As far as memory allows, and the data set still has loads for every worker.
            form = self.pipeline.image_format
            made_bytes = batch_bytes * (4 if form.normalised and not form.on_device else 1)
            room = (
                min(_AHEAD_BYTES // made_bytes, self.epochs.total * self.epochs.unit // (8 * self.batch_size))
                // requests
            )
            steps = max(steps, min(room, _WORKER_LOADS * _LOAD_BYTES // batch_bytes))
        most = _MOST_TRANSFORMED if self.pipeline.transforms else _MOST_LOAD_SAMPLES
        return max(1, min(steps, most // self.batch_size))


def _split(load: Batch, sizes: list[int]) -> list[Batch]:
    """A load's batches, as views."""
    if len(sizes) == 1:
        return [load]
    ends = np.cumsum(sizes).tolist()
    parts = [
        value.split_with_sizes(sizes)
        if hasattr(value, "split_with_sizes")
        else [value[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        for value in load.values()
    ]
    return [dict(zip(load, values, strict=True)) for values in zip(*parts, strict=True)]
