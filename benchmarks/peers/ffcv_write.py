"""FFCV's writer. Arguments: input, output file, jpeg or raw, and pillow or opencv to read and resize with.

A fifth is the longest side. Then pillow or simplejpeg only decodes, and the writer shrinks.
"""

import multiprocessing
import os
import sys

import cv2
import numpy as np
from ffcv.fields import IntField, RGBImageField
from ffcv.writer import DatasetWriter
from source import decoded, resized, resized_by_opencv, samples


class Images:
    def __init__(self, root: str) -> None:
        self.samples = samples(root)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, i: int) -> tuple[np.ndarray, int]:
        path, label = self.samples[i]
        if longest:
            return decoded(path, library), label
        return np.asarray(resized(path)) if library == "pillow" else resized_by_opencv(path), label


source, output, encoding, library, *more = sys.argv[1:]
longest = int(more[0]) if more else None
multiprocessing.set_start_method("fork", force=True)
cv2.setNumThreads(0)  # FFCV encodes with it, in a process for each CPU.
os.makedirs(os.path.dirname(output), exist_ok=True)
image = RGBImageField(write_mode="jpg" if encoding == "jpeg" else "raw", max_resolution=longest, jpeg_quality=90)
DatasetWriter(output, {"image": image, "label": IntField()}, num_workers=os.cpu_count()).from_indexed_dataset(
    Images(source)
)
