"""ONNX's operators that move and index data, where the node tests stop."""

import itertools
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import opweld as ow
from onnx_models import assert_close, check_against_peer, run, run_node, single_node

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
TYPES = [np.dtype(bool), *INTEGERS, *FLOATS]
HIGHEST, LOWEST = 2**63 - 1, -(2**63)

pytestmark = pytest.mark.backends(0.5, full=1)


def i64(*values):
    return np.array(values, np.int64)


def counting(*shape, dtype=np.float32):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def assert_same(actual, expected):
    assert_close(actual, np.asarray(expected), 0, 0)


def check_type(rng, dtype):
    x = rng.integers(0, 3, (3, 4)).astype(dtype)
    one, index = np.ones((), dtype), i64(-1, 0, 1)[:, None]
    replaced = x.copy()
    np.put_along_axis(replaced, index, one, 1)
    assert_same(run_node("Concat", x, x[:, :1], axis=-1), np.hstack([x, x[:, :1]]))
    assert_same(
        run_node("Pad", x, i64(0, 2, 0, 1), one), np.pad(x, [(0, 0), (2, 1)], constant_values=one)
    )
    assert_same(run_node("Gather", x, index, axis=1), x[:, index])
    assert_same(run_node("ScatterElements", x, index, np.ones((3, 1), dtype), axis=1), replaced)
    assert_same(run_node("Trilu", x), np.triu(x))
    assert_same(run_node("EyeLike", x, k=-1), np.eye(3, 4, -1).astype(dtype))
    assert_same(run_node("NonZero", x), np.array(np.nonzero(x)))
    assert_same(
        run_node("OneHot", i64(1, 0), i64(2), np.array([0, 1], dtype)),
        np.eye(2)[::-1].astype(dtype),
    )


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type(evaluator, rng, dtype):
    check_type(rng, dtype)


def test_a_seeded_type_on_every_back_end(backend, rng):
    check_type(rng, TYPES[rng.integers(len(TYPES))])


def specified_slice(extent, start, end, step):
    """NumPy differs: stepping back from before the first element, it gives nothing."""
    if step < 0 and end == HIGHEST:  # as ONNX Runtime reads it
        end = LOWEST
    start, end = (bound + extent if bound < 0 else bound for bound in (start, end))
    last = extent if step > 0 else extent - 1
    return range(min(max(start, 0), last), min(max(end, 0 if step > 0 else -1), last), step)


@pytest.mark.parametrize("extent", [0, 1, 5])
def test_slice_clamps_its_bounds(evaluator, extent):
    bounds = [LOWEST, LOWEST + 1, -6, -5, -1, 0, 2, 5, HIGHEST]
    for start, end, step in itertools.product(bounds, bounds, [LOWEST, -2, -1, 1, 3, HIGHEST]):
        y = run_node("Slice", np.arange(extent), i64(start), i64(end), None, i64(step))
        assert y.tolist() == list(specified_slice(extent, start, end, step)), (start, end, step)


def test_attributes_of_older_opsets(backend):
    x = counting(4, 6)
    check_against_peer("Slice", x, starts=[-3, 1], ends=[100, -1], axes=[1, 0], opset=9)
    check_against_peer("Slice", x, starts=[1], ends=[3], opset=7)
    check_against_peer("Split", x, split=[1, 0, 5], axis=1, outputs=3, opset=7)
    check_against_peer("Split", x, axis=-1, outputs=3, opset=11)
    check_against_peer("Pad", x, pads=[1, -2, 0, 1], value=2.5, opset=7)
    check_against_peer("Scatter", x, i64(3, 0)[None], counting(1, 2), opset=9)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_crops_first_and_may_exceed_the_extent(backend, mode):
    x = counting(1, 4, 37)
    y = run_node("Pad", x, i64(-2, 9, 2, 5, -1, 0), None, np.int32([-1, 1, 0]), mode=mode)
    assert_same(y, np.pad(x[:, :3, 2:], [(2, 0), (9, 0), (0, 5)], mode))


def test_pad_with_nothing_left_of_its_input(backend):
    x, seven = counting(3), np.float32(7)
    for pads in [(-5, 4), (4, -5), (-3, 2), (2**62, -(2**62) - 1)]:
        assert run_node("Pad", x, i64(*pads), seven).tolist() == [7, 7]
    assert run_node("Pad", x, i64(-1, -2), mode="edge").shape == (0,)
    assert run_node("Pad", seven, i64()) == 7


