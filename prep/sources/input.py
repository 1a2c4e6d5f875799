"""The job's input: a folder or one file, and what is in it."""

import os
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.format import names
from prep.records import Accepts, Content
from prep.sources.choices import Choices
from prep.sources.layout import Layout
from prep.sources.pattern import Mask, excluded_by
from prep.sources.schema import Schema
from prep.storage import is_bucket, open_folder
from prep.storage.folder import Folder, listing_batch
from prep.storage.walk import SPECIAL

if TYPE_CHECKING:
    from prep.sources.samples import Contents

IMAGE = r"(?i)\.(jpe?g|jpe|jfif|mpo|png|apng|gif|bmp|tiff?|webp|avif|p[bgpn]m|jp2|j2k|hei[cf]|jxl)$"
"""Names that make a file a sample. Its content then tells the format; one that Pillow lacks is a reject."""

CLUTTER = r"(^|/)(\.[^/.][^/]*|\.\.[^/]+|__MACOSX|@eaDir|lost\+found|\$RECYCLE\.BIN|(?i:thumbs\.db|desktop\.ini))(/|$)"
"""What operating systems and tools leave among people's files."""

TABLE = r"(?i)\.(txt|list|lst|csv|tsv|jsonl?|ndjson|parquet|pq)$"

_PICTURES = Accepts(Content.PICTURE)


class File(NamedTuple):
    """A row of a listing."""

    name: str
    size: int
    version: int


def files_in(listing: pa.Table) -> list[File]:
    return list(map(File, *(listing[name].to_pylist() for name in ("file", "size", "version")), strict=True))


