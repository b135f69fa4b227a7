"""Operands that share memory act as if all inputs were read first."""

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import fitted, operator
from guarded import holding
from oracle import DTYPES, NAMES, assert_same, bits_of, cast
from samples import draw

# Each gives a target and a source within one square f32 matrix.
VIEWS = {
    "same": lambda a: (a, a),
    "right": lambda a: (a[:, 1:], a[:, :-1]),
    "left": lambda a: (a[:, :-1], a[:, 1:]),
    "down": lambda a: (a[1:], a[:-1]),
    "up": lambda a: (a[:-1], a[1:]),
    "transposed": lambda a: (a, a.T),
    "reversed": lambda a: (a, a[::-1, ::-1]),
    "interleaved": lambda a: (a[:, 0:-1:2], a[:, 1::2]),
    "column_over_rows": lambda a: (a, a[:, 2]),
    "paired": lambda a: (a[:, 1:], a[1:]),
    "cast_in_place": lambda a: (a.view(np.int32), a),
    "widened": lambda a: (a, a.view(np.uint8)[:, : len(a)]),
    "narrowed": lambda a: (a.view(np.int16)[:, len(a) :], a),
    "by_one_byte": lambda a: (
        a.ravel().view(np.uint8)[1:-3].view(np.uint32),
        a.ravel()[:-1].view(np.uint32),
    ),
}


def check_overlap(rng, values, make_views):
    expected = values.copy()
    target, source = make_views(expected)
    bits_of(target)[...] = bits_of(fitted(cast(source, NAMES[target.dtype]), target.shape))
    memory = holding(rng, values)
    ow.assign(*make_views(memory.array))
    memory.assert_holds(expected)


@pytest.mark.backends(1, full=2)
@pytest.mark.parametrize("views", VIEWS)
def test_views_of_one_matrix(backend, rng, views):
    for side, _ in zip((67, 301, 302), each_thread_count(), strict=True):
        values = rng.integers(-500, 500, (side, side)).astype(np.float32)
        check_overlap(rng, values, VIEWS[views])


def test_random_slices_of_one_vector(backend, rng):
    def random_slice(length):
        step = int(rng.choice([1, 1, 2, -1]))
        start = int(rng.integers(100 - length * abs(step)))
        return lambda array: array[start : start + length * abs(step)][::step]

    for _ in range(300):
        length = int(rng.integers(5, 49))
        slices = random_slice(length), random_slice(length)
        values = draw(rng, "i16", (100,))
        check_overlap(rng, values, lambda array, slices=slices: [take(array) for take in slices])


@pytest.mark.essential
def test_shifting_the_columns_of_a_small_matrix(backend):
    matrix = np.arange(9).reshape(3, 3)
    ow.assign(matrix[:, 1:], matrix[:, :-1])
    assert matrix.tolist() == [[0, 0, 1], [3, 3, 4], [6, 6, 7]]


@pytest.mark.essential
def test_transposing_a_square_in_place(backend, rng):
    check_overlap(rng, draw(rng, "f32", (67, 67)), VIEWS["transposed"])


def test_one_hot_over_its_own_arguments(backend, rng):
    result = rng.integers(0, 9, (50, 9)).astype(np.int32)
    indices, on_value = result.ravel()[:50], result[-1, -1:]
    on_value[0] = 7
    expected = np.where(indices[:, None] == np.arange(9), 7, 0).astype(np.int32)
    ow.one_hot(indices, 9, on_value=on_value, out=result)
    assert_same(result, expected)


def test_equal_count_into_its_own_argument(backend):
    values = np.full(100_000, 5, DTYPES["i32"])
    ow.equal_count(values, values.copy(), out=values[:1])
    assert values[:2].tolist() == [100_000, 5]


def test_a_result_over_an_input_of_a_formula(backend, rng):
    add = operator("op f(a: f32[N], b: f32[N]) -> (y: f32[N]) { y[i] = a[i] + 2 * b[N - 1 - i] }")
    values = rng.random(1001, np.float32)
    expected = values + 2 * values[::-1]
    add(values, values, out=values)
    assert_same(values, expected)


def test_an_input_that_a_later_statement_reads(backend, rng):
    text = "op f(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] + 1; y[i] = y[i] * x[i] }"
    values = rng.random(101, np.float32)
    expected = (values + 1) * values
    operator(text)(values, out=values)
    assert_same(values, expected)


def test_two_written_operands_may_not_overlap(backend):
    both = operator("op f(a: mut f32[N], b: mut f32[N]) { a[i] = 1; b[i] = 2 }")
    values = np.zeros(12, np.float32)
    with pytest.raises(ow.Error, match="overlap"):
        both(values[:8], values[4:])
    assert not values.any()
    both(values[::2], values[1::2])
    assert values.tolist() == [1, 2] * 6
