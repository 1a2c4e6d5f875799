import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from test_points import npy

from prep import Reject
from prep.sources.formats.npy import read_npy

numbers = (
    arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes()
)


@given(arrays.arrays(numbers, arrays.array_shapes(min_dims=0, min_side=0)), st.sampled_from("CF"))
def test_what_numpy_saves_reads_back(array, order):
    data = npy(np.asarray(array, order=order))
    found = read_npy(memoryview(data))
    assert np.array_equal(found, array, equal_nan=True) and found.dtype.name == array.dtype.name


@given(st.integers(0, 150), st.integers(0, 255), st.integers(0, 200))
def test_damage_gives_an_array_none_or_a_reject(at, value, end):
    data = bytearray(npy(np.arange(6, dtype=np.int32)))
    data[at] = value
    with contextlib.suppress(Reject):
        found = read_npy(bytes(data[:end]))
        assert found is None or found.nbytes <= end


def test_threads_can_read_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert [len(a) for a in pool.map(read_npy, (npy(np.zeros(n)) for n in range(2000)))] == list(range(2000))


def test_a_header_from_python_2_reads():
    assert read_npy(npy(np.arange(3)).replace(b"(3,), } ", b"(3L,), }")).tolist() == [0, 1, 2]


def test_objects_are_never_loaded():
    assert read_npy(npy(np.array([{}], object))) is None
