"""Reading pickles of plain values and arrays, so that nothing in them can run."""

import io
import pickle
import pickletools
from typing import Any


class Inert:
    """Stands in for NumPy's array, dtype and scalar, and only keeps what the pickle gives it."""

    values: tuple[object, ...] = ()

    def __init__(self, *values: object) -> None:
        self.values = values

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.values = (*self.values, *state)

    def is_row_major(self) -> bool:
        return not any(value is True or (isinstance(value, str) and value == "F") for value in self.values)

    def content(self) -> bytes:
        """An array's bytes come last in its state, or first where pickle's protocol 5 passes them."""
        for value in self.values[::-1]:
            if isinstance(value, bytes | bytearray):
                return bytes(value)
        raise pickle.UnpicklingError("an array has no content")


def _latin1(text: str = "", encoding: str = "") -> bytes:
    return text if isinstance(text, bytes) else text.encode("latin-1")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        """Each answer is a new lambda, because a pickle can set attributes on whatever it is given."""
        if module.partition(".")[0] == "numpy" and name in (
            "_reconstruct",
            "ndarray",
            "dtype",
            "scalar",
            "_frombuffer",
        ):
            return lambda *values: Inert(*values)
        if (module, name) in (("_codecs", "encode"), ("__builtin__", "bytes"), ("__builtin__", "bytearray")):
            return lambda *values: _latin1(*values)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and nothing in it is allowed to run")


def unpickled(data: bytes) -> Any:
    """Arrays come as `Inert`, and Python 2's text as bytes. Raises `pickle.UnpicklingError`."""
    try:
        # The unpickler would set aside as much memory as a length or a memo index asks for.
        if any(op.name.endswith("PUT") and int(arg or 0) > len(data) for op, arg, _ in pickletools.genops(data)):
            raise pickle.UnpicklingError("its memo is out of range")
        return _Unpickler(io.BytesIO(data), encoding="bytes").load()
    except MemoryError:
        raise
    except Exception as error:  # Unpickling bad bytes can raise nearly anything.
        raise pickle.UnpicklingError(error) from None
