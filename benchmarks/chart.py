"""Draw docs/peers.svg from the tables in docs/performance.md: `python -m benchmarks.chart`.

The bars of a panel come from one race, and share an axis that starts at zero. The peers are in order of speed. A peer
whose work differs from prep's has a mark, which a note under the chart explains.
"""

import math
import re

from benchmarks.harness import ROOT

PANELS = {
    "Preparing faces: resize and store as JPEG": {
        "FFCV, cv2*": "Those faces, against FFCV's writer",
        "FFCV, Pillow": "faces from folders, against FFCV's writer",
        "Process pool, Pillow": "Those faces, against a Pillow pool",
    },
    "Preparing faces, on a slower machine": {"Process pool, cv2*": "against a pool with simplejpeg"},
    "Loading JPEG from disk as flipped, normalised float32": {
        "FFCV": "against FFCV with its own flip",
        "DataLoader†": "against resizing on the fly",
    },
    "Loading JPEG from disk as uint8": {"FFCV": "Local `jpeg`, uint8 out, against FFCV"},
    "Loading raw pixels from disk as uint8": {"FFCV": "Local `raw`, uint8 out, against FFCV"},
    "Loading JPEG from MinIO as uint8, first epoch": {"LitData": "against LitData"},
}
"""For each panel's peers, words that only their row holds."""

NOTES = (
    "Images a second, on two cores.",
    "Longer is better. Each panel has its own scale.",
    "* cv2.resize does less work: it does not antialias.",
    "† PyTorch resizing the original files in every epoch, without prep.",
    "prep also moves channels first, which FFCV and LitData skip.",
)

_WIDTH, _NAMES, _AXIS, _ROW = 900, 135, 245, 24
"""In pixels: the picture's width, the room for a bar's name, the length of an axis, and the height of a bar's row."""


def bars(page: str, peers: dict[str, str]) -> dict[str, int]:
    """Images a second, for prep and then for each peer."""
    own, theirs = set(), {}
    for name, words in peers.items():
        found = re.findall(rf"{re.escape(words)}.*?([\d,]+) against ([\d,]+) images/s", page)
        if len(found) != 1:
            raise ValueError(f"{len(found)} rows hold {words!r}, and the chart needs one.")
        ours, theirs[name] = (int(number.replace(",", "")) for number in found[0])
        own.add(ours)
    if len(own) != 1:
        raise ValueError(f"The rows for {', '.join(peers)} give prep different rates, so they are not of one race.")
    return {"prep": own.pop()} | dict(sorted(theirs.items(), key=lambda item: -item[1]))


def _ticks(most: int) -> range:
    """Round numbers from zero to at least `most`, in up to four steps."""
    unit = 10 ** math.floor(math.log10(most / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 4 * unit * factor >= most)
    return range(0, most + step, step)


def _panel(title: str, rates: dict[str, int], left: int, top: int) -> list[str]:
    ticks, zero, bottom = _ticks(max(rates.values())), left + _NAMES, top + 12 + _ROW * len(rates)
    parts = [f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>']
    for tick in ticks:
        x = zero + round(_AXIS * tick / ticks[-1])
        parts += [
            f'<path d="M{x} {bottom}v4" stroke="#5a6577"/>',
            f'<text x="{x}" y="{bottom + 16}" text-anchor="middle" font-size="11" fill="#5a6577">{tick:,}</text>',
        ]
    for i, (name, rate) in enumerate(rates.items()):
        width, y = round(_AXIS * rate / ticks[-1]), top + 12 + _ROW * i
        parts += [
            f'<text x="{left}" y="{y + 13}">{name}</text>',
            f'<rect x="{zero}" y="{y}" width="{width}" height="17" fill="{"#aab2c0" if i else "#3d6fd1"}"/>',
            f'<text x="{zero + 5 + width}" y="{y + 13}">{rate:,}</text>',
        ]
    return [*parts, f'<path d="M{zero} {top + 8}V{bottom}h{_AXIS}" fill="none" stroke="#5a6577"/>']


def chart(page: str) -> str:
    """The SVG for a page of benchmark tables. Each panel, and then the notes, go under the shorter of two columns."""
    parts, tops = [], [22, 22]
    for title, peers in PANELS.items():
        rates, column = bars(page, peers), tops.index(min(tops))
        parts += _panel(title, rates, 8 + _WIDTH // 2 * column, tops[column])
        tops[column] += 60 + _ROW * len(rates)
    column = tops.index(min(tops))
    for note in NOTES:
        parts.append(f'<text x="{8 + _WIDTH // 2 * column}" y="{tops[column]}" fill="#5a6577">{note}</text>')
        tops[column] += 18
    height = max(tops) - 6
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}"'
            ' font-family="sans-serif" font-size="13">',
            f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    (ROOT / "docs/peers.svg").write_text(chart((ROOT / "docs/performance.md").read_text()))
