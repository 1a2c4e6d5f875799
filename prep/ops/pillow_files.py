"""Opening an image file with Pillow, and telling the file's faults from bugs."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from PIL import Image, ImageFile

from prep.errors import Reject
from prep.storage.folder import Bytes

# Viewers show an image whose EXIF they can't read. `catch_warnings` around each call would not be safe in threads.
warnings.filterwarnings(
    "ignore", "Corrupt EXIF|Possibly corrupt EXIF|Truncated File Read|Metadata Warning", module=r"PIL\.TiffImagePlugin"
)

_SIGNATURES = {
    "Jpeg": rb"\xff\xd8\xff",
    "Png": rb"\x89PNG\r\n\x1a\n",
    "WebP": rb"RIFF....WEBPVP8[ XL]",
    "Gif": rb"GIF8[79]a",
    "Bmp": rb"BM",
    "Tiff": rb"II|MM",
    "Ppm": rb"P[0-6fy]",
    "Avif": rb"....ftyp(avif|avis|mif1|msf1)",
    "Jpeg2K": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  \r\n\x87\n",
}
"""How each format begins, by the name of its Pillow plugin."""

_PLUGIN = re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _SIGNATURES.items()), re.S)
_BAD_DATA = (OSError, SyntaxError, ValueError, EOFError, LookupError, TypeError, RuntimeError, struct.error)
_ORIENTATION = 0x0112


@contextmanager
def rejecting_bad_data() -> Iterator[None]:
    """Turn what Pillow raises on a bad file into a `Reject`. Bugs raise the same, so wrap only Pillow's own calls."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise Reject("too many pixels", str(error)) from None
    except (*_BAD_DATA, OverflowError) as error:
        raise Reject("cut off" if "truncated" in str(error).lower() else "damaged", str(error)) from None


def open_image(data: Bytes) -> ImageFile.ImageFile:
    """The image, with only its header read. Raises `Reject`. The caller checks its size before loading it.

    `Image.open` would refuse a large photograph, unless `Image.MAX_IMAGE_PIXELS` were raised for the whole process.
    """
    if not len(data):
        raise Reject("empty")
    if not (found := _PLUGIN.match(data)):
        formats = ", ".join(_SIGNATURES).upper()
        raise Reject("not an image", f"none of {formats}; it begins {bytes(data[:12])!r}")
    plugin = getattr(import_module(f"PIL.{found.lastgroup}ImagePlugin"), f"{found.lastgroup}ImageFile")
    file = io.BytesIO(data)
    with rejecting_bad_data():
        try:
            image: ImageFile.ImageFile = plugin(file)
        except SyntaxError as error:
            raise Reject("not an image", f"{error}; it begins {bytes(data[:12])!r}") from None
    return image


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. It is 1 if the tags can't be read."""
    try:
        value = image.getexif().get(_ORIENTATION)
    except _BAD_DATA:
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1
