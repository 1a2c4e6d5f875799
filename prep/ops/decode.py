"""An image file's bytes to the pixels that a viewer would show.

Ordinary JPEGs go to simplejpeg, which gives Pillow's pixels in less time. All else goes to Pillow.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from prep.errors import Reject, Unusable
from prep.ops.jpeg import Pixels, decode_jpeg, decoding_buffer
from prep.ops.pillow_files import open_image, orientation, rejecting_bad_data
from prep.storage.folder import Bytes

MAX_PIXELS = 210_000_000
"""The largest phone cameras make 200 million."""

MAX_SIDE = 1_000_000
"""Decoding and resizing need memory for each row and each column too."""

LARGE_PIXELS = 32_000_000
"""Four threads can each hold an image of this size in any format."""

MAX_MEMORY = 1_500_000_000
"""For a file and its decoding together. A worker has about 2 GB, of which its shard and its libraries take the rest."""

PIXEL_BYTES = {"JPEG": 7, "PNG": 7, "GIF": 9, "BMP": 7, "PPM": 7, "TIFF": 12, "WEBP": 17, "AVIF": 20, "JPEG2000": 30}
"""The most memory that a pixel takes at once in Pillow, in the format's most costly mode."""

_PLAIN_BYTES = 8
"""The same for a TIFF without compression, which has no strip to unpack."""

DARK = 1 << 14
"""A 16-bit image with no value as high as this likely comes from a sensor with fewer bits."""

_BAND_PIXELS = 1 << 20
_SEGMENT, _FRAME = struct.Struct(">HH").unpack_from, struct.Struct(">BHHB").unpack_from
_ARRAY_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
GREY_SCALING = {"L;2": 85, "L;4": 17}
"""What Pillow multiplies the values of a grey PNG with few bits by."""


class Decoded(NamedTuple):
    pixels: Pixels
    """Upright, which may make it a strided view."""
    form: str
    """The file's format and colour mode, such as "PNG RGBA"."""
    size: tuple[int, int]
    """Width and height of the source."""
    turn: int = 1
    """The EXIF orientation that was applied."""
    faithful: bool = False
    """Whether any JPEG decoder makes these very pixels of the source's bytes."""
    brightest: int | None = None
    """The highest value in a file of 16 bits a channel."""

    @property
    def upright_size(self) -> tuple[int, int]:
        """Height and width of the source as a viewer shows it, even if `pixels` is a draft."""
        return self.size if self.turn > 4 else (self.size[1], self.size[0])


def decode(
    data: Bytes | Pixels,
    channels: int,
    background: int,
    at_least: int = 0,
    on_large: Callable[[], None] = lambda: None,
    bits: int = 16,
) -> Decoded:
    """Raises `Reject`. With `at_least`, a JPEG may come out smaller, but with no side shorter than that.

    `on_large` is called before an image of over `LARGE_PIXELS` is given any memory. `bits` is how many of a 16-bit
    file's are in use.
    """
    if isinstance(data, np.ndarray):
        size, form = (data.shape[1], data.shape[0]), f"array {_ARRAY_MODES[data.shape[2]]}"
        if size[0] * size[1] > LARGE_PIXELS:
            _check_size(*size, PIXEL_BYTES["PPM"], data.nbytes)
            on_large()
        return Decoded(data if data.shape[2] == channels else _flatten(data, channels, background), form, size)
    if header := _jpeg_header(data):
        width, height, components, frame, tagged = header
        if width * height > LARGE_PIXELS:
            _check_size(width, height, _jpeg_pixel_bytes(data, frame, components), len(data))
            on_large()
        if (pixels := _decode_jpeg(data, max(components, channels), width, height, at_least)) is not None:
            faithful = components == channels and pixels.shape[:2] == (height, width)
            if components > channels:
                pixels = _flatten(pixels, channels, background)
            turn = _jpeg_orientation(data) if tagged else 1
            form = "JPEG RGB" if components == 3 else "JPEG L"
            return Decoded(upright(pixels, turn), form, (width, height), turn, faithful and turn == 1)
    with closing(open_image(data)) as image:
        _check_image(image, data)
        if image.width * image.height > LARGE_PIXELS:
            on_large()
        form, depth = (
            f"{image.format} {image.mode}",
            image.tile[0].args if image.format == "PNG" and image.tile else None,
        )
        deep_colour = image.mode[0] not in "IF" and any(";16" in str(tile.args) for tile in image.tile[:1])
        deep_colour &= image.format in ("PNG", "TIFF")
        with rejecting_bad_data():
            image.load()
        if deep_colour and bits < 16:
            raise Unusable("Pillow keeps only the top 8 of its 16 bits, so --bits can't scale it. Convert it to 8.")
        _scale_colour_key(image, depth)
        turn = orientation(image)
        pixels = _flatten(image, channels, background, bits)
        deep = deep_colour or image.mode[0] == "I"
        brightest = int(pixels.max()) * (2**bits - 1) // 255 if deep else None
        if brightest is not None and not deep_colour and brightest < DARK:  # In 8 bits, a few levels round to none.
            brightest = int(np.asarray(image).max())
        return Decoded(upright(pixels, turn), form, image.size, turn, brightest=brightest)


