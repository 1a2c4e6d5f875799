"""Train a small U-Net on what `preprocess_segmentation.py` wrote, and score it on whole images."""

import torch
import tyro
from photo_models import UNet

import prep
from prep import cli


def main(
    data: str,
    classes: int,
    device: str = "cuda",
    epochs: int = 30,
    batch_size: int = 16,
    size: int = 256,
    width: int = 32,
    ignored: int = 255,
) -> None:
    """`data` holds the splits train and val, whose masks have ids below `classes`, or else `ignored`.

    Pascal VOC's 255 has no class. For masks of black and white, pass --classes 256 --ignored -1.
    """
    crop = prep.RandomResizedCrop(size, scale=(0.25, 1))
    train = prep.Loader(f"{data}/train", batch_size, crop=crop, flip=True, device=device)
    val = prep.Loader(f"{data}/val", 1, shuffle=False, device=device)  # One at a time, so that nothing is padded.
    model = UNet(classes, width).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=epochs * len(train))
    for epoch in range(epochs):
        losses = []
        for batch in train:
            if not epoch and (highest := batch["mask"].where(batch["mask"] != ignored, 0).max()) >= classes:
                raise prep.PrepError(f"A mask has the id {highest}. Pass a larger --classes, or --ignored {highest}.")
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["mask"], ignore_index=ignored)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: {len(losses)} steps, loss {torch.stack(losses).mean():.3f}", flush=True)
    model.eval()
    confusion = torch.zeros(classes, classes, dtype=torch.int64, device=device)
    with torch.no_grad():
        for batch in val:
            pairs = (classes * batch["mask"] + model(batch["image"]).argmax(1))[batch["mask"] != ignored]
            confusion += pairs.bincount(minlength=classes**2).reshape(classes, classes)
    both = confusion.diagonal()
    print(f"mean IoU {(both / (confusion.sum(0) + confusion.sum(1) - both)).nanmean():.2%}")


if __name__ == "__main__":
    with cli.plain_errors():
        tyro.cli(main)
