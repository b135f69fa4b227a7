"""ONNX's types of 2 to 8 bits, against ml_dtypes, and GGUF's blocks, against ONNX's reference."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import opweld as ow
import opweld.backend
from onnx_folding import fold
from onnx_models import assert_close, parse, run, single_node

INTEGERS = ["int2", "uint2", "int4", "uint4"]
FLOATS = "float4e2m1 float6e2m3 float6e3m2 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz"
FLOATS = FLOATS.split()
TYPES = [*INTEGERS, *FLOATS, "float8e8m0"]
RANDOM = np.random.default_rng(0)


def number_of(name):
    return getattr(TensorProto, name.upper())


def dtype_of(name):
    return helper.tensor_dtype_to_np_dtype(number_of(name))


def every_value(name):
    return np.arange(2 ** int(re.search(r"\d", name)[0]), dtype="u1").view(dtype_of(name))


def drawn(name, *shape):
    values = every_value(name)
    return RANDOM.choice(values[np.isfinite(values.astype("f4"))], shape)


def run_node(op, *inputs, **attributes):
    names = [f"x{i}" for i in range(len(inputs))]
    return opweld.backend.run_node(helper.make_node(op, names, ["y"], **attributes), inputs)[0]


def assert_same(actual, expected):
    """The sign of a zero counts, and that of a NaN does not."""
    assert_close(actual, expected, 0, 0)
    actual, expected = actual.astype("f4"), expected.astype("f4")
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def around(values):
    """They, what lies halfway between them and beyond them, and the neighbours of all those."""
    values = np.unique(values.astype("f4"))
    values = values[np.isfinite(values)]
    beyond = values[-1] * np.float32(1 + np.arange(17) / 16) if values[-1] < 1e30 else []
    points = np.concatenate([values, values[1:] / 2 + values[:-1] / 2, beyond]).astype("f4")
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


@pytest.mark.parametrize("name", TYPES)
def test_every_value_is_decoded(backend, name):
    values = every_value(name)
    assert_same(run_node("Cast", values, to=TensorProto.FLOAT), values.astype("f4"))


@pytest.mark.parametrize("name", TYPES)
def test_a_cast_to_another_narrow_type_keeps_what_both_hold(evaluator, name):
    values = every_value(name)
    for other in TYPES:
        shared = values[np.isin(values.astype("f4"), every_value(other).astype("f4"))]
        shared = shared[np.isfinite(shared.astype("f4"))]
        expected = shared.astype("f4").astype(dtype_of(other))
        assert_close(run_node("Cast", shared, to=number_of(other)), expected, 0, 0)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_to_nearest_even(evaluator, name, saturate):
    x = np.concatenate([around(every_value(name)), np.float32([0, 1e-40, 1e30, np.inf])])
    x = np.concatenate([x, -x, np.float32([np.nan] * name.startswith("float8"))])
    largest = float(ml_dtypes.finfo(dtype_of(name)).max)
    expected = (np.clip(x, -largest, largest) if saturate else x).astype(dtype_of(name))
    assert_same(run_node("Cast", x, to=number_of(name), saturate=saturate), expected)


def test_a_double_is_rounded_once(evaluator):
    x = np.float64([1.0625 + 1e-12, 1.1875 - 1e-12, 2 - 1e-12, 1e300])
    assert run_node("Cast", x, to=TensorProto.FLOAT8E4M3FN).tolist() == [1.125, 1.125, 2, 448]


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_by_their_mode(evaluator, mode):
    x = np.concatenate([around(every_value("float8e8m0")), np.float32([0, 3e38, np.nan])])
    actual = run_node("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode=mode)
    assert_same(actual, numpy_helper.to_float8e8m0(x, True, mode))


def test_powers_of_two_outside_their_range(evaluator):
    """As in the table of Cast's specification."""
    x, options = np.float32([0, 1e-40, np.inf, 3.3e38]), {"to": TensorProto.FLOAT8E8M0}
    assert run_node("Cast", x, **options).view("u1").tolist() == [0, 0, 254, 254]
    assert np.isnan(run_node("Cast", x, **options, saturate=0, round_mode="nearest")).all()


@pytest.mark.parametrize("name", INTEGERS)
def test_a_cast_to_integers_wraps_and_quantising_saturates(evaluator, name):
    x, dtype = np.arange(-40, 40), dtype_of(name)
    assert_same(run_node("Cast", x, to=number_of(name)), x.astype(dtype))
    limits = ml_dtypes.iinfo(dtype)
    expected = np.clip(np.rint(x / 2) + 1, limits.min, limits.max).astype(dtype)
    assert_same(run_node("QuantizeLinear", np.float32(x), np.float32(2), dtype.type(1)), expected)


