"""Preprocess training data once, on Ray Data, into plain Parquet.

Names are imported on first use, so that reading a data set needs no Ray, and preparing one no torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prep.errors import PrepError as PrepError
    from prep.errors import Reject as Reject
    from prep.kernels.custom import Custom as Custom
    from prep.kernels.episodes import Episodes as Episodes
    from prep.kernels.images import Images as Images
    from prep.kernels.points import Points as Points
    from prep.kernels.videos import Videos as Videos
    from prep.load.adapters.decoder import decoder as decoder
    from prep.load.adapters.normaliser import normaliser as normaliser
    from prep.load.dataset import Dataset as Dataset
    from prep.load.loader import Loader as Loader
    from prep.load.pipeline.crops import CenterCrop as CenterCrop
    from prep.load.pipeline.crops import RandomCrop as RandomCrop
    from prep.load.pipeline.crops import RandomResizedCrop as RandomResizedCrop
    from prep.load.samplers.groups import Groups as Groups
    from prep.load.samplers.patches import Patches as Patches
    from prep.load.samplers.random_points import RandomPoints as RandomPoints
    from prep.load.samplers.windows import Windows as Windows
    from prep.load.select.mix import mix as mix
    from prep.load.unpaired import Unpaired as Unpaired
    from prep.prepare.job import Job as Job
    from prep.prepare.job import Prices as Prices
    from prep.prepare.run import run as run
    from prep.tools.clean import clean as clean
    from prep.tools.doctor import doctor as doctor
    from prep.tools.inspect import inspect as inspect
    from prep.tools.verify import verify as verify

__version__ = "0.2.0"

_HOMES = {
    "Job": "prepare.job",
    "Prices": "prepare.job",
    "clean": "tools.clean",
    "doctor": "tools.doctor",
    "inspect": "tools.inspect",
    "verify": "tools.verify",
    "run": "prepare.run",
    "PrepError": "errors",
    "Reject": "errors",
    "Custom": "kernels.custom",
    "Episodes": "kernels.episodes",
    "Images": "kernels.images",
    "Points": "kernels.points",
    "Videos": "kernels.videos",
    "RandomPoints": "load.samplers.random_points",
    "Dataset": "load.dataset",
    "decoder": "load.adapters.decoder",
    "normaliser": "load.adapters.normaliser",
    "Loader": "load.loader",
    "CenterCrop": "load.pipeline.crops",
    "RandomCrop": "load.pipeline.crops",
    "RandomResizedCrop": "load.pipeline.crops",
    "Groups": "load.samplers.groups",
    "mix": "load.select.mix",
    "Patches": "load.samplers.patches",
    "Unpaired": "load.unpaired",
    "Windows": "load.samplers.windows",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'prep' has no attribute {name!r}")
    return getattr(import_module(f"prep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    with_torch = {"Loader"}
    return sorted({*globals(), *_HOMES} - (set() if find_spec("torch") else with_torch))
