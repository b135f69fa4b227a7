"""Convolutions in Winograd's form, which a CPU gives to large ones. The reference is
ONNX Runtime."""

import numpy as np
import pytest

import backends
import opweld as ow
from onnx_models import parse, run_on_peer


@pytest.fixture(autouse=True)
def on_some_vector_set(rng):
    ow.configure(device="cpu", isa=str(rng.choice(backends.ISAS[:3])))


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def weights(rng, *shape):
    return normal(rng, *shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def groups_of(model, x):
    return ow.explain(model, {"x": x}, emit="groups")


def check(proto, *images):
    model = ow.load(proto.SerializeToString())
    assert "transformed sums" in groups_of(model, images[0])
    for x in images:
        for actual, expected in zip(
            model.run({"x": x}).values(), run_on_peer(proto, {"x": x}), strict=True
        ):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)


def convolution(rng, shape, filters, attributes, op="Conv"):
    columns = filters[1] if op == "ConvTranspose" else filters[0]
    graph = f"g (float{list(shape)} x) => (y) {{ y = {op}<{attributes}>(x, w, b) }}"
    return parse(graph.replace("'", ""), w=weights(rng, *filters), b=normal(rng, columns))


def test_a_residual_block_at_free_sizes(rng):
    graph = """g (float[n, 3, h, w] x) => (y, mean) {
        wide = Conv(x, first)
        sums = Conv<pads = [1, 1, 1, 1]>(wide, second, bias)
        both = Add(sums, wide)
        y = Relu(both)
        mean = GlobalAveragePool(both) }"""
    arrays = {"first": weights(rng, 40, 3, 1, 1), "second": weights(rng, 40, 40, 3, 3)}
    sizes = [(1, 13, 18), (2, 1, 1), (3, 4, 7), (1, 3, 131)]
    images = [normal(rng, n, 3, h, w) for n, h, w in sizes]
    check(parse(graph, bias=normal(rng, 40), **arrays), *images)


@pytest.mark.full
@pytest.mark.parametrize(
    ("shape", "filters", "attributes"),
    [
        ((1, 64, 29, 31), (48, 64, 3, 3), "pads = [1, 0, 2, 1]"),
        ((1, 130, 14, 14), (120, 130, 3, 3), "pads = [1, 1, 1, 1]"),
        ((2, 33, 35, 27), (35, 33, 5, 5), "pads = [2, 2, 2, 2]"),
        ((1, 64, 41, 37), (64, 64, 3, 3), "pads = [2, 3, 2, 3], dilations = [2, 3]"),
        ((1, 64, 41, 37), (64, 64, 3, 3), "pads = [1, 1, 1, 1], strides = [2, 1]"),
        ((1, 96, 33, 30), (64, 48, 3, 3), "pads = [1, 1, 1, 1], group = 2"),
        ((1, 64, 3, 200), (64, 64, 3, 3), "pads = [1, 1, 1, 1]"),
        ((1, 64, 5, 200), (64, 64, 3, 3), "pads = [4, 1, 4, 1], dilations = [4, 1]"),
        ((1, 64, 17, 17), (96, 64, 1, 7), "pads = [0, 3, 0, 3]"),
        ((1, 32, 5, 15, 17), (32, 32, 3, 3, 3), "pads = [1, 1, 1, 1, 1, 1]"),
        ((1, 128, 301), (128, 128, 3), "pads = [5, 5], dilations = [5]"),
        ((2, 64, 299), (64, 64, 5), "pads = [4, 0]"),
        ((1, 64, 403), (72, 64, 7), "pads = [9, 9], dilations = [3]"),
        ((1, 64, 250), (64, 64, 11), "pads = [5, 5]"),
    ],
    ids=str,
)
def test_windows_of_every_kind(rng, shape, filters, attributes):
    check(convolution(rng, shape, filters, attributes), normal(rng, *shape))


@pytest.mark.parametrize(
    ("shape", "filters", "attributes"),
    [
        ((2, 24, 99, 203), (40, 24, 3, 3), "pads = [1, 1, 1, 1]"),
        pytest.param(
            (1, 64, 9001), (64, 64, 11), "pads = [15, 15], dilations = [3]", marks=pytest.mark.full
        ),
    ],
    ids=["image", "sound"],
)
def test_the_tiles_of_a_large_input_stay_in_the_cache(rng, shape, filters, attributes):
    model, x = convolution(rng, shape, filters, attributes), normal(rng, *shape)
    x.reshape(-1)[rng.integers(0, x.size, 3)] = np.inf, -np.inf, np.nan
    assert "local transformed sums" in groups_of(ow.load(model.SerializeToString()), x)
    check(model, x)


