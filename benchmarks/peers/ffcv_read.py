"""FFCV's loader, shuffled except for centre crops. Prints images a second.

Arguments: its file, and one of these.
    uint8: images as they are stored.
    float32: flipped and normalised.
    random: a random resized crop to 224, flipped.
    centre: the middle 224 pixels of 256.
"""

import os
import sys

import numpy as np
from ffcv.fields.decoders import (
    CenterCropRGBImageDecoder,
    IntDecoder,
    RandomResizedCropRGBImageDecoder,
    SimpleRGBImageDecoder,
)
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import NormalizeImage, RandomHorizontalFlip, ToTensor
from timing import rate

path, recipe = sys.argv[1:]
normalise = NormalizeImage(np.full(3, 127.5), np.full(3, 128), np.float32)
steps = {
    "uint8": [SimpleRGBImageDecoder()],
    "float32": [SimpleRGBImageDecoder(), RandomHorizontalFlip(), normalise],
    "random": [RandomResizedCropRGBImageDecoder((224, 224)), RandomHorizontalFlip()],
    "centre": [CenterCropRGBImageDecoder((224, 224), 224 / 256)],
}
pipelines = {"image": [*steps[recipe], ToTensor()], "label": [IntDecoder(), ToTensor()]}
order = OrderOption.SEQUENTIAL if recipe == "centre" else OrderOption.RANDOM
loader = Loader(path, 256, os.cpu_count(), order=order, pipelines=pipelines, drop_last=False)
print(rate(lambda: (len(labels) for _, labels in loader)))
