"""Triangles, bands, blocks and lengths from data: hidden work is left out, and results stay."""

import functools
import re

import numpy as np
import pytest

import backends
import opweld as ow

WINDOW = 70

# Conditions on the row i and the column j, as .ow text and in NumPy. `n` is data.
MASKS = {
    "causal": ("j <= i", lambda i, j, n: j <= i),
    "strict": ("not (j >= i)", lambda i, j, n: j < i),
    "window": (f"j <= i and i - j < {WINDOW}", lambda i, j, n: (j <= i) & (i - j < WINDOW)),
    "band": ("abs(i - j) <= 20", lambda i, j, n: abs(i - j) <= 20),
    "blocks": ("i / 48 == j / 48", lambda i, j, n: i // 48 == j // 48),
    "slope": ("3 * j > 2 * i + 5", lambda i, j, n: 3 * j > 2 * i + 5),
    "lengths": ("j < n[i]", lambda i, j, n: j < n[i]),
    "padded": ("j < n[0] and i < n[1]", lambda i, j, n: (j < n[0]) & (i < n[1])),
    "holes": ("j <= i and j % 128 < 9", lambda i, j, n: (j <= i) & (j % 128 < 9)),
    "sinks": ("j < 4 or j >= i", lambda i, j, n: (j < 4) | (j >= i)),
}


@functools.cache
def under(mask):
    condition = MASKS[mask][0]
    return ow.compile(f"""
    op terms(a: f32[M, K], b: f32[K, N], n: i64[M]) -> (y: f32[M, N]) {{
        y[i, m] = sum(j: where({condition}, a[i, j] * b[j, m], 0))
    }}
    op columns(a: f32[N, K], b: f32[K, M], n: i64[M]) -> (y: f32[N, M]) {{
        y[m, i] = sum(j: where({condition}, a[m, j] * b[j, i], 0))
    }}
    op results(a: f32[M, K], b: f32[N, K], n: i64[M]) -> (y: f32[M, N]) {{
        y[i, j] = where({condition}, sum(k: a[i, k] * b[j, k]), 7)
    }}
    op rows(x: f32[M, N], n: i64[M]) -> (total: f32[M], seen: i64[M], y: f32[M, N]) {{
        total[i] = sum(j: where({condition}, x[i, j], 0))
        seen[i] = sum(j: i32(where({condition}, x[i, j] > 0, true)))
        y[i, j] = where({condition}, 2 * x[i, j], total[i])
    }}
    op attention(q: f32[H, S, D], k: f32[G, T, D], v: f32[G, T, D], n: i64[S], fill: f32)
            -> (y: f32[H, S, D]) {{
        s[h, i, j] = where({condition}, sum(d: q[h, i, d] * k[h / (H / G), j, d]) / sqrt(D), fill)
        p = softmax(s)
        y[h, i, d] = sum(j: p[h, i, j] * v[h / (H / G), j, d])
    }}""")


OPS = ow.compile("""
op lower(a: f32[N, N], b: f32[N, M]) -> (y: f32[N, M]) {
    y[i, m] = sum(j in 0..i + 1: a[i, j] * b[j, m])
}
op lower_named(a: f32[N, N], b: f32[N, M]) -> (y: f32[N, M]) {
    is_above[i in 0..N, j in 0..N] = j > i
    y[i, m] = sum(j: where(is_above[i, j], 0, a[i, j] * b[j, m]))
}
op lower_factor(a: f32[N, N], b: f32[N, M]) -> (y: f32[N, M]) {
    y[i, m] = sum(j: where(j <= i, a[i, j], 0) * b[j, m])
}
op both_lower(a: f32[N, N], b: f32[N, N]) -> (y: f32[N, N]) {
    y[i, m] = sum(j in m..i + 1: a[i, j] * b[j, m])
}
op banded(a: f32[N, N], b: f32[N, M], w: size) -> (y: f32[N, M]) {
    y[i, m] = sum(j in max(i - w, 0)..min(i + w + 1, N): a[i, j] * b[j, m])
}
op gram(a: f32[N, K]) -> (y: f32[N, N]) { y[i, j in 0..i + 1] = sum(k: a[i, k] * a[j, k]) }
op gram_if(a: f32[N, K]) -> (y: f32[N, N]) {
    for i in 0..N, j in 0..N { if j <= i { y[i, j] = sum(k: a[i, k] * a[j, k]) } }
}
op update(c: mut f32[N, N], a: f32[N, K]) { c[i, j in 0..i + 1] -= sum(k: a[i, k] * a[j, k]) }
op mean(x: f32[B, S, D], n: i32[B]) -> (y: f32[B, D]) {
    y[b, d] = sum(j: where(j < n[b], x[b, j, d], 0)) / f32(n[b])
}
op solve(a: f32[N, N], b: f32[N]) -> (x: f32[N]) {
    for i in 0..N { x[i] = b[i] - sum(j in 0..i: a[i, j] * x[j]) }
}

op causal(q: f32[H, S, D], k: f32[H, S, D], v: f32[H, S, D]) -> (y: f32[H, S, D]) {
    s[h, i, j] = where(j <= i, sum(d: q[h, i, d] * k[h, j, d]), -inf)
    p = softmax(s)
    y[h, i, d] = sum(j: p[h, i, j] * v[h, j, d])
}
op by_hand(q: f32[H, S, D], k: f32[H, S, D], v: f32[H, S, D]) -> (y: f32[H, S, D]) {
    raw[h, i, j] = sum(d: q[h, i, d] * k[h, j, d])
    s[h, i, j] = where(j > i, -1e30, raw[h, i, j])
    top[h, i] = max(j: s[h, i, j])
    e[h, i, j] = exp(s[h, i, j] - top[h, i])
    y[h, i, d] = sum(j: e[h, i, j] * v[h, j, d]) / sum(j: e[h, i, j])
}
op by_ranges(q: f32[H, S, D], k: f32[H, S, D], v: f32[H, S, D], w: size) -> (y: f32[H, S, D]) {
    s[h, i, j in max(i - w, 0)..i + 1] = sum(d: q[h, i, d] * k[h, j, d])
    top[h, i] = max(j in max(i - w, 0)..i + 1: s[h, i, j])
    e[h, i, j in max(i - w, 0)..i + 1] = exp(s[h, i, j] - top[h, i])
    total[h, i] = sum(j in max(i - w, 0)..i + 1: e[h, i, j])
    y[h, i, d] = sum(j in max(i - w, 0)..i + 1: e[h, i, j] * v[h, j, d]) / total[h, i]
}
op decode(q: f32[B, H, D], k: f32[B, G, S, D], v: f32[B, G, S, D], n: i32[B]) -> (y: f32[B, H, D]) {
    s[b, h, j] = where(j < n[b], sum(d: q[b, h, d] * k[b, h / (H / G), j, d]), -inf)
    p = softmax(s)
    y[b, h, d] = sum(j: p[b, h, j] * v[b, h / (H / G), j, d])
}
""")

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def draw(rng, *shape):
    """Whole numbers make every order of summing exact."""
    return rng.integers(-3, 4, shape).astype("f")


def draw_mask(rng, mask, rows, columns):
    lengths = rng.integers(-5, columns + 5, rows)
    lengths[:2] = columns * 2 // 3, rows - 9
    lengths[-2:] = np.iinfo("i8").min, np.iinfo("i8").max
    seen = MASKS[mask][1](np.arange(rows)[:, None], np.arange(columns), lengths)
    return np.broadcast_to(seen, (rows, columns)), lengths


def attend(scores, v):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.einsum("...ij,...jd->...id", weights / weights.sum(-1, keepdims=True), v)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mask", MASKS)
def test_a_product_takes_no_hidden_term(mask, backend, rng):
    for rows, depth, columns in [(131, 300, 70), (7, 513, 65)]:
        seen, lengths = draw_mask(rng, mask, rows, depth)
        a, b = draw(rng, rows, depth), draw(rng, columns, depth).T
        expected = (a * seen) @ b
        a[~seen] = np.nan
        b[depth // 2, 3] = np.nan
        expected[seen[:, depth // 2], 3] = np.nan
        np.testing.assert_array_equal(under(mask).terms(a, b, lengths), expected)
    np.testing.assert_array_equal(under(mask).columns(b.T, a.T.copy(), lengths), expected.T)


@pytest.mark.parametrize("mask", MASKS)
def test_a_product_fills_its_hidden_results(mask, backend, rng):
    seen, lengths = draw_mask(rng, mask, 203, 330)
    a, b = draw(rng, 203, 9), draw(rng, 330, 9)
    np.testing.assert_array_equal(under(mask).results(a, b, lengths), np.where(seen, a @ b.T, 7))


@pytest.mark.parametrize("mask", MASKS)
def test_maps_and_sums_along_rows(mask, backend, rng):
    for x in [draw(rng, 290, 301), draw(rng, 301, 290).T, draw(rng, 290, 602)[:, ::-2]]:
        seen, lengths = draw_mask(rng, mask, *x.shape)
        total, count, y = under(mask).rows(x, lengths)
        np.testing.assert_array_equal(total, (x * seen).sum(1))
        np.testing.assert_array_equal(count, ((x > 0) | ~seen).sum(1))
        np.testing.assert_array_equal(y, np.where(seen, 2 * x, total[:, None]))


@pytest.mark.parametrize("mask", MASKS)
def test_attention_keeps_its_meaning(mask, backend, rng):
    """A row that sees nothing is NaN or a mean, and a hidden NaN among the values is not hidden."""
    q, (k, v) = rng.standard_normal((4, 150, 16), "f"), rng.standard_normal((2, 2, 290, 16), "f")
    seen, lengths = draw_mask(rng, mask, 150, 290)
    k[0, 140, 0] = v[1, 280, 5] = np.nan
    scores = q @ k.repeat(2, 0).swapaxes(1, 2) / 4
    for fill in [-np.inf, -1e9, 0]:
        expected = attend(np.where(seen, scores, fill), v.repeat(2, 0))
        assert_close(under(mask).attention(q, k, v, lengths, fill), expected)


@pytest.mark.parametrize("size", [0, 1, 63, 64, 257])
def test_triangles_however_they_are_spelled(size, backend, rng):
    a, b, c = draw(rng, size, size), draw(rng, size, 33), draw(rng, size, size)
    for spelling in [OPS.lower, OPS.lower_named, OPS.lower_factor]:
        np.testing.assert_array_equal(spelling(a, b), np.tril(a) @ b)
    np.testing.assert_array_equal(OPS.both_lower(a, c), np.tril(a) @ np.tril(c))
    np.testing.assert_array_equal(OPS.banded(a, b, 20), np.triu(np.tril(a, 20), -20) @ b)
    for spelling in [OPS.gram, OPS.gram_if]:
        np.testing.assert_array_equal(spelling(b), np.tril(b @ b.T))
    expected = c - np.tril(b @ b.T)
    OPS.update(c, b)
    np.testing.assert_array_equal(c, expected)


def test_a_zero_factor_does_not_hide_an_infinity(backend, rng):
    a, b = draw(rng, 130, 130), draw(rng, 130, 20)
    b[100, 4] = np.inf
    np.testing.assert_array_equal(OPS.lower_factor(a, b), np.einsum("ij,jm", np.tril(a), b))


def test_a_triangular_product_may_overwrite_its_factor(backend, rng):
    a, b = draw(rng, 130, 130), draw(rng, 130, 20)
    expected = np.tril(a) @ b
    np.testing.assert_array_equal(OPS.lower(a, b, out=b), expected)


def test_a_mean_over_lengths(backend, rng):
    x, lengths = draw(rng, 5, 1100, 70), np.int32([0, 1, 517, 1100, 1099])
    expected = [x[b, :n].sum(0) / np.float32(n) for b, n in enumerate(lengths)]
    x[np.arange(1100) >= lengths[:, None]] = np.nan
    np.testing.assert_array_equal(OPS.mean(x, lengths), expected)


def test_a_range_that_grows_with_a_loop(backend, rng):
    a, b = rng.standard_normal((300, 300), "f") / 300, rng.standard_normal(300, "f")
    assert_close(OPS.solve(a, b), np.linalg.solve(np.tril(a, -1) + np.eye(300), b))


def test_attention_however_it_is_spelled(backend, rng):
    q, k, v = rng.standard_normal((3, 2, 333, 16), "f")
    scores, distance = q @ k.swapaxes(1, 2), np.arange(333)[:, None] - np.arange(333)
    expected = attend(np.where(distance >= 0, scores, -np.inf), v)
    assert_close(OPS.causal(q, k, v), expected)
    assert_close(OPS.by_hand(q, k, v), expected)
    expected = attend(np.where((distance >= 0) & (distance <= WINDOW), scores, -np.inf), v)
    assert_close(OPS.by_ranges(q, k, v, WINDOW), expected)


@pytest.mark.parametrize("group", [1, 4])
def test_decoding_after_lengths(group, backend, rng):
    q, (k, v) = (
        rng.standard_normal((4, 2 * group, 32), "f"),
        rng.standard_normal((2, 4, 2, 600, 32), "f"),
    )
    lengths = np.int32([0, 1, 333, 600])
    k[2, :, 333:] = np.nan
    scores = q[:, :, None] @ k.repeat(group, 1).swapaxes(2, 3)
    scores = np.where(np.arange(600) < lengths[:, None, None, None], scores, -np.inf)
    assert_close(OPS.decode(q, k, v, lengths), attend(scores, v.repeat(group, 1))[:, :, 0])


def test_the_number_of_threads_changes_no_bit(rng):
    a, b = rng.standard_normal((2, 403, 403), "f")
    q = rng.standard_normal((2, 333, 16), "f")
    for call in [lambda: OPS.both_lower(a, b), lambda: OPS.causal(q, q, q)]:
        first, *others = (call() for _ in backends.each_thread_count())
        np.testing.assert_array_equal(others, [first] * len(others))


def test_triangular_sums_are_narrowed_products():
    a = np.zeros((512, 512), "f")
    for call in [(OPS.lower, a, a), (OPS.lower_named, a, a), (OPS.lower_factor, a, a),
                 (OPS.both_lower, a, a), (OPS.banded, a, a, 20), (OPS.gram, a), (OPS.gram_if, a),
                 (OPS.update, a.copy(), a)]:  # fmt: skip
        summary = ow.explain(*call)
        assert "register" in summary and "skips what a mask hides" in summary, summary


def test_attention_stores_no_hidden_score():
    q = np.zeros((4, 1024, 64), "f")
    for call in [(OPS.causal, q, q, q), (OPS.by_hand, q, q, q), (OPS.by_ranges, q, q, q, WINDOW)]:
        (kernel,) = [
            group
            for group in ow.explain(*call, emit="groups").split("group(")
            if "product" in group
        ]
        assert re.search(r"takes \([ep]#.* if ", kernel) and kernel.count("undefined") >= 2, kernel


BIASES = {
    "added": ("s[h, i, j] = {} + where(j > i, -inf, 0)", -np.inf),
    "named": (
        """m[i in 0..S, j in 0..S] = where(j <= i, 0, lowest(f32))
        raw[h, i, j] = {}
        s[h, i, j] = m[i, j] + raw[h, i, j]""",
        np.finfo("f").min,
    ),
    "in place": ("s[h, i, j] = {}; s[h, i, j] -= 1e9 * f32(j > i)", -1e9),
}


def biased(name, rest):
    scores = BIASES[name][0].format("sum(d: q[h, i, d] * k[h, j, d]) / sqrt(D)")
    return ow.compile(f"op f(q: f32[H, S, D], k: f32[H, S, D]) -> {rest.format(scores)}").f


@pytest.mark.parametrize("name", BIASES)
def test_an_added_mask_narrows_attention(name):
    rest = (
        "(y: f32[H, S, D]) {{ {}; p = softmax(s); y[h, i, d] = sum(j: p[h, i, j] * k[h, j, d]) }}"
    )
    q = np.zeros((4, 512, 64), "f")
    groups = ow.explain(biased(name, rest), q, q, emit="groups").split("group(")
    (kernel,) = [group for group in groups if "product" in group]
    assert re.search(r"takes \(p#.* if ", kernel) and kernel.count("undefined") >= 2, kernel


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", BIASES)
def test_an_added_mask_hides_no_score_that_would_show(name, backend, rng):
    q, k = draw(rng, 2, 7, 130, 16)
    k[1, 129, 0], k[2, 129, 0], q[3, 0, 0], k[4, 129] = np.nan, np.inf, -np.inf, 64
    q[5:], k[5:] = 0, 0
    q[5, 0, 0] = k[5, 129, 0] = 2.0**64  # finite factors, but no finite product
    q[6, 0, 0], k[6, 129, 0] = 2.0**55, 2.0**55
    bias = np.where(np.tri(130, dtype=bool), np.float32(0), np.float32(BIASES[name][1]))
    expected = (q[:, :, None] * k[:, None]).sum(-1) / 4 + bias
    f = biased(name, "(y: f32[H, S, S]) {{ {}; y[h, i, j] = s[h, i, j] }}")
    np.testing.assert_array_equal(f(q, k), expected)


def test_grouped_heads_copy_no_keys():
    q, k = np.zeros((8, 512, 64), "f"), np.zeros((2, 512, 64), "f")
    groups = ow.explain(under("causal").attention, q, k, k, np.zeros(512, "i8"), 0, emit="groups")
    assert re.findall(r"\(\+\) takes .* \* (\w+)", groups) == ["k", "v"]
