"""The job's input: a folder or one file, and what is in it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.format import names
from prep.records import Accepts, Content
from prep.storage import open_folder
from prep.storage.folder import Folder, listing_batch
from prep.storage.walk import SPECIAL

IMAGE = r"(?i)\.(jpe?g|jpe|jfif|mpo|png|apng|gif|bmp|tiff?|webp|avif|p[bgpn]m|jp2|j2k|hei[cf]|jxl)$"
"""Names that make a file a sample. Its content then tells the format; one that Pillow lacks is a reject."""

CLUTTER = r"(^|/)(\.[^/.][^/]*|\.\.[^/]+|__MACOSX|@eaDir|lost\+found|\$RECYCLE\.BIN|(?i:thumbs\.db|desktop\.ini))(/|$)"
"""What operating systems and tools leave among people's files."""

_PICTURES = Accepts(Content.PICTURE)


class File(NamedTuple):
    """A row of a listing."""

    name: str
    size: int
    version: int


def files_in(listing: pa.Table) -> list[File]:
    return list(map(File, *(listing[name].to_pylist() for name in ("file", "size", "version"))))


@dataclass(frozen=True)
class Input:
    folder: Folder
    file: str | None = None
    """Set if the user named one file, which is in `folder`."""
    output: str = ""
    """The job's output, which is never read back in."""
    splits: tuple[str, ...] | None = None
    """As in `Job.splits`."""
    image_column: str | None = None
    label_column: str | None = None
    accepts: Accepts = _PICTURES
    natural: bool = False
    """Whether the order of loose files will be kept, and so is worth making natural."""

    @property
    def uri(self) -> str:
        return f"{self.folder.uri}/{self.file}" if self.file else self.folder.uri

    @property
    def sample_names(self) -> str:
        """A regular expression for the names of files that are samples by themselves."""
        if self.accepts.content is Content.PICTURE:
            return IMAGE
        return f"(?i)({'|'.join(re.escape(suffix.lstrip('*')) for suffix in self.accepts.suffixes)})$"

    @cached_property
    def _listed(self) -> tuple[pa.Table, pa.Table, int]:
        pieces = self.folder.listing().to_batches()[::-1]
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
        return tables[0], tables[1], total

    @property
    def _was_listed(self) -> bool:
        """Some layouts are recognised without a listing, which may take minutes."""
        return "_listed" in vars(self)

    def _outputs_inside(self, others: pa.Table) -> set[str]:
        """This job's output and any other data sets that `prep` wrote below the input."""
        marks = named(others, rf"/({names.PLAN}|{names.SPLITS})$")["file"].to_pylist()
        prefixes = {name[: name.rindex(f"{names.STATE}/")] for name in marks}
        if self.output.startswith(f"{self.folder.uri}/"):
            prefixes.add(self.output[len(self.folder.uri) + 1 :] + "/")
        return prefixes

    @property
    def images(self) -> pa.Table:
        """The folder's files that are named as images."""
        return self._listed[0]

    @property
    def others(self) -> pa.Table:
        """The folder's other files, without clutter."""
        return self._listed[1]

    def passed_over(self, used: int) -> int:
        """How many of the input's files are left when so many are used."""
        if self.file:
            return 0
        return max(0, (self._listed[2] if self._was_listed else len(self.folder.peek())) - used)

    def unused(self, used: list[pa.Table]) -> str:
        """An image or a table in the listing that is not among these files."""
        if not self._was_listed or self.file:
            return ""
        for listing in (named(self.others, r"(?i)\.(csv|tsv|jsonl?|txt|xml|mat)$"), self.images):
            probes = pa.concat_arrays(
                [chunk[:: len(chunk) // 50 + 1] for chunk in listing["file"].chunks]
                or [pa.array([], pa.large_string())]
            )
            left = set(probes.to_pylist())
            for table in used if left else ():
                left -= set(table["file"].filter(pc.is_in(table["file"], probes)).to_pylist())
            if left:
                return str(min(left))
        return ""

    def stat(self, *files: str) -> pa.Table:
        """Those of the named files that exist, as a listing, without listing the folder."""
        entries = {file: entry for file in files if (entry := self.folder.stat(file))}
        sizes, versions = [e.size for e in entries.values()], [e.version for e in entries.values()]
        return pa.table(listing_batch(list(entries), sizes, versions))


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
    if folder.remote and parent != "s3:/" and open_folder(parent, retry_timeout).stat(name):
        return parent, name
    hint = " Patterns are not expanded: give the folder that holds the files." if set("*?{") & set(folder.uri) else ""
    raise PrepError(f"The input {folder.uri} does not exist, or is empty.{hint}")


def where(rows: pa.RecordBatch, mask: pa.Array) -> pa.RecordBatch:
    """The rows of a batch that `mask` keeps, with no copy if it keeps all."""
    return rows if pc.all(mask, min_count=0).as_py() else rows.filter(mask)


def select(listing: pa.Table, keep: Callable[[pa.Array], pa.Array]) -> pa.Table:
    return pa.Table.from_batches([where(b, keep(b["file"])) for b in listing.to_batches()], listing.schema)


def named(listing: pa.Table, pattern: str) -> pa.Table:
    """The files whose names match a regular expression."""
    return select(listing, lambda files: pc.match_substring_regex(files, pattern))
