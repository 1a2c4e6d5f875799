"""What happens to windows on the device: normalising, the goal, and the mask."""

from typing import Any

import numpy as np
import torch

from prep.format.manifest import Manifest
from prep.train.device import Device
from prep.train.windows import Windows


def finish_windows(windows: Windows, manifest: Manifest, tensors: dict[str, Any], device: Device) -> None:
    """In place. The tensors must be this load's own."""
    lengths = tensors["length"]
    mask = torch.arange(windows.length, device=device.torch) < lengths[:, None]
    for column in (column for column in manifest.columns if column.shape and column.name in tensors):
        name, values = column.name, tensors[column.name]
        asked = (
            windows.normalise and values.is_floating_point()
            if isinstance(windows.normalise, bool)
            else name in windows.normalise
        )
        if asked and (statistics := manifest.statistics.get(name)):
            values = tensors[name] = values if values.is_floating_point() else values.float()
            tiny = torch.finfo(values.dtype).tiny
            mean, std = (
                device.send(np.array([statistics.mean, statistics.std])).to(values.dtype).view(2, *values.shape[2:])
            )
            values.sub_(mean).div_(std.clamp(min=tiny))
        if name == windows.goal:
            last = values[torch.arange(len(values), device=device.torch), lengths - 1]
            tensors["goal"] = last[:, None].expand(values.shape)
        if windows.min_length and column.holds_pixels and device.torch.type == "cpu":
            plain = values.view(torch.uint8).numpy()
            for window, length in zip(plain, lengths.tolist(), strict=True):  # Writes only what is past the end.
                window[length:] = 0
        elif windows.min_length:
            values.mul_(mask.view(*mask.shape, *[1] * (values.ndim - 2)))
    tensors["mask"] = mask
