"""Quantised operators and quantise-dequantise graphs, against ONNX Runtime and NumPy."""

import re

import numpy as np
import onnx
import pytest

import opweld as ow
from onnx_folding import fold
from onnx_models import (
    assert_close,
    check_against_peer,
    parse,
    run,
    run_node,
    run_on_peer,
    single_node,
)

F32, U8, I8 = np.float32, np.uint8, np.int8
RANDOM = np.random.default_rng(0)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape):
    return F32(RANDOM.uniform(0.01, 0.02, shape))


def explained(model, feeds, form):
    return ow.explain(ow.load(model.SerializeToString()), feeds, emit=form)


# ---- Single operators ----


@pytest.mark.parametrize("dtype", [U8, I8, np.uint16, np.int16])
def test_quantising_divides_rounds_to_even_and_saturates(backend, dtype):
    scale = F32(0.3)
    halves = F32(np.arange(-600, 600) / 2) * scale
    x = np.concatenate([halves, np.nextafter(halves, F32(0)), F32([1e6, -1e6, np.inf, -np.inf])])
    limits = np.iinfo(dtype)
    expected = np.clip(np.rint(x / scale) + 3, limits.min, limits.max).astype(dtype)
    assert_close(run_node("QuantizeLinear", x, scale, dtype(3)), expected)


@pytest.mark.parametrize(("dtype", "zero"), [(U8, 0), (U8, 77), (I8, -5), (np.uint16, 40001)])
def test_kernels_quantise_to_the_bits_of_the_evaluator(dtype, zero):
    """A kernel rounds by adding a large number, and skips the codes if it dequantises them too."""
    graph = "g (float[N] x) => (q, y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    model = parse(graph, s=F32(0.5), z=dtype(zero))
    x = F32([*np.arange(-600, 600) / 4, -0.0, -0.1, 1e5, 3e38, -3e38, np.inf, -np.inf, np.nan])
    compiled = run(model, {"x": x})
    ow.configure(device="eval")
    assert [y.tobytes() for y in compiled] == [y.tobytes() for y in run(model, {"x": x})]


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((1,), {}),
        ((7,), {}),
        ((2,), {"axis": 0}),
        ((3,), {"axis": -1}),
        ((2, 3, 3), {"block_size": 3}),
        ((2, 1, 3), {"block_size": 1000}),
        ((2, 7, 2), {"block_size": 2, "axis": 2}),
    ],
)
def test_each_granularity(evaluator, shape, attributes):
    scale, zero = scales(*shape), codes(I8, *shape)
    x = F32(RANDOM.normal(size=(2, 7, 3)))
    check_against_peer("QuantizeLinear", x, scale, zero, **attributes)
    check_against_peer("DequantizeLinear", codes(I8, 2, 7, 3), scale, zero, **attributes)


def test_precision_is_that_of_the_division(evaluator):
    x = F32(RANDOM.uniform(0, 75, 500))
    expected = U8(np.rint(x.astype("f2") / np.float16(0.3)))
    assert_close(run_node("QuantizeLinear", x, F32(0.3), opset=23, precision=10), expected)


@pytest.mark.parametrize("x", [[0, 0], [1, 2.5], [-1, -2.5], [-3, 0.1, 7]])
def test_dynamic_quantising_keeps_zero_in_its_range(evaluator, x):
    check_against_peer("DynamicQuantizeLinear", F32(x), outputs=3)


@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 9), (9, 4), (5,), (4,)),
        ((2, 5, 9), (9, 4), (), (4,)),
        ((2, 5, 9), (2, 9, 4), (2, 5, 1), (2, 1, 4)),
        ((9,), (9, 4), (), (4,)),
        ((5, 9), (9,), (5,), ()),
    ],
)
def test_zero_points_by_rows_and_columns(evaluator, shapes):
    a, b, a_zero, b_zero = map(lambda t, shape: codes(t, *shape), (U8, I8, U8, I8), shapes)
    left = np.int32(a) - (a_zero[:, None] if a_zero.ndim == 1 else a_zero)
    assert_close(run_node("MatMulInteger", a, b, a_zero, b_zero), left @ (np.int32(b) - b_zero))


