"""Ranges whose ends are data, against plain Python."""

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import check_formula, operator
from guarded import holding

CSR = """op f(start: i32[R + 1], column: i32[Z], value: f32[Z], x: f32[N]) -> (y: f32[R]) {
    y[r in 0..R] = sum(k in start[r]..start[r + 1]: value[k] * x[column[k]])
}"""

# Rows of the sparse matrix (s, c, v), beside a dense one. The shape of y follows each body.
SPARSE = "op f(s: i32[R + 1], c: i32[Z], v: f32[Z], w: f32[R, D]) -> (y: f32[%s]) { %s }"
ROW = "k in s[r]..s[r + 1]"
# Lines of x that are filled up to their lengths.
PADDED = "op f(n: i64[B], x: f32[B, S, D]) -> (y: f32[%s]) { %s }"

# The Python runs for each row r, with its entries in the slice k.
BY_ROWS = {
    "segment_sum": ("R", f"y[r] = sum({ROW}: v[k])", "y[r] = v[k].sum()"),
    "segment_extremes": (
        "R",
        f"y[r] = max(max({ROW}: v[k]), -9) - min(min({ROW}: v[k]), 9)",
        "y[r] = v[k].max(initial=-9) - v[k].min(initial=9)",
    ),
    "mean_where_there_are_any": (
        "R",
        f"y[r in 0..R] = where(s[r] < s[r + 1], mean({ROW}: v[k]), 7)",
        "y[r] = v[k].mean() if len(v[k]) else 7",
    ),
    "argmax": (
        "R",
        f"for r in 0..R {{ if s[r] < s[r + 1] {{ y[r] = f32(argmax({ROW}: v[k])) }} }}",
        "y[r] = len(v[k]) and k.start + v[k].argmax()",
    ),
    "counts": (
        "R",
        f"y[r] = f32(sum({ROW}: i32(v[k] > 0))) + f32(any({ROW}: c[k] == r))",
        "y[r] = (v[k] > 0).sum() + (c[k] == r).any()",
    ),
    "index_as_a_number": (
        "R",
        f"y[r] = sum({ROW}: v[k] * (k - r))",
        "y[r] = v[k] @ (np.arange(k.start, k.stop) - r)",
    ),
    "shifted_subscripts": (
        "R",
        "y[r in 0..R] = sum(j in 1..s[r + 1] - s[r]: v[i64(s[r]) + j] * v[i64(s[r + 1]) - 1 - j])",
        "y[r] = v[k][1:] @ v[k][::-1][1:]",
    ),
    "steps": (
        "R",
        f"y[r] = sum({ROW} step 3: v[k]) + 2 * sum(k in s[r + 1] - 1..s[r] - 1 step -1: v[k])",
        "y[r] = v[k][::3].sum() + 2 * v[k].sum()",
    ),
    "as_a_loop": (
        "R",
        f"for r in 0..R, {ROW} {{ y[r] += v[k] * w[c[k], 0] }}",
        "y[r] = v[k] @ w[c[k], 0]",
    ),
    "transposed": (
        "R",
        f"for r in 0..R, {ROW} {{ y[c[k]] += v[k] * w[r, 0] }}",
        "np.add.at(y, c[k], v[k] * w[r, 0])",
    ),
    "with_break": (
        "R",
        f"for r in 0..R, {ROW} {{ if v[k] > 3 {{ break }} y[r] += v[k] }}",
        "y[r] = v[k][np.maximum.accumulate(v[k]) <= 3].sum()",
    ),
    "times_a_matrix": (
        "R, D",
        f"y[r, d] = sum({ROW}: v[k] * w[c[k], d]) + w[r, d]",
        "y[r] = v[k] @ w[c[k]] + w[r]",
    ),
    "sum_within": (
        "R",
        f"y[r] = sum({ROW}: abs(sum(d: w[r, d] * w[c[k], d])))",
        "y[r] = abs(w[c[k]] @ w[r]).sum()",
    ),
    "more_indices": (
        "R",
        f"y[r] = sum({ROW}, d, j in 0..2: w[c[k], d] * j)",
        "y[r] = w[c[k]].sum()",
    ),
    "range_within": (
        "R",
        f"y[r] = sum({ROW}, j in s[c[k]]..s[c[k] + 1]: v[k] * v[j])",
        "y[r] = v[k] @ [v[s[i] : s[i + 1]].sum() for i in c[k]]",
    ),
    "all_rows": ("1", f"y[0] = sum(r in 0..R, {ROW}: v[k] * r)", "y[0] += v[k].sum() * r"),
    "softmax": (
        "Z",
        f"""for r in 0..R {{
            top = max({ROW}: v[k])
            y[{ROW}] = exp(v[k] - top)
            y[{ROW}] /= sum(j in s[r]..s[r + 1]: y[j])
        }}""",
        "y[k] = np.exp(v[k]) / np.exp(v[k]).sum()",
    ),
    "stores_in_a_loop": (
        "Z",
        f"for r in 0..R, {ROW} {{ t = v[k] * w[r, 0]; if t > 0 {{ y[k] = t }} }}",
        "y[k] = np.maximum(v[k] * w[r, 0], 0)",
    ),
    "scans": (
        "Z",
        f"for r in 0..R, {ROW} {{ y[k] = v[k] + where(k > s[r], y[k - 1], 0) }}",
        "y[k] = np.cumsum(v[k])",
    ),
    "stores_rows": (
        "Z, D",
        f"for r in 0..R {{ y[{ROW}, d] = w[r, d] * v[k] }}",
        "y[k] = np.outer(v[k], w[r])",
    ),
}

