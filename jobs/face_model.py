"""MobileFaceNet (Chen et al., 2018) with an ArcFace head (Deng et al., 2019), for the training examples."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Expansion, channels, repeats and stride of each run of bottlenecks.
_STAGES = ((2, 64, 5, 2), (4, 128, 1, 2), (2, 128, 6, 1), (4, 128, 1, 2), (2, 128, 2, 1))
EMBEDDING = 128


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1, linear: bool = False) -> nn.Sequential:
    """Depthwise, where it is wider than a pixel and keeps its channels."""
    groups = inputs if size > 1 and inputs == outputs else 1
    layers = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)
    return nn.Sequential(*layers, nn.Identity() if linear else nn.PReLU(outputs))


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.shortcut = stride == 1 and inputs == outputs
        self.body = nn.Sequential(
            _convolution(inputs, wide, 1),
            _convolution(wide, wide, 3, stride),
            _convolution(wide, outputs, 1, linear=True),
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.body(x)
        return x + y if self.shortcut else y


class FaceModel(nn.Module):
    """Calling it gives the loss, and `embed` gives unit vectors. `small` is a fraction of the size, for a CPU."""

    def __init__(self, num_classes: int, height: int, width: int, small: bool = False) -> None:
        super().__init__()
        thin = 4 if small else 1
        channels = 64 // thin
        layers: list[nn.Module] = [_convolution(3, channels, 3, 2), _convolution(channels, channels, 3)]
        for expansion, outputs, repeats, stride in _STAGES:
            for repeat in range(1 if small else repeats):
                layers.append(_Bottleneck(channels, outputs // thin, expansion, 1 if repeat else stride))
                channels = outputs // thin
        top = 512 // thin
        whole_map = nn.Conv2d(top, top, (-(-height // 16), -(-width // 16)), groups=top, bias=False)
        ending = nn.Flatten(), nn.BatchNorm1d(top), nn.Linear(top, EMBEDDING, bias=False), nn.BatchNorm1d(EMBEDDING)
        self.backbone = nn.Sequential(*layers, _convolution(channels, top, 1), whole_map, *ending)
        self.centres = nn.Parameter(0.01 * torch.randn(num_classes, EMBEDDING))

    def embed(self, images: Tensor) -> Tensor:
        return functional.normalize(self.backbone(images))

    def forward(self, images: Tensor, labels: Tensor, scale: float = 64, margin: float = 0.5) -> Tensor:
        cosines = self.embed(images) @ functional.normalize(self.centres).T
        angles = cosines.gather(1, labels[:, None]).clamp(-0.9999, 0.9999).acos()
        harder = (angles + margin).clamp(max=torch.pi).cos()
        return functional.cross_entropy(scale * cosines.scatter(1, labels[:, None], harder), labels)
