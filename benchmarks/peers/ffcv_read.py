"""FFCV's loader, shuffled, uint8 out. Prints images a second over whole epochs after the first."""

import os
import sys
import time

from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import ToTensor

pipelines = {"image": [SimpleRGBImageDecoder(), ToTensor()], "label": [IntDecoder(), ToTensor()]}
loader = Loader(sys.argv[1], 256, os.cpu_count(), order=OrderOption.RANDOM, pipelines=pipelines, drop_last=False)
sum(len(labels) for _, labels in loader)
start, count = time.perf_counter(), 0
while time.perf_counter() - start < 3:
    count += sum(len(labels) for _, labels in loader)
print(count / (time.perf_counter() - start))
