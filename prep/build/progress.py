"""What a running job shows, on standard error: one bar in a terminal, plain lines elsewhere."""

import sys
import time

from tqdm import tqdm

from prep.words import printable

_LINE_SECONDS = 10


def say(text: str) -> None:
    tqdm.get_lock()  # If Ctrl+C came while `write` made the lock, it would raise AttributeError instead.
    tqdm.write(printable(text), file=sys.stderr)


class Progress:
    def __init__(self, total: int, done: int) -> None:
        self._total, self._done, self._before = total, done, done
        self._start = self._shown = time.monotonic()
        self._bar = tqdm(total=total, initial=done, unit=" samples", unit_scale=True, disable=None, smoothing=0.1)

    def add(self, samples: int) -> None:
        self._done += samples
        self._bar.update(samples)
        now = time.monotonic()
        if self._bar.disable and (now - self._shown >= _LINE_SECONDS or self._done == self._total):
            self._shown, rate = now, (self._done - self._before) / (now - self._start)
            left = tqdm.format_interval((self._total - self._done) / rate)
            share = self._done / self._total
            say(f"{self._done:,} of {self._total:,} samples ({share:.0%}), {rate:,.0f}/s, {left} left")

    def close(self) -> None:
        self._bar.close()
