"""Stopping between two steps on Ctrl+C, and saving so that the same command resumes."""

import signal
from pathlib import Path
from typing import Any

import torch
from torch import distributed


class Checkpoint:
    """`parts` are whatever has `state_dict` and `load_state_dict`, the loader among them. Loads any saved state."""

    def __init__(self, path: Path, **parts: Any) -> None:
        self._path, self._parts, self._signalled = path, parts, False
        # Ranks agree to stop on the CPU, so that asking never waits for the GPU.
        self._ranks = distributed.new_group(backend="gloo") if distributed.is_initialized() else None
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            print(f"Resuming from {path}. To start afresh, delete it or pass another --checkpoint.")
            for name, state in torch.load(path, map_location="cpu").items():
                parts[name].load_state_dict(state)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_signalled", True))

    def should_stop(self) -> bool:
        """Every rank must ask at each step, and all get one answer."""
        votes = torch.tensor(int(self._signalled))
        if self._ranks:
            distributed.all_reduce(votes, group=self._ranks)
        return bool(votes)

    def save(self) -> None:
        if not self._ranks or distributed.get_rank() == 0:
            unfinished = self._path.with_suffix(".unfinished")
            torch.save({name: part.state_dict() for name, part in self._parts.items()}, unfinished)
            unfinished.replace(self._path)
