"""One plan serves every size, and every value that steers an operator."""

import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import opweld as ow
from onnx_cases import all_cases
from onnx_models import assert_close, describe, parse, run, run_on_peer

IMAGES = [(24, 24), (17, 24), (32, 19), (21, 23), (40, 26), (12, 37)]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def i64(*values):
    return np.int64(values)


def check_runs(backend, model, calls, atol=2e-5):
    """They agree with ONNX Runtime, and only the first compiles. A GPU has classes of sizes."""
    loaded = ow.load(model.SerializeToString())
    for count, feeds in enumerate(calls):
        before = ow.info()["compilations"]
        results = loaded.run(feeds).values()
        assert count == 0 or ow.info()["compilations"] == before or backend.is_gpu
        for actual, expected in zip(results, run_on_peer(model, feeds), strict=True):
            assert_close(actual, expected, 1e-4, atol)


def count_plans(model, calls):
    loaded = ow.load(model.SerializeToString())
    return len({ow.explain(loaded, feeds, emit="plan") for feeds in calls})


def resize(arguments, mode="linear", registration="half_pixel", more=""):
    settings = f'mode = "{mode}", coordinate_transformation_mode = "{registration}"{more}'
    return f"y = Resize<{settings}>({arguments})"


def padded_to_eights(mode):
    return f"""size = Shape<start = 2>(x)
        rest = Mod(size, eight)
        lacking = Sub(eight, rest)
        after = Mod(lacking, eight)
        pads = Concat<axis = 0>(six_zeros, after)
        y = Pad<mode = "{mode}">(x, pads)"""


LIKE_OTHER = "size = Shape(other) "
FLOAT_SIZE = "size = Shape<start = 2>(other) real = Cast<to = 1>(size) "
SCALES = FLOAT_SIZE + "part = Div(real, grid) scales = Concat<axis = 0>(two_ones, part) "
WIDTH = "size = Shape(x) width = Gather(size, three) real = Cast<to = 1>(width) "
WEIGHTS = {
    "k3": normal(3, 3, 3, 3),
    "k5": normal(3, 3, 5, 4),
    "eight": i64(8),
    "three": np.int64(3),
    "six_zeros": i64(*[0] * 6),
    "two_ones": np.float32([1, 1]),
    "grid": np.float32([6.9, 6.9]),
    "table": normal(1, 3, 6, 6),
    "odd_scales": np.float32([1, 1, 0.7, 1.3]),
    "half": np.float32(0.5),
    "crop": i64(21, 24),
}
BY_SIZE = {
    "same_upper": 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, k3)',
    "same_lower": 'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(x, k5)',
    "transposed": 'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, k3)',
    "same_pool": """y = AveragePool<auto_pad = "SAME_UPPER", strides = [2, 2],
        kernel_shape = [3, 2]>(x)""",
    "ceil_mode": """t = MaxPool<ceil_mode = 1, strides = [2, 2], kernel_shape = [3, 3]>(x)
        y = MaxPool<ceil_mode = 1, strides = [2, 2], kernel_shape = [2, 2]>(t)""",
    "ceil_mean": """y = AveragePool<ceil_mode = 1, strides = [2, 2], kernel_shape = [3, 3],
        pads = [1, 1, 1, 1], count_include_pad = 1>(x)""",
    "pad": padded_to_eights("constant"),
    "reflect": padded_to_eights("reflect"),
    "nearest": LIKE_OTHER + resize("x, , , size", "nearest", "asymmetric"),
    "corners": LIKE_OTHER + resize("x, , , size", "linear", "align_corners"),
    "pytorch": LIKE_OTHER + resize("table, , , size", "cubic", "pytorch_half_pixel"),
    "antialias": LIKE_OTHER + resize("x, , , size", more=", antialias = 1"),
    "aspect": "size = Shape<start = 2>(other) "
    + resize("x, , , size", more=', axes = [2, 3], keep_aspect_ratio_policy = "not_larger"'),
    "computed_scales": SCALES + resize("table, , scales", "cubic"),
    "odd_scales": resize("x, , odd_scales", registration="half_pixel_symmetric"),
    "float_range": WIDTH + "y = Range(half, real, half)",
    "float_depth": WIDTH + "y = OneHot(eight, real, grid)",
    "top_k": "y, positions = TopK(x, eight)",
    "split": "y, rest = Split<axis = 3, num_outputs = 2>(x)",
    "squeeze": "y = Squeeze(x)",
    "last_row": "size = Shape(x) n = Gather(size, three) i = Div(n, three) "
    "y = Gather<axis = 3>(x, i)",
    "crop": "y = CenterCropPad<axes = [2, 3]>(x, crop)",
}


@pytest.mark.parametrize("name", BY_SIZE)
def test_image_sizes(backend, name):
    graph = f"g (float[1, 3, h, w] x, float[1, 3, p, q] other) => (y) {{ {BY_SIZE[name]} }}"
    model = parse(graph, **WEIGHTS)
    others = [(24, 24), (30, 7), (11, 19), (7, 45), (41, 27), (24, 18)]
    calls = [
        {"x": normal(1, 3, *own), "other": normal(1, 3, *other)}
        for own, other in zip(IMAGES, others, strict=True)
    ]
    check_runs(backend, model, calls)
    assert count_plans(model, calls) == 1


