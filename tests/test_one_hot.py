"""one_hot over axes, depths, types and layouts."""

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import joined
from guarded import ROW_MAJOR, blank, holding, random_layout
from oracle import DTYPES, INTEGERS, TYPES, array_of, assert_same, bits_of, cast
from samples import ONE_OF_EACH_WIDTH, draw


def draw_indices(rng, name, shape, depth):
    """Mostly in range; the others would be hits if they were wrapped or narrowed."""
    inside = [0, depth - 1, *rng.integers(max(depth, 1), size=60).tolist()]
    offsets = [-depth, depth, 2**7, 2**8, -(2**8), 2**15, 2**16, 2**31, 2**32, -(2**32), 2**63]
    outside = [-1, depth, *(offset + index for offset in offsets for index in inside[:2])]
    choices = array_of(inside + outside, name)
    return np.asarray(choices[rng.integers(len(choices), size=shape)])


def expected_one_hot(indices, depth, axis, on_value, off_value):
    hits = indices[..., None].astype(np.int64) == np.arange(depth)
    bits = np.where(np.moveaxis(hits, -1, axis), bits_of(on_value), bits_of(off_value))
    return bits.view(on_value.dtype)


def check_one_hot(rng, types, shape, depth, axis, layouts=(ROW_MAJOR, ROW_MAJOR)):
    indices = draw_indices(rng, types[0], shape, depth)
    on_value, off_value = (draw(rng, types[1], ()) for _ in range(2))
    expected = expected_one_hot(
        indices, depth, axis, cast(on_value, types[1]), cast(off_value, types[1])
    )
    result = blank(rng, expected.shape, expected.dtype, layouts[1])
    values = holding(rng, on_value).array, holding(rng, off_value).array
    ow.one_hot(holding(rng, indices, layouts[0]).array, depth, *values, axis=axis, out=result.array)
    result.assert_holds(expected)


def random_types(rng):
    return str(rng.choice(INTEGERS)), str(rng.choice(TYPES))


@pytest.mark.parametrize(
    ("rank", "axis"), [(rank, axis) for rank in range(4) for axis in range(-rank - 1, rank + 1)]
)
def test_every_axis(backend, rng, rank, axis):
    types = random_types(rng)
    for depth in (5, 10, 37):
        check_one_hot(rng, types, tuple(rng.integers(5, 20, rank).tolist()), depth, axis)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("name", TYPES)
def test_every_type(backend, rng, name, axis):
    index_type = INTEGERS[(TYPES.index(name) + axis) % len(INTEGERS)]
    for depth in (33, 64, 127, 300):
        check_one_hot(rng, (index_type, name), (int(rng.integers(33, 200)),), depth, axis)


@pytest.mark.parametrize("name", ONE_OF_EACH_WIDTH)
def test_small_depths(backend, rng, name):
    for depth in range(35):
        for count in (37, 64, 1001):
            check_one_hot(rng, ("i32", name), (count,), depth, -1)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(
    "types", [("i64", "u8"), ("i32", "f16"), ("i8", "f32"), ("u16", "i8")], ids=joined
)
def test_depths_beyond_narrow_types(backend, rng, types, axis):
    for depth in (127, 128, 129, 255, 256, 257, 32767, 32768, 32769, 65537):
        check_one_hot(rng, types, (37,), depth, axis)


@pytest.mark.parametrize("inner", [2, 3, 4, 7])
def test_few_elements_after_the_axis(backend, rng, inner):
    types = random_types(rng)
    for depth in (6, 50):
        check_one_hot(rng, types, (41, inner), depth, 1)


@pytest.mark.parametrize("draw_number", range(12))
def test_random_layouts(backend, rng, draw_number):
    rank = 1 + draw_number % 3
    types, axis = random_types(rng), int(rng.integers(rank + 1))
    layouts = random_layout(rng, rank), random_layout(rng, rank + 1)
    for depth in (7, 41):
        check_one_hot(rng, types, tuple(rng.integers(5, 20, rank).tolist()), depth, axis, layouts)


