"""Train a face model with `prep.Loader`, under `python` or under `torchrun --nproc-per-node N`."""

import os
from pathlib import Path

import torch
import tyro
from checkpoints import Checkpoint
from face_model import FaceModel
from torch import distributed

import prep
from prep import cli


def main(
    data: str,
    device: str = "cuda",
    epochs: int = 20,
    batch_size: int = 256,
    small: bool = False,
    checkpoint: Path = Path("face.pt"),
) -> None:
    """Ctrl+C saves, and the same command resumes at the next batch."""
    ranked = "RANK" in os.environ
    device = f"cuda:{os.environ['LOCAL_RANK']}" if ranked and device == "cuda" else device
    loader = prep.Loader(data, batch_size, flip=True, device=device, drop_last=True)
    if not len(loader):
        raise prep.PrepError(f"{data} has fewer rows than one batch. Pass a smaller --batch-size.")
    if loader.device.type == "cuda" and loader.device.index is not None:
        torch.cuda.set_device(loader.device)  # Or every rank would also take memory on GPU 0, where NCCL may hang.
    height, width = loader.dataset.image_size
    model = FaceModel(loader.num_classes, height, width, small).to(device)
    trained: torch.nn.Module = model
    if ranked:
        distributed.init_process_group("gloo" if device == "cpu" else "nccl")
        trained = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    saved = Checkpoint(checkpoint, loader=loader, model=model, optimizer=optimizer)
    stop = False
    while loader.epoch < epochs and not stop:
        epoch, losses = loader.epoch, []
        for batch in loader:
            loss = trained(batch["image"], batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
            if stop := saved.should_stop():
                saved.save()
                break
        else:
            saved.save()
        if int(os.environ.get("RANK", 0)) == 0 and losses:
            print(
                f"epoch {epoch}: {len(losses)} steps, loss {torch.stack(losses).mean():.3f}; {loader.stats}", flush=True
            )
    if stop:
        print(f"Saved {checkpoint}. The same command resumes.")
    if ranked:
        distributed.destroy_process_group()


if __name__ == "__main__":
    with cli.plain_errors():
        tyro.cli(main)
