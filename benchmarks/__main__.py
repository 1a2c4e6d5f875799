"""Run suites, and print a table for each."""

import os
import platform
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args

import tyro

from benchmarks.harness import Bench, Unavailable

Suite = Literal["glint", "planning", "loading", "cluster", "images", "beyond_images", "estimates", "matrix"]


def main(
    suites: tuple[Suite, ...] = get_args(Suite),
    /,
    only: str = "",
    data: Path = Path("/dev/shm/prep-benchmarks"),
    scale: float = 1.0,
    repeats: int = 3,
    keep: bool = False,
) -> None:
    """Measure prep beside its peers, on data that is made here.

    Args:
        suites: Which to run. By default all.
        only: Run only the measurements whose names contain this.
        data: Where inputs and outputs go. Keep it in RAM; the largest measurement needs 12 GB.
        scale: Shrinks or grows the inputs. Targets are for 1.
        repeats: Runs of each contender. The median counts.
        keep: Leave the inputs for later runs. Those of all suites would take over 30 GB.
    """
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Each of the usual 8 takes a second to start, on every pass.
    os.environ["RAY_DATA_PARQUET_FOOTER_NUM_ACTORS"] = "1"
    data.mkdir(parents=True, exist_ok=True)
    print(f"{os.cpu_count()} CPUs, {platform.machine()}, Python {platform.python_version()}, scale {scale:g}")
    modules = {suite: import_module(f"benchmarks.{suite}") for suite in suites}
    names = [measurement.__name__ for module in modules.values() for measurement in module.MEASUREMENTS]
    if not any(only in name for name in names):
        sys.exit(f"No measurement's name holds {only!r}. Choose from {', '.join(names)}.")
    for suite, module in modules.items():
        print(f"\n## {suite}\n\n{module.__doc__}\n\n| Measure | Result | Target | Measured |\n|---|---|---|---|")
        for measurement in (each for each in module.MEASUREMENTS if only in each.__name__):
            try:
                with nullcontext(data) if keep else TemporaryDirectory(dir=data) as folder:
                    for row in measurement(Bench(Path(folder), scale, repeats)):
                        print(row, flush=True)
            except Unavailable as reason:
                print(f"| {measurement.__name__} | not run | | {reason} |", flush=True)


tyro.cli(main)
