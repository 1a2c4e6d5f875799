"""Train a classifier on what `preprocess_imagenet.py` wrote, with the usual crops and progressive resizing."""

from pathlib import Path

import torch
import tyro
from checkpoints import Checkpoint
from photo_models import classifier

import prep
from prep import cli


def main(
    data: str,
    device: str = "cuda",
    epochs: int = 30,
    batch_size: int = 256,
    first_size: int = 160,
    size: int = 224,
    width: int = 64,
    checkpoint: Path = Path("classifier.pt"),
) -> None:
    """`data` holds the splits train and val. Crops grow from `first_size` to `size`. Ctrl+C saves."""
    train = prep.Loader(f"{data}/train", batch_size, crop=prep.RandomResizedCrop(size), flip=True, device=device)
    centre = prep.CenterCrop(size, resize=size * 8 // 7)
    val = prep.Loader(f"{data}/val", batch_size, shuffle=False, crop=centre, device=device)
    model = classifier(train.num_classes, width).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=epochs * len(train))
    saved = Checkpoint(checkpoint, loader=train, model=model, optimizer=optimizer, schedule=schedule)
    while (epoch := train.epoch) < epochs:
        side = size - (size - first_size) * (epochs - 1 - epoch) // max(1, epochs - 1) // 16 * 16
        train.crop, losses = prep.RandomResizedCrop(side), []
        model.train()
        for batch in train:
            with torch.autocast(train.device.type, torch.bfloat16, enabled=train.device.type == "cuda"):
                loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.detach())
            if saved.should_stop():
                saved.save()
                print(f"Saved {checkpoint}. The same command resumes.")
                return
        saved.save()
        model.eval()
        with torch.no_grad():
            right = sum(int((model(batch["image"]).argmax(1) == batch["label"]).sum()) for batch in val)
        print(
            f"epoch {epoch} at {side} pixels: {len(losses)} steps, loss {torch.stack(losses).mean():.3f}, "
            f"accuracy {right / val.num_samples:.2%}; {train.stats}",
            flush=True,
        )


if __name__ == "__main__":
    with cli.plain_errors():
        tyro.cli(main)
