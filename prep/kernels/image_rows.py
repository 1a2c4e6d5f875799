"""An image to its row: decode, fit, encode, and count what the report shows."""

import threading
from collections import Counter
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from prep.errors import Unusable
from prep.kernels import Convert, Row
from prep.kernels.images import Images, too_dark
from prep.ops.decode import DARK, decode
from prep.ops.jpeg import Pixels, decode_jpeg, encode_jpeg
from prep.ops.jpeg_metadata import strip_metadata
from prep.records import Picture

_ONE_LARGE_IMAGE = threading.Lock()
"""One image may take all the memory that a CPU has, so the threads of a process take turns with the large ones."""


def converter(kernel: Images, figures: Counter[str]) -> Convert[Picture]:
    (column,) = kernel.columns()
    height, width, channels = shape = kernel.shape
    at_least = max(width, height) if kernel.draft and kernel.fit != "crop" and not kernel.keeps_size else 0
    as_jpeg, keeps_size = kernel.encoding == "jpeg", kernel.keeps_size

    background, bits, has_turn = kernel.background, kernel.bits or 16, False

    def take_turn() -> None:
        nonlocal has_turn
        has_turn = has_turn or _ONE_LARGE_IMAGE.acquire()

    def convert(data: Picture, measure: bool) -> Row:
        nonlocal has_turn
        try:
            return row(data, measure)
        finally:
            if has_turn:
                has_turn = False
                _ONE_LARGE_IMAGE.release()

    def row(data: Any, measure: bool) -> Row:
        pixels, form, size, rotated, faithful, brightest = decode(data, channels, background, at_least, take_turn, bits)
        if brightest and brightest < DARK and kernel.bits is None:
            raise Unusable(*too_dark(brightest, " --overwrite"))
        figures[_described(form, size, rotated)] += 1
        if not pixels.flags.c_contiguous:
            pixels = _fitting().packed(pixels)
        fits = pixels.shape == shape
        if not fits:
            if keeps_size:
                raise Unusable(
                    f"it is {pixels.shape[1]}x{pixels.shape[0]}, but the first image is {width}x{height}. "
                    "To bring them all to one size, pass --width, --height and --overwrite."
                )
            pixels = _fitting().fit(pixels, width, height, kernel.fit, kernel.filter, kernel.border)
        stored: Any = pixels
        if as_jpeg:
            stored = (fits and faithful and strip_metadata(data)) or encode_jpeg(pixels, kernel.quality)
        if measure:
            _measure(figures, pixels, stored if as_jpeg else None)
        return (column.encode(stored),)

    return convert


@cache
def _fitting() -> Any:
    """Images that already fit never load Numba, which takes longer than all of MNIST."""
    return import_module("prep.ops.fit")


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