@dataclass(frozen=True)
class Input:
    """What to read, and the layout that the user stated for it."""

    folder: Folder
    roots: tuple[str, ...] = ()
    """What the user named in `folder`, unless that was all of it: files, and folders with their last slash."""
    output: str = ""
    """The job's output, which is never read back in."""
    layout: Layout = field(default_factory=Layout)
    accepts: Accepts = _PICTURES
    natural: bool = False
    """Whether the order of loose files will be kept, and so is worth making natural."""
    class_order: str = "natural"
    classes: list[str] | None = None
    """Another data set's class list, to be used in place of the input's own."""
    max_rejects: float = 0.01
    is_table: bool = False
    """Whether the user gave a table as the input, and so wants its rows alone."""
    only: pa.Array | None = None
    """If set, the names of the packed files to read. The others still count as the input's."""
    contents: Mapping[str, Contents] = field(default_factory=dict)
    """By name, those of packed files that tasks have listed, or a part of them."""
    extent: Literal["whole", "sample", "biased", "unit"] = "whole"
    """What is read: all that is converted, excerpts of that, excerpts with its oddest samples, or one task's share."""
    settled: bool = False
    """Whether the layout is that of an earlier reading, so that what it leaves open is not proposed."""
    typed: Layout | None = None
    """In an update, the settings that the user has ever stated. The rest of the layout was once proposed."""
    schema: Schema | None = None
    choices: Choices = field(default_factory=Choices)
    memo: dict[Hashable, Any] = field(default_factory=dict)
    """What was costly to learn, and is the same under any layout. All the readings of one input share it."""

    @property
    def file(self) -> str | None:
        """Set if the user named one file."""
        return self.roots[0] if len(self.roots) == 1 else None

    @property
    def splits_by_path(self) -> bool:
        """Whether the names of folders and files may give splits."""
        return self.layout.splits != () and not self.layout.split_column

    @property
    def root_folders(self) -> list[str]:
        """Where patterns start from, if there are several inputs."""
        return sorted({root[: root.rfind("/") + 1] for root in self.roots}) if len(self.roots) > 1 else []

    @property
    def uri(self) -> str:
        return " and ".join(f"{self.folder.uri}/{root.rstrip('/')}" for root in self.roots) or self.folder.uri

    def once[T](self, key: Hashable, learn: Callable[[], T]) -> T:
        if key not in self.memo:
            self.memo[key] = learn()
        return cast(T, self.memo[key])

    def contents_of(self, file: File, list_file: Callable[[Input, File], Contents], *settings: Hashable) -> Contents:
        """Each file is listed once for each choice of the `settings` that its listing depends on."""
        return self.contents.get(file.name) or self.once((file.name, *settings), lambda: list_file(self, file))

    @property
    def splits_may_arrive(self) -> bool:
        """Whether this is an update of one data set that nobody chose to join, and new files may name splits."""
        typed, schema = self.typed, self.schema
        return bool(typed and schema and "" in schema.columns and typed.splits is None and typed.pattern is None)

    def may_be_many(self, count: int, total: int) -> bool:
        """Whether what is read can show that so many samples are too many. Otherwise the tasks' totals will."""
        return self.extent == "whole" or (self.extent == "sample" and 4 * count > total)

    def chosen(self, files: pa.Table) -> pa.Table:
        """Those of the packed files that are to be read."""
        return files if self.only is None else files.filter(pc.is_in(files["file"], self.only))

    @property
    def sample_names(self) -> str:
        """A regular expression for the names of files that are samples by themselves."""
        if self.accepts.content is Content.PICTURE:
            return IMAGE
        return f"(?i)({'|'.join(re.escape(suffix.lstrip('*')) for suffix in self.accepts.suffixes)})$"

    def _list(self) -> tuple[pa.Table, pa.Table, int]:
        """The files that are named as images, the others without clutter, and a count of all."""
        if len(self.roots) > 1:
            each = [self.folder.listing(root[:-1]) if root.endswith("/") else self.stat(root) for root in self.roots]
        else:
            each = [self.folder.listing()]
        pieces = [batch for listing in each for batch in listing.to_batches()][::-1]
        each.clear()
        total = sum(map(len, pieces))
        images, others = [], []
        while pieces:  # Pages are joined and let go as they are sorted: at 17 million, two copies would not fit.
            joined = [pieces.pop()]
            while pieces and sum(map(len, joined)) < 1 << 17:
                joined.append(pieces.pop())
            batch = pa.concat_batches(joined)
            batch = where(batch, pc.invert(pc.match_substring_regex(batch["file"], CLUTTER)))
            if not self.folder.remote:
                batch = where(batch, pc.not_equal(batch["version"], SPECIAL))
            is_image = pc.match_substring_regex(batch["file"], IMAGE)
            images.append(where(batch, is_image))
            others.append(batch.filter(pc.invert(is_image)))
        tables = [pa.Table.from_batches(kind, listing_batch([], [], []).schema) for kind in (images, others)]
        for prefix in self._outputs_inside(tables[1]):
            before = sum(map(len, tables))
            tables = [select(t, lambda files, p=prefix: pc.invert(pc.starts_with(files, p))) for t in tables]  # type: ignore[misc]
            total -= before - sum(map(len, tables))
        if len(named(tables[1], TABLE)):  # In one piece, the paths can serve a table's rows without a copy.
            images.clear()
            tables[0] = tables[0].combine_chunks()
            pa.default_memory_pool().release_unused()
        return tables[0], tables[1], total

    @cached_property
    def _kept(self) -> tuple[pa.Table, pa.Table, pa.Table]:
        """The images, the other files, and those of either kind that `exclude` leaves out."""
        images, others, _ = self.once("listing", self._list)
        if not self.layout.exclude:
            return images, others, images[:0]
        gone = [self.excludes(listing["file"]) for listing in (images, others)]
        return (
            images.filter(~gone[0]),
            others.filter(~gone[1]),
            pa.concat_tables(map(pa.Table.filter, (images, others), gone, strict=True)),
        )

    def excludes(self, paths: pa.ChunkedArray) -> Mask:
        gone = np.zeros(len(paths), bool)
        for glob in self.layout.exclude:
            if (own := excluded_by(glob, paths, self.root_folders)).any():
                self.choices.excluded.add(glob)
                gone |= own
        return gone

    @property
    def was_listed(self) -> bool:
        """Some layouts are recognised without a listing, which may take minutes."""
        return "listing" in self.memo

    def _outputs_inside(self, others: pa.Table) -> set[str]:
        """This job's output and any other data sets that `prep` wrote below the input."""
        marks = named(others, rf"/({names.PLAN}$|{names.SPLITS}$|{names.WORK}/)")["file"].to_pylist()
        prefixes = {name[: name.rindex(f"{names.STATE}/")] for name in marks}
        if self.output.startswith(f"{self.folder.uri}/"):
            prefixes.add(self.output[len(self.folder.uri) + 1 :] + "/")
        return prefixes

    @property
    def images(self) -> pa.Table:
        """The folder's files that are named as images."""
        return self._kept[0]

    @property
    def others(self) -> pa.Table:
        """The folder's other files, without clutter."""
        return self._kept[1]

    @property
    def excluded(self) -> pa.Table:
        return self._kept[2]

    def passed_over(self, used: int) -> int:
        """How many of the input's files are left when so many are used."""
        if self.file or self.is_table:
            return 0
        return max(0, (self.memo["listing"][2] if self.was_listed else len(self.folder.peek())) - used)

    def stat(self, *files: str) -> pa.Table:
        """Those of the named files that exist, as a listing, without listing the folder."""
        entries = {file: entry for file in files if (entry := self.folder.stat(file))}
        sizes, versions = [e.size for e in entries.values()], [e.version for e in entries.values()]
        return pa.table(listing_batch(list(entries), sizes, versions))