@pytest.mark.parametrize(
    "attributes",
    [{"pads": [1, 2, 0, 1]}, {"group": 2, "strides": [2, 1]}, {"dilations": [2, 1], "group": 4}],
)
def test_integer_convolutions_pad_with_the_zero_point(evaluator, attributes):
    x, w = codes(U8, 2, 4, 6, 5), codes(U8, 8, 4 // attributes.get("group", 1), 3, 2)
    check_against_peer("ConvInteger", x, w, U8(9), U8(100), **attributes)
    weights = w, scales(8), np.full(8, 120, U8)
    inputs = x, F32(0.1), U8(99), *weights, F32(0.3), U8(128), np.int32(codes(np.int16, 8))
    check_against_peer("QLinearConv", *inputs, **attributes)


X, W = codes(U8, 4, 6), codes(I8, 6, 5)
IMAGE, FILTERS = codes(U8, 1, 2, 3), codes(U8, 4, 2, 1)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("DequantizeLinear", (X, scales(5)), {}, r"the scale is f32\[5\]"),
        ("DequantizeLinear", (X, scales(6), codes(U8, 4)), {}, "the scale and the zero point"),
        ("DequantizeLinear", (X, scales(4, 6)), {}, "without block_size"),
        ("DequantizeLinear", (X, scales(4, 2)), {"block_size": 2}, "the blocks of 2"),
        ("DequantizeLinear", (X, scales(6)), {"axis": 2}, "no axis 2"),
        ("DequantizeLinear", (X, scales(), I8(0)), {}, "must be the same"),
        ("QuantizeLinear", (F32(X), scales()), {"block_size": -1}, "must not be negative"),
        ("QuantizeLinear", (F32(X), scales(), U8(0)), {"output_dtype": 3}, "output_dtype is i8"),
        ("QuantizeLinear", (F32(X), scales()), {"output_dtype": 1}, "cannot quantise to f32"),
        ("MatMulInteger", (X, W, codes(U8, 6)), {}, r"the zero point is u8\[6\]"),
        ("MatMulInteger", (X, W, X), {}, "changes along the summed axis"),
        ("MatMulInteger", (np.int16(X), W), {}, "must be u8 or i8"),
        ("ConvInteger", (IMAGE, FILTERS, codes(U8, 2)), {}, "must have one element"),
        ("ConvInteger", (IMAGE, FILTERS, U8(0), codes(U8, 2)), {}, "along axis 0"),
    ],
)
def test_wrong_parameters_are_refused_at_load_by_node(op, inputs, attributes, message):
    with pytest.raises(ow.Error, match=f"{op}.*{message}"):
        ow.load(single_node(op, inputs, **attributes)[0].SerializeToString())


WRONG = "r = DequantizeLinear<axis = 0>(x, s)"
BRANCHES = f"""<then_branch = a () => (float[2, 4] r) {{ {WRONG} }},
    else_branch = b () => (float[2, 4] r) {{ r = Cast<to = 1>(x) }}>"""
NESTS = {
    "If": f"y = If(flag) {BRANCHES} }}",
    "Loop": f"""y = Loop(two, "") <body = b (int64 i, bool go) => (bool on, r) {{
        on = Identity(go)  {WRONG} }}> }}""",
    "Decode": f"""y = own.Decode(x, s) }}
        <domain: "own", opset_import: ["": 21]> Decode (x, s) => (r) {{ {WRONG} }}""",
}


def nested(nodes):
    text = f"g (uint8[2, 4] x, bool flag) => (y) {{ {nodes}"
    model = parse(text, s=F32([1, 2, 3]), two=2, never=False)
    model.opset_import.append(onnx.helper.make_opsetid("own", 1))
    return ow.load(model.SerializeToString())


@pytest.mark.parametrize("outer", NESTS)
def test_they_are_refused_at_load_in_subgraphs_and_functions_too(outer):
    with pytest.raises(ow.ShapeError, match=f"{outer}.*DequantizeLinear.*along axis 0"):
        nested(NESTS[outer])


def test_a_branch_that_is_never_taken_is_not_refused(evaluator):
    x = codes(U8, 2, 4)
    y = nested(f"y = If(never) {BRANCHES} }}").run({"x": x, "flag": True})["y"]
    assert np.array_equal(y, x)