def brightest_values(samples: Iterator[Any]) -> Iterator[int]:
    """The highest value of each image, up to the first that does not have 16 bits."""
    for data in samples:
        if isinstance(data, np.ndarray) or data[:2] == b"\xff\xd8":
            return
        with suppress(Reject):
            if (brightest := decode(data, 1, 0).brightest) is None:
                return
            yield brightest


def shape_of(data: Bytes | Pixels) -> tuple[int, int, int]:
    """Height, width and channels of the upright image, from its header. Any file counts as three. Raises `Reject`."""
    if isinstance(data, np.ndarray):
        return data.shape[0], data.shape[1], data.shape[2]
    with closing(open_image(data)) as image:
        _check_image(image, data)  # Reading the orientation may load it, since a PNG's tags may follow its pixels.
        if image.format == "TIFF" or orientation(image) < 5:  # Pillow gives a TIFF's size already turned.
            return image.height, image.width, 3
        return image.width, image.height, 3


def _jpeg_header(data: Bytes) -> tuple[int, int, int, int, bool] | None:
    """Width, height, components, the frame header's offset, and whether there is EXIF or XMP. Only of 8-bit JPEGs."""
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
                usual = bits == 8 and components in (1, 3, 4)
                return (width, height, components, at, tagged) if usual else None
            if marker < 0xFFC0 or marker == 0xFFDA:
                return None
            tagged |= marker == 0xFFE1
            at += 2 + length
    except struct.error:
        raise Reject("cut off", "the JPEG ends within its header") from None


def _jpeg_pixel_bytes(data: Bytes, frame: int, components: int) -> float:
    """An image is held twice while it is turned. A progressive decoder holds it once, and 2 bytes for each sample."""
    factors = [max(1, (byte >> 4) * (byte & 15)) for byte in data[frame + 11 : frame + 10 + 3 * components : 3]]
    samples = sum(factors) / max(factors, default=1) if data[frame + 1] == 0xC2 else 0
    return max(6, max(components, 3) + 2 * samples)


def _has_end_marker(data: Bytes) -> bool:
    whole = bytes(data)
    return whole.rfind(b"\xff\xd9") > whole.rfind(b"\xff\xda")


