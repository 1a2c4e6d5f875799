"""An archive's members, and which of them belong together, as a WebDataset's do."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from prep.errors import PrepError
from prep.sources.input import CLUTTER, TABLE, File
from prep.sources.pattern import ARCHIVE
from prep.sources.samples import Samples

SIDECARS = ("cls", "txt", "json")
MAX_SIDECAR_BYTES = 1 << 20
_MOST_TABLES = 10_000
_CLUTTER, _TABLE, _ARCHIVE = re.compile(CLUTTER), re.compile(TABLE), re.compile(rf"{ARCHIVE}$")
_MAYBE_CLUTTER = re.compile(r"/[._@$ltdTD]")
"""It takes a tenth of the time, and rules out most names."""

Place = tuple[int, ...]
"""A member's offset, size and any details."""


def tidy_name(name: str) -> str:
    if name.isascii() and name[:1] not in "./" and "\\" not in name:
        return name
    return re.sub(r"^(\.{0,2}/)+", "", name.replace("\\", "/").encode(errors="backslashreplace").decode())


def key_of(name: str) -> str:
    """What WebDataset groups by: the path up to the first dot in the file's own name."""
    dot = name.find(".", name.rfind("/") + 1)
    return name if dot < 0 else name[:dot]


class Members:
    """Gathers one archive's members, as they are met. A sidecar is a short text that belongs to one sample."""

    def __init__(self, place: str, wanted: str) -> None:
        """`wanted` is a regular expression for the names of the members to list."""
        self.place, self.wanted = place, re.compile(wanted)
        self.unused = 0
        """How many members are neither listed nor a sidecar of one that is. `samples` completes the count."""
        self.passed: list[str] = []
        """The names of a few of those, with any archives first."""
        self._listed: dict[str, Place] = {}
        self._earlier: dict[str, list[Place]] = defaultdict(list)
        self._tables: dict[str, Place] = {}
        self._texts: dict[str, list[bytes | None]] = defaultdict(list)

    def is_sidecar(self, name: str) -> bool:
        return name.rpartition(".")[2].lower() in SIDECARS and not self.wanted.search(name)

    def add(self, name: str, place: Place, size: int, read: Callable[[], bytes | None]) -> None:
        name, self.unused = tidy_name(name), self.unused + 1
        if _MAYBE_CLUTTER.search(f"/{name}") and _CLUTTER.search(name):
            return
        if self.wanted.search(name):
            if name in self._listed:
                self._earlier[name].append(self._listed[name])
            self._listed[name] = place
            return
        if is_sidecar := self.is_sidecar(name):
            stem, _, suffix = name.rpartition(".")
            self._texts[f"{stem}.{suffix.lower()}"].append(read() if size <= MAX_SIDECAR_BYTES else None)
        if _TABLE.search(name) and (not is_sidecar or len(self._tables) < _MOST_TABLES or size > 1 << 14):
            self._tables[name] = place
        elif not is_sidecar and (len(self.passed) < 3 or _ARCHIVE.search(name)):
            self.passed.insert(0 if _ARCHIVE.search(name) else len(self.passed), name)
            del self.passed[3:]

    def samples(self, file: File, *details: str) -> Samples:
        """The listed members, with their sidecars' text as cells, and then any tables, each in the archive's order.

        As in unpacking, a member replaces an earlier one of its name, unless each has sidecars of its own.
        """
        sidecars = self._sidecars()
        rows = [(place, name, -1) for name, place in self._listed.items()]
        for name, places in self._earlier.items():
            if any(len(self._texts[own]) == len(places) + 1 for own in sidecars.get(name, {}).values()):
                rows += [(place, name, turn) for turn, place in enumerate(places)]
        rows.sort(key=lambda row: row[0])
        used = {own for beside in sidecars.values() for own in beside.values()}
        self.unused -= len(rows) + sum(len(self._texts[own]) if len(rows) > len(self._listed) else 1 for own in used)
        rows += sorted((place, name, -1) for name, place in self._tables.items() if name not in used)
        numbers = np.array([place for place, _, _ in rows], np.int64).reshape(-1, 2 + len(details)).T
        members = pa.array([name for _, name, _ in rows], pa.large_string())
        samples = Samples.packed(file, numbers[0], numbers[1], members, **dict(zip(details, numbers[2:], strict=True)))
        cells = {}
        for column in sorted({column for beside in sidecars.values() for column in beside}, key=_column_order):
            texts = [self._text(sidecars.get(name, {}).get(column), turn) for _, name, turn in rows]
            cells[column] = pa.chunked_array([texts], pa.large_string())
        return replace(samples, cells=cells)

    def _sidecars(self) -> dict[str, dict[str, str]]:
        """For each listed member that has any, by column. `0.jpg` has `0.cls`, `0.jpg.json` and `0.output.cls`."""
        if not self._texts:
            return {}
        stems = {name.rpartition(".")[0] for name in self._listed}
        fields: dict[str, dict[str, str]] = defaultdict(dict)
        for text in self._texts:
            stem, _, suffix = text.rpartition(".")
            if (key := key_of(text)) != stem and stem not in stems and stem not in self._listed:
                fields[key][f"{stem[len(key) + 1 :].replace('.', '_')}_{suffix}"] = text
        if len({column for own in fields.values() for column in own}) > 32:  # The dots are part of the names.
            fields.clear()
        found = {}
        for name in self._listed:
            starts = (key_of(name), name, name.rpartition(".")[0])
            beside = {end: own for start in starts for end in SIDECARS if (own := f"{start}.{end}") in self._texts}
            if beside := beside | fields.get(starts[0], {}):
                found[name] = beside
        return found

    def _text(self, name: str | None, turn: int) -> str | None:
        if name is None:
            return None
        if (text := self._texts[name][min(turn, len(self._texts[name]) - 1)]) is not None:
            with suppress(UnicodeDecodeError):
                return text.decode("utf-8-sig").strip()
        raise PrepError(
            f"{name} in {self.place} is not UTF-8 text of at most 1 MB, or is a link that leads out of the archive. "
            "Correct it, and pack the archive again."
        )


def _column_order(column: str) -> tuple[int, str]:
    return SIDECARS.index(column.rpartition("_")[2]), column
