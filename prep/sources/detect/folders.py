"""Proposing patterns from the folders in samples' paths, on disk or inside archives.

Folders that hold everything, such as a lone `images/`, are looked through. The next two levels are splits, if one is
named so, and classes, in either order.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from prep.sources.detect.file_names import classes_in_names
from prep.sources.detect.splits import (
    check_families,
    family,
    globs,
    name_splits,
    shorten,
    split_folders,
    split_word,
)
from prep.sources.input import Input
from prep.sources.layout import Layout, Unclear
from prep.sources.pattern import ARCHIVE, INSIDE, Paths, escape, split_prefix, with_prefix
from prep.words import some

Folders = dict[int, tuple[str, ...]]
"""Folders by number, as what is left of their paths."""

_NO_CLASS = re.compile(
    r"(?i)(jpeg)?(images?|imgs?)|photos|pics|pictures|videos?|clips|data|files|jpg|png|mp4|unknown|unlabell?ed"
)
"""Names that say nothing of a folder's content. Alone at its level, such a folder is not a class."""
_WRAPPER = re.compile(r"(?i)(?<![a-z])(images?|imgs?|dataset|input)(?![a-z])")
_PART = re.compile(r"(?i)(.*[-_ ])?(part|batch|shard|chunk|images?|imgs?|vol(ume)?|dis[ck])[-_ ]?\d+(\.tar)?")
_LOOKED_AT = 2000


@dataclass(frozen=True)
class Branch:
    """One split's part of the tree."""

    split: str
    heads: tuple[str, ...]
    """The patterns for the paths' starts, up to `folders`."""
    folders: Folders
    units: tuple[str, ...] = ()
    """Its archives, or its folders among several inputs."""

    def names(self, level: int = 0) -> set[str]:
        return {path[level] for path in self.folders.values() if len(path) > level}

    def below(self, step: str, name: str | None = None) -> Branch:
        """One folder further down: the one of this name, or any. `step` is the pattern for it."""
        folders = {i: path[1:] for i, path in self.folders.items() if path and name in (None, path[0])}
        return replace(self, heads=tuple(f"{head}{step}/" for head in self.heads), folders=folders)

    def patterns(self, tail: str) -> list[str]:
        return [with_prefix(self.split, head + tail) for head in self.heads]


