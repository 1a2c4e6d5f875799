"""Proposing which of a table's columns are the label and the split."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from prep.sources.detect.splits import split_folders, split_word
from prep.sources.input import IMAGE, Input
from prep.sources.layout import Layout, Unclear
from prep.sources.number_lists import is_list
from prep.sources.passthrough import NOTHING
from prep.sources.source import Header
from prep.sources.tables.table import columns_named, plain
from prep.words import some

Cells = Mapping[str, pa.ChunkedArray]
_Kind = Literal["constant", "fractions", "prose", "splits", "serial", "whole", "names", "nested"]

_LABELS = ("label", "labels", "class", "cls", "imageclasslabel", "classid", "labelid", "classname", "category",
           "target", "identity", "finelabel", "classes", "labelname", "classlabel")  # fmt: skip
_SPLITS = ("split", "set", "subset", "partition", "usage", "phase", "dataset")
_PARTITION = re.compile(r"(?i)(partition|train_test_split)[^/]*$")
_LOOKED_AT = 5000
_FEW_CLASSES = 20
"""Among several columns of whole numbers, one with more values is taken for a measure."""


def _sampled(values: pa.ChunkedArray) -> list[str]:
    """The filled cells among some that are spread evenly, as text."""
    step = len(values) // _LOOKED_AT + 1
    cells = (str(cell) for chunk in values.chunks for cell in chunk[::step].to_pylist() if cell is not None)
    return [cell for cell in cells if not re.match(NOTHING, cell)]


def _kind(values: pa.ChunkedArray) -> _Kind:
    if pa.types.is_nested(values.type):
        return "nested"
    cells = _sampled(values)
    if len(distinct := set(cells)) < min(2, len(values)):
        return "constant"
    if all(re.fullmatch(r"[-+]?\d+([.,]0*)?", cell) for cell in distinct):
        numbers = [int(re.split("[.,]", cell)[0]) for cell in cells]
        return "serial" if len(numbers) > 2 and numbers == sorted(set(numbers)) else "whole"
    if all(re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", cell) for cell in distinct):
        return "fractions"
    if len(distinct) <= 12 and split_folders(distinct) == distinct:
        return "splits"
    wordy = sum(len(re.findall(r"[^\W\d_]+", cell)) > 3 and " " in cell for cell in cells)
    paths = all(re.search(IMAGE, cell) for cell in distinct)
    sentences = 2 * len(distinct) > len(cells) or all(cell.endswith((".", "!", "?")) for cell in distinct)
    return "prose" if paths or (2 * wordy > len(cells) and sentences) else "names"


def _may_be_labels(values: pa.ChunkedArray) -> bool:
    """A list of fractions, or a mapping, is no label whatever it is called."""
    if not pa.types.is_nested(values.type):
        return True
    if not is_list(values.type) or pa.types.is_nested(values.type.value_type):
        return False
    items = pc.list_flatten(values)
    return not pa.types.is_floating(items.type) or bool(pc.all(pc.equal(pc.floor(items), items)).as_py())


def label_columns(input: Input, header: Header, cells: Cells) -> list[str]:
    """Those of the stated columns that there are, or else those that are plainly meant."""
    if (asked := input.layout.label_column) is not None:
        return [name for one in asked for name in columns_named(header.names, one) if name in cells]
    cells = {name: own for name, own in cells.items() if name not in _stated_split(input, header)}
    by_plain = {plain(name): name for name in reversed(cells) if _may_be_labels(cells[name])}
    usual = [by_plain[name] for name in _LABELS if name in by_plain]
    usual += [name for name in cells if name.endswith("_cls")][:1] * (sum(n.endswith("_cls") for n in cells) == 1)
    with_names = [name for name in cells if name in header.classes]
    likely = [name for name in usual if name in with_names or plain(name) in _LABELS[:2]]
    if likely := likely or with_names * (len(with_names) == 1) or usual * (not with_names):
        return likely[:1]
    if header.guessed:
        return _beside_the_path(header, cells)
    flags = [name for name in cells if set(_sampled(cells[name])) <= {"0", "1", "0.0", "1.0"}]
    others = [name for name in cells if name not in flags and _kind(cells[name]) != "splits"]
    return flags if header.separator and len(flags) > 1 and not others else []


def _stated_split(input: Input, header: Header) -> list[str]:
    return columns_named(header.names, input.layout.split_column or "")


def _unnamed(header: Header, cells: Cells) -> tuple[list[str], str | None]:
    """Without a header, the columns that may be labels, and the one of them that is nearest the path."""
    numbered = [name for name in header.names if name.startswith("column_")]
    path = next((at for at, name in enumerate(numbered) if name not in cells), 0)
    kinds = {name: _kind(cells[name]) for name in numbered if name in cells}
    if path and (header.place.lower().endswith(".lst") or kinds.get(numbered[0]) == "serial"):
        kinds.pop(numbered[0], None)
    names = [name for name, kind in kinds.items() if kind not in ("prose", "splits", "nested")]
    nearest = [name for name in (*numbered[path + 1 : path + 2], *numbered[path - 1 : path]) if name in names]
    return names, next(iter(nearest), None)


def _beside_the_path(header: Header, cells: Cells) -> list[str]:
    """The column beside the path, unless another could as well be the label."""
    names, nearest = _unnamed(header, cells)
    if nearest is None or _PARTITION.search(header.place):
        return []
    kind = _kind(cells[nearest])
    unlikely = {"names": ("whole", "serial", "fractions"), "fractions": ()}.get(kind, ("fractions",))
    rivals = [name for name in names if _kind(cells[name]) not in ("constant", *unlikely)]
    own = _sampled(cells[nearest])
    return [nearest] * all(name == nearest or _sampled(cells[name]) == own for name in rivals)


def last_resort(input: Input, header: Header, cells: Cells, known: Collection[str]) -> list[str]:
    """For a table of which nothing else gives labels. Raises `Unclear` if a column may hold them.

    `known` are the classes of the other splits.
    """
    cells = {name: own for name, own in cells.items() if name not in _stated_split(input, header)}
    if input.layout.label_column is not None:
        return []
    if len(names := [name for name, own in cells.items() if known and _names_these(own, known)]) == 1:
        return names
    if header.guessed:
        numbers = [name for name, own in cells.items() if name.startswith("column_") and _kind(own) == "serial"]
        if len(cells) == 1 and not (header.place.lower().endswith(".lst") or _PARTITION.search(header.place)):
            return numbers
        names = [name for name in _unnamed(header, cells)[0] if _kind(cells[name]) != "constant"]
        names.sort(key=lambda name: len(set(_sampled(cells[name]))))
        doubt = "has no header, so it does not say which column is the label"
    elif len(names := [name for name in cells if name in header.classes]) > 1:
        doubt = "has several columns of classes"
    else:
        names = _like_classes(cells) if header.separator and "file_name" not in header.names else []
        doubt = f"has no column that is named as a label is, but {' or '.join(names)} may be one"
    options = [Layout(label_column=[header.flag_for(name)]) for name in names[:8]]
    if header.guessed and _PARTITION.search(header.place):
        options[:0] = (Layout(split_column=header.flag_for(name)) for name in names[:1])
    if header.separator and not header.guessed and len(flags := _like_flags(cells)) > 1:
        options.insert(0, Layout(label_column=flags))
        doubt = f"has no column that is named as a label is, but {some(flags, len(flags))} may each mark a class"
    if not options:
        return []
    raise Unclear(f"{header.place} {doubt}.", options=[*options, Layout(label_column=())])


def _like_flags(cells: Cells) -> list[str]:
    """Columns of which nearly every filled cell is 1, 0 or -1."""
    each = {name: [bool(re.fullmatch(r"-?[01](\.0)?", cell)) for cell in _sampled(own)] for name, own in cells.items()}
    return [name for name, marks in each.items() if marks and sum(marks) >= 0.8 * len(marks)]


def _names_these(values: pa.ChunkedArray, classes: Collection[str]) -> bool:
    """Whether each cell is one of the classes, or begins with one. Numbers may do so by chance."""
    cells = _sampled(values) if _kind(values) in ("names", "prose", "constant") else []
    return bool(cells) and all(
        not cell.isdecimal() and (cell in classes or cell.split()[0] in classes) for cell in cells
    )


def _like_classes(cells: Cells) -> list[str]:
    """Columns whose values repeat. A table with captions is there for those."""
    kinds = {name: _kind(own) for name, own in cells.items()}
    if "prose" in kinds.values():
        return []
    kinds = {name: kind for name, kind in kinds.items() if kind != "splits"}
    names = [name for name, kind in kinds.items() if kind in ("names", "whole")]
    sizes = {name: (len(set(own := _sampled(cells[name]))), len(own)) for name in names}
    return [
        name
        for name, (distinct, filled) in sizes.items()
        if 2 * distinct <= filled and (kinds[name] == "names" or len(kinds) == 1 or distinct <= _FEW_CLASSES)
    ]


def is_named_as_splits(column: str) -> bool:
    return plain(column) in _SPLITS[:-1]


def doubt_splits(input: Input, header: Header, cells: Cells) -> None:
    """Raise `Unclear` if a column is named as one of splits, but has other values, such as 0, 1 and 2."""
    for name in cells if input.layout.split_column is None else ():
        named_so = re.fullmatch(r"split|is(train(ing)?|val(id)?|test)", plain(name))
        if named_so and name not in (input.layout.label_column or ()) and 1 < len(set(_sampled(cells[name]))) <= 12:
            options = [Layout(split_column=header.flag_for(name)), Layout(split_column="")]
            raise Unclear(f"The column {name} in {header.place} may give the splits.", options=options)


def split_column(input: Input, header: Header, cells: Cells) -> str | None:
    """The stated column if there is one, or else one whose values are named as splits are."""
    if input.layout.split_column is not None or input.layout.splits == ():
        return next((name for name in _stated_split(input, header) if name in cells), None)
    text: Sequence[str] = [name for name, own in cells.items() if own.type in (pa.string(), pa.large_string())]
    for name in sorted(text, key=lambda name: plain(name) not in _SPLITS):
        if len(cells[name][:_LOOKED_AT].unique()) > 12 or len(distinct := cells[name].unique()) > 12:
            continue
        names = {value for value in distinct.to_pylist() if value}
        named_so = is_named_as_splits(name) and any(map(split_word, names))
        if len(names) > 1 and (named_so or (split_folders(names) == names and all(len(n) < 24 for n in names))):
            return name
    return None
