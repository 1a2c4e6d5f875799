import contextlib
import struct
from unittest import mock

import numpy as np
import png
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import encoded, noise, opened, python

from prep import Reject
from prep.ops.decode import decode
from prep.ops.fit import packed


def seen(data, channels=3, background=255):
    return decode(data, channels, background).pixels


def reason(data):
    with pytest.raises(Reject) as caught:
        seen(data)
    return caught.value.reason


@given(
    st.integers(1, 70), st.integers(1, 70), st.sampled_from(["RGB", "L", "CMYK"]), st.integers(0, 2), st.booleans(),
    st.integers(5, 100), st.sampled_from([1, 3]),
)  # fmt: skip
@settings(max_examples=300)
def test_jpegs_decode_as_in_pillow(height, width, mode, subsampling, progressive, quality, channels):
    image = Image.fromarray(noise(height, width, 3)).convert(mode)
    data = encoded(image, "JPEG", subsampling=subsampling, progressive=progressive, quality=quality)
    expected = np.asarray(opened(data).convert("RGB" if channels == 3 else "L"))
    assert np.array_equal(seen(data, channels), expected.reshape(height, width, channels))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(noise(70, 90, 3), format, exif=exif)
    assert np.array_equal(packed(seen(data)), ImageOps.exif_transpose(opened(data)).convert("RGB"))


@pytest.mark.parametrize(
    "exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0MM\0*\0\0\0\x08\xff\xff"]
)
def test_bad_exif_is_ignored(exif):
    pixels = noise(20, 30, 3)
    assert np.array_equal(seen(encoded(pixels, "JPEG", exif=exif)), seen(encoded(pixels, "JPEG")))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_a_16_bit_ramp_stays_a_ramp(format):
    ramp = (np.arange(256, dtype=np.uint16) * 257)[None]
    assert seen(encoded(ramp, format))[0, :, 1].tolist() == list(range(256))


def test_floats_are_shown_from_0_to_1_and_others_are_not_guessed_at():
    assert seen(encoded(np.array([[0, 0.2, 1]], np.float32), "TIFF"))[0, :, 0].tolist() == [0, 51, 255]
    assert reason(encoded(np.array([[0, 3000]], np.float32), "TIFF")) == "unknown range"


def test_red_is_red_in_cmyk():
    data = encoded(Image.new("RGB", (16, 16), (255, 0, 0)).convert("CMYK"), "JPEG", quality=100)
    assert np.abs(seen(data).astype(int) - (255, 0, 0)).max() <= 2


def test_colours_under_alpha_never_show():
    first, second = noise(9, 9, 4, seed=1), noise(9, 9, 4, seed=2)
    first[:4, :, 3] = second[:4, :, 3] = 0
    second[4:] = first[4:]
    assert np.array_equal(seen(encoded(first), background=7), seen(encoded(second), background=7))
    assert (seen(encoded(first), background=7)[:4] == 7).all()


def test_an_animation_gives_its_first_frame():
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue")]
    assert (seen(encoded(frames[0], "GIF", save_all=True, append_images=frames[1:])) == (255, 0, 0)).all()


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_cut_off_jpeg_is_rejected_and_trailing_bytes_are_not(mode, progressive):
    data = encoded(Image.fromarray(noise(64, 64, 3)).convert(mode), "JPEG", progressive=progressive)
    assert {reason(data[:end]) for end in range(4, len(data) - 2, 41)} == {"cut off"}
    assert reason(data[: len(data) - 200] + b"\xff\xd9") == "cut off"
    assert np.array_equal(seen(data + b"trailing"), seen(data))


def test_rejects_say_why():
    assert reason(b"") == "empty"
    assert reason(b"<html>404</html>") == "not an image"
    assert reason(encoded(noise(64, 64, 3))[:5000]) == "cut off"


