"""Proposing how a label's cell is read: whether it holds several labels, or more than the label."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

import pyarrow as pa

from prep.sources.layout import Layout, Unclear

_LOOKED_AT = 20_000


def _some(distinct: pa.ChunkedArray) -> list[str]:
    return [cell for cell in distinct[:_LOOKED_AT].to_pylist() if cell]


def propose_label_pattern(distinct: pa.ChunkedArray, known: Collection[str]) -> str | None:
    """A cell may begin with a class that another split has, and go on with numbers, such as a box's."""
    cells = _some(distinct) if known else []
    begins = (re.fullmatch(r"(\S+)( +-?[\d.]+){4,}( .*)?", cell) for cell in cells)
    return "{label} *" if cells and all(found and found[1] in known for found in begins) else None


def commas_mean(cells: Sequence[str], file_separator: str) -> Literal["decimals", "several", "either"]:
    """For distinct cells of digits and commas."""
    parts = [cell.split(",") for cell in cells]
    pairs = [own for own in parts if len(own) == 2]
    if any(re.search(r"[-+.eE]|,0\d", cell) for cell in cells) or all(re.fullmatch(r"\d+(,\d{3})*", c) for c in cells):
        return "decimals"
    if any(len(own) > 2 for own in parts):
        return "several"
    if any(first == second for first, second in pairs) or (len(pairs) == len(parts) and {p[1] for p in pairs} == {"0"}):
        return "decimals"
    seconds = {second for _, second in pairs}
    if len(set(map(len, seconds))) > 1 and any(re.fullmatch(r"\d+0", second) for second in seconds):
        return "several"  # Whatever writes 2,1 would not write 2,10.
    alike = len(pairs) < len(parts) and 2 * len(seconds & {own[0] for own in parts}) > len(seconds)
    return "either" if alike or file_separator in ("", ",") else "decimals"


def propose_separator(distinct: pa.ChunkedArray, file_separator: str, place: str) -> str | None:
    """What stands between a cell's labels, if it has several. Raises `Unclear` where a name may just hold that mark.

    Labels come back in other company, and the words of names seldom do.
    """
    cells = _some(distinct)
    if cells and all(re.fullmatch(r"\[.*\]", cell) for cell in cells):
        return "," if any("," in cell for cell in cells) else " "
    mark = next((mark for mark in "|;, " if any(mark in cell for cell in cells)), None)
    if mark is None:
        return None
    parts = [{part.strip() for part in cell.split(mark)} - {""} for cell in cells]
    counts = Counter(part for own in parts for part in own)
    again = sum(count > 1 for count in counts.values()) / max(1, len(counts))
    if mark == "," and all(re.fullmatch(r"[-+]?[\d,.]+([eE][-+]?\d+)?", cell) for cell in cells):
        meaning = commas_mean(cells, file_separator)
        sure, likely = meaning == "several", meaning != "decimals"
    elif all(map(str.isdecimal, counts)):
        sure, likely = again > 0, True
    elif mark == " ":
        alone = {min(own) for own in parts if len(own) == 1}
        recur = again >= 0.5 and (len(counts) < len(cells) or any(counts[part] > 1 for part in alone))
        sure, likely = False, recur or (again > 0 and bool(re.match(r"(?i)(labels|tags) in ", place)))
    else:
        sure, likely = again >= 0.5, mark != "," or again >= 0.2
    if likely and not sure:
        example = next(cell for cell in cells if mark in cell)
        raise Unclear(
            f"The column {place} holds {example!r}, which may be one label or several.",
            options=[Layout(label_separator=mark), Layout(label_separator="")],
        )
    return mark if sure else None
