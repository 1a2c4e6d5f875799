"""Choosing the device, and getting arrays onto it while the last step still runs."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from prep.errors import PrepError
from prep.fields import Image
from prep.fields.deferred import Tiled
from prep.fields.image_batch import ImageBatch, Rendered
from prep.fields.mask import Narrow
from prep.load.adapters.host import Host
from prep.ops.stored_values import Allocate, Numbers, StoredValues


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
    device, data = Device("cuda", torch.uint8), np.ones(32 << 20, np.uint8)
    for _ in range(3):  # The last time counts.
        start = time.perf_counter()
        device.send(data)
        torch.cuda.synchronize()
    return len(data) / (time.perf_counter() - start)


def _torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def _pinned(array: NDArray[Any]) -> torch.Tensor:
    """A copy in page-locked memory. `Tensor.pin_memory` would start an OpenMP team in each thread that calls it.

    The memory comes from torch's own allocator, which does not reuse it until the copies that read it have finished.
    So the caller may drop the result, and change `array`, as soon as it has begun a non-blocking copy.
    """
    tensor = torch.empty(array.shape, dtype=_torch_type(array.dtype), device="cpu", pin_memory=True)
    np.copyto(tensor.numpy(), array)
    return tensor


class Device(Host):
    """Where batches go. Never anywhere else than asked."""

    tensors = True

    def __init__(self, device: str | int | torch.device, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        try:
            self.torch = torch.device(f"cuda:{device}" if isinstance(device, int) else device)
        except RuntimeError, TypeError:
            raise PrepError(f"device can't be {device!r}. Give one such as 'cpu', 'cuda' or 'cuda:1'.") from None
        self.is_cuda = self.torch.type == "cuda"
        if self.is_cuda and (cause := why_no_cuda()):
            raise PrepError(f"device={device!r} was asked for, but {cause}.")
        if self.is_cuda and (self.torch.index or 0) >= torch.cuda.device_count():
            raise PrepError(f"device={device!r} was asked for, but torch sees {torch.cuda.device_count()} GPUs.")
        try:
            torch.empty(0, device="cpu" if self.is_cuda else self.torch)
        except RuntimeError, AssertionError, ImportError:
            raise PrepError(f"device={device!r} was asked for, but this torch can't use it.") from None
        self._stream: Any = None
        self.remote = self.torch.type != "cpu"

    def __str__(self) -> str:
        return str(self.torch)

    def select(self) -> None:
        """In the caller's thread, whose current GPU is the one that a bare "cuda" means."""
        if self.is_cuda and self._stream is None:
            self._stream = torch.cuda.Stream(self.torch)
            self.torch = self._stream.device

    def send(self, value: Any) -> Any:
        if isinstance(value, Tiled):
            once = self.send(value.values)
            return once.expand(-1, value.steps, *once.shape[2:])
        if isinstance(value, Rendered):
            images = self.send(value.pixels)
            if value.shift_and_scale is not None:
                shift, scale = self.send(value.shift_and_scale)
                images = images.float().sub_(shift).div_(scale)
                if not value.real.all():
                    images.masked_fill_(self.send(~value.real)[..., None, None, None], 0)
                if value.extents is not None:
                    heights, widths = self.send(value.extents).T[..., None, None, None]
                    down, across = (torch.arange(side, device=self.torch) for side in images.shape[-2:])
                    images.masked_fill_((down[:, None] >= heights) | (across >= widths), 0)
            return images.to(self.dtype)
        if isinstance(value, Narrow):
            return self.send(value.values).long()
        if not isinstance(value, np.ndarray):
            return value
        if self.is_cuda:
            return _pinned(value).to(self.torch, non_blocking=True)
        return torch.from_numpy(value).to(self.torch)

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

    def hand_over(self, done: Any, values: Iterable[object]) -> None:
        """Make the caller's stream wait for that work, and keep the memory until that stream is through with it."""
        if self.is_cuda:
            current = torch.cuda.current_stream(self.torch)
            current.wait_event(done)
            for tensor in values:
                if isinstance(tensor, torch.Tensor):
                    tensor.record_stream(current)

    def room(self) -> int:
        if not self.is_cuda:
            return super().room()
        unused = torch.cuda.memory_reserved(self.torch) - torch.cuda.memory_allocated(self.torch)
        return torch.cuda.mem_get_info(self.torch)[0] + unused

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        if not self.remote:
            return super().empty(shape, dtype)
        return torch.empty(shape, dtype=_torch_type(dtype), device=self.torch)

    def store(self, whole: Any, first: int, rows: NDArray[Any]) -> None:
        super().store(whole, first, self.send(rows) if self.remote else rows)

    def take(self, whole: Any, rows: Numbers) -> Any:
        return whole.index_select(0, self.send(rows)) if self.remote else super().take(whole, rows)

    def kept_images(self, field: Image, whole: Any, planar: bool) -> ImageBatch:
        if not self.remote:
            return super().kept_images(field, whole, planar)
        rows, form = np.arange(len(whole)), field.dtype if whole.is_floating_point() else "chw"
        settings: Any = StoredValues(rows, rows), rows, form, field.image_size, field.mean, field.std
        return _ResidentImages(*settings, whole=whole, device=self)


@dataclass(frozen=True, kw_only=True)
class _ResidentImages(ImageBatch):
    """Images on a device, which applies their geometry. The offsets of their `values` are their rows in `whole`."""

    whole: torch.Tensor
    device: Device

    def _rendered(self, planar: bool, numbers: NDArray[np.float32] | None, allocate: Allocate) -> Any:
        images = self.device.take(self.whole, self.values.offsets)
        if self.geometry:
            down, across = map(self.device.send, self.geometry.sources())
            down, across = down[:, None, :, None], across[:, None, None, :]
            images = images.take_along_dim(down.clamp(0), 2).take_along_dim(across.clamp(0), 3)
            if not self.geometry.is_plain:
                fill = self.device.send(np.array(self.geometry.border.fill, np.uint8))
                images = images.where((down >= 0) & (across >= 0), fill[:, None, None])
        return images
