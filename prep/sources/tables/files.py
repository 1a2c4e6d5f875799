"""Where tables are: beside the samples, inside archives, or wherever --table says."""

import io
import os
import posixpath
from collections.abc import Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError, Reject
from prep.sources.detect.splits import name_splits
from prep.sources.input import TABLE, Input, find_input, named
from prep.sources.pattern import ARCHIVE, Paths, escape, match, split_prefix
from prep.sources.samples import Samples
from prep.sources.source import Read
from prep.sources.tables.table import TableFile
from prep.storage import FIRST_CONTACT, open_folder


def as_folders(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    """Paths in archives as they would be once each archive was unpacked into a folder of its own name."""
    return pc.replace_substring_regex(keys, f"{ARCHIVE}#/?", "/", max_replacements=1)


def _loose(input: Input, listing: pa.Table) -> TableFile:
    name = listing["file"][0].as_py()
    beside = posixpath.join(posixpath.dirname(name), "")
    return TableFile(name, f"{input.folder.uri}/{name}", beside, partial(input.folder.open, name), listing)


class TableFiles:
    """The files of an input that are named as tables are."""

    def __init__(
        self, input: Input, members: Samples | None = None, read: Read | None = None, archives: pa.Table | None = None
    ) -> None:
        """`members` are those in archives, which `read` reads, and which `archives` lists."""
        self._input, self._members, self._read, self._archives = input, members, read, archives
        self._listing = input.stat() if input.file else named(input.others, TABLE)
        keys = members.keys.chunks if members else []
        self.names = pa.chunked_array([*self._listing["file"].chunks, *keys], pa.large_string())
        self._held: dict[str, bytes] = input.once("tables in archives", dict)

    def get(self, rows: Sequence[int]) -> list[TableFile]:
        """By their places in `names`. Members are read together, since a compressed archive is read from its start."""
        loose, names = len(self._listing), [self.names[int(row)].as_py() for row in rows]
        if unread := sorted(
            row - loose for row, name in zip(rows, names, strict=True) if row >= loose and name not in self._held
        ):
            assert self._read and self._members
            for sample in self._read(self._input.folder, self._members.take(unread)):
                if isinstance(sample.data, Reject):
                    raise PrepError(f"Can't read {sample.key} in {self._input.uri}: {sample.data.reason}.")
                self._held[sample.key] = bytes(sample.data)  # type: ignore[arg-type]
        return [
            _loose(self._input, self._listing.slice(row, 1)) if row < loose else self._member(row - loose, name)
            for row, name in zip(rows, names, strict=True)
        ]

    def _member(self, row: int, key: str) -> TableFile:
        assert self._members and self._archives is not None
        archive = self._archives.filter(pc.equal(self._archives["file"], self._members.files[int(row)].as_py()))
        beside = posixpath.join(posixpath.dirname(as_folders(pa.chunked_array([[key]]))[0].as_py()), "")
        return TableFile(key, f"{self._input.folder.uri}/{key}", beside, partial(io.BytesIO, self._held[key]), archive)

    def stated(self, values: Sequence[str]) -> list[tuple[str, TableFile]]:
        """The files that --table names, with their splits. Several without one are told apart by their names."""
        found = [(split or own, file) for split, name in map(split_prefix, values) for own, file in self._named(name)]
        if len(found) > 1 and not any(split for split, _ in found):
            return list(zip(name_splits(self._input, [f.name for _, f in found]), (f for _, f in found), strict=True))
        return found

    def _named(self, name: str) -> list[tuple[str, TableFile]]:
        """It is looked for in the input, then in its archives, and then as a path of its own."""
        input = self._input
        for root in ["", *input.root_folders]:
            if (
                not os.path.isabs(name)
                and ".." not in name
                and "://" not in name
                and len(listing := input.stat(root + name))
            ):
                return [("", _loose(input, listing))]
        paths = Paths(pc.replace_substring_regex(self.names, f"({ARCHIVE})#", r"\1/", max_replacements=1))
        for glob in (escape(name), name):
            for start in ("", *input.root_folders, "**/*.{zip,tar,tgz,gz,bz2,xz}/", "**/*.{zip,tar,tgz,gz,bz2,xz}/*/"):
                if (found := match([start + glob.replace("[#]", "/").replace("#", "/")], paths)).matched.any():
                    rows = found.matched.nonzero()[0]
                    splits = (
                        found.values["split"].text(rows).to_pylist() if "split" in found.values else [""] * len(rows)
                    )
                    return list(zip(splits, self.get(rows.tolist()), strict=True))
        try:
            uri, file = find_input(name, FIRST_CONTACT)
        except PrepError:
            file = None
        if file is None:
            hint = " To give a split its table, write SPLIT:TABLE." if "=" in name else ""
            raise PrepError(f"--table is {name}, but that is neither in {input.uri} nor a file of its own.{hint}")
        if f"{uri}/".startswith(f"{input.folder.uri}/"):
            return [("", _loose(input, input.stat(f"{uri}/{file}"[len(input.folder.uri) + 1 :])))]
        return [
            ("", TableFile(f"{uri}/{file}", f"{uri}/{file}", "", partial(open_folder(uri).open, file), input.stat()))
        ]
