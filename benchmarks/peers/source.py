"""The usual way to read class folders: one file at a time, with Pillow."""

import os

from PIL import Image


def samples(root: str) -> list[tuple[str, int]]:
    folders = sorted(entry.path for entry in os.scandir(root) if entry.is_dir())
    return [(f"{folder}/{name}", label) for label, folder in enumerate(folders) for name in sorted(os.listdir(folder))]


def resized(path: str, width: int = 96, height: int = 112) -> Image.Image:
    image = Image.open(path)
    return (image if image.mode == "RGB" else image.convert("RGB")).resize((width, height))
