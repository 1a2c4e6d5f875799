"""How a process that is only a job or a command starts and ends."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from prep.errors import PrepError


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the program on a `PrepError` or Ctrl+C with one message, and no traceback."""
    try:
        yield
    except PrepError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # As in `prep inspect --json | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def collect_rarely() -> None:
    """Imports and listings make many objects and no garbage. Searching them took a quarter of a small job's time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
