"""Painted shapes with their masks and boxes, and torchvision's crops as Pillow does them."""

import json

import numpy as np
from PIL import Image, ImageDraw
from support import encoded

COLOURS = {1: (250, 0, 0), 2: (0, 250, 0), 3: (0, 0, 250)}
NAMES = {1: "red", 2: "green", 3: "blue"}


def scene(number, size=None):
    """An image, its mask, and each rectangle's class and x1, y1, x2, y2. Every fifth has none."""
    random = np.random.default_rng(number)
    width, height = size or random.integers(60, 130, 2).tolist()
    image, mask, boxes = Image.new("RGB", (width, height), (number % 100,) * 3), Image.new("L", (width, height)), []
    for label in list(COLOURS)[: (number + 1) % 5]:
        x1, y1 = (label - 1) * width // 3 + int(random.integers(4)), int(random.integers(height // 2))
        x2, y2 = x1 + int(random.integers(8, width // 3 - 4)), y1 + int(random.integers(8, height // 2))
        for picture, value in ((image, COLOURS[label]), (mask, label)):
            ImageDraw.Draw(picture).rectangle((x1, y1, x2 - 1, y2 - 1), value)
        boxes.append((label, [x1, y1, x2, y2]))
    return image, mask, boxes


def segmented(numbers, image="images/{}.png", mask="masks/{}.png", size=None):
    files = {}
    for number in numbers:
        picture, ids, _ = scene(number, size)
        files |= {image.format(number): encoded(picture), mask.format(number): encoded(ids)}
    return files


def coco(numbers, folder="images/", name="annotations.json", size=None):
    files, images, annotations = {}, [], []
    for number in numbers:
        image, _, boxes = scene(number, size)
        files[f"{folder}{number}.png"] = encoded(image)
        images.append({"id": 100 + number, "file_name": f"{number}.png", "width": image.width, "height": image.height})
        annotations += [
            {"id": 10 * number + label, "image_id": 100 + number, "category_id": label, "iscrowd": int(label == 3)}
            | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": 7.5}
            for label, (x1, y1, x2, y2) in boxes
        ]
    categories = [{"id": id, "name": name} for id, name in NAMES.items()]
    return files | {name: json.dumps({"images": images, "annotations": annotations, "categories": categories})}


def yolo(numbers, image="images/{}.png", labels="labels/{}.txt"):
    files = {"data.yaml": "names: [nothing, red, green, blue]"}
    for number in numbers:
        picture, _, boxes = scene(number)
        (width, height), files[image.format(number)] = picture.size, encoded(picture)
        lines = [
            f"{label} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} {(x2 - x1) / width} {(y2 - y1) / height}\n"
            for label, (x1, y1, x2, y2) in boxes
        ]
        files |= {labels.format(number): "".join(lines)} if lines else {}
    return files


def voc_xml(size, boxes):
    objects = "".join(
        f"<object><name>{NAMES[label]}</name><difficult>{int(label == 3)}</difficult><bndbox><xmin>{x1 + 1}</xmin>"
        f"<ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for label, (x1, y1, x2, y2) in boxes
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>"


def voc(numbers, root=""):
    files = {}
    for number in numbers:
        image, _, boxes = scene(number)
        files[f"{root}JPEGImages/{number}.png"] = encoded(image)
        files[f"{root}Annotations/{number}.xml"] = voc_xml(image.size, boxes)
    return files


def number_of(key):
    return int("".join(filter(str.isdigit, key.rpartition("/")[2].rpartition("#")[2])))


def box_in_source(matrix, size):
    """The box that a batch's picture of that height and width shows, and whether it is mirrored."""
    (x1, x2), (y1, y2), _ = np.linalg.inv(np.asarray(matrix, float)) @ [[0, size[1]], [0, size[0]], [1, 1]]
    return [round(own) for own in (min(x1, x2), y1, max(x1, x2), y2)], x1 > x2


def mirrored(image, really):
    return np.asarray(image)[:, :: -1 if really else 1]


def center_crop(image, size, resize, filter, fill=0):
    """torchvision's `Resize` and `CenterCrop`."""
    if isinstance(resize, int):
        short, long = sorted(image.size)
        image = image.resize((resize, int(resize * long / short))[:: 1 if image.width <= image.height else -1], filter)
    elif resize:
        image = image.resize(resize[::-1], filter)
    pixels = np.asarray(image)
    lacking = [max(0, side - own) for side, own in zip(size, pixels.shape, strict=False)]
    margins = [(own // 2, (own + 1) // 2) for own in lacking] + [(0, 0)] * (pixels.ndim - 2)
    pixels = np.pad(pixels, margins, constant_values=fill)
    top, left = (round((own - side) / 2.0) for side, own in zip(size, pixels.shape, strict=False))
    return pixels[top : top + size[0], left : left + size[1]]
