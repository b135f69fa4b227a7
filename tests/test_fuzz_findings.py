"""Faults that scripts/fuzz and scripts/fuzz-readers have found, each with the right answer."""

import numpy as np
import pytest

import opweld as ow
from onnx_models import parse, run
from oracle import DTYPES


def test_a_subscript_from_data_into_a_reshape_that_divides(backend, rng):
    ops = ow.compile("""op f(x: f32[A, B, C], at: i64[A, C]) -> (y: f32[A, C]) {
        paired = reshape(transpose(x), A, B, C)
        y[a, c] = paired[a, at[a, c], c]
    }""")
    for shape in [(3, 5, 2), (7, 4, 45)]:
        x = rng.random(shape, np.float32)
        at = rng.integers(0, shape[1], shape[::2])
        expected = np.take_along_axis(x.T.reshape(shape), at[:, None], 1)[:, 0]
        np.testing.assert_array_equal(ops.f(x, at), expected)


def assert_as_evaluated(text, *arguments):
    """Of an operator whose results do not depend on the order of a sum."""

    def outputs():
        copies = [np.copy(item) if isinstance(item, np.ndarray) else item for item in arguments]
        results = ow.compile(text).f(*copies)
        return [*copies, *(results if isinstance(results, tuple) else [results])]

    found = outputs()
    ow.configure(device="eval")
    for actual, expected in zip(found, outputs(), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_threads_part_ways_after_their_last_barrier(gpu, rng):
    text = """op f(x: f32[N, M], a: f32[], b: f32[], c: f32[], score: bf16[M])
            -> (y: f32[], z: i64[N, M]) {
        v = transpose(x, 1, 0)
        y = min(where(a < a, b, max(i, j: x[i, j])),
                where(sum(j, i: v[j, i]) <= c, sum(i: v[argmax(j: score[j]), i]), 0.1))
        p = softmax(x, axis = 0)
        z[i, j] = i64(p[i, j])
        tile p[0] (min = 12, priority = 2, multiple = 4, max = 192)
    }"""
    x = rng.integers(-3, 4, (32, 543)).astype(np.float32)
    scalars = (np.array(value, np.float32) for value in (1, 2, 1e6))
    assert_as_evaluated(text, x, *scalars, rng.random(543).astype(DTYPES["bf16"]))


def test_threads_part_ways_after_a_loop(gpu, rng):
    text = """op f(at: u64[M], a: u32[N, M, M], b: u64[N, M], copy: mut u32[N, M], c: u32[N, M])
            -> (y: u32[N, M], s: u64[N], t: u64[N]) {
        for i in 0..N, j in 0..M {
            if at[j] >= 0 and at[j] < N { y[at[j], j] -= u32(sum(k: a[i, j, k])) }
        }
        for i in 0..N { y[i, j in min(i, M)..M] = max(y[i, j], u32(b[i, j])) }
        assign(copy, y)
        s[i] = sum(j: b[i, j])
        t[i] = sum(j: min(u32(b[i, j]), where(j >= 1, c[i, j - 1], 1)))
        tile y[1] (multiple = 48, priority = 2)
        tile copy[0] (priority = 1, max = 96)
    }"""
    ow.configure(launch_cost=0)
    at, b = (rng.integers(20, size=shape, dtype=np.uint64) for shape in [64, (17, 64)])
    a, c = (rng.integers(20, size=shape, dtype=np.uint32) for shape in [(17, 64, 64), (17, 64)])
    assert_as_evaluated(text, at, a, b, np.zeros((64, 17), np.uint32).T, c)


def test_a_factor_of_literals_alone_is_computed_in_each_call(backend, rng):
    text = """op f(x: i32[N, 40], M: size) -> (y: i64[M, N]) {
        y[i, n] = sum(k: where(k < i, x[n, k], 0))
    }"""
    x = rng.integers(-9, 10, (34, 40), np.int32)
    np.testing.assert_array_equal(ow.compile(text).f(x, 37), np.tri(37, 40, -1, int) @ x.T)


def test_the_steps_of_a_pair_are_no_columns(backend, rng):
    text = """op f(x: i16[N, M]) -> (y: i16[N, M]) {
        for j in 0..M, i in N - 1..-1 step -1 { y[i, j] = i16(sum(k in i + 2..N: x[k, j])) }
    }"""
    x = rng.integers(-9, 10, (15, 1), np.int16)
    np.testing.assert_array_equal(ow.compile(text).f(x), np.triu(np.ones((15, 15), int), 2) @ x)


def test_threads_leave_a_loop_between_barriers_one_by_one(gpu):
    text = """op f(x: mut i32[N, L], n: i32[N], M: size) -> (y: u32[N, L]) {
        x[i, j] = i32(argmax(k in 0..M: x[i, j])) // (x[i, 2] << n[i])
        y[i, j] = u32(n[i])
        tile y[0] (priority = 2, min = 3, max = 48)
    }"""
    x = np.arange(1, 9, dtype=np.int32).reshape(2, 4)
    assert ow.compile(text).f(x, np.int32([0, 1]), 5).tolist() == [[0] * 4, [1] * 4]
    assert not x.any()


def test_a_mean_by_softmax_does_not_overflow(backend):
    text = """op f(s: f32[M, K], v: f32[K, N]) -> (y: f32[M, N]) {
        p = softmax(s)
        y[m, n] = sum(k: p[m, k] * v[k, n])
    }"""
    y = ow.compile(text).f(np.zeros((8, 36), np.float32), np.full((36, 16), 2e38, np.float32))
    np.testing.assert_allclose(y, 2e38, rtol=1e-5)


@pytest.mark.essential
@pytest.mark.parametrize(
    "term",
    [
        "a[m, k] * b[k, n] * 0.001",
        "-0.001 * (a[m, k] * b[k, n])",
        "a[m, k] * b[k, n] / K",
        "a[m, k] * b[k, n] * (1 / f32(K))",
        "abs(a[m, k] * b[k, n]) / K",
    ],
)
def test_a_scale_that_shrinks_keeps_a_sum_in_range(backend, term):
    text = f"op f(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N]) {{ y[m, n] = sum(k: {term}) }}"
    y = ow.compile(text).f(np.full((16, 64), 1e19, np.float32), np.full((64, 24), 1e19, np.float32))
    np.testing.assert_allclose(abs(y), 6.4e36 if "0.001" in term else 1e38, rtol=1e-5)


@pytest.mark.essential
@pytest.mark.parametrize("scale", ["* 1000", "* K", "/ (1 / f32(K))"])
def test_a_scale_that_grows_keeps_a_factor_in_range(backend, scale):
    text = f"""op f(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N]) {{
        y[m, n] = sum(k: a[m, k] * b[k, n] {scale})
    }}"""
    y = ow.compile(text).f(np.full((16, 64), 1e38, np.float32), np.full((64, 24), 1e-8, np.float32))
    np.testing.assert_allclose(y, 64e30 * (1000 if "1000" in scale else 64), rtol=1e-5)


@pytest.mark.essential
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Attention(q, k, v)",
        "t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)",
    ],
)
def test_attention_in_a_model_does_not_overflow(backend, nodes, queries):
    graph = f"""g (float[1, 2, L, 16] q, float[1, 2, S, 16] k, float[1, 2, S, 16] v)
        => (float[1, 2, L, 16] y) {{ {nodes} }}"""
    q, k = np.zeros((1, 2, queries, 16), np.float32), np.zeros((1, 2, 300, 16), np.float32)
    (y,) = run(parse(graph, opset=23), {"q": q, "k": k, "v": k + np.float32(2e38)})
    np.testing.assert_allclose(y, 2e38, rtol=1e-4)


@pytest.mark.essential
def test_a_scaled_factor_in_a_model_does_not_overflow(backend):
    graph = (
        """g (float[M, K] a, float[K, N] b) => (float[M, N] y) { t = Mul(b, c) y = MatMul(a, t) }"""
    )
    feeds = {"a": np.full((16, 64), 1e19, np.float32), "b": np.full((64, 99), 1e19, np.float32)}
    (y,) = run(parse(graph, c=np.float32(0.001)), feeds)
    np.testing.assert_allclose(y, 6.4e36, rtol=1e-5)


def test_a_banded_pair_beside_a_loop(backend, rng):
    text = """op f(a: i8[N, K], b: i8[M, K], at: i8[N]) -> (y: i8[N, M], counts: i32[4]) {
        y[i, j] = i8(sum(k: where(k >= i - 20 and k <= i, a[i, k] * b[j, k], 0)))
        for n in 0..N { counts[at[n]] += 1 }
    }"""
    a, b = (rng.integers(-2, 3, (rows, 60), np.int8) for rows in (70, 17))
    y, _ = ow.compile(text).f(a, b, np.zeros(70, np.int8))
    np.testing.assert_array_equal(y, np.triu(np.tril(a), -20) @ b.T)
