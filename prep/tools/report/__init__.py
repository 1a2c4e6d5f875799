"""`prep report`: one page, from the manifest, the rows' hashes and a few rows."""

from itertools import islice
from typing import Any

import jinja2
import msgspec
import numpy as np

from prep.fields import BOXES, Image
from prep.format import names
from prep.format.figures import image_figures
from prep.format.manifest import own_file, read_splits
from prep.format.row_hashes import RowHashes
from prep.format.summary import summary_facts
from prep.load.dataset import Dataset
from prep.storage import FIRST_CONTACT, open_folder
from prep.tools import findings
from prep.tools.report.samples import before_and_after, contact_sheet, first_picture, look_of

_LISTED = 20
_MOST_BARS = 40
_SAMPLING = {
    "episodes": ", sample=prep.Windows({})",
    "videos": ", sample=prep.Windows({})",
    "points": ", sample=prep.Patches(k=700)",
}


def report_page(output: str) -> str:
    """One self-contained page of HTML: samples, class balance, rejects, duplicates and the recipe."""
    root = open_folder(output, FIRST_CONTACT)
    sets = {split: findings.opened(f"{root.uri}/{split}") for split in read_splits(root) or [""]}
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters |= {"n": "{:,}".format, "end": _end}
    pages.globals["picture"] = lambda split, row: first_picture(sets[split][0], row["row"])
    return pages.get_template("page.html").render(
        uri=root.uri,
        sets=[_section(name, *own, len(sets)) for name, own in sets.items()],
        leaks=findings.leaks(sets, max(1, 2 * _LISTED // len(sets))),
    )


def _end(key: str, most: int = 300) -> str:
    """Keys differ at their ends."""
    return key if len(key) <= most else f"…{key[1 - most :]}"


def _section(name: str, data: Dataset, hashes: RowHashes, share: int) -> dict[str, Any]:
    manifest = data.manifest
    rejects = msgspec.json.Decoder().decode_lines(
        data.reader.folder.read(own_file(data.reader.folder, manifest, names.REJECTS))
    )
    return {
        "name": name,
        "manifest": manifest,
        "facts": summary_facts(manifest),
        "look": look_of(data),
        "sheet": contact_sheet(data, share),
        "compared": before_and_after(data),
        "images": image_figures(manifest.figures),
        "classes": _balance(findings.rows_by_class(data, hashes), "boxes" if BOXES in manifest.columns else "rows"),
        "rejects": {
            reason: list(islice((reject for reject in rejects if reject["reason"] == reason), _LISTED))
            for reason in manifest.rejects
        },
        "duplicates": findings.duplicate_sets(data, hashes, _LISTED),
        "statistics": {field: s for field, s in manifest.statistics.items() if not field.endswith(".shape")},
        "loading": _loading(data),
    }


def _balance(sizes: dict[str, int], counted: str) -> dict[str, dict[str, int]]:
    """Bar charts by title: each class if there are few, and otherwise how their sizes are spread."""
    if len(sizes) <= _MOST_BARS:
        return {f"{counted.capitalize()} in each class": sizes} if sizes else {}
    counts = np.array(list(sizes.values()))
    edges = np.unique([counts.min(), *np.geomspace(max(1, counts.min()), counts.max() + 1, 13).round().astype(int)])
    spread = zip(edges, edges[1:] - 1, np.histogram(counts, edges)[0].tolist(), strict=False)
    ranked = sorted(sizes.items(), key=lambda item: item[1])
    return {
        f"Classes by their number of {counted}": {
            f"{low:,} to {high:,}" if high > low else f"{low:,}": n for low, high, n in spread
        },
        "The largest classes": dict(ranked[:-11:-1]),
        "The smallest classes": dict(ranked[:10]),
    }


def _loading(data: Dataset) -> str:
    uri, kind = repr(data.uri), data.manifest.recipe["kind"]
    longest = max((steps for shard in data.manifest.shards for steps in shard.counts.get("steps", ())), default=1)
    sample = _SAMPLING.get(kind, "").format(min(40, longest))
    crop = ", crop=prep.RandomResizedCrop(224)" * any(isinstance(c, Image) and c.varies for c in data.manifest.columns)
    return (
        f'loader = prep.Loader({uri}, batch_size=32, device="cuda"{sample}{crop})\n'
        f"data = prep.Dataset({uri})\n"
        f'rows = ray.data.read_parquet({uri}, shuffle="files").map_batches(prep.decoder({uri}{crop}))'
    )
