"""Libraries that only some inputs need."""

from importlib import import_module
from typing import Any

from prep.errors import PrepError

_EXTRAS = {
    "av": ("Video", "PyAV", "video"),
    "h5py": ("HDF5", "h5py", "hdf5"),
    "laspy": ("LAS and LAZ", "laspy", "las"),
    "lazrs": ("LAZ", "lazrs", "las"),
}


def import_extra(module: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        what, library, extra = _EXTRAS[module]
        raise PrepError(
            f"Reading {what} needs {library}. Install prep with the extra [{extra}], or run `pip install {module}`, "
            "on the workers too."
        ) from None
