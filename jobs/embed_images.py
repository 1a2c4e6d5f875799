"""Embed each image of a prepared data set with ResNet-18. Rows keep their keys and labels.

It needs torch, huggingface_hub and safetensors. Pass --gpus 1 to use GPUs. With WEIGHTS=random in the environment, it
downloads nothing.
"""

import os
import re
from typing import Any

import torch
from photo_models import classifier

import prep
from prep import cli

WEIGHTS = os.environ.get("WEIGHTS", "timm/resnet18.a1_in1k")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LAYERS = {"conv1": "body.0.0", "bn1": "body.0.1", "conv2": "body.2.0", "bn2": "body.2.1", "downsample": "shortcut"}


def own_name(name: str) -> str:
    """From timm's name for a weight to `classifier`'s."""
    if block := re.fullmatch(r"layer(\d)\.(\d)\.(\w+)(.*)", name):
        return f"{1 + 2 * int(block[1]) + int(block[2])}.{_LAYERS[block[3]]}{block[4]}"
    return name.replace("conv1", "0.0").replace("bn1", "0.1").replace("fc", "13")


def resnet() -> Any:
    torch.manual_seed(0)
    model = classifier(1000)
    if WEIGHTS != "random":
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(WEIGHTS, "model.safetensors"))
        model.load_state_dict({own_name(name): values for name, values in weights.items()})
    return model.eval()


class Embed:
    def __init__(self) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = resnet()[:-1].to(self.device, memory_format=torch.channels_last)
        self.mean, self.std = (255 * torch.tensor(own, device=self.device)[:, None, None] for own in (MEAN, STD))

    @torch.inference_mode()
    def __call__(self, images: Any) -> dict[str, Any]:
        """`images` is uint8, as (batch, height, width, 3)."""
        if isinstance(images, list):
            raise ValueError("The input must be a data set that `prep images` made, with one size for all images.")
        pixels = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2)
        return {"embedding": self.model((pixels - self.mean) / self.std)}


if __name__ == "__main__":
    with cli.plain_errors():
        # Machines of different kinds differ in a result's last bits.
        prep.run(
            cli.parse(prep.Job(kernel=prep.Custom(Embed, batch_size=64, deterministic=False)), description=__doc__)
        )
