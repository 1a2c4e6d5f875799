"""Keeping signals from doing lasting harm to a process that goes on after its job, such as a notebook's."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def handler_kept(number: signal.Signals) -> Iterator[bool]:
    """Put this signal's handler back afterwards. Yields False where Python can't set one."""
    handler = signal.getsignal(number)
    settable = handler is not None and threading.current_thread() is threading.main_thread()
    try:
        yield settable
    finally:
        if settable:
            signal.signal(number, handler)


@contextmanager
def ctrl_c_held() -> Iterator[None]:
    """A first Ctrl+C takes effect at the end, and a second at once."""
    usual, held = signal.getsignal(signal.SIGINT), []

    def hold(*_: object) -> None:
        held.append(signal.signal(signal.SIGINT, usual))

    try:
        with handler_kept(signal.SIGINT) as settable:
            if settable and callable(usual):
                signal.signal(signal.SIGINT, hold)
            yield
    finally:
        if held:
            signal.raise_signal(signal.SIGINT)