def with_weight(nodes, weight, ports="", **weights):
    model = parse(f"g ({ports}) => (y) {{ {nodes} }}", 28, 13, **weights)
    if "Constant" in nodes:
        model.graph.node[0].attribute.append(helper.make_attribute("value", weight))
    else:
        model.graph.initializer.append(weight)
    return model


@pytest.mark.parametrize("shape", [(3,), (5, 40), (7, 23)])
@pytest.mark.parametrize("name", TYPES)
def test_weights_in_each_encoding(evaluator, name, shape):
    values = drawn(name, *shape)
    listed = helper.make_tensor("w", number_of(name), shape, values.ravel())
    assert listed.int32_data
    for weight in (numpy_helper.from_array(values, "w"), listed):
        for start in ("", "w = Constant()"):
            (y,) = run(with_weight(f"{start} t = Transpose(w) y = Cast<to = 1>(t)", weight), {})
            assert_same(y, numpy_helper.to_array(weight).T.astype("f4"))


def blocked_product(name):
    w, zero = drawn(name, 64, 48), drawn(name, 2, 48)
    scale = np.float32(RANDOM.uniform(0.5, 1, (2, 48)))
    nodes = "v = DequantizeLinear<axis = 0, block_size = 32>(w, scale, zero) y = MatMul(x, v)"
    model = with_weight(
        nodes, numpy_helper.from_array(w, "w"), "float[5, 64] x", scale=scale, zero=zero
    )
    x = np.float32(RANDOM.normal(size=(5, 64)))
    return model, x, x @ ((w.astype("f8") - zero.astype("f8").repeat(32, 0)) * scale.repeat(32, 0))


@pytest.mark.parametrize("name", ["int4", "uint2", "float4e2m1"])
def test_a_packed_weight_is_read_where_it_lies(tmp_path, name):
    model, x, expected = blocked_product(name)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    loaded = ow.load(tmp_path / "m.onnx")
    assert_close(loaded.run({"x": x})["y"], np.float32(expected), 1e-4, 1e-4)
    row = 12 if name == "uint2" else 24
    assert f"u8[64, {row}]" in ow.explain(loaded, {"x": x}, emit="stages")


@pytest.mark.parametrize("raw", [True, False])
def test_a_packed_weight_of_the_wrong_length_is_refused(raw):
    weight = helper.make_tensor("w", TensorProto.INT4, [5], b"abc" if raw else [1] * 5, raw)
    weight.dims[0] = 7
    with pytest.raises(ow.ModelError, match=r"'w' is int4\[7\], which takes 4 bytes, but it has 3"):
        ow.load(with_weight("y = Identity(w)", weight).SerializeToString())


def test_ports_take_their_own_type_or_its_bytes(evaluator):
    graph = """g (int4[3] a, float8e5m2[2] b) => (int4[4] c, float8e5m2[1, 2] d) {
        c = Pad(a, pads) d = Unsqueeze(b, axes) }"""
    model = ow.load(parse(graph, pads=np.int64([1, 0]), axes=np.int64([0])).SerializeToString())
    assert [port.dtype for port in model.inputs] == ["int4", "float8e5m2"]
    a, b = np.int8([-8, 7, -1]), np.uint8([0x3C, 0xC0])
    for feeds in ((a, b), (a.astype(ml_dtypes.int4), b.view(ml_dtypes.float8_e5m2))):
        c, d = model.run(dict(zip("ab", feeds, strict=True))).values()
        assert (c.dtype.name, c.tolist()) == ("int4", [0, -8, 7, -1])
        assert (d.dtype.name, d.tolist()) == ("float8_e5m2", [[1, -2]])
    with pytest.raises(ow.DTypeError, match="float8_e4m3fn"):
        model.run({"a": a, "b": b.view(ml_dtypes.float8_e4m3fn)})


def test_a_loop_carries_and_stacks_them(evaluator):
    graph = """g (int4[2] x) => (float[2] y, int4[3, 2] all) {
        last, all = Loop(count, "", x) <body = b (i, go, before) => (on, after, row) {
            on = Identity(go) row = Identity(before) wide = Cast<to = 3>(before)
            twice = Add(wide, wide) after = Cast<to = 22>(twice) }>
        y = Cast<to = 1>(last) }"""
    y, rows = run(parse(graph, count=np.int64(3)), {"x": np.int8([1, -3])})
    assert (y.tolist(), rows.tolist()) == ([-8, -8], [[1, -3], [2, -6], [4, 4]])


