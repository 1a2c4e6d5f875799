"""A layout: the settings that say which files are samples, and where their labels and splits are."""

import shlex
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, Self, get_args

from prep.errors import PrepError
from prep.settings import check_settings

Check = Literal[
    "disjoint-classes",
    "case-twins",
    "mixed-labels",
    "split-as-class",
    "unique-labels",
    "unlabelled",
    "repeated-images",
    "masks",
    "several-images",
    "joined-files",
    "passed-over",
    "unused-flags",
    "readmitted",
]

LISTS = ("pattern", "exclude", "table", "images", "masks", "label_column", "splits", "allow")
"""The settings that take any number of values. A second flag adds to the first."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What is None is left to detection. An empty value says that there is none."""

    layout: str | None = None
    """What holds the samples, such as folders, tar or parquet, or for boxes, coco, yolo or voc.
    By default it is recognised."""
    pattern: Sequence[str] | None = None
    """The samples' paths, such as '{split}/{label}/**/*.jpg'. Other names in braces become columns.
    'val:PATTERN' puts all that it matches in that split."""
    match: Literal["shortest", "longest"] | None = None
    """How much a name in braces takes, where a pattern such as '{label}_*' fits in several ways."""
    exclude: Sequence[str] = ()
    """Files and folders to leave out, such as '*_mask*'."""
    table: Sequence[str] | None = None
    """Tables that name the samples, such as labels.csv, val:val.txt or data.zip#labels.csv. With no value, none."""
    text_encoding: str | None = None
    """Of tables and lists, such as cp1251. By default UTF-8, UTF-16 or cp1252, whichever fits."""
    image_column: str | None = None
    """In a table, Parquet or TFRecord, the column of images or their paths, by name or by number from 1."""
    images: Sequence[str] | None = None
    """Two or more images of each sample, which become columns. Each is a folder, a pattern or a column, after NAME=
    if it needs a name, as in left=image_2 right=image_3."""
    masks: Sequence[str] | None = None
    """Where the masks are: a folder, a pattern such as '*_mask.png', or a column. With no value, there are none."""
    label_column: Sequence[str] | None = None
    """The column of labels, by name or number. Several, or a range such as 2-15, are a label set. With no value,
    none. By default one named label, class, category or the like."""
    label_pattern: str | None = None
    """The part of a cell that is the label, such as '{label} *' for its first word."""
    label_separator: str | None = None
    """What stands between several labels in one cell. '' says that a cell is one label."""
    split_column: str | None = None
    """The column that gives each row's split, by name or number. '' says that none does."""
    splits: Sequence[str] | None = None
    """Build only these splits, each in OUTPUT/<split>. With no names, the input is one data set."""
    allow: Sequence[str] = ()
    """The checks whose findings are meant, such as disjoint-classes for identities. A job that stops names them."""

    def __post_init__(self) -> None:
        for name in (*LISTS, "image_column", "split_column"):
            if (value := getattr(self, name)) is not None:
                values = tuple(map(str, value if isinstance(value, list | tuple | range) else [value]))
                object.__setattr__(self, name, values if name in LISTS else "".join(values))
        check_settings(self, *LISTS, *{field.name for field in fields(self)} - {field.name for field in fields(Layout)})
        if unknown := [name for name in self.allow if name not in get_args(Check)]:
            raise PrepError(f"allow can't be {unknown[0]!r}. Choose from {', '.join(get_args(Check))}.")
        try:
            "".encode(self.text_encoding or "ascii")
        except LookupError:
            raise PrepError(f"text_encoding can't be {self.text_encoding!r}. Give a name such as cp1251.") from None

    @property
    def spans_files(self) -> bool:
        """Whether a row may depend on other files than the one that holds its image."""
        return bool(self.table or ((self.masks or self.images) and self.layout in ("tar", "zip")))

    @property
    def choice_of_columns(self) -> tuple[Hashable, ...]:
        """The settings that say which of a file's columns holds the images."""
        return self.image_column, self.images, self.masks

    def stated(self) -> dict[str, str | Sequence[str]]:
        """The settings that are not left to detection."""
        return {f.name: value for f in fields(Layout) if (value := getattr(self, f.name)) != f.default}

    def flags(self) -> str:
        """As they are typed in a shell."""
        words = [
            word
            for name, value in self.stated().items()
            for word in (flag(name), *([value] if isinstance(value, str) else value))
        ]
        return shlex.join(words)

    def adding(self, other: Layout) -> Self:
        """What the flags of both give, when they are typed one after the other."""
        changes = {
            name: tuple(dict.fromkeys([*(getattr(self, name) or ()), *value])) if name in LISTS else value
            for name, value in other.stated().items()
        }
        return replace(self, **changes)  # type: ignore[arg-type]


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


class Unclear(PrepError):
    """The input can be read in several ways. Each option is settings to add, which may settle it."""

    def __init__(self, *lines: str, options: Sequence[Layout] = ()) -> None:
        super().__init__(*lines)
        self.options = options
