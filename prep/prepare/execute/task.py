"""Building shards: the one routine under every engine."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.format import names
from prep.format.manifest import checksum, to_json
from prep.format.shard import Receipt, describe_shard, is_sealed
from prep.prepare.context import Context
from prep.prepare.execute.rows import Rows
from prep.prepare.plan.plan import Planned, load_samples, versions
from prep.sources.samples import Samples
from prep.sources.source import Sample
from prep.storage.folder import Bytes


@dataclass(frozen=True)
class Task:
    """Shards that are read together."""

    context: int
    shards: list[Planned]


def check_worker(context: Context, where: str) -> None:
    """Raise unless this process would write the planned bytes, to the place where the driver looks for them."""
    own = versions()
    if differing := [name for name in own if own[name] != context.versions.get(name)]:
        has, wanted = (", ".join(f"{name} {side.get(name)}" for name in differing) for side in (own, context.versions))
        raise PrepError(
            f"{where} has {has}, but {context.output.uri} was planned with {wanted}, which may give other bytes. "
            "Install the planned versions there, or the same ones everywhere and pass --overwrite."
        )
    for folder, present in (
        (context.input, context.input.peek),
        (context.output, lambda: context.output.stat(names.PLAN)),
    ):
        if not folder.remote and not present():
            raise PrepError(f"{where} does not share {folder.uri} with the driver. Use s3:// or a shared file system.")


@dataclass(frozen=True)
class Fetched:
    """A shard, and its samples, whose `row` is their place in `planned`."""

    name: str
    planned: Samples
    samples: Iterable[Sample]


def fetch_shards(context: Context, shards: Sequence[Planned]) -> Generator[Fetched]:
    """One shard is read as it is built. Several share a read, and each comes once its samples are all in memory."""
    planned = [load_samples(context.output, shard) for shard in shards]
    if len(shards) == 1:
        yield Fetched(shards[0].name, planned[0], context.read(planned[0]))
        return
    together = Samples.concat(planned)
    places = [(owner, row) for owner, own in enumerate(planned) for row in range(len(own))]
    if context.in_runs:
        starts = pa.table({"file": together.files, "offset": together.offsets})
        order = pc.sort_indices(starts, [("file", "ascending"), ("offset", "ascending")])
        together, places = together.take(order), [places[i] for i in order.to_pylist()]
    held: dict[int, list[Sample]] = defaultdict(list)
    for at, key, data, label in context.read(together):
        owner, row = places[at]
        held[owner].append(Sample(row, key, data, label))
        if len(held[owner]) == shards[owner].samples:
            yield Fetched(shards[owner].name, planned[owner], held.pop(owner))


def build_shard(context: Context, shard: Fetched, starting: Callable[[str], None]) -> Receipt:
    """Build and publish it. `starting` hears each sample's key just before the kernel sees it."""
    rows = Rows(context, shard.planned)
    for sample in shard.samples:
        starting(sample.key)
        rows.add(sample)
    starting("")
    return _publish(context, shard.name, rows.encode(shard.name))


def _publish(context: Context, name: str, data: Bytes) -> Receipt:
    """The first attempt to arrive wins, unless its file has been damaged since, and the receipt describes the winner.

    Attempts differ only if the user's function does not repeat itself. All of them then describe the same file.
    """
    output = context.output
    receipt, index = describe_shard(name, data, context.columns)
    if not output.put(name, data, replace=False):
        if not is_sealed(name, earlier := output.read(name)):
            output.put(name, data)
        elif checksum(earlier) != receipt.shard.checksum:
            receipt, index = describe_shard(name, earlier, context.columns)
    output.put(names.index(name), index)
    output.put(names.receipt(name), to_json(receipt))
    return receipt
