"""Small pictures of stored rows, as data URIs."""

import base64
import colorsys
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

SIDE = 128


def _uri(image: Image.Image, format: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, format, quality=85)
    return f"data:image/{format};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def thumbnail(pixels: NDArray[np.uint8], overlays: Sequence[Callable[[Image.Image, float], None]] = ()) -> str:
    """Of HWC pixels. One that is drawn on is larger."""
    image = Image.fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    if not overlays:
        image.thumbnail((SIDE, SIDE))
        return _uri(image, "jpeg")
    scale = 3 * SIDE / max(image.size)
    image = image.convert("RGB").resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    for draw in overlays:
        draw(image, scale)
    return _uri(image, "jpeg")


def _colour(number: int) -> tuple[int, ...]:
    """Neighbouring numbers are far apart in hue."""
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.85, 1))


def draw_mask(ids: NDArray[Any], image: Image.Image, scale: float) -> None:
    """Each id but 0 tints its pixels."""
    small = np.asarray(Image.fromarray(ids.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST))
    present, places = np.unique(small, return_inverse=True)
    tints = np.array([(*_colour(number), 120 * bool(number)) for number in present.tolist()], np.uint8)
    layer = Image.fromarray(tints[places.reshape(small.shape)])
    image.paste(layer, mask=layer)


def draw_boxes(boxes: NDArray[Any], labels: Sequence[tuple[int, str]], image: Image.Image, scale: float) -> None:
    """`labels` has each box's class and its name."""
    pen = ImageDraw.Draw(image)
    for box, (label, name) in zip((boxes * scale).tolist(), labels, strict=True):
        if box[0] < box[2] and box[1] < box[3]:
            pen.rectangle(box, outline=_colour(label), width=2)
            text = " ".join(name.split())[:24]
            pen.text((box[0] + 4, box[1] + 2), text, _colour(label), stroke_width=1, stroke_fill="black", font_size=13)


def _unit(values: NDArray[Any]) -> NDArray[Any]:
    values = np.nan_to_num(
        np.abs(values) if values.dtype.kind == "c" else values.astype(np.float64), posinf=0, neginf=0
    )
    return np.asarray((values - values.min()) / (np.ptp(values) or 1))


def plot(values: NDArray[Any]) -> str:
    """A line over time for each of the first dimensions, on one scale."""
    width, height = 4 * SIDE, 2 * SIDE
    lines = _unit(values.reshape(len(values), -1)[:: -(-len(values) // width), :12]).T
    image = Image.new("P", (width, height), "white")
    pen = ImageDraw.Draw(image)
    for i, line in enumerate(lines):
        colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(i / len(lines), 0.75, 0.75))
        across = np.linspace(2, width - 3, len(line))
        pen.line(np.stack([across, (height - 5) * (1 - line) + 2], axis=1).ravel().tolist(), colour, 2)
    return _uri(image, "png")


def heat_map(values: NDArray[Any]) -> str:
    plane = (
        values.reshape(-1, *values.shape[-2:])[0]
        if values.shape[-1] > 4
        else values.reshape(*values.shape[:2], -1)[..., 0]
    )
    return _uri(Image.fromarray((255 * _unit(plane)).astype(np.uint8)).resize((2 * SIDE, SIDE)), "jpeg")


def views(points: NDArray[Any]) -> str:
    """From the front, the side and above. Nearer points are darker."""
    side, points = 2 * SIDE, points[:: -(-len(points) // 60_000)].astype(np.float64)
    low, high = points.min(0), points.max(0)
    points = (points - (low + high) / 2) / ((high - low).max() or 1) * 0.94 + 0.5
    canvas = np.full((side, 3 * side), 255, np.uint8)
    for i, (across, up, depth) in enumerate(((0, 1, 2), (2, 1, 0), (0, 2, 1))):
        rows, columns = ((1 - points[:, up]) * side).astype(int), (points[:, across] * side).astype(int) + i * side
        for down, right in np.ndindex(2, 2):
            np.minimum.at(canvas, (rows + down, columns + right), (210 * (1 - points[:, depth])).astype(np.uint8))
    return _uri(Image.fromarray(canvas), "jpeg")
