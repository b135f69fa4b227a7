"""The random operators: their distributions, their independence, and that a seed repeats them."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import opweld as ow
from onnx_folding import fold
from onnx_models import assert_close, check_inference, parse, run, run_node

COUNT = 4000
SIGMAS = 4.5  # with a seed, a test that passes once always does


def assert_distribution(samples, cumulative):
    """Kolmogorov and Smirnov's test, at a level of about 1e-5."""
    shares = cumulative(np.sort(samples.astype("f8"), None))
    assert np.abs(shares - np.linspace(0, 1, shares.size)).max() < 2.5 / math.sqrt(shares.size)


def assert_shares(hits, chances):
    """`hits` has a row for each trial."""
    spread = np.sqrt(chances * (1 - chances) / len(hits))
    assert (np.abs(hits.mean(0) - chances) <= SIGMAS * spread).all()


def assert_independent(rows):
    correlations = np.corrcoef(rows) - np.eye(len(rows))
    assert np.abs(correlations).max() < SIGMAS / math.sqrt(len(rows[0]))


@pytest.mark.backends(0.2, full=1)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_distributions(backend, dtype):
    like = np.zeros((8, COUNT // 8), dtype)
    uniform = run_node("RandomUniformLike", like, low=-1.0, high=3.0, seed=1.0)
    normal = run_node("RandomNormalLike", like, mean=2.0, scale=0.5, seed=2.0)
    for y in uniform, normal:
        assert (y.dtype, y.shape) == (like.dtype, like.shape)
        assert_independent([*y, *np.roll(y, 1, 1)])
    assert uniform.min() >= -1 and uniform.max() < 3
    assert_distribution(uniform, lambda y: (y + 1) / 4)
    assert_distribution(normal, np.vectorize(lambda y: math.erfc((2 - y) * math.sqrt(2)) / 2))


def threefry(key, counter):
    keys = [key & 0xFFFFFFFF, key >> 32]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = (counter + keys[0]) % 2**32, ((counter >> 32) + keys[1]) % 2**32
    for done, turn in enumerate(([13, 15, 26, 6, 17, 29, 16, 24] * 3)[:20], 1):
        a = (a + b) % 2**32
        b = a ^ (b << turn | b >> (32 - turn)) % 2**32
        if done % 4 == 0:
            k = done // 4
            a, b = (a + keys[k % 3]) % 2**32, (b + keys[(k + 1) % 3] + k) % 2**32
    return a, b


def splitmix(state):
    z = (state + 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def test_the_bits_are_those_of_threefry_everywhere(backend):
    assert threefry(0, 0) == (0x6B200159, 0x99BA4EFE)  # Random123's known answer
    words = [threefry(splitmix(splitmix(0)), i) for i in range(70)]
    y = run_node("RandomUniform", shape=[7, 10], seed=0.0, dtype=TensorProto.DOUBLE)
    assert y.ravel().tolist() == [((a << 32 | b) >> 11) / 2**53 for a, b in words]


def test_a_seed_gives_the_same_on_any_number_of_threads_and_at_any_size():
    graph = "g (float[n] x) => (y) { y = RandomNormalLike<seed = 5.0>(x) }"
    model = ow.load(parse(graph).SerializeToString())
    ow.set_num_threads(1)
    expected = model.run({"x": np.zeros(300_000, "f4")})["y"]
    ow.set_num_threads(2)
    for size in 300_000, 1, 37:
        assert_close(model.run({"x": np.zeros(size, "f4")})["y"], expected[:size], 0, 0)


def test_nodes_and_seeds_are_independent(evaluator):
    seeds = ["", "", ", seed = 1.0", ", seed = 2.0", ", seed = 1.5"]
    nodes = [f"y{i} = RandomUniform<shape = [900]{seed}>()" for i, seed in enumerate(seeds)]
    assert_independent(run(parse(f"g () => (y0, y1, y2, y3, y4) {{ {' '.join(nodes)} }}"), {}))


@pytest.mark.backends(0.2, full=1)
def test_bernoulli(backend):
    chances = np.float32([0, 0.03, 0.5, 0.8, 1])
    y = run_node("Bernoulli", np.tile(chances, (1000, 1)), seed=3.0, dtype=TensorProto.BOOL)
    assert y.dtype == bool
    assert_shares(y, chances)


@pytest.mark.backends(0.2, full=1)
def test_multinomial(backend):
    chances = np.array([[0, 0.1, 0.6, 0, 0.3, 0], [0.25, 0.25, 0, 0, 0, 0.5], [0, 0, 0, 1, 0, 0]])
    with np.errstate(divide="ignore"):
        logits = (np.log(chances) + 200).astype("f4")
    y = run_node("Multinomial", logits, sample_size=600, seed=4.0)
    assert (y.dtype, y.shape) == (np.int32, (3, 600))
    assert_shares(y.T[..., None] == np.arange(6), chances)


@pytest.mark.backends(0.2, full=1)
@pytest.mark.parametrize("ratio", [None, np.float32(0.2), np.float64(0.9)])
def test_dropout_in_training(backend, rng, ratio):
    x = rng.normal(size=(COUNT // 2, 2)).astype("f4")
    y, mask = run_node("Dropout", x, ratio, np.True_, seed=6, outputs=2)
    kept = 1 - float(ratio or 0.5)
    assert_shares(mask, np.full(2, kept))
    assert_close(y, x * mask / kept)
    assert_close(run_node("Dropout", x, ratio, np.False_), x, 0, 0)


DRAW = "RandomUniform<shape = [2], seed = 1.0>()"


@pytest.mark.parametrize(
    "call",
    [
        DRAW,
        "Multinomial(logits)",
        "local.noise()",
        f"""Loop(two, yes) <body = b (int64 i, bool go) => (bool again, float[2] row) {{
            again = Identity(go) row = {DRAW} }}>""",
    ],
)
def test_nothing_that_draws_is_folded_or_merged(call):
    graph = f"""g () => (y) {{ a = {call} b = {call} y = Sub(a, b) }}
        <domain: "local", opset_import: ["" : 21]> noise () => (z) {{ z = {DRAW} }}"""
    folded = fold(parse(graph, logits=np.float32([[1, 2]]), two=np.int64(2), yes=True))
    assert len(folded.model.graph.node) == 3


F32 = np.zeros((2, 3), "f4")


@pytest.mark.parametrize(
    "op, inputs, attributes, message",
    [
        ("RandomNormal", [], {}, "'shape' is missing"),
        ("RandomNormal", [], {"shape": [2, -1]}, "negative extent"),
        ("RandomUniform", [], {"shape": [2**40, 2**40]}, "overflows"),
        ("RandomUniformLike", [np.int32([1])], {}, "dtype must be a float type, but is i32"),
        ("Bernoulli", [np.int32([1])], {}, "must hold floats"),
        ("Multinomial", [F32[0]], {}, "must have rank 2"),
        ("Multinomial", [F32[:, :0]], {}, "no class to choose"),
        ("Multinomial", [F32], {"sample_size": -1}, "sample_size must not be negative"),
        ("Multinomial", [F32], {"dtype": TensorProto.FLOAT}, "dtype must be i32 or i64"),
        ("Dropout", [F32, np.float32(1), np.True_], {}, "at least 0 and less than 1"),
        ("Dropout", [F32, F32, np.True_], {}, "must have one element"),
    ],
)
def test_refusals(evaluator, op, inputs, attributes, message):
    with pytest.raises(ow.Error, match=message):
        run_node(op, *inputs, **attributes)


@pytest.mark.parametrize(
    "nodes, dtype, shape",
    [
        ("y = RandomNormalLike<dtype = 11>(x)", "f8", ["n", "m"]),
        ("y = RandomUniform<shape = [2, 3]>()", "f4", [2, 3]),
        ("y = Bernoulli<dtype = 9>(x)", "?", ["n", "m"]),
        ("y = Multinomial<sample_size = 4>(x)", "i4", ["n", 4]),
    ],
)
def test_inference(tmp_path, nodes, dtype, shape):
    check_inference(tmp_path, "float[n, m] x", nodes, dtype, shape)
