import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from prep.ops.normalise import normalise_as_halves


@given(st.sampled_from([1, 3]), st.integers(0, 2**32))
def test_halves_are_the_float32_values_rounded(channels, seed):
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 256, (*random.integers(1, 40, 2), channels), np.uint8)
    mean, std = random.random(channels), random.random(channels) + 0.01
    expected = (pixels - np.float32(255 * mean)) / np.float32(255 * std)
    made = normalise_as_halves(pixels, tuple(mean), tuple(std))
    np.testing.assert_array_equal(made, expected.transpose(2, 0, 1).astype(np.float16), strict=True)
    assert made.flags.c_contiguous
