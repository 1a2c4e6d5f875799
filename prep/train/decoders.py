"""The trainer's side of the decode workers."""

import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from queue import SimpleQueue

import numpy as np

from prep.errors import PrepError
from prep.train.decode_worker import REQUEST

_LANES = 2
"""A worker may have a second request waiting, so that it never waits for us."""


class Decoders:
    """Processes that end with this object, or with this process."""

    def __init__(self, count: int) -> None:
        workers = [_Worker() for _ in range(count)]
        self.close = weakref.finalize(self, _stop, workers, os.getpid())
        self._idle: SimpleQueue[Lane] = SimpleQueue()
        for turn, worker in product(range(_LANES), workers):
            self._idle.put(Lane(worker, worker.descriptors[turn]))

    @contextmanager
    def lane(self, size: int) -> Iterator["Lane"]:
        """The next free lane, with at least so many bytes."""
        lane = self._idle.get()
        try:
            if len(lane.memory) < size:
                os.ftruncate(lane.descriptor, size + size // 8)
                lane.memory = np.frombuffer(mmap.mmap(lane.descriptor, 0), np.uint8)
            yield lane
        finally:
            self._idle.put(lane)


class Lane:
    """Memory that is shared with one worker, for one request at a time."""

    def __init__(self, worker: "_Worker", descriptor: int) -> None:
        self._worker, self.descriptor, self.memory = worker, descriptor, np.empty(0, np.uint8)

    def decode(self, out: int, packed: int, shape: tuple[int, ...]) -> None:
        """`decode_all`, on these offsets."""
        self._worker.ask(REQUEST.pack(self.descriptor, out, packed, *shape))


class _Worker:
    def __init__(self) -> None:
        self.descriptors = [_nameless_file(self) for _ in range(_LANES)]
        replies, writer = os.pipe()
        self.replies = open(replies, "rb", buffering=0)  # noqa: SIM115
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "prep.train.decode_worker", str(writer)],
            stdin=subprocess.PIPE,
            stderr=self.errors,
            bufsize=0,
            pass_fds=(writer, *self.descriptors),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Ctrl+C is for the trainer, which may want one more batch before it saves.
        )
        os.close(writer)
        self._sending, self._receiving = threading.Lock(), threading.Lock()

    def ask(self, request: bytes) -> None:
        """Replies come in the order of the requests, so a thread takes its turn to listen before the next may send."""
        assert self.process.stdin
        with self._sending:
            with suppress(BrokenPipeError):
                self.process.stdin.write(request)
            self._receiving.acquire()
        try:
            if not self.replies.read(1):
                raise self._death()
        finally:
            self._receiving.release()

    def _death(self) -> PrepError:
        code = self.process.wait()
        self.errors.seek(0)
        words = self.errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        if code < 0:
            words = f"it got {signal.Signals(-code).name}" + (
                ", as when memory runs out" if -code == signal.SIGKILL else ""
            )
        return PrepError(f"The decode worker with pid {self.process.pid} died: {words}.")


def _nameless_file(owner: object) -> int:
    """The descriptor of a file that takes no room in /dev/shm, and can't outlive its owner."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("prep-batches")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    weakref.finalize(owner, os.close, descriptor)
    return descriptor


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() == owner:  # A forked child has a copy of this object, but the workers are not its own.
        for worker in workers:
            worker.process.kill()
            with worker.process, worker.replies, worker.errors:
                pass
