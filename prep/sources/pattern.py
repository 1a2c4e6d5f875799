"""Path patterns: a shell's wildcards, and names in braces that take a part of the path as a value."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep.errors import PrepError

Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]

ARCHIVE = r"(?i:\.(?:tar(?:\.(?:gz|bz2|xz))?|tgz|zip))"
"""How an archive's name ends."""

INSIDE = "#/"
"""Between an archive and a member's path, so that the archive counts as a folder."""

_PIECE = 1 << 17
_PREFIX = re.compile(r"([^/:*?\[{#]+):(?!//)(.*)", re.DOTALL)
_TOKEN = re.compile(r"\{\w+(?:\*\*)?\}|\{[^{}]*,[^{}]*\}|\[!?\]?[^\]]*\]|\*+|.", re.DOTALL)


def escape(name: str) -> str:
    """The pattern that matches just this name."""
    return re.sub(r"[*?\[{}:#]|^-", r"[\g<0>]", name)


def split_prefix(value: str) -> tuple[str, str]:
    """The split and the rest of `val:REST`. Without a prefix, the split is ""."""
    return (found[1], found[2]) if (found := _PREFIX.fullmatch(value)) else ("", value)


def with_prefix(split: str, value: str) -> str:
    return f"{split}:{value}" if split else value


def in_pieces(values: pa.ChunkedArray) -> Iterator[pa.Array]:
    """Short enough that what is worked out from one takes little memory."""
    return (chunk[start : start + _PIECE] for chunk in values.chunks for start in range(0, len(chunk), _PIECE))


class Paths:
    """Many paths. What depends on the folder alone is worked out once for each folder."""

    def __init__(self, full: pa.ChunkedArray, in_archives: bool = False) -> None:
        self.full, self.in_archives = full, in_archives

    @classmethod
    def of(cls, paths: Sequence[str]) -> Paths:
        return cls(pa.chunked_array([paths], pa.large_string()))

    def __len__(self) -> int:
        return len(self.full)

    @cached_property
    def folders(self) -> tuple[list[str], Codes]:
        """The distinct folders, each with its last slash, and which one each path is in."""
        numbers: dict[str, int] = {}
        pieces = [np.empty(0, np.int32)]
        for chunk in in_pieces(self.full):
            rooted = pc.binary_join_element_wise(pa.scalar("", chunk.type), chunk, pa.scalar("/", chunk.type))
            parents = pc.list_element(pc.split_pattern(rooted, "/", max_splits=1, reverse=True), 0).dictionary_encode()
            known = [numbers.setdefault(name, len(numbers)) for name in parents.dictionary.to_pylist()]
            pieces.append(np.array(known, np.int32)[parents.indices.to_numpy()])
        return [f"{name}/"[1:] for name in numbers], np.concatenate(pieces)

    def shown(self, row: int) -> str:
        """As in a key."""
        return str(self.full[int(row)].as_py()).replace(INSIDE, "#", self.in_archives)


class Values(NamedTuple):
    """What one name in braces took from each path."""

    distinct: list[str]
    codes: Codes
    """Each path's place in `distinct`, or -1."""

    def text(self, rows: NDArray[np.intp] | slice = slice(None)) -> pa.ChunkedArray:
        codes = self.codes[rows]
        return pa.chunked_array([pa.array(self.distinct, pa.large_string()).take(pa.array(codes, mask=codes < 0))])

    def at(self, rows: NDArray[Any] | slice) -> Values:
        """Of these paths alone. A row of -1 has no value."""
        codes = self.codes[rows]
        if isinstance(rows, np.ndarray) and rows.dtype != bool:
            codes[rows < 0] = -1
        return _compact(self.distinct, codes)

    def same_as(self, other: Values) -> bool:
        place = {value: code for code, value in enumerate(other.distinct)}
        return np.array_equal(np.array([*(place.get(own, -2) for own in self.distinct), -1])[self.codes], other.codes)


@dataclass(frozen=True)
class Matches:
    matched: Mask
    values: dict[str, Values]
    unused: list[str]
    """The patterns that took no path."""

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Matches)
            and np.array_equal(self.matched, other.matched)
            and self.values.keys() == other.values.keys()
            and all(own.same_as(other.values[name]) for name, own in self.values.items())
        )

    def among(self, mask: Mask) -> Matches:
        return Matches(self.matched[mask], {name: own.at(mask) for name, own in self.values.items()}, self.unused)


