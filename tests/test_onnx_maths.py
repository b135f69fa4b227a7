"""ONNX's maths functions and activations over the whole range of each type."""

import numpy as np
import pytest

import opweld as ow
from onnx_models import assert_close, check_against_peer, run_node
from oracle import DTYPES, FORMATS, assert_same
from test_maths import REFERENCES, edges, errors_in_ulp, special_values, sweep

pytestmark = [
    pytest.mark.backends(1, full=1),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # overflow and NaN are the subject
]

COMPOSED = {
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
}
PLAIN = {
    **{op: REFERENCES[op.lower()] for op in "Exp Expm1 Log Log1p Sin Cos Atan Tanh Erf".split()},
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
}
COMPOSED_ULP = 5


def worst_error(op, x, name):
    wide = np.longdouble if name == "f64" else np.float64
    if np.finfo(wide).nmant < FORMATS[name][0] + 10:
        pytest.skip("long double is too short here to judge f64")
    exact = (COMPOSED | PLAIN)[op](x.astype(wide) * 1)
    errors = errors_in_ulp(run_node(op, x, opset=29).astype(wide), exact, name)
    return errors.max(), x[errors.argmax()]


def whole_range(rng, name, count=1 << 11):
    if name in ("f16", "bf16"):
        return np.arange(1 << 16, dtype="u2").view(DTYPES[name])
    near_overflow = np.log(np.finfo(DTYPES[name]).max) + np.linspace(-1, 1, 99)
    seams = np.append(near_overflow, [79.99, 80, 0.99e18, 1.01e18]).astype(DTYPES[name])
    return np.concatenate([special_values(name), edges(name), seams, sweep(rng, name, count)])


@pytest.mark.parametrize("op", COMPOSED)
@pytest.mark.parametrize("name", ["f32", "f64"])
def test_composed_functions_are_accurate(backend, rng, op, name):
    error, place = worst_error(op, whole_range(rng, name), name)
    assert error <= COMPOSED_ULP, place


@pytest.mark.parametrize("op", COMPOSED)
@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_half_floats_are_rounded_once(rng, op, name):
    ow.configure(device="eval")
    error, place = worst_error(op, whole_range(rng, name), name)
    assert error <= 0.501, place


@pytest.mark.parametrize("op", PLAIN)
def test_the_evaluator_rounds_f32_correctly(rng, op):
    ow.configure(device="eval")
    error, place = worst_error(op, whole_range(rng, "f32"), "f32")
    assert error <= 0.500001, place


def test_buckets_of_relative_positions(backend):
    """T5 truncates these, and at powers of two they are whole."""
    ratios = np.arange(8, 513, dtype="f4") / np.float32(8)
    logarithms = run_node("Log", ratios)
    expected = np.log(ratios.astype("f8")).astype("f4")
    scale = np.float32(np.log(16))
    assert_same((logarithms / scale * 8).astype("i8"), (expected / scale * 8).astype("i8"))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return 0.5 * x * REFERENCES["erfc"](-x / 2**0.5)


def gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


ACTIVATIONS = [
    ("Celu", {"alpha": 2.5}, lambda x: np.where(x > 0, x, 2.5 * np.expm1(x / 2.5))),
    ("Elu", {"alpha": 0.5}, lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    ("Selu", {"alpha": 2.0, "gamma": 0.5}, lambda x: np.where(x > 0, x / 2, np.expm1(x))),
    ("LeakyRelu", {}, lambda x: np.where(x < 0, 0.01 * x, x)),
    ("ThresholdedRelu", {"alpha": 0.9999}, lambda x: np.where(x > 0.9999, x, 0)),
    ("HardSigmoid", {}, lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
    ("HardSwish", {}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ("Shrink", {"bias": 0.25}, lambda x: np.where(abs(x) > 0.5, x - np.sign(x) / 4, 0)),
    ("Softplus", {}, lambda x: np.logaddexp(0, x)),
    ("Softsign", {}, lambda x: x / (1 + abs(x))),
    ("Mish", {}, lambda x: x * np.tanh(np.logaddexp(0, x))),
    ("Swish", {"alpha": 1.5}, lambda x: x * sigmoid(1.5 * x)),
    ("Gelu", {}, gelu),
    ("Gelu", {"approximate": "tanh"}, gelu_tanh),
    ("SwiGLU", {"alpha": 0.5}, lambda x, values: x * sigmoid(x / 2) * values),
    ("GeGLU", {}, lambda x, values: gelu(x) * values),
    ("GeGLU", {"approximate": "tanh"}, lambda x, values: gelu_tanh(x) * values),
]


@pytest.mark.parametrize(
    "op, attributes, reference", ACTIVATIONS, ids=[case[0] for case in ACTIVATIONS]
)
def test_activations(backend, rng, op, attributes, reference):
    """The evaluator takes every type, and a compiled back end one of them."""
    names = ["f16", "f32", "f64"]
    for name in [rng.choice(names)] if backend.is_compiled else names:
        check_activation(rng, name, op, attributes, reference)


def check_activation(rng, name, op, attributes, reference):
    x = np.append(np.linspace(-8, 8, 65), [1e-4, -1e-4, 100, -100, 6e4, -6e4, np.inf, np.nan])
    inputs = [x, rng.uniform(0.5, 1, x.size)][: 1 + op.endswith("GLU")]
    inputs = [array.astype(DTYPES[name]) for array in inputs]
    expected = reference(*(array.astype("f8") for array in inputs)).astype(DTYPES[name])
    actual = run_node(op, *inputs, opset=29, **attributes)
    assert_close(actual, expected, rtol=1e-3 if name == "f16" else 1e-6, atol=3e-7)


@pytest.mark.parametrize(
    "op", ["Elu", "Selu", "LeakyRelu", "HardSigmoid", "Softplus", "Softsign", "Sigmoid", "Tan"]
)
def test_defaults_at_opset_7(rng, op):
    ow.configure(device="eval")
    check_against_peer(op, rng.normal(size=(3, 5)).astype("f4"), opset=7)


def test_integers_in_erf_shrink_and_prelu(backend):
    x = np.int32([-9, -2, 0, 1, 2, 9])
    assert_same(run_node("Erf", x, opset=9), np.int32([-1, 0, 0, 0, 0, 1]))
    assert_same(run_node("Shrink", x, lambd=1.5, bias=0.5), np.int32([-8, -1, 0, 0, 1, 8]))
    assert_same(run_node("PRelu", x, np.int32([3])), np.int32([-27, -6, 0, 1, 2, 9]))
