import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import noise

from prep.train.copying import pack_planes, to_planes


@given(st.integers(1, 300), st.lists(st.integers(0, 500), min_size=1, max_size=5))
def test_planes_are_numpys_transpose_at_any_size_and_alignment(count, starts):
    source = noise(500 + 3 * count, seed=count)
    images = np.stack([source[start : start + 3 * count] for start in starts])
    guarded = np.full((len(starts) + 2, 3, count), 7, np.uint8)
    pack_planes(source.ctypes.data + np.array(starts), guarded[1:-1])
    assert np.array_equal(guarded[1:-1], images.reshape(-1, count, 3).swapaxes(1, 2))
    assert (guarded[[0, -1]] == 7).all()
    to_planes(images[0], guarded[0])
    assert np.array_equal(guarded[0], guarded[1])
