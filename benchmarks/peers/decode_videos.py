"""Only decode every video under a folder with PyAV, in a process for each CPU."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av


def decode(path: Path) -> int:
    with av.open(path) as file:
        file.streams.video[0].codec_context.thread_count = threads
        return sum(1 for _ in file.decode(video=0))


paths, cpus = sorted(Path(sys.argv[1]).rglob("*.mp4")), os.process_cpu_count() or 1
threads = max(1, cpus // len(paths))

if __name__ == "__main__":
    with ProcessPoolExecutor(cpus) as pool:
        print(sum(pool.map(decode, paths)))
