"""The arrays that assign takes, and those that it refuses."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import opweld as ow
from checks import check_assign
from guarded import Layout
from oracle import assert_same


@pytest.mark.essential
def test_row_major_pairing(backend):
    target = np.zeros((2, 3), np.int64)
    assert ow.assign(target, np.arange(6)) is target
    assert target.tolist() == [[0, 1, 2], [3, 4, 5]]
    ow.assign(target, np.arange(6).reshape(2, 3).T)
    assert target.tolist() == [[0, 3, 1], [4, 2, 5]]


@pytest.mark.essential
def test_one_byte_off_alignment(backend, rng):
    check_assign(rng, ("f64", "f64"), (9, 37), source=Layout(shift=1))
    check_assign(rng, ("f64", "f64"), (9, 37), target=Layout(shift=1))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("make_view", "reason"),
    [
        pytest.param(lambda a: as_strided(a, (2, 3), (0, 8)), "stride", id="zero_stride"),
        pytest.param(lambda a: as_strided(a, (2, 3), (8, 8)), "stride", id="rows_overlap"),
        pytest.param(lambda a: read_only(a.reshape(2, 3)), "read-only", id="read_only"),
    ],
)
@pytest.mark.essential
def test_a_view_that_serves_only_as_a_source(backend, make_view, reason):
    memory = np.arange(6.0)
    view = make_view(memory)
    with pytest.raises(ow.Error, match=reason):
        ow.assign(view, np.full((2, 3), 9.0))
    assert memory.tolist() == list(range(6))
    assert_same(ow.assign(np.zeros((2, 3)), view), view)


@pytest.mark.parametrize("shape", [(1, 3), (0, 3)])
@pytest.mark.essential
def test_zero_strides_that_repeat_nothing(backend, shape):
    target = np.zeros(3)[None] if shape[0] else np.zeros(shape)
    ow.assign(target, np.arange(3.0))
    assert_same(target, np.broadcast_to(np.arange(3.0), shape))


@pytest.mark.essential
def test_a_field_of_a_record_array(backend):
    records = np.ones(50, [("before", "u1"), ("value", "f4"), ("after", "u2")])
    ow.assign(records["value"], np.arange(50, dtype=np.float32))
    assert records.tolist() == [(1, value, 1) for value in range(50)]
    assert ow.assign(np.zeros(50, np.float32), records["value"]).tolist() == list(range(50))


def test_big_endian_arrays_are_refused():
    native, swapped = np.zeros(3, "<f4"), np.ones(3, ">f4")
    for arguments in [(native, swapped), (swapped, native)]:
        with pytest.raises(ow.Error, match="big-endian"):
            ow.assign(*arguments)
    assert (native.tolist(), swapped.tolist()) == ([0] * 3, [1] * 3)


def test_shapes_that_do_not_fit_are_both_named(backend):
    target = np.zeros((2, 3), np.float32)
    with pytest.raises(ow.Error, match=r"cannot fit i16\[4, 2\] into f32\[2, 3\]"):
        ow.assign(target, np.ones((4, 2), np.int16))
    assert not target.any()


def test_rank_33_is_refused():
    with pytest.raises(ow.Error, match="33"):
        ow.assign(np.zeros((1,) * 33), np.ones(1))