def test_center_crop_pad_puts_the_odd_element_last(backend):
    check_against_peer("CenterCropPad", counting(5, 2, 2), i64(5, 2), axes=[-1, 0])


def test_empty_tensors_and_scalars(backend):
    empty, x = np.zeros((0, 3), np.float32), counting(2, 3)
    assert_same(run_node("Concat", empty, x, empty, axis=0), x)
    assert_same(run_node("Tile", x, i64(0, 2)), np.tile(x, (0, 2)))
    assert_same(run_node("Tile", np.float32(3), i64()), np.float32(3))
    assert_same(run_node("Gather", empty, i64()), empty)
    assert_same(run_node("Gather", x[0], np.int32(-1)), x[0, -1])
    assert_same(run_node("GatherND", x, np.zeros((0, 1), np.int64)), empty)
    assert_same(run_node("ScatterND", x, np.zeros((0, 1), np.int64), empty), x)
    assert_same(run_node("Compress", x, np.zeros(2, bool), axis=0), empty)
    assert_same(run_node("OneHot", np.int64(0), np.int64(0), x[0, :2]), empty[:, 0])
    assert run_node("NonZero", empty).shape == (2, 0)
    assert run_node("NonZero", np.float32(2)).shape == (0, 1)


def test_an_empty_tensor_takes_no_time_however_long(backend):
    x, index = np.zeros((2**40, 1, 0), np.float32), np.zeros((2**40, 1, 0), np.int64)
    assert (
        run_node("ScatterElements", x, index, x, axis=1, reduction="mean", opset=29).shape
        == x.shape
    )
    assert run_node("GatherElements", x, index, axis=2).shape == x.shape
    assert run_node("Concat", x, x, axis=1).shape == (2**40, 2, 0)
    assert run_node("Trilu", x).shape == x.shape


def test_tile_at_the_highest_rank(backend):
    x, repeats = counting(2, *[1] * 30, 3), [2, 3, *[1] * 29, 2]
    assert_same(run_node("Tile", x, i64(*repeats)), np.tile(x, repeats))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(backend, mode):
    x = counting(2, 18, 2, 5)
    check_against_peer("DepthToSpace", x, blocksize=3, mode=mode)
    y = run_node("DepthToSpace", x, blocksize=3, mode=mode)
    assert_same(run_node("SpaceToDepth", y, blocksize=3, mode=mode, opset=28), x)


def test_reverse_sequence_keeps_trailing_axes(backend):
    check_against_peer("ReverseSequence", counting(4, 3, 5), i64(0, 4, 2))
    check_against_peer(
        "ReverseSequence", counting(3, 4, 5), i64(0, 4, 2), batch_axis=0, time_axis=1
    )


def test_diagonals_far_away(backend):
    x = counting(2, 3, 3)
    assert_same(run_node("Trilu", x, np.int64(LOWEST)), x)
    assert_same(run_node("Trilu", x, np.int64(HIGHEST)), 0 * x)
    assert_same(run_node("Trilu", x, np.int64(HIGHEST), upper=0), x)
    assert_same(run_node("EyeLike", x[0], k=LOWEST, dtype=TensorProto.BOOL), np.zeros((3, 3), bool))


@pytest.mark.parametrize(
    "dtype, bounds",
    [
        (np.int16, (-32768, 32767, 1)),
        (np.int32, (5, 5, -1)),
        (np.int64, (LOWEST, HIGHEST, 2**62)),
        (np.int64, (HIGHEST, LOWEST, LOWEST)),
        (np.int64, (2**53, 2**53 + 3, 1)),
        (np.float16, (0, 4096, 1)),
        (np.float64, (3, -4, -2)),
        (np.float32, (3, 1, 1)),
    ],
)
def test_range(backend, dtype, bounds):
    assert_same(run_node("Range", *map(dtype, bounds), opset=27), np.array(range(*bounds), dtype))


@pytest.mark.essential
def test_one_hot_wraps_only_within_the_depth(backend):
    y = run_node("OneHot", i64(-1, 5, -4), np.int64(3), np.float32([0, 1]))
    assert y.tolist() == [[0, 0, 1], [0, 0, 0], [0, 0, 0]]