def test_the_few_operators_that_read_their_values(evaluator):
    x = every_value("float8e5m2")
    assert_close(run_node("IsNaN", x), np.isnan(x))
    assert_close(run_node("IsInf", x, detect_negative=0), x.astype("f4") == np.inf)
    assert_same(run_node("Dropout", x), x)
    assert_close(run_node("BitCast", x, to=TensorProto.INT8), x.view("i1"))
    nibbles = every_value("uint4")
    assert_same(run_node("BitCast", nibbles, to=TensorProto.INT4), nibbles.view(ml_dtypes.int4))


def test_a_product_of_8_bit_floats(evaluator):
    dtype, scale = dtype_of("float8e4m3fn"), np.float32(0.5)
    a, b = (RANDOM.integers(-8, 8, shape).astype(dtype) for shape in [(3, 5), (5, 4)])
    zero = dtype.type(0)
    y = run_node("QLinearMatMul", a, scale, zero, b, scale, zero, scale, zero)
    assert_close(y, (a.astype("f4") @ b.astype("f4") * scale).astype(dtype), 0, 0)


@pytest.mark.parametrize("op", ["Add", "Equal", "MatMul"])
def test_arithmetic_on_them_is_refused(evaluator, op):
    x = drawn("float8e4m3fn", 2, 2)
    with pytest.raises(ow.DTypeError, match=r"cannot compute with float8e4m3fn\[2, 2\]"):
        run(*single_node(op, [x, x]))


@pytest.mark.parametrize("name", ["int4", "uint2", "float6e3m2", "float8e4m3fn"])
def test_folding_quantises_and_moves_weights_and_never_expands_them(evaluator, name):
    nodes = f"""q = QuantizeLinear<output_dtype = {number_of(name)}>(w, scale)
        t = Transpose(q) v = DequantizeLinear(t, scale) c = Cast<to = 1>(t) s = Add(v, c)
        y = Mul(s, x)"""
    values = drawn(name, 9, 21)
    weight = numpy_helper.from_array(values.astype("f4") * 2, "w")
    model = with_weight(nodes, weight, "float x", scale=np.float32(2))
    folded = fold(model, growth_limit=1 << 30)
    assert folded.ops == "DequantizeLinear Cast Add Mul"
    assert_same(folded.weights["t"], values.T)
    assert_close(*run(folded.model, {"x": np.float32(1)}), values.T.astype("f4") * 3)


# ---- GGUF ----


def packed_node(name, length, shape):
    x = RANDOM.integers(0, 256, length, np.uint8)
    return single_node("DequantizePacked", [x], 29, format=name, shape=shape)


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_each_format_is_decoded(evaluator, name):
    elements, length = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    model, feeds = packed_node(name, 12 * length, [4, 3 * elements])
    with np.errstate(all="ignore"):
        assert_same(*run(model, feeds), *ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize(
    ("name", "length", "shape", "message"),
    [
        ("gguf:q4_0", 35, [2, 32], r"takes u8\[36\]"),
        ("gguf:q4_0", 36, [4, 16], "a multiple of 32"),
        ("q4_0", 36, [2, 32], "none of ONNX's"),
    ],
)
def test_wrong_blocks_are_refused_at_load(name, length, shape, message):
    with pytest.raises(ow.Error, match=f"DequantizePacked.*{message}"):
        ow.load(packed_node(name, length, shape)[0].SerializeToString())


@pytest.mark.parametrize("name", ["gguf:iq1_m", "gguf:iq3_xxs"])
def test_weights_from_a_codebook_are_multiplied(backend, name):
    length = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]][1]
    text = f"""g (float[2, 512] x) => (y) {{
        w = DequantizePacked<format = "{name}", shape = [64, 512]>(blocks)
        y = Gemm<transB = 1>(x, w) }}"""
    blocks = RANDOM.integers(0, 256, 128 * length, np.uint8) & 0xBF  # so the scales are finite
    model, feeds = parse(text, 29, blocks=blocks), {"x": RANDOM.random((2, 512), "f")}
    (expected,) = ReferenceEvaluator(model).run(None, feeds)
    assert_close(*run(model, feeds), expected, 1e-4, 1e-5 * np.abs(expected).max())