def match(patterns: Sequence[str], paths: Paths, roots: Sequence[str] = (), longest: bool = False) -> Matches:
    """Each path is taken by the first pattern that fits it.

    `roots` are the folders of several inputs. A pattern starts from any of them, or after `../` from above them all.
    """
    folders, folder_of = paths.folders
    folder_names = pa.chunked_array([folders], pa.large_string())
    matched, unused = np.zeros(len(paths), bool), []
    numbers: dict[str, dict[str, int]] = {}
    codes: dict[str, Codes] = {}

    def assign(name: str, distinct: list[str], own: Codes | int, taken: Mask) -> None:
        known = numbers.setdefault(name, {})
        renumbered = np.array([known.setdefault(value, len(known)) for value in distinct] + [-1], np.int32)
        if name not in codes:
            codes[name] = np.full(len(paths), -1, np.int32)
        np.copyto(codes[name], renumbered[own], where=taken)

    for pattern in patterns:
        split, glob = split_prefix(pattern)
        of_folder, of_file, names = _expressions(glob, roots, paths.in_archives, longest)
        if split and "split" in names.values():
            raise PrepError(f"The pattern {pattern!r} gives the split twice. Leave out {split}: or {{split}}.")
        fits, from_folder = _extract(folder_names, of_folder, pattern)
        taken = fits[folder_of] & ~matched
        from_file: dict[str, Values] = {}
        if of_file and taken.any():
            fits, from_file = _extract(paths.full, of_file, pattern)
            taken &= fits
        if not taken.any():
            unused.append(pattern)
            continue
        matched |= taken
        for group, (distinct, own) in from_folder.items():
            assign(names[group], distinct, own[folder_of], taken)
        for group, (distinct, own) in from_file.items():
            assign(names[group], distinct, own, taken)
        if split:
            assign("split", [split], 0, taken)
    return Matches(matched, {name: _compact(list(numbers[name]), own) for name, own in codes.items()}, unused)


def _compact(distinct: list[str], codes: Codes) -> Values:
    """Without the values that no path ended up with."""
    present = np.zeros(len(distinct) + 1, bool)
    present[codes] = True
    if present[:-1].all():
        return Values(distinct, codes)
    renumbered = np.append(np.cumsum(present[:-1]) - 1, -1).astype(np.int32)
    return Values([value for value, kept in zip(distinct, present, strict=False) if kept], renumbered[codes])


def _extract(texts: pa.ChunkedArray, expression: str, pattern: str) -> tuple[Mask, dict[str, Values]]:
    try:
        if "(?P<" not in expression:
            return pc.match_substring_regex(texts, expression).to_numpy(), {}
        found = pc.extract_regex(texts, expression)
    except pa.ArrowInvalid:
        raise PrepError(f"The pattern {pattern!r} is not well formed. Check what stands in square brackets.") from None
    values = {}
    for group, column in zip(found.type.names, found.flatten(), strict=True):
        encoded = column.dictionary_encode().combine_chunks()
        values[group] = Values(encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy())
    return found.is_valid().to_numpy(), values


def is_loose(patterns: Sequence[str]) -> bool:
    """Whether a name in braces shares a part of the path with another wildcard, and so may fit in several ways."""
    parts = (part for pattern in patterns for part in re.split("[/#]", pattern))
    return any(re.search(r"\{\w+\}", part) and len(re.findall(r"\{\w+\}|\*+", part)) > 1 for part in parts)


