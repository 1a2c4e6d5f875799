"""Finding the samples that a table names: by path, wherever its paths start from, or else by a unique name or stem."""

import posixpath
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.sources.detect.masks import MASK_FOLDER
from prep.sources.input import IMAGE
from prep.sources.layout import Layout, Unclear
from prep.sources.pattern import escape, in_pieces
from prep.sources.tables.names import ANY_EXTENSION, MISSING, SEVERAL, Index, Names, Rows, ending, folded, hashes

_PROBES = 50
_UNTIDY = (b"\\", b"./", b"//", b"#")


class NoneFound(PrepError):
    """A table names none of the samples."""


@dataclass(frozen=True, order=True)
class _Rule:
    """From a path as it is written to the sample's: take off one start, then add a prefix and an extension."""

    drop: str
    prefix: str
    suffix: str

    def __call__(self, paths: pa.Array) -> pa.Array:
        if self.drop:
            paths = pc.if_else(pc.starts_with(paths, self.drop), pc.utf8_slice_codeunits(paths, len(self.drop)), paths)
        if not (self.prefix or self.suffix):
            return paths
        before, after, nothing = (pa.scalar(text, paths.type) for text in (self.prefix, self.suffix, ""))
        return pc.binary_join_element_wise(before, paths, after, nothing)


