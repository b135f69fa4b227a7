"""The operators that ONNX Runtime's quantisers write, against ONNX Runtime."""

import re

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import opweld as ow
from microsoft_nodes import (
    MICROSOFT,
    assert_same_codes,
    check_node,
    microsoft_node,
    normal,
    run_microsoft,
)
from onnx_models import assert_close, parse, run, run_on_peer

sampled = pytest.mark.backends(0.1, full=1)
both_types = pytest.mark.parametrize("dtype", ["u1", "i1"])


def codes(rng, dtype, *shape):
    """Signed ones have 7 bits, as ONNX Runtime's products saturate on some processors."""
    low, high = (0, 256) if dtype == "u1" else (-64, 64)
    return rng.integers(low, high, shape, dtype)


def scales(rng, *shape, around=0.02):
    return np.float32(around * rng.uniform(0.8, 1.2, shape))


def parameters(rng, dtype, *shape, around=0.02):
    zero = rng.integers(-20, 20, shape) + (128 if dtype == "u1" else 0)
    return [scales(rng, *shape, around=around), np.asarray(zero, dtype)]


def quantized(rng, dtype, *shape):
    return [codes(rng, dtype, *shape), *parameters(rng, dtype)]


@sampled
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_quantize_and_dequantize(backend, rng, dtype, axis):
    shape, attributes = ((), {}) if axis is None else ((5,), {"axis": axis})
    scale, zero = scales(rng, *shape), rng.integers(0, 9, shape, dtype)
    check_node("QuantizeLinear", 3 * normal(rng, 5, 2, 5), scale, zero, **attributes)
    check_node("DequantizeLinear", rng.integers(0, 99, (5, 2, 5), dtype), scale, zero, **attributes)


@sampled
@both_types
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_arithmetic(backend, rng, op, dtype):
    inputs = [
        *quantized(rng, dtype, 4, 1, 19),
        *quantized(rng, dtype, 3, 1),
        *parameters(rng, dtype),
    ]
    check_node(op, *inputs, fed=(0, 3))


@both_types
def test_zero_points_may_be_left_out(evaluator, dtype):
    a, b, half = np.array([2, 100], dtype), np.array([4, 20], dtype), np.float32(0.5)
    (y,) = run_microsoft("QLinearAdd", a, half, None, b, half, None, np.float32(1))
    assert (y.dtype, y.tolist()) == (dtype, [3, 60])


WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}


