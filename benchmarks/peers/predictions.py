"""What a pretrained ResNet-18 says of centre crops, beside what it says of those by torchvision and Pillow.

Arguments: a folder of photos, and .npz files that each hold uint8 CHW crops under the photos' paths in that folder.
For each file it prints how many predictions agree, and the mean difference of pixels in grey levels.
It prints null if the model can't be fetched.
"""

import json
import sys

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from torch_read import normalise
from torchvision import transforms

root, *files = sys.argv[1:]
try:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
except OSError:
    print("null")
    sys.exit()

crop = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.PILToTensor()])


@torch.inference_mode()
def predictions(images: torch.Tensor) -> torch.Tensor:
    return torch.cat([model(normalise(batch)).argmax(1) for batch in images.split(32)])


def compared(file: str) -> dict[str, float]:
    crops = np.load(file)
    own = torch.from_numpy(np.stack(list(crops.values())))
    pillows = torch.stack([crop(ImageOps.exif_transpose(Image.open(f"{root}/{key}"))) for key in crops])
    same = predictions(own) == predictions(pillows)
    return {"same": same.sum().item(), "difference": (own.float() - pillows).abs().mean().item()}


print(json.dumps([compared(file) for file in files]))
