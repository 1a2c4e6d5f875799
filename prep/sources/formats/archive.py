"""What tar and zip share: members as files in folders, with WebDataset's files beside them."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.fields import LABEL
from prep.sources.input import CLUTTER, IMAGE, File, Input, named
from prep.sources.natural import natural_order
from prep.sources.parts import FileFormat, Group, grouped, parts_of, read_parts
from prep.sources.passthrough import typed, with_columns
from prep.sources.samples import Samples
from prep.sources.source import IMAGE_FILES, Read, ScanResult, Source
from prep.sources.splits import split_by_name, split_files
from prep.sources.streams import scan_each
from prep.sources.tree import organise
from prep.storage.folder import Folder

SIDECARS = ("cls", "txt", "json")
MAX_SIDECAR_BYTES = 1 << 20
_CLUTTER = re.compile(CLUTTER)


class Members:
    """Gathers one archive's members, as they are met."""

    def __init__(self, place: str, wanted: str) -> None:
        """`wanted` is a regular expression for the names of the members to list."""
        self.place, self._wanted = place, re.compile(wanted)
        self.unused = 0
        """How many members are neither listed nor a sidecar of one that is. `samples` completes the count."""
        self._listed: dict[str, tuple[int, ...]] = {}
        self._texts: dict[tuple[str, str], bytes | None] = {}

    def is_sidecar(self, name: str) -> bool:
        return name.rpartition(".")[2].lower() in SIDECARS and not self._wanted.search(name)

    def add(self, name: str, values: tuple[int, ...], size: int, read: Callable[[], bytes | None]) -> None:
        """`values` are its offset, size and any details. As in unpacking, it replaces an earlier one of its name."""
        name, self.unused = tidy_name(name), self.unused + 1
        stem, _, suffix = name.rpartition(".")
        if _CLUTTER.search(name):
            return
        if self._wanted.search(name):
            self._listed[name] = values
        elif self.is_sidecar(name):
            self._texts[stem, suffix.lower()] = read() if size <= MAX_SIDECAR_BYTES else None

    def samples(self, file: File, *details: str) -> Samples:
        """The listed members in the archive's order, with their sidecars' text as passthrough."""
        names = sorted(self._listed, key=self._listed.__getitem__)
        if self._texts and self._wanted.pattern == IMAGE:  # In a WebDataset, 0.seg.png belongs to 0.jpg.
            stems = {name.rpartition(".")[0] for name in names}
            names = [
                n for n in names if (key := re.sub(r"\.[^/]*$", "", n)) == n.rpartition(".")[0] or key not in stems
            ]
        offsets, sizes, *rest = np.array([self._listed[n] for n in names], np.int64).reshape(-1, 2 + len(details)).T
        members = pa.array(names, pa.large_string())
        samples = Samples.packed(file, offsets, sizes, members, **dict(zip(details, rest, strict=True)))
        used: set[tuple[str, str]] = set()

        def beside(name: str, suffix: str) -> str | None:
            for stem in (name.rpartition(".")[0], name, re.sub(r"\.[^/]*$", "", name)):
                if (stem, suffix) in self._texts:
                    used.add((stem, suffix))
                    if (text := self._texts[stem, suffix]) is not None:
                        with suppress(UnicodeDecodeError):
                            return text.decode("utf-8-sig").strip()
                    raise PrepError(
                        f"{stem}.{suffix} in {self.place} is not UTF-8 text of at most 1 MB, or is a link that "
                        "leads out of the archive. Correct it, and pack the archive again."
                    )
            return None

        kinds = {suffix for _, suffix in self._texts}
        for kind in (kind for kind in SIDECARS if kind in kinds):
            samples = samples.with_passthrough(kind, pa.array([beside(n, kind) for n in names], pa.large_string()))
        self.unused -= len(names) + len(used)
        return samples


def tidy_name(name: str) -> str:
    return re.sub(r"^(\.{0,2}/)+", "", name.replace("\\", "/").encode(errors="backslashreplace").decode())


