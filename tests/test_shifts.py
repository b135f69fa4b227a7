"""A subscript that data shifts takes plain vector loads, and a loop keeps its written order."""

import re

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator

DELAY = """op f(x: f32[R, N], by: {0}[R]) -> (y: f32[R, N]) {{
    y[r, i in 0..N] = where({1} >= 0 and {1} < N, x[r, {1}], -1) }}"""
KNAPSACK = """op f(w: i32[N], size: size) -> (d: i32[size]) {{
    d[c] = c * c % 7
    for i in 0..N, c in {} {{
        if c - w[i] >= 0 and c - w[i] < size {{ d[c] = max(d[c], d[c - w[i]] + 3) }} }} }}"""
ORDERS = {"0..size": range, "size - 1..-1 step -1": lambda size: range(size - 1, -1, -1)}


@pytest.mark.parametrize(("name", "dtype"), [("i32", np.int32), ("i64", np.int64)])
@pytest.mark.parametrize("position", ["i - by[r]", "by[r] - i"])
def test_a_delay_from_data(backend, rng, name, dtype, position):
    limits = np.iinfo(dtype)
    by = np.array([0, 1, -1, 37, -37, 149, 150, -150, 200, 999, limits.min, limits.max], dtype)
    x = rng.standard_normal((len(by), 150), "f")
    at = np.arange(150, dtype=dtype) - by[:, None]
    at = at if position[0] == "i" else -at
    expected = np.where((at >= 0) & (at < 150), np.take_along_axis(x, at.clip(0, 149), 1), -1)
    check_formula(rng, DELAY.format(name, position), [x, by], expected)


@pytest.mark.parametrize("order", ORDERS)
def test_a_knapsack_keeps_its_order(backend, rng, order):
    w = np.int32([5, -5, 0, 1, -1, 15, 16, 17, -15, -16, -17, 31, -31, 32, -32, 70, -70, 300, -300])
    for size in (1, 211):
        d = [c * c % 7 for c in range(size)]
        for weight in w.tolist():
            for c in ORDERS[order](size):
                if 0 <= c - weight < size:
                    d[c] = max(d[c], d[c - weight] + 3)
        check_formula(rng, KNAPSACK.format(order), [w, size], np.int32(d))


def test_a_shift_out_of_range_fails(backend):
    f = operator("op f(x: f32[N], by: i32) -> (y: f32[N]) { y[i in 0..N] = x[i + by] }")
    for by, subscript in [(1, 100), (-1, -1)]:
        with pytest.raises(ow.SubscriptError, match=f"subscript {subscript} is outside"):
            f(np.zeros(100, "f"), by)


def test_the_span_in_range_has_no_pick():
    ow.configure(device="cpu", isa="avx2", cache_sizes="32K,512K,16M")
    w = np.zeros(100, "i")
    calls = [(KNAPSACK.format(order), w, 10000) for order in ORDERS]
    calls.append((DELAY.format("i32", "i - by[r]"), np.zeros((100, 1000), "f"), w))
    for text, *arguments in calls:
        loops = ow.explain(operator(text), *arguments, emit="loops")
        stores = [line for line in loops.splitlines() if "where(" in line and "@" in line]
        assert any("pick" not in line and ("x@" in line or "+ 3" in line) for line in stores), loops
        assert not re.search("slow: (gathers|computes one)", ow.explain(operator(text), *arguments))
