"""Choosing the device, and getting arrays onto it while the last step still runs."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.machine import local_ranks, usable_memory
from prep.train.buffer_pool import BufferPool
from prep.train.gather import Repeated


def why_no_cuda() -> str | None:
    """The cause and its remedy, or None if torch can use a GPU."""
    if torch.cuda.is_available():
        return None
    if not torch.backends.cuda.is_built():
        return (
            f"this torch ({torch.__version__}) is a CPU-only build. Install a CUDA build: see pytorch.org/get-started"
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and visible.strip() in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU. Unset it, or under Ray ask for a GPU"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        said = " ".join(str(error).split()).split(". ")[0].rstrip(".")
    else:
        said = "it reports no GPU"
    hidden = f", check CUDA_VISIBLE_DEVICES={visible!r}" if visible else ""
    return (
        f"torch is built for CUDA {torch.version.cuda}, so the cause is the driver ({said}). "
        f"Check that `nvidia-smi` lists a GPU and at least that CUDA version{hidden}, and give a container --gpus all"
    )


def gpu_names() -> list[str]:
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [f"{card.name} ({card.total_memory / 1e9:.0f} GB)" for card in cards]


def copy_bytes_per_second() -> float:
    """To the current GPU, the way that batches go."""
    device, data = Device("cuda"), np.ones(32 << 20, np.uint8)
    for _ in range(3):  # The last time counts.
        start = time.perf_counter()
        device.send(data)
        torch.cuda.synchronize()
    return len(data) / (time.perf_counter() - start)


def _pinned(array: NDArray[Any]) -> torch.Tensor:
    """A copy in page-locked memory. `Tensor.pin_memory` would start an OpenMP team in each thread that calls it.

    The memory comes from torch's own allocator, which does not reuse it until the copies that read it have finished.
    So the caller may drop the result, and change `array`, as soon as it has begun a non-blocking copy.
    """
    dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
    tensor = torch.empty(array.shape, dtype=dtype, device="cpu", pin_memory=True)
    np.copyto(tensor.numpy(), array)
    return tensor


class Device:
    """Where batches go. Never anywhere else than asked."""

    def __init__(self, device: str | int | torch.device) -> None:
        try:
            self.torch = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
        except (RuntimeError, TypeError):
            raise PrepError(f"device can't be {device!r}. Give one such as 'cpu', 'cuda' or 'cuda:1'.") from None
        self.is_cuda = self.torch.type == "cuda"
        if self.is_cuda and (cause := why_no_cuda()):
            raise PrepError(f"device={device!r} was asked for, but {cause}.")
        if self.is_cuda and (self.torch.index or 0) >= torch.cuda.device_count():
            raise PrepError(f"device={device!r} was asked for, but torch sees {torch.cuda.device_count()} GPUs.")
        try:
            torch.empty(0, device="cpu" if self.is_cuda else self.torch)
        except (RuntimeError, AssertionError, ImportError):
            raise PrepError(f"device={device!r} was asked for, but this torch can't use it.") from None
        self._stream: Any = None
        self._spares = BufferPool(spares=4)

    def settle(self) -> None:
        """In the caller's thread, whose current GPU is the one that a bare "cuda" means."""
        if self.is_cuda and self._stream is None:
            self._stream = torch.cuda.Stream(self.torch)
            self.torch = self._stream.device

    def room(self) -> int:
        """Bytes that this rank could keep there."""
        if self.is_cuda:
            unused = torch.cuda.memory_reserved(self.torch) - torch.cuda.memory_allocated(self.torch)
            return torch.cuda.mem_get_info(self.torch)[0] + unused
        return usable_memory() // local_ranks()

    def send(self, value: Any) -> Any:
        """An array as a tensor there; anything else as it is. Use within `aside`."""
        if isinstance(value, Repeated):
            return self.rows(self.send(value.values), value.index.ravel()).unflatten(0, value.index.shape)
        if not isinstance(value, np.ndarray):
            return value
        if self.is_cuda:
            return _pinned(value).to(self.torch, non_blocking=True)
        return torch.from_numpy(value).to(self.torch)

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        if self.torch.type != "cpu":
            return torch.empty(shape, dtype=dtype, device=self.torch)
        return torch.from_numpy(self._spares.empty(math.prod(shape) * dtype.itemsize)).view(dtype).view(shape)

    def rows(self, values: torch.Tensor, index: NDArray[np.int64]) -> torch.Tensor:
        """`values[index]`. On the CPU, torch would wake a team of threads, which then spin beside the decoders."""
        if self.torch.type != "cpu":
            return torch.index_select(values, 0, self.send(index))
        taken = self.empty((len(index), *values.shape[1:]), values.dtype)
        np.take(values.numpy(), index, 0, taken.numpy(), "clip")
        return taken

    @contextmanager
    def aside(self) -> Iterator[Any]:
        """Work in a stream of our own. Yields the event for `hand_over`."""
        if not self.is_cuda:
            yield None
            return
        done = torch.cuda.Event()
        with torch.cuda.device(self.torch), torch.cuda.stream(self._stream):
            yield done
            done.record(self._stream)

    def hand_over(self, done: Any, tensors: Iterator[Any]) -> None:
        """Make the caller's stream wait for that work, and keep the memory until that stream is through with it."""
        if self.is_cuda:
            current = torch.cuda.current_stream(self.torch)
            current.wait_event(done)
            for tensor in tensors:
                if isinstance(tensor, torch.Tensor):
                    tensor.record_stream(current)
