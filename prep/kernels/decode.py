"""An image file's bytes to the pixels that a viewer would show.

Ordinary JPEGs go to simplejpeg, which gives Pillow's pixels in less time. All else goes to Pillow.
"""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError

from prep.errors import PrepError, Reject
from prep.format.images import Pixels, decode_jpeg, decoding_buffer
from prep.storage.folder import Bytes

MAX_PIXELS = 500_000_000
"""The largest cameras, shifting their sensors, make about 400 million."""

Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MAX_PIXELS) if Image.MAX_IMAGE_PIXELS else None
warnings.filterwarnings(
    "ignore", "Corrupt EXIF|Possibly corrupt EXIF|Truncated File Read|Metadata Warning", module="PIL"
)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
_BAD_DATA = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, KeyError, RuntimeError, struct.error)
_ORIENTATION = 0x0112
_SEGMENT, _FRAME = struct.Struct(">HH").unpack_from, struct.Struct(">BHHB").unpack_from
_ARRAY_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_TRNS_SCALE = {"L;2": 85, "L;4": 17}


class Decoded(NamedTuple):
    pixels: Pixels
    """Upright, which may make it a strided view."""
    form: str
    """The file's format and colour mode, such as "PNG RGBA"."""
    size: tuple[int, int]
    """Width and height of the source."""
    rotated: bool = False
    faithful: bool = False
    """Whether any JPEG decoder makes these very pixels of the source's bytes."""


def decode(data: Bytes | Pixels, channels: int, background: int, at_least: int = 0) -> Decoded:
    """Raises `Reject`. With `at_least`, a JPEG may come out smaller, but with no side shorter than that."""
    if isinstance(data, np.ndarray):
        size, form = (data.shape[1], data.shape[0]), f"array {_ARRAY_MODES[data.shape[2]]}"
        if data.shape[2] == channels:
            return Decoded(data, form, size)
        return Decoded(_flatten(_from_array(data), channels, background), form, size)
    if header := _jpeg_header(data):
        width, height, components, tagged = header
        _check_size(width, height)
        try:
            if components == 4:  # Pillow converts it below, but would take one that is cut off.
                simplejpeg.decode_jpeg(data, "CMYK", min_width=1, min_height=1)
            else:
                pixels = _decode_jpeg(data, max(components, channels), width, height, at_least)
                faithful = components == channels and pixels.shape[:2] == (height, width)
                if components > channels:
                    pixels = _flatten(_from_array(pixels), channels, background)
                turn = _jpeg_orientation(data) if tagged else 1
                form = "JPEG RGB" if components == 3 else "JPEG L"
                return Decoded(_upright(pixels, turn), form, (width, height), turn != 1, faithful and turn == 1)
        except ValueError as error:
            if "premature end" in str(error).lower():
                raise Reject("cut off", str(error)) from None
            if "Corrupt JPEG data" in str(error) and "extraneous" not in str(error):
                raise Reject("damaged", str(error)) from None
            if not _has_end_marker(data):
                raise Reject("cut off", "the JPEG has no end marker") from None
    with _opened(data) as image:
        form, depth = f"{image.format} {image.mode}", image.tile[0].args if image.format == "PNG" else None
        image.load()
        _scale_colour_key(image, depth)
        turn = _orientation(image)
        return Decoded(_upright(_flatten(image, channels, background), turn), form, image.size, turn != 1)


def first_shape(samples: Iterator[Any], sized: bool) -> tuple[int, int, int]:
    """Height, width and channels of the first image that has a header. Nothing is decoded.

    Unless `sized`, only the channels matter, and any file counts as three.
    """
    for data in samples:
        if isinstance(data, np.ndarray):
            return data.shape[0], data.shape[1], data.shape[2]
        if not sized:
            break
        with suppress(Reject), _opened(data) as image:
            if image.format == "TIFF" or _orientation(image) < 5:  # Pillow gives a TIFF's size already turned.
                return image.height, image.width, 3
            return image.width, image.height, 3
    if sized:
        raise PrepError("None of the first samples is a readable image, so they give no size. Check the input.")
    return 0, 0, 3


