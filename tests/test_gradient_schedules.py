"""What a gradient stores and how it goes through memory, and that those schedules are right."""

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import operator
from oracle import assert_same
from summary import benchmark_text, summarise, untouched


@pytest.mark.parametrize(
    ("body", "length"),
    [
        ("y[i] = sum(k in 0..5: x[i + k])", "N - 4"),
        ("y[i] = sum(k in 0..3: x[2 * i + k] * x[2 * i + k])", "(N - 3) / 2 + 1"),
        ("y[i] = x[3 * i + 1]", "N / 3"),
        ("y[i] = x[i / 2]", "2 * N"),
        ("y[i] = x[N - 1 - i] + x[i + 1]", "N - 1"),
    ],
)
def test_a_window_or_a_stride_is_one_gather_with_no_zeros_stored(body, length):
    n = 1 << 20
    op = operator(f"op f(x: f32[N]) -> (y: f32[{length}]) {{ {body} }}")
    x, d_y = untouched(n), untouched(eval(length.replace("/", "//"), {"N": n}))
    summary = summarise(ow.grad(op), x, d_y)
    assert summary.kernels == ["d_x"] and not summary.temporaries
    assert "scatter" not in summary.text


@pytest.mark.parametrize("shape", ["B, L, H * D", "B * L, H * D", "B, 4, -1", "-1, 64"])
def test_a_reshape_is_undone_by_a_gather(shape):
    rank = shape.count(",") + 1
    indices = ", ".join("abc"[:rank])
    op = operator(f"""op f(x: f32[B, L, H, D]) -> (y: f32) {{
        u = reshape(x, {shape})
        y = sum({indices}: exp(u[{indices}]) * (a + {"abc"[rank - 1]})) }}""")
    x = untouched(2, 64, 4, 32)
    assert "loop" not in ow.explain(ow.grad(op), x, 1, emit="stages")
    assert "reduce" not in ow.explain(ow.grad(op), x, 1, emit="stages")


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_has_plain_products(stride):
    op = operator(f"""op f(x: f32[N, C, H, W], w: f32[O, C, 3, 3])
            -> (y: f32[N, O, (H - 3) / {stride} + 1, (W - 3) / {stride} + 1]) {{
        y[n, o, i, j] = sum(c, r, s:
            w[o, c, r, s] * x[n, c, {stride} * i + r, {stride} * j + s]) }}""")
    side = 28 // stride + 1
    arguments = untouched(8, 32, 31, 31), untouched(64, 32, 3, 3), untouched(8, 64, side, side)
    text = summarise(ow.grad(op), *arguments).text
    assert "pairs" not in text and text.count("sums in registers") == stride**2 + 1


@pytest.mark.parametrize("op", [ow.softmax, ow.log_softmax, ow.rms_norm, ow.layer_norm], ids=str)
def test_a_row_is_read_once(op):
    x = untouched(4096, 1024)
    weights = {ow.rms_norm: 1, ow.layer_norm: 2}.get(op, 0) * [x[0]]
    assert summarise(ow.grad(op), x, *weights, untouched(4096, 1024)).traffic < 3.1 * x.nbytes


ATTENTIONS = {
    "causal": ("j <= i", benchmark_text("attention")),
    "full": ("j >= 0", benchmark_text("attention").replace("j <= i", "true")),
    "band": ("abs(i - j) < 70", benchmark_text("attention").replace("j <= i", "abs(i - j) < 70")),
}


@pytest.mark.parametrize("heads", [(1, 16, 4), (4, 8, 8), (1, 1, 1)], ids=str)
@pytest.mark.parametrize("mask", ATTENTIONS)
def test_attention_stores_no_scores(mask, heads):
    batch, queries, keys = heads
    q, d_y = untouched(2, batch, queries, 4096, 64)
    k, v = untouched(2, batch, keys, 4096, 64)
    summary = summarise(ow.grad(operator(ATTENTIONS[mask][1])), q, k, v, d_y)
    assert max(summary.temporaries.values()) <= 8 * k.nbytes < 4 * 4096**2 * batch * queries / 4


def attention_gradients(condition, q, k, v, d_y):
    """By hand, in f64."""
    i, j = np.ogrid[: q.shape[2], : q.shape[2]]
    shape, scale = (*k.shape[:2], -1, *k.shape[2:]), q.shape[3] ** -0.5
    q, d_y = (np.float64(x).reshape(shape) for x in (q, d_y))
    k, v = k[:, :, None], v[:, :, None]
    scores = np.where(eval(condition, {"i": i, "j": j}), q @ k.swapaxes(3, 4) * scale, -np.inf)
    p = np.exp(scores - scores.max(4, keepdims=True))
    p /= p.sum(4, keepdims=True)
    d_p = d_y @ v.swapaxes(3, 4)
    d_s = p * (d_p - (p * d_p).sum(4, keepdims=True)) * scale
    return d_s @ k, (d_s.swapaxes(3, 4) @ q).sum(2), (p.swapaxes(3, 4) @ d_y).sum(2)


