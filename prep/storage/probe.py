"""Finding out, before any work is done, whether a folder can be a job's output."""

import uuid
from contextlib import suppress

from prep.errors import PrepError
from prep.storage.folder import NEEDS_CONDITIONAL_PUT, Denied, Folder, Refused


def check_writable(folder: Folder) -> None:
    """Raise unless a file can be put, kept from being replaced, and deleted. The file is removed in any case."""
    name = f".prep-{uuid.uuid4().hex}.tmp"
    try:
        _check_first_put_wins(folder, name)
    except BaseException:
        with suppress(PrepError):
            folder.delete([name])
        raise
    folder.delete([name])


def _check_first_put_wins(folder: Folder, name: str) -> None:
    try:
        # Two puts would do, but a twin of this job may sweep the file away between them.
        if not all(folder.put(name, b"probe", replace=False) for _ in range(4)):
            return
        finding = "ignores"
    except Denied:
        raise
    except Refused:
        folder.put(name, b"probe")  # Stores refuse the header in many ways. If this works, the header was the cause.
        finding = "refuses"
    raise Refused(f"Can't write {folder.uri}: the store {finding} If-None-Match. {NEEDS_CONDITIONAL_PUT}")