def test_too_many_pixels_are_refused_from_the_header():
    data = bytearray(encoded(noise(8, 8, 3), "JPEG"))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60000, 60000)
    assert reason(bytes(data)) == "too many pixels"
    assert reason(b"P6 25000 25000 255 ") == reason(b"P6 95000 95000 255 ") == "too many pixels"


@pytest.mark.parametrize("name", ["_flatten", "upright", "_scale_colour_key", "_check_size", "orientation"])
@pytest.mark.parametrize("bug", [KeyError, TypeError, ValueError])
def test_a_bug_in_decoding_is_not_a_reject(name, bug):
    with mock.patch(f"prep.ops.decode.{name}", side_effect=bug), pytest.raises(bug):
        seen(encoded(noise(8, 8, 3)))
    if name in ("_flatten", "upright"):
        with mock.patch(f"prep.ops.decode.{name}", side_effect=[bug, None]), pytest.raises(bug):
            seen(encoded(noise(8, 8, 3), "JPEG"), channels=1)


def test_pillows_own_limit_and_warning_are_left_alone():
    code = """
import warnings
from PIL import Image
before = Image.MAX_IMAGE_PIXELS
import prep.kernels.image_rows
assert Image.MAX_IMAGE_PIXELS == before
assert not any(entry[2] is Image.DecompressionBombWarning for entry in warnings.filters)
"""
    python("-c", code)


@pytest.mark.parametrize("format", ["JPEG2000", "AVIF", "WEBP", "BMP", "GIF", "TIFF", "PPM"])
def test_each_format_decodes_as_in_pillow(format):
    data = encoded(noise(20, 30, 3), format)
    assert np.array_equal(seen(data), opened(data).convert("RGB"))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"])
@pytest.mark.parametrize("channels", [1, 3])
def test_bands_give_the_pixels_of_the_whole(mode, channels, monkeypatch):
    image = Image.fromarray(noise(23, 9, 4)).convert("L" if mode == "I;16" else "RGBA").convert(mode)
    data = encoded(image, **({"transparency": 3} if mode in ("L", "P", "I;16") else {}))
    whole = seen(data, channels)
    monkeypatch.setattr("prep.ops.decode._BAND_PIXELS", 40)
    assert np.array_equal(seen(data, channels), whole)


def test_draft_shrinks_a_jpeg_but_never_below_what_is_needed():
    data = encoded(noise(400, 640, 3), "JPEG")
    assert [decode(data, 3, 0, side).pixels.shape[:2] for side in (50, 51, 201)] == [(50, 80), (100, 160), (400, 640)]


@settings(max_examples=400)
@given(
    st.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "BMP", "PPM"]),
    st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_damage_gives_pixels_or_a_reject(format, edits):
    data = bytearray(encoded(noise(12, 12, 3), format))
    for at, value in edits:
        data[at % len(data)] = value
    with contextlib.suppress(Reject):
        pixels = seen(bytes(data))
        assert pixels.dtype == np.uint8 and pixels.shape[2] == 3


def test_real_pngs_match_another_decoder(real):
    for path in sorted((real / "odd-images").glob("*.png")):
        width, height, lines, facts = png.Reader(bytes=path.read_bytes()).asRGBA()
        values = np.array([list(line) for line in lines]).reshape(height, width, 4) / (2 ** facts["bitdepth"] - 1)
        expected = 255 * values[..., :3] * values[..., 3:] + 100 * (1 - values[..., 3:])
        assert np.abs(seen(path.read_bytes(), background=100) - expected).max() < 2.5, path.name


def test_other_real_files_match_pillow(real):
    for path in [*(real / "odd-images").iterdir(), *(real / "photos").iterdir()]:
        image = ImageOps.exif_transpose(Image.open(path))
        if image.mode == "I;16":
            image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        if path.suffix != ".png":
            white = Image.new("RGBA", image.size, "white")
            expected = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
            assert np.array_equal(seen(path.read_bytes()), expected), path.name
