"""FFCV's writer. Arguments: input, output file, and jpeg or raw."""

import os
import sys

import numpy as np
from ffcv.fields import IntField, RGBImageField
from ffcv.writer import DatasetWriter
from source import resized, samples


class Faces:
    def __init__(self, root: str) -> None:
        self.samples = samples(root)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, i: int) -> tuple[np.ndarray, int]:
        path, label = self.samples[i]
        return np.asarray(resized(path)), label


source, output, encoding = sys.argv[1:]
os.makedirs(os.path.dirname(output), exist_ok=True)
image = RGBImageField(write_mode="jpg" if encoding == "jpeg" else "raw", jpeg_quality=90)
DatasetWriter(output, {"image": image, "label": IntField()}, num_workers=os.cpu_count()).from_indexed_dataset(
    Faces(source)
)