@pytest.mark.parametrize(
    "shape", [(1, 6, 2, 203, 20), (3, 3, 3, 131, 9), (1, 1, 1, 530, 32)], ids=str
)
@pytest.mark.parametrize("mask", ATTENTIONS)
def test_attention(backend, rng, mask, shape):
    ow.configure(cache_sizes="8K,32K,64K")
    batch, queries, keys, *rest = shape
    q, d_y = rng.standard_normal((2, batch, queries, *rest), np.float32)
    k, v = rng.standard_normal((2, batch, keys, *rest), np.float32)
    gradient = ow.grad(operator(ATTENTIONS[mask][1]))
    found = gradient(q, k, v, d_y)
    expected = attention_gradients(ATTENTIONS[mask][0], q, k, v, d_y)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other.reshape(one.shape), atol=1e-4)
    for _ in each_thread_count() if backend.is_compiled else ():
        for one, other in zip(gradient(q, k, v, d_y), found, strict=True):
            assert_same(one, other)


SIGNATURE = "(q: T[B, S, D], k: T[B, S, D], v: T[B, S, D], w: T[B], seen: bool[S, S])"
SCORE = "sum(d: f32(q[b, i, d]) * f32(k[b, j, d]))"
WEIGHTS = {
    "slopes": f"s[b, i, j] = {SCORE} - w[b] * abs(f32(i - j)); p = softmax(s)",
    "flags": f"s[b, i, j] = where(seen[i, j], {SCORE}, -inf); p = softmax(s)",
    "dropout": f"s[b, i, j] = {SCORE}; e = softmax(s); u = uniform([B, S, S], 7); "
    "p[b, i, j] = where(u[b, i, j] < 0.9, e[b, i, j], 0)",
    "halves": f"s[b, i, j] = {SCORE}; p = softmax(s)",
    "sigmoid": f"p[b, i, j] = where(j <= i, sigmoid({SCORE}), 0)",
    "distances": "p[b, i, j] = exp(-sum(d: pow(q[b, i, d] - k[b, j, d], 2)))",
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_other_kinds_of_attention(backend, rng, name):
    ow.configure(cache_sizes="8K,32K,64K")
    mixing = "y[b, i, d] = T(sum(j: p[b, i, j] * f32(v[b, j, d])))"
    text = f"op f<T: float>{SIGNATURE} -> (y: T[B, S, D]) {{ {WEIGHTS[name]}; {mixing} }}"
    gradient = ow.grad(operator(text))
    dtype = np.float16 if name == "halves" else np.float32
    q, k, v, d_y = rng.uniform(-0.5, 0.5, (4, 3, 150, 17)).astype(dtype)
    arguments = q, k, v, rng.random(3).astype(dtype), rng.random((150, 150)) < 0.5, d_y
    found = gradient(*arguments)
    if backend.device == "cpu" and name != "distances":
        assert max(summarise(gradient, *arguments).temporaries.values()) < 4 * 3 * 150**2
    ow.configure(device="eval")
    for one, other in zip(found, gradient(*arguments), strict=True):
        np.testing.assert_allclose(one, other, atol=2e-3 if name == "halves" else 1e-4, rtol=1e-4)


def test_the_gradients_of_a_gated_layer_stay_products_of_their_own():
    x, wg, wd = untouched(512, 1024), untouched(2816, 1024), untouched(1024, 2816)
    text = summarise(ow.grad(operator(benchmark_text("swiglu"))), x, wg, wg, wd, x).text
    assert text.count("schedule: product") == 8


def test_attention_on_one_packed_tensor_stores_no_scores():
    op = operator("""op f(t: f32[3, H, S, D]) -> (y: f32[H, S, D]) {
        s[h, i, j] = where(j <= i, sum(d: t[0, h, i, d] * t[1, h, j, d]), -inf)
        p = softmax(s)
        y[h, i, d] = sum(j: p[h, i, j] * t[2, h, j, d]) }""")
    t = untouched(3, 16, 2048, 64)
    assert max(summarise(ow.grad(op), t, t[0]).temporaries.values()) <= t.nbytes