def test_one_hot_takes_any_numbers(backend):
    values = np.int32([4, 9])

    def hits(indices, depth, **options):
        return np.argwhere(run_node("OneHot", indices, depth, values, **options) == 9).tolist()

    assert hits(np.float32([1.9, -1.5, np.inf]), np.float16([3.7])) == [[0, 1], [1, 2]]
    assert hits(np.int8([-128, 1]), np.uint16(300), axis=0) == [[1, 1], [172, 0]]
    assert hits(np.uint64([2**64 - 1, 2]), np.int8(3)) == [[1, 2]]
    assert hits(i64(-1, 2), np.int64(3), opset=9) == [[0, 2], [1, 2]]


def test_elementwise_indices_may_be_shorter_than_the_data(backend):
    x, index = counting(3, 4, 5), np.int32([[[-4, 1], [3, 2], [0, 0], [1, -1], [2, 2]]])
    check_against_peer("GatherElements", x, index, axis=1)
    check_against_peer("ScatterElements", x, index, counting(1, 5, 2), axis=-2, reduction="add")


def test_gather_nd_with_batches_and_slices(backend, rng):
    check_against_peer(
        "GatherND", counting(2, 3, 4, 5, 2), rng.integers(-4, 4, (2, 3, 2, 3, 2)), batch_dims=2
    )


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16], ids=lambda t: t.__name__)
@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatter_reductions(evaluator, rng, dtype, reduction):
    x, updates = (rng.integers(0, 4, shape).astype(dtype) for shape in [(2, 3, 4), (2, 3, 4)])
    index, expected = rng.integers(-2, 2, (2, 3, 2)), x.copy()
    function = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[reduction]
    function.at(expected, (index[..., 0], index[..., 1]), updates)
    assert_same(run_node("ScatterND", x, index, updates, reduction=reduction), expected)


def test_scatter_sums_halves_in_f32(backend):
    ones = np.ones(3000, np.float16)
    y = run_node(
        "ScatterElements", np.float16([0]), np.zeros(3000, np.int32), ones, reduction="add"
    )
    assert_same(y, np.float16([3000]))


@pytest.mark.parametrize(
    "values, mean",
    [
        (i64(HIGHEST, HIGHEST, HIGHEST - 1), HIGHEST - 1),
        (i64(LOWEST, LOWEST, LOWEST + 2), LOWEST),
        (np.uint64([2**64 - 1] * 3), 2**64 - 1),
        (np.int8([-128, 127, 0]), -1),
        (np.float32([2.0**127] * 4), 2.0**127),
        (np.float32([2.0**127, 2.0**127, -np.inf]), -np.inf),
    ],
)
def test_scatter_mean_survives_an_overflowing_sum(evaluator, values, mean):
    x, index = np.repeat(values[:1], 2), np.zeros(len(values) - 1, np.int64)
    y = run_node("ScatterElements", x, index, values[1:], reduction="mean", opset=29)
    assert y.tolist() == [mean, values[0]]


def test_an_empty_tuple_addresses_the_whole_tensor(backend):
    x, updates = counting(2, 3), counting(2, 2, 3)
    y = run_node("ScatterND", x, np.zeros((2, 0), np.int64), updates, reduction="add")
    assert_same(y, x + updates.sum(0))


def test_tensor_scatter_goes_round(backend):
    cache, update = np.zeros((2, 1, 3), np.float32), counting(2, 1, 2)
    y = run_node(
        "TensorScatter", cache, update, i64(-1, HIGHEST), mode="circular", axis=-1, opset=24
    )
    assert y.tolist() == [[[2, 0, 1]], [[0, 3, 4]]]


def test_nonzero_counts_nan_and_not_minus_zero(backend):
    assert run_node("NonZero", np.float32([-0.0, np.nan, 0, 1e-45])).tolist() == [[1, 3]]


def test_compress_with_a_condition_of_another_length(backend):
    x = counting(2, 3)
    assert_same(run_node("Compress", x, np.array([False, True]), axis=-1), x[:, 1:2])
    assert_same(run_node("Compress", x, np.array([True, False, False]), axis=0), x[:1])


