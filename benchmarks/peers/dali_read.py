"""DALI's pipeline on CPUs alone, which gives uint8 tensors of 224 pixels, channels last. Prints images a second.

Arguments: class folders, and random for a flipped random resized crop or centre for the middle 224 pixels of 256.
It decodes only the crop, as far as JPEG allows. It antialiases, as prep does and FFCV does not.
"""

import os
import sys

import torch
from nvidia.dali import fn, pipeline_def, types
from source import samples
from timing import rate

BATCH = 256
root, recipe = sys.argv[1:]


@pipeline_def(batch_size=BATCH, num_threads=os.cpu_count(), device_id=None)
def crops() -> tuple:
    files, labels = fn.readers.file(file_root=root, shuffle_after_epoch=recipe == "random")
    if recipe == "random":
        parts = fn.decoders.image_random_crop(files, random_area=(0.08, 1), random_aspect_ratio=(3 / 4, 4 / 3))
        return fn.resize_crop_mirror(parts, size=(224, 224), mirror=fn.random.coin_flip()), labels
    side = fn.reductions.min(fn.peek_image_shape(files, dtype=types.FLOAT)[:2]) * (224 / 256)
    return fn.resize(fn.decoders.image_crop(files, crop_h=side, crop_w=side), size=(224, 224)), labels


pipeline, steps = crops(), -(-len(samples(root)) // BATCH)
print(rate(lambda: (len(torch.from_dlpack(pipeline.run()[0].as_tensor())) for _ in range(steps))))
