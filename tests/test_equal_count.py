"""equal_count over types, broadcasting and layouts."""

import itertools

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import joined
from guarded import ROW_MAJOR, TRANSPOSED, blank, holding, random_layout
from oracle import DTYPES, INTEGERS, TYPES, assert_same, cast, numbers_of
from samples import draw, draw_cast, small_numbers


def check_count(rng, x, y, layouts=(ROW_MAJOR, ROW_MAJOR)):
    exact = [np.array(numbers_of(side), object).reshape(side.shape) for side in (x, y)]
    with np.errstate(invalid="ignore"):
        expected = np.count_nonzero(exact[0] == exact[1])
    result = blank(rng, (1,), DTYPES["i32"])
    sides = holding(rng, x, layouts[0]).array, holding(rng, y, layouts[1]).array
    ow.equal_count(*sides, out=result.array)
    result.assert_holds(np.array([expected], np.int32))


def draw_lookalikes(rng, types, shape):
    """Most of y is x after a cast, which an inexact comparison takes for equal."""
    x, y = draw_cast(rng, *types, shape)
    others = rng.random(shape) < 0.3
    y[others] = draw(rng, types[1], shape)[others]
    return x, y


def check_lengths(rng, types):
    for length in (5, 15, 16, 17, 31, 33, 63, 64, 65, 129, 257, 5003):
        check_count(rng, *draw_lookalikes(rng, types, (length,)))


@pytest.mark.parametrize("name", TYPES)
def test_every_type(backend, rng, name):
    check_lengths(rng, (name, name))


@pytest.mark.backends(1, full=2)
@pytest.mark.parametrize("types", list(itertools.combinations([*INTEGERS, "bool"], 2)), ids=joined)
def test_mixed_integers_compare_exactly(backend, rng, types):
    check_lengths(rng, tuple(rng.permutation(types).tolist()))


@pytest.mark.parametrize(
    "shapes",
    [
        ((), ()),
        ((37,), ()),
        ((9, 37), (37,)),
        ((9, 1), (1, 37)),
        ((5, 1, 7), (6, 1)),
        ((0, 3), (3,)),
    ],
    ids=str,
)
def test_broadcasting(backend, rng, shapes):
    types = rng.choice(INTEGERS, 2).tolist()
    check_count(
        rng, small_numbers(rng, types[0], shapes[0]), small_numbers(rng, types[1], shapes[1])
    )


@pytest.mark.parametrize("draw_number", range(9))
def test_random_layouts(backend, rng, draw_number):
    rank = 1 + draw_number % 3
    name, layouts = str(rng.choice(TYPES)), (random_layout(rng, rank), random_layout(rng, rank))
    for _ in range(4):
        shape = tuple(rng.integers(5, 40, rank).tolist())
        check_count(rng, *draw_lookalikes(rng, (name, name), shape), layouts)


def test_rank_32(backend, rng):
    check_count(rng, *draw_lookalikes(rng, ("i32", "i32"), (1, 1, 2, 1) * 8))


@pytest.mark.parametrize("layout", [ROW_MAJOR, TRANSPOSED], ids=["rows", "transposed"])
@pytest.mark.parametrize("name", ["u8", "f32"])
def test_any_thread_count(backend, rng, name, layout):
    sides = draw_lookalikes(rng, (name, name), (523, 419))
    for _ in each_thread_count():
        check_count(rng, *sides, (ROW_MAJOR, layout))


@pytest.mark.parametrize("name", ["i8", "i16"])
@pytest.mark.essential
def test_narrow_lanes_do_not_overflow(backend, name):
    ow.set_num_threads(1)
    for length in (320, 256 * 64 + 1, 65536 * 32 + 1):
        ones = np.ones(length, DTYPES[name])
        assert_same(ow.equal_count(ones, ones.copy()), np.array([length], np.int32))


def test_nan_equals_nothing_and_zeros_are_equal(backend):
    x, y = np.array([np.nan, 0.0, np.inf]), np.array([np.nan, -0.0, np.inf])
    for name in ("f16", "f32"):
        assert ow.equal_count(cast(x, name), cast(y, name)).tolist() == [2]


@pytest.mark.essential
def test_integers_that_are_one_float_differ(backend):
    x, y = np.array([16777216], np.int32), np.array([16777217], np.int32)
    assert ow.equal_count(x, y).tolist() == [0]


@pytest.mark.essential
def test_a_count_beyond_32_bits(backend):
    if not backend.is_compiled:
        pytest.skip("the evaluator takes too long")
    ones = np.broadcast_to(np.ones(1, np.int8), (2**32 + 5,))
    assert_same(ow.equal_count(ones, ones, dtype="i64"), np.array([4294967301]))
    with pytest.raises(ow.Error, match=r"ask for dtype i64.*4294967301"):
        ow.equal_count(ones, ones)


def test_the_count_may_just_fit(backend):
    ones = np.ones(128, np.int8)
    assert_same(ow.equal_count(ones[1:], ones[1:], dtype="i8"), np.array([127], np.int8))
    with pytest.raises(ow.Error, match="may not fit"):
        ow.equal_count(ones, ones, dtype="i8")


@pytest.mark.parametrize(
    ("y", "quoted"),
    [(np.zeros(4, np.int32), r"i32\[3\].*i32\[4\]"), (np.zeros(3, np.float32), "i32 and f32")],
)
def test_refusals_quote_the_value_and_write_nothing(backend, y, quoted):
    result = np.full(1, 7, np.int32)
    with pytest.raises(ow.Error, match=quoted):
        ow.equal_count(np.zeros(3, np.int32), y, out=result)
    assert result.tolist() == [7]