@dataclass(frozen=True)
class Archive:
    """A kind of file that holds named files."""

    name: str
    names: str
    """A regular expression for the names of such archives."""
    list_members: Callable[[Folder, File, Members], Samples]
    read: Read
    """Gives each member's bytes."""

    def source(self, file_format: FileFormat | None) -> Source:
        """The source whose samples are in this format, or with none, are the members themselves."""
        description, scan = f"{self.name} archives", partial(self._scan, file_format)
        if file_format is None:
            return Source(self.name, description, IMAGE_FILES, self._claim, scan, self.read)
        read = partial(read_parts, self.read, file_format.parse, file_format.limit)
        description += f" of {file_format.description}"
        return Source(self.name, description, (file_format.content,), self._claim, scan, read)

    def _claim(self, input: Input, files: pa.Table) -> pa.Table:
        return named(files, self.names)

    def _members(self, folder: Folder, archives: pa.Table, wanted: str) -> tuple[Samples, int]:
        """The members with such names, and how many others there are."""
        unused = []

        def scan(file: File) -> Samples:
            samples = self.list_members(folder, file, members := Members(f"{folder.uri}/{file.name}", wanted))
            unused.append(members.unused)
            return samples

        return scan_each(folder, archives, scan), sum(unused)

    def _scan(self, file_format: FileFormat | None, input: Input, files: pa.Table) -> dict[str, ScanResult]:
        """Splits come from the archives' names, or else from the paths inside. Labels from .cls, or else folders."""
        splits, ordered = {}, bool(file_format and not file_format.classes)
        for outer, own in split_files(input, files).items():
            samples, unused = self._members(input.folder, own, file_format.names if file_format else input.sample_names)
            if file_format:
                unused += len(samples)
                samples = grouped(samples, _groups(samples, file_format))
                unused -= len(parts_of(samples))
            if not len(samples):
                continue
            if (input.natural or ordered) and samples.blocks is None:
                samples = samples.take(natural_order(samples.keys))
            inside, labels = replace(input, splits=()) if outer else input, samples.passthrough.get("cls")
            organised = (
                {name: (chosen, None) for name, chosen in split_by_name(inside, samples, samples.members).items()}
                if ordered
                else organise(inside, samples, _paths(samples), labels is None or labels.null_count == len(samples))
            )
            unused += len(samples) - sum(len(chosen) for chosen, _ in organised.values())
            for inner, (chosen, classes) in organised.items():
                result = ScanResult(chosen, own, (LABEL,) if classes else (), classes, ordered=ordered)
                splits[outer or inner], unused = _with_sidecars(replace(result, passed_over=unused), input.uri), 0
        return splits


def _groups(members: Samples, file_format: FileFormat) -> list[Group]:
    """In the archives' order. A sample's parts may lie in several archives, unless those use the same names."""
    assert members.members is not None
    paths = members.members.to_pylist()
    rows_by_archive = defaultdict(list)
    for row, archive in enumerate(members.files.to_pylist() if len(set(paths)) < len(paths) else [""] * len(paths)):
        rows_by_archive[archive].append(row)
    groups = [
        Group([(role, rows[at]) for role, at in parts], problem)
        for rows in rows_by_archive.values()
        for parts, problem in file_format.group([paths[row] for row in rows])
    ]
    return sorted(groups, key=lambda group: group.parts[0][1])


def _with_sidecars(result: ScanResult, place: str) -> ScanResult:
    """Treat the sidecars' text as a table's columns, so that .cls is the label."""
    rest = dict(result.samples.passthrough)
    texts = {kind: text for kind in SIDECARS if kind in rest and (text := rest.pop(kind)).null_count < len(text)}
    if "cls" in texts:
        texts["cls"] = typed(texts["cls"].fill_null(""), f"cls in {place}")
    return with_columns(
        replace(result, samples=replace(result.samples, passthrough=rest)), pa.table(texts), None, place
    )


def _paths(samples: Samples) -> pa.ChunkedArray:
    """ImageNet has an archive for each class: n01440764.tar holds n01440764_18.JPEG."""
    starts = pc.replace_substring_regex(samples.members, "_[^_]*$", "")
    stems = pc.replace_substring_regex(samples.files.cast(pa.large_string()), r"^.*/|\.[^/]*$", "")
    classes = pc.and_(pc.equal(starts, stems), pc.match_substring_regex(stems, r"^n\d{8}$"))
    if not pc.all(classes).as_py():
        return samples.members
    return pc.binary_join_element_wise(stems, samples.members, pa.scalar("/", pa.large_string()))
