"""Run suites, and print a table for each."""

import os
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Literal, get_args

import tyro

from benchmarks.harness import Bench, Row, Unavailable

Suite = Literal[
    "glint",
    "packed",
    "planning",
    "loading",
    "choosing",
    "gpu",
    "cluster",
    "images",
    "recipes",
    "beyond_images",
    "robots",
    "custom",
    "estimates",
    "matrix",
]


def main(
    suites: tuple[Suite, ...] = get_args(Suite),
    /,
    only: str = "",
    data: Path = Path("/dev/shm/prep-benchmarks"),
    scale: float = 1.0,
    repeats: int = 3,
    keep: bool = False,
    photos: Path | None = None,
    clip: Path | None = None,
) -> None:
    """Measure prep beside its peers, on data that is made here.

    Args:
        suites: Which to run. By default all.
        only: Run only the measurements whose names contain this.
        data: Where inputs and outputs go. Keep it in RAM; the largest suite needs 12 GB.
        scale: Shrinks or grows the inputs. Targets are for 1.
        repeats: Runs of each contender. The median counts.
        keep: Leave the inputs for later runs. The largest are removed even so.
        photos: A folder of real JPEG photos, from which `recipes` and the crops of `gpu` make their input. A few
            dozen will do. Without it they make up photos, and their rows say so.
        clip: One episode of a real LeRobot camera, 640x480 in AV1, which `robots` repeats. Otherwise one is made up.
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
        print(f"\n## {suite}\n\n{module.__doc__.strip()}\n")
        start, last = time.perf_counter(), None
        with nullcontext(data) if keep else TemporaryDirectory(dir=data) as folder:
            for line in _lines(module, only, Bench(Path(folder), scale, repeats, photos, clip)):
                if isinstance(line, Row) and not isinstance(last, Row):
                    print("| Measure | Result | Target | Measured |\n|---|---|---|---|")
                print(last := line, flush=True)
        print(f"    {suite} took {time.perf_counter() - start:.0f} s", file=sys.stderr)


def _lines(suite: ModuleType, only: str, bench: Bench) -> Iterator[Row | str]:
    """The rows of a suite's measurements, or the lines of tables that it lays out itself. Then what could not run."""
    left_out = []
    for measurement in (each for each in suite.MEASUREMENTS if only in each.__name__):
        try:
            yield from measurement(bench)
        except Unavailable as reason:
            left_out.append(f"\n`{measurement.__name__}` was not run, or not in full: {reason}.")
    yield from left_out


if __name__ == "__main__":
    tyro.cli(main)
