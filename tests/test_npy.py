import ast
import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from test_points import npy

from prep import Reject
from prep.sources.npy import read_npy

numbers = (
    arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes()
)


@given(arrays.arrays(numbers, arrays.array_shapes(min_dims=0, min_side=0)), st.sampled_from("CF"))
def test_what_numpy_saves_reads_back_without_the_parser_that_threads_break(array, order):
    data = npy(np.asarray(array, order=order))
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(ast, "literal_eval")
        found = read_npy(memoryview(data))
    assert np.array_equal(found, array, equal_nan=True) and found.dtype.name == array.dtype.name


@given(st.integers(0, 150), st.integers(0, 255), st.integers(0, 200))
def test_damage_gives_an_array_none_or_a_reject(at, value, end):
    data = bytearray(npy(np.arange(6, dtype=np.int32)))
    data[at] = value
    with contextlib.suppress(Reject):
        found = read_npy(bytes(data[:end]))
        assert found is None or found.nbytes <= end


def test_objects_are_never_loaded():
    assert read_npy(npy(np.array([{}], object))) is None
