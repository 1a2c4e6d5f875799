"""An image to its row: decode, fit, encode, and count what the report shows."""

from collections import Counter
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from prep.errors import Unusable
from prep.format.images import Pixels, decode_jpeg, encode_jpeg, normalise
from prep.kernels import Convert
from prep.kernels.decode import decode
from prep.kernels.images import Images


def converter(kernel: Images, figures: Counter[str]) -> Convert:
    (column,) = kernel.columns()
    height, width, channels = shape = kernel.shape
    at_least = max(width, height) if kernel.draft and kernel.fit != "crop" and not kernel.keeps_size else 0
    as_jpeg, as_floats, keeps_size = kernel.encoding == "jpeg", kernel.dtype != "uint8", kernel.keeps_size

    def convert(data: Any, measure: bool) -> tuple[Any, ...]:
        source = decode(data, channels, kernel.background, at_least)
        figures[_described(source.form, source.size, source.rotated)] += 1
        pixels = source.pixels if source.pixels.flags.c_contiguous else _fitting().packed(source.pixels)
        fits = pixels.shape == shape
        if not fits:
            if keeps_size:
                raise Unusable(
                    f"it is {pixels.shape[1]}x{pixels.shape[0]}, but the first image is {width}x{height}. "
                    "To bring them all to one size, pass --width, --height and --overwrite."
                )
            pixels = _fitting().fit(pixels, width, height, kernel.fit, kernel.filter, kernel.border)
        stored: Any = pixels
        if as_floats:
            stored = normalise(pixels, column.mean, column.std).astype(kernel.dtype, copy=False)
        elif as_jpeg:
            stored = bytes(data) if fits and source.faithful else encode_jpeg(pixels, kernel.quality)
        if measure:
            _measure(figures, pixels, stored if as_jpeg else None)
        return (stored,)

    return convert


@cache
def _fitting() -> Any:
    """Images that already fit never load Numba, which takes longer than all of MNIST."""
    return import_module("prep.kernels.fit")


@lru_cache(maxsize=1024)
def _described(form: str, size: tuple[int, int], rotated: bool) -> str:
    """Sizes go by the power of two that the longer side reaches, so that there are few figures however many images."""
    return f"source/{form}/{1 << max(size).bit_length() - 1}/{'rotated' if rotated else 'upright'}"


def _measure(figures: Counter[str], pixels: Pixels, jpeg: bytes | None) -> None:
    planes = pixels.reshape(-1, pixels.shape[2])[:: 1 if pixels.size < 1 << 14 else 7].T.astype(np.float64, order="C")
    figures["measured_images"] += 1
    figures["measured_pixels"] += planes.shape[1]
    for channel, plane in enumerate(planes):
        figures[f"sum/{channel}"] += int(plane.sum())
        figures[f"sum_of_squares/{channel}"] += int(np.einsum("i,i", plane, plane))
    if jpeg is not None:
        errors = np.subtract(decode_jpeg(jpeg, len(planes)), pixels, dtype=np.int16).ravel()
        figures["compared_values"] += pixels.size
        figures["squared_error"] += int(np.einsum("i,i", errors, errors, dtype=np.int64))
