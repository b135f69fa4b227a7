"""In a model, f16 and bf16 are held in f32 between nodes, and rounded at a Cast and at outputs."""

from importlib.util import find_spec

import ml_dtypes
import numpy as np
import onnx
import pytest

import opweld as ow
from onnx_folding import fold
from onnx_models import assert_close, parse, run, run_on_peer

LAYER_NORM = """g ({type}[rows, 64] x) => ({type}[rows, 64] y) {{
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)
    deviation = Sqrt(variance)
    y = Div(centred, deviation)
}}"""
X = np.float16([300, 1.001, 3.001])


@pytest.mark.essential
@pytest.mark.parametrize(
    ("name", "dtype", "ulp"),
    [("float16", np.float16, 2**-11), ("bfloat16", ml_dtypes.bfloat16, 2**-8)],
)
def test_a_layer_norm_that_is_spelled_out_is_rounded_once(name, dtype, ulp, backend, rng):
    x = rng.standard_normal((3, 64)).astype(dtype)
    x[:, 0] = 600
    exact = x.astype(float) - x.astype(float).mean(-1, keepdims=True)
    exact /= np.sqrt((exact**2).mean(-1, keepdims=True))
    (y,) = run(parse(LAYER_NORM.format(type=name), 14, two=dtype(2)), {"x": x})
    assert y.dtype == dtype and abs(exact[0, 0] - 7.94) < 0.01
    np.testing.assert_allclose(y.astype(float), exact, rtol=1.01 * ulp)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Div(square, x)",
        "y = Cast<to = 1>(square)",
        "y = Cast<to = 6>(square)",
        "same = Cast<to = 10>(square) y = Div(same, x)",
        "wide = Cast<to = 1>(x) large = Mul(wide, wide) half = Cast<to = 10>(large)"
        " y = Cast<to = 1>(half)",
        "largest = ReduceMax(square) y = Div(square, largest)",
    ],
)
def test_it_rounds_where_onnx_runtime_does(nodes, backend):
    model = parse(f"g (float16[3] x) => (y) {{ square = Mul(x, x) {nodes} }}")
    (expected,) = run_on_peer(model, {"x": X})
    assert_close(run(model, {"x": X})[0], expected)


def test_moving_a_value_does_not_round_it(backend):
    graph = """g (float16[3] x) => (y) {
        square = Mul(x, x)
        joined = Concat<axis = 0>(square, x)
        rows = Reshape(joined, shape)
        columns = Transpose(rows)
        y = Sqrt(columns)
    }"""
    (y,) = run(parse(graph, shape=np.int64([2, 3])), {"x": X})
    assert_close(y, np.stack([X, np.sqrt(X)], 1), 0, 0)


def test_an_output_is_rounded_but_not_for_the_nodes_that_read_it(backend):
    model = parse("g (float16[3] x) => (square, y) { square = Mul(x, x) y = Div(square, x) }")
    square, y = run(model, {"x": X})
    with np.errstate(over="ignore"):
        assert_close(square, X * X, 0, 0)
    assert_close(y, X, 0, 0)


def test_what_takes_its_type_or_bits_from_a_value_sees_the_half_float(backend):
    graph = """g (float16[3] x, float[3] z) => (like, bits) {
        third = Div(x, three)
        like = CastLike(z, third)
        bits = BitCast<to = 4>(third)
    }"""
    z = np.float32([0.1, 1e5, 1e-9])
    like, bits = run(parse(graph, 26, three=np.float16(3)), {"x": X, "z": z})
    with np.errstate(over="ignore"):
        assert_close(like, z.astype(np.float16), 0, 0)
    assert_close(bits, (X / np.float16(3)).view(np.uint16))


def test_a_loop_carries_and_scans_without_rounding(backend):
    graph = """g (float16[1] x) => (total, earlier) {
        total, earlier = Loop(turns, "", x) <body = body (int64 i, bool c, float16[1] a)
                => (bool d, float16[1] b, float16[1] seen) {
            d = Identity(c)
            seen = Identity(a)
            b = Add(a, half)
        }>
    }"""
    total, earlier = run(parse(graph, turns=8, half=np.float16(0.5)), {"x": np.float16([2048])})
    assert_close(total, np.float16([2052]), 0, 0)
    assert_close(earlier, (2048 + np.arange(8) / 2).astype(np.float16)[:, None], 0, 0)


NORM = "squares = Mul(w, w) total = ReduceSum(squares)"


def test_folding_goes_on_from_values_that_f16_cannot_hold():
    graph = f"""g (float16[1024] x) => (float16[1024] y) {{
        {NORM} length = Sqrt(total) unit = Div(w, length) y = Mul(x, unit)
    }}"""
    folded = fold(parse(graph, w=np.full(1024, 9, np.float16)))
    assert folded.ops == "Mul" and not folded.report.kept
    assert_close(folded.weights["unit"], np.full(1024, 1 / 32, np.float16), 0, 0)


def test_a_chain_of_folds_is_rounded_once():
    graph = "g () => (float16[2] y) { moved = Add(w, far) y = Sub(moved, far) }"
    w = np.float16([0.25, 0.375])
    assert_close(fold(parse(graph, w=w, far=np.float16(4096))).weights["y"], w, 0, 0)


@pytest.mark.parametrize(("element", "x"), [(9, 60000), (2**-20, 2**-20)])
def test_a_value_that_would_overflow_or_vanish_stays_out_of_the_file(element, x):
    graph = f"g (float16[1] x) => (float16[1] y) {{ {NORM} y = Div(x, total) }}"
    folded = fold(parse(graph, w=np.full(1024, element, np.float16)))
    assert "does not fit f16 exactly" in folded.report.kept[0].reason
    expected = np.float16([x / (1024 * element**2)])
    for runner in (run, run_on_peer):
        assert_close(runner(folded.model, {"x": np.float16([x])})[0], expected, 0, 0)


