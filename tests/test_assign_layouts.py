"""assign over ranks, strides, broadcasting and row-major pairing."""

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import check_assign, joined
from guarded import ROW_MAJOR, TRANSPOSED, Layout, blank, holding, random_layout
from oracle import DTYPES, TYPES
from samples import ONE_OF_EACH_WIDTH, draw_cast


def random_types(rng):
    source, target = rng.choice(TYPES, 2).tolist()
    return (source, source if rng.random() < 0.4 else target)


def random_shape(rng, rank):
    longest = {1: 700, 2: 90, 3: 24}.get(rank, 10)
    return tuple(rng.integers(5, longest, rank).tolist())


@pytest.mark.parametrize("draw", range(36))
def test_random_layouts(backend, rng, draw):
    rank = 1 + draw % 4
    types, layouts = random_types(rng), (random_layout(rng, rank), random_layout(rng, rank))
    for _ in range(5):
        check_assign(rng, types, random_shape(rng, rank), *layouts)


@pytest.mark.parametrize("rank", range(33))
def test_every_rank(backend, rng, rank):
    shape = np.ones(rank, int)
    long_axes = rng.permutation(rank)[:7]
    shape[long_axes] = rng.integers(2, 5, len(long_axes))
    source = Layout(order=tuple(rng.permutation(rank).tolist()))
    check_assign(rng, ("i16", "f32"), tuple(shape.tolist()), source)


def test_sixteen_dimensions_that_do_not_merge(backend, rng):
    check_assign(rng, ("u8", "i32"), (2,) * 16, Layout(order=tuple(range(15, -1, -1))))


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (2, 0, 4), (1,) * 31 + (0,)], ids=joined)
def test_empty_tensors(backend, rng, shape):
    check_assign(rng, ("f32", "i8"), shape)
    check_assign(rng, ("f32", "i8"), shape, source_shape=())
    check_assign(rng, ("f32", "i8"), shape, source_shape=(0, 7, 0))


@pytest.mark.parametrize(
    "name", ["u8", "f16", pytest.param("f32", marks=pytest.mark.essential), "i64"]
)
def test_reversed_rows(backend, rng, name):
    for length in [*range(5, 70), 257]:
        check_assign(rng, (name, name), (6, length), Layout(steps=(1, -1)))


@pytest.mark.parametrize("name", ONE_OF_EACH_WIDTH)
def test_padded_rows_at_every_alignment(backend, rng, name):
    for shift in range(66):
        source, target = Layout(padding=24, shift=shift % 5), Layout(padding=8, shift=shift)
        check_assign(rng, (name, name), (5, 130 + shift), source, target)


@pytest.mark.parametrize("kept", ["", "0", "1", "10", "01", "010", "101", "001", "100", "0110"])
def test_broadcasting(backend, rng, kept):
    """A 0 in `kept` is an axis that the source lacks, by extent 1 and then by stride 0."""
    types = random_types(rng)
    for _ in range(4):
        shape = random_shape(rng, max(len(kept), 1))
        narrow = tuple(shape[axis] if mark == "1" else 1 for axis, mark in enumerate(kept))
        check_assign(rng, types, shape, source_shape=narrow)
        values, expected = draw_cast(rng, *types, narrow)
        target = blank(rng, shape, DTYPES[types[1]])
        ow.assign(target.array, np.broadcast_to(holding(rng, values).array, shape))
        target.assert_holds(np.broadcast_to(expected, shape))


@pytest.mark.parametrize(
    ("source_shape", "shape"),
    [
        ((6, 4), (2, 12)),
        ((12, 35), (6, 2, 7, 5)),
        ((40, 18), (720,)),
        ((1, 77), (7, 11)),
        ((5, 7), (7, 5)),
        ((37, 101), (101, 37)),
        ((6, 35), (10, 21)),
        ((4, 9, 25), (15, 6, 10)),
        ((331, 257), (257, 331)),
    ],
    ids=joined,
)
def test_equal_counts_pair_in_row_major_order(backend, rng, source_shape, shape):
    types = random_types(rng)
    column_major = Layout(order=tuple(reversed(range(len(source_shape)))))
    check_assign(rng, types, shape, column_major, source_shape=source_shape)
    layouts = random_layout(rng, len(source_shape)), random_layout(rng, len(shape))
    check_assign(rng, types, shape, *layouts, source_shape=source_shape)


@pytest.mark.parametrize(
    ("shape", "source", "source_shape"),
    [
        pytest.param((300_007,), ROW_MAJOR, None, id="contiguous"),
        pytest.param((100_003,), Layout(steps=(-2,)), None, id="strided"),
        pytest.param((3, 100_003), Layout(padding=8), None, id="few_rows"),
        pytest.param((30_011, 7), Layout(padding=8), None, id="short_rows"),
        pytest.param((523, 419), ROW_MAJOR, (419,), id="broadcast"),
        pytest.param((523, 419), TRANSPOSED, None, id="transposed"),
        pytest.param((523, 419), TRANSPOSED, (419, 523), id="paired"),
    ],
)
def test_any_thread_count(backend, rng, shape, source, source_shape):
    for _ in each_thread_count():
        check_assign(rng, ("i16", "f32"), shape, source, source_shape=source_shape)
