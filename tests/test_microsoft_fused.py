"""The float operators that ONNX Runtime's optimisers write, against ONNX Runtime."""

import math
import re

import numpy as np
import pytest
from onnx import helper

import opweld as ow
from microsoft_nodes import MICROSOFT, check_node, microsoft_node, normal, run_microsoft
from onnx_folding import fold
from onnx_models import assert_close, parse, run

sampled = pytest.mark.backends(0.1, full=1)


@sampled
@pytest.mark.parametrize(
    "op, has_bias, attributes",
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_gelus(backend, rng, op, has_bias, attributes):
    check_node(op, 3 * normal(rng, 2, 3, 19), *[normal(rng, 19)] * has_bias, **attributes)


@sampled
def test_sums_with_a_bias(backend, rng):
    x, bias, skip = normal(rng, 2, 3, 10), normal(rng, 10), normal(rng, 2, 3, 10)
    assert_close(run_microsoft("BiasAdd", x, bias, skip)[0], x + bias + skip)
    values, gate = np.split(x + bias, 2, -1)
    opening = gate / 2 * (1 + np.vectorize(math.erf)(gate / math.sqrt(2)))
    assert_close(run_microsoft("BiasSplitGelu", x, bias)[0], np.float32(values * opening))


@sampled
@pytest.mark.parametrize("skip_shape", [(2, 3, 20), (1, 3, 20), (3, 20)])
@pytest.mark.parametrize(
    "op, rows",
    [
        *(("SkipLayerNormalization", rows) for rows in ("g", "gb", "g-b", "gbb")),
        *(("SkipSimplifiedLayerNormalization", rows) for rows in ("g", "gb")),
    ],
)
def test_skip_normalisations(backend, rng, op, rows, skip_shape):
    rows = [None if letter == "-" else normal(rng, 20) for letter in rows]
    x, skip = normal(rng, 2, 3, 20), normal(rng, *skip_shape)
    check_node(op, x, skip, *rows, outputs=4, epsilon=0.01)


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_default_epsilon_matrices_and_half_floats(evaluator, rng, op):
    inputs = [1e-4 * normal(rng, 3, 8), 1e-4 * normal(rng, 3, 8), normal(rng, 8)]
    check_node(op, *inputs)
    check_node(op, *(np.float16(normal(rng, *x.shape)) for x in inputs), tolerance=4e-3)


def embedding_inputs(rng, length=5):
    def ids(count, batch=2):
        return rng.integers(0, count, (batch, length), "i4")

    tables = [normal(rng, rows, 12) for rows in (11, 6, 2)]
    return [ids(11), ids(2), *tables, normal(rng, 12), normal(rng, 12), ids(2), ids(6)]


@sampled
@pytest.mark.parametrize("left_out", [(), (8,), (7, 8), (1, 4), (1, 4, 7, 8), "shared positions"])
def test_embeddings(backend, rng, left_out):
    inputs = embedding_inputs(rng)
    if left_out == "shared positions":
        inputs[8] = inputs[8][:1]
    else:
        inputs = [None if i in left_out else x for i, x in enumerate(inputs)]
    check_node("EmbedLayerNormalization", *inputs, outputs=3, fed=(0, 1, 7, 8))


def test_tokens_outside_the_tables_are_refused(evaluator, rng):
    inputs = embedding_inputs(rng, length=7)
    with pytest.raises(ow.Error, match=r"7 tokens, but only the positions f32\[6, 12\]"):
        run_microsoft("EmbedLayerNormalization", *inputs[:8])
    inputs[0][1, 2] = -1
    with pytest.raises(ow.SubscriptError):
        run_microsoft("EmbedLayerNormalization", *inputs)


@sampled
@pytest.mark.parametrize(
    "skip_shape, channels_last, activation",
    [(None, 1, 0), (None, 0, 1), ((2, 6), 1, 1), ((2, 1, 1, 6), 1, 0), ((2, 3, 4, 6), 1, 1)],
)
def test_group_normalisations(backend, rng, skip_shape, channels_last, activation):
    x, gain, offset, bias = normal(rng, 2, 3, 4, 6), *(normal(rng, 6) for _ in range(3))
    total, others = x, []
    if skip_shape:
        others = [normal(rng, *skip_shape), bias]
        total = x + (others[0][:, None, None] if len(skip_shape) == 2 else others[0]) + bias
    groups = total.reshape(2, 12, 2, 3)
    centred = groups - groups.mean((1, 3), keepdims=True)
    y = (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape)
    y = y * gain + offset
    order = (0, 1, 2, 3) if channels_last else (0, 3, 1, 2)
    results = run_microsoft(
        "SkipGroupNorm" if others else "GroupNorm",
        *(x.transpose(order), gain, offset, *others),
        outputs=1 + bool(others),
        groups=2,
        activation=activation,
        channels_last=channels_last,
    )
    for actual, expected in zip(
        results, [y / (1 + np.exp(-y)) if activation else y, total], strict=False
    ):
        assert_close(actual, expected.transpose(order), 1e-5, 1e-5)


@sampled
@pytest.mark.parametrize(
    "left, right, flags",
    [
        ((2, 5, 9), (9, 8), ""),
        ((2, 9, 5), (2, 8, 9), "transA transB"),
        ((9,), (8, 9), "transA transB"),
        ((5, 9), (9,), "transB"),
        ((5, 2, 3, 9), (2, 3, 9, 8), "transBatchA"),
        ((9, 2, 3, 5), (8, 2, 3, 9), "transBatchA transA transBatchB transB"),
    ],
)
def test_fused_matmul(backend, rng, left, right, flags):
    flags = dict.fromkeys(flags.split(), 1)
    check_node("FusedMatMul", normal(rng, *left), normal(rng, *right), alpha=0.3, **flags)


@sampled
@pytest.mark.parametrize(
    "activation, settings",
    [
        *((name, {}) for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")),
        *((name, {"alpha": 0.3}) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("Selu", {"alpha": 0.3, "gamma": 1.5}),
    ],
)
def test_fused_gemm(backend, rng, activation, settings):
    inputs = normal(rng, 5, 9), normal(rng, 8, 9), normal(rng, 8)
    settings = {f"activation_{name}": value for name, value in settings.items()}
    check_node(
        "FusedGemm", *inputs, transB=1, alpha=0.5, beta=2.0, activation=activation, **settings
    )


@sampled
@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        *({"activation": name} for name in ("Relu", "Sigmoid", "Tanh")),
        {"activation": "LeakyRelu", "activation_params": [0.2]},
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
        {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]},
    ],
    ids=lambda attributes: attributes.get("activation"),
)
def test_fused_conv(backend, rng, attributes, count):
    shapes = [(2, 4, 5, 6), (6, 2, 3, 3), (6,), (2, 6, 3, 6)]
    inputs = [normal(rng, *shape) for shape in shapes[:count]]
    check_node("FusedConv", *inputs, group=2, pads=[1] * 4, strides=[2, 1], **attributes)