def _expressions(glob: str, roots: Sequence[str], in_archives: bool, longest: bool) -> tuple[str, str, dict[str, str]]:
    """Regular expressions for the folder and, unless any will do, for the file. Then their groups' own names."""
    names: dict[str, str] = {}
    tokens = _TOKEN.findall(re.sub(r"^(\./)+", "", glob.replace("\\", "/")))
    start = f"(?:{'|'.join(_literal(root) for root in roots)})" if roots else ""
    if tokens[:3] == [".", ".", "/"]:
        start, tokens = "", tokens[3:]
    if in_archives and "#" in tokens:
        tokens.insert(tokens.index("#") + 1, "/")
    elif in_archives and re.search(f"{ARCHIVE}$", glob):
        tokens += ["#", "/", "**"]
    elif in_archives:
        start = f".*?{INSIDE}"
    parts: list[list[str]] = [[]]
    for token in tokens:
        parts.append([]) if token == "/" else parts[-1].append(token)
    if parts[-1] in (["**"], []):
        parts[-1:] = [["**"], ["*"]]
    folder = "".join("(?:[^/]*/)*" if part == ["**"] else f"{_part(part, names, longest)}/" for part in parts[:-1])
    file = "" if parts[-1] == ["*"] else f"(?s)(?:^|/){_part(parts[-1], names, longest, last=True)}$"
    return f"(?s)^{start}{folder}$", file, names


def _part(tokens: Sequence[str], names: dict[str, str], longest: bool, last: bool = False) -> str:
    """The expression for what stands between two slashes. A file's extension may be in any letter case."""
    pieces = []
    for token in tokens:
        if name := re.fullmatch(r"\{(\w+)(\*\*)?\}", token):
            body = (".+" if name[2] and not last else "[^/]+") + ("" if longest else "?")
            own = name[1].lower() if name[1].lower() in ("label", "split") else name[1]
            if own not in names.values():
                names[group := f"g{len(names)}"] = own
                body = f"(?P<{group}>{body})"
            pieces.append(body)
        elif token.startswith("{") and len(token) > 1:
            pieces.append(
                f"(?:{'|'.join(_part(_TOKEN.findall(one), names, longest) for one in token[1:-1].split(','))})"
            )
        elif token.startswith("[") and len(token) > 2:
            inner = re.sub(r"[\\\[\]^]", r"\\\g<0>", token[1:-1])
            pieces.append(f"[^/{inner[1:]}]" if inner.startswith("!") else f"[{inner}]")
        else:
            pieces.append("[^/]*" if token[0] == "*" else "[^/]" if token == "?" else _literal(token))
    dots = [at for at, token in enumerate(tokens) if token == "."]
    if last and dots:
        pieces[dots[-1] :] = ["(?i:", *pieces[dots[-1] :], ")"]
    return "".join(pieces)


def _literal(text: str) -> str:
    return re.sub(r"[!-.:-@\[-^`{-~]", r"\\\g<0>", text)


def label_in(pattern: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The part of each cell that `{label}` takes. A cell that the pattern does not fit stays whole."""
    names: dict[str, str] = {}
    expression = _part(_TOKEN.findall(pattern), names, longest=False).replace("[^/]", ".")
    if list(names.values()) != ["label"]:
        raise PrepError(f"--label-pattern is {pattern!r}, but it must have {{label}}, and no other name in braces.")
    return pc.coalesce(_extract(cells, f"(?s)^{expression}$", pattern)[1]["g0"].text(), cells)


def excluded_by(glob: str, paths: pa.ChunkedArray, roots: Sequence[str] = ()) -> Mask:
    """As in .gitignore: without a slash, it is any file or folder of that name. A folder goes with its content."""
    glob = re.sub(r"^(\./)+|/+$|/\*\*$", "", glob.replace("\\", "/")) + "/" * glob.endswith("/**")
    starts = ["", *map(_literal, roots)]
    anywhere = "/" not in glob
    glob = glob.strip("/").removeprefix("../")
    if re.search(f"{ARCHIVE}#", glob):
        glob = re.sub(f"({ARCHIVE})#", rf"\1{INSIDE}", glob, count=1).rstrip("/")
    *folders, last = (_TOKEN.findall(part) for part in glob.split("/"))
    names: dict[str, str] = {}
    body = "".join("(?:[^/]*/)*" if part == ["**"] else f"{_part(part, names, False)}/" for part in folders)
    body += _part(last, names, False, last=True)
    start = "(?:^|/)" if anywhere else f"(?:^(?:{'|'.join(starts)})|{INSIDE})"
    return _extract(paths, f"(?s){start}{body}(?:#?/|$)", glob)[0]