def _decode_jpeg(data: Bytes, channels: int, width: int, height: int, at_least: int) -> Pixels | None:
    """None leaves it to Pillow, which converts CMYK and reads past harmless flaws, but would take a cut-off file."""
    factor = at_least and next((f for f in (8, 4, 2) if min(width, height) >= f * at_least), 0)
    into = None if factor or channels == 4 else decoding_buffer(width * height * channels)
    pixels: Pixels | None = None
    try:
        if channels == 4:
            simplejpeg.decode_jpeg(data, "CMYK", min_width=1, min_height=1)
        elif factor:
            colours = "RGB" if channels == 3 else "GRAY"
            pixels = simplejpeg.decode_jpeg(
                data, colours, min_width=-(-width // factor), min_height=-(-height // factor)
            )
        else:
            pixels = decode_jpeg(data, channels, into)
    except ValueError as error:
        if "Insufficient memory" in str(error):  # The machine's fault, not the file's.
            raise MemoryError(str(error)) from None
        if "premature end" in str(error).lower():
            raise Reject("cut off", str(error)) from None
        if "Corrupt JPEG data" in str(error) and "extraneous" not in str(error):
            raise Reject("damaged", str(error)) from None
        if not _has_end_marker(data):
            raise Reject("cut off", "the JPEG has no end marker") from None
    return pixels


def _check_image(image: Image.Image, data: Bytes) -> None:
    plain = image.format == "TIFF" and image.info.get("compression") == "raw"
    _check_size(*image.size, _PLAIN_BYTES if plain else PIXEL_BYTES[str(image.format)], len(data))


def _check_size(width: int, height: int, pixel_bytes: float, file_bytes: int) -> None:
    most = min(MAX_PIXELS, int((MAX_MEMORY - file_bytes) / pixel_bytes))
    if width * height > most:
        raise Reject("too many pixels", f"{width}x{height}, where the limit for such a file is {most:,} pixels")
    if max(width, height) > MAX_SIDE:
        raise Reject("too many pixels", f"{width}x{height}, where the limit for a side is {MAX_SIDE:,}")


def _jpeg_orientation(data: Bytes) -> int:
    with suppress(Reject), closing(open_image(data)) as image:
        return orientation(image)
    return 1


def upright(pixels: NDArray[Any], turn: int) -> NDArray[Any]:
    """A view, with that EXIF orientation applied."""
    if turn == 1:
        return pixels
    if turn > 4:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def upright_boxes(corners: NDArray[np.float64], turn: int, size: tuple[int, int]) -> NDArray[np.float64]:
    """Likewise for x1, y1, x2 and y2. `size` is the upright height and width. Corners may come out swapped."""
    points = corners.reshape(-1, 2)[:, :: -1 if turn > 4 else 1]
    return np.where((turn in (2, 3, 6, 7), turn in (3, 4, 7, 8)), size[::-1] - points, points).reshape(-1, 4)


def _from_array(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _scale_colour_key(image: Image.Image, depth: object) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but leaves its one transparent colour at the file's depth."""
    key = image.info.get("transparency")
    if key is not None and depth == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif key is not None and isinstance(depth, str) and depth in GREY_SCALING and key * GREY_SCALING[depth] < 256:
        image.info["transparency"] = key * GREY_SCALING[depth]


def _flatten(image: Image.Image | Pixels, channels: int, background: int, bits: int = 16) -> Pixels:
    """Opaque 8-bit pixels from an image in any mode. A large one goes in bands, since each step makes a copy."""
    height, width = image.shape[:2] if isinstance(image, np.ndarray) else (image.height, image.width)
    if width * height <= _BAND_PIXELS:
        return _flatten_band(_from_array(image) if isinstance(image, np.ndarray) else image, channels, background, bits)
    pixels, rows = np.empty((height, width, channels), np.uint8), -(-_BAND_PIXELS // width)
    for top in range(0, height, rows):
        bottom = min(top + rows, height)
        band = _from_array(image[top:bottom]) if isinstance(image, np.ndarray) else image.crop((0, top, width, bottom))
        pixels[top:bottom] = _flatten_band(band, channels, background, bits)
    return pixels


def _flatten_band(image: Image.Image, channels: int, background: int, bits: int) -> Pixels:
    if image.mode[0] in "IF":
        values, top = np.asarray(image), 1 if image.mode == "F" else 2**bits - 1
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
        with rejecting_bad_data():  # The palette and the transparent colour are the file's.
            image = image.convert("RGBA")
        image = Image.alpha_composite(behind, image)
    if image.mode == "LAB":
        image = image.convert("RGB")
    mode = "RGB" if channels == 3 else "L"
    return np.array(image if image.mode == mode else image.convert(mode)).reshape(image.height, image.width, channels)