# ---- Quantise-dequantise graphs ----

PARAMETERS = {"s": F32(0.05), "z": U8(117), "t": F32(0.11), "u": U8(131)}


def between(nodes, shape, scale="t, u", **weights):
    """The nodes go from x, which is dequantised, to y, which is quantised."""
    model = parse(
        f"""g (uint8{list(shape)} codes) => (result) {{
            x = DequantizeLinear(codes, s, z)
            {nodes}
            result = QuantizeLinear(y, {scale}) }}""",
        **PARAMETERS,
        **weights,
    )
    return model, {"codes": codes(U8, *shape)}


def sums_integers(model, feeds):
    return re.search(r"i32\(", explained(model, feeds, "stages"))


def assert_nearly_equal(actual, expected):
    """Floats round on their way, so a value next to a tie may go to the other side."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    differences = abs(np.int32(actual) - expected)
    assert differences.max() <= 1
    assert differences.sum() <= 1 + differences.size // 200


def weights_of(*shape, axis=0, dtype=I8):
    channels = shape[axis]
    scale = scales(channels) / F32(np.sqrt(np.prod(shape) / channels))
    zero = codes(dtype, channels) if dtype == U8 else np.zeros(channels, I8)
    bias = {"bq": np.int32(codes(np.int16, channels) // 16), "bs": scale * PARAMETERS["s"]}
    return {"wq": codes(dtype, *shape), "ws": scale, "wz": zero, **bias}


W0 = "w = DequantizeLinear<axis = 0>(wq, ws, wz) b = DequantizeLinear<axis = 0>(bq, bs)"
W1 = W0.replace("0", "1", 1)
PRODUCTS = {
    "conv": (f"{W0} y = Conv<pads = [1, 1, 1, 1]>(x, w, b)", (1, 4, 5, 5), weights_of(8, 4, 3, 3)),
    "groups": (
        f"{W0} c = Conv<group = 2, strides = [2]>(x, w) y = Relu(c)",
        (2, 4, 9),
        weights_of(8, 2, 3, dtype=U8),
    ),
    "padded": (
        f"{W0} pads = Constant<value_ints = [0, 0, 2, 0, 0, 1]>() p = Pad(x, pads) y = Conv(p, w)",
        (1, 4, 9),
        weights_of(6, 4, 3),
    ),
    "matmul": (f"{W1} p = MatMul(x, w) y = Add(p, b)", (2, 5, 16), weights_of(16, 9, axis=1)),
    "transposed": (f"{W0} v = Transpose(w) y = MatMul(x, v)", (5, 16), weights_of(9, 16, dtype=U8)),
    "gemm": (
        f"{W0} f = Flatten(x) y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(f, w, b)",
        (5, 4, 4),
        weights_of(9, 16),
    ),
    "vector": (f"{W1} y = MatMul(x, w)", (16,), weights_of(16, 9, axis=1)),
    "attention": ("k = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, k)", (2, 9, 3), {}),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_of_dequantised_tensors_sum_integers(evaluator, name):
    nodes, shape, weights = PRODUCTS[name]
    model, feeds = between(nodes, shape, **weights)
    assert_nearly_equal(*run(model, feeds), *run_on_peer(model, feeds))
    assert sums_integers(model, feeds)


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        (f"{W0} y = MatMul(x, w)", weights_of(16, 9)),
        (
            "w = DequantizeLinear<axis = 0, block_size = 8>(wq, ws) y = MatMul(x, w)",
            {"wq": codes(I8, 16, 9), "ws": scales(2, 9) / 4},
        ),
        (
            "w = DequantizeLinear(wq, ws) y = MatMul(x, w)",
            {"wq": codes(np.int16, 16, 9), "ws": F32(1e-5)},
        ),
    ],
)
def test_other_products_stay_right(evaluator, nodes, weights):
    model, feeds = between(nodes, (5, 16), **weights)
    assert_nearly_equal(*run(model, feeds), *run_on_peer(model, feeds))


@pytest.mark.parametrize(
    ("op", "left", "right"), [("MatMul", [1, "K"], ["K", 1]), ("Conv", [1, "K", 1], [4, "K", 1])]
)
@pytest.mark.parametrize("declared", ["70000", "K"])
def test_a_long_sum_does_not_overflow(evaluator, op, left, right, declared):
    a, b = (str(shape).replace("'K'", declared) for shape in (left, right))
    graph = f"""g (uint8{a} a, uint8{b} b) => (y) {{
        x = DequantizeLinear(a, s) w = DequantizeLinear(b, s) y = {op}(x, w) }}"""
    a, b = (np.full([70000 if n == "K" else n for n in shape], 255, U8) for shape in (left, right))
    (y,) = run(parse(graph, s=F32(0.5)), {"a": a, "b": b})
    assert y.ravel() == pytest.approx(70000 * 127.5**2, rel=1e-5)


@pytest.mark.parametrize("shape", [(0, 4, 3), (1, 4, 1), (3, 4, 7)])
def test_free_sizes_half_floats_and_scales_from_data(evaluator, shape):
    graph = f"""g (float[N, 4, L] image) => (y) {{
        q, s, z = DynamicQuantizeLinear(image) h = Cast<to = 10>(s) x = DequantizeLinear(q, h, z)
        {W0} y = Conv<pads = [1, 1]>(x, w, b) }}"""
    weights = weights_of(8, 4, 3)
    weights |= {name: weights[name].astype("f2") for name in ("ws", "bs")}
    model, feeds = parse(graph, **weights), {"image": F32(RANDOM.normal(size=shape))}
    (y,) = run(model, feeds)
    assert (y.dtype, y.shape) == (np.float16, (shape[0], 8, shape[2]))
    if y.size:
        assert_close(y, *run_on_peer(model, feeds), 1e-2, 1e-2)


MOVES = [
    "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)",
    "y = Transpose(x)",
    "y = DepthToSpace<blocksize = 2>(x)",
    "i = Constant<value_ints = [3, 0, 0]>() y = Gather<axis = 1>(x, i)",
    'f = Constant<value_floats = [1.0, 1.0, 2.0, 1.5]>() y = Resize(x, "", f)',
    "p = Constant<value_ints = [0, 0, 1, 2, 0, 0, 3, 0]>() y = Pad(x, p)",
    "a, b = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 2>(b, a)",
]


@pytest.mark.parametrize("nodes", MOVES)
def test_moves_between_equal_scales_run_on_the_codes(evaluator, nodes):
    for scale in ("t, u", "s, z"):
        model, feeds = between(nodes, (1, 4, 6, 6), scale)
        assert_close(*run(model, feeds), *run_on_peer(model, feeds))
    assert "f32(" not in explained(model, feeds, "groups")


@pytest.mark.parametrize(
    "nodes",
    [
        "n = Neg(s) m = DequantizeLinear(codes, n, z) y = MaxPool<kernel_shape = [2, 2]>(m)",
        'f = Constant<value_floats = [1.0, 1.0, 2.0, 1.0]>() y = Resize<mode = "linear">(x, "", f)',
        "p = Constant<value_ints = [0, 0, 1, 2, 0, 0, 3, 0]>() y = Pad(x, p, t)",
        "m = DequantizeLinear(codes, t, z) r = Relu(x) y = Concat<axis = 1>(x, m, r)",
    ],
)
def test_what_only_looks_like_a_move(evaluator, nodes):
    model, feeds = between(nodes, (1, 4, 6, 6))
    assert_nearly_equal(*run(model, feeds), *run_on_peer(model, feeds))


def residual_block():
    def layer(x, y, n):
        return f"""w{n} = DequantizeLinear<axis = 0>(wq{n}, ws{n}, wz{n})
            b{n} = DequantizeLinear<axis = 0>(bq{n}, bs{n})
            c{n} = Conv<auto_pad = "SAME_UPPER">({x}, w{n}, b{n})
            q{n} = QuantizeLinear(c{n}, s, z) {y} = DequantizeLinear(q{n}, s, z)\n"""

    nodes = layer("x", "a", 0) + layer("a", "b", 1) + layer("b", "c", 2) + "y = Add(a, c)"
    weights = {
        f"{name}{n}": array
        for n, taps in enumerate([1, 3, 1])
        for name, array in weights_of(32, 32, taps, taps).items()
    }
    return between(nodes, (1, 32, 12, 12), **weights)


def test_a_network_stores_only_bytes():
    model, feeds = residual_block()
    sizes = re.findall(r"allocate \S+ (\d+) bytes", explained(model, feeds, "plan"))
    assert max(map(int, sizes)) < 4 * feeds["codes"].size
    assert_nearly_equal(*run(model, feeds), *run_on_peer(model, feeds))


@pytest.mark.parametrize(
    ("channels", "left", "right"), [(8, U8, I8), (24, I8, I8), (40, U8, U8), (112, I8, U8)]
)
def test_a_depthwise_block_of_any_width_is_exact(backend, channels, left, right):
    """Its bytes need not fill a register."""
    graph = """g (float[1, C, 6, 7] image) => (y) {
        x = QuantizeLinear(image, s, z)
        d = QLinearConv<group = C, pads = [1, 1, 1, 1]>(x, s, z, dq, ds, dz, t, z)
        p = QLinearConv(d, t, z, pq, ps, pz, t, z)
        a = DequantizeLinear(p, t, z) b = DequantizeLinear(d, t, z) sum = Add(a, b)
        r = QuantizeLinear(sum, t, z) y = ConvInteger(r, pq, z) }"""
    weights = {"s": F32(0.02), "t": F32(0.07), "z": left(101)}
    for name, shape in {"d": (channels, 1, 3, 3), "p": (channels, channels, 1, 1)}.items():
        own = weights_of(*shape, dtype=right)
        weights |= {name + kind: own["w" + kind] for kind in "qsz"}
    model = parse(re.sub(r"\bC\b", str(channels), graph), **weights)
    feeds = {"image": F32(RANDOM.normal(size=(1, channels, 6, 7)))}
    compiled = run(model, feeds)
    if ow.info()["device"] == "cpu":
        assert explained(model, feeds, "groups").count("product(") == 3
    ow.configure(device="eval")
    assert_close(*compiled, *run(model, feeds))


def test_gathered_codes_stay_in_rows():
    graph = """g (int64[B, S] ids) => (y) {
        t = DequantizeLinear(table, s) e = Gather(t, ids) r = Relu(e) y = MatMul(r, w) }"""
    model = parse(graph, table=codes(U8, 50, 24), s=F32(0.5), w=scales(24, 16))
    stages = explained(model, {"ids": np.zeros((2, 5), np.int64)}, "stages")
    assert not re.search(r"0\.\.24, k\d in 0\.\.S", stages)


def test_codes_are_what_a_region_hands_on(evaluator):
    nodes = f"""{W1} found = NonZero(codes) count = Size(found) f = Cast<to = 1>(count)
        g = Min(f, t) p = MatMul(x, w) y = Add(p, g)"""
    model, feeds = between(nodes, (5, 16), **weights_of(16, 9, axis=1))
    assert_nearly_equal(*run(model, feeds), *run_on_peer(model, feeds))
    assert sums_integers(model, feeds)


@pytest.mark.parametrize("name", ["conv", "transposed", "gemm"])
def test_folding_leaves_the_form_that_runtimes_look_for(evaluator, name):
    nodes, shape, weights = PRODUCTS[name]
    model, feeds = between(nodes, shape, **weights)
    folded = fold(model, growth_limit=1 << 30)
    used = [node.op_type for node in model.graph.node if node.output != ["b"] or "b)" in nodes]
    assert folded.ops.split() == used
    assert_close(*run(folded.model, feeds), *run(model, feeds))


def test_folding_keeps_a_quantised_matmul_and_a_batch_norm_apart(evaluator):
    ones = {name: scales(9) for name in ("gain", "shift", "mean", "variance")}
    for nodes, shape, weights in [
        (f"{W1} p = MatMul(x, w) y = Add(p, b)", (5, 16), weights_of(16, 9, axis=1)),
        (
            f"{W0} c = Conv(x, w, b) y = BatchNormalization(c, gain, shift, mean, variance)",
            (1, 4, 5),
            weights_of(9, 4, 1) | ones,
        ),
    ]:
        model, _ = between(nodes, shape, **weights)
        assert fold(model).ops.split() == [node.op_type for node in model.graph.node]