class Tree:
    """The folders of an input's samples."""

    def __init__(self, input: Input, paths: Paths, listed: bool = False) -> None:
        """Where the samples are `listed` in a table, a folder that holds them all is no class."""
        self._input, self._paths, self._listed = input, paths, listed
        self._folders, self.folder_of = paths.folders
        self._counts = np.bincount(self.folder_of, minlength=len(self._folders)).tolist()

    def branches(self) -> list[Branch]:
        """By split. Raises `Unclear`."""
        outer = self._by_unit()
        if any(branch.split for branch in outer) or not self._input.splits_by_path:
            return outer
        return self._by_folder(outer[0])

    def patterns(self, branches: Sequence[Branch], labelled: Collection[str]) -> list[str]:
        """For all the branches, with classes for those whose splits are `labelled`. Raises `Unclear`."""
        bare = [self._unwrapped(branch, set()) for branch in branches]
        among = {name for own in bare if len(tops := own.names()) > 1 for name in tops} | set(self._input.classes or ())

        def at_its_classes(branch: Branch, unwrapped: Branch) -> Branch:
            """A lone folder may be a class that another split has."""
            return unwrapped if len(unwrapped.names()) > 1 else self._unwrapped(branch, among)

        branches = [at_its_classes(b, own) if b.split in labelled else b for b, own in zip(branches, bare, strict=True)]
        wanted = [branch for branch in branches if branch.split in labelled]
        plain = [p.replace("{label}", "*") for b in branches if b.split not in labelled for p in b.patterns("**")]

        def with_tails(tails: Sequence[str], labels: bool = True) -> list[str]:
            own = [pattern for branch, tail in zip(wanted, tails, strict=True) for pattern in branch.patterns(tail)]
            return self._finished([*(own if labels else (p.replace("{label}", "*") for p in own)), *plain])

        unlabelled = Layout(pattern=with_tails(["**"] * len(wanted), labels=False))
        each = [self._tails(branch, among) for branch in wanted]
        likeliest = [tails[0] for tails, _ in each]
        if doubt := next((doubt for _, doubt in each if doubt), ""):
            turns = range(max(len(tails) for tails, _ in each))
            options = [Layout(pattern=with_tails([tails[min(n, len(tails) - 1)] for tails, _ in each])) for n in turns]
            if strays := [f"{head}{escape(name)}/" for b in wanted for name in self._strays(b) for head in b.heads]:
                options.insert(0, Layout(exclude=strays))
            raise Unclear(f"In {self._input.uri}, {doubt}", options=[*options, *self._tops_alone(wanted), unlabelled])
        patterns = with_tails(likeliest)
        if wanted and not any("{label" in pattern for pattern in patterns):
            if by_unit := self._classes_by_unit(wanted, plain):
                return by_unit
            if starts := classes_in_names({branch.split: self._some_paths(branch) for branch in wanted}):
                in_names = with_tails([f"**/{starts[b.split].pattern}" if b.split in starts else "**" for b in wanted])
                labels = {label for own in starts.values() for label in own.labels}
                raise Unclear(
                    f"In {self._input.uri}, no folder gives a class, but the files' names may: {_such(labels)}",
                    options=[Layout(pattern=in_names), unlabelled],
                )
            return patterns
        for at in sorted(range(len(wanted) if 1 < len(wanted) < 5 else 0), key=lambda at: "train" in wanted[at].split):
            self._input.choices.otherwise.append(
                Layout(pattern=with_tails([*likeliest[:at], "**", *likeliest[at + 1 :]]))
            )
        self._input.choices.otherwise.append(unlabelled)
        return patterns

    def _finished(self, patterns: list[str]) -> list[str]:
        if self._input.root_folders:
            patterns = [
                with_prefix(split, f"../{glob.removeprefix('../')}") for split, glob in map(split_prefix, patterns)
            ]
        return shorten(self._input, patterns, self._paths)

    def _by_unit(self) -> list[Branch]:
        """By the names of the archives, or of several inputs. Neither is a class unless nothing else is."""
        input, in_archives = self._input, self._paths.in_archives
        units: dict[str, Folders] = defaultdict(dict)
        for i, folder in enumerate(self._folders):
            if in_archives:
                unit, _, rest = folder.partition(INSIDE)
            else:
                unit = max((root for root in input.root_folders if folder.startswith(root)), key=len, default="")
                rest = folder[len(unit) :]
            units[unit][i] = tuple(rest.split("/")[:-1])
        if in_archives:
            splits = dict(zip(units, name_splits(input, list(units)), strict=True))
        else:
            last = {unit: unit.rstrip("/").rpartition("/")[2] for unit in units}
            named = self._splits_among(set(last.values())) if input.splits_by_path and len(units) > 1 else set()
            splits = {unit: name if named >= set(last.values()) else "" for unit, name in last.items()}
        chosen = {unit: split for unit, split in splits.items() if split or not any(splits.values())}
        heads = defaultdict(list)
        if in_archives and any(chosen.values()):
            for split, glob in map(split_prefix, globs(input, chosen, units)):
                heads[split].append(f"{glob}#")
        elif not in_archives:
            for unit, split in chosen.items():
                heads[split].append(escape(unit))
        branches = []
        for split in sorted(set(chosen.values())):
            own = tuple(unit for unit in chosen if chosen[unit] == split)
            folders = {i: path for unit in own for i, path in units[unit].items()}
            branches.append(Branch(split, tuple(heads[split]) or ("",), folders, own))
        return branches

    def _splits_among(self, names: set[str]) -> set[str]:
        return split_folders(names) | (names & set(self._input.layout.splits or ()))

    def _by_folder(self, whole: Branch) -> list[Branch]:
        asked = self._input.layout.splits
        first = next(iter(whole.folders.values()), ())
        keep = {name for name in first if self._splits_among({name})}
        root = self._unwrapped(whole, keep if asked or not self._input.is_table else set())
        for level in (0, 1):
            names = root.names(level)
            splits = self._splits_among(names)
            # One such name among plain folders is a class, as in bus, car and train.
            certain = bool(asked) or (splits == names and (len(splits) > 1 or not (level or self._input.is_table)))
            nested = level == 0 and any(len(path) > 1 and path[0] in splits for path in root.folders.values())
            if not splits or not (certain or (nested and splits != names) or len(splits) > 1):
                continue
            above = root.below("{label}") if level else root
            if not certain:
                raise self._doubt(above, splits, names)
            branches = _merged(above, sorted(splits))
            if level and (len(root.names()) == 1 or all(map(_PART.fullmatch, root.names()))):
                return [replace(b, heads=tuple(h.replace("{label}", "*") for h in b.heads)) for b in branches]
            return branches
        return [whole]

    def _doubt(self, above: Branch, splits: set[str], names: set[str]) -> Unclear:
        options = [Layout(splits=sorted(splits)), Layout(splits=())]
        if len(names) <= 12:
            options.insert(1, Layout(splits=sorted(names)))
        if above.names(1):
            options.append(Layout(exclude=[f"{escape(name)}/" for name in sorted(splits)]))
        return Unclear(
            f"In {self._input.uri}, {', '.join(sorted(splits))} may be splits, but {min(names - splits)} is not named "
            "as one.",
            options=options,
        )

    def _unwrapped(self, branch: Branch, keep: set[str]) -> Branch:
        """Without leading folders that hold nearly everything, unless one is to be kept, or may be the only class."""
        while len(tops := branch.names()) == 1 and not tops & keep:
            (name,) = tops
            loose = sum(self._counts[i] for i, path in branch.folders.items() if not path)
            says_nothing = (
                name == branch.split
                or _NO_CLASS.fullmatch(name)
                or _WRAPPER.search(name)
                or (branch.split and split_word(name))
                or branch.heads[0].endswith(f"{escape(name)}/")
            )
            if is_many(loose, sum(self._counts[i] for i in branch.folders)):
                break
            if not (branch.names(1) or says_nothing or self._listed):
                break
            branch = branch.below(escape(name), name)
        return branch

    def _tails(self, branch: Branch, among: set[str]) -> tuple[list[str], str]:
        """The patterns for the rest of a branch's paths, the likeliest first, and any doubt between them."""
        tops, children = branch.names(), _parents_by_child(branch)
        if "{label}" in branch.heads[0]:
            inner = len([name for name in tops if not _NO_CLASS.fullmatch(name)]) > 1
            return ["**", "{label}/**"], inner * f"the classes may be the folders above the splits, or {_such(tops)}"
        if not tops or (len(tops) == 1 and among and not tops & among and _PART.fullmatch(min(tops))):
            return ["**"], ""
        if len(tops) > 1 and all(map(_PART.fullmatch, tops)):
            inner_branch = self._unwrapped(replace(branch.below("*"), heads=("*/",)), among)
            tails, doubt = self._tails(inner_branch, among)
            return [inner_branch.heads[0] + tail for tail in tails], doubt
        if len(children) > len(tops) > 1 and all(
            {name[0].lower()} == {t.lower() for t in own} for name, own in children.items()
        ):
            return ["*/{label**}/*"], ""
        label = "{label}.tar/**" if all(top.endswith(".tar") for top in tops) else "{label}/**"
        deeper = [label, "*/{label}/**", "**/{label}/*", "{label**}/*"]
        if strays := self._strays(branch):
            return deeper, f"{_such(strays)[:-1]} may be no class, but a copy of the others or something else."
        # Numbered folders inside named ones are usually takes of one class.
        numbers_count = all(map(str.isdecimal, tops)) or (children.keys() == {"0", "1"} and len(tops) > 2)
        everywhere = [
            n for n, own in children.items() if 2 * len(own) > len(tops) and (numbers_count or not n.isdecimal())
        ]
        if len(tops) > 1 and len(everywhere) > 1 and 2 * len(everywhere) > len(children):
            return deeper, f"the classes may be {_such(tops)[:-1]}, or in them {_such(everywhere)}"
        if len(tops) > 1 and self._are_buckets(branch):
            return [
                label
            ], f"the folders {some(sorted(tops), len(tops))} may be classes, or only hold a run of files each."
        return [label], ""

    def _strays(self, branch: Branch) -> list[str]:
        """First folders that hold a copy of those beside them, or a few files beside one with all the classes."""
        tops, inside, counts = branch.names(), defaultdict(set), Counter[str]()
        for i, path in branch.folders.items():
            counts["".join(path[:1])] += self._counts[i]
            if len(path) > 1 and path[1].strip("."):
                inside[path[0]].add(path[1])
        if len(tops) < 2 or len(inside) != 1:
            return []
        ((top, names),) = inside.items()
        if len(names & tops - {top}) > 1:
            return [top]
        few = not is_many(counts.total() - counts[top], counts.total())
        return sorted(tops - {top}) if len(names) > 1 and few else []

    def _are_buckets(self, branch: Branch) -> bool:
        """Whether folders are numbered from 00000, and their files run on from one to the next, as FFHQ's do."""
        if "00000" not in (tops := branch.names()) or not all(re.fullmatch(r"\d{5}", top) for top in tops):
            return False
        stems = [re.fullmatch(r".*/\D*(\d+)\.\w+", path) for path in self._some_paths(branch)]
        return all(stems) and len({stem[1] for stem in stems if stem}) == len(stems)

    def _some_paths(self, branch: Branch) -> list[str]:
        own = np.zeros(len(self._folders), bool)
        own[list(branch.folders)] = True
        rows = np.flatnonzero(own[self.folder_of])
        return [self._paths.full[row].as_py() for row in rows[:: len(rows) // _LOOKED_AT + 1].tolist()]

    def _tops_alone(self, branches: Sequence[Branch]) -> list[Layout]:
        """Where the first folders may be data sets of their own, the readings of each alone."""
        tops = sorted({name for branch in branches for name in branch.names()})
        if any("{label}" in branch.heads[0] for branch in branches):
            depth = branches[0].heads[0].rpartition("#")[2].split("/").index("{label}")
            tops = sorted(
                {self._folders[i].rpartition(INSIDE)[2].split("/")[depth] for b in branches for i in b.folders}
            )
        return [Layout(exclude=[escape(name) for name in tops if name != top]) for top in tops if 1 < len(tops) < 5]

    def _classes_by_unit(self, branches: Sequence[Branch], plain: list[str]) -> list[str]:
        """The patterns, if the names of the archives or of the inputs are plainly the classes."""
        units = [unit for branch in branches for unit in branch.units]
        if self._paths.in_archives or len(units) > len(branches):
            ends = (re.sub(rf"[^/]*?({ARCHIVE}|/)$", r"{label}\1", escape(unit)) for unit in units)
            owners = (branch.split for branch in branches for _ in branch.units)
            tail = "#**" if self._paths.in_archives else "**"
            by_name = self._finished(
                [*dict.fromkeys(map(with_prefix, owners, (end + tail for end in ends), strict=True)), *plain]
            )
            if all(re.search(r"(^|/)n\d{8}\.", unit) for unit in units):  # ImageNet has an archive for each class.
                return by_name
            if any(len(set(map(family, branch.units))) > 1 for branch in branches):
                splits = {unit.rstrip("/"): branch.split for branch in branches for unit in branch.units}
                by_folder = Layout(pattern=self._finished(["**/{label}/*#**"]))
                check_families(self._input, splits, [Layout(pattern=by_name), by_folder])
        return []


def _parents_by_child(branch: Branch) -> dict[str, set[str]]:
    """For each name of a second folder, the first folders that have it. One such as `images` is looked through."""
    parents = defaultdict(set)
    for path in branch.folders.values():
        if child := next((name for name in path[1:3] if not _NO_CLASS.fullmatch(name)), None):
            parents[child].add(path[0])
    return parents


def _merged(above: Branch, splits: Sequence[str]) -> list[Branch]:
    """A branch for each split. Folders such as train.X1 and train.X2, with other classes each, are parts of one."""
    branches = [replace(above.below(escape(split), split), split=split) for split in splits]
    by_word = defaultdict(list)
    for branch in branches:
        by_word[split_word(branch.split)].append(branch)
    parted = [own for own in by_word.values() if len(own) > 1]
    if not parted or not all(map(_are_parts, parted)):
        return branches
    return [
        Branch(
            word, sum((b.heads for b in own), ()), {i: path for b in own for i, path in b.folders.items()}, above.units
        )
        for word, own in by_word.items()
    ]


def _are_parts(branches: Sequence[Branch]) -> bool:
    classes = [branch.names() for branch in branches]
    alike = len({re.sub(r"\d+", "", branch.split) for branch in branches}) == 1
    return alike and all(classes) and len(set().union(*classes)) == sum(map(len, classes))


def _such(names: Collection[str]) -> str:
    return f"{some(sorted(names), len(names))}."


def is_many(left: int, total: int) -> bool:
    """A few files beside the others, such as a cover picture, are strays. Many are the user's data."""
    return left > 0 and (2 * left >= total or left > max(3, total // 1000))
