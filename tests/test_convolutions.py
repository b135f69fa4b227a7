"""The forms that convolutions take: phases, and taps as channels. ONNX Runtime is the reference."""

import numpy as np
import pytest

import opweld as ow
from onnx_models import (
    assert_close,
    check_against_peer,
    parse,
    run,
    run_node,
    run_on_peer,
    single_node,
)


def whole(rng, *shape):
    """Whole numbers make every order of summing exact."""
    return rng.integers(-3, 4, shape).astype(np.float32)


def groups_of(model, x):
    return ow.explain(ow.load(model.SerializeToString()), {"x": x}, emit="groups")


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("channels", [(1, 1), (2, 3), (8, 1), (8, 3), (8, 9)], ids=str)
def test_transposed_convolutions_in_every_form(rng, rank, channels):
    ow.configure(device="eval")
    for _ in range(12 // rank**2):
        strides, taps = rng.integers(1, 4, rank), rng.integers(1, 7 - rank, rank)
        dilations = np.where(rng.random(rank) < 0.4, rng.integers(2, 5, rank), 1)
        groups = int(rng.integers(1, 3))
        x = whole(rng, 2, groups * channels[0], *rng.integers(taps, 9 - rank))
        w = whole(rng, groups * channels[0], channels[1], *taps)
        check_against_peer(
            "ConvTranspose",
            x,
            w,
            whole(rng, groups * channels[1]),
            group=groups,
            strides=strides.tolist(),
            dilations=dilations.tolist(),
            pads=rng.integers(0, np.tile(taps, 2)).tolist(),
            output_padding=rng.integers(0, strides).tolist(),
        )


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_to_few_channels(rng, rank):
    ow.configure(device="eval")
    for outs, groups in [(1, 1), (3, 2), (7, 1)]:
        taps = rng.integers(2, 7 - rank, rank)
        check_against_peer(
            "Conv",
            whole(rng, 2, groups * 8, *(2 * taps)),
            whole(rng, groups * outs, 8, *taps),
            whole(rng, groups * outs),
            group=groups,
            dilations=rng.integers(1, 3, rank).tolist(),
            pads=rng.integers(0, 4, 2 * rank).tolist(),
        )


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("batch", [0, 1])
def test_other_types_and_empty_batches(rng, dtype, batch):
    ow.configure(device="eval")
    for op, weights, options in [
        ("Conv", (2, 8, 3), {"pads": [1, 1]}),
        ("ConvTranspose", (8, 2, 3), {"strides": [2], "auto_pad": "SAME_LOWER"}),
        ("ConvTranspose", (8, 9, 4), {"strides": [2], "output_shape": [19]}),
    ]:
        x, w = whole(rng, 1, 8, 9), whole(rng, *weights)
        (expected,) = run_on_peer(*single_node(op, (x, w), **options))
        y = run_node(op, x[:batch].astype(dtype), w.astype(dtype), **options)
        assert_close(y, expected[:batch].astype(dtype))


FORMS = {
    "phases": ("ConvTranspose<strides = [4], pads = [2, 2]>", (8, 16, 8)),
    "uneven phases": ("ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>", (8, 16, 3, 4)),
    "depthwise phases": ("ConvTranspose<strides = [2, 2], group = 17>", (17, 1, 4, 4)),
    "phases of few channels": (
        "ConvTranspose<strides = [2, 2], pads = [1, 0, 1, 0]>",
        (8, 3, 4, 3),
    ),
    "few channels": ("Conv<pads = [1, 1, 1, 1]>", (3, 8, 3, 3)),
}


def network(rng, form, batch, extents):
    """The node reads a temporary, and has constant weights and free sizes. Returns an input too."""
    node, weights = FORMS[form]
    channels, rank = weights[0 if "Transpose" in node else 1], len(weights) - 2
    ports = f"float[n, {channels}, {', '.join('hw'[:rank])}] x"
    graph = f"g ({ports}) => (y) {{ a = Relu(x) b = {node}(a, weights) y = Relu(b) }}"
    return parse(graph, weights=whole(rng, *weights)), whole(rng, batch, channels, *extents[:rank])


def check_at_free_sizes(rng, form):
    for batch, extents in [(1, (9, 21)), (2, (2, 3)), (1, (1, 1))]:
        model, x = network(rng, form, batch, extents)
        assert_close(*run(model, {"x": x}), *run_on_peer(model, {"x": x}))


@pytest.mark.parametrize("form", FORMS)
def test_forms_at_free_sizes(rng, form):
    check_at_free_sizes(rng, form)


@pytest.mark.full
@pytest.mark.parametrize("form", ["phases", "depthwise phases", "few channels"])
def test_forms_on_a_gpu(gpu, rng, form):
    check_at_free_sizes(rng, form)


@pytest.mark.parametrize("form", FORMS)
def test_forms_are_products_without_gathers(rng, form):
    groups = groups_of(*network(rng, form, 1, (20, 20)))
    assert groups.count("product()") == (2 if form == "uneven phases" else 1)
    assert "pick" not in groups


def test_a_tiny_image_is_not_padded_for_phases(rng):
    model = parse(
        "g (float[n, 256, 1, 1] x) => (y) { y = ConvTranspose(x, w) }", w=whole(rng, 256, 16, 4, 4)
    )
    assert " in 0..256) {\n            accumulator" in groups_of(model, whole(rng, 1, 256, 1, 1))


def test_a_large_image_is_transposed_after_the_product(rng):
    model = parse("g (float[n, 8, h, w] x) => (y) { y = Conv(x, f) }", f=whole(rng, 16, 8, 1, 1))
    feeds = {"x": whole(rng, 2, 8, 9, 21)}
    assert "transpose" in ow.explain(ow.load(model.SerializeToString()), feeds, emit="loops")
    assert_close(*run(model, feeds), *run_on_peer(model, feeds))


def test_a_concatenation_is_stored_within_its_padding(backend, rng):
    graph = """g (float[n, 3, h, w] x) => (y) {
        first = Conv(x, a)
        second = Conv<pads = [1, 1, 1, 1]>(x, b)
        both = Concat<axis = 1>(first, second, x)
        y = Conv<pads = [1, 2, 0, 1]>(both, c) }"""
    model = parse(
        graph, a=whole(rng, 5, 3, 1, 1), b=whole(rng, 4, 3, 3, 3), c=whole(rng, 24, 12, 3, 3)
    )
    x = whole(rng, 2, 3, 5, 7)
    if backend.device == "cpu":
        assert "both#" not in groups_of(model, x)
    assert_close(run(model, {"x": x})[0], run_on_peer(model, {"x": x})[0])


@pytest.mark.parametrize(
    ("strides", "dilations", "taps"),
    [([2, 2], [2, 3], [3, 3]), ([4, 6], [6, 4], [3, 2]), ([3, 2], [1, 1], [2, 1])],
    ids=str,
)
def test_dilated_and_sparse_phases(backend, rng, strides, dilations, taps):
    model = parse(
        f"""g (float[n, 9, h, w] x) => (y) {{
            y = ConvTranspose<strides = {strides}, dilations = {dilations},
                              pads = [1, 0, 0, 2], output_padding = [1, 1]>(x, f, b) }}""",
        f=whole(rng, 9, 17, *taps),
        b=whole(rng, 17),
    )
    x = whole(rng, 2, 9, 5, 7)
    assert "pick" not in groups_of(model, x)
    assert_close(run(model, {"x": x})[0], run_on_peer(model, {"x": x})[0])


def test_a_mask_from_two_transposed_convolutions(backend, rng):
    """Its pixels come in tiny blocks, and its last product has few columns."""
    graph = """g (float[n, 8, h, w] x) => (y) {
        larger = ConvTranspose<strides = [2, 2]>(x, first)
        scores = ConvTranspose<strides = [2, 2]>(larger, second)
        y = Sigmoid(scores) }"""
    model = parse(graph, first=whole(rng, 8, 9, 2, 2) / 4, second=whole(rng, 9, 1, 2, 2) / 4)
    x = whole(rng, 2, 8, 5, 11)
    if backend.device == "cpu":  # each product stores its phases apart, with its epilogue
        assert groups_of(model, x).count("group(") == 3
    assert_close(run(model, {"x": x})[0], run_on_peer(model, {"x": x})[0])


@pytest.mark.parametrize("divisor", [6, -7, 49, 8])
def test_a_constant_divisor_after_a_product(backend, rng, divisor):
    """An exact quotient stays exact, and so do an infinity and a NaN."""
    graph = "g (float[n, 8] x) => (y) { sums = MatMul(x, w) y = Div(sums, d) }"
    w = np.abs(whole(rng, 8, 20)) + 1
    x = whole(rng, 30, 8) * divisor
    x[:3, 0] = np.inf, -np.inf, np.nan
    (y,) = run(parse(graph, w=w, d=np.float32(divisor)), {"x": x})
    np.testing.assert_array_equal(y, (x[:, :, None] * w).sum(1) / divisor)


@pytest.mark.parametrize(
    ("taps", "strides", "dilations"),
    [([5, 5], [1, 1], [1, 1]), ([3, 7], [1, 2], [1, 1]), ([2, 4], [2, 2], [1, 2])],
    ids=str,
)
def test_a_depthwise_and_a_pointwise_layer_share_a_kernel(backend, rng, taps, strides, dilations):
    graph = f"""g (float[n, 72, h, w] x) => (y) {{
        each = Conv<group = 72, pads = [2, 3, 2, 1],
                    strides = {strides}, dilations = {dilations}>(x, f)
        active = Relu(each)
        mixed = Conv(active, p)
        y = Neg(mixed) }}"""
    model = parse(graph, f=whole(rng, 72, 1, *taps), p=whole(rng, 5, 72, 1, 1))
    for x in whole(rng, 2, 72, 3, 31), whole(rng, 1, 72, 5, 4):
        if backend.device == "cpu":
            assert "local active" in groups_of(model, x)
        assert_close(run(model, {"x": x})[0], run_on_peer(model, {"x": x})[0])
