"""What a task learns from its earlier attempts: whether a sample killed them.

Ray alone would try such a sample again for ever.
An attempt writes the key in hand to a mapped file on its node, and removes the file when it ends. So files that
remain are deaths of a process. A lost node takes its files with it, and is never held against a task.
"""

import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prep.errors import PrepError
from prep.format.manifest import checksum
from prep.prepare.execute.task import Starting

TRIES = 3
_KEY_BYTES = 2048


def keys_in_hand(folder: Path, task: str = "*") -> list[str]:
    """For each attempt that has not ended, or has died, its sample's key, or "" if it is between samples."""
    return [path.read_bytes().partition(b"\0")[0].decode(errors="replace") for path in folder.glob(f"{task}.*")]


@contextmanager
def watched(folder: Path, name: str) -> Iterator[Starting]:
    """Yields the function to tell each key to. `folder` must be this node's and this job's alone."""
    task = checksum(name.encode())
    folder.mkdir(parents=True, exist_ok=True)
    deaths = keys_in_hand(folder, task)
    if len(deaths) >= TRIES:
        keys = sorted(set(deaths) - {""})
        raise PrepError(
            f"The process that builds {name} died {len(deaths)} times, "
            + (f"working on {', '.join(keys)}. " if keys else "between samples. ")
            + "If it is always one sample, that crashes the decoder: remove it and pass --update. "
            "Otherwise the worker may be short of memory."
        )
    with tempfile.NamedTemporaryFile(prefix=f"{task}.", dir=folder) as file:
        file.write(bytes(_KEY_BYTES + 1))
        file.flush()
        with mmap.mmap(file.fileno(), 0) as page:

            def starting(key: str) -> None:
                text = key.encode()[:_KEY_BYTES] + b"\0"
                page[: len(text)] = text

            yield starting