# The Python runs for each line b, of which `t` has the filled part.
BY_LINES = {
    "sum": ("B", "y[b] = sum(j in 0..n[b]: x[b, j, 0])", "y[b] = t[:, 0].sum()"),
    "range_from_the_ends": (
        "B",
        "t[b] = sum(j in 0..n[b]: j); y[b] = f32(t[b])",
        "y[b] = sum(range(len(t)))",
    ),
    "pool": ("B, D", "y[b, d] = sum(j in 0..n[b]: x[b, j, d])", "y[b] = t.sum(0)"),
    "product": (
        "B, D, D",
        "y[b, i, d] = sum(j in 1..n[b]: x[b, j, i] * x[b, j, d])",
        "y[b] = t[1:].T @ t[1:]",
    ),
    "formula": ("B, S", "y[b, j in 0..n[b]] = x[b, j, 1]", "y[b, : len(t)] = t[:, 1]"),
    "new_tensor": (
        "B, S",
        "t[b, j in 0..n[b]] = sum(d: x[b, j, d]); y[b, j] = t[b, j] + 1",
        "y[b, : len(t)] = t.sum(1); y[b] += 1",
    ),
    "loop": (
        "B, S, D",
        "for b in 0..B, j in 0..n[b] { y[b, j, d] = 2 * x[b, j, d] }",
        "y[b, : len(t)] = 2 * t",
    ),
    "past_the_line_under_a_condition": (
        "B, D",
        "y[b, d] = sum(j in 0..n[b] + 3: where(j < S, x[b, j, d], 1))",
        "y[b] = x[b, : max(n[b] + 3, 0)].sum(0) + max(int(n[b]) + 3 - S, 0)",
    ),
}


