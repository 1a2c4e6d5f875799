"""Libraries that only some inputs and stores need."""

from importlib import import_module
from typing import Any

from prep.errors import PrepError

_EXTRAS = {
    "av": ("Reading video", "PyAV", "video", "av"),
    "h5py": ("Reading HDF5", "h5py", "hdf5", "h5py"),
    "laspy": ("Reading LAS and LAZ", "laspy", "las", "laspy"),
    "lazrs": ("Reading LAZ", "lazrs", "las", "lazrs"),
    "azure": ("az://", "Azure's libraries", "azure", "azure-identity azure-storage-blob"),
}


def import_extra(module: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        what, library, extra, packages = _EXTRAS[module.partition(".")[0]]
        raise PrepError(
            f"{what} needs {library}. Install prep with the extra [{extra}], or run `pip install {packages}`, "
            "on the workers too."
        ) from None