def test_an_enlarged_image_is_added_within_the_tiles(rng):
    graph = """g (float[1, 48, 22, 26] x) => (y) {
        sums = Conv<pads = [1, 1, 1, 1]>(x, first)
        small = Conv<strides = [2, 2]>(x, second)
        large = Resize(small, "", scales)
        both = Add(large, sums)
        y = MaxPool<kernel_shape = [2, 2]>(both) }"""
    arrays = {"first": weights(rng, 48, 48, 3, 3), "second": weights(rng, 48, 48, 1, 1)}
    check(parse(graph, scales=np.float32([1, 1, 2, 2]), **arrays), normal(rng, 1, 48, 22, 26))


@pytest.mark.full
def test_the_phases_of_a_transposed_convolution(rng):
    attributes = "strides = [2, 2], pads = [1, 1, 1, 1]"
    model = convolution(rng, (1, 64, 21, 19), (64, 32, 4, 4), attributes, "ConvTranspose")
    check(model, normal(rng, 1, 64, 21, 19))


@pytest.mark.parametrize(
    ("shape", "filters", "attributes"),
    [
        ((2, 48, 29, 31), (48, 48, 3, 3), "pads = [1, 1, 1, 1]"),
        ((2, 64, 403), (72, 64, 7), "pads = [9, 9], dilations = [3]"),
    ],
    ids=["image", "sound"],
)
def test_what_is_not_finite_reaches_only_its_windows(rng, shape, filters, attributes):
    x = normal(rng, *shape)
    places = [0, x.size - 1, *rng.integers(0, x.size, 22)]
    x.reshape(-1)[places] = [np.inf, -np.inf, np.nan] * 8
    check(convolution(rng, shape, filters, attributes), x)


def test_small_images_and_narrow_weights_are_left_alone(rng):
    small = convolution(rng, (1, 256, 3, 3), (256, 256, 3, 3), "pads = [1, 1, 1, 1]")
    narrow = parse(
        """g (float[1, 64, 32, 32] x) => (y) {
            w = Cast<to = 1>(stored)
            y = Conv<pads = [1, 1, 1, 1]>(x, w) }""",
        stored=weights(rng, 64, 64, 3, 3).astype(np.float16),
    )
    for proto, x in [(small, normal(rng, 1, 256, 3, 3)), (narrow, normal(rng, 1, 64, 32, 32))]:
        assert "transformed" not in groups_of(ow.load(proto.SerializeToString()), x)


def test_tiles_along_one_axis_that_keep_the_other_in_a_task(rng):
    graph = "g (float[1, 64, 31, n] x) => (y) { y = Conv<pads = [0, 0, 4, 4]>(x, w) }"
    x = normal(rng, 1, 64, 31, 50)
    x[0, 5, 17, 30] = np.inf
    check(parse(graph, w=weights(rng, 16, 64, 5, 5)), x)


def test_a_huge_fill_reaches_only_its_windows(rng):
    proto = convolution(rng, (1, 48, 29, 31), (48, 48, 3, 3), "pads = [1, 1, 1, 1]")
    x = normal(rng, 1, 48, 29, 31)
    x[0, 5, 9, 9], x[0, 7, 20, 3] = np.finfo(np.float32).min, 1e30
    model = ow.load(proto.SerializeToString())
    assert "transformed sums" in groups_of(model, x)
    expected = run_on_peer(proto, {"x": x})[0]
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("extent", ["24", "e"])
def test_fed_weights_before_a_pool(rng, extent):
    """And a depthwise convolution after it. All keep their channels innermost."""
    ports = f"float[2, 64, {extent}, {extent}] x, float[64, 64, 3, 3] w, float[64, 1, 3, 3] taps"
    proto = parse(f"""g ({ports}) => (y) {{
        sums = Conv<pads = [1, 1, 1, 1]>(x, w)
        pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(sums)
        y = Conv<group = 64>(pooled, taps) }}""")
    model = ow.load(proto.SerializeToString())
    for _ in range(2):
        feeds = {"x": normal(rng, 2, 64, 24, 24), "w": weights(rng, 64, 64, 3, 3)}
        feeds["taps"] = weights(rng, 64, 1, 3, 3)
        (expected,) = run_on_peer(proto, feeds)
        np.testing.assert_allclose(model.run(feeds)["y"], expected, rtol=0, atol=1e-4)
    summary = ow.explain(model, feeds)
    assert "with transformed weights packed" in summary and "with taps packed" in summary