def _jpeg_header(data: Bytes) -> tuple[int, int, int, bool] | None:
    """Width, height, components and whether there are EXIF or XMP tags. None unless this is an 8-bit JPEG."""
    if data[:2] != b"\xff\xd8":
        return None
    at, tagged = 2, False
    try:
        while True:
            marker, length = _SEGMENT(data, at)
            if marker == 0xFFFF:  # Padding.
                at += 1
                continue
            if 0xFFC0 <= marker <= 0xFFC2:
                bits, height, width, components = _FRAME(data, at + 4)
                return (width, height, components, tagged) if bits == 8 and components in (1, 3, 4) else None
            if marker < 0xFFC0 or marker == 0xFFDA:
                return None
            tagged |= marker == 0xFFE1
            at += 2 + length
    except struct.error:
        raise Reject("cut off", "the JPEG ends within its header") from None


def _has_end_marker(data: Bytes) -> bool:
    whole = bytes(data)
    return whole.rfind(b"\xff\xd9") > whole.rfind(b"\xff\xda")


def _decode_jpeg(data: Bytes, channels: int, width: int, height: int, at_least: int) -> Pixels:
    factor = at_least and next((f for f in (8, 4, 2) if min(width, height) >= f * at_least), 0)
    if not factor:
        return decode_jpeg(data, channels, decoding_buffer(width * height * channels))
    colours = "RGB" if channels == 3 else "GRAY"
    pixels: Pixels = simplejpeg.decode_jpeg(
        data, colours, min_width=-(-width // factor), min_height=-(-height // factor)
    )
    return pixels


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Reject("too many pixels", f"{width}x{height}, where the limit is {MAX_PIXELS:,} pixels")


@contextmanager
def _opened(data: Bytes) -> Iterator[Any]:
    if not len(data):
        raise Reject("empty")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            _check_size(*image.size)
            yield image
    except UnidentifiedImageError:
        raise Reject("not an image", f"none of {', '.join(_FORMATS)}; it begins {bytes(data[:12])!r}") from None
    except Image.DecompressionBombError:
        raise Reject("too many pixels", f"the limit is {MAX_PIXELS:,} pixels") from None
    except _BAD_DATA as error:
        raise Reject("cut off" if "truncated" in str(error).lower() else "damaged", str(error)) from None


def _jpeg_orientation(data: Bytes) -> int:
    with suppress(Reject), _opened(data) as image:
        return _orientation(image)
    return 1


def _orientation(image: Image.Image) -> int:
    with suppress(*_BAD_DATA):  # Viewers show an image whose EXIF they can't read.
        value = image.getexif().get(_ORIENTATION)
        if isinstance(value, int) and 1 <= value <= 8:
            return value
    return 1


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation == 1:
        return pixels
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _from_array(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _scale_colour_key(image: Image.Image, depth: object) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but leaves its one transparent colour at the file's depth."""
    key = image.info.get("transparency")
    if key is not None and depth == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif key is not None and isinstance(depth, str) and depth in _TRNS_SCALE and key * _TRNS_SCALE[depth] < 256:
        image.info["transparency"] = key * _TRNS_SCALE[depth]


def _flatten(image: Image.Image, channels: int, background: int) -> Pixels:
    """Opaque 8-bit pixels from an image in any mode."""
    if image.mode[0] in "IF":
        values, top = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= top):
            raise Reject(
                "unknown range", f"{values.dtype} values from {values.min()} to {values.max()}, not 0 to {top}"
            )
        grey = np.rint(values.astype(np.float32) * (255 / top)).astype(np.uint8)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = background
        image = Image.fromarray(grey)
    elif image.has_transparency_data:
        behind = Image.new("RGBA", image.size, (background, background, background, 255))
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    if image.mode == "LAB":
        image = image.convert("RGB")
    mode = "RGB" if channels == 3 else "L"
    return np.array(image if image.mode == mode else image.convert(mode)).reshape(image.height, image.width, channels)
