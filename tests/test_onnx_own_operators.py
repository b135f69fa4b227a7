"""A user's `.ow` operators as the nodes of a model, against NumPy."""

import gc
import os
import pickle
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import opweld as ow
from onnx_models import assert_close, parse
from test_cli import refuse, succeed
from test_standalone import Program

TEXT = """
op swish<T: float>(x: T[A...], beta: T = 1) -> (y: T[A...]) {
    y[a...] = x[a...] * sigmoid(beta * x[a...])
}
op rms_norm(x: f32[A..., C], epsilon: f32 = 0.5,  # a default in the middle
            gain: f32[C]) -> (y: f32[A..., C]) {
    power[a...] = mean(c: x[a..., c] * x[a..., c])
    y[a..., c] = x[a..., c] * rsqrt(power[a...] + epsilon) * gain[c]
}
op bounds<T>(x: T[A..., N @ axis, B...], axis: int = -1)
        -> (low: T[A..., B...], high: T[A..., B...]) {
    low[a..., b...] = min(n: x[a..., n, b...])
    high[a..., b...] = max(n: x[a..., n, b...])
}
op filter<T>(x: T[N], taps: T[K]) -> (y: T[N - K + 1]) { y[i] = sum(k: taps[k] * x[i + k]) }
op halve(x: f32[B, 2 * N]) -> (y: f32[B, N]) { y[b, i in 0..N] = x[b, 2 * i] + x[b, 2 * i + 1] }
op plus(x: f32[A...], z: f32[A...]) -> (y: f32[A...]) { y[a...] = x[a...] + z[a...] }
op fill<T = f32>(shape: sizes, value: T = 7) -> (y: T[shape...]) { y[a...] = value }
op first(x: f32[N], n: size) -> (y: f32[n]) { y[i in 0..n] = x[i] }
op decay(w: mut f32[N], rate: f32 = 0.5) -> (total: f32) {
    total = sum(i: w[i])
    w[i] *= rate
}
op lookup(table: f32[V], id: i64[N]) -> (y: f32[N]) {
    require all(n: id[n] != 2), "2 is reserved"
    y[n] = table[id[n]]
}
op bits(x: f16[N]) -> (y: u16[N]) { y[i] = bitcast(x[i], u16) }
op square<T>(x: T[N]) -> (y: T[N]) { y[i] = x[i] * x[i] }
op running(x: f32[R, N]) -> (y: f32[R, N]) {
    for r in 0..R {
        total = f32(0)
        for i in 0..N { total += x[r, i]; y[r, i] = total }
    }
}
"""
ops = ow.compile(TEXT)
SWISH = """g (float[n, 8] x) => (float[n, 8] y) {
    a = Add(x, b)  s = local.Swish<beta = 1.5>(a)  y = Mul(s, x) }"""
BIAS = np.linspace(-1, 1, 8, dtype=np.float32)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ops.ow").write_text(TEXT)


def load(graph, operators=ops, **weights):
    return ow.load(parse(graph, **weights).SerializeToString(), operators=operators)


def run(graph, feeds, **weights):
    return list(load(graph, **weights).run(feeds).values())


def fold(graph, operators=ops, **weights):
    onnx.save(parse(graph, **weights), "model.onnx")
    ow.fold("model.onnx", "folded.onnx", operators=operators)
    return [node.op_type for node in onnx.load("folded.onnx").graph.node]


def swish(x, beta=1):
    return x / (1 + np.exp(-beta * x))


def draw(rng, *shape):
    return rng.standard_normal(shape, np.float32)


@pytest.mark.essential
def test_a_node_runs_at_any_size(backend, rng):
    model = load(SWISH, {"local.Swish": ops.swish}, b=BIAS)
    for rows in (3, 40, 0):
        x = draw(rng, rows, 8)
        assert_close(model.run({"x": x})["y"], swish(x + BIAS, 1.5) * x)


def test_a_node_fuses_and_its_sizes_stay_free(rng):
    model = load(SWISH, b=BIAS)
    assert len(model.profile({"x": draw(rng, 3, 8)})) == 1
    plans = {ow.explain(model, {"x": draw(rng, rows, 8)}, emit="c") for rows in (3, 41)}
    assert len(plans) == 1


def test_attributes_defaults_and_omitted_inputs(backend, rng):
    x, gain = draw(rng, 2, 3, 8), BIAS
    graph = """g (float[2, n, 8] x, float e) => (a, b, c, d) {
        a = local.RMSNorm(x, gain)  b = local.RMSNorm<epsilon = 2>(x, gain)
        c = local.RMSNorm(x, e, gain)  d = local.RMSNorm(x, "", gain) }"""
    results = run(graph, {"x": x, "e": np.float32(3)}, gain=gain)
    for result, epsilon in zip(results, (0.5, 2, 3, 0.5), strict=True):
        assert_close(result, x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gain)


