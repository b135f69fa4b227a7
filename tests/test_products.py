"""Sums of products, as users write them. Whole numbers make every order of summing exact."""

import re

import ml_dtypes
import numpy as np
import pytest

import backends
import opweld as ow

OPS = ow.compile("""
op product<T, W = wide(T)>(a: T[A..., M, K], b: T[A..., K, N]) -> (y: T[A..., M, N]) {
    y[x..., i, j] = T(sum(k: W(a[x..., i, k]) * W(b[x..., k, j])))
}
op layer(x: f32[M, K], w: f32[N, K], bias: f32[N], skip: f32[M, N]) -> (y: f32[M, N]) {
    linear[i, j] = sum(k: w[j, k] * x[i, k]) + bias[j]
    y[i, j] = max(linear[i, j], 0) + skip[i, j]
}
op accumulate(c: mut f32[M, N], a: f32[M, K], b: f32[K, N]) {
    c[i, j] = c[i, j] + sum(k: a[i, k] * b[k, j])
}
op convolve(x: f32[N, C, H, W], w: f32[M, C, 3, 3]) -> (y: f32[N, M, H - 2, W - 2]) {
    y[n, m, i, j] = sum(c, p, q: x[n, c, i + p, j + q] * w[m, c, p, q])
}
op attend(q: f32[H, S, D], k: f32[H, T, D], v: f32[H, T, D]) -> (y: f32[H, S, D]) {
    scores[h, s, t] = sum(d: q[h, s, d] * k[h, t, d]) / 4
    weights = softmax(scores)
    y[h, s, d] = sum(t: weights[h, s, t] * v[h, t, d])
}
""")
SHAPES = [(1, 40, 33), (4, 8, 8), (5, 9, 17), (13, 300, 65), (97, 31, 130), (301, 20, 9)]