def allowed_rejects(share: float, total: int) -> float:
    """Unless the share is 0, ten may be lost even from a small input, if they are no more than a quarter of it."""
    return max(share * total, min(10, total / 4)) if share else 0


def find_inputs(uris: Sequence[str], retry_timeout: float) -> tuple[str, tuple[str, ...]]:
    """The URI of the nearest folder that is or holds all the inputs, and `Input.roots`."""
    found = sorted({find_input(uri, retry_timeout) for uri in uris}, key=str)
    paths = [f"{folder.rstrip('/')}/{file or ''}" for folder, file in found]
    for outer, inner in permutations(paths, 2):
        if outer.endswith("/") and inner.startswith(outer):
            raise PrepError(f"The input {inner} lies in the input {outer}, and would be read twice. Leave one out.")
    shared = os.path.commonprefix(paths).rpartition("/")[0]
    if any("://" in path for path in paths) and "://" not in shared:
        raise PrepError(
            f"The inputs {' and '.join(uris)} must be on one disk or in one bucket. Copy them together, or build each "
            "into an output of its own, with --classes-from."
        )
    return shared or "/", tuple(sorted(filter(None, (path[len(shared) + 1 :] for path in paths))))


def find_input(uri: str, retry_timeout: float) -> tuple[str, str | None]:
    """The URI of the folder that is or holds the input, and the file's name if the input is one."""
    folder = open_folder(uri, retry_timeout)
    parent, _, name = folder.uri.rpartition("/")
    if not folder.remote and open_folder(parent or "/").stat(name):
        return parent or "/", name
    if not folder.remote and os.path.exists(folder.uri) and not os.path.isdir(folder.uri):
        raise PrepError(
            f"The input {folder.uri} is a pipe, a socket or a device, and prep reads its input more than once. "
            "Save the data to a file, and give that."
        )
    if folder.peek():
        return folder.uri, None
    if folder.remote and not is_bucket(folder.uri) and open_folder(parent, retry_timeout).stat(name):
        return parent, name
    hint = (
        " Give the folder that holds the files, and choose among them with --pattern."
        if set("*?{") & set(folder.uri)
        else ""
    )
    raise PrepError(f"The input {folder.uri} does not exist, or is empty.{hint}")


def where(rows: pa.RecordBatch, mask: pa.Array) -> pa.RecordBatch:
    """The rows of a batch that `mask` keeps, with no copy if it keeps all."""
    return rows if pc.all(mask, min_count=0).as_py() else rows.filter(mask)


def select(listing: pa.Table, keep: Callable[[pa.Array], pa.Array]) -> pa.Table:
    return pa.Table.from_batches([where(b, keep(b["file"])) for b in listing.to_batches()], listing.schema)


def named(listing: pa.Table, pattern: str) -> pa.Table:
    """The files whose names match a regular expression."""
    return select(listing, lambda files: pc.match_substring_regex(files, pattern))


def without_repeats(listing: pa.Table) -> pa.Table:
    return listing.take(np.unique(listing["file"].combine_chunks().dictionary_encode().indices, return_index=True)[1])


def is_image_file(value: object) -> bool:
    """For a cell that has no name to go by."""
    starts = b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF", b"BM", b"II*\0", b"MM\0*"
    return isinstance(value, bytes) and value.startswith(starts)