@pytest.mark.parametrize(
    ("nodes", "x", "expected"),
    [
        ("c = Add(one, small) d = Sub(c, x) y = Div(one, d)", 1, 4096),
        ("c = Add(one, small) d = Mul(x, c) y = Sub(d, x)", 32768, 8),
    ],
)
def test_a_value_that_would_be_rounded_stays_out_of_the_file(nodes, x, expected):
    graph = f"g (float16[1] x) => (float16[1] y) {{ {nodes} }}"
    folded = fold(parse(graph, one=np.float16(1), small=np.float16(2**-12)))
    for runner in (run, run_on_peer):
        assert runner(folded.model, {"x": np.float16([x])})[0] == expected


def test_folding_keeps_a_pair_of_casts_that_rounds():
    graph = """g (float16[3] x) => (float16[3] y) {
        square = Mul(x, x)
        z = Loop(turns, "", square) <body = body (int64 i, bool c, float16[3] a)
                => (bool d, float16[3] b) {
            d = Identity(c)
            wide = Cast<to = 1>(a)
            b = Cast<to = 10>(wide)
        }>
        y = Div(z, x)
    }"""
    assert run(fold(parse(graph, turns=1)).model, {"x": X})[0][0] == np.inf


@pytest.mark.parametrize(
    "node", ["Clip<min = 1e-12>(square)", "Pad<value = 1e5, pads = [0, 1]>(square)"]
)
def test_a_float_attribute_is_not_rounded(node, backend):
    graph = f"g (float16[1] x) => (y) {{ square = Mul(x, x) z = {node} y = Sqrt(z) }}"
    (y,) = run(parse(graph, 10), {"x": np.float16([0])})
    assert y[-1] == np.float16(1e-6 if "Clip" in node else 1e5**0.5)


def test_an_output_that_overflows_in_a_run_is_folded():
    folded = fold(parse(f"g () => (float16[1] total) {{ {NORM} }}", w=np.full(1024, 9, np.float16)))
    assert folded.ops == "" and folded.weights["total"] == np.inf


@pytest.mark.parametrize(
    ("name", "dtype", "weight", "x", "ops"),
    [
        ("float16", np.float16, 90, 1e-3, "Conv BatchNormalization"),
        ("float", np.float32, 1e37, 1e-30, "Conv BatchNormalization"),
        ("float16", np.float16, 2**-24, 1e3, "Conv BatchNormalization"),
        ("float16", np.float16, 9, 1e-3, "Conv"),
    ],
)
def test_a_batch_norm_joins_a_convolution_only_if_the_weights_fit(name, dtype, weight, x, ops):
    graph = f"""g ({name}[1, 1, 1] x) => ({name}[1, 1, 1] y) {{
        sums = Conv(x, w)
        y = BatchNormalization(sums, gain, zero, zero, zero)
    }}"""
    folded = fold(parse(graph, w=dtype([[[weight]]]), gain=dtype([3]), zero=dtype([0])))
    assert folded.ops == ops
    (y,) = run(folded.model, {"x": dtype([[[x]]])})
    np.testing.assert_allclose(y.astype(float), x * weight * 3 / np.sqrt(1e-5), rtol=2e-3)


def converted_to_f16(source, target):
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))
    return target


def published(load, name):
    try:
        return load(name)
    except OSError:
        pytest.skip(f"cannot download {name}")


needs_transformers = pytest.mark.skipif(not find_spec("transformers"), reason="needs transformers")
TEXT = "The quick brown fox jumps over the lazy dog,"


@pytest.mark.full
@needs_transformers
@pytest.mark.filterwarnings("ignore")
def test_distilgpt2_in_f16_picks_pytorchs_tokens(tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = published(AutoModelForCausalLM.from_pretrained, name)

        def forward(self, ids):
            return self.model(ids, attention_mask=torch.ones_like(ids), use_cache=False).logits

    name, source = "distilbert/distilgpt2", tmp_path / "f32.onnx"
    ids = published(AutoTokenizer.from_pretrained, name)(TEXT, return_tensors="pt").input_ids
    module = Logits().eval()
    with torch.no_grad():
        expected = module(ids).numpy()
        # Opset 14 has no LayerNormalization, so that is spelled out.
        options = {"opset_version": 14, "dynamo": False, "dynamic_axes": {"ids": {1: "length"}}}
        torch.onnx.export(module, (ids,), source, input_names=["ids"], **options)
    half = converted_to_f16(source, tmp_path / "f16.onnx")
    ow.fold(half, tmp_path / "folded.onnx")
    for path in (half, tmp_path / "folded.onnx"):
        (logits,) = ow.load(path).run({"ids": ids.numpy()}).values()
        np.testing.assert_array_equal(logits.argmax(-1), expected.argmax(-1))
        np.testing.assert_allclose(logits, expected, atol=0.1)  # of about -70, from f16 weights


@pytest.mark.full
@needs_transformers
def test_minilm_in_f16_is_as_close_to_f32_as_on_onnx_runtime(tmp_path):
    from huggingface_hub import hf_hub_download
    from transformers import AutoTokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    source = published(lambda name: hf_hub_download(name, "onnx/model.onnx"), name)
    feeds = dict(published(AutoTokenizer.from_pretrained, name)(TEXT, return_tensors="np"))
    half = converted_to_f16(source, tmp_path / "f16.onnx")
    (exact,), (theirs,) = run_on_peer(source, feeds), run_on_peer(half, feeds)
    (ours,) = ow.load(half).run(feeds).values()
    assert np.linalg.norm(ours - exact) <= 1.5 * np.linalg.norm(theirs - exact)
