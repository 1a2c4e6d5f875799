"""Train a small classifier on what `preprocess_mnist.py` wrote."""

import math

import torch
import tyro
from torch import nn

import prep
from prep import cli


def main(data: str, test: str | None = None, device: str = "cpu", epochs: int = 5, batch_size: int = 100) -> None:
    """`data` and `test` are data sets, such as OUT/train and OUT/test."""
    loader = prep.Loader(data, batch_size, device=device)
    inputs = math.prod(loader.dataset.columns["image"].shape)
    model = nn.Sequential(nn.Flatten(), nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, loader.num_classes))
    model.to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for epoch in range(epochs):
        losses = []
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: {len(losses)} steps, loss {torch.stack(losses).mean():.3f}")
    if test:
        held_out = prep.Loader(test, 1000, shuffle=False, device=device)
        right = sum(int((model(batch["image"]).argmax(1) == batch["label"]).sum()) for batch in held_out)
        print(f"test accuracy {right / held_out.num_samples:.2%}")


if __name__ == "__main__":
    with cli.plain_errors():
        tyro.cli(main)