@pytest.mark.parametrize("taps", ["[1.0, -2.0, 3.0]", "[1, -2, 3]", "double[3] {1, -2, 3}"])
def test_a_tensor_from_an_attribute(evaluator, taps):
    model = load(f"g (double[n] x) => (y) {{ y = local.Filter<taps = {taps}>(x) }}")
    x = np.arange(6.0) ** 2
    assert_close(model.run({"x": x})["y"], np.correlate(x, [1, -2, 3]))
    assert model.run({"x": x[:2]})["y"].shape == (0,)


def test_several_results_and_an_axis(backend, rng):
    x = rng.integers(-99, 99, (4, 5, 6), np.int32)
    graph = """g (int32[a, b, 6] x) => (low, high, last) {
        low, high = local.Bounds<axis = 1>(x)  "", last = local.Bounds(x) }"""
    for result, expected in zip(run(graph, {"x": x}), (x.min(1), x.max(1), x.max(2)), strict=True):
        assert_close(result, expected)


def test_sizes_from_attributes_and_inputs(evaluator):
    model = load("""g (float[m] x, int64 n) => (a, b, c, d) {
        a = local.Fill<shape = [2, 3], dtype = 6>()
        s = Shape(x)  b = local.Fill<value = 2.5>(s)
        c = local.First(x, n)
        k = Add(n, n)  d = local.First(x, k) }""")
    x = np.arange(9, dtype=np.float32)
    for n in (2, 4, 0):
        a, b, c, d = model.run({"x": x, "n": np.int64(n)}).values()
        assert_close(a, np.full((2, 3), 7, np.int32))
        assert_close(b, np.full(9, 2.5, np.float32))
        assert_close(c, x[:n])
        assert_close(d, x[: 2 * n])
    with pytest.raises(ow.ShapeError, match="First node that gives 'c'.*cannot be negative"):
        model.run({"x": x, "n": np.int64(-1)})


@pytest.mark.essential
def test_loops_and_solved_sizes(backend, rng):
    model = load("g (float[b, n] x) => (y) { h = local.Halve(x)  y = local.Running(h) }")
    for shape in ((3, 10), (9, 4)):
        x = draw(rng, *shape)
        assert_close(model.run({"x": x})["y"], np.cumsum(x[:, ::2] + x[:, 1::2], 1), atol=1e-5)
    with pytest.raises(ow.ShapeError, match="Halve"):
        model.run({"x": draw(rng, 3, 5)})


@pytest.mark.essential
@pytest.mark.parametrize("count", [5, 2000])
def test_a_mut_parameter_is_a_copy(backend, count):
    x = np.arange(count, dtype=np.float32)
    graph = """g (float[n] x) => (t, u, v, same) {
        t, u = local.Decay(x)  "", v = local.Decay<rate = 2.0>(w)  same = Add(x, w) }"""
    model, fed = load(graph, w=x), x.copy()
    for _ in range(2):
        results = model.run({"x": fed}).values()
        for result, expected in zip(results, (x.sum(), x / 2, x * 2, x * 2), strict=True):
            assert_close(result, expected)
        assert_close(fed, x)


@pytest.mark.essential
def test_half_floats_are_computed_in_f32_unless_the_signature_names_them(backend):
    x = np.float16([300, 1.001, -7])
    graph = """g (float16[n] x) => (float16[n] y, uint16[n] b) {
        s = local.Square(x)  y = Sqrt(s)  b = local.Bits(s) }"""
    y, bits = run(graph, {"x": x})
    assert_close(y, abs(x))
    with np.errstate(over="ignore"):
        assert_close(bits, (x * x).view(np.uint16))


def test_nodes_in_branches_loops_and_functions(evaluator, rng):
    graph = """g (float[n] x, bool c, int64 k) => (y) {
        a = If(c) <then_branch = t () => (float[n] r) { r = local.Swish(x) },
                   else_branch = e () => (float[n] r) { r = local.Twice<slope = 2.0>(x) }>
        y = Loop(k, "", a) <body = b (int64 i, bool go, float[n] v) => (bool on, float[n] w) {
            on = Identity(go)  w = local.Plus(v, x) }> }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Twice <slope> (p) => (q) { h = local.Swish<beta: float = @slope>(p)  q = local.Swish(h) }"""
    model, x = load(graph), draw(rng, 7)
    for condition, start in ((True, swish(x)), (False, swish(swish(x, 2)))):
        feeds = {"x": x, "c": np.bool_(condition), "k": np.int64(3)}
        assert_close(model.run(feeds)["y"], start + 3 * x)


