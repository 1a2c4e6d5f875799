"""`LeRobotDataset` with torchcodec, at its best: uint8 frames, resized as uint8, and workers that last.

With `rate ROOT WORKERS SIDE` it prints samples a second, and with `dump ROOT FILE` it saves every seventh sample.
"""

import json
import os
import sys
from itertools import chain, islice, repeat

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from timing import rate
from torchvision.transforms import v2


def opened(root: str, side: int = 0) -> LeRobotDataset:
    return LeRobotDataset(
        "local/benchmark",
        root,
        delta_timestamps={"action": [step / 30 for step in range(16)]},
        image_transforms=v2.Resize((side, side)) if side else None,
        video_backend="torchcodec",
        return_uint8=True,
    )


if __name__ == "__main__":
    task, root, *rest = sys.argv[1:]
    if task == "rate":
        workers, side = map(int, rest)
        loader = torch.utils.data.DataLoader(opened(root, side), 64, True, num_workers=workers, persistent_workers=True)
        batches = chain.from_iterable(repeat(loader))
        print(json.dumps(rate(lambda: (len(batch["action"]) for batch in islice(batches, 12)), 6)))
    else:
        data = opened(root)
        samples = [data[index] for index in range(0, len(data), 7)]
        np.savez(rest[0], **{name: np.array([np.asarray(own[name]) for own in samples]) for name in samples[0]})
