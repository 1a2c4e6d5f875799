"""Train a small CycleGAN (Zhu et al., 2017) on what `preprocess_cyclegan.py` wrote."""

from pathlib import Path

import torch
import tyro
from checkpoints import Checkpoint
from torch import Tensor, nn

import prep
from prep import cli


def down(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 4, 2, 1), nn.InstanceNorm2d(outputs), nn.LeakyReLU(0.2))


def generator(width: int) -> nn.Module:
    up = nn.ConvTranspose2d(2 * width, width, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(width, 3, 4, 2, 1)
    return nn.Sequential(down(3, width), down(width, 2 * width), *up, nn.Tanh())


def critic(width: int) -> nn.Module:
    return nn.Sequential(down(3, width), down(width, 2 * width), nn.Conv2d(2 * width, 1, 4))


def main(
    data: str,
    device: str = "cuda",
    epochs: int = 200,
    batch_size: int = 1,
    width: int = 64,
    checkpoint: Path = Path("cyclegan.pt"),
) -> None:
    """`data` holds trainA and trainB. Ctrl+C saves, and the same command resumes at the next batch."""
    loader = prep.Unpaired(f"{data}/trainA", f"{data}/trainB", batch_size, crop=256, flip=True, device=device)
    torch.manual_seed(0)
    into, judge = (nn.ModuleDict({side: make(width) for side in "AB"}).to(device) for make in (generator, critic))
    making, judging = (torch.optim.Adam(part.parameters(), 2e-4, (0.5, 0.999)) for part in (into, judge))
    saved = Checkpoint(checkpoint, into=into, judge=judge, making=making, judging=judging, loader=loader)

    def descend(optimizer: torch.optim.Optimizer, losses: list[Tensor]) -> None:
        optimizer.zero_grad()
        torch.stack(losses).sum().backward()
        optimizer.step()

    stop = False
    while loader.epoch < epochs and not stop:
        epoch, cycles = loader.epoch, []
        for real in loader:
            fake = {"A": into["A"](real["B"]), "B": into["B"](real["A"])}
            cycle = (into["A"](fake["B"]) - real["A"]).abs().mean() + (into["B"](fake["A"]) - real["B"]).abs().mean()
            descend(making, [10 * cycle, *((judge[s](fake[s]) - 1).square().mean() for s in "AB")])
            descend(
                judging, [((judge[s](real[s]) - 1).square() + judge[s](fake[s].detach()).square()).mean() for s in "AB"]
            )
            cycles.append(cycle.detach())
            if stop := saved.should_stop():
                saved.save()
                break
        else:
            saved.save()
        print(f"epoch {epoch}: {len(cycles)} steps, loss {torch.stack(cycles).mean():.3f}", flush=True)
    if stop:
        print(f"Saved {checkpoint}. The same command resumes.")


if __name__ == "__main__":
    with cli.plain_errors():
        tyro.cli(main)