def test_a_state_carries_what_a_node_gives(evaluator):
    graph = "g (float[3] x, float[3] h) => (t, float[3] n) { s = Add(x, h)  t, n = local.Decay(s) }"
    state = load(graph).start({"n": "h"})
    assert [state.run({"x": np.ones(3, np.float32)})["t"] for _ in range(3)] == [3, 4.5, 5.25]


@pytest.mark.essential
def test_a_failed_run_names_the_node(backend):
    model = load("g (int64[n] i) => (y) { [find] y = local.Lookup(t, i) }", t=BIAS)
    assert_close(model.run({"i": np.int64([7, 0])})["y"], BIAS[[7, 0]])
    with pytest.raises(ow.RequireError, match=r"node 'find' \(Lookup\).*2 is reserved"):
        model.run({"i": np.int64([1, 2])})
    with pytest.raises(ow.SubscriptError, match=r"node 'find' \(Lookup\).*8 is outside"):
        model.run({"i": np.int64([1, 8])})


def test_only_a_named_type_replaces_what_would_run(evaluator):
    graph = """g (float[n] x) => (a, b) { a = Relu(x)  b = local.Square(x) }
        <domain: "local", opset_import: ["" : 21]> Square (p) => (q) { q = Neg(p) }"""
    own = ow.compile("op relu(x: f32[N]) -> (y: f32[N]) { y[i] = 9 }" + TEXT)
    x = np.float32([-2, 3])
    for operators, expected in (
        (own, [[0, 3], [2, -3]]),
        ({"Relu": own.relu, "local.Square": own.square}, [[9, 9], [4, 9]]),
    ):
        assert [y.tolist() for y in load(graph, operators).run({"x": x}).values()] == expected


@pytest.mark.parametrize("name", ["Shape", "Identity", "local.DequantizeLinear", "local.Dropout"])
def test_a_name_means_nothing_once_it_is_replaced(evaluator, name):
    graph = f"g (float[2] x) => (y) {{ a = {name}(x)  b = {name}(w)  y = Add(a, b) }}"
    model = load(graph, {name: ops.square}, w=np.float32([1, 2]))
    assert model.run({"x": np.float32([3, 4])})["y"].tolist() == [10, 20]


def test_much_work_on_small_constants_is_compiled():
    own = ow.compile("op total(n: size) -> (y: i64) { y = sum(i in 0..n: i % 7) }")
    model = load("g () => (y) { y = local.Total<n = 7000000>() }", own)
    assert "kernel" in ow.explain(model) and "%" in ow.explain(model, emit="stages")
    assert model.run()["y"] == 21_000_000


def test_two_operators_of_one_name_stay_apart():
    text = "op f(x: f32[N]) -> (y: f32[N]) {{ y[i] = x[i] * {} }}"
    graph = "g (float[n] x) => (a, b) { a = local.A(x)  b = local.B(x) }"
    for factors in ((2, 3), (3, 2)):
        first, second = (ow.compile(text.format(factor)).f for factor in factors)
        model = load(graph, {"local.A": first, "local.B": second})
        assert tuple(y.item() for y in model.run({"x": np.float32([1])}).values()) == factors


def test_a_standard_operator_as_a_node(evaluator):
    graph = "g (int64[n] i) => (y) { y = local.Hot<depth = 3, dtype = 1>(i) }"
    model = load(graph, {"local.Hot": ow.one_hot})
    assert_close(model.run({"i": np.int64([2, 0])})["y"], np.eye(3, dtype=np.float32)[[2, 0]])


@pytest.mark.parametrize("as_module", [False, True])
def test_a_model_pickles_with_its_operators(evaluator, rng, as_module):
    own = ow.compile(TEXT)
    pickled = pickle.dumps(load(SWISH, own if as_module else {"local.Swish": own.swish}, b=BIAS))
    del own
    gc.collect()
    x = draw(rng, 2, 8)
    assert_close(pickle.loads(pickled).run({"x": x})["y"], swish(x + BIAS, 1.5) * x)


# Refusals


