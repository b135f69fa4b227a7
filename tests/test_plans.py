"""A model runs as one plan, which serves all its sizes."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import opweld as ow
import tiny_models
from bench import models
from onnx_models import parse, run_on_peer
from test_cli import succeed

SIZES = [(1, 128), (3, 37), (1, 1), (2, 2), (7, 17)]


def compilations():
    return ow.info()["compilations"]


def worst_error(loaded, model, feed):
    return models.worst_error(loaded.run(feed).values(), run_on_peer(model, feed))


@pytest.fixture
def explain(tmp_path):
    def printed(model, form="summary"):
        onnx.save(model, tmp_path / "model.onnx")
        return succeed(f"explain {tmp_path}/model.onnx --emit {form}")

    return printed


@pytest.mark.parametrize("name", models.NAMES)
def test_one_plan_serves_every_size_of_a_real_model(name, rng):
    model = tiny_models.load(name)
    loaded, compiled = ow.load(model.SerializeToString()), set()
    for sizes in SIZES:
        assert worst_error(loaded, model, tiny_models.draw_feed(model, rng, *sizes)) < 1e-4
        compiled.add(compilations())
    assert len(compiled) == 1


@pytest.mark.parametrize(("name", "rows"), [("minilm", 512), ("distilgpt2", 1024)])
def test_a_long_sequence_is_refused_before_anything_is_compiled(name, rows, rng, tmp_path):
    ow.configure(cache=tmp_path)
    model = tiny_models.load(name)
    before = compilations()
    with pytest.raises(ow.Error, match=f"^sequence must be at most {rows}, but is {rows + 1}"):
        ow.load(model.SerializeToString()).run(tiny_models.draw_feed(model, rng, 1, rows + 1))
    assert compilations() == before


def test_refusals_leave_the_plan_as_it_was(rng):
    model = tiny_models.load("minilm")
    loaded = ow.load(model.SerializeToString())
    feed = tiny_models.draw_feed(model, rng, 1, 512)
    first, before = loaded.run(feed), compilations()
    for length in range(513, 520):
        with pytest.raises(ow.Error, match=r"^sequence must be at most 512"):
            loaded.run(tiny_models.draw_feed(model, rng, 1, length))
    with pytest.raises(ow.Error, match=r"word_embeddings/Gather.* 200"):
        loaded.run(feed | {"input_ids": np.full((1, 512), 200)})
    np.testing.assert_equal(loaded.run(feed), first)
    assert compilations() == before


def test_a_row_that_is_all_masked_comes_out_as_it_does_unfused(rng):
    model = tiny_models.load("minilm")
    feed = tiny_models.draw_feed(model, rng, 2, 20)
    feed["attention_mask"][1] = 0
    assert worst_error(ow.load(model.SerializeToString()), model, feed) < 1e-4


def test_many_threads_share_a_model(rng):
    model = tiny_models.load("llama")
    feeds = [tiny_models.draw_feed(model, rng, *sizes) for sizes in SIZES]
    alone = [ow.load(model.SerializeToString()).run(feed) for feed in feeds]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(ow.load(model.SerializeToString()).run, feeds * 20))
    np.testing.assert_equal(together, alone * 20)


def test_the_number_of_threads_changes_no_bit(rng):
    model = tiny_models.load("minilm")
    loaded, feed = ow.load(model.SerializeToString()), tiny_models.draw_feed(model, rng, 4, 300)
    results = []
    for count in (1, 2, 5):
        ow.set_num_threads(count)
        results.append(loaded.run(feed))
    np.testing.assert_equal(results[1:], results[:2])


@pytest.mark.parametrize("name", ["minilm", "minilm_dynamo", "distilgpt2", "llama"])
def test_attention_stores_no_scores(name, explain):
    printed = explain(tiny_models.load(name))
    length = re.search(r"sequence = (\d+)", printed)[1]
    shapes = re.findall(r"^temporary .*: f32\[(.*)\]", printed, re.MULTILINE)
    squares = [shape.split(", ") for shape in shapes if shape.split(", ").count(length) == 2]
    assert shapes and all(len(shape) <= 3 for shape in squares)  # a mask, which has no heads


def test_attention_stores_no_scores_while_it_computes_their_bias(explain):
    nodes = """t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  b = Softmax(bias)
        c = Add(s, b)  p = Softmax(c)  y = MatMul(p, x)  z = Neg(b)"""
    printed = explain(parse(f"g (float[h, n, 32] x, float[h, n, n] bias) => (y, z) {{ {nodes} }}"))
    assert "One plan serves" in printed and "temporary s:" not in printed


def test_a_pool_with_two_readers_is_computed_once(explain, rng):
    graph = """g (float[n, 64, 112, 112] x) => (y) {
        pooled = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(x)
        mixed = Conv<pads = [1, 1, 1, 1]>(pooled, weight)
        y = Add(mixed, pooled)
    }"""
    loops = explain(parse(graph, weight=rng.random((64, 64, 3, 3), np.float32)), "loops")
    assert loops.count("x@(") == 9


def test_no_transpose_stands_between_convolutions(explain):
    for name in ("resnet18", "mobilenetv2"):
        printed = explain(tiny_models.load(name), "loops")
        turned = re.findall(r"transpose .* from (.*?)#", printed)
        assert "product(" in printed and set(turned) <= {"constant"}  # weights, as they are packed


def stack_of_layers(count, rng):
    nodes = [f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(p{i})" for i in range(count)]
    weights = {f"w{i}": rng.standard_normal((64, 64), np.float32) / 8 for i in range(count)}
    return parse(f"g (float[n, 64] x0) => (x{count}) {{ {' '.join(nodes)} }}", **weights)


def test_layers_that_are_alike_share_their_kernels(rng, tmp_path):
    ow.configure(cache=tmp_path)
    model, before = stack_of_layers(30, rng), compilations()
    feed = {"x0": rng.standard_normal((9, 64), np.float32)}
    assert worst_error(ow.load(model.SerializeToString()), model, feed) < 1e-4
    assert compilations() - before == 2  # one packs, and one multiplies


def test_layers_that_share_weights_share_their_packed_copy(explain, rng):
    nodes = "a = MatMul(x, w)  b = MatMul(a, w)  y = Gemm<transB = 1>(b, w)"
    model = parse(f"g (float[n, 40] x) => (y) {{ {nodes} }}", w=rng.standard_normal((40, 40), "f"))
    assert explain(model).count("packs a factor") == 2
    feed = {"x": rng.standard_normal((3, 40), "f")}
    assert worst_error(ow.load(model.SerializeToString()), model, feed) < 1e-4


def test_what_depends_on_sizes_alone_is_not_among_the_kernels_of_a_run(tmp_path):
    text = """g (float[n] x) => (y) {
        count = Size(x)  steps = Range(zero, count, one)  real = Cast<to = 1>(steps)
        wave = Cos(real)  y = Add(x, wave) }"""
    onnx.save(parse(text, zero=np.int64(0), one=np.int64(1)), tmp_path / "model.onnx")
    printed = succeed(f"bench {tmp_path}/model.onnx n=10")
    assert re.findall(r"^\d+ .* (\w+)$", printed, re.MULTILINE) == ["y"]
    loaded = ow.load(tmp_path / "model.onnx")
    for count in (3000, 7, 7, 3000):
        rounded_once = np.cos(np.arange(count, dtype=np.float64)).astype(np.float32)
        np.testing.assert_array_equal(loaded.run({"x": np.zeros(count, "f")})["y"], rounded_once)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Squeeze(x)",
        "y = Add(x, z)",
        "y = Slice(x, one, end)",
        "s = Shape<end = 1>(x)  c = Equal(s, one)  y = If(c) <then_branch = a () => (p) "
        "{ p = Neg(x) }, else_branch = b () => (q) { q = Abs(x) }>",
        "y = NonZero(x)",
    ],
)
def test_sizes_that_steer_a_model_are_heeded(nodes, rng):
    text = f"g (float[n, 2] x, float[m, 2] z) => (y) {{ {nodes} }}"
    model = parse(text, one=np.int64([1]), end=np.int64([4]))
    loaded = ow.load(model.SerializeToString())
    for n, m in [(3, 3), (1, 4), (4, 1), (1, 1), (0, 0), *((n, n) for n in range(2, 9))]:
        feed = {"x": rng.standard_normal((n, 2), "f"), "z": rng.standard_normal((m, 2), "f")}
        np.testing.assert_array_equal(
            loaded.run(feed)["y"], run_on_peer(model, feed)[0], strict=True
        )


@pytest.mark.parametrize(
    ("nodes", "sizes"),
    [
        ("y = Slice(x, one, far, one)", "from 2 on"),
        ("y, i = TopK<axis = 0>(x, one)", "from 1 on"),
        ("y = CumSum<exclusive = 1>(x, axis)", "from 2 on"),
        ("y = Resize(x, , twice)", "from 1 on"),
        ("s = Shape(x)  t = Mul(s, two)  y = Resize(x, , , t)", "from 1 on"),
    ],
)
def test_a_size_stays_free(nodes, sizes, explain, rng):
    weights = {"one": [1], "two": [2], "far": [200], "axis": 1, "twice": np.float32([1, 2])}
    model = parse(f"g (float[4, n] x) => (y) {{ {nodes} }}", **weights)
    assert f"One plan serves n {sizes}." in explain(model)
    loaded = ow.load(model.SerializeToString())
    for n in (1, 2, 131, 300):
        feed = {"x": rng.standard_normal((4, n), "f")}
        np.testing.assert_allclose(loaded.run(feed)["y"], run_on_peer(model, feed)[0], atol=1e-4)


def test_a_decoder_s_first_step_has_a_plan_for_its_empty_cache(rng):
    nodes = """k = Concat<axis = 0>(past, x)  t = Transpose(k)  s = MatMul(x, t)  p = Softmax(s)
        a = MatMul(p, k)  y = MatMul(a, w)"""
    text = f"g (float[n, 32] x, float[m, 32] past) => (y, k) {{ {nodes} }}"
    model = parse(text, w=rng.standard_normal((32, 32), "f"))
    loaded, compiled = ow.load(model.SerializeToString()), []
    for n, m in [(9, 0), (1, 9), (1, 0), (1, 10), (70, 0)]:
        feed = {"x": rng.standard_normal((n, 32), "f"), "past": rng.standard_normal((m, 32), "f")}
        assert worst_error(loaded, model, feed) < 1e-4
        compiled.append(compilations())
    assert compiled[1] == compiled[-1]


def test_explain_gives_the_plans_for_some_feeds():
    model = ow.load(parse("g (float[n] x) => (y) { y = NonZero(x) }").SerializeToString())
    before, printed = compilations(), ow.explain(model, {"x": np.ones(4, "f")})
    assert re.findall(r"^(Region .*?\.(?= It)|It [cr].*)", printed, re.MULTILINE) == [
        "Region 0: a plan serves n from 1 on.",
        "It calls region 1.",
        "Region 1: a plan serves n from 1 on, y.count from 1 on.",
        "It returns.",
    ]
    assert printed.endswith("may have other plans.\n")
    assert compilations() == before
    with pytest.raises(TypeError, match="the input 'x' is f64"):
        ow.explain(model, {"x": np.ones(4)})
    for args, keywords in [((), {"x": [1]}), (([1], [2]), {}), (({},), {"feeds": {}})]:
        with pytest.raises(ow.ArgumentError, match="feeds as one dict"):
            ow.explain(model, *args, **keywords)


def test_a_profile_has_a_row_for_each_kernel_that_runs(rng):
    text = "g (float[n, 64] x) => (y) { t = MatMul(x, w)  s = Transpose(t)  y = Softmax(s) }"
    model = ow.load(parse(text, w=rng.random((64, 8), "f")).SerializeToString())
    feed = {"x": rng.random((300, 64), "f")}
    rows = model.profile(feed)
    assert [row.title for row in rows] == ["t", "y"]
    assert rows[0].operations == 2 * 300 * 64 * 8 and all(row.seconds > 0 for row in rows)


def test_feeds_may_lie_in_any_way(rng):
    model = stack_of_layers(1, rng)
    loaded, x = ow.load(model.SerializeToString()), rng.standard_normal((64, 20), np.float32)
    for view in (x.T, x.T[::-2], np.broadcast_to(x[:, 0], (5, 64))):
        np.testing.assert_equal(loaded.run({"x0": view}), loaded.run({"x0": view.copy()}))
