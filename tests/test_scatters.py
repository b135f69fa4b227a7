"""Scatters and histograms: private copies where order does not matter, and owners where it does."""

import re
from pathlib import Path

import numpy as np
import pytest

import backends
import opweld as ow
from guarded import holding
from onnx_models import parse
from test_standalone import Program

OPS = ow.compile("""
op histogram<I: int>(bin: I[N], bins: size) -> (counts: i32[bins]) {
    for n in 0..N { counts[bin[n]] += 1 }
}
op of_floats(x: f32[H, W], bins: size) -> (counts: i64[bins]) {
    for i in 0..H, j in 0..W {
        b = i32(floor(x[i, j] * bins))
        if b == bins { b = bins - 1 }
        if b >= 0 and b < bins { counts[b] += 1 }
    }
}
op joint(a: u8[N], b: i16[N], A: size, B: size) -> (counts: u16[A, B]) {
    for n in 0..N { counts[a[n], b[n]] -= 1 }
}
op channels(image: u8[N, C]) -> (counts: i32[C, 256]) {
    for n in 0..N, c in 0..C { counts[c, image[n, c]] += 1 }
}
op weighted(bin: i32[N], w: f32[N], bins: size) -> (sums: f32[bins], counts: i32[bins], all: f32) {
    for n in 0..N {
        sums[bin[n]] += w[n] * w[n] / 3 - w[n]
        counts[bin[n]] += 1
        all += w[n]
    }
}
op extremes(id: i64[N], x: f32[N], low: mut f32[S], high: mut f32[S]) {
    for n in 0..N {
        low[id[n]] = min(x[n], low[id[n]])
        high[id[n]] = max(high[id[n]], x[n])
    }
}
op coo(row: i32[Z], column: i32[Z], value: f32[Z], x: f32[N], R: size) -> (y: f32[R]) {
    for k in 0..Z { y[row[k]] += value[k] * x[column[k]] }
}
op last_seen(id: i32[N], S: size) -> (y: i32[S]) { for n in 0..N { y[id[n]] = i32(n) } }
op clusters(x: f32[N, D], centre: f32[K, D]) -> (sums: f32[K, D], counts: i32[K]) {
    for n in 0..N {
        best = argmin(k: sum(d: abs(x[n, d] - centre[k, d])))
        sums[best, d] += x[n, d]
        counts[best] += 1
    }
}
op numbered(bin: i32[N], bins: size) -> (before: i32[N], counts: i32[bins]) {
    for n in 0..N {
        before[n] = counts[bin[n]]
        counts[bin[n]] += 1
    }
}
op chained(next: mut i32[N]) { for n in 0..N { next[next[n]] += 1 - next[n] % 2 * 2 } }
""")
LONG = 70_001  # enough for several chunks, and no multiple of anything


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def in_order(operation, target, positions, updates):
    operation.at(target, positions, updates)
    return target


def count_tasks(op, *arguments):
    """Of the kernel that scatters, and whether that has private copies."""
    summary = ow.explain(op, *arguments)
    return int(
        re.search(r"scatters.*?in (\d+) task", summary, re.DOTALL)[1]
    ), "copies of" in summary


@pytest.mark.essential
def test_a_histogram(backend, rng):
    for n in (0, 1, 15, 17, 513, LONG)[:: 5 if backend.is_gpu else 1]:
        bins = holding(rng, rng.integers(0, 200, n, np.int32)).array
        assert_same(OPS.histogram(bins, 200), np.bincount(bins, minlength=200).astype(np.int32))


def test_strided_and_equal_bins(backend, rng):
    bins = np.where(rng.random(2 * LONG) < 0.9, 3, rng.integers(0, 3000, 2 * LONG))[::-2]
    assert_same(OPS.histogram(bins, 3000), np.bincount(bins, minlength=3000).astype(np.int32))


def test_bins_from_floats(backend, rng):
    x = rng.choice(np.float32([-0.01, 1.5, *np.arange(65) / 64]), (300, 301))
    assert_same(OPS.of_floats(x, 16), np.histogram(x, 16, (0, 1))[0])


def test_two_dimensions(backend, rng):
    a, b = rng.integers(0, 7, LONG, np.uint8), rng.integers(0, 9, LONG, np.int16)
    assert_same(OPS.joint(a, b, 7, 9), in_order(np.subtract, np.zeros((7, 9), "u2"), (a, b), 1))
    image = rng.integers(0, 256, (LONG, 3), np.uint8)
    counts = [np.bincount(channel, minlength=256) for channel in image.T]
    assert_same(OPS.channels(image), np.int32(counts))


def test_float_sums_keep_their_order(backend, rng):
    bins, w = rng.integers(0, 300, LONG, np.int32), rng.standard_normal(LONG, "f")
    for _ in backends.each_thread_count():
        sums, counts, total = OPS.weighted(bins, w, 300)
        assert_same(sums, in_order(np.add, np.zeros(300, "f"), bins, w * w / 3 - w))
        assert_same(counts, np.bincount(bins).astype(np.int32))
        assert total == np.cumsum(w)[-1]


def test_minima_and_maxima(backend, rng):
    id, x = rng.integers(0, 40, LONG), rng.standard_normal(LONG, "f")
    x[77] = np.nan
    low, high = rng.standard_normal((2, 41), "f") * 4
    with np.errstate(invalid="ignore"):
        expected = in_order(np.minimum, low.copy(), id, x), in_order(np.maximum, high.copy(), id, x)
    OPS.extremes(id, x, low, high)
    assert_same((low, high), expected)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_sparse_product(backend, rng, is_sorted):
    row, column = rng.integers(0, 20_000, (2, LONG), np.int32)
    row = np.sort(row) if is_sorted else row
    value, x = rng.standard_normal(LONG, "f"), rng.standard_normal(20_000, "f")
    expected = in_order(np.add, np.zeros(20_000, "f"), row, value * x[column])
    for _ in backends.each_thread_count():
        assert_same(OPS.coo(row, column, value, x, 20_000), expected)


