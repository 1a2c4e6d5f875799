"""Asking torch, TensorFlow and JAX whether they see a GPU, and where a step computes."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

_MODULES = {"torch": "torch", "TensorFlow": "tensorflow", "JAX": "jax"}
_REMEDIES = {"TensorFlow": "tensorflow[and-cuda]", "JAX": "jax[cuda13]"}


class Gpus(NamedTuple):
    """What one framework sees."""

    framework: str
    names: list[str]
    cause: str = ""
    """If it sees none, why, and the remedy."""


def installed() -> list[str]:
    return [name for name, module in _MODULES.items() if sys.modules.get(module, True) and find_spec(module)]


def imported() -> list[str]:
    return [name for name, module in _MODULES.items() if sys.modules.get(module)]


def used_by(step: object) -> list[str]:
    """Those that the step's own module has imported, or else all that are imported. Keras brings in all there are."""
    scope = getattr(inspect.unwrap(step), "__globals__", {}) if callable(step) else {}
    names = (own.__name__ if inspect.ismodule(own) else getattr(own, "__module__", None) for own in scope.values())
    packages = {name.partition(".")[0] for name in names if isinstance(name, str)}
    packages |= {sys.modules["keras"].backend.backend()} if "keras" in packages else set()
    return [name for name, module in _MODULES.items() if module in packages] or imported()


def gpus_of(framework: str) -> Gpus:
    if framework == "torch":
        from prep.load.adapters.device import gpu_names, why_no_cuda

        return Gpus(framework, [], cause) if (cause := why_no_cuda()) else Gpus(framework, gpu_names())
    module = import_module(_MODULES[framework])
    if framework == "JAX":
        names = [device.device_kind for device in module.devices() if device.platform != "cpu"]
    else:
        details = map(module.config.experimental.get_device_details, module.config.list_physical_devices("GPU"))
        names = [own.get("device_name", "a GPU") for own in details]
    cause = f"it sees none. Check that `nvidia-smi` lists one, and install {_REMEDIES[framework]}"
    return Gpus(framework, names, "" if names else cause)


def wait_for(result: object) -> None:
    """Until the devices have done all that a step gave them."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.test.experimental.sync_devices()
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(result)


def computes_on_a_gpu(step: Callable[[], object], used: list[str]) -> tuple[bool | None, str]:
    """Run it once. Gives None where that can't be told, and with False, the cause. `used` is from `used_by`.

    torch shows every operation. Of the others, only a step's result shows where it was made.
    """
    places: Counter[bool] = Counter()
    result = _counting(step, places) if "torch" in imported() else step()
    made = [own for value in _leaves(result) if (own := _maker(value))]
    if any(on_a_gpu for _, on_a_gpu in made) or places[True] > places[False]:
        return True, ""
    others = [name for name in used if name != "torch"]
    seen = [gpus_of(name) for name in ([made[0][0]] if made else ["torch"] if places and not others else used)]
    if (made or places or others) and not any(own.names for own in seen):
        return False, ". ".join(f"{own.framework} can't use one, because {own.cause}" for own in seen)
    if (made and made[0][0] == "JAX") or (places and not others):  # TensorFlow keeps some results on the host.
        return False, "a GPU is there, but the step computes on the CPU, so move the model to it"
    return None, ""


def _counting(step: Callable[[], object], places: Counter[bool]) -> object:
    """Counts the values that torch's operations make, by whether they are on a GPU."""
    import torch

    class Places(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = operation(*args, **kwargs or {})
            if isinstance(result, torch.Tensor):
                places[result.device.type != "cpu"] += result.numel()
            return result

    with torch.compiler.set_stance("force_eager"), Places():  # Compiled code would hide its operations.
        return step()


def _leaves(value: object) -> list[Any]:
    if isinstance(value, Mapping | list | tuple):
        return [leaf for own in (value.values() if isinstance(value, Mapping) else value) for leaf in _leaves(own)]
    return [value]


def _maker(value: Any) -> tuple[str, bool] | None:
    """The framework whose array it is, other than torch, and whether it is on a GPU."""
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        return "JAX", any(device.platform != "cpu" for device in value.devices())
    if (tensorflow := sys.modules.get("tensorflow")) and isinstance(value, tensorflow.Tensor):
        return "TensorFlow", "GPU" in value.device
    return None


def batch_size_of(batch: object) -> int:
    """The length of its first array."""
    return next((int(own.shape[0]) for own in _leaves(batch) if len(getattr(own, "shape", ()))), 1)