def whole_floats(rng, shape):
    """Their sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(np.float32)


def draw_rows(rng, lengths):
    start = np.cumsum([0, *lengths], dtype=np.int32)
    column = rng.integers(len(lengths), size=start[-1], dtype=np.int32)
    return start, column, whole_floats(rng, start[-1])


def check_against_python(rng, text, shape, python, arguments, names, rows):
    y = np.zeros(eval(f"[{shape}]", dict(names)), np.float32)
    for own in rows:
        exec(python, {**names, **arguments, **own, "y": y, "np": np})
    result = operator(text)(*(holding(rng, value).array for value in arguments.values()))
    np.testing.assert_allclose(result, y, rtol=1e-6)


@pytest.mark.parametrize("name", BY_ROWS)
def test_rows_of_any_length(backend, rng, name):
    shape, body, python = BY_ROWS[name]
    s, c, v = draw_rows(rng, [3, 0, 1, 15, 16, 17, 0, 70, 33, 2, 5])
    arguments = {"s": s, "c": c, "v": v, "w": whole_floats(rng, (len(s) - 1, 19))}
    rows = [{"r": r, "k": slice(s[r], s[r + 1])} for r in range(len(s) - 1)]
    names = {"R": len(rows), "Z": len(v), "D": 19}
    check_against_python(rng, SPARSE % (shape, body), shape, python, arguments, names, rows)


def test_a_gpu_stores_rows_that_are_no_whole_vectors(gpu, rng):
    test_rows_of_any_length(None, rng, "stores_rows")


@pytest.mark.parametrize("name", BY_LINES)
def test_lines_of_any_length(backend, rng, name):
    shape, body, python = BY_LINES[name]
    n, x = np.int64([40, 0, 1, -5, 17, 39, -(2**63)]), whole_floats(rng, (7, 40, 19))
    rows = [{"b": b, "t": x[b, : max(n[b], 0)]} for b in range(len(n))]
    names = {"B": 7, "S": 40, "D": 19}
    check_against_python(rng, PADDED % (shape, body), shape, python, {"n": n, "x": x}, names, rows)


@pytest.mark.essential
def test_csr_has_the_same_bits_on_any_threads(backend, rng):
    lengths = rng.integers(0, 40, 3000)
    lengths[::500] = 1500
    start, column, _ = draw_rows(rng, lengths)
    value, x = rng.random(len(column), np.float32), rng.random(3000, np.float32)
    results = [operator(CSR)(start, column, value, x) for _ in each_thread_count()]
    assert all(np.array_equal(result, results[0]) for result in results)
    rows = np.repeat(np.arange(3000), lengths)
    np.testing.assert_allclose(results[0], np.bincount(rows, value * x[column], 3000), rtol=1e-5)


LONG_SUMS = {
    "plain": ("R", f"y[r] = sum({ROW}: v[k])"),
    "mean": ("R", f"y[r in 0..R] = mean({ROW}: v[k]) * f32(s[r + 1] - s[r])"),
    "gathered": ("R", f"y[r] = sum({ROW}: v[k] * w[c[k], 0])"),
    "stepped": ("R", "y[r] = sum(k in 2 * s[r]..2 * s[r + 1] step 2: v[k // 2])"),
    "times_a_matrix": ("R, D", f"y[r, d] = sum({ROW}: v[k] * w[c[k], d])"),
    "sum_within": ("R", f"y[r] = sum({ROW}: v[k] * max(d: w[c[k], d]))"),
    "one_by_one": ("R", f"for r in 0..R {{ y[r] = y[max(r - 1, 0)] + sum({ROW}: v[k]) }}"),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_are_accurate_and_keep_infinities(backend, name):
    """Added in order, the first row would be off by 2e-4. The others start with these terms."""
    starts = [[np.inf], [-np.inf], [np.inf, -np.inf], [np.nan], [3e38, 3e38]]
    s = np.cumsum([0, 20_000] + [70] * len(starts), dtype=np.int32)
    v = np.full(s[-1], 0.1, np.float32)
    for first, terms in zip(s[1:], starts, strict=False):
        v[first : first + len(terms)] = terms
    expected = np.float32([2000, np.inf, -np.inf, np.nan, np.nan, np.inf])
    if name == "one_by_one":
        expected[2:] = np.nan
    y = operator(SPARSE % LONG_SUMS[name])(s, np.zeros(len(v), "i"), v, np.ones((6, 3), "f"))
    np.testing.assert_allclose(y.T, np.broadcast_to(expected, y.T.shape), rtol=1e-6)


def test_rows_in_any_order_and_with_strides(backend, rng):
    start = rng.integers(0, 91, 200, dtype=np.int32)
    column, value = rng.integers(0, 7, 180, dtype=np.int32), whole_floats(rng, 90)
    x = whole_floats(rng, 21)[::3]
    terms = value[::-1] * x[column[::2]]
    expected = [terms[a:b].sum() for a, b in zip(start, start[1:], strict=False)]
    assert operator(CSR)(start, column[::2], value[::-1], x).tolist() == expected


def test_no_rows_and_no_entries(backend, rng):
    nothing = [np.int32([]), np.float32([]), np.float32([])]
    check_formula(rng, CSR, [np.int32([0]), *nothing], np.float32([]))
    check_formula(rng, CSR, [np.int32([0, 0, -3]), *nothing], np.float32([0, 0]))


@pytest.mark.essential
@pytest.mark.parametrize(
    "start, column, message",
    [
        ([0, 20, 41], 0, r"in value\[k\], the subscript 40 is outside"),
        ([0, 0, 2**31 - 1], 0, r"in value\[k\], the subscript 40 is outside"),
        ([-2, 3, 40], 0, r"in value\[k\], the subscript -2 is outside"),
        ([0, 20, 39], 5, r"in x\[column\[k\]\], the subscript 5 is outside"),
        ([0, 20, 39], -1, r"in x\[column\[k\]\], the subscript -1 is outside"),
    ],
)
def test_a_range_that_leaves_its_tensor(backend, rng, start, column, message):
    columns = np.int32([0] * 38 + [column, 99])  # no range that stays inside has the last
    arguments = np.int32(start), columns, np.ones(40, np.float32), np.ones(5, np.float32)
    if column == 0:
        columns[-1] = 0
    with pytest.raises(ow.SubscriptError, match=message):
        operator(CSR)(*(holding(rng, value).array for value in arguments))


@pytest.mark.parametrize("name", ["sum", "pool", "formula", "loop"])
def test_a_length_past_its_line(backend, name):
    with pytest.raises(ow.SubscriptError, match="the subscript 5 is outside"):
        operator(PADDED % BY_LINES[name][:2])(np.int64([2, 2**63 - 1]), np.ones((2, 5, 3), "f"))


@pytest.mark.parametrize(
    "body, message",
    [
        ("y[r] = sum(k in 0..v[r]: v[k])", "a range takes integers, but v.r. is f32"),
        (f"y[r] = f32(argmax({ROW}: v[k]))", "argmax of nothing"),
        (f"y[r] = f32(argmax({ROW}, d: w[k, d]))", "argmax takes one index"),
        (f"for r in 0..R {{ t[{ROW}] = v[k]; y[r] = t[0] }}", "the shape of t cannot depend"),
        ("y[r] = 1; y[k in 1..s[1]] = y[k - 1]", "may read y only where it stores"),
        ("require all(k in 0..s[2]: v[k] < 0); y[r] = 1", "must hold"),
    ],
)
def test_mistakes(evaluator, body, message):
    with pytest.raises(ow.Error, match=message):
        operator(SPARSE % ("R", body))(
            np.int32([0, 2, 2]), np.int32([0, 0]), np.ones(2, "f"), np.ones((2, 2), "f")
        )


def test_the_work_follows_the_ranges(evaluator):
    """All rows times all entries would be 10^11 terms."""
    start = np.arange(10_001, dtype=np.int32)
    column = np.broadcast_to(np.int32(0), 10**7)
    y = operator(CSR)(start, column, np.broadcast_to(np.float32(2), 10**7), np.float32([3]))
    assert y.tolist() == [6] * 10_000


def test_a_long_loop_keeps_its_scalars_in_its_kernel():
    """With its flag in memory, the loop's code would be six times as long."""
    body = "\n".join(f"a = a * 2 + {k}" for k in range(300))
    text = f"""op f(x: f32[N]) -> (y: f32[N]) {{
        for i in 0..N {{ a = x[i]; while a < 99 {{ {body} }}; y[i] = a }}
    }}"""
    assert ow.explain(operator(text), np.ones(64, "f"), emit="groups").count("group(") == 1
