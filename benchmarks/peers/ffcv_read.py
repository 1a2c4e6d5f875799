"""FFCV's loader, shuffled. Prints images a second.

Arguments: its file, and uint8, or float32 for flipped and normalised images.
"""

import os
import sys

import numpy as np
from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import NormalizeImage, RandomHorizontalFlip, ToTensor
from timing import rate

path, dtype = sys.argv[1:]
steps = {
    "uint8": [],
    "float32": [RandomHorizontalFlip(), NormalizeImage(np.full(3, 127.5), np.full(3, 128), np.float32)],
}
pipelines = {"image": [SimpleRGBImageDecoder(), *steps[dtype], ToTensor()], "label": [IntDecoder(), ToTensor()]}
loader = Loader(path, 256, os.cpu_count(), order=OrderOption.RANDOM, pipelines=pipelines, drop_last=False)
print(rate(lambda: (len(labels) for _, labels in loader)))
