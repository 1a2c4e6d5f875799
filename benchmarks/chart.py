"""Draw docs/peers.svg from the tables in docs/performance.md: `python -m benchmarks.chart`.

All bars in a panel do the same work, and come from one race. The peers are in order of speed.
"""

import re

from benchmarks.harness import ROOT

PANELS = {
    "Preparing faces, whole process": {
        "cv2 pool*": "Those faces, against a pool with simplejpeg",
        "FFCV, cv2*": "Those faces, against FFCV's writer",
        "FFCV, Pillow": "faces from folders, against FFCV's writer",
        "Pillow pool": "Those faces, against a Pillow pool",
    },
    "Loading JPEG as flipped, normalised float32": {
        "FFCV": "against FFCV with its own flip",
        "On the fly": "against resizing on the fly",
    },
    "Loading JPEG from MinIO as uint8, first epoch": {
        "LitData": "against LitData",
        "Ray Data": "against Ray Data with a shuffle buffer",
    },
    "Loading JPEG from disk as uint8": {"FFCV": "Local `jpeg`, uint8 out, against FFCV"},
}
"""For each panel's peers, words that only their row holds."""

NOTE = "Images a second on the same two cores. Longer is better. * cv2.resize does less: it does not antialias."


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


def chart(page: str) -> str:
    """The SVG for a page of benchmark tables."""
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 290" font-family="sans-serif" font-size="13">',
        '<rect width="900" height="290" fill="white"/>',
    ]
    for panel, (title, peers) in enumerate(PANELS.items()):
        rates, left, head = bars(page, peers), 8 + 450 * (panel % 2), 20 + 156 * (panel // 2)
        parts.append(f'<text x="{left}" y="{head}" font-weight="bold">{title}</text>')
        for i, (name, rate) in enumerate(rates.items()):
            width, top = round(270 * rate / max(rates.values())), head + 12 + 24 * i
            parts += [
                f'<text x="{left}" y="{top + 13}">{name}</text>',
                f'<rect x="{left + 95}" y="{top}" width="{width}" height="17" fill="{"#aab2c0" if i else "#3d6fd1"}"/>',
                f'<text x="{left + 100 + width}" y="{top + 13}">{rate:,}</text>',
            ]
    return "\n".join([*parts, f'<text x="8" y="280" fill="#5a6577">{NOTE}</text>', "</svg>\n"])


if __name__ == "__main__":
    (ROOT / "docs/peers.svg").write_text(chart((ROOT / "docs/performance.md").read_text()))
