"""Preprocess training data once, on Ray Data, into plain Parquet.

Names are imported on first use, so that reading a data set needs no Ray, and preparing one no torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prep.build.job import Job as Job
    from prep.build.job import Prices as Prices
    from prep.build.run import run as run
    from prep.errors import PrepError as PrepError
    from prep.errors import Reject as Reject
    from prep.kernels.custom import Custom as Custom
    from prep.kernels.episodes import Episodes as Episodes
    from prep.kernels.images import Images as Images
    from prep.kernels.points import Points as Points
    from prep.train.dataset import Dataset as Dataset
    from prep.train.decoder import decoder as decoder
    from prep.train.loader import Loader as Loader
    from prep.train.patches import Patches as Patches
    from prep.train.trial import doctor as doctor
    from prep.train.unpaired import Unpaired as Unpaired
    from prep.train.windows import Windows as Windows

__version__ = "0.2.0.dev0"

_HOMES = {
    "Job": "build.job",
    "Prices": "build.job",
    "doctor": "train.trial",
    "run": "build.run",
    "PrepError": "errors",
    "Reject": "errors",
    "Custom": "kernels.custom",
    "Episodes": "kernels.episodes",
    "Images": "kernels.images",
    "Points": "kernels.points",
    "Dataset": "train.dataset",
    "decoder": "train.decoder",
    "Loader": "train.loader",
    "Patches": "train.patches",
    "Unpaired": "train.unpaired",
    "Windows": "train.windows",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'prep' has no attribute {name!r}")
    return getattr(import_module(f"prep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    with_torch = {"Loader", "Unpaired", "doctor"}
    return sorted({*globals(), *_HOMES} - (set() if find_spec("torch") else with_torch))
