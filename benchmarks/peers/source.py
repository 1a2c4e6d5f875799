"""Reading class folders one file at a time: the usual way, and the fastest. Each imports only what it uses."""

import os
from functools import cache
from typing import Any


def samples(root: str) -> list[tuple[str, int]]:
    folders = sorted(entry.path for entry in os.scandir(root) if entry.is_dir())
    return [(f"{folder}/{name}", label) for label, folder in enumerate(folders) for name in sorted(os.listdir(folder))]


@cache
def _pillow() -> Any:
    from PIL import Image

    return Image


@cache
def _opencv() -> tuple[Any, Any]:
    import cv2
    import simplejpeg

    cv2.setNumThreads(0)  # There is a process for each CPU already.
    return cv2, simplejpeg


def decoded(path: str, library: str) -> Any:
    """An RGB image at its own size: Pillow's for pillow, and otherwise an array from simplejpeg."""
    if library == "pillow":
        return _pillow().open(path)
    with open(path, "rb", buffering=0) as file:
        return _opencv()[1].decode_jpeg(file.read())


def resized(path: str, width: int = 96, height: int = 112, draft: bool = False) -> Any:
    """A Pillow image, by Pillow's bicubic filter. `draft` lets the decoder shrink it first."""
    image = _pillow().open(path)
    if draft:
        image.draft("RGB", (width, height))
    return (image if image.mode == "RGB" else image.convert("RGB")).resize((width, height))


def resized_by_opencv(path: str, width: int = 96, height: int = 112, draft: bool = False) -> Any:
    """An RGB array, by OpenCV's bicubic filter, which reads 4x4 pixels however much it shrinks."""
    cv2, simplejpeg = _opencv()
    with open(path, "rb", buffering=0) as file:
        pixels = simplejpeg.decode_jpeg(file.read(), min_width=width * draft, min_height=height * draft)
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC)