@pytest.mark.parametrize(
    ("ports", "node", "reason"),
    [
        ("(float[n] x) => (y)", "y = local.Square(x, x)", "2 inputs, but its operator takes 1"),
        ("(float[n] x) => (y)", "y = local.Plus(x)", "no input or attribute for the parameter 'z'"),
        ("(float[n] x) => (y)", "y = local.First(x)", "for the parameter 'n'"),
        ("(float[n] x) => (y)", "y = local.Bounds(x)", "1 output, but its operator gives 2"),
        ("(float[n] x) => (y)", "y = local.Decay(x)", "a changed copy of each mut parameter"),
        ("(float[n] x) => (y)", "y = local.Swish<alpha = 1.0>(x)", "the attribute 'alpha'"),
        ("(float[n] x) => (y)", 'y = local.Swish<beta = "1">(x)', "'beta' must be a number"),
        ("(float[n] x) => (y)", "y = local.First<n = 1.0>(x)", "'n' must be an integer"),
        ("() => (y)", "y = local.Fill<shape = 2>()", "'shape' must be a list of integers"),
        ("() => (y)", "y = local.Fill<shape = [2], dtype = 8>()", "number for a type"),
        ("() => (y)", "y = local.Fill<shape = [2], T = 2, value = 256>()", "does not fit u8"),
        ("(int32[n] x) => (y)", "y = local.Swish(x)", "'x' is declared as i32"),
        ("(double[] x) => (y)", "y = local.Halve(x)", "'x' is declared as f64"),
        ("(float[n] x) => (y)", "y = local.Halve(x)", "'x' is declared with rank 1"),
        ("(float[n] x) => (double[n] y)", "y = local.Swish(x)", "'y' is declared as f64"),
        ("(float[n] x) => (float[n, 1] y)", "y = local.Swish(x)", r"'y' would be f32\[\?\]"),
        ("(int32[n] x) => (y)", "a = Neg(x)  y = local.Swish(a)", "must have a float type"),
        ("(float[n] x) => (y)", "a = Neg(x)  y = local.Halve(a)", "x has rank 1"),
        ("(float[n] x) => (y)", "y, z = local.Bounds<axis = 1>(x)", "x has rank 1, axis is 1"),
        ("(float[n, 3] x) => (y)", "y = local.Halve(x)", r"dimension 1 of x and .*2 \* N differ"),
        ("(float[n] x) => (y)", "y = local.First(x, x)", "'x' is declared as f32"),
        ("(float[2] x) => (y)", "y = local.Swish(x, x)", "beta must have one element"),
    ],
)
def test_a_node_that_does_not_fit_is_refused_with_both_shown(ports, node, reason):
    name = re.search(r"local\.\w+", node)[0]
    shown = rf"{reason}(?s:.*)\n  the node: +{name}\(.*\n  its operator: op {name[6:].lower()}"
    for attempt in (load, fold):
        with pytest.raises(ow.Error, match=shown):
            attempt(f"g {ports} {{ {node} }}")


def test_a_refusal_in_full():
    with pytest.raises(ow.ModelError) as caught:
        load("g (float[n, 8] x) => (float[n, 8] y) { y = local.RMSNorm<eps = 1.0>(x, w) }", w=BIAS)
    assert str(caught.value).splitlines() == [
        "the RMSNorm node that gives 'y': its operator has no parameter for the attribute 'eps'",
        "  the node:     local.RMSNorm(x: f32[n, 8], w: f32[8], eps = the float 1) "
        "-> (y: f32[n, 8])",
        "  its operator: op rms_norm(x: f32[A..., C], epsilon: f32 = 0.5, gain: f32[C]) "
        "-> (y: f32[A..., C])",
    ]


@pytest.mark.parametrize("operators", [None, {"Swish": ops.swish}])
def test_an_unknown_node_says_how_to_supply_it(operators):
    with pytest.raises(ow.UnsupportedError, match=r'operators=\{"local.Swish": op\}'):
        load(SWISH, operators, b=BIAS)


@pytest.mark.parametrize(
    ("operators", "reason"),
    [
        ([ops.swish], "must be a dict"),
        ({1: ops.swish}, "not a node type"),
        ({"": ops.swish}, "cannot be empty"),
        ({"local.Swish": np.exp}, "not an operator"),
        ({"If": ops.swish}, "the place of If"),
        ({"Relu": ops.swish, "ai.onnx.Relu": ops.swish}, "two operators"),
        (ow.compile(TEXT + "op s_wish(x: f32) -> (y: f32) { y = x }"), "swish or s_wish"),
    ],
)
def test_wrong_operators(operators, reason):
    with pytest.raises(ow.ArgumentError, match=reason):
        load(SWISH, operators, b=BIAS)


# Folding, the command line and standalone C


