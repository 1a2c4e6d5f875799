"""A script of one's own: `multiprocessing` and Pillow, into one file for each 500 images at most.

Arguments: input, output, width, height, and jpeg or raw.
"""

import io
import multiprocessing
import os
import sys

from source import resized, samples

source, output, width, height, encoding = sys.argv[1:]


def convert(numbered: tuple[int, list[tuple[str, int]]]) -> None:
    number, chunk = numbered
    with open(f"{output}/{number}.bin", "wb") as file:
        for path, label in chunk:
            image, data = resized(path, int(width), int(height)), io.BytesIO()
            if encoding == "jpeg":
                image.save(data, "JPEG", quality=90)
            else:
                data.write(image.tobytes())
            file.write(label.to_bytes(4) + data.tell().to_bytes(4) + data.getvalue())


if __name__ == "__main__":
    os.makedirs(output)
    found = samples(source)
    step = max(1, min(500, len(found) // 40))
    with multiprocessing.Pool() as pool:
        list(pool.imap_unordered(convert, enumerate(found[i : i + step] for i in range(0, len(found), step))))