X, PAIR = counting(2, 3), counting(2)


@pytest.mark.parametrize(
    "op, inputs, options, message",
    [
        ("Gather", [X, i64(0, -3)], {}, "subscript -3 is outside"),
        ("Gather", [X, i64(LOWEST)], {}, f"subscript {LOWEST} is outside"),
        ("Gather", [X[:0], i64(0)], {}, "subscript 0 is outside"),
        ("GatherElements", [X, i64(3)[None]], {"axis": 1}, "subscript 3 is outside"),
        ("GatherND", [X, i64(0, 3)], {}, "an index is outside its axis"),
        ("ScatterElements", [PAIR, i64(0, HIGHEST), PAIR], {}, f"subscript {HIGHEST} is outside"),
        (
            "ScatterElements",
            [PAIR, i64(0, 2), PAIR],
            {"reduction": "mean"},
            "subscript 2 is outside",
        ),
        ("ScatterND", [X, i64(1, -4), np.float32(0)], {}, "an index is outside its axis"),
        ("TensorScatter", [X, X[:, :2], i64(0, 2)], {"axis": 1}, "subscript 3 is outside"),
        ("TensorScatter", [X, X[:, :2], i64(-1, 0)], {"axis": 1}, "subscript -1 is outside"),
        ("Compress", [PAIR, np.ones(3, bool)], {}, "subscript 2 is outside"),
        ("ReverseSequence", [X, i64(0, 1, 3)], {}, "a length is outside the time axis"),
        ("ReverseSequence", [X, i64(0, 1, -1)], {}, "a length is outside the time axis"),
    ],
)
def test_indices_out_of_range(backend, op, inputs, options, message):
    with pytest.raises((ow.SubscriptError, ow.RequireError), match=f"{op}.*{message}"):
        run_node(op, *inputs, opset=29, **options)


