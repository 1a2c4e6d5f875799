"""What tar and zip share: members as files in folders, with tables and WebDataset's files among them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.arrange import arrange
from prep.sources.containers import split_by_name
from prep.sources.detect.splits import split_of
from prep.sources.formats.members import Members
from prep.sources.input import File, Input, named
from prep.sources.natural import in_natural_order, natural_order
from prep.sources.parts import FileFormat, Group, files_of, grouped, read_parts
from prep.sources.presets.webdataset import with_json_fields
from prep.sources.samples import Contents, Samples
from prep.sources.source import IMAGE_FILES, Read, ScanResult, Source
from prep.sources.streams import scan_each
from prep.sources.tables.files import TableFiles
from prep.storage.folder import Folder


class Listed(NamedTuple):
    """What some archives hold."""

    samples: Samples
    tables: Samples
    others: int
    """How many members are neither samples nor their sidecars."""
    passed: list[str]
    """The keys of a few of those."""


@dataclass(frozen=True)
class Archive:
    """A kind of file that holds named files."""

    name: str
    names: str
    """A regular expression for the names of such archives."""
    list_members: Callable[[Folder, File, Members], Samples]
    read: Read
    """Gives each member's bytes."""
    read_through: bool = False

    def source(self, file_format: FileFormat | None) -> Source:
        """The source whose samples are in this format, or with none, are the members themselves."""
        source = Source(
            self.name,
            f"{self.name} archives",
            IMAGE_FILES,
            self._claim,
            partial(self._scan, file_format),
            self.read,
            partial(self._is_empty, file_format),
            partial(self._list, file_format.names if file_format else None),
            files_stand_alone=file_format is None,
            read_through=self.read_through,
        )
        if file_format is None:
            return source
        return replace(
            source,
            description=f"{source.description} of {file_format.description}",
            holds=(file_format.content,),
            read=partial(read_parts, self.read, file_format.parse, file_format.limit),
        )

    def _list(self, wanted: str | None, input: Input, file: File) -> Contents:
        members = Members(f"{input.folder.uri}/{file.name}", wanted or input.sample_names)
        samples = self.list_members(input.folder, file, members)
        return Contents(samples, {"unused": members.unused, "passed": members.passed})

    def _claim(self, input: Input, files: pa.Table) -> pa.Table:
        return named(files, self.names)

    def _is_empty(self, file_format: FileFormat | None, input: Input, files: pa.Table) -> bool:
        """The first archive that has a sample settles it."""
        wanted = file_format.names if file_format else input.sample_names
        with suppress(PrepError):
            return not any(len(self.listed(input, files.slice(i, 1), wanted).samples) for i in range(len(files)))
        return False

    def listed(self, input: Input, archives: pa.Table, wanted: str) -> Listed:
        """`wanted` is a regular expression for the samples' names. Each archive is read once, whatever the layout."""
        others: list[int] = []
        passed: list[str] = []

        def scan(file: File) -> Samples:
            samples, facts = input.contents_of(file, partial(self._list, wanted), wanted)
            others.append(facts.get("unused", 0))
            if not len(samples):
                input.choices.empty_archives.add(file.name)
            passed.extend(f"{file.name}#{name}" for name in facts.get("passed", ()))
            return samples

        both = scan_each(input.folder, in_natural_order(archives), scan)
        is_sample = pc.match_substring_regex(both.members, wanted)
        tables = both.filter(pc.invert(is_sample))
        return Listed(both.filter(is_sample) if len(tables) else both, tables, sum(others), sorted(passed))

    def _scan(self, file_format: FileFormat | None, input: Input, files: pa.Table) -> dict[str, ScanResult]:
        files = in_natural_order(input.chosen(files))
        samples, tables, others, passed = self.listed(
            input, files, file_format.names if file_format else input.sample_names
        )
        others, ordered = others + len(samples), bool(file_format and not file_format.classes)
        if len(samples) and (input.natural or ordered) and samples.blocks is None:
            samples = samples.take(natural_order(samples.keys))
        if file_format and len(samples):
            samples = replace(samples, cells={} if ordered else samples.cells)
            samples = samples.filter(~input.excludes(samples.paths.full))
            samples = grouped(samples, _groups(samples, file_format))
            samples = samples.take(natural_order(samples.keys)) if ordered and samples.blocks is None else samples
        if not len(samples):
            splits = {}
        elif ordered:
            by_archive = any(split_of(name, input.layout.splits) for name in files["file"].to_pylist())
            splits = split_by_name(input, samples, samples.files if by_archive else samples.members)
        else:
            wanted = input.accepts.finds_tables or input.layout.table
            tables = tables.filter(~input.excludes(tables.paths.full)) if len(tables) else tables
            where = TableFiles(input, tables, self.read, files) if wanted else None
            splits = arrange(input, with_json_fields(input, samples), where)
        used = {name.rpartition(":")[2] for name in input.choices.used.get("table", ())}
        passed += [key for key in tables.keys[:10].to_pylist() if key not in used]
        if passed:
            gone = input.excludes(pa.chunked_array([[key.replace("#", "#/", 1) for key in passed]], pa.large_string()))
            input.choices.passed_members += [key for key, out in zip(passed, gone, strict=True) if not out]
        others -= sum(len(files_of(r.samples)) for r in splits.values())
        others -= sum("#" in name for name in used)
        for split, result in splits.items():
            members = files_of(result.samples)
            own = files.filter(pc.is_in(files["file"], members.files.unique().cast(pa.large_string())))
            beside = result.inputs.filter(pc.invert(pc.is_in(result.inputs["file"], own["file"])))
            splits[split] = replace(result, inputs=pa.concat_tables([own, beside]), passed_over=max(0, others))
            others = 0
        return splits


def _groups(members: Samples, file_format: FileFormat) -> list[Group]:
    """In the archives' order. A sample's parts may lie in several archives, unless those use the same names."""
    assert members.members is not None
    paths = members.members.to_pylist()
    rows_by_archive = defaultdict(list)
    for row, archive in enumerate(members.files.to_pylist() if len(set(paths)) < len(paths) else [""] * len(paths)):
        rows_by_archive[archive].append(row)
    groups = [
        group._replace(parts=[(role, rows[at]) for role, at in group.parts])
        for rows in rows_by_archive.values()
        for group in file_format.group([paths[row] for row in rows])
    ]
    return sorted(groups, key=lambda group: group.parts[0][1])
