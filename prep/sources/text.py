"""Reading a text file that a person may have saved."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from prep.errors import PrepError
from prep.storage.folder import Folder


@contextmanager
def open_text(folder: Folder, name: str) -> Iterator[TextIO]:
    """UTF-8, with or without a byte order mark, and any line ending."""
    try:
        with io.TextIOWrapper(folder.open(name), "utf-8-sig") as text:
            yield text
    except UnicodeDecodeError:
        raise PrepError(f"{folder.uri}/{name} is not UTF-8 text. Save it with that encoding.") from None