@sampled
@both_types
@pytest.mark.parametrize(
    "op, attributes",
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {}),
        ("QLinearLeakyRelu", {"alpha": 0.3}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", WINDOW),
        ("QLinearAveragePool", {**WINDOW, "count_include_pad": 1, "channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_operators_of_one_tensor(backend, rng, op, attributes, dtype):
    inputs = *quantized(rng, dtype, 2, 4, 5, 7), *parameters(rng, dtype, around=0.01)
    check_node(op, *inputs, **attributes)


@sampled
@both_types
@pytest.mark.parametrize("opset, axis", [(13, {}), (13, {"axis": 1}), (11, {"axis": 1}), (11, {})])
def test_softmax(backend, rng, opset, axis, dtype):
    result = np.float32(1 / 256), np.asarray(0 if dtype == "u1" else -128, dtype)
    model, feeds = microsoft_node(
        "QLinearSoftmax", [*quantized(rng, dtype, 6, 3, 5), *result], fed=(0,), **axis
    )
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_same_codes(run(model, feeds)[0], run_on_peer(model, feeds)[0])


@sampled
@pytest.mark.parametrize("keepdims", [0, 1])
def test_mean(backend, rng, keepdims):
    """ONNX Runtime has no kernel for it."""
    x, scale, zero = quantized(rng, "u1", 6, 3, 5)
    mean = ((x - np.float64(zero)) * scale).mean((0, 2), keepdims=bool(keepdims))
    inputs = x, scale, zero, np.float32(0.01), np.uint8(100)
    (y,) = run_microsoft("QLinearReduceMean", *inputs, axes=[0, -1], keepdims=keepdims)
    assert_same_codes(y, np.uint8(np.round(mean / 0.01) + 100))


@sampled
@both_types
def test_concat_and_where(backend, rng, dtype):
    result = parameters(rng, dtype)
    parts = [
        *quantized(rng, dtype, 3, 9),
        codes(rng, dtype, 3, 2),
        *result,
        *quantized(rng, dtype, 3, 17),
    ]
    check_node("QLinearConcat", *result, *parts, axis=-1, fed=(2, 5, 8))
    sides = *quantized(rng, dtype, 3, 17), *quantized(rng, dtype, 17)
    check_node("QLinearWhere", normal(rng, 3, 1) > 0, *sides, *result)


@sampled
@both_types
@pytest.mark.parametrize("channels_last", [0, 1])
def test_images_in_either_layout(backend, rng, dtype, channels_last):
    x = quantized(rng, dtype, 2, 4, 5, 4)
    w = codes(rng, "i1", 6, 2, 3, 2), scales(rng, 6), np.zeros(6, "i1")
    inputs = *x, *w, *parameters(rng, dtype, around=0.1), rng.integers(-999, 999, 6, "i4")
    check_node("QLinearConv", *inputs, fed=(0,), group=2, channels_last=channels_last, **WINDOW)
    check_node("NhwcMaxPool", x[0], ceil_mode=channels_last, **WINDOW)


def weights(rng, dtype, *shape, by_column):
    return codes(rng, dtype, *shape), *parameters(rng, dtype, *shape[-1:] * by_column)


@sampled
@both_types
@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("optional", [True, False])
@pytest.mark.parametrize(
    "left, right", [((2, 5, 20), (20, 9)), ((20,), (20, 9)), ((5, 20), (2, 20, 9))]
)
def test_products_to_floats(backend, rng, dtype, by_column, optional, left, right):
    b, scale, zero = weights(rng, dtype, *right, by_column=by_column and len(right) == 2)
    rest = [zero, normal(rng, 9)] if optional else []
    check_node("DynamicQuantizeMatMul", normal(rng, *left), b, scale, *rest, fed=(0,))
    a, a_scale, a_zero = quantized(rng, "u1", *left)
    check_node(
        "MatMulIntegerToFloat", a, b, a_scale, scale, *[a_zero] * optional, *rest, fed=(0, 2, 4)
    )


@sampled
@pytest.mark.parametrize("left, right", [("u1", "u1"), ("u1", "i1"), ("i1", "i1")])
@pytest.mark.parametrize(
    "transposed, bias_shape, by_column, is_quantized",
    [
        (0, None, False, False),
        (1, (9,), True, True),
        (0, (5, 1), False, True),
        (1, (5, 9), True, False),
    ],
)
def test_gemm(backend, rng, left, right, transposed, bias_shape, by_column, is_quantized):
    inputs = [*quantized(rng, left, 5, 20), *weights(rng, right, 20, 9, by_column=by_column)]
    if transposed:
        inputs[0], inputs[3] = inputs[0].T.copy(), inputs[3].T.copy()
    inputs.append(bias_shape and rng.integers(-9999, 9999, bias_shape, "i4"))
    inputs += parameters(rng, left, around=0.1) * is_quantized
    check_node("QGemm", *inputs, fed=(0,), transA=transposed, transB=transposed, alpha=0.7)


@sampled
@both_types
@pytest.mark.parametrize("has_segments", [True, False])
def test_embeddings(backend, rng, dtype, has_segments):
    shapes = (11, 12), (6, 12), (2, 12), (12,), (12,)
    tables = [quantized(rng, dtype, *shape) for shape in shapes]
    words, segments, mask = (rng.integers(0, count, (2, 5), "i4") for count in (11, 2, 2))
    if not has_segments:
        segments, tables[2] = None, [None] * 3
    table_codes, table_scales, zeros = zip(*tables, strict=True)
    inputs = words, segments, *table_codes, mask, *table_scales, *zeros
    check_node("QEmbedLayerNormalization", *inputs, outputs=2, fed=(0, 1, 7))


@sampled
@both_types
@pytest.mark.parametrize("case", ["least", "padded", "past"])
def test_attention(backend, rng, dtype, case):
    x, x_scale, x_zero = quantized(rng, "u1", 2, 5, 16)
    w, w_scale, w_zero = weights(rng, dtype, 16, 48, by_column=case == "padded")
    inputs, options = [x, w, normal(rng, 48), x_scale, w_scale / np.float32(20)], {}
    if case == "padded":
        inputs += [np.int32([5, 3]), x_zero, w_zero]
        options = {"scale": 0.2, "mask_filter_value": -2.0}
    elif case == "past":
        inputs += [np.int32(np.arange(8) >= [[0], [2]]), x_zero, w_zero, normal(rng, 2, 2, 2, 3, 8)]
        options = {"unidirectional": 1, "outputs": 2}
    check_node("QAttention", *inputs, fed=(0, 3, 5, 6, 8), num_heads=2, **options)


@sampled
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("shape, dtype", [((7, 48), "f4"), ((7, 2, 40), "f2")])
def test_gather_from_bytes(backend, rng, bits, has_zeros, shape, dtype):
    """The three blocks do not fill the last byte of zero points. 7 and -8 are out of range."""
    *rows, length = shape
    data = codes(rng, "u1", *rows, length * bits // 8)
    zeros = [codes(rng, "u1", *rows, -(-3 * bits // 8))] * has_zeros
    inputs = data, np.int64([[6, 0, -2], [7, 6, -8]]), scales(rng, *rows, 3).astype(dtype), *zeros
    check_node(
        "GatherBlockQuantized", *inputs, fed=(1,), bits=bits, block_size=16, quantize_axis=-1
    )


@sampled
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", ["int4", "uint4"])
@pytest.mark.parametrize("gather_axis, quantize_axis", [(0, 2), (0, 0), (2, 0), (-2, -1)])
def test_gather_from_nibbles(backend, rng, dtype, has_zeros, gather_axis, quantize_axis):
    def nibbles(shape):
        return (rng.integers(0, 16, shape) - 8 * (dtype == "int4")).astype(
            getattr(ml_dtypes, dtype)
        )

    shape, blocks = [35, 3, 34], [35, 3, 34]
    blocks[quantize_axis] = 3
    indices = rng.integers(-shape[gather_axis], shape[gather_axis], (2, 4), "i4")
    inputs = nibbles(shape), indices, scales(rng, *blocks), *[nibbles(blocks)] * has_zeros
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    check_node("GatherBlockQuantized", *inputs, fed=(1,), block_size=16, **axes)


@sampled
@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"])
@pytest.mark.parametrize("block_size, blocks", [(16, (7, 3)), (0, (7, 1)), (16, (1, 3))])
def test_gather_from_narrow_floats(backend, rng, dtype, block_size, blocks):
    data, scale = normal(rng, 7, 40).astype(getattr(ml_dtypes, dtype)), scales(rng, *blocks)
    inputs = data, np.int64([6, -3]), scale
    (y,) = run_microsoft("GatherBlockQuantized", *inputs, fed=(1,), block_size=block_size)
    assert_close(y, (np.float32(data) * scale.repeat(block_size or 40, 1)[:, :40])[[6, -3]])


@pytest.mark.parametrize(
    "node, shape",
    [
        ("FusedMatMul<alpha = 0.5>", (16, 16)),
        ('FusedGemm<activation = "Relu">', (16, 16)),
        ('FusedConv<activation = "Relu">', (8, 8, 3)),
    ],
)
def test_fused_products_of_dequantised_tensors_sum_integers(evaluator, rng, node, shape):
    graph = f"""g (uint8{list(shape)} a) => (y) {{
        x = com.microsoft.DequantizeLinear(a, scale, zero)
        w = com.microsoft.DequantizeLinear(b, scale)
        y = com.microsoft.{node}(x, w) }}"""
    model = parse(graph, b=codes(rng, "i1", *shape), scale=scales(rng), zero=np.uint8(99))
    model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    feeds = {"a": codes(rng, "u1", *shape)}
    assert_close(*run(model, feeds), *run_on_peer(model, feeds), 1e-5, 1e-5)
    assert "i32(" in ow.explain(ow.load(model.SerializeToString()), feeds, emit="stages")


def lstm_inputs(rng, dtype, directions, by_gate, batch):
    def matrix(terms):
        shape = (directions, 24)[: 1 + by_gate]
        zero = np.full(shape, 125 if dtype == "u1" else 0, dtype)
        return codes(rng, dtype, directions, terms, 24), scales(rng, *shape, around=0.004), zero

    w, r = matrix(9), matrix(6)
    states = [normal(rng, directions, batch, 6) for _ in "hc"]
    biases, peepholes = normal(rng, directions, 48), normal(rng, directions, 18)
    return [normal(rng, 5, batch, 9), w[0], r[0], biases, None, *states, peepholes, *w[1:], *r[1:]]


@sampled
@both_types
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("case", ["least", "all", "lengths"])
def test_lstm(backend, rng, dtype, direction, case):
    """A state next to a tie may get another code, which all later steps see. The first of the five
    must agree far more closely than a float LSTM would."""
    directions, batch = 1 + (direction == "bidirectional"), 1 if case == "lengths" else 3
    inputs = lstm_inputs(rng, dtype, directions, case != "least", batch)
    attributes = {"direction": direction, "hidden_size": 6}
    if case == "least":
        inputs[3:8] = [None] * 5
    elif case == "all":
        attributes |= {"clip": 1.5, "input_forget": 1}
    else:
        inputs[4], inputs[0][3:] = np.int32([3]), 1000
    model, feeds = microsoft_node(
        "DynamicQuantizeLSTM", inputs, (0, 4, 5, 6), outputs=3, **attributes
    )
    results, expected = run(model, feeds), run_on_peer(model, feeds)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted, 0, 5e-3)
    assert np.mean(abs(results[0] - expected[0])[expected[0] != 0] < 1e-6) >= 1 / 5


def ones(spec):
    """An array from text such as "u1 2 3"."""
    dtype, *shape = spec.split()
    return np.ones([int(extent) for extent in shape], dtype)


@pytest.mark.parametrize(
    "op, inputs, attributes, words",
    [
        ("QLinearSigmoid", "u1 4, f4 4, u1, f4, u1", {}, "the scale"),
        ("QLinearSigmoid", "u1 4, f4, u1, f4, u1 2", {}, "zero point"),
        ("QLinearSigmoid", "u1 4, f4, u1, f4, i1", {}, "i8"),
        ("QLinearConcat", "f4, u1, u1 4, f4, u1, u1 4", {"axis": 0}, "input 6 is missing"),
        ("DynamicQuantizeMatMul", "f4 2 3, i1 3 4, f4 3", {}, "the scale is f32[3]"),
        ("MatMulIntegerToFloat", "u1 2 3, i1 3 4, f4, f4, u1, i1 5", {}, "the zero point is i8[5]"),
        ("QGemm", "u1 2 3, f4, u1, i1 3 4, f4, i1, i4 3", {}, "broadcast"),
        ("GatherBlockQuantized", "u1 5 64, i8 2, f4 5 2", {}, "that the scales have"),
        ("GatherBlockQuantized", "u1 5 64, i8 2, f4 5 1, u1 5 2", {}, "that the zero points have"),
        ("GatherBlockQuantized", "u1 5 64, i8 2, f4 5 1", {"bits": 3}, "bits is 3"),
        ("GatherBlockQuantized", "u1 5 64, i8 2, f4 5 1", {"block_size": 100}, "block_size is 100"),
        ("GatherBlockQuantized", "u1 5 64, i8 2, f4 5 1", {"quantize_axis": 0}, "its last axis"),
    ],
)
def test_refusals_at_load(op, inputs, attributes, words):
    model, _ = microsoft_node(op, [ones(spec) for spec in inputs.split(",")], **attributes)
    with pytest.raises(ow.Error, match=re.escape(words)) as refusal:
        ow.load(model.SerializeToString())
    assert f"{op} node" in str(refusal.value)
