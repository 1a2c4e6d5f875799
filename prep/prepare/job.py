"""What to build, from where, to where."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from prep.errors import PrepError
from prep.kernels import Kernel, Recipe
from prep.settings import check_settings
from prep.sources.layout import LISTS, Layout
from prep.storage.clouds import Cloud

_IN_THE_RECIPE = ("class_order", "order", "seed", "shard_rows")


@dataclass(frozen=True, kw_only=True)
class Prices:
    """In dollars, for a dry run."""

    cpu_hour: float = 0.02
    """About that of a spot machine."""
    thousand_gets: float | None = None
    """By default, this and the next two are the list prices of the store that the job uses."""
    thousand_puts: float | None = None
    gb_month: float | None = None

    def of(self, name: str, cloud: Cloud) -> float:
        given: float | None = getattr(self, name)
        return getattr(cloud, name) if given is None else given

    def __post_init__(self) -> None:
        check_settings(self, **dict.fromkeys(vars(self), (0, 1000)))


@dataclass(frozen=True, kw_only=True)
class Job(Layout):
    """Turn every sample under `input` into a row with `kernel`, and store the rows under `output`."""

    input: str | Sequence[str] = ""
    """A folder or a file, local or in a bucket, or several on one disk or in one bucket. Defaults to $PREP_INPUT."""
    output: str = ""
    """A new or empty folder, local or in a bucket, or this job's own output, to resume. Defaults to $PREP_OUTPUT."""
    kernel: Kernel
    class_order: Literal["natural", "text"] = "natural"
    """natural puts id_10 after id_9; text is torchvision's order."""
    classes_from: str | None = None
    """Number the classes as this finished data set does."""
    order: Literal["mixed", "source"] | None = None
    """The order of the stored rows. By default mixed, except for IDX files, pairs, episodes and shape lists."""
    seed: int = 0
    """The seed that mixes the rows."""
    shard_rows: int | None = None
    """Samples in a shard. By default, up to about 128 MB of rows."""
    max_rejects: float = 0.01
    """The share of samples that may be unusable. Unless it is 0, up to 10 may, if they are no more than a quarter."""
    engine: Literal["auto", "ray", "pool", "local"] = "auto"
    """auto and ray use the cluster that the job was submitted to, or that RAY_ADDRESS or ray.init names. Without
    one, auto is pool, a process for each CPU here, and ray starts its own Ray. local stays in this process."""
    overwrite: bool = False
    """Build everything anew, with any recipe and from any input, and publish that as the output's next version."""
    update: bool = False
    """Convert new and changed inputs, drop the rows of removed ones, and publish that as the next version."""
    max_removed: float = 0.5
    """The share of a split's rows that an update may remove. More is usually a missing mount."""
    keep: int | None = None
    """How many older versions stay readable. By default 1, or as many as the last job kept if that is more."""
    dry_run: bool = False
    """Write nothing. Try a small sample, and estimate the size, time and cost."""
    cpus: int = 64
    """The cluster that a dry run estimates for."""
    prices: Prices = Prices()

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("output", "classes_from"):
            if isinstance(path := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, os.fspath(path))
        given = self.input if isinstance(self.input, list | tuple) else [self.input]
        inputs = tuple(os.fspath(path) if isinstance(path, os.PathLike) else path for path in given)
        object.__setattr__(self, "input", inputs[0] if len(inputs) == 1 else inputs)
        check_settings(
            self,
            *LISTS,
            "kernel",
            "prices",
            cpus=(1, 100_000),
            shard_rows=(1, 10_000_000),
            max_rejects=(0, 1),
            max_removed=(0, 1),
            keep=(0, 10_000),
            seed=(-(2**63), 2**63 - 1),
        )
        if self.update and self.overwrite:
            raise PrepError(
                "--update keeps the rows that have not changed, and --overwrite keeps none. Pass one of them."
            )
        if self.max_removed != Job.max_removed and not self.update:
            raise PrepError("max_removed is for an update. Pass --update, or leave it out.")
        if not hasattr(self.kernel, "recipe") or isinstance(self.kernel, type):
            raise PrepError(f"kernel can't be {self.kernel!r}. Pass one such as prep.Images(width=224, height=224).")

    def places(self) -> tuple[Sequence[str], str]:
        """The inputs and the output."""
        uris = {name: getattr(self, name) or os.environ.get(f"PREP_{name.upper()}", "") for name in ("input", "output")}
        if self.dry_run:
            uris["output"] = uris["output"] or "OUTPUT" * (not self.update)
        if lacking := [name for name, uri in uris.items() if not uri]:
            raise PrepError(
                f"No {' or '.join(lacking)} was given. Pass {' and '.join(f'--{name}' for name in lacking)}, "
                f"or set {' and '.join(f'PREP_{name.upper()}' for name in lacking)}."
            )
        return [uris["input"]] if isinstance(uris["input"], str) else uris["input"], uris["output"]

    def recipe(self) -> Recipe:
        """Every setting that changes the output, other than the layout, as it reads back from JSON."""
        own = {name: getattr(self, name) for name in _IN_THE_RECIPE}
        return msgspec.json.decode(
            msgspec.json.encode({"kind": self.kernel.kind} | self.kernel.recipe() | own), type=Recipe
        )
