"""Proposing patterns for samples, some of which tables may name and label."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.sources.choices import Choices
from prep.sources.detect.columns import label_columns, last_resort, split_column
from prep.sources.detect.folders import Branch, Tree
from prep.sources.detect.tables import is_hugging_face
from prep.sources.input import Input
from prep.sources.layout import Layout, Unclear
from prep.sources.pattern import Mask, Paths, match
from prep.sources.tables.joined import Joined
from prep.sources.tables.names import MISSING

_BUCKET = re.compile(r"[0-9a-f]{1,5}|\w")
"""Folders that only spread the files out."""


def propose_patterns(
    input: Input, paths: Paths, tables: Sequence[Joined], labelled: bool, alone: bool, accompanied: bool
) -> list[str]:
    """Folders give classes if `labelled`, except where a table does. With `alone`, only what the tables name counts.

    Where samples are `accompanied` by masks or other images, a folder that holds them all is no class.
    """
    if not tables:
        tree = Tree(input, paths, listed=accompanied)
        branches = tree.branches()
        return tree.patterns(branches, {branch.split for branch in branches if labelled})
    named = _named(tables, len(paths))
    tree, branches, scope = _tree(input, paths, tables, named, alone)
    labelling = [t for t in tables if label_columns(input, t.header, t.cells) or is_hugging_face(t.file, t.header)]
    by_table = set(pc.unique(tree.folder_of[_named(labelling, len(paths))[scope]]).to_pylist())
    wanted = {branch.split for branch in branches if labelled and by_table.isdisjoint(branch.folders)}
    patterns = tree.patterns(branches, wanted)
    if any("{label" in pattern for pattern in patterns):
        _check_no_column_labels(input, [t for t in tables if not any(t is own for own in labelling)], paths)
    if labelled and input.layout.table is None and input.layout.label_column is None:
        with suppress(_NoClasses):
            for table in labelling:
                _check_agreement(input, table, _folder_classes(input, paths, scope))
    if not match(patterns, paths, input.root_folders).matched[named].all():
        patterns.append("../**" if input.root_folders else "**")
    return patterns


def _named(tables: Sequence[Joined], count: int) -> Mask:
    named = np.zeros(count, bool)
    for table in tables:
        named[table.rows[table.rows != MISSING]] = True
    return named


def _within(paths: Paths, scope: Mask) -> Paths:
    return paths if scope.all() else Paths(paths.full.filter(scope), paths.in_archives)


def _tree(
    input: Input, paths: Paths, tables: Sequence[Joined], named: Mask, alone: bool
) -> tuple[Tree, list[Branch], Mask]:
    """The tree, its branches, and which paths it is of. A doubt about the splits is none if the tables settle it."""
    if not (alone or named.all()):
        with suppress(Unclear):
            tree = Tree(input, paths, listed=True)
            return tree, tree.branches(), np.ones(len(paths), bool)
    tree = Tree(input, _within(paths, named), listed=True)
    try:
        return tree, tree.branches(), named
    except Unclear:
        if not all(table.split or split_column(input, table.header, table.cells) for table in tables):
            raise
    tree = Tree(replace(input, layout=replace(input.layout, splits=())), _within(paths, named), listed=True)
    return tree, tree.branches(), named


def _check_no_column_labels(input: Input, tables: Sequence[Joined], paths: Paths) -> None:
    """Raise `Unclear` if a column may be the label, and not the folders. One with their names is no rival."""
    folders = {name for folder in paths.folders[0] for name in folder.split("/")}
    for table in tables:
        rivals = {n: own for n, own in table.cells.items() if not set(map(str, own[:100].to_pylist())) <= folders}
        last_resort(input, table.header, rivals, ())


class _NoClasses(Exception):
    """The folders alone would give none."""


def _folder_classes(input: Input, paths: Paths, scope: Mask) -> pa.DictionaryArray:
    """Each path's class, if there were no table."""

    def learn() -> pa.DictionaryArray | None:
        with suppress(Unclear):
            by_path = replace(input.layout, split_column=None, splits=None)
            tree = Tree(replace(input, layout=by_path, choices=Choices()), _within(paths, scope))
            branches = tree.branches()
            found = match(tree.patterns(branches, {branch.split for branch in branches}), paths, input.root_folders)
            if label := found.values.get("label"):
                return pa.DictionaryArray.from_arrays(pa.array(label.codes, mask=label.codes < 0), label.distinct)
        return None

    if (classes := input.once(("folder classes", input.layout.flags()), learn)) is None:
        raise _NoClasses
    return classes


def _check_agreement(input: Input, table: Joined, folders: pa.DictionaryArray) -> None:
    """Raise `Unclear` if a table's labels contradict the class folders. Either may be finer than the other."""
    columns = label_columns(input, table.header, table.cells)
    if len(columns) != 1 or len(folders.dictionary) < 2 or pa.types.is_nested(table.cells[columns[0]].type):
        return
    own = folders.take(pa.array(table.rows, mask=table.rows == MISSING))
    both = pa.table({"folder": own, "cell": table.cells[columns[0]].cast(pa.large_string())})
    both = both.group_by(["folder", "cell"], use_threads=False).aggregate([]).drop_null()
    both = both.filter(pc.not_equal(both["cell"], ""))
    pairs = {(folder.casefold(), cell.casefold()) for folder, cell in zip(*both.to_pydict().values(), strict=True)}
    names, cells = {folder for folder, _ in pairs}, {cell for _, cell in pairs}
    if len(names) < 2:
        return
    odd = sorted(pair for pair in pairs if pair[0] != pair[1])
    crossed = len(pairs) > max(len(names), len(cells)) and not all(map(_BUCKET.fullmatch, names))
    if odd and (crossed or (2 * len(names & cells) > len(names) and not (min(names).isdecimal() and names != cells))):
        raise Unclear(
            f"{table.file.place} and the folders give different labels: a sample in {odd[0][0]} has {odd[0][1]!r}.",
            options=[Layout(label_column=[table.header.flag_for(columns[0])]), Layout(label_column=())],
        )
