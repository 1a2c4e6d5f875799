"""The trainer's side of the decode workers."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from queue import SimpleQueue

from prep.errors import PrepError
from prep.train.decode_worker import REQUEST


class Decoders:
    """Processes that share the memory behind `descriptor`. They end with this object, or with this process."""

    def __init__(self, count: int, descriptor: int, planar: bool) -> None:
        workers = [_Worker(descriptor, planar) for _ in range(count)]
        self.close = weakref.finalize(self, _stop, workers, os.getpid())
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        for worker in workers * 2:  # Each may have a second request waiting, so that it never waits for us.
            self._idle.put(worker)

    def decode(self, out: int, packed: int, shape: tuple[int, ...], planar: bool) -> None:
        worker = self._idle.get()
        try:
            worker.ask(REQUEST.pack(out, packed, *shape, planar))
        finally:
            self._idle.put(worker)


class _Worker:
    def __init__(self, descriptor: int, planar: bool) -> None:
        replies, writer = os.pipe()
        self.replies = open(replies, "rb", buffering=0)  # noqa: SIM115
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "prep.train.decode_worker", str(descriptor), str(writer), str(planar)],
            stdin=subprocess.PIPE,
            stderr=self.errors,
            bufsize=0,
            pass_fds=(descriptor, writer),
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


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() == owner:  # A forked child has a copy of this object, but the workers are not its own.
        for worker in workers:
            worker.process.kill()
            with worker.process, worker.replies, worker.errors:
                pass
