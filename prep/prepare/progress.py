"""What a job says: messages, and progress as one bar in a terminal or as plain lines elsewhere."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

from prep.words import printable

_LINE_SECONDS = 10

_quiet = ContextVar("quiet", default=False)
_messages: ContextVar[list[str]] = ContextVar("messages")


@contextmanager
def recording(quiet: bool) -> Iterator[list[str]]:
    """Yields the list that gathers this thread's messages. With `quiet`, they are not printed."""
    messages: list[str] = []
    tokens, silencer = (_quiet.set(quiet), _messages.set(messages)), logging.NullHandler()
    if quiet:  # Python prints a warning that has no handler. The caller's own handlers still get it.
        logging.getLogger("prep").addHandler(silencer)
    try:
        yield messages
    finally:
        logging.getLogger("prep").removeHandler(silencer)
        _quiet.reset(tokens[0])
        _messages.reset(tokens[1])


def is_quiet() -> bool:
    return _quiet.get()


def say(text: str) -> None:
    """Tell how the job is going, on standard error."""
    _messages.get([]).append(printable(text))
    _show(text)


def report(text: str) -> None:
    """Tell what came of the job, on standard output. The text must be printable already."""
    _messages.get([]).append(text)
    if not is_quiet():
        print(text)


def _show(text: str) -> None:
    if not is_quiet():
        tqdm.get_lock()  # If Ctrl+C came while `write` made the lock, it would raise AttributeError instead.
        tqdm.write(printable(text), file=sys.stderr)


class Progress:
    def __init__(self, total: int, done: int, unit: str = "samples") -> None:
        self._unit = unit
        self._total, self._done, self._before = total, done, done
        self._start = self._shown = time.monotonic()
        hidden = is_quiet() or None  # With None, tqdm shows the bar in a terminal only.
        self._bar = tqdm(total=total, initial=done, unit=f" {unit}", unit_scale=True, disable=hidden, smoothing=0.1)

    def expect(self, more: int) -> None:
        """Correct the total."""
        self._total = self._bar.total = self._total + more

    def add(self, samples: int) -> None:
        if not samples:
            return
        self._done += samples
        self.expect(max(0, self._done - self._total))
        self._bar.update(samples)
        now = time.monotonic()
        if self._bar.disable and (now - self._shown >= _LINE_SECONDS or self._done == self._total):
            self._shown, rate = now, (self._done - self._before) / (now - self._start)
            left = tqdm.format_interval((self._total - self._done) / rate)
            share = self._done / self._total
            _show(f"{self._done:,} of {self._total:,} {self._unit} ({share:.0%}), {rate:,.0f}/s, {left} left")

    def close(self) -> None:
        self._bar.close()
