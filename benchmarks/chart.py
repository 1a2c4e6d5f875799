"""Draw docs/peers.svg from the tables in docs/performance.md: `python -m benchmarks.chart`."""

import re

from benchmarks.harness import ROOT

PANELS = {
    "Preparing faces, whole process": (
        "on Ray, against FFCV",
        {"FFCV": "on Ray, against FFCV", "Pillow pool": "The same, against a Pillow pool"},
    ),
    "Loading JPEG from disk": ("Local `jpeg`", {"FFCV": "Local `jpeg`", "On the fly": "against resizing on the fly"}),
    "Loading JPEG from MinIO, cold": (
        "against LitData",
        {"LitData": "against LitData", "Ray Data": "with a shuffle buffer"},
    ),
}


def rates(row: str) -> list[int]:
    line = next(line for line in (ROOT / "docs/performance.md").read_text().splitlines() if row in line)
    return [int(number.replace(",", "")) for number in re.findall(r"([\d,]+) against ([\d,]+) images/s", line)[0]]


parts = ['<rect width="900" height="130" fill="white"/>']
for panel, (title, (own, peers)) in enumerate(PANELS.items()):
    bars, left = {"prep": rates(own)[0]} | {name: rates(row)[1] for name, row in peers.items()}, 300 * panel + 8
    parts.append(f'<text x="{left}" y="20" font-weight="bold">{title}</text>')
    for i, (name, rate) in enumerate(bars.items()):
        width, top = round(150 * rate / max(bars.values())), 32 + 24 * i
        parts += [
            f'<text x="{left}" y="{top + 13}">{name}</text>',
            f'<rect x="{left + 78}" y="{top}" width="{width}" height="17" fill="{"#aab2c0" if i else "#3d6fd1"}"/>',
            f'<text x="{left + 83 + width}" y="{top + 13}">{rate:,}</text>',
        ]
parts.append('<text x="8" y="121" fill="#5a6577">Images a second on the same two cores. Longer is better.</text>')
head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 130" font-family="sans-serif" font-size="13">'
(ROOT / "docs/peers.svg").write_text("\n".join([head, *parts, "</svg>\n"]))