@pytest.mark.parametrize(
    ("shape", "depth", "axis"),
    [
        ((50_001,), 3, -1),
        ((9001,), 10, -1),
        ((301,), 1000, -1),
        ((5,), 70_001, -1),
        ((7, 1301), 21, 1),
    ],
    ids=joined,
)
def test_any_thread_count(backend, rng, shape, depth, axis):
    for _ in each_thread_count():
        check_one_hot(rng, ("i64", "f32"), shape, depth, axis)


def test_empty_and_highest_rank(backend, rng):
    for shape, depth, axis in [
        ((0,), 3, 0),
        ((2, 0), 3, 1),
        ((4,), 0, 0),
        ((1,) * 30 + (5,), 6, 17),
    ]:
        check_one_hot(rng, ("i64", "f32"), shape, depth, axis)


@pytest.mark.parametrize(
    ("name", "on_value", "off_value"),
    [
        ("f32", 0.9, -0.0),
        ("bf16", 1 + 2**-8 + 2**-30, 0.1),
        ("u64", 2**64 - 1, 2**53 + 1),
        ("i8", -128, 127),
        ("bool", False, True),
    ],
)
def test_values_as_numbers(backend, rng, name, on_value, off_value):
    indices = draw_indices(rng, "i64", (40,), 9)
    result = ow.one_hot(indices, 9, on_value=on_value, off_value=off_value, dtype=name)
    values = array_of([on_value], name), array_of([off_value], name)
    assert_same(result, expected_one_hot(indices, 9, -1, *values))


def test_the_type_comes_from_dtype_then_tensors_then_out(backend):
    indices = np.array([1, 0])
    assert ow.one_hot(indices, 2).dtype == np.float32
    assert ow.one_hot(indices, 2, on_value=3).dtype == np.float32
    assert ow.one_hot(indices, 2, dtype="float16").dtype == np.float16
    assert_same(ow.one_hot(indices, 2, np.full(1, 3, np.int8)), np.array([[0, 3], [3, 0]], np.int8))
    assert ow.one_hot(indices, 2, out=np.ones((2, 2), np.int8)).tolist() == [[0, 1], [1, 0]]


@pytest.mark.essential
def test_indices_outside_the_depth_hit_nothing(backend, rng):
    result = blank(rng, (3, 3), DTYPES["f32"])
    ow.one_hot(np.array([5, -1, 2]), 3, out=result.array)
    result.assert_holds(np.array([[0, 0, 0], [0, 0, 0], [0, 0, 1]], np.float32))


@pytest.mark.essential
def test_a_negative_axis_counts_in_the_result(backend):
    assert ow.one_hot(np.zeros((2, 3), np.int64), 4, axis=-2).shape == (2, 4, 3)


@pytest.mark.essential
def test_a_narrow_index_hits_once(backend):
    assert np.flatnonzero(ow.one_hot(np.array([1], np.uint8), 300)).tolist() == [1]


@pytest.mark.parametrize(
    ("change", "quoted"),
    [
        ({"axis": 2}, "axis = 2"),
        ({"axis": -3}, "axis = -3"),
        ({"depth": -4}, "-4"),
        ({"depth": 2.5}, "2.5"),
        ({"depth": 5}, r"u8\[2, 5\]"),
        ({"indices": np.zeros(2, np.float32)}, "f32"),
        ({"on_value": np.ones(2, np.uint8)}, r"\[2\]"),
        ({"on_value": 300}, "300"),
        ({"dtype": "f64"}, "f64"),
    ],
)
def test_refusals_quote_the_value_and_write_nothing(backend, change, quoted):
    result = np.full((2, 3), 7, np.uint8)
    with pytest.raises(ow.Error, match=quoted):
        ow.one_hot(**{"indices": np.array([0, 1]), "depth": 3, "out": result, **change})
    assert (result == 7).all()