@sampled
@pytest.mark.parametrize("attributes", [{"ndim": 1, "state_window": 0}, {"activation": "silu"}])
def test_causal_conv_with_state(backend, rng, attributes):
    inputs = [normal(rng, *shape) for shape in [(2, 6, 5), (6, 1, 3), (6,), (2, 6, 2)]]
    check_node("CausalConvWithState", *inputs, outputs=2, **attributes)


def test_fused_conv_with_silu(evaluator, rng):
    """Not every release of ONNX Runtime has it."""
    x = normal(rng, 1, 1, 9)
    (y,) = run_microsoft("FusedConv", x, np.float32([[[2]]]), activation="Silu")
    assert_close(y, 2 * x / (1 + np.exp(-2 * x)))


@pytest.mark.parametrize(
    "op, shapes, attributes, words",
    [
        ("BiasGelu", [(2, 4), (1,)], {}, "input 1 and of a row"),
        ("SkipLayerNormalization", [(2, 4), (2, 4), (3,)], {}, "input 2 and of a row"),
        ("FusedMatMul", [(2, 2), (2, 2)], {"transBatchA": 1}, "transBatchA"),
        ("FusedGemm", [(2, 2), (2, 2)], {"activation": "Cos"}, "'Cos', but must be one of: Relu"),
        ("FusedConv", [(1, 1, 2), (1, 1, 1)], {"activation": "Clip"}, "but Clip takes 2"),
        ("FusedConv", [(1, 1, 2), (1, 1, 1), (1,), (2,)], {}, "the residual"),
        ("GroupNorm", [(1, 1, 1, 2), (2,), (2,)], {"groups": 1, "activation": 2}, "0 or 1"),
        ("CausalConvWithState", [(1, 2, 2), (2, 1, 2)], {"channels_last": 1}, "only as 0"),
        ("Relu", [(2,)], {}, "Relu of domain com.microsoft"),
    ],
)
def test_refusals_at_load(op, shapes, attributes, words):
    model, _ = microsoft_node(op, [np.ones(shape, "f4") for shape in shapes], **attributes)
    with pytest.raises(ow.Error, match=re.escape(words)) as refusal:
        ow.load(model.SerializeToString())
    assert f"{op} node" in str(refusal.value)


def test_operators_of_one_name_in_two_domains_stay_apart(evaluator, rng):
    """The attribute means nothing to ONNX Runtime's Gelu."""
    model = parse("""g (float[9] x) => (float[9] y) {
        rough = Gelu<approximate = "tanh">(x)
        exact = com.microsoft.Gelu<approximate = "tanh">(x)
        y = Sub(rough, exact) }""")
    model.opset_import.extend([helper.make_opsetid(MICROSOFT, 1), helper.make_opsetid("other", 7)])
    folded = fold(model)
    assert folded.ops == "Gelu Gelu Sub"
    assert run(folded.model, {"x": normal(rng, 9)})[0].any()