def draw(rng, *shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def laid_out(array, rng):
    """The same elements, transposed, spread out or reversed in memory."""
    way = rng.integers(4)
    if way == 1:
        return array.swapaxes(-1, -2).copy().swapaxes(-1, -2)
    if way == 2:
        return np.repeat(array, 2, axis=-1)[..., ::2]
    return array[..., ::-1, :].copy()[..., ::-1, :] if way == 3 else array


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_a_product_of_any_shape_and_layout(shape, dtype, backend, rng):
    rows, depth, columns = shape
    a, b = draw(rng, rows, depth, dtype=dtype), draw(rng, depth, columns, dtype=dtype)
    expected = (a.astype(float) @ b.astype(float)).astype(dtype)
    room = np.full((rows + 2, columns + 2), 99, dtype)
    out = laid_out(room, rng)
    OPS.product(laid_out(a, rng), laid_out(b, rng), out=out[1:-1, 1:-1])
    np.testing.assert_array_equal(out, np.pad(expected, 1, constant_values=99))


@pytest.mark.essential
@pytest.mark.parametrize("batches", [((3,), (3,)), ((2, 1), (3,)), ((4,), ())], ids=str)
def test_batches_broadcast(batches, backend, rng):
    a, b = draw(rng, *batches[0], 11, 19), draw(rng, *batches[1], 19, 35)
    np.testing.assert_array_equal(OPS.product(a, b), a @ b)


@pytest.mark.essential
def test_an_epilogue(backend, rng):
    x, w, bias, skip = draw(rng, 50, 70), draw(rng, 90, 70), draw(rng, 90), draw(rng, 50, 90)
    expected = np.maximum(x @ w.T + bias, 0) + skip
    np.testing.assert_array_equal(OPS.layer(x, w, bias, skip), expected)


def test_a_product_may_overwrite_its_factors(backend, rng):
    c = draw(rng, 80, 80)
    expected = c + c @ c.T
    OPS.accumulate(c, c, c.T)
    np.testing.assert_array_equal(c, expected)


def test_infinities_stay_in_their_rows_and_columns(backend, rng):
    a, b = draw(rng, 7, 9) + 4, draw(rng, 9, 19) + 4
    a[6, 8], b[8, 18] = np.inf, np.nan
    np.testing.assert_array_equal(OPS.product(a, b), (a[:, :, None] * b).sum(1))


def test_a_convolution(backend, rng):
    x, w = draw(rng, 2, 20, 9, 11), draw(rng, 24, 20, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    np.testing.assert_array_equal(OPS.convolve(x, w), np.einsum("ncijpq,mcpq->nmij", windows, w))


@pytest.mark.parametrize(("queries", "keys"), [(1, 30), (9, 9), (110, 201)])
def test_attention(queries, keys, backend, rng):
    q, k, v = (rng.standard_normal((3, count, 16), "f") for count in (queries, keys, keys))
    weights = np.exp(q.astype(float) @ k.swapaxes(1, 2) / 4)
    expected = weights / weights.sum(2, keepdims=True) @ v
    np.testing.assert_allclose(OPS.attend(q, k, v), expected, atol=1e-5)


def test_a_layer_and_attention_are_one_kernel_each(rng):
    ow.configure(cache_sizes="48K,1M,32M")  # With less, the keys and values are packed ahead.
    q = draw(rng, 2, 1500, 64)
    layer = draw(rng, 50, 70), draw(rng, 90, 70), draw(rng, 90), draw(rng, 50, 90)
    for summary in (ow.explain(OPS.attend, q, q, q), ow.explain(OPS.layer, *layer)):
        assert re.findall(r"^(?:kernel|temporary)", summary, re.MULTILINE) == ["kernel"]


def test_the_number_of_threads_changes_no_bit(rng):
    a, b = rng.standard_normal((203, 500), "f"), rng.standard_normal((500, 150), "f")
    first, *others = (OPS.product(a, b) for _ in backends.each_thread_count())
    np.testing.assert_array_equal(others, [first] * len(others))


def test_new_sizes_compile_nothing(rng):
    OPS.product(draw(rng, 20, 20), draw(rng, 20, 100))
    before = ow.info()["compilations"]
    for rows, depth, columns in rng.integers(70, 300, (10, 3)):
        OPS.product(draw(rng, rows, depth), draw(rng, depth, columns))
    assert ow.info()["compilations"] == before


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_a_few_rows_read_the_matrix_once(rows, backend, rng):
    x, w = draw(rng, rows, 301), draw(rng, 45, 301)
    bias, skip = draw(rng, 45), draw(rng, rows, 45)
    expected = np.maximum(x @ w.T + bias, 0) + skip
    for matrix in (w, np.asfortranarray(w)):
        np.testing.assert_array_equal(OPS.layer(x, matrix, bias, skip), expected)
    if backend.device == "cpu":
        loops = ow.explain(OPS.layer, x, w, bias, skip, emit="loops")
        assert loops.split("kernel,")[1].count("reduce accumulator") == rows


@pytest.mark.parametrize("rows", [1, 20])
def test_a_scale_may_come_after_the_codes(rows, backend, rng):
    run = ow.compile("""op f(x: f32[M, K], q: u8[N, P], s: f32[N, G]) -> (y: f32[M, N]) {
        y[m, n] = sum(k: x[m, k] * (f32(bit_and(shift_right(q[n, k / 2], u8(4 * (k % 2))), 15)) - 8)
                         * s[n, k / 32])
    }""").f
    x, q, s = draw(rng, rows, 96), rng.integers(0, 256, (21, 48), np.uint8), draw(rng, 21, 3)
    w = (np.stack([q & 15, q >> 4], 2).reshape(21, 96) - 8.0) * s.repeat(32, 1)
    np.testing.assert_array_equal(run(x, q, s), x @ w.T)
    if backend.device == "cpu":
        assert "product(" in ow.explain(run, x, q, s, emit="loops")


def test_a_few_rows_of_bytes_do_not_copy_the_weights(backend, rng):
    run = ow.compile("""op f(a: i8[M, K], w: i8[N, K]) -> (y: i32[M, N]) {
        y[m, n] = i32(sum(k: a[m, k] * w[n, k])) }""").f
    a, w = (rng.integers(-128, 128, (count, 260), np.int8) for count in (9, 70))
    np.testing.assert_array_equal(run(a, w), a.astype(int) @ w.T)
    if backend.device == "cpu" and "vnni" in backend.isa:
        assert "temporary factor" not in ow.explain(run, a, w, emit="summary")
