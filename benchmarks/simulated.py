"""An engine that makes up the results of tasks, so that a job's real driver can run at any size.

Tasks that list files do run. Each piece holds identities of 47 faces, in order, and each shard is a link to a model.
Requests are counted as if the input and the output were on S3, and the tasks on Ray.
"""

import math
import os
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import msgspec
import numpy as np

import prep
from prep.format import names
from prep.format.piece import Piece
from prep.format.shard import Receipt
from prep.prepare.execute import count
from prep.prepare.execute.build import Batch, BuildBatches, piece_receipt
from prep.prepare.execute.listing import ListFile
from prep.prepare.execute.merge import Merge
from prep.prepare.execute.task import Phase
from prep.prepare.execute.units import ConvertUnit, Unit, unit_receipt
from prep.prepare.run import Result
from prep.sources.ranges import REQUEST_BYTES
from prep.storage.folder import PAGE
from prep.storage.local import LocalFolder

_IDENTITIES, _FACES, _ROW_BYTES, _CHUNKS = 360_232, 47, 5_200, 1024


class Planned(Exception):
    """The job has got as far as it was meant to."""


@dataclass
class Simulated:
    model: Path | None = None
    """A data set of one shard."""
    stop_at_batches: bool = False
    batches: list[Batch] = field(default_factory=list)
    requests: Counter[str] = field(default_factory=Counter)
    pieces: int = 0
    seconds: float = 0
    """That the tasks took, which is not the driver's time."""
    listing: float = 0
    _rows: int = 0

    def run(self, job: prep.Job) -> Result:
        def counted(method: str, kind: str, requests: Callable[[Any, Any], int]) -> Any:
            real = getattr(LocalFolder, method)

            def call(folder: LocalFolder, *given: Any, **named: Any) -> Any:
                given = (list(given[0]),) if method == "delete" else given
                result = real(folder, *given, **named)
                self.requests[kind] += requests(given, result)
                return result

            return mock.patch.object(LocalFolder, method, call)

        with ExitStack() as stack:
            for patch in (
                mock.patch("prep.prepare.run.started", lambda *_: nullcontext((self._phase, "in a simulation"))),
                *(counted(method, "GET", lambda *_: 1) for method in ("stat", "read")),
                counted(
                    "open",
                    "GET",
                    lambda given, file: 1 + os.fstat(file.fileno()).st_size // (16 << 20) * given[0].endswith("idx"),
                ),
                counted("read_spans", "GET", lambda given, _: len(given[0])),
                counted("listing", "LIST", lambda _, files: 1 + len(files) // PAGE),
                counted("put", "PUT", lambda *_: 1),
                counted("delete", "DELETE", lambda given, _: len(given[0])),
            ):
                stack.enter_context(patch)
            return prep.run(job, quiet=True)

    def _phase(self, phase: Phase) -> Generator[Any]:
        for task in phase.tasks:
            start = time.perf_counter()
            results = list(self._results(task, phase.shared))
            self.seconds += (took := time.perf_counter() - start)
            self.listing += took * isinstance(task, ListFile)
            yield from results
        if self.stop_at_batches:
            raise Planned

    def _results(self, task: Any, shared: Any) -> Iterator[object]:
        match task:
            case ListFile():
                yield from task.steps(shared, False)
            case BuildBatches():
                self.batches += task.batches
            case ConvertUnit():
                yield from self._convert(task, Path(shared[0].work.uri))
            case Merge():
                yield task.context, self._merge(task, Path(shared.contexts[task.context].output.uri))
            case count.SortHashes():
                self.requests.update(GET=len(task.shards), PUT=1, DELETE=1)
                sizes = np.arange(_IDENTITIES), np.full(_IDENTITIES, 11)
                yield task.split, task.name, np.arange(task.buckets + 1), sizes
            case _:
                self.requests["GET"] += task.requests
                yield count.Counts()

    def _convert(self, task: ConvertUnit, work: Path) -> Iterator[object]:
        size = task.stretch[1].input_bytes if task.stretch else sum(file.size for file in task.files)
        rows, name = round(task.samples), f"piece-{task.number:06}-0-0.bin"
        identities = Counter((np.arange(self._rows, self._rows + rows) // _FACES % _IDENTITIES).tolist())
        self._rows, self.pieces = self._rows + rows, self.pieces + 1
        self.requests.update(GET=1 + math.ceil(size / REQUEST_BYTES), PUT=3)
        for file in (name, piece_receipt(name), unit_receipt(task.number)):
            (work / file).touch()
        labels = {f"{'' if task.stretch else 'id_'}{identity}": faces for identity, faces in identities.items()}
        yield Unit(task.number, [], False, pieces=[(0, name, rows, size)], classes=[] if task.stretch else list(labels))
        chunk_rows = math.ceil(rows / _CHUNKS)
        ends = (np.arange(math.ceil(rows / chunk_rows) + 2) * chunk_rows * _ROW_BYTES // 8).astype("<u4").tobytes()
        figures = self._receipt().account.figures
        yield 0, Piece(name, rows, rows * _ROW_BYTES, chunk_rows, ends, [], figures, labels, not task.stretch)

    @cached_property
    def _model(self) -> tuple[str, bytes]:
        assert self.model
        (shard,) = self.model.glob("part-*")
        return shard.name, (self.model / names.receipt(shard.name)).read_bytes()

    def _receipt(self) -> Receipt:
        return msgspec.json.decode(self._model[1], type=Receipt)

    def _merge(self, task: Merge, output: Path) -> Receipt:
        self.requests.update(GET=len(task.slices) + 1, PUT=3)
        for place in (str, names.index, names.receipt):
            (output / place(task.name)).parent.mkdir(parents=True, exist_ok=True)
            (output / place(task.name)).hardlink_to(f"{self.model}/{place(self._model[0])}")
        receipt, rows = self._receipt(), int(task.slices["rows"].sum())
        return Receipt(msgspec.structs.replace(receipt.shard, name=task.name, rows=rows), receipt.account)
