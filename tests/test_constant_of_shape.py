"""constant_of_shape over types, shapes and layouts."""

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from guarded import ROW_MAJOR, Layout, blank, holding, random_layout
from oracle import DTYPES, TYPES, assert_same
from samples import draw_cast


def check_fill(rng, name, shape, layout=ROW_MAJOR):
    value, expected = draw_cast(rng, name, name, ())
    result = blank(rng, shape, DTYPES[name], layout)
    ow.constant_of_shape(list(shape), holding(rng, value).array, out=result.array)
    result.assert_holds(np.broadcast_to(expected, shape))


@pytest.mark.parametrize("name", TYPES)
def test_every_type_length_and_alignment(backend, rng, name):
    for length in [*range(5, 140), 1031]:
        check_fill(rng, name, (length,), Layout(shift=int(rng.choice([0, length % 67]))))
    for _ in each_thread_count():
        check_fill(rng, name, (300_007,))


def test_every_rank(backend, rng):
    for rank in range(33):
        check_fill(rng, "i16", tuple(5 if axis % 8 == 0 else 1 for axis in range(rank)))


@pytest.mark.parametrize("draw", range(8))
def test_random_layouts(backend, rng, draw):
    rank = 1 + draw % 4
    name, layout = str(rng.choice(TYPES)), random_layout(rng, rank)
    for _ in range(4):
        check_fill(rng, name, tuple(rng.integers(5, 20, rank).tolist()), layout)


@pytest.mark.parametrize("shape", [[], [2, 3], [2, 0, 3]], ids=str)
def test_the_shape_is_a_list_or_a_tensor(backend, shape):
    for given in (shape, np.array(shape, np.int64), np.array(shape[::-1], np.uint8)[::-1]):
        assert_same(ow.constant_of_shape(given), np.zeros(shape, np.float32))


def test_numbers_keep_all_their_bits(backend):
    for name, value in [("i64", -(2**63)), ("u64", 2**64 - 1), ("f64", 0.1), ("f32", -0.0)]:
        assert_same(ow.constant_of_shape([9], value, dtype=name), np.full(9, value, DTYPES[name]))


@pytest.mark.parametrize(
    ("shape", "quoted"),
    [
        ([0, -1], "-1"),
        ([2**62, 4], str(2**62)),
        ([2**55], str(2**55)),
        ([1] * 33, "33"),
        (np.ones((2, 2), np.int64), r"\[2, 2\]"),
        (np.ones(2, np.float32), "f32"),
    ],
    ids=["negative", "overflowing", "beyond_memory", "rank", "matrix", "floats"],
)
def test_bad_shapes_are_quoted(backend, shape, quoted):
    with pytest.raises(ow.Error, match=quoted):
        ow.constant_of_shape(shape)


def test_an_empty_value_is_refused():
    with pytest.raises(ow.Error, match=r"f32\[0\]"):
        ow.constant_of_shape([2], np.zeros(0, np.float32))
