"""ONNX's reductions, scans, normalisations and losses, beyond its node tests."""

import ml_dtypes
import numpy as np
import pytest

import opweld as ow
from onnx_models import assert_close, check_against_peer, check_inference, run_node

pytestmark = pytest.mark.backends(0.3, full=0.5)

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
INTEGERS = [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
REDUCTIONS = {
    "Sum": np.sum,
    "Prod": np.prod,
    "Mean": np.mean,
    "Max": np.max,
    "Min": np.min,
    "L1": lambda x, axes: np.abs(x).sum(axes),
    "L2": lambda x, axes: np.sqrt((x * x).sum(axes)),
    "SumSquare": lambda x, axes: (x * x).sum(axes),
    "LogSum": lambda x, axes: np.log(x.sum(axes)),
    "LogSumExp": lambda x, axes: np.log(np.exp(x).sum(axes)),
}


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def assert_rounded(actual, exact, dtype, ulps=8):
    error = ulps * float(ml_dtypes.finfo(dtype).eps) if dtype in FLOATS else 0
    assert_close(actual, np.asarray(exact).astype(dtype), error, error)


def standardised(x, axes):
    x = x.astype(float)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(
        x.var(axes, keepdims=True) + np.float32(1e-5)
    )


@pytest.mark.parametrize("dtype", [np.float16, np.int32])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction_over_axes_apart(backend, rng, name, dtype):
    x = rng.integers(1, 4, (2, 9, 3)).astype(dtype)
    y = run_node("Reduce" + name, x, opset=12, axes=[-1, 0], keepdims=0)
    assert_rounded(y, REDUCTIONS[name](x.astype(float), (0, 2)), dtype)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction_over_no_axes(name):
    ow.configure(device="eval")
    x = np.float32([[0.5, 2, 3]])
    y = run_node("Reduce" + name, x, np.int64([]), noop_with_empty_axes=1)
    assert_rounded(y, REDUCTIONS[name](x, ()), np.float32)
    assert_rounded(run_node("Reduce" + name, x[0, 1]), REDUCTIONS[name](x[0, 1], ()), np.float32)


@pytest.mark.parametrize(
    "op, x, expected",
    [
        ("ReduceMax", ones(0, dtype=np.int8), -128),
        ("ReduceMin", ones(0, dtype=np.uint32), 2**32 - 1),
        ("ReduceMin", ones(0, dtype=bool), True),
        ("ReduceMax", np.float32([1, np.nan, 2]), np.nan),
        ("ReduceMean", ones(0), np.nan),
        ("ReduceMean", np.int32([-7, 0]), -3),
        ("ReduceMean", np.int32([2**31 - 1] * 3), 2**31 - 1),
        ("ReduceMean", np.full(5000, 60, np.float16), 60),
        ("ReduceSum", np.int64([2**62, 1]), 2**62 + 1),
        ("ReduceL1", np.int32([-3, 4]), 7),
        ("ReduceLogSumExp", np.float32([-np.inf, -np.inf]), -np.inf),
        ("ReduceLogSumExp", np.float32([np.inf, 1]), np.inf),
        ("ReduceLogSumExp", np.float32([1000, 0]), 1000),
    ],
)
def test_reduction_at_an_edge(backend, op, x, expected):
    assert_close(run_node(op, x), np.array([expected], x.dtype))


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_ties_in_positions(backend, rng, op, last):
    x = rng.integers(0, 3, (3, 40, 5)).astype(np.int32)
    check_against_peer(op, x, axis=-2, select_last_index=last, keepdims=last)


@pytest.mark.parametrize("opset, axis", [(7, None), (11, 0), (11, -2), (13, -2)])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
def test_rows_by_opset(backend, rng, op, opset, axis):
    check_against_peer(op, normal(rng, 2, 3, 5), opset=opset, axis=axis)


def test_softmax_whose_total_is_beyond_f16(backend):
    assert_close(run_node("Softmax", ones(2**17, dtype="f2")), np.full(2**17, 2**-17, "f2"), 0, 0)


def test_log_softmax_of_ties_and_infinities(backend):
    y = run_node("LogSoftmax", np.float32([[5, 5, -np.inf], [1, np.nan, 2]]))
    assert_close(y, np.float32([[-np.log(2), -np.log(2), -np.inf], [np.nan] * 3]))


@pytest.mark.parametrize("reverse, exclusive, dtype", [(0, 1, "u8"), (1, 0, "f2"), (1, 1, "i4")])
@pytest.mark.parametrize("op, scan", [("CumSum", np.add), ("CumProd", np.multiply)])
def test_scan(backend, rng, op, scan, reverse, exclusive, dtype):
    x = rng.integers(1, 3, (2, 7, 3)).astype(dtype)
    order = slice(None, None, -1 if reverse else 1)
    totals = np.insert(scan.accumulate(x[:, order], 1), 0, scan.identity, 1)
    expected = (totals[:, :-1] if exclusive else totals[:, 1:])[:, order]
    y = run_node(op, x, np.int32(-2), opset=26, reverse=reverse, exclusive=exclusive)
    assert_close(y, expected.astype(dtype))


def check_top_k(x, count, axis, largest):
    ranks = np.searchsorted(np.unique(x.astype(float)), x.astype(float))
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(count), axis)
    values, positions = run_node(
        "TopK", x, np.int64([count]), outputs=2, axis=axis, largest=largest
    )
    assert_close(positions, order)
    assert_close(values, np.take_along_axis(x, order, axis), 0, 0)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_top_k_is_stable(rng, dtype):
    ow.configure(device="eval")
    check_top_k(rng.integers(0, 9, (2, 37, 3)).astype(dtype), 11, 1, int(rng.integers(2)))


