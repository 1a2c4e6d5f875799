"""A folder with some of its files in memory."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from prep.storage.folder import Bytes, Folder, Span


class HeldFolder:
    """Reads the `held` bytes in place of the files of their names, and leaves all else to the folder."""

    def __init__(self, folder: Folder, held: Mapping[str, bytes]) -> None:
        self._folder, self._held = folder, held

    def __getattr__(self, name: str) -> Any:
        return getattr(self._folder, name)

    def open(self, name: str) -> BinaryIO:
        return io.BytesIO(self._held[name]) if name in self._held else self._folder.open(name)

    def read_spans(self, spans: Sequence[Span]) -> Iterator[tuple[int, Bytes]]:
        others = [i for i, span in enumerate(spans) if span.name not in self._held]
        for i, (name, start, size, _) in enumerate(spans):
            if name in self._held:
                yield i, memoryview(self._held[name])[start : start + size]
        for at, data in self._folder.read_spans([spans[i] for i in others]):
            yield others[at], data