def test_the_last_store_wins(backend, rng):
    id = rng.integers(0, 900, LONG, np.int32) ** 2
    expected = in_order(np.maximum, np.zeros(900**2, np.int32), id, np.arange(LONG, dtype=np.int32))
    for _ in backends.each_thread_count():
        assert_same(OPS.last_seen(id, 900**2), expected)


@pytest.mark.parametrize("width", [1, 3, 67])
def test_rows(backend, rng, width):
    ids, rows = rng.integers(0, 50, (7, 301)), rng.standard_normal((7, 301, width), "f")
    for _ in backends.each_thread_count():
        table = holding(rng, np.ones((50, width), "f"))
        ow.scatter_add(table.array, ids, rows)
        table.assert_holds(in_order(np.add, np.ones((50, width), "f"), ids, rows))


def test_positions_from_a_search(backend, rng):
    x, centre = rng.integers(0, 9, (3000, 5)).astype("f"), rng.integers(0, 9, (6, 5)).astype("f")
    best = abs(x[:, None] - centre).sum(2).argmin(1)
    sums, counts = OPS.clusters(x, centre)
    assert_same(sums, in_order(np.add, np.zeros((6, 5), "f"), best, x))
    assert_same(counts, np.bincount(best, minlength=6).astype(np.int32))


def test_loops_that_read_their_targets(backend, rng):
    bins = rng.integers(0, 20, 600, np.int32)
    before = [np.count_nonzero(bins[:n] == bins[n]) for n in range(600)]
    assert OPS.numbered(bins, 20)[0].tolist() == before
    next = rng.integers(200, 400, 600, np.int32)
    expected = next.tolist()
    for n in range(600):
        expected[expected[n]] += 1 - expected[n] % 2 * 2
    OPS.chained(next)
    assert next.tolist() == expected


@pytest.mark.parametrize("bad", [-1, 200, 2**31 - 1])
def test_a_bad_subscript_touches_nothing(backend, rng, bad):
    bins = rng.integers(0, 200, LONG, np.int32)
    bins[rng.integers(LONG)] = bad
    with pytest.raises(ow.SubscriptError, match=f"the subscript {bad} is outside"):
        OPS.histogram(bins, 200, out=holding(rng, np.zeros(200, np.int32)).array)
    with pytest.raises(ow.SubscriptError, match=f"the subscript {bad} is outside"):
        ow.scatter_add(holding(rng, np.zeros(200, "f")).array, bins, np.ones(LONG, "f"))


@pytest.mark.parametrize(("reduction", "operation"), [("add", np.add), ("max", np.maximum)])
@pytest.mark.parametrize("kind", ["float", "int32"])
def test_a_model_of_any_size(backend, rng, kind, reduction, operation):
    model = parse(
        f"g ({kind}[b] x, int64[n] i, {kind}[n] u) => (y) "
        f'{{ y = ScatterElements<reduction = "{reduction}">(x, i, u) }}'
    )
    model = ow.load(model.SerializeToString())
    for bins, n in (5, 1), (100, LONG), (LONG, 40):
        x, u = ((9 * rng.standard_normal(size)).astype(kind[0]) for size in (bins, n))
        i = rng.integers(-bins, bins, n)
        assert_same(model.run({"x": x, "i": i, "u": u})["y"], in_order(operation, x.copy(), i, u))


def test_which_schedule_they_get():
    bins, x = np.zeros(10**7, np.int32), np.zeros(10**7, "f")
    assert count_tasks(OPS.histogram, bins, 256) == (64, True)
    assert count_tasks(OPS.of_floats, x.reshape(4000, -1), 100)[1]
    assert count_tasks(OPS.coo, bins, bins, x, x[:99], 10**5) == (16, False)
    table, rows = np.zeros((1000, 1000), "f"), x.reshape(-1, 1000)
    assert count_tasks(ow.scatter_add, table, bins[: len(rows)], rows) == (16, False)


def test_a_position_for_each_element(backend, rng):
    op = ow.compile("""op f(at: i32[N, D], x: f32[N, D], V: size) -> (y: f32[V, D]) {
        for n in 0..N { y[at[n, d], d] += x[n, d] } }""").f
    at, x = rng.integers(0, 9000, (3000, 37), np.int32), rng.standard_normal((3000, 37), "f")
    expected = in_order(np.add, np.zeros((9000, 37), "f"), (at, np.arange(37)), x)
    for _ in backends.each_thread_count():
        assert_same(op(at, x, 9000), expected)


def test_a_build_serves_every_size(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ops.ow").write_text("""op f(at: i32[N], x: f32[N], B: size) -> (y: f32[B], z: i32[B]) {
        for n in 0..N { y[at[n]] += x[n]  z[at[n]] += 1 } }""")
    program = Program("ops.ow")
    for n, bins in (1, 1), (LONG, 9), (LONG, 10**6):
        at, x = rng.integers(0, bins, n, np.int32), rng.standard_normal(n, "f")
        y, z = program.run([n, bins], at, x)
        assert_same(y, in_order(np.add, np.zeros(bins, "f"), at, x))
        assert_same(z, np.bincount(at, minlength=bins).astype(np.int32))
