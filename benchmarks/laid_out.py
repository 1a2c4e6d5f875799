"""Made-up photos with their labels, masks or boxes, in the layouts that people keep them in."""

import io
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.made import photos
from benchmarks.photo_sets import mask

_NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"]

Files = Iterator[tuple[str, bytes | str]]


def _boxes(number: int) -> list[tuple[int, int, int]]:
    """The class, left and top of up to 15 squares of 40 pixels."""
    draws = np.random.default_rng(number)
    return draws.integers(0, (10, 90, 90), (draws.integers(1, 16), 3)).tolist()


def _beside(form: str, number: int, label: int, data: bytes) -> Files:
    """One photo, and the files that are its own."""
    width, height = Image.open(io.BytesIO(data)).size
    match form:
        case "names":
            stem = f"{'val' if number // 10 % 5 == 0 else 'train'}/{_NAMES[label]}_{number}"
            yield from [(f"{stem}.jpg", data), (f"{stem}_thumb.jpg", data)][: 1 + (number % 7 == 0)]
        case "stereo":
            yield from ((f"{side}/{number}.jpg", data) for side in ("left", "right"))
        case "webdataset":
            yield from ((f"{number}.jpg", data), (f"{number}.cls", str(label)), (f"{number}.txt", f"Photo {number}."))
        case _:
            yield f"images/{number}.jpg", data
    match form:
        case "masks":
            mask(width, height, number).save(file := io.BytesIO(), "PNG")
            yield f"masks/{number}.png", file.getvalue()
        case "yolo":
            lines = (
                f"{own} {(x + 20) / width} {(y + 20) / height} {40 / width} {40 / height}\n"
                for own, x, y in _boxes(number)
            )
            yield f"labels/{number}.txt", "".join(lines)
        case "voc":
            objects = "".join(
                f"<object><name>{_NAMES[own]}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
                f"<xmax>{x + 40}</xmax><ymax>{y + 40}</ymax></bndbox></object>"
                for own, x, y in _boxes(number)
            )
            about = f"<filename>{number}.jpg</filename><size><width>{width}</width><height>{height}</height></size>"
            yield f"Annotations/{number}.xml", f"<annotation>{about}{objects}</annotation>"


def _files(form: str, count: int) -> Files:
    sizes = []
    for number, (label, data) in enumerate(photos(count, 200, 150, seed=9)):
        sizes.append(Image.open(io.BytesIO(data)).size)
        yield from _beside(form, number, label, data)
    match form:
        case "table":
            rows = (f'{n},{_NAMES[n % 10]}|{_NAMES[n // 10 % 10]},"Photo {n}, made up."\n' for n in range(count))
            yield "labels.csv", "id,tags,caption\n" + "".join(rows)
        case "yolo":
            yield "data.yaml", f"names: {_NAMES}\n"
        case "coco":
            images = [{"id": n, "file_name": f"{n}.jpg", "width": w, "height": h} for n, (w, h) in enumerate(sizes)]
            boxes = (
                {"image_id": n, "category_id": own, "bbox": [x, y, 40, 40]}
                for n in range(count)
                for own, x, y in _boxes(n)
            )
            annotations = [own | {"id": n} for n, own in enumerate(boxes)]
            categories = [{"id": n, "name": name} for n, name in enumerate(_NAMES)]
            yield "instances.json", json.dumps({"images": images, "annotations": annotations, "categories": categories})


def write_laid_out(folder: Path, count: int, form: str) -> None:
    files = ((name, own.encode() if isinstance(own, str) else own) for name, own in _files(form, count))
    if form == "webdataset":
        with tarfile.open(folder / "000000.tar", "w") as archive:
            for name, data in files:
                (member := tarfile.TarInfo(name)).size = len(data)
                archive.addfile(member, io.BytesIO(data))
    for name, data in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
