"""The standard operators beyond the core four, against NumPy in f64."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opweld as ow
from oracle import DTYPES

FLOATS = ("f16", "bf16", "f32", "f64")


def draw(rng, shape, type_name, scale=3):
    return (scale * rng.normal(size=shape)).astype(DTYPES[type_name])


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


@pytest.fixture
def floats(request, rng, backend):
    """Each type costs a kernel, so by default compiled code gets one of them."""
    takes_all = not backend.is_compiled or request.config.getoption("--full")
    return FLOATS if takes_all else [rng.choice(FLOATS)]


def assert_close(result, expected, type_name, magnitude=1):
    """Half floats are rounded once; what comes before is a few roundings of `magnitude`."""
    assert (result.dtype, result.shape) == (DTYPES[type_name], expected.shape)
    before = 16 * np.finfo("f8" if type_name == "f64" else "f4").eps
    last = float(ml_dtypes.finfo(result.dtype).eps) / 2
    np.testing.assert_allclose(*wide(result), expected, rtol=last + before, atol=before * magnitude)


def log_softmax(x, axis):
    return x - np.logaddexp.reduce(x.astype(np.longdouble), axis, keepdims=True)


def along(vector, rank, axis):
    return np.moveaxis(vector.reshape((-1,) + (1,) * (rank - 1)), 0, axis)


LAYOUTS = pytest.mark.parametrize(("shape", "axis"), [((3, 4, 70), -1), ((5, 19, 11), 1)], ids=str)


@LAYOUTS
def test_softmax_and_its_logarithm(rng, floats, shape, axis):
    for name in floats:
        x = draw(rng, shape, name)
        expected = log_softmax(*wide(x), axis).astype(np.float64)
        assert_close(ow.softmax(x, axis), np.exp(expected), name, 0.1)
        assert_close(ow.log_softmax(x, axis=axis), expected, name)


@LAYOUTS
def test_cross_entropy(rng, floats, shape, axis):
    for name in floats:
        x = draw(rng, shape, name)
        label = rng.integers(shape[axis], size=np.delete(shape, axis), dtype=np.uint8)
        picked = np.take_along_axis(log_softmax(*wide(x), axis), np.expand_dims(label, axis), axis)
        assert_close(ow.cross_entropy(x, label, axis), *wide(-picked.squeeze(axis)), name)


@LAYOUTS
def test_norms(rng, floats, shape, axis):
    for name in floats:
        x, weights = draw(rng, shape, name), draw(rng, (2, shape[axis]), name, 1)
        (exact,), (gain, bias) = wide(x), (along(w, x.ndim, axis) for w in wide(*weights))
        centred = exact - exact.mean(axis, keepdims=True)
        expected = centred / np.sqrt(exact.var(axis, keepdims=True) + 1e-5) * gain + bias
        assert_close(ow.layer_norm(x, *weights, axis=axis), expected, name)
        expected = exact / np.sqrt((exact**2).mean(axis, keepdims=True) + 0.1) * gain
        assert_close(ow.rms_norm(x, weights[0], 0.1, axis), expected, name)


@LAYOUTS
def test_cumsum(rng, floats, shape, axis):
    for name in floats:
        x = draw(rng, shape, name)
        expected = np.cumsum(x.astype("f8" if name == "f64" else "f4"), axis).astype(x.dtype)
        np.testing.assert_array_equal(ow.cumsum(x, axis), expected, strict=True)


def test_softmax_at_the_extremes(backend):
    x = np.full((4, 4096), -np.inf, np.float32)
    x[0, -1], x[1, :2], x[2, 7] = 0, 3e38, np.nan
    expected = np.zeros_like(x)
    expected[0, -1], expected[1, :2], expected[2:] = 1, 0.5, np.nan
    np.testing.assert_array_equal(ow.softmax(x), expected)


def test_half_floats_do_not_overflow_on_the_way():
    ow.configure(device="eval")
    x, ones = np.float16([60000, -60000] * 40000), np.ones(80000, np.float16)
    assert np.array_equal(ow.layer_norm(x, ones, 0 * ones), np.sign(x))
    assert np.array_equal(ow.rms_norm(x, ones), np.sign(x))
    assert np.array_equal(ow.softmax(ones), np.full_like(ones, 1 / 80000))
    assert ow.cumsum(ones[:5000])[-1] == 5000


def logistic(x):
    return np.exp(-np.logaddexp(0, -x.astype(np.longdouble))).astype(np.float64)


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc)(-x / np.sqrt(2)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "logistic": logistic,
    "silu": lambda x: x * logistic(x),
    "softplus": lambda x: np.logaddexp(0, x),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


@pytest.mark.parametrize("operator", ACTIVATIONS)
def test_activations(rng, floats, operator):
    for name in floats:
        x = draw(rng, (3, 101), name)
        x[0, :6] = 0, 1000, -1000, 60000, -60000, np.nan
        with np.errstate(invalid="ignore"):
            expected = ACTIVATIONS[operator](*wide(x))
        assert_close(getattr(ow, operator)(x), expected, name, 0.5)


def test_integers_scalars_and_empty_tensors():
    ow.configure(device="eval")
    assert ow.relu(np.int8([-3, 4])).tolist() == [0, 4]
    assert ow.leaky_relu(np.float32(-2), 0.25).tolist() == -0.5
    assert ow.elu(np.float64([-np.inf, 2]), alpha=3).tolist() == [-3, 2]
    assert ow.cumsum(np.uint8([200, 100, 1])).tolist() == [200, 44, 45]
    assert ow.max_pool2d(np.int8([[-128, -5]]), 2, 1, 1).tolist() == [[-128, -5, -5]] * 2
    for shape in [(0, 3), (3, 0)]:
        for operator in (ow.softmax, ow.log_softmax, ow.cumsum, ow.gelu):
            assert operator(np.zeros(shape, np.float32)).shape == shape


@pytest.mark.parametrize(("index_shape", "axis"), [((9,), 0), ((2, 7), 1), ((), -1)], ids=str)
def test_gather_and_scatter_add(rng, backend, index_shape, axis):
    x = draw(rng, (4, 5, 21), "f32")
    indices = rng.integers(x.shape[axis], size=index_shape, dtype=np.int32)
    taken = np.take(x, indices, axis)
    np.testing.assert_array_equal(ow.gather(x, indices, axis), taken, strict=True)

    updates, expected = draw(rng, taken.shape, "f32"), x.copy()
    np.add.at(expected, (slice(None),) * (axis % 3) + (indices,), updates)
    assert ow.scatter_add(x, indices, updates, axis) is x
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_its_dimension_is_an_error(index):
    ow.configure(device="eval")
    x, indices = np.zeros((3, 3), np.float32), np.array([0, index, 1])
    for call in (ow.gather, ow.cross_entropy, lambda x, i: ow.scatter_add(x, i, x.copy())):
        with pytest.raises(ow.SubscriptError, match=str(index)):
            call(x, indices)


def windows(x, kernel, stride, padding, fill):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(padding, padding)] * 2, constant_values=fill)
    return sliding_window_view(padded, (kernel, kernel), (-2, -1))[..., ::stride, ::stride, :, :]


@pytest.mark.parametrize("window", [(2, 2, 0), (3, 2, 1), (5, 1, 2)], ids=str)
def test_pooling(rng, floats, window):
    for name in floats:
        x = draw(rng, (2, 3, 9, 37), name)
        largest = windows(*wide(x), *window, -np.inf).max((-2, -1)).astype(x.dtype)
        np.testing.assert_array_equal(ow.max_pool2d(x, *window), largest, strict=True)
        assert_close(ow.avg_pool2d(x, *window), windows(*wide(x), *window, 0).mean((-2, -1)), name)


@pytest.mark.parametrize("operator", [ow.max_pool2d, ow.avg_pool2d])
@pytest.mark.parametrize(
    ("window", "message"),
    [
        ((0, 1, 0), "must be positive"),
        ((2, 0, 0), "must be positive"),
        ((3, 1, 2), "at most half"),
        ((5, 2, 0), "must fit"),
    ],
)
def test_a_bad_window_is_refused(operator, window, message):
    with pytest.raises(ow.RequireError, match=message):
        operator(np.zeros((4, 8), np.float32), *window)


@pytest.mark.essential
def test_sgd_step(rng, backend):
    w, grad = draw(rng, (2, 3, 50), "f32")
    w[0, 0], grad[0, 0] = 1, 10
    expected = w - np.float32(0.1) * grad
    assert ow.sgd_step(w, grad, 0.1) is w and w[0, 0] == 0
    np.testing.assert_array_equal(w, expected)


def test_adam_step(rng, floats):
    for name in floats:
        state_type = "f64" if name == "f64" else "f32"
        w, (m, v) = draw(rng, (3, 50), name), np.zeros((2, 3, 50), DTYPES[state_type])
        for step in (1, 2, 3):
            grad = draw(rng, w.shape, name)
            old_w, g, old_m, old_v = wide(w, grad, m, v)
            new_m, new_v = 0.9 * old_m + 0.1 * g, 0.999 * old_v + (1 - 0.999) * g * g
            change = new_m / (1 - 0.9**step) / (np.sqrt(new_v / (1 - 0.999**step)) + 1e-8)
            ow.adam_step(w, grad, m, v, step, rate=0.5)
            assert_close(w, old_w - 0.5 * change, name, 4)
            assert_close(m, new_m, state_type)
            assert_close(v, new_v, state_type, 0)
        with pytest.raises(ow.RequireError, match="counts from 1"):
            ow.adam_step(w, grad, m, v, 0)