@pytest.mark.parametrize(
    "op, inputs, options, message",
    [
        ("Reshape", [X, i64(1, 6, 0)], {}, r"to \[1, 6, 0\]: without allowzero, a 0 copies"),
        ("Slice", [X, i64(0), i64(1), i64(1), i64(0)], {}, "the step along axis 1 is 0"),
        ("Slice", [X, i64(0, 0), i64(1)], {}, "there are 2 starts, but 1 ends"),
        ("Slice", [X, i64(0, 0), i64(1, 1), i64(1, -1)], {}, "axis -1 is given twice"),
        ("Slice", [PAIR, i64(0, 0), i64(1, 1)], {}, "there is no axis 1 in rank 1"),
        ("Slice", [X, i64(0), i64(1), None, i64(1, 1)], {}, "steps must have length 1"),
        ("Slice", [X, PAIR, PAIR], {}, "must hold integers"),
        ("Slice", [X], {"opset": 9, "ends": [1]}, "'starts' is missing"),
        ("Concat", [X, X.T], {"axis": 0}, r"beside the axis differ: \[3\] and \[2\]"),
        ("Concat", [X, PAIR], {"axis": 0}, "each input must have rank 2"),
        ("Concat", [PAIR, i64(1)], {"axis": 0}, "must be the same"),
        ("Concat", [X, X], {}, "'axis' is missing"),
        ("Split", [X, i64(1, 2)], {"outputs": 2}, "the sum of the parts and the extent differ"),
        ("Split", [X, i64(3, -1)], {"outputs": 2}, "a part must not be negative"),
        ("Split", [X, i64(HIGHEST, HIGHEST, 4)], {"outputs": 3}, "overflows"),
        ("Split", [X, i64(2)], {"outputs": 2}, "split names 1 parts, but it has 2 outputs"),
        ("Split", [X], {"outputs": 2, "num_outputs": 0}, "num_outputs is 0"),
        ("Split", [X, i64(2)], {"num_outputs": 1}, "both split and num_outputs"),
        ("Split", [X], {"outputs": 2, "axis": 1, "opset": 13}, "3 does not split into 2"),
        ("Split", [X], {"outputs": 4, "num_outputs": 4}, "2 does not split into 4"),
        ("Pad", [X, i64(1, 1)], {}, "pads must have length 4"),
        ("Pad", [PAIR, i64(-2, -1)], {}, "negative extent"),
        ("Pad", [PAIR, i64(HIGHEST, HIGHEST)], {}, "overflows"),
        ("Pad", [PAIR, i64(-2, 1)], {"mode": "wrap"}, "axis 0 has no elements to pad with"),
        ("Pad", [PAIR, i64(1, 1)], {"mode": "mirror"}, "one of: constant reflect edge wrap"),
        ("Pad", [PAIR, i64(1, 1), PAIR], {}, "constant_value must have one element"),
        ("CenterCropPad", [PAIR, i64(LOWEST)], {}, "an extent must not be negative"),
        ("Tile", [X, i64(2)], {}, "repeats must have length 2"),
        ("Tile", [X[:0], i64(-1, 1)], {}, "repeats must not be negative"),
        ("Tile", [X, i64(2**40, 2**40)], {}, "overflows"),
        ("DepthToSpace", [counting(1, 6, 1, 1)], {"blocksize": 2}, "multiple of 4, but is 6"),
        ("SpaceToDepth", [counting(1, 1, 2, 3)], {"blocksize": 2}, "the width must be a multiple"),
        ("SpaceToDepth", [counting(1, 1, 2, 2)], {"blocksize": 0}, "blocksize must be from 1"),
        ("DepthToSpace", [X], {"blocksize": 1}, "must have rank 4"),
        ("ReverseSequence", [X, i64(1, 1)], {}, "the batch and the count of lengths differ"),
        ("ReverseSequence", [X, i64(1, 1)], {"batch_axis": 0}, "and the other 1"),
        ("Trilu", [PAIR], {}, "at least rank 2"),
        ("EyeLike", [PAIR], {}, "must have rank 2"),
        ("Range", [*i64(0, 1, 0)], {}, "delta must not be 0"),
        ("Range", [*i64(LOWEST, HIGHEST, 1)], {}, "too long"),
        ("Range", [*np.float32([0, np.nan, 1])], {}, "has no length"),
        ("Range", [i64(0, 1), *i64(2, 1)], {}, "must have one element"),
        ("Range", [*np.float16([0, 2, 1])], {"stash_type": 6}, "stash_type must be f32 or f64"),
        ("Gather", [X, PAIR], {}, "must hold integers"),
        ("Gather", [np.float32(1), i64(0)], {}, "there is no axis 0 in rank 0"),
        ("GatherElements", [X, np.zeros((1, 4), int)], {}, "along axis 1, the indices"),
        ("GatherND", [X, i64(0, 0, 0)], {}, "too long for 2 axes"),
        ("GatherND", [X, i64(0)], {"batch_dims": 1}, "batch_dims is 1"),
        ("GatherND", [X, i64(0)[None]], {"batch_dims": 1}, "the batch extents differ"),
        ("ScatterElements", [PAIR, i64(0), PAIR], {}, "indices and updates differ"),
        ("ScatterND", [X, i64(0), PAIR], {}, r"select differ: \[2\] and \[3\]"),
        ("ScatterND", [X > 0, i64(0), X[0] > 0], {"reduction": "mean"}, "bool has no mean"),
        ("TensorScatter", [X, X], {}, "the axis must not be 0"),
        ("TensorScatter", [X[:, :1], X], {"axis": 1}, "longer than the cache"),
        ("OneHot", [i64(0), i64(-2), PAIR], {}, "depth must not be negative"),
        ("OneHot", [i64(0), np.float32(np.inf), PAIR], {}, "overflows"),
        ("OneHot", [i64(0), i64(2), X], {}, "values must be a list of two"),
        ("Compress", [X, i64(1)], {}, "must hold bools"),
    ],
)
def test_refusals(evaluator, tmp_path, op, inputs, options, message):
    """Running refuses the node, and folding leaves it when its inputs are constants."""
    model, feeds = single_node(op, inputs, **{"opset": 29, **options})
    with pytest.raises(ow.Error, match=f"{op}.*{message}"):
        run(model, feeds)
    del model.graph.input[:]
    model.graph.initializer.extend(numpy_helper.from_array(feeds[name], name) for name in feeds)
    onnx.save(model, tmp_path / "model.onnx")
    [kept] = ow.fold(tmp_path / "model.onnx", tmp_path / "folded.onnx").kept
    assert kept.failed
    assert re.search(message, kept.reason)
