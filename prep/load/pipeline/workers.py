"""The processes that do a batch's per-sample work: decoding JPEG, and the user's transform.

In the trainer's own process, that Python would fight the training loop for the interpreter lock.
"""

import os
import threading
import weakref
from concurrent.futures.process import BrokenProcessPool
from functools import cache

from loky import ProcessPoolExecutor

from prep.errors import PrepError
from prep.fields.deferred import Columns, Deferred
from prep.load.pipeline.shared_memory import Message, SharedMemory
from prep.load.pipeline.transform import Seeds, Transforms
from prep.ops.stored_values import Allocate
from prep.processes import start_pool
from prep.serialise import deserialise, serialise

_EXIT_CHECK_SECONDS = 1.0


def work(columns: Columns, transforms: Transforms | None, seeds: Seeds | None, allocate: Allocate) -> Columns:
    """What a worker does to a batch."""
    columns = {name: v.decompressed(allocate) if isinstance(v, Deferred) else v for name, v in columns.items()}
    return transforms.apply(columns, seeds, allocate) if transforms and seeds is not None else columns


class Workers:
    """A pool that ends with this object, or with this process. Raises `OSError` where no pool can be started."""

    def __init__(self, count: int, transforms: Transforms | None) -> None:
        self._pool = start_pool(count, _start, serialise(transforms))
        self.close = weakref.finalize(self, _stop, self._pool, os.getpid())
        self._local = threading.local()

    def work(self, columns: Columns, seeds: Seeds | None) -> Columns:
        """As `work` does. Images in the result last until this thread's next call, and must be copied before that."""
        if not (memory := getattr(self._local, "memory", None)):
            memory = self._local.memory = SharedMemory()
        memory.clear()
        sent = {name: v.portable(memory.allocate) if isinstance(v, Deferred) else v for name, v in columns.items()}
        try:
            asked = self._pool.submit(_serve, memory.path, memory.dumps((sent, seeds)))
            reply = None
            while reply is None:
                try:
                    reply = asked.result(_EXIT_CHECK_SECONDS)
                except TimeoutError:
                    self._close_if_exiting()
        except BrokenProcessPool as error:
            how = str(error).rpartition("{")[2].partition("}")[0] if "{" in str(error) else str(error)
            raise PrepError(f"A loader's worker died ({how}). The machine may be short of memory.") from None
        except PrepError as error:
            raise error from None  # Without the worker's own traceback.
        made: Columns = memory.loads(reply)
        return made

    def _close_if_exiting(self) -> None:
        """Python would wait for every queued transform. The one public sign of its exit is a pool that refuses."""
        try:
            self._pool.submit(int)
        except RuntimeError:
            self.close()


def _stop(pool: ProcessPoolExecutor, owner: int) -> None:
    if os.getpid() == owner:  # A forked child has a copy of the pool, but the workers are not its own.
        pool.shutdown(kill_workers=True)


_serialised = b""
"""In a worker, its transforms."""
_attach = cache(SharedMemory)


def _start(transforms: bytes) -> None:
    global _serialised
    _serialised = transforms


@cache
def _transforms() -> Transforms | None:
    transforms: Transforms | None = deserialise(_serialised)
    return transforms


def _serve(path: str, message: Message) -> Message:
    memory = _attach(path)
    memory.clear()
    columns, seeds = memory.loads(message)
    return memory.dumps(work(columns, _transforms(), seeds, memory.allocate))
