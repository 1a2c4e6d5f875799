"""Noticing a sample that kills its worker. Ray alone would try it again for ever.

An attempt writes the key in hand to a mapped file on its node, and removes the file when it ends. So files that
remain are deaths of a process. A lost node takes its files with it, and is never held against a shard.
"""

import mmap
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from prep.errors import PrepError

TRIES = 3
_KEY_BYTES = 2048


@contextmanager
def watched(folder: Path, shard: str, input: str) -> Iterator[Callable[[str], None]]:
    """Yields the function to tell each key to. `folder` must be this node's and this job's alone."""
    folder.mkdir(parents=True, exist_ok=True)
    deaths = [path.read_bytes().partition(b"\0")[0].decode(errors="replace") for path in folder.glob(f"{shard}.*")]
    if len(deaths) >= TRIES:
        keys = sorted(set(deaths) - {""})
        raise PrepError(
            f"The process that builds {shard} died {len(deaths)} times, "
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
