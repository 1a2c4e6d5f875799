"""Proposing which of the input's files are its tables."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

import pyarrow.compute as pc

from prep.sources.detect.splits import family, is_split_name, split_of
from prep.sources.input import Input
from prep.sources.layout import Layout, Unclear
from prep.sources.pattern import with_prefix
from prep.sources.source import Header
from prep.sources.tables.files import TableFiles, as_folders
from prep.sources.tables.names import MISSING, Names
from prep.sources.tables.read import names_samples
from prep.sources.tables.table import TableFile
from prep.words import some

NO_LABELS = (
    r"(?i)(^|[/#])(readme|licen[cs]e|notice|[^/]*submi(t|ssion)|(sample|example)[-_ ]?(solution|pred|output))[^/]*$"
    r"|_(stats|b?boxes)\.\w+$"
)
_MOST_TRIED = 48
_MOST_OF_ONE_NAME = 10_000


def _candidates(files: TableFiles, names: Names) -> list[int]:
    """Without prose, dummies and the files that belong to one image each. The shallowest come first."""
    keep = ~pc.match_substring_regex(files.names, NO_LABELS).to_numpy()
    if keep.sum() > 1:
        stems = pc.replace_substring_regex(as_folders(files.names), r"\.[^./]*$", "")
        if (own := names.by_ending(stems, 1) != MISSING).sum() > 1:
            keep &= ~own
    paths = dict(zip(keep.nonzero()[0].tolist(), files.names.filter(keep).to_pylist(), strict=True))
    ordered = sorted(paths, key=lambda row: (paths[row].count("/"), paths[row].endswith((".txt", ".json")), paths[row]))
    base = {row: posixpath.basename(path) for row, path in paths.items()}
    counts, tried = Counter(base.values()), {base[row] for row in ordered[:_MOST_TRIED]}
    namesakes = (row for row in ordered[_MOST_TRIED:] if base[row] in tried and counts[base[row]] <= _MOST_OF_ONE_NAME)
    return [*ordered[:_MOST_TRIED], *namesakes]


def tables_of(input: Input, files: TableFiles, names: Names, archives: Sequence[str]) -> list[TableFile]:
    """The files that look like tables of these samples."""
    indexes = {posixpath.splitext(archive)[0] + ".parquet" for archive in archives}  # As img2dataset writes them.
    rows = [row for row in _candidates(files, names) if files.names[row].as_py() not in indexes]
    return [
        file
        for file in files.get(rows)
        if input.once(("names samples", file.name, len(names.paths)), partial(names_samples, input, file, names))
    ]


def _one_for_each_class(files: Sequence[TableFile]) -> bool:
    """As GTSRB has them: 00001/GT-00001.csv and so on."""
    own = {posixpath.basename(file.name) for file in files}
    alike = len(set(map(family, own))) == 1 and not any(map(split_of, own))
    return len({file.beside for file in files}) > 2 and len(own) == len(files) and alike


def propose_tables(
    input: Input, files: TableFiles, names: Names, archives: Sequence[str]
) -> list[tuple[str, TableFile]]:
    """The tables that name these samples, with their splits. Raises `Unclear` if they don't plainly go together."""
    found = tables_of(input, files, names, archives)
    if _one_for_each_class(found):
        return []
    groups = _groups(input, found)
    if len(groups) > 1:
        options = [Layout(table=[with_prefix(split, file.name) for split, file in group]) for group in groups[:10]]
        options += [Layout(table=[file.name]) for file in found[:8]]
        raise Unclear(
            f"{input.uri} has several tables that name its files: {some((file.name for file in found), len(found))}.",
            options=[*options, Layout(table=())],
        )
    return groups[0] if groups else []


def _groups(input: Input, files: Sequence[TableFile]) -> list[list[tuple[str, TableFile]]]:
    """The sets of tables that may be read together: one for each split, or the parts of one table."""
    asked = input.layout.splits
    splits = [split_of(file.name.replace("#", "/"), asked) if input.splits_by_path else "" for file in files]
    if len(files) < 2 or (all(splits) and len(set(splits)) == len(splits)):
        return [list(zip(splits, files, strict=True))] * bool(files)
    stems = [posixpath.splitext(posixpath.basename(file.name))[0] for file in files]
    by_family = defaultdict(list)
    for split, stem, file in zip(splits, stems, files, strict=True):
        by_family[bool(split), family(stem), posixpath.splitext(file.name)[1]].append((split, file))
    groups = []
    for group in by_family.values():
        one_name = len({posixpath.basename(file.name) for _, file in group}) == 1
        if one_name or len({split for split, _ in group}) == len(group):
            groups.append(group)
            continue
        by_number = defaultdict(list)  # Folds, or the parts of one table.
        for split, file in group:
            by_number[tuple(re.findall(r"\d+", file.name))].append((split, file))
        groups += [*by_number.values(), group]
    by_word = [(split, file) for split, file in zip(splits, files, strict=True) if split]
    by_stem = [(stem, file) for split, stem, file in zip(splits, stems, files, strict=True) if split]
    together = by_word if len(dict(by_word)) == len(by_word) else by_stem
    if len(groups) > 1 and 1 < len(together) == len(dict(together)) <= 8:
        groups.insert(0, together)
    if len(groups) > 1 and len(bare := [(stem, file) for stem, file in by_stem if is_split_name(stem)]) > 1:
        groups.insert(0, bare)
    return groups


def is_hugging_face(table: TableFile, header: Header) -> bool:
    """An imagefolder with metadata takes no labels from its folders."""
    return posixpath.basename(table.name.replace("#", "/")).startswith("metadata.") and "file_name" in header.names
