import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import noise

from prep.ops import fit as fitting
from prep.ops.placement import place

sides = st.integers(1, 40) | st.integers(16, 200)
filters = st.sampled_from(["bicubic", "bilinear", "lanczos"]) | st.sampled_from(["nearest", "box", "hamming"])


def fit(pixels, width, height, how, filter, border):
    return fitting.fit(pixels, place(pixels.shape[:2], (height, width), how), filter, border)


def pillow(pixels):
    return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])


@settings(max_examples=600)
@given(sides, sides, sides, sides, st.sampled_from([1, 3]), filters, st.sampled_from(["stretch", "cover", "pad"]))
def test_pixels_are_pillows_at_any_size(rows, columns, height, width, channels, filter, how):
    pixels = noise(rows, columns, channels, seed=rows)
    image, size, method = pillow(pixels), (width, height), Image.Resampling[filter.upper()]
    ours = fit(pixels, width, height, how, filter, 0)
    assert ours.shape == (height, width, channels) and ours.flags.c_contiguous
    if how == "pad" and min(round(columns / rows * height), round(rows / columns * width)) == 0:
        return  # Pillow refuses a side that rounds to nothing.
    expected = {"stretch": Image.Image.resize, "cover": ImageOps.fit, "pad": ImageOps.pad}[how](image, size, method)
    assert np.array_equal(ours, np.asarray(expected).reshape(ours.shape))


@pytest.mark.parametrize("filter", ["bicubic", "lanczos"])
@pytest.mark.parametrize("shape", [(1500, 2000), (4000, 17), (17, 4000), (112, 112)])
def test_overshoot_and_long_sums_are_pillows_too(shape, filter):
    pixels = (noise(*shape, 3) > 127).astype(np.uint8) * 255
    expected = pillow(pixels).resize((96, 112), Image.Resampling[filter.upper()])
    assert np.array_equal(fit(pixels, 96, 112, "stretch", filter, 0), expected)


def test_crop_keeps_the_centre_and_borders_what_is_too_small():
    pixels = noise(112, 112, 3)
    assert np.array_equal(fit(pixels, 96, 112, "crop", "bicubic", 0), pixels[:, 8:104])
    expected = np.pad(pixels[:, 8:104], ((4, 4), (0, 0), (0, 0)), constant_values=9)
    assert np.array_equal(fit(pixels, 96, 120, "crop", "bicubic", 9), expected)