def test_constant_nodes_fold(evaluator, rng):
    graph = """g (float[n, 8] x) => (y, t) {
        a = local.Swish<beta = 2.0>(w)  t, b = local.Decay(a)  c = local.Plus(b, w)
        y = local.Plus(x, c) }"""
    assert fold(graph, w=BIAS) == ["Plus"]
    x = draw(rng, 2, 8)
    y, total = ow.load("folded.onnx", operators=ops).run({"x": x}).values()
    assert_close(y, x + (swish(BIAS, 2) / 2 + BIAS))
    assert_close(total, swish(BIAS, 2).sum())
    assert fold(graph, None, w=BIAS) == ["Swish", "Decay", "Plus", "Plus"]


def test_a_constant_node_that_fails_stays():
    onnx.save(parse("g () => (y) { y = local.Lookup(t, i) }", t=BIAS, i=[2]), "model.onnx")
    (kept,) = ow.fold("model.onnx", "folded.onnx", operators=ops).kept
    assert kept.failed
    assert "2 is reserved" in kept.reason


def test_folding_sees_the_shapes_that_a_node_gives(evaluator):
    graph = """g (float[n, 12] x, float[m, 1] z) => (y, rows) {
        h = local.Halve(x)  p = local.Plus(z, h)
        y = Shape<start = 1>(p)  rows = Shape<end = 1>(p) }"""
    assert fold(graph) == ["Halve", "Plus", "Shape"]
    model = ow.load("folded.onnx", operators=ops)
    for n, m in ((1, 5), (4, 1)):
        feeds = {"x": np.ones((n, 12), np.float32), "z": np.ones((m, 1), np.float32)}
        assert [y.tolist() for y in model.run(feeds).values()] == [[6], [max(n, m)]]


def test_folding_does_not_write_a_type_that_is_replaced():
    with pytest.raises(ow.ArgumentError, match="folding writes Gemm"):
        fold(SWISH, {"Gemm": ops.plus}, b=BIAS)


@pytest.mark.parametrize("option", ["ops.ow", "local.Swish=ops.ow:swish"])
def test_the_command_line(rng, option):
    onnx.save(parse(SWISH, b=BIAS), "model.onnx")
    x = draw(rng, 3, 8)
    np.save("x.npy", x)
    succeed(f"fold model.onnx -o folded.onnx --operators {option}")
    succeed(f"run folded.onnx x=x.npy -o out --operators {option}")
    assert_close(np.load("out/y.npy"), swish(x + BIAS, 1.5) * x)
    assert "s: f32[n, 8] = local.Swish(" in succeed(f"explain model.onnx --operators {option}")


def test_a_warmed_model_needs_no_compiler(rng):
    onnx.save(parse(SWISH, b=BIAS), "model.onnx")
    assert "kernel" in succeed("bench model.onnx n=4 --operators ops.ow")
    succeed("warm model.onnx --operators ops.ow", env={**os.environ, "OPWELD_CACHE": "warmed"})
    ow.configure(cache="warmed")
    before, x = ow.info()["compilations"], draw(rng, 19, 8)
    assert_close(ow.load("model.onnx", operators=ops).run({"x": x})["y"], swish(x + BIAS, 1.5) * x)
    assert ow.info()["compilations"] == before


def test_wrong_use_of_the_option():
    onnx.save(parse(SWISH, b=BIAS), "model.onnx")
    assert "--operators FILE.ow" in refuse("explain model.onnx")
    assert "none.ow" in refuse("explain model.onnx --operators none.ow")
    assert "did you mean swish" in refuse("explain model.onnx --operators local.Swish=ops.ow:swis")
    assert "is for models" in refuse("explain ops.ow:swish x=f32[2] --operators ops.ow")
    assert "take --operators" in refuse("info --operators ops.ow", 2)


def test_standalone_c(rng):
    graph = """g (float[n, 8] x) => (y, low) {
        w = local.Swish(b)  a = local.RMSNorm(x, w)  y = Relu(a)  low, "" = local.Bounds(a) }"""
    onnx.save(parse(graph, b=BIAS), "model.onnx")
    program = Program("model.onnx --operators ops.ow")
    for rows in (1, 37):
        x = draw(rng, rows, 8)
        normed = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * swish(BIAS)
        y, low = program.run([rows], x)
        assert_close(y, np.maximum(normed, 0))
        assert_close(low, normed.min(-1))


def test_an_integer_scalar_is_converted_if_it_fits(backend):
    graph = "g (int64 seed) => (y) { y = opweld.uniform<shape = [5]>(seed) }"
    assert run(graph, {"seed": 7})[0].tolist() == ow.uniform([5], 7).tolist()
    with pytest.raises(ow.RequireError, match="does not fit"):
        run(graph, {"seed": -7})
