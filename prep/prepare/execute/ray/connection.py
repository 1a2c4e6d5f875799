"""Joining the cluster that the job was given."""

import logging
import os
import re
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from prep.errors import PrepError
from prep.prepare.execute.signals import ctrl_c_held, handler_kept

_CONNECT_SECONDS = 20


@contextmanager
def connected() -> Iterator[None]:
    """Leaves Ray as it was found: a connection that the caller made stays open."""
    if ray.is_initialized():
        yield
        return
    address = os.environ["RAY_ADDRESS"]
    with handler_kept(signal.SIGTERM):
        try:
            try:
                if place := re.fullmatch(r"\[?([^/]+?)]?:(\d+)", address):  # Ray would go on trying for many minutes.
                    socket.create_connection((place[1], int(place[2])), _CONNECT_SECONDS).close()
                with ctrl_c_held():
                    ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, OverflowError, ValueError, ray.exceptions.RayError) as error:
                raise PrepError(
                    f"Can't join the Ray cluster at RAY_ADDRESS={address}: {str(error).rstrip('.')}. "
                    "To run on this machine instead, pass --engine pool."
                ) from None
            yield
        finally:
            with ctrl_c_held():
                ray.shutdown()
