"""What a task learns from its earlier attempts: which shards they finished, and whether a sample killed them.

Ray alone would try such a sample again for ever.
An attempt writes the key in hand to a mapped file on its node, and removes the file when it ends. So files that
remain are deaths of a process. A lost node takes its files with it, and is never held against a shard.
"""

import mmap
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from prep.errors import PrepError
from prep.format import names
from prep.format.shard import Receipt
from prep.prepare.context import Context
from prep.prepare.execute.task import build_shard, fetch_shards
from prep.prepare.plan.plan import Planned
from prep.storage.folder import Missing

TRIES = 3
_KEY_BYTES = 2048


def finished_before(context: Context, shards: Sequence[Planned]) -> dict[str, Receipt]:
    """By name, the receipts of those shards that are whole."""
    receipts = {}
    for shard in shards:
        with suppress(Missing, msgspec.DecodeError):
            receipt = msgspec.json.decode(context.output.read(names.receipt(shard.name)), type=Receipt)
            sizes = [entry and entry.size for entry in map(context.output.stat, (shard.name, names.index(shard.name)))]
            if sizes == [receipt.shard.size, names.index_bytes(receipt.shard.rows, len(context.columns))]:
                receipts[shard.name] = receipt
    return receipts


def build_watched(context: Context, shards: Sequence[Planned], folder: Path) -> list[Receipt]:
    """Read and build the shards, with the key in hand kept in `folder`."""
    with watched(folder, [shard.name for shard in shards], context.input.uri) as starting:
        return [build_shard(context, shard, starting) for shard in fetch_shards(context, shards)]


def keys_in_hand(folder: Path, shard: str = "*") -> list[str]:
    """For each attempt that has not ended, or has died, its sample's key, or "" if it is between samples."""
    return [path.read_bytes().partition(b"\0")[0].decode(errors="replace") for path in folder.glob(f"{shard}.*")]


@contextmanager
def watched(folder: Path, shards: Sequence[str], input: str) -> Iterator[Callable[[str], None]]:
    """Yields the function to tell each key to. `folder` must be this node's and this job's alone."""
    shard = shards[0]
    folder.mkdir(parents=True, exist_ok=True)
    deaths = keys_in_hand(folder, shard)
    if len(deaths) >= TRIES:
        keys = sorted(set(deaths) - {""})
        which = f"{shard} to {shards[-1]}" if len(shards) > 1 else shard
        raise PrepError(
            f"The process that builds {which} died {len(deaths)} times, "
            + (f"working on {', '.join(keys)} in {input}. " if keys else f"between samples of {input}. ")
            + "If it is always one sample, that crashes the decoder: remove it and pass --overwrite. "
            "Otherwise the worker may be short of memory."
        )
    with tempfile.NamedTemporaryFile(prefix=f"{shard}.", dir=folder) as file:
        file.write(bytes(_KEY_BYTES + 1))
        file.flush()
        with mmap.mmap(file.fileno(), 0) as page:

            def starting(key: str) -> None:
                text = key.encode()[:_KEY_BYTES] + b"\0"
                page[: len(text)] = text

            yield starting
