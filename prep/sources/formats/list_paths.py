"""Finding the files that a list names, wherever its paths start from."""

import posixpath
import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from prep.errors import PrepError
from prep.storage import open_folder
from prep.storage.folder import Folder

_PROBES = 50


def tidy(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """With forward slashes, and no `./` or doubled slash."""
    paths = pc.replace_substring_regex(pc.replace_substring(paths, "\\", "/"), r"^(\./)+", "")
    return pc.replace_substring_regex(paths, r"([^:/])/(\.?/)+", r"\1/")


def elsewhere(folder: Folder, paths: pa.ChunkedArray) -> Folder | None:
    """The folder that absolute or `../` paths lead to, if that exists and is not within `folder`."""
    ends = [value.as_py() for value in pc.min_max(paths.filter(pc.not_equal(paths, ""))).values()]
    shared = posixpath.commonprefix(ends).rpartition("/")[0] if all(ends) else ""
    if shared.startswith(".."):
        scheme, _, rest = folder.uri.rpartition("//")
        shared = scheme + ("//" if scheme else "") + posixpath.normpath(f"{rest}/{shared}")
    if not shared.startswith(("/", "s3://")) or f"{shared}/".startswith(f"{folder.uri}/"):
        return None
    return other if (other := open_folder(shared)).peek() else None


def find_files(paths: pa.ChunkedArray, files: pa.ChunkedArray, beside: str, place: str) -> pa.ChunkedArray:
    """For each path, its index in `files`, or null. `beside` is the list's own folder among them, with its slash.

    One rule serves the whole list: take off one start, then add a prefix and an extension. It is the rule that
    finds most of a few paths. Only another machine's root may be swapped for a folder here: `cat/1.jpg` is never
    `dog/1.jpg`.
    """
    probes = [path for i in range(0, len(paths), max(1, len(paths) // _PROBES)) if (path := paths[i].as_py())]
    if pc.all(pc.is_in(pa.array([beside + path for path in probes], files.type), files)).as_py():
        drop, prefix, suffix = "", beside, ""
    else:
        drop, prefix, suffix = _best_rule(probes, files, beside, place)
    wanted = (
        pc.if_else(pc.starts_with(paths, drop), pc.utf8_slice_codeunits(paths, len(drop)), paths) if drop else paths
    )
    before, after, nothing = (pa.scalar(text, files.type) for text in (prefix, suffix, ""))
    wanted = pc.binary_join_element_wise(before, wanted, after, nothing)
    rows = pc.index_in(wanted, files)
    # Windows and macOS find a file whatever its letter case, and however its accents are composed.
    return pc.coalesce(rows, pc.index_in(_folded(wanted), _folded(files))) if rows.null_count else rows


def _folded(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_lower(pc.utf8_normalize(paths, "NFD"))


def _best_rule(probes: list[str], files: pa.ChunkedArray, beside: str, place: str) -> tuple[str, str, str]:
    names = _folded(pc.replace_substring_regex(files, "^.*/", ""))
    stems = pc.replace_substring_regex(names, r"\.[^.]*$", "")
    folded = _folded(pa.array(probes, files.type))
    wanted = pc.replace_substring_regex(folded, "^.*/", "")
    close = files.filter(pc.or_(pc.is_in(names, wanted), pc.is_in(stems, wanted)))
    by_name: dict[str, list[tuple[list[str], list[str], str]]] = {}
    for file, low in zip(close.to_pylist(), _folded(close).to_pylist(), strict=True):
        for own, suffix in ((low, ""), (posixpath.splitext(low)[0], posixpath.splitext(file)[1])):
            by_name.setdefault(own.rpartition("/")[2], []).append((file.split("/"), own.split("/"), suffix))
    votes: Counter[tuple[str, str, str]] = Counter()
    for written, path in zip(probes, folded.to_pylist(), strict=True):
        steps = path.split("/")
        for spelt, own, suffix in by_name.get(steps[-1], ()):
            for kept in range(1, len(posixpath.commonprefix([steps[::-1], own[::-1]])) + 1):
                drop, prefix = ("".join(f"{step}/" for step in start[:-kept]) for start in (written.split("/"), spelt))
                if not drop or prefix in ("", beside) or re.match(r"/|~|\w+:", drop):
                    votes[drop, prefix, suffix] += 1
    if not votes:
        raise PrepError(f"None of the files that {place} names, such as {probes[0]}, is in or below its folder.")
    stem = posixpath.splitext(posixpath.basename(place))[0].lower()

    def merit(rule: tuple[str, str, str]) -> tuple[int, int, bool, bool]:
        return (
            votes[rule],
            -len(rule[0]),
            rule[1] == beside,
            any(step and step in stem for step in rule[1].lower().split("/")),
        )

    best, *others = sorted(votes, key=merit, reverse=True)
    if others and merit(others[0]) == merit(best):
        raise PrepError(
            f"The paths in {place} fit both {best[1]}*{best[2]} and {others[0][1]}*{others[0][2]}. "
            "Write them in full, from the list's own folder."
        )
    return best
