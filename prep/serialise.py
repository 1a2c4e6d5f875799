"""Sending a job's settings, and so the user's function, to other processes as Ray would."""

import pickle
from typing import Any

import cloudpickle

from prep.errors import PrepError

_REMEDY = (
    "Move the function, and what it uses, into a module that the script imports. "
    "Each worker then imports that module, and so opens its own files, locks and models."
)


def serialise(settings: object) -> bytes:
    try:
        return cloudpickle.dumps(settings)
    except Exception as error:  # The user's objects may raise anything.
        raise PrepError(f"Your function can't be sent to a worker: {error}. {_REMEDY}") from None


def deserialise(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise PrepError(f"A worker can't load your function: {error}. {_REMEDY}") from None
