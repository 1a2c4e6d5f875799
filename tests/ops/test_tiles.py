"""Decoding a part of a JPEG gives Pillow's pixels of that part, and damage never leads outside the file."""

import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import encoded, noise, opened

from prep.ops.jpeg import encode_jpeg, encode_tiled_jpeg
from prep.ops.mask_png import decode_mask, encode_mask
from prep.ops.stored_values import StoredValues
from prep.ops.tiles import decode_regions, jpeg_sizes

FORMS = {
    "tiled": lambda pixels: encode_tiled_jpeg(pixels, 90),
    "4:4:4": lambda pixels: encoded(pixels, "JPEG", subsampling=0, restart_marker_blocks=1),
    "4:2:2": lambda pixels: encoded(pixels, "JPEG", subsampling=1, restart_marker_blocks=1),
    "grey": lambda pixels: encode_tiled_jpeg(np.ascontiguousarray(pixels[..., :1]), 90),
    "no markers": lambda pixels: encode_jpeg(pixels, 90),
    "other markers": lambda pixels: encoded(pixels, "JPEG", restart_marker_blocks=3),
    "progressive": lambda pixels: encoded(pixels, "JPEG", progressive=True, restart_marker_blocks=1),
}


def part_of(files, size, channels, region):
    regions = np.array([region])
    (pixels,) = decode_regions(files, np.array([size]), channels, regions)
    return pixels, regions[0].tolist()


@settings(max_examples=400)
@given(st.sampled_from(list(FORMS)), st.integers(1, 90), st.integers(1, 90), st.data())
def test_a_region_has_pillows_pixels(form, height, width, data):
    file = FORMS[form](noise(height, width, 3))
    top, left = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    bottom, right = data.draw(st.integers(top + 1, height)), data.draw(st.integers(left + 1, width))
    whole = np.atleast_3d(opened(file))
    pixels, (y, x, *_) = part_of(
        StoredValues.joined([file]), (height, width), whole.shape[2], (top, left, bottom, right)
    )
    assert np.array_equal(pixels[top - y : bottom - y, left - x : right - x], whole[top:bottom, left:right])


@pytest.mark.parametrize(("form", "decoded"), [("tiled", [96, 32, 144, 64]), ("no markers", [0, 0, 200, 300])])
def test_only_the_blocks_under_a_crop_are_decoded(form, decoded):
    files = StoredValues.joined([FORMS[form](noise(200, 300, 3))])
    assert part_of(files, (200, 300), 3, (100, 40, 130, 60))[1] == decoded


def test_markers_change_no_pixel():
    pixels = noise(50, 70, 3)
    assert np.array_equal(opened(encode_tiled_jpeg(pixels, 90)), opened(encoded(pixels, "JPEG", quality=90)))


@pytest.fixture(scope="module")
def guarded():
    """Puts bytes against a page that can't be read, so that reading past either end kills the process."""
    page, memory = mmap.PAGESIZE, np.frombuffer(mmap.mmap(-1, 6 * mmap.PAGESIZE), np.uint8)
    for start in (0, 5 * page):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0)

    def put(data, at_the_end):
        start = 5 * page - len(data) if at_the_end else page
        memory[start : start + len(data)] = np.frombuffer(data, np.uint8)
        return StoredValues(np.array([start]), np.array([len(data)]), memory)

    return put


def damaged(file, random):
    data = bytearray(file)
    for _ in range(random.integers(1, 4)):
        at, kind = random.integers(max(1, min(len(data), random.choice([640, len(data)])))), random.integers(5)
        some = bytes([0xFF, random.choice([0, 0xC0, 0xD3, 0xD9, 0xDA, 0xDD, 0xFF])]) if kind % 2 else random.bytes(1)
        data[at : (at + len(some), at, len(data), at + 40)[max(0, kind - 1)]] = some
    return bytes(data)


def test_damage_raises_or_decodes_and_stays_inside_the_file(guarded):
    random, file, refused = np.random.default_rng(0), FORMS["tiled"](noise(70, 90, 3)), 0
    for turn in range(20_000):
        files = guarded(damaged(file, random), turn % 2)
        jpeg_sizes(files)
        try:
            pixels, (top, left, bottom, right) = part_of(files, (70, 90), 3, (20, 20, random.integers(21, 71), 60))
        except ValueError:
            refused += 1
        else:
            assert pixels.shape == (bottom - top, right - left, 3)
    assert 10_000 < refused < 20_000


def test_a_cut_off_file_raises_even_where_the_crop_is_whole(guarded):
    file = FORMS["tiled"](noise(70, 90, 3))
    for length in range(0, len(file) - 2, 7):
        with pytest.raises(ValueError):
            part_of(guarded(file[:length], True), (70, 90), 3, (0, 0, 4, 4))


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 255, 65535]))
def test_a_stored_mask_is_a_png_that_pillow_reads(height, width, most):
    ids = np.random.default_rng(most).integers(0, most + 1, (height, width)).astype(np.uint16)
    file = encode_mask(ids)
    assert np.array_equal(opened(file), ids)
    assert np.array_equal(decode_mask(file), ids)
    assert np.array_equal(decode_mask(file, 3), ids[:3])


def test_a_damaged_mask_raises_value_error_or_decodes():
    random, file, refused = np.random.default_rng(0), encode_mask(noise(30, 40) // 64), 0
    for _ in range(3000):
        try:
            decode_mask(damaged(file, random))
        except ValueError:
            refused += 1
    assert refused > 1000
