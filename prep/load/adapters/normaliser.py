"""Normalising on the training device, so that Ray's object store carries a quarter of the bytes."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from prep.errors import PrepError
from prep.fields import Image
from prep.format.versions import open_version
from prep.load.pipeline.make import PerChannel, per_channel
from prep.ops.normalise import shift_and_scale
from prep.storage import FIRST_CONTACT, open_folder


def normaliser(
    uri: str | os.PathLike[str], *, mean: PerChannel | None = None, std: PerChannel | None = None
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """A function that turns a batch of `decoder(uri, dtype="uint8")` into the one that `decoder(uri)` would give.

    Images become normalised float32. The batch may hold NumPy arrays, or torch tensors on any device, where
    the work is then done. `mean` and `std` replace the stored ones.
    """
    columns = open_version(open_folder(uri, FIRST_CONTACT)).manifest.columns
    if not (images := [own for own in columns if isinstance(own, Image)]):
        raise PrepError(f"normaliser is for images, and {os.fspath(uri)} has none.")
    means, stds = per_channel("mean", mean, images), per_channel("std", std, images)
    numbers = {own.name: shift_and_scale(means or own.mean, stds or own.std, len(own.mean)) for own in images}
    placed: dict[tuple[str, str], Any] = {}

    def normalised(name: str, pixels: Any) -> Any:
        if not str(pixels.dtype).endswith("uint8"):
            raise PrepError(
                f'normaliser takes uint8 images, but {name} is {pixels.dtype}. Give decoder dtype="uint8", '
                "and a crop if the images' sizes vary."
            )
        if (key := (name, repr(pixels.device))) not in placed:
            on_host = isinstance(pixels, np.ndarray)
            placed[key] = numbers[name] if on_host else pixels[:0].float().new_tensor(numbers[name])
        shift, scale = placed[key]
        values = pixels - shift
        values /= scale
        return values

    def normalise(batch: Mapping[str, Any]) -> dict[str, Any]:
        return {name: normalised(name, values) if name in numbers else values for name, values in batch.items()}

    return normalise
