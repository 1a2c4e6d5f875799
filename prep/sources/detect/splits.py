"""Telling train from test by the names of folders and files, and writing that down as patterns."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from prep.sources.input import Input
from prep.sources.layout import Layout, Unclear
from prep.sources.pattern import Paths, escape, match, split_prefix, with_prefix

_WORD = r"(?:train(?:ing|val)?|val(?:id|idation)?|test(?:ing)?|dev|eval|t10k)"
_ENDING = r"(?:[A-Z]|\d+|[-_ ](?i:[a-z]|\d+|set|data|dataset|images?|imgs))?"
_FOLDER = re.compile(rf"(?i:(?:[a-z0-9]+[-_ ])*{_WORD}){_ENDING}")
_PLAIN = re.compile(rf"(?i:{_WORD}){_ENDING}")
_IN_NAME = re.compile(
    rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))((?i:{_WORD})(?:[AB](?![a-z]))?)(?i:set|ing)?(?:(?![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
)
_SHARD = re.compile(r"(?:.*/)?([\w.]+)-\d{5}-of-\d{5}.*")
"""How Hugging Face names a split's files."""
_HIVE = re.compile(r"(?<![^/])(\w+)=([^/]*)(?=/)")
_SERIAL = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z0-9])[0-9a-f]{8,}(?![a-z0-9])|\d+"
_MOST_PATTERNS = 64


def split_word(name: str) -> str:
    """The first word in a name that stands for a split, or ""."""
    word = found[1] if (found := _IN_NAME.search(name)) else ""
    return "test" if word.lower() == "t10k" else word


def is_split_name(name: str) -> bool:
    return bool(_PLAIN.fullmatch(name))


def split_folders(names: Collection[str]) -> set[str]:
    """Those of some sibling folders that are named as splits.

    A name with a prefix, such as seg_train, counts only beside another with that prefix: bullet_train is a class.
    If every name holds such a word, and not all the same one, all count.
    """
    if all(map(_IN_NAME.search, names)) and len({split_word(name).lower() for name in names}) > 1:
        return set(names)
    prefixes = {name: _IN_NAME.split(name)[0].lower() for name in names if _FOLDER.fullmatch(name)}
    shared = Counter(prefixes.values())
    return {name for name, prefix in prefixes.items() if is_split_name(name) or shared[prefix] > 1}


def split_of(path: str, asked: Sequence[str] | None = None) -> str:
    """The split that a file's own name or its folders' names give it, or ""."""
    *folders, file = path.split("/")
    for name in sorted(asked or (), key=len, reverse=True):
        if name in folders or re.search(rf"(?<![A-Za-z]){re.escape(name)}(?![A-Za-z])", file):
            return name
    plain = (name for folder in folders if is_split_name(name := folder.rpartition("=")[2]))
    return next(plain, "") or split_word(file.partition("#")[0])


def family(path: str) -> tuple[str, ...]:
    """What is left of a path without its split and its serial numbers. The shards of one data set have the same."""
    bare = re.sub(
        _SERIAL, " ", _IN_NAME.sub(" ", _HIVE.sub(" ", re.sub(r"(?i)(\.[a-z][a-z0-9]*)+$|\.tfrecord", " ", path)))
    )
    words = re.findall(r"[^\W_]{3,}", bare.lower())
    return tuple(word for word in words if word not in ("part", "shard", "chunk", "batch", "data", "xaa", "partial"))


def name_splits(input: Input, paths: Sequence[str]) -> list[str]:
    """Each file's split, or "" where it has none. One split's name alone makes no split."""
    asked = input.layout.splits
    splits = [split_of(path, asked) for path in paths]
    if not input.splits_by_path or not any(splits):
        return [""] * len(paths)
    whole = [found[1] for path in paths if (found := _SHARD.fullmatch(path))]
    if len(whole) == len(paths) and ("" in splits or len(set(whole)) > len(set(splits))) and len(set(whole)) > 1:
        return whole
    if len(set(splits)) == 1 and not asked:
        return [""] * len(paths)
    if "" in splits and asked is None:
        named, stems = sorted(set(splits) - {""}), list(map(_stem, paths))
        own = [split or stem for split, stem in zip(splits, stems, strict=True)]
        options = [Layout(splits=named), Layout(splits=())]
        if len(set(own)) < 9:
            options.append(Layout(splits=sorted(set(own))))
        example = next(path for path, split in zip(paths, splits, strict=True) if split)
        raise Unclear(
            f"In {input.uri}, {example} is named as part of a split, but {paths[splits.index('')]} is not.",
            options=options,
        )
    return splits


