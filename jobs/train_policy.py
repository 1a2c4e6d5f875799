"""Train a small policy on LeRobot data: from two frames and the state, it predicts the next actions.

First prepare the data, as in `prep episodes --input DATA --output OUT --width 96 --height 96`.
"""

import torch
import tyro
from torch import nn

import prep
from prep import cli

STATE, ACTION = "observation.state", "action"


class Policy(nn.Module):
    def __init__(self, state: int, action: int, horizon: int) -> None:
        super().__init__()
        self.eyes = nn.Sequential(
            *(nn.Conv2d(6, 16, 5, stride=3), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(3), nn.Flatten()),
        )
        self.head = nn.Sequential(
            nn.Linear(32 * 9 + state, 256), nn.ReLU(), nn.Linear(256, horizon * action), nn.Unflatten(1, (horizon, -1))
        )

    def forward(self, frames: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        """From (batch, 2, 3, height, width) and (batch, state) to (batch, horizon, action)."""
        return self.head(torch.cat([self.eyes(frames.flatten(1, 2)), state], 1))


def main(
    data: str, camera: str | None = None, device: str = "cpu", epochs: int = 10, batch_size: int = 32, horizon: int = 16
) -> None:
    """`data` is a prepared data set. The policy looks through `camera`, which by default is the first."""
    episodes = prep.Dataset(data)
    cameras = [name for name, column in episodes.columns.items() if len(column.shape) == 4 and column.shape[-1] == 3]
    if not (camera := camera or next(iter(cameras), None)):
        raise prep.PrepError(f"{data} has no camera.")
    windows = prep.Windows(offsets={camera: [-1, 0], ACTION: range(horizon)}, normalise=True)
    loader = prep.Loader(episodes, batch_size, sample=windows, columns=[camera, STATE, ACTION], device=device)
    policy = Policy(episodes.columns[STATE].shape[1], episodes.columns[ACTION].shape[1], horizon).to(device)
    optimizer = torch.optim.AdamW(policy.parameters(), lr=1e-3)
    for epoch in range(epochs):
        losses = []
        for batch in loader:
            errors = (policy(batch[camera], batch[STATE]) - batch[ACTION]).abs().mean(2)
            real = ~batch[f"{ACTION}_is_pad"]  # Past an episode's end, its last action only repeats.
            loss = (errors * real).sum() / real.sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: {len(losses)} steps, loss {torch.stack(losses).mean():.3f}")


if __name__ == "__main__":
    with cli.plain_errors():
        tyro.cli(main)
