"""A residual network for classifying, and a small U-Net for segmenting."""

from itertools import pairwise

import torch
from torch import nn


def _convolution(before: int, after: int, side: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, side, stride, side // 2, bias=False), nn.BatchNorm2d(after))


class _Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(_convolution(before, after, 3, stride), nn.ReLU(), _convolution(after, after))
        self.shortcut = nn.Identity() if (before, stride) == (after, 1) else _convolution(before, after, 1, stride)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(images) + self.shortcut(images))


def classifier(classes: int, width: int = 64) -> nn.Module:
    """With the default width, it has the shape of ResNet-18. It takes images of any size."""
    layers = [
        _convolution(3, width, 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        _Block(width, width),
        _Block(width, width),
    ]
    for before, after in pairwise(width << level for level in range(4)):
        layers += [_Block(before, after, 2), _Block(after, after)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, classes))


class UNet(nn.Module):
    """It gives a score for each class and pixel, for images of any size."""

    def __init__(self, classes: int, width: int = 32) -> None:
        super().__init__()
        steps = list(pairwise(width << level for level in range(4)))
        self.first, self.last = _Block(3, width), nn.Conv2d(width, classes, 1)
        self.down = nn.ModuleList(_Block(narrow, wide, 2) for narrow, wide in steps)
        self.up = nn.ModuleList(_Block(narrow + wide, narrow) for narrow, wide in reversed(steps))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features, skipped = self.first(images), []
        for block in self.down:
            skipped.append(features)
            features = block(features)
        for block, fine in zip(self.up, reversed(skipped), strict=True):
            features = block(torch.cat([fine, nn.functional.interpolate(features, fine.shape[-2:])], 1))
        scores: torch.Tensor = self.last(features)
        return scores
