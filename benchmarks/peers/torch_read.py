"""A `DataLoader` that gives flipped random resized crops of 224 pixels. Prints images a second.

Arguments: normalised and class folders, or masked and a folder with `images/` and `masks/`.
Workers hand over uint8, and whole batches are converted afterwards. That is faster than converting each sample.
"""

import math
import os
import random
import sys
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZE = 224, 224


def loader(data: torch.utils.data.Dataset, **options: Any) -> torch.utils.data.DataLoader:
    """A worker for each CPU. More were no faster."""
    options |= {"persistent_workers": True, "multiprocessing_context": "fork"}
    return torch.utils.data.DataLoader(data, 256, True, num_workers=len(os.sched_getaffinity(0)), **options)


def crops(root: str) -> ImageFolder:
    """By torchvision's own decoder and v2 transforms on uint8 tensors, which beat Pillow and v1."""
    steps = v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()])
    return ImageFolder(root, steps, loader=lambda path: decode_image(path, ImageReadMode.RGB))


def normalise(images: torch.Tensor) -> torch.Tensor:
    return v2.functional.normalize(images.float(), [255 * x for x in MEAN], [255 * x for x in STD], inplace=True)


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, drawn as by torchvision but without the cost of its tensors."""
    for _ in range(10):
        area, shape = width * height * random.uniform(0.08, 1), math.exp(random.uniform(-1, 1) * math.log(4 / 3))
        across, down = round(math.sqrt(area * shape)), round(math.sqrt(area / shape))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            break
    else:
        across, down = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
        left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down


class Masked(torch.utils.data.Dataset):
    """An image and its mask under one crop and flip, by Pillow. Resizing a box spares the copy that cropping makes."""

    def __init__(self, root: str) -> None:
        self.root, self.stems = root, [name.removesuffix(".jpg") for name in sorted(os.listdir(f"{root}/images"))]

    def __len__(self) -> int:
        return len(self.stems)

    def __getitem__(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        image = Image.open(f"{self.root}/images/{self.stems[i]}.jpg")
        mask, box = Image.open(f"{self.root}/masks/{self.stems[i]}.png"), random_box(*image.size)
        pair = [image.resize(SIZE, Image.Resampling.BILINEAR, box), mask.resize(SIZE, Image.Resampling.NEAREST, box)]
        if random.random() < 0.5:
            pair = [each.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for each in pair]
        return np.array(pair[0]).transpose(2, 0, 1), np.array(pair[1])


if __name__ == "__main__":
    from timing import rate

    recipe, root = sys.argv[1:]
    torch.set_num_threads(1)  # More would spin on the cores that the workers need.
    if recipe == "normalised":
        batches = loader(crops(root))
        print(rate(lambda: (len(normalise(images)) for images, _ in batches)))
    else:
        batches = loader(Masked(root))
        print(rate(lambda: (len(masks.long()) for _, masks in batches)))