def f32(*values):
    return np.float32(values)


BY_VALUE = {
    "scales": (resize("x, , a"), [[f32(1, 1, s, 2.3 - s)] for s in (0.6, 1, 1.3, 2, 1.25)]),
    "sizes": (resize("x, , , a"), [[i64(1, 3, n, 40 - n)] for n in (5, 12, 16, 23, 31)]),
    "region": (
        resize("x, a, , b", registration="tf_crop_and_resize"),
        [[f32(0, 0, n / 32, 0, 1, 1, 0.9, n / 9), i64(1, 3, n, 7)] for n in (3, 5, 8, 9, 11)],
    ),
    "range": ("y = Range(a, b, c)", [i64(n, 9 * n, n // 2) for n in (2, 3, 5, 8, 13)]),
    "float_range": ("y = Range(a, b, c)", [f32(-n, n, n / 8 / n**0.5) for n in (1, 4, 16, 64)]),
    "depth": ("y = OneHot(eight, a, grid)", [[i64(n)] for n in (2, 9, 14, 30)]),
    "top_k": ("y, z = TopK(x, a)", [[i64(n)] for n in (3, 2, 12, 7, 25, 16, 1)]),
    "slice": (
        "y = Slice(x, a, b, axis)",
        [[i64(start), i64(end)] for start, end in [(1, 9), (3, 99), (2, 5), (7, 12), (4, 16)]],
    ),
    "tile": ("y = Tile(x, a)", [[i64(2, n, 7 - n, 3)] for n in (2, 3, 4, 5)]),
    "split": ("y, z = Split<axis = 3>(x, a)", [[i64(h // 3, w - h // 3)] for h, w in IMAGES]),
    "pad": ("y = Pad(x, a)", [[i64(0, 0, n, 1, 0, 0, 2, 9 - n)] for n in (1, 2, 5, 8)]),
}


@pytest.mark.parametrize("name", BY_VALUE)
def test_fed_values(backend, name):
    nodes, values = BY_VALUE[name]
    calls = [
        {"x": normal(1, 3, *size), **dict(zip("abc", map(np.asarray, row), strict=False))}
        for size, row in zip(IMAGES, values, strict=False)
    ]
    model = parse(f"g (float[1, 3, h, w] x) => (y) {{ {nodes} }}", **WEIGHTS, axis=i64(3))
    model.graph.input.extend(describe(*feed) for feed in list(calls[0].items())[1:])
    check_runs(backend, model, calls)
    assert count_plans(model, calls) == 1


DETECTOR = """g (float[1, 3, h, w] x) => (y) {
    fine = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, k3)
    pooled = MaxPool<ceil_mode = 1, strides = [2, 2], kernel_shape = [2, 2]>(fine)
    coarse = Conv<pads = [1, 1, 1, 1]>(pooled, k3)
    fine_size = Shape(fine)
    grown = Resize<mode = "nearest">(coarse, , , fine_size)
    both = Add(fine, grown)
    size = Shape(x)
    y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(both, , , size)
}"""
# Position embeddings are resized by a scale that is computed in floats, as in DINO.
TRANSFORMER = """g (float[1, 3, h, w] x) => (y) {
    patches = Conv<strides = [3, 3]>(x, k3)
    size = Shape<start = 2>(patches)
    real = Cast<to = 1>(size)
    above = Add(real, tenth)
    part = Div(above, six)
    scales = Concat<axis = 0>(two_ones, part)
    positions = Resize<mode = "cubic">(table, , scales)
    flat = Reshape(patches, rows)
    flat_positions = Reshape(positions, rows)
    keys = Add(flat, flat_positions)
    tokens = Transpose<perm = [0, 2, 1]>(keys)
    scores = MatMul(tokens, keys)
    weights = Softmax(scores)
    y = MatMul(weights, tokens)
}"""


@pytest.mark.parametrize("graph", [DETECTOR, TRANSFORMER], ids=["detector", "transformer"])
def test_whole_models(backend, graph):
    model = parse(graph, **WEIGHTS, tenth=f32(0.1), six=f32(6), rows=i64(1, 3, -1))
    calls = [{"x": normal(1, 3, *size) / 4} for size in IMAGES]
    check_runs(backend, model, calls, atol=2e-4)
    assert graph == TRANSFORMER or count_plans(model, calls) == 1  # explain measures nothing
    summary = ow.explain(ow.load(model.SerializeToString()), calls[0])
    assert summary.count(" serves ") == (2 if graph == TRANSFORMER else 1)
    assert graph == DETECTOR or "== positions.extents[2] * positions.extents[3]" in summary


def test_top_k_has_few_and_short_plans():
    """A build holds all of them in memory at once, with up to 32 passes each."""
    graph = "g (float[n] x, int64[1] k) => (y, z) { y, z = TopK(x, k) }"
    model = ow.load(parse(graph).SerializeToString())
    assert len(ow.explain(model, {"x": normal(200), "k": [5]}, emit="c")) < 300_000
    calls = [{"x": normal(200), "k": np.int64([k])} for k in (1, 2, 5, 200)]
    assert count_plans(parse(graph), calls) == 1


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8, np.uint64])
def test_top_k_of_a_free_axis_is_a_stable_sort(evaluator, rng, dtype, largest):
    kind = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).lower()
    graph = f"g ({kind}[2, n] x, int64[1] k) => (y, z) {{ y, z = TopK<largest = {largest}>(x, k) }}"
    model = ow.load(parse(graph).SerializeToString())
    if np.dtype(dtype).kind == "f":
        rising = np.array([-np.inf, -2.5, -1, -0.0, 0, 6e-8, 3, np.inf, np.nan], dtype)
        ranks = np.array([0, 1, 2, 3, 3, 4, 5, 6, 7])
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        rising, ranks = np.array([low, low + 1, 2, 3, high - 1, high], dtype), np.arange(6)
    for n, k in [(1, 1), (5, 5), (33, 4), (90, 90), (256, 7), (257, 17)]:
        drawn = rng.integers(len(rising), size=(2, n))
        order = np.argsort(-ranks[drawn] if largest else ranks[drawn], kind="stable")[:, :k]
        assert_close(model.run({"x": rising[drawn], "k": i64(k)})["z"], order)


@pytest.mark.parametrize(
    ("nodes", "value", "message"),
    [
        ("y = Range(a, a, a)", np.float32(0), "delta must not be 0"),
        ("y = Resize(x, , a)", f32(1, -2), "a scale must be positive"),
        (resize("x, a, two_ones", registration="tf_crop_and_resize"), f32(0, 0, 1, np.inf), "roi"),
    ],
)
def test_a_wrong_value_that_is_measured_is_refused(evaluator, nodes, value, message):
    model = parse(f"g (float[n, m] x) => (y) {{ {nodes} }}", **WEIGHTS)
    model.graph.input.append(describe("a", value))
    with pytest.raises(ow.Error, match=message):
        run(model, {"x": normal(2, 3), "a": np.asarray(value)})


def test_a_free_mask_of_one_key_broadcasts_in_opset_23(evaluator):
    graph = "g (float[1, 2, 3, 4] x, float[3, n] mask) => (y) { y = Attention(x, x, x, mask) }"
    x, mask = normal(1, 2, 3, 4), normal(3, 1)
    (y,) = run(parse(graph, 23), {"x": x, "mask": mask})
    assert_close(y, run_on_peer(parse(graph, 23), {"x": x, "mask": mask.repeat(3, 1)})[0])


def test_one_known_index_needs_no_check():
    graph = "g (float[n, 4] x) => (y) { row = Gather(x, last) y = Relu(row) }"
    model = ow.load(parse(graph, last=np.int64(-1)).SerializeToString())
    plan = ow.explain(model, {"x": normal(3, 4)}, emit="plan")
    assert plan.count("launch") == 1 and "check" not in plan


# ---- ONNX's node tests, with nothing known beforehand ----


def with_free_extents(model):
    for port in model.graph.input:
        for axis, extent in enumerate(port.type.tensor_type.shape.dim):
            extent.dim_param = f"{port.name} {axis}"


def with_computed_inputs(model):
    """Each goes through a node that changes nothing, but that no rule can see through."""
    nodes = list(model.graph.node)
    del model.graph.node[:]
    for port in model.graph.input:
        if not TensorProto.UNDEFINED < port.type.tensor_type.elem_type <= TensorProto.BFLOAT16:
            continue  # ONNX's Where takes no sequences, optionals or narrow types
        given = f"given {port.name}"
        model.graph.node.append(helper.make_node("Where", ["yes", given, given], [port.name]))
        port.name = given
    model.graph.node.extend(nodes)
    model.graph.input.append(helper.make_tensor_value_info("yes", TensorProto.BOOL, []))


def drawn_cases(config):
    cases = [case for case in all_cases() if case.is_in_scope and not case.is_random]
    if config.getoption("--full"):
        return cases
    return random.Random(config.getoption("--seed")).sample(cases, len(cases) // 8)


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", drawn_cases(metafunc.config), ids=lambda case: case.name)


def test_node_tests_with_free_extents_and_computed_inputs(evaluator, case):
    """test_onnx_nodes.py checks the plain model, whose results these must equal."""
    model = onnx.load_from_string(case.model)
    inputs = case.data_sets[0][0]

    def results(*more):
        names = [port.name for port in model.graph.input]
        return run(model, dict(zip(names, [*inputs, *more], strict=True)))

    expected = results()
    with_free_extents(model)
    variants = [results()]
    if all(opset.version >= 9 for opset in model.opset_import):
        with_computed_inputs(model)
        variants.append(results(np.asarray(True)))
    for variant in variants:
        for actual, wanted in zip(variant, expected, strict=True):
            assert_close(actual, wanted, case.rtol, 1e-5)  # a free DFT takes another algorithm
