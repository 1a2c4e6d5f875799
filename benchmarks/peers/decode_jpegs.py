"""The bare codec, in a process for each CPU, on the JPEGs in the class folders given. Prints images a second."""

import multiprocessing
import os
import random
import sys
from pathlib import Path

import simplejpeg
from source import samples
from timing import rate

files = [Path(path).read_bytes() for path, _ in samples(sys.argv[1])]


def decode(seed: int) -> float:
    buffer, draws = simplejpeg.decode_jpeg(files[0]), random.Random(seed)

    def some() -> list[int]:
        for data in draws.choices(files, k=500):
            simplejpeg.decode_jpeg(data, buffer=buffer)
        return [500]

    return rate(some)


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool() as pool:
        print(sum(pool.map(decode, range(os.cpu_count()), chunksize=1)))
