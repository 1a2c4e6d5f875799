"""Converting batches of samples, each into a shard or into a piece."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from prep.format import names
from prep.format.manifest import checksum, to_json
from prep.format.piece import Piece, describe_piece
from prep.format.shard import Receipt, describe_shard, is_sealed, is_whole
from prep.prepare.context import Context
from prep.prepare.execute.named_rows import rows_of
from prep.prepare.execute.task import Starting
from prep.prepare.work import ListedAt, read_one
from prep.sources.samples import Samples
from prep.sources.source import Sample
from prep.storage.folder import Bytes, Folder


@dataclass(frozen=True)
class Batch:
    """Samples that become one shard or one piece."""

    name: str
    samples: int
    input_bytes: int
    requests: int
    block: str
    """Set if it shares with its neighbours a block of the input, which can't be entered midway."""
    listed_at: ListedAt


@dataclass(frozen=True)
class BuildBatches:
    """The task for batches that the driver has listed. The phase shares each data set's context."""

    context: int
    batches: list[Batch]
    seconds: float
    requests: int
    divisible: bool

    @property
    def name(self) -> str:
        return self.batches[0].name + f" to {self.batches[-1].name}" * (len(self.batches) > 1)

    def steps(self, shared: Sequence[Context], retried: bool) -> Iterator[object]:
        context, left = shared[self.context], {}
        for batch in self.batches:
            if receipt := retried and finished(context, batch.name):
                yield self.context, receipt
            else:
                left[batch.name] = batch.listed_at.load(context.work)
        yield from builds(self.context, context, left)


@dataclass(frozen=True)
class Build:
    """The step for one batch. Its result is the number of its context, and its receipt."""

    context: int
    name: str
    planned: Samples
    samples: Iterable[Sample]
    """Each one's `row` is its place in `planned`."""
    classes: list[str] | None = None
    """For a piece, the names that its labels are stored as, since the data set's numbers are not known yet."""

    def fetched(self) -> Build:
        samples = [
            own._replace(data=bytes(own.data)) if isinstance(own.data, memoryview) else own for own in self.samples
        ]
        return replace(self, samples=samples)

    def run(self, shared: Sequence[Context], starting: Starting) -> tuple[int, Receipt | Piece]:
        context = shared[self.context]

        def put(name: str, content: Callable[[str, list[str] | None], Bytes]) -> Piece:
            return _first_wins(context.work, name, name, content(name, self.classes), describe_piece)

        def spill(place: str, content: Callable[[str, list[str] | None], Bytes]) -> Piece:
            return put(self.name.replace(".", f".{place}."), content)

        rows = rows_of(context, self.planned, None if names.shard_of(self.name) else spill)
        for sample in self.samples:
            starting(sample.key)
            rows.add(sample)
        starting("")
        if names.shard_of(self.name):
            return self.context, publish_shard(context, self.name, rows.shard(self.name))
        earlier = rows.earlier_pieces()
        piece = msgspec.structs.replace(put(self.name, rows.piece), earlier=earlier)
        context.work.put(piece_receipt(self.name), to_json(piece))
        return self.context, piece


def builds(
    number: int, context: Context, batches: dict[str, Samples], classes: list[str] | None = None
) -> Iterator[Build]:
    """A batch is read as it is built. Those of one block share a read, and each comes once it is all in memory."""
    planned = list(batches.items())
    if len(planned) < 2 or planned[0][1].blocks is None:
        yield from (Build(number, name, samples, context.read(samples), classes) for name, samples in planned)
        return
    places = [(owner, row) for owner, (_, own) in enumerate(planned) for row in range(len(own))]
    held: dict[int, list[Sample]] = defaultdict(list)
    for at, key, data, label in context.read(Samples.concat(batches.values())):
        owner, row = places[at]
        held[owner].append(Sample(row, key, data, label))
        if len(held[owner]) == len(planned[owner][1]):
            yield Build(number, *planned[owner], held.pop(owner), classes)


def piece_receipt(piece: str) -> str:
    """All the pieces of one batch share it."""
    return f"{piece.partition('.')[0]}.json"


def finished(context: Context, name: str) -> Receipt | Piece | None:
    """The receipt of a shard or a piece, if that is whole."""
    if not names.shard_of(name):
        piece = read_one(context.work, piece_receipt(name), Piece)
        return piece if piece and all(map(context.work.stat, piece.files)) else None

    def size_of(file: str) -> int | None:
        return entry.size if (entry := context.output.stat(file)) else None

    receipt = read_one(context.output, names.receipt(name), Receipt)
    return receipt if receipt and is_whole(receipt.shard, len(context.columns), size_of, context.place(name)) else None


def publish_shard(context: Context, name: str, data: Bytes) -> Receipt:
    output = context.output
    receipt, index = _first_wins(
        output, context.place(name), name, data, lambda own: describe_shard(name, own, context.columns)
    )
    output.put(names.index(name), index)
    output.put(names.receipt(name), to_json(receipt))
    return receipt


def _first_wins[T](folder: Folder, place: str, name: str, data: Bytes, describe: Callable[[Bytes], T]) -> T:
    """The first attempt to arrive wins, unless its file has been damaged since, and the result describes the winner.

    Attempts differ only if the user's function does not repeat itself. All of them then describe the same file.
    """
    described = describe(data)
    if not folder.put(place, data, replace=False):
        if not is_sealed(name, earlier := folder.read(place)):
            folder.put(place, data)
        elif checksum(earlier) != checksum(data):
            return describe(earlier)
    return described