def _stem(path: str) -> str:
    """A file's name without its extensions and its shard's number."""
    name = path.rpartition("/")[2]
    return re.sub(r"([-_.]\d+(-of-\d+)?)*(\.[A-Za-z][\w-]*)*$", "", name) or name


def globs(input: Input, splits: Mapping[str, str], among: Iterable[str] = ()) -> list[str]:
    """Patterns that give these files these splits, and take nothing else from `among`. Serial numbers become `*`."""
    paths = Paths.of([*splits, *(path for path in among if path not in splits)])
    wanted = [splits.get(path) for path in paths.full.to_pylist()]

    def general(path: str, split: str) -> str:
        pieces = escape(path).split(escape(split)) if split else [escape(path)]
        glob = escape(split).join(
            re.sub(rf"(?:{_SERIAL.removeprefix('(?i)')})(?!\w?$)", "*", piece) for piece in pieces
        )
        return re.sub(r"\*([-_.](of-)?\*)+", "*", glob)

    def pattern(glob: str, split: str) -> str:
        """Folders such as year=2020 become columns."""
        glob = _HIVE.sub(lambda found: f"{found[1]}={{{'split' if found[2] == split else found[1]}}}", glob)
        return with_prefix(split * ("{split}" not in glob), "../" * bool(input.root_folders) + glob)

    for spell in (general, lambda path, _: escape(path)):
        patterns = list(dict.fromkeys(pattern(spell(path, split), split) for path, split in splits.items()))
        found = match(patterns, paths, input.root_folders)
        got = found.values["split"].text().to_pylist() if "split" in found.values else [""] * len(paths)
        if all(
            hit == (want is not None) and (not want or own == want)
            for hit, own, want in zip(found.matched, got, wanted, strict=True)
        ):
            break
    return patterns


def shorten(input: Input, patterns: list[str], paths: Paths) -> list[str]:
    """With `{split}` in place of a pattern for each split, if that reads the same."""

    def shared(pattern: str) -> str:
        split, glob = split_prefix(pattern)
        own = re.sub(rf"(?<![^\W_]){re.escape(escape(split))}(?![^\W_])", "{split}", glob) if split else glob
        return own if "{split}" in own else pattern

    short = list(dict.fromkeys(map(shared, patterns)))
    if len(short) == len(patterns):
        return patterns
    long = match(patterns, paths, input.root_folders)
    same = all(match(short, paths, input.root_folders, longest) == long for longest in (False, True))
    return short if same else patterns


def file_patterns(input: Input, paths: Sequence[str]) -> list[str]:
    """For files that each hold many samples. Empty if their names say nothing."""
    splits = name_splits(input, paths)
    if not any(splits) and not any(map(_HIVE.search, paths)):
        return []
    chosen = {path: split for path, split in zip(paths, splits, strict=True) if split or not any(splits)}
    return shorten(input, globs(input, chosen, paths), Paths.of(paths))


def check_families(input: Input, splits: Mapping[str, str], otherwise: Sequence[Layout] = ()) -> None:
    """Find files of different names that would be joined. `splits` gives each file's split."""
    families: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    first: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
    for path, split in splits.items():
        families[own := family(path)][path] = split
        first[split].setdefault(own, path)
    if joined := next((list(own.values()) for own in first.values() if len(own) > 1), None):
        text = f"{joined[0]} and {joined[1]} are named as different data sets, and would be joined."
        input.choices.find("joined-files", text, *apart(input, list(families.values()), splits), *otherwise)


def apart(input: Input, groups: Sequence[Mapping[str, str]], splits: Mapping[str, str]) -> list[Layout]:
    """Readings that take each group of files alone, and one that makes each name a split of its own."""
    options = []
    for group in groups[:12]:
        others = globs(input, {path: "" for path in splits if path not in group}, group)
        if len(others) <= _MOST_PATTERNS:
            options.append(Layout(exclude=[_HIVE.sub(r"\1=*", glob) for glob in others]))
    stems = {path: _stem(path) for path in splits}
    if input.layout.pattern is None and len(set(splits.values())) < len(set(stems.values())) <= 12:
        options.append(Layout(pattern=shorten(input, globs(input, stems), Paths.of(list(stems)))))
    return options