@pytest.mark.full
@pytest.mark.backends(1, full=1)
def test_top_k_on_every_device(backend, rng):
    check_top_k(rng.choice(np.float32([np.nan, -1, 0, 2]), (2, 37, 3)), 11, 1, 1)


def test_top_k_of_every_small_size(rng):
    ow.configure(device="eval")
    for length in range(1, 14):
        x = rng.choice(np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1]), (length, 2))
        for count in range(length + 1):
            check_top_k(x, count, 0, count % 2)


@pytest.mark.full
def test_top_k_sorts_a_long_row(rng):
    check_top_k(normal(rng, 1_000_003), 1_000_003, 0, 1)


def test_top_k_with_an_attribute(rng):
    ow.configure(device="eval")
    check_against_peer("TopK", normal(rng, 3, 9), opset=9, outputs=2, k=2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_layer_norm_broadcasts_its_gain(backend, rng, dtype):
    x, gain = normal(rng, 2, 3, 20, dtype=dtype) + dtype(4), normal(rng, 2, 1, 20, dtype=dtype)
    y, mean, scale = run_node("LayerNormalization", x, gain, outputs=3, axis=1)
    # In f64, the rounding of a mean of 4 is in every result, and in the oracle's too.
    ulps = 4 * 8 if dtype is np.float64 else 8
    assert_rounded(y, standardised(x, (1, 2)) * gain.astype(float), dtype, ulps)
    exact = x.astype(float)
    assert_rounded(mean, exact.mean((1, 2), keepdims=True), np.float32)
    assert_rounded(scale, (exact.var((1, 2), keepdims=True) + 1e-5) ** -0.5, np.float32)


def test_rms_norm_takes_the_type_of_its_gain(backend):
    y = run_node("RMSNormalization", np.float16([[300, -300]]), np.float32([1, 2]), opset=23)
    assert_close(y, np.float32([[1, -2]]))


@pytest.mark.parametrize("opset, count", [(18, 2), (21, 6)])
def test_group_norm_by_opset(backend, rng, opset, count):
    x, (gain, bias) = normal(rng, 2, 6, 5), normal(rng, 2, count)
    y = run_node("GroupNormalization", x, gain, bias, opset=opset, num_groups=2)
    normalised = standardised(x.reshape(2, 2, -1), 2).reshape(2, count, -1)
    assert_rounded(y, (normalised * gain[:, None] + bias[:, None]).reshape(x.shape), np.float32)


@pytest.mark.parametrize(
    "shape, channels, options",
    [
        ((4, 3, 5), (3, 5), {"opset": 7, "spatial": 0}),
        ((4, 3), (3,), {"opset": 9}),
        ((4,), (1,), {"opset": 15}),
    ],
)
def test_batch_norm_with_given_statistics(backend, rng, shape, channels, options):
    x, (gain, bias, mean, root) = normal(rng, *shape), normal(rng, 4, *channels)
    y = run_node("BatchNormalization", x, gain, bias, mean, root**2, epsilon=0.5, **options)
    assert_rounded(y, (x - mean) / np.sqrt(root**2 + 0.5) * gain + bias, np.float32)


@pytest.mark.parametrize(
    "options", [{"opset": 9, "outputs": 5}, {"opset": 15, "outputs": 3, "training_mode": 1}]
)
def test_batch_norm_in_training(backend, rng, options):
    x, unit = normal(rng, 4, 3, 5, dtype=np.float16), ones(3)
    y, *rest = run_node("BatchNormalization", x, unit, unit, unit, unit, momentum=0.75, **options)
    assert_rounded(y, standardised(x, (0, 2)) + 1, np.float16)
    current = [x.astype(float).mean((0, 2)), x.astype(float).var((0, 2))]
    expected = [0.75 + moment / 4 for moment in current] + current
    for actual, exact in zip(rest, expected, strict=False):
        assert_rounded(actual, exact, np.float32)


def test_mean_variance_norm_far_from_zero(backend):
    y = run_node("MeanVarianceNormalization", np.float32([[9999, 10001]]), axes=[-1])
    assert_close(y, np.float32([[-1, 1]]))


@pytest.mark.parametrize("p, norm", [(1, 7), (2, 5)])
def test_lp_norm_of_huge_and_zero_rows(backend, p, norm):
    y = run_node("LpNormalization", np.float32([[3e30, -4e30], [0, 0]]), p=p)
    assert_close(y, np.float32([[3 / norm, -4 / norm], [0, 0]]))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_loss_ignores_a_label(backend, rng, op, reduction):
    labels = np.int64([[0, -100, 3], [2, 1, -100]])
    inputs = normal(rng, 2, 4, 3), labels, np.float32([1, 2, 3, 4])
    check_against_peer(op, *inputs, opset=13, reduction=reduction, ignore_index=-100)


@pytest.mark.parametrize("label", [-1, 3, 2**62])
def test_label_out_of_range(backend, label):
    with pytest.raises(ow.RequireError, match="a label is out of range"):
        run_node("SoftmaxCrossEntropyLoss", ones(2, 3), np.int64([0, label]))


@pytest.mark.parametrize(
    "op, others, options",
    [
        ("Softmax", [], {}),
        ("Hardmax", [], {}),
        ("LpNormalization", [], {}),
        ("LogCumSumExp", [], {}),
        ("CumSum", [np.int64(0)], {"exclusive": 1}),
        ("TopK", [np.int64([0])], {}),
        ("LayerNormalization", [ones(0)], {}),
        ("RMSNormalization", [ones(0)], {}),
        ("InstanceNormalization", [ones(1), ones(1)], {}),
        ("BatchNormalization", [ones(1)] * 4, {}),
        ("MeanVarianceNormalization", [], {"axes": [2]}),
    ],
)
def test_many_empty_rows(backend, op, others, options):
    x = ones(2**40, 1, 0)
    assert run_node(op, x, *others, opset=29, **options).shape == x.shape


@pytest.mark.parametrize(
    "op, inputs, options, message",
    [
        ("ReduceSum", [ones(2), np.int64([-(2**63)])], {}, "there is no axis"),
        ("ReduceSum", [ones(2), np.int64([0, -1])], {}, "axis -1 is given twice"),
        ("ReduceSum", [ones(2, dtype=bool)], {}, "must hold numbers"),
        ("ArgMax", [ones(0, 2)], {}, "no element to choose"),
        ("Softmax", [ones()], {}, "no axis -1 in rank 0"),
        ("Softmax", [np.int32([1])], {}, "must hold floats"),
        ("CumSum", [ones(2), np.int64([0, 0])], {}, "must have one element"),
        ("TopK", [ones(2), np.int64([3])], {}, "cannot take 3 elements"),
        ("TopK", [ones(2), np.int64([-1])], {}, "cannot take -1 elements"),
        ("LayerNormalization", [ones(2), ones(3)], {}, "does not broadcast"),
        ("LayerNormalization", [ones(2), ones(2)], {"stash_type": 7}, "must be a float type"),
        ("LpNormalization", [ones(2)], {"p": 3}, "must be 1 or 2"),
        ("GroupNormalization", [ones(1, 3), ones(3), ones(3)], {"num_groups": 2}, "into 2 groups"),
        ("GroupNormalization", [ones(1, 3), ones(3), ones(3)], {"num_groups": 0}, "into 0 groups"),
        ("InstanceNormalization", [ones(3)] * 3, {}, "at least rank 2"),
        ("BatchNormalization", [ones(1, 2)] + [ones(3)] * 4, {}, "input 1 and the channels"),
        ("BatchNormalization", [ones(1, 2)] + [ones(2)] * 4, {"outputs": 3}, "no output 1"),
        ("NegativeLogLikelihoodLoss", [ones(2, 3), np.int64([0])], {}, "labels and the samples"),
    ],
)
def test_refusal(op, inputs, options, message):
    with pytest.raises(ow.Error, match=message):
        run_node(op, *inputs, **options)


@pytest.mark.parametrize(
    "node, dtype, shape",
    [
        ("y = ReduceMean(x, last)", "float32", ("n", 6, 1)),
        ("y = ReduceMean<keepdims = 0>(x, last)", "float32", ("n", 6)),
        ("y = ReduceMean(x, k)", "float32", (None, None, None)),
        ("y = ReduceMean<keepdims = 0>(x, k)", "float32", (None, None)),
        ("y = ArgMax<axis = 2, select_last_index = 1>(x)", "int64", ("n", 6, 1)),
        ("y = Softmax(x)", "float32", ("n", 6, "m")),
        ("y = CumSum(x, k)", "float32", ("n", 6, "m")),
        ("y = CumSum<exclusive = 1, reverse = 1>(x, last)", "float32", ("n", 6, "m")),
        ("v, y = TopK(x, last)", "int64", ("n", 6, 2)),
        ("y, i = TopK(x, k)", "float32", ("n", 6, None)),
        ("y = GroupNormalization<num_groups = 2>(x, c, c)", "float32", ("n", 6, "m")),
        ("z, a, y = BatchNormalization<training_mode = 1>(x, c, c, c, c)", "float32", (6,)),
        ("z, y = LayerNormalization<axis = 1>(x, x)", "float32", ("n", 1, 1)),
        ('y = SoftmaxCrossEntropyLoss<reduction = "none">(x, label)', "float32", ("n", "m")),
    ],
)
def test_inference(tmp_path, node, dtype, shape):
    ports = "float[n, 6, m] x, float[6] c, int64[1] k, int64[n, m] label"
    check_inference(tmp_path, ports, node, dtype, shape, last=np.int64([2]))
