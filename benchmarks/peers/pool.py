"""A script of one's own: `multiprocessing`, into one file for each 500 images at most.

Arguments: input, output, width, height, jpeg or raw, pillow or opencv, and optionally draft.
"""

import io
import multiprocessing
import os
import sys

from source import resized, resized_by_opencv, samples

source, output, width, height, encoding, library, *draft = sys.argv[1:]
settings = int(width), int(height), bool(draft)
if library == "opencv":
    import cv2  # noqa: F401 (once, before the pool forks)
    import simplejpeg


def by_pillow(path: str) -> bytes:
    image = resized(path, *settings)
    if encoding == "raw":
        return image.tobytes()
    image.save(data := io.BytesIO(), "JPEG", quality=90)
    return data.getvalue()


def by_opencv(path: str) -> bytes | memoryview:
    pixels = resized_by_opencv(path, *settings)
    return pixels.data.cast("B") if encoding == "raw" else simplejpeg.encode_jpeg(pixels, 90, colorsubsampling="420")


def convert(numbered: tuple[int, list[tuple[str, int]]]) -> None:
    (number, chunk), encoded = numbered, {"pillow": by_pillow, "opencv": by_opencv}[library]
    with open(f"{output}/{number}.bin", "wb", buffering=1 << 20) as file:
        for path, label in chunk:
            data = encoded(path)
            file.writelines((label.to_bytes(4), len(data).to_bytes(4), data))


if __name__ == "__main__":
    os.makedirs(output)
    found = samples(source)
    step = max(1, min(500, len(found) // 40))
    with multiprocessing.get_context("fork").Pool() as pool:
        list(pool.imap_unordered(convert, enumerate(found[i : i + step] for i in range(0, len(found), step))))