def tidy(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """With forward slashes, no `./` or doubled slash, and no caption's number, as in `a.jpg#0`."""
    texts = (bytes(chunk.buffers()[2] or b"") for chunk in paths.chunks)
    if not any(mark in text for text in texts for mark in _UNTIDY):
        return paths
    paths = pc.replace_substring_regex(pc.replace_substring(paths, "\\", "/"), r"^(\./)+", "")
    paths = pc.replace_substring_regex(paths, IMAGE.removesuffix("$") + r"#\d+$", r".\1")
    return pc.replace_substring_regex(paths, r"([^:/])/(\.?/)+", r"\1/")


def probes_of(paths: pa.ChunkedArray) -> list[str]:
    """A few, spread evenly."""
    step = max(1, len(paths) // _PROBES)
    return list(dict.fromkeys(path for i in range(0, len(paths), step) if (path := paths[i].as_py())))


def join(paths: pa.ChunkedArray, names: Names, beside: str, hint: str, place: str) -> Rows:
    """For each path, its row in `names`, or `MISSING`.

    `beside` is the table's own folder, with its slash, and `hint` is its split or its name. One rule serves the whole
    table, if one can. Only another machine's root may be swapped for a folder here: `cat/1.jpg` is never `dog/1.jpg`.
    """
    files, probes = names.paths, probes_of(paths)
    rule, finds_all = _Rule("", beside, ""), True
    if not pc.all(
        pc.is_in(wanted := rule(pa.array(probes, files.type)), files.filter(pc.is_in(files, wanted)))
    ).as_py():
        rule, finds_all = _best_rule(probes, names, beside, hint, place)
    with ThreadPoolExecutor(1) as pool:  # Sorting the one side needs no GIL, so it goes on while the other is hashed.
        index = pool.submit(Index.of, hashes(files))
        keys = hashes(paths, rule)
        rows = index.result().find(keys)
    del index, keys
    if len(left := np.flatnonzero(rows == MISSING)):
        rows[left] = Index.of(hashes(files, folded)).find(hashes(paths.take(left), lambda own: folded(rule(own))))
    if (rows == MISSING).any() and (rule != _Rule("", beside, "") or not finds_all):
        rows = _by_unique_ending(paths, rows, rule, names, hint, place)
    if (rows == SEVERAL).any():
        raise PrepError(f"{place} names {paths[int(np.argmax(rows == SEVERAL))]}, and several samples have that path.")
    return rows


def _by_unique_ending(paths: pa.ChunkedArray, rows: Rows, rule: _Rule, names: Names, hint: str, place: str) -> Rows:
    """The samples may lie in several folders. Where other folders have their namesakes, a missing one stays missing."""
    paths = pa.chunked_array(map(_Rule(rule.drop, "", ""), paths.chunks), paths.type)
    depths = pc.count_substring(paths, "/").to_numpy() + 1

    def among(names: Names) -> Rows:
        found = np.empty(len(paths), np.int32)
        for depth in np.unique(depths).tolist():
            found[depths == depth] = names.by_ending(paths.filter(depths == depth), depth)
        return found

    found = among(names)
    if (found == SEVERAL).any() and len(own := np.flatnonzero(pc.match_substring_regex(names.paths, _mention(hint)))):
        found = among(Names(names.paths.take(own)))
        found[found >= 0] = own[found[found >= 0]]
    if not (found == SEVERAL).any():
        return np.where(rows == MISSING, found, rows)
    if (unsure := (rows == MISSING) & (found == SEVERAL)).any():
        raise PrepError(
            f"{place} names {paths[int(np.argmax(unsure))]}, and several files have that name. Write the paths in "
            "full, or leave the others out with --exclude."
        )
    return rows


def _mention(hint: str) -> str:
    """A regular expression for a path with a folder that is named after the table."""
    short = re.sub(r"(?<=train)ing|(?<=test)ing|(?<=val)id(ation)?", "", hint.lower())
    words = [word for word in re.findall(r"[a-z]{3,}", short) if word not in ("labels", "list", "images", "set")]
    return f"(?i)(^|[^a-z])({'|'.join(words)})(ing|id|idation)?([^a-z/][^/]*)?/" if words else "$^"


def _best_rule(probes: list[str], names: Names, beside: str, hint: str, place: str) -> tuple[_Rule, bool]:
    """The rule that finds most of a few paths, and whether it finds them all."""
    files = names.paths
    low = folded(pa.array(probes, files.type))
    wanted, close = ending(1)(low), []
    for chunk in in_pieces(files):
        ends = ending(1)(chunk)
        stems = pc.replace_substring_regex(ends, ANY_EXTENSION, "")
        close += chunk.filter(pc.or_(pc.is_in(ends, wanted), pc.is_in(stems, wanted))).to_pylist()
    by_name = defaultdict(list)
    for file, own in zip(close, folded(pa.array(close, files.type)).to_pylist(), strict=True):
        for form, suffix in ((own, ""), (posixpath.splitext(own)[0], posixpath.splitext(file)[1])):
            by_name[form.rpartition("/")[2]].append((file.split("/"), form.split("/"), suffix))
    hits: dict[_Rule, set[str]] = defaultdict(set)
    for written, path in zip(probes, low.to_pylist(), strict=True):
        steps = path.split("/")
        for spelt, form, suffix in by_name.get(steps[-1], ()):
            for kept in range(1, len(posixpath.commonprefix([steps[::-1], form[::-1]])) + 1):
                drop, prefix = ("".join(f"{step}/" for step in start[:-kept]) for start in (written.split("/"), spelt))
                if not drop or prefix in ("", beside) or re.match(r"/|~|\w+:|\.\./", drop):
                    hits[_Rule(drop, prefix, suffix)].add(written)
    if not hits and not any("/" in probe for probe in probes) and names.has(probes).any():
        return _Rule("", beside, ""), False
    if not hits:
        example = f" The files there are named like {files[0]}." if len(files) else ""
        raise NoneFound(f"None of the files that {place} names, such as {probes[0]}, is in the input.{example}")

    def fitness(rule: _Rule) -> tuple[int, bool, bool, bool, int]:
        masks = MASK_FOLDER.fullmatch(posixpath.basename(rule.prefix[:-1]))
        near = len(posixpath.commonprefix([rule.prefix.split("/"), beside.split("/")]))
        return -len(rule.drop), not masks, bool(re.search(_mention(hint), rule.prefix)), rule.prefix == beside, near

    most = max(hits, key=lambda rule: (len(hits[rule]), fitness(rule)))
    # A folder that has namesakes of most of the files is as likely, even if it has a few less.
    rivals = [rule for rule in hits if 2 * len(hits[rule] & hits[most]) > len(hits[most])]
    best = max(rivals, key=lambda rule: (fitness(rule), len(hits[rule])))
    if len(tied := sorted(rule for rule in rivals if fitness(rule) == fitness(best))) > 1:
        globs = [f"{escape(rule.prefix)}**/*{rule.suffix}" for rule in tied[:6]]
        raise Unclear(
            f"The names in {place} fit both {tied[0].prefix}*{tied[0].suffix} and {tied[1].prefix}*{tied[1].suffix}.",
            options=[Layout(exclude=[other for other in globs if other != glob]) for glob in globs],
        )
    return best, len(hits[best]) == len(probes)
