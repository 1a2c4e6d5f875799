"""The compiled crop, flip and normalise, against NumPy's slicing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import noise

from prep.ops.geometry import Geometry
from prep.ops.normalise import shift_and_scale
from prep.ops.render import render


@given(st.data(), st.sampled_from([1, 3]), st.booleans(), st.booleans(), st.booleans())
def test_any_box_of_any_image_at_any_alignment(data, channels, interleaved, planar, normalised):
    height, width = data.draw(st.integers(1, 12)), data.draw(st.integers(1, 70))
    rows, columns = (data.draw(st.just(side) | st.integers(1, side)) for side in (height, width))
    box = st.tuples(st.integers(-1, 99), st.integers(0, height - rows), st.integers(0, width - columns), st.booleans())
    boxes = data.draw(st.lists(box, min_size=1, max_size=5))
    starts, tops, lefts, mirrored = map(np.array, zip(*boxes, strict=True))
    size, numbers = channels * height * width, shift_and_scale((0.1, 0.5, 0.7)[:channels], (0.2, 0.3, 0.9)[:channels])
    source, guarded = noise(100 + size, seed=width), []

    def allocate(count):
        guarded.append(np.full(count + 128, 7, np.uint8))
        return guarded[0][64:-64]

    def expected(start, top, left, flip):
        image = source[max(start, 0) :][:size]
        image = image.reshape(height, width, -1).transpose(2, 0, 1) if interleaved else image.reshape(-1, height, width)
        image = image[:, top : top + rows, left : left + columns][..., :: -1 if flip else 1]
        image = ((image - numbers[0]) / numbers[1] if normalised else image) * (start >= 0)
        return image.transpose(1, 2, 0) if interleaved and not planar else image

    addresses = np.where(starts < 0, 0, source.ctypes.data + starts)
    geometry = Geometry.windows(np.array([(height, width)]), np.stack([tops, lefts], 1), (rows, columns))
    form = (channels, height, width), source.dtype, interleaved
    made = render(addresses, *form, geometry.mirroring(mirrored), planar, numbers if normalised else None, allocate)
    np.testing.assert_array_equal(made, np.stack([expected(*own) for own in boxes]), strict=True)
    assert (guarded[0][:64] == 7).all() and (guarded[0][-64:] == 7).all()
