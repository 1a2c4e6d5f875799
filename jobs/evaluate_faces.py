"""Score a checkpoint of `train_face.py` on what `preprocess_lfw.py` wrote."""

from pathlib import Path

import torch
import tyro
from face_model import FaceModel

import prep
from prep import cli


@torch.no_grad()
def main(data: str, device: str = "cuda", small: bool = False, checkpoint: Path = Path("face.pt")) -> None:
    """Each fold is judged with the threshold that is best on the others."""
    loader = prep.Loader(data, 256, shuffle=False, device=device, columns=["image", "same", "fold"])
    weights = torch.load(checkpoint, map_location=device)["model"]
    model = FaceModel(len(weights["centres"]), *loader.dataset.image_size, small).to(device).eval()
    model.load_state_dict(weights)
    parts = [(model.embed(batch["image"]), batch["same"], batch["fold"]) for batch in loader]
    faces, same, folds = (torch.cat(values).cpu() for values in zip(*parts, strict=True))
    similarity, same, folds = (faces[0::2] * faces[1::2]).sum(1), same[::2].bool(), folds[::2]
    right = ((similarity > torch.linspace(-1, 1, 401)[:, None]) == same).float()
    scores = torch.stack([right[right[:, folds != f].sum(1).argmax(), folds == f].mean() for f in folds.unique()])
    mean, std = scores.mean(), scores.std(correction=0)
    print(f"accuracy {mean:.2%} (std {std:.2%}) over {len(scores)} folds of {len(same):,} pairs")


if __name__ == "__main__":
    with cli.plain_errors():
        tyro.cli(main)
