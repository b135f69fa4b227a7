"""Loops, branches, ranges that vary and subscripts that depend on data, against plain Python."""

import numpy as np
import pytest

import child
import opweld as ow
from backends import each_thread_count
from checks import check_formula, operator
from guarded import holding
from oracle import DTYPES, assert_same
from samples import small_numbers

VECTOR = "op f(x: f32[N]) -> (y: f32[N]) { %s }"
MATRIX = "op f(x: f32[N, M]) -> (y: f32[N, M]) { %s }"


def run_in_python(program, x):
    """What some lines of Python leave in `y`, which starts as zeros."""
    names = dict(zip("NM", x.shape, strict=False), x=x, y=np.zeros_like(x), np=np)
    exec(program, names)
    return names["y"]


# Each is an operator's body, and the same in Python.
ON_VECTORS = {
    "scan": (
        "for i in 0..N { y[i] = where(i > 0, y[i - 1], 0) + x[i] }",
        "y = np.cumsum(x)",
    ),
    "scan_after_a_first_element": (
        "if N > 0 { y[0] = x[0]; for i in 1..N { y[i] = max(y[i - 1], x[i]) } }",
        "y = np.maximum.accumulate(x)",
    ),
    "running_scalar": (
        "s = f32(0); for i in 0..N { y[N - 1 - i] = s; s += x[i] }",
        "y = (np.cumsum(x) - x)[::-1]",
    ),
    "reads_what_is_not_written_yet": (
        "for i in 0..N { y[i] = y[N - 1 - i] + x[i] }",
        "for i in range(N): y[i] = y[N - 1 - i] + x[i]",
    ),
    "else_if": (
        "for i in 0..N { if x[i] > 2 { y[i] = 1 } else if x[i] < -2 { y[i] = x[i] } else {} }",
        "y = np.where(x > 2, 1, np.where(x < -2, x, 0))",
    ),
    "body_changes_the_condition": (
        """y[i] = x[i]
        for i in 0..N { if y[i] > 0 { y[i] = -y[i]; y[i] *= 2 } else { y[i] -= 100 } }""",
        "y = np.where(x > 0, -2 * x, x - 100)",
    ),
    "guarded_by_if": (
        "for i in 0..N { if i > 0 and i + 1 < N { d = x[i + 1] - x[i - 1]; y[i + 1] = d / 2 } }",
        "y[2:] = (x[2:] - x[:-2]) / 2",
    ),
    "compaction": (
        "k = 0; for i in 0..N { if x[i] > 0 { y[k] = x[i]; k += 1 } }",
        "kept = x[x > 0]; y[: len(kept)] = kept",
    ),
    "bubble_sort": (
        """y[i] = x[i]
        for i in 0..N, j in 0..N - 1 - i {
            if y[j] > y[j + 1] { t = y[j]; y[j] = y[j + 1]; y[j + 1] = t } }""",
        "y = np.sort(x)",
    ),
    "named_sizes": (
        "half = N / 2; for i in 0..half { j = 2 * i + 1; y[j] = x[half + i] }",
        "y[1::2] = x[N // 2 : N // 2 * 2]",
    ),
    "formula_in_a_loop_reads_old_values": (
        "y[i] = x[i]; for step in 0..3 { y[i] = y[i] + y[N - 1 - i] * step }",
        "y = x\nfor step in range(3): y = y + y[::-1] * step",
    ),
    "formula_under_if": (
        "if sum(i: x[i]) > 0 { y[i] = x[i] } else { y[i in 0..N / 2] = 5 }",
        "if x.sum() > 0: y = x\nelse: y[: N // 2] = 5",
    ),
    "last_iteration_wins": (
        "for i in 0..N { y[i / 3] = x[i] }",
        "for i in range(N): y[i // 3] = x[i]",
    ),
    "loop_without_its_index": ("for k in 0..5 { y[i] += x[i] }", "y = 5 * x"),
    "empty_loop": ("for k in 0..0 { y[k + N] = x[k - 1] }", ""),
    "range_on_the_left": (
        "t[i in 2..N + 2] = x[i - 2]; y[i in min(1, N)..N] = t[i] + 1",
        "y[1:] = np.pad(x, (2, 0))[1:N] + 1",
    ),
    "prefix_sums": ("y[i] = sum(k in 0..i + 1: x[k])", "y = np.cumsum(x)"),
    "suffix_maxima": (
        "y[i] = max(k in i + 1..N: x[k])",
        "for i in range(N): y[i] = x[i + 1 :].max(initial=-np.inf)",
    ),
    "moving_window": (
        "y[i in 0..max(N - 2, 0)] = sum(k in i..i + 3: x[k])",
        "for i in range(N - 2): y[i] = x[i : i + 3].sum()",
    ),
    "clipped_window": (
        "y[i] = min(k in max(i - 2, 0)..min(i + 1, N - 1) + 1: x[k])",
        "for i in range(N): y[i] = x[max(i - 2, 0) : i + 2].min()",
    ),
    "range_that_turns_empty": (
        "y[i] = sum(k in 2 * i..N: x[k])",
        "for i in range(N): y[i] = x[2 * i :].sum()",
    ),
    "running_argmax": (
        "y[i] = f32(argmax(k in i / 2..i + 1: x[k]))",
        "for i in range(N): y[i] = i // 2 + x[i // 2 : i + 1].argmax()",
    ),
    "subscript_by_argmax": (
        "y[i] = x[i] - x[argmax(k in 0..i + 1: x[k])]",
        "y = x - np.maximum.accumulate(x)",
    ),
    "subscript_by_where": (
        "y[i] = x[where(x[i] > 0, i, abs(N - 1 - i))]",
        "y = np.where(x > 0, x, x[::-1])",
    ),
}

ON_MATRICES = {
    "two_ranges": ("for i in 0..N, j in 1..M { y[i, j] = x[i, j - 1] }", "y[:, 1:] = x[:, :-1]"),
    "scan_down_columns": (
        "y[0, j] = x[0, j]; for i in 1..N { y[i, j] = y[i - 1, j] + x[i, j] }",
        "y = np.cumsum(x, 0)",
    ),
    "scan_along_rows": (
        "for i in 0..N { s = f32(0); for j in 0..M { s += x[i, j]; y[i, j] = s } }",
        "y = np.cumsum(x, 1)",
    ),
    "wavefront": (
        "for i in 1..N, j in 1..M { y[i, j] = max(y[i - 1, j], y[i, j - 1]) + x[i, j] }",
        "for i in range(1, N):\n"
        " for j in range(1, M): y[i, j] = max(y[i - 1, j], y[i, j - 1]) + x[i, j]",
    ),
    "triangle": ("for i in 0..N, j in 0..min(i, M) { y[i, j] = x[i, j] }", "y = np.tril(x, -1)"),
    "triangle_on_the_left": ("y[i, j in i..M] = x[i, j]", "y = np.triu(x)"),
    "diagonal": (
        "y[i in 0..min(N, M), i] = x[i, 0]",
        "for i in range(min(N, M)): y[i, i] = x[i, 0]",
    ),
    "tensor_for_each_row": (
        """for i in 0..N {
            row[j] = x[i, j] * 2; row[0] = 7; top = max(j: row[j])
            y[i, j] = row[M - 1 - j] - top }""",
        "rows = 2 * x; rows[:, 0] = 7; y = rows[:, ::-1] - rows.max(1, keepdims=True)",
    ),
    "partial_tensor_starts_as_zeros_each_time": (
        "for i in 0..N { t[j in min(i, M)..M] = x[i, j]; t[j] += 1; y[i, j] = t[j] }",
        "y = np.triu(x) + 1",
    ),
    "marks_each_maximum": (
        "y[i, argmax(j: x[i, j])] = 1",
        "y[np.arange(N), x.argmax(1)] = 1",
    ),
    "ranges_within_one_reduction": (
        "y[0, 0] = sum(i in 0..N, j in 0..min(i, M): x[i, j])",
        "y[0, 0] = np.tril(x, -1).sum()",
    ),
}


@pytest.mark.backends(0.6, full=3)
@pytest.mark.parametrize("name", ON_VECTORS)
def test_on_vectors(backend, rng, name):
    body, program = ON_VECTORS[name]
    for length in (67, 0, 131):
        x = small_numbers(rng, "f32", (length,))
        check_formula(rng, VECTOR % body, [x], run_in_python(program, x))


@pytest.mark.backends(0.6, full=3)
@pytest.mark.parametrize("name", ON_MATRICES)
def test_on_matrices(backend, rng, name):
    body, program = ON_MATRICES[name]
    for shape in ((21, 37), (70, 19)):
        x = small_numbers(rng, "f32", shape)
        check_formula(rng, MATRIX % body, [x], run_in_python(program, x))


@pytest.mark.parametrize("shape", [(), (5, 1, 37), (3, 0)], ids=str)
def test_a_loop_over_a_run(backend, rng, shape):
    text = """op f(x: i32[A...]) -> (y: i32[A...]) {
        total = i32(0); for a... in A... { total += x[a...]; y[a...] = total } }"""
    x = small_numbers(rng, "i32", shape)
    check_formula(rng, text, [np.asarray(x)], np.cumsum(x, dtype=np.int32).reshape(shape))


LOOKUP = "op f<I>(table: f32[V, D], id: I[N]) -> (y: f32[N, D]) { y[n, d] = table[id[n], d] }"
HISTOGRAM = "op f<I>(k: I[N], bins: size) -> (y: i32[bins]) { for n in 0..N { y[k[n]] += 1 } }"


@pytest.mark.parametrize("kind", ["i8", "u16", "u64"])
def test_any_integer_type_subscripts(backend, rng, kind):
    table = small_numbers(rng, "f32", (300, 37))
    ids = rng.integers(0, 128, 67).astype(DTYPES[kind])
    check_formula(rng, LOOKUP, [table, ids], table[ids])
    check_formula(
        rng, HISTOGRAM, [ids, 300], np.bincount(ids.astype(int), minlength=300).astype("i4")
    )


@pytest.mark.parametrize(
    ("kind", "bad"), [("i64", -1), ("i64", 300), ("i64", -(2**63)), ("i8", -1), ("u64", 2**64 - 1)]
)
def test_a_subscript_out_of_range_touches_nothing(backend, rng, kind, bad):
    table = holding(rng, small_numbers(rng, "f32", (300, 37)))
    ids = np.zeros(67, DTYPES[kind])
    ids[41] = bad
    with pytest.raises(ow.SubscriptError, match=f"subscript {bad} is outside dimension 0 of table"):
        operator(LOOKUP)(table.array, ids)
    counts = holding(rng, np.zeros(300, np.int32))
    with pytest.raises(ow.SubscriptError, match=f"subscript {bad} is outside dimension 0 of y"):
        operator(HISTOGRAM)(ids, 300, out=counts.array)
    counts.assert_holds(counts.array.copy())


def test_nothing_is_picked_from_an_empty_dimension(backend):
    ids = np.zeros(3, np.int64)
    with pytest.raises(ow.SubscriptError, match="subscript 0 is outside"):
        operator(LOOKUP)(np.zeros((0, 5), np.float32), ids)
    with pytest.raises(ow.SubscriptError, match="subscript 0 is outside"):
        operator(HISTOGRAM)(ids, 0)
    assert operator(LOOKUP)(np.zeros((0, 5), np.float32), ids[:0]).shape == (0, 5)


# Each is a body on x: f32[V, D], id: i32[N] (from -V to V - 1) and at: i32, and NumPy's answer.
PICKS = {
    "guarded": (
        "y[n, d] = where(id[n] >= 0, x[id[n], d], -1)",
        lambda x, ids, at: np.where(ids[:, None] >= 0, x[ids], -1),
    ),
    "computed": ("y[n, d] = x[id[n] % V, D - 1 - d]", lambda x, ids, at: x[ids, ::-1]),
    "nested": (
        "y[n, d] = x[abs(id[abs(id[n]) % N]) / 2, d]",
        lambda x, ids, at: x[abs(ids[abs(ids) % len(ids)]) // 2],
    ),
    "two_dimensions": (
        "y[n, d] = x[id[n] % V, (d + id[n]) % D]",
        lambda x, ids, at: x[ids[:, None], (np.arange(x.shape[1]) + ids[:, None]) % x.shape[1]],
    ),
    "scalar": ("y[n, d] = x[at, d]", lambda x, ids, at: x[[at] * len(ids)]),
    "through_views": (
        "v = reshape(transpose(x), -1); y[n, d] = v[d * V + id[n] % V]",
        lambda x, ids, at: x[ids],
    ),
    "in_a_reduction": (
        "y[n, d] = sum(k: x[id[k] % V, d]) * n",
        lambda x, ids, at: np.outer(np.arange(len(ids)), x[ids].sum(0)),
    ),
    "rows_added_in_order": (
        "for n in 0..N { if id[n] >= 0 { y[id[n], d] = y[id[n], d] / 2 + x[at, d] } }",
        lambda x, ids, at: (
            np.outer(2 - 2 * 0.5 ** np.bincount(ids[ids >= 0], minlength=len(ids)), x[at]) + 0
        ),
    ),
}


@pytest.mark.backends(0.6, full=3)
@pytest.mark.parametrize("name", PICKS)
def test_subscripts_that_depend_on_data(backend, rng, name):
    body, reference = PICKS[name]
    text = f"op f(x: f32[V, D], id: i32[N], at: i32) -> (y: f32[N, D]) {{ {body} }}"
    x = small_numbers(rng, "f32", (23, 37))
    ids = rng.integers(-23, 23, 41).astype(np.int32)
    check_formula(rng, text, [x, ids, 22], reference(x, ids, 22).astype(np.float32))


SCATTER_ONES = """
op f(indices: i32[A..., B...], depth: size, axis: int = -1) -> (y: f32[A..., depth @ axis, B...]) {
    for a... in A..., d in 0..depth, b... in B... { y[a..., d, b...] = 0 }
    for a... in A..., b... in B... {
        if indices[a..., b...] >= 0 { y[a..., indices[a..., b...], b...] = 1 }
    }
    tile y[axis] (priority = 0)
    tile y[0] (min = 4, max = 64, multiple = 4)
}"""


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_scatter_ones(backend, rng, axis):
    indices = rng.integers(-2, 19, (70, 37)).astype(np.int32)
    hot = (indices[..., None] == np.arange(19)).astype(np.float32)
    check_formula(rng, SCATTER_ONES, [indices, 19, axis], np.moveaxis(hot, -1, axis))
    with pytest.raises(ow.SubscriptError, match="subscript 18 is outside"):
        operator(SCATTER_ONES)(indices, 18, axis)


def test_a_loop_reads_an_input_before_its_overlapping_output(backend, rng):
    x = small_numbers(rng, "f32", (67,))
    expected = x[::-1].copy()
    operator(VECTOR % "for i in 0..N { y[i] = x[N - 1 - i] }")(x, out=x)
    assert_same(x, expected)


def test_a_require_counts_only_where_it_is_reached(backend):
    checked = operator("""op f(k: i32[N]) -> (y: i32[N]) {
        for n in 0..N { if k[n] > 0 { require k[n] < 9, "too high" } }
        if k[0] == 7 { require N > 5 }
        y[n] = k[n] }""")
    result = np.full(3, -1, np.int32)
    with pytest.raises(ow.RequireError, match=r"too high \(k\[n\] is 12\)"):
        checked(np.int32([1, 12, 3]), out=result)
    with pytest.raises(ow.RequireError, match="N is 3"):
        checked(np.int32([7, 2, 3]), out=result)
    assert result.tolist() == [-1] * 3
    assert checked(np.int32([8, -20, 3])).tolist() == [8, -20, 3]


# ---- Loops of the plan ----

LSTM = """op f(x: f32[L, B, G], w: f32[G, H]) -> (y: f32[L, B, H]) {
    h[b in 0..B, j in 0..H] = f32(0)
    c[b in 0..B, j in 0..H] = f32(0)
    for t in 0..L {
        z[b, g] = x[t, b, g] + sum(j: h[b, j] * w[g, j])
        c[b, j] = sigmoid(z[b, H + j]) * c[b, j] + sigmoid(z[b, j + 0]) * tanh(z[b, 2 * H + j])
        h[b, j] = sigmoid(z[b, 3 * H + j]) * tanh(c[b, j])
        y[t, b, j] = h[b, j] } }"""
JACOBI = """op f(x: f32[N, M], sweeps: size) -> (y: f32[N, M]) {
    y[i, j] = x[i, j]
    for t in 0..sweeps {
        y[i in 1..N - 1, j in 1..M - 1] = (y[i - 1, j] + y[i + 1, j]
                                           + y[i, j - 1] + y[i, j + 1]) / 4 } }"""
POWERS = "op f(x: f32[L, N, N]) -> (y: f32[N, N]) { y[i, j] = x[0, i, j]; %s }"


def loop_depths(op, *arguments):
    """For each kernel's title, the loops of the plan around it."""
    kernels = ow.explain(op, *arguments).split("\nkernel ")
    return {text.split("\n")[0].split(": ")[1]: text.count("in the loop over") for text in kernels}


def lstm_in_numpy(x, w):
    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    h = c = np.zeros((x.shape[1], w.shape[1]))
    for inputs in x:
        entry, forget, candidate, output = np.split(inputs + h @ w.T, 4, axis=1)
        c = sigmoid(forget) * c + sigmoid(entry) * np.tanh(candidate)
        yield (h := sigmoid(output) * np.tanh(c))


@pytest.mark.backends(0.3, full=3)
@pytest.mark.parametrize("name", ON_MATRICES)
def test_any_loop_can_be_one_of_the_plan(backend, rng, name):
    ow.configure(launch_cost=0)
    body, program = ON_MATRICES[name]
    x = small_numbers(rng, "f32", (21, 37))
    check_formula(rng, MATRIX % body, [x], run_in_python(program, x))


@pytest.mark.backends(0.5, full=3)
@pytest.mark.parametrize("batch", [1, 4, 9])
def test_an_lstm_has_the_same_bits_on_any_threads(backend, rng, batch):
    x = np.float32(rng.normal(size=(35, batch, 4 * 135)))
    w = np.float32(rng.normal(size=(4 * 135, 135)) / 12)
    first, *others = (operator(LSTM)(x, w) for _ in each_thread_count())
    np.testing.assert_allclose(first, list(lstm_in_numpy(x, w)), atol=1e-5)
    for other in others:
        assert_same(other, first)


@pytest.mark.backends(0.5, full=3)
def test_jacobi_sweeps(backend, rng):
    x = small_numbers(rng, "f32", (500, 400))
    expected = x.copy()
    for _ in range(3):
        above, below = expected[:-2, 1:-1], expected[2:, 1:-1]
        expected[1:-1, 1:-1] = (above + below + expected[1:-1, :-2] + expected[1:-1, 2:]) / 4
    for _ in each_thread_count():
        assert_same(operator(JACOBI)(x, 3), expected)


# Each is a loop, the same in Python, and the depth of the kernel that packs a factor.
PRODUCTS_IN_LOOPS = {
    "invariant": (
        "for t in 0..L { y[i, j] = sum(k: y[i, k] * x[1, k, j]) }",
        "for t in range(3): y = y @ x[1]",
        0,
    ),
    "computed_alike_in_each_iteration": (
        "for t in 0..L { y[i, j] = sum(k: y[i, k] * (x[1, k, j] - x[2, j, k])) }",
        "for t in range(3): y = y @ (x[1] - x[2].T)",
        0,
    ),
    "moves_with_the_index": (
        "for t in 0..L { y[i, j] = sum(k: y[i, k] * x[L - 1 - t, k, j]) }",
        "for t in range(3): y = y @ x[2 - t]",
        None,
    ),
    "written_by_the_loop": (
        "for t in 0..L { y[i, j] = sum(k: y[i, k] * y[k, j]) }",
        "for t in range(3): y = y @ y",
        None,
    ),
    "written_by_the_outer_loop": (
        """for s in 0..2 { w[k, j] = y[k, j] * x[s, k, j]
                           for t in 0..2 { y[i, j] = sum(k: y[i, k] * w[k, j]) + x[t, i, j] } }""",
        "for s in range(2): w = y * x[s]; y = (y @ w + x[0]) @ w + x[1]",
        1,
    ),
}


@pytest.mark.backends(0.5, full=3)
@pytest.mark.parametrize("name", PRODUCTS_IN_LOOPS)
def test_a_product_in_a_loop(backend, rng, name):
    ow.configure(launch_cost=1000)
    body, program, _ = PRODUCTS_IN_LOOPS[name]
    x = np.float32([np.eye(40)[rng.permutation(40)] + np.eye(40) for _ in range(3)])
    names = {"x": x, "y": x[0]}
    exec(program, names)
    assert_same(operator(POWERS % body)(x), names["y"])


@pytest.mark.parametrize("name", PRODUCTS_IN_LOOPS)
def test_a_factor_is_packed_before_the_loops_that_leave_it_alone(name):
    body, _, depth = PRODUCTS_IN_LOOPS[name]
    depths = loop_depths(operator(POWERS % body), np.zeros((3, 64, 64), np.float32))
    assert depths.get("y (packs a factor)") == depth
    assert max(depths.values()) == body.count("for ")


def test_work_decides_which_loops_are_the_plans():
    def zeros(*shape):
        return np.zeros(shape, np.float32)

    def depth(text, *arguments):
        return max(loop_depths(operator(text), *arguments).values())

    assert depth(JACOBI, zeros(1000, 1000), 50) == 1
    assert depth(JACOBI, zeros(30, 30), 50) == 0
    assert depth(LSTM, zeros(50, 1, 1024), zeros(1024, 256)) == 1
    assert depth(LSTM, zeros(50, 1, 32), zeros(32, 8)) == 0
    scan = "for i in 0..N { y[i, j] = where(i > 0, y[i - 1, j], 0) + x[i, j] }"
    assert depth(MATRIX % scan, zeros(4, 1 << 20)) == 0  # its columns are independent


def test_what_is_costly_and_invariant_stays_outside_a_loop():
    body = """for t in 0..9 { w[i, j] = exp(x[i, j])
                              y[i, j] = w[i, j] + y[N - 1 - i, M - 1 - j] }"""
    depths = loop_depths(operator(MATRIX % body), np.zeros((1000, 1000), np.float32))
    assert {depth for title, depth in depths.items() if "w" in title} == {0}


def test_checks_in_a_loop_of_the_plan(backend):
    ow.configure(launch_cost=0)
    checked = operator("""op f(k: i32[N]) -> (y: i32[N]) {
        total = i32(0)
        for n in 0..N { total += k[k[n]]; require total < 5, "too high" }
        y[n] = k[n] + total }""")
    result = np.full(3, -1, np.int32)
    with pytest.raises(ow.RequireError, match="too high"):
        checked(np.int32([2, 2, 2]), out=result)
    assert result.tolist() == [-1] * 3
    with pytest.raises(ow.SubscriptError):
        checked(np.int32([0, 7, 0]))
    assert checked(np.int32([1, 0, 2])).tolist() == [4, 3, 5]


def test_ctrl_c_stops_a_loop_of_the_plan():
    program = f"""
        import signal
        jacobi, x = ow.compile({JACOBI!r}).f, np.ones((500, 500), np.float32)
        jacobi(x, 2)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            jacobi(x, 10**9)
        except KeyboardInterrupt:
            print(jacobi(x, 2).mean())
    """
    assert child.run(program) == "1.0"


def test_ctrl_c_leaves_no_array_of_the_caller_half_changed():
    program = f"""
        import signal
        jacobi, x = ow.compile({JACOBI!r}).f, np.random.rand(500, 500).astype("f")
        whole, result = jacobi(x, 8000), np.zeros_like(x)
        jacobi(x, 2, out=result)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        try:
            jacobi(x, 8000, out=result)
            signal.pause()
        except KeyboardInterrupt:
            print((result == whole).all())
    """
    assert child.run(program) == "True"


def test_a_running_count_appends_with_no_branch(backend, rng):
    text = (
        VECTOR
        % """low = 0; high = N - 1
        for i in 0..N {
            if x[i] > 0 { y[low] = x[i]; low += 1 }
            if x[i] < 0 { y[high] = x[i]; high -= 1 } }"""
    )
    for count in (0, 1, 300):
        x = rng.integers(-4, 5, count).astype("f")
        check_formula(rng, text, [x], np.concatenate([x[x > 0], x[x == 0], x[x < 0][::-1]]))
    with pytest.raises(ow.SubscriptError, match="300 is outside"):
        operator(text.replace("low = 0", "low = 1"))(np.ones(300, "f"))
    ow.configure(device="cpu", fuse=True)
    assert "either_place" in ow.explain(operator(text), x, emit="c")


@pytest.mark.parametrize("dtype", ["i16", "f32"])
def test_what_an_iteration_stores_is_carried_to_the_next(backend, rng, dtype):
    text = f"""op f(x: {dtype}[N]) -> (y: {dtype}[N]) {{
        c[i] = x[i]
        for turn in 0..2, i in 1..N {{ c[i] = min(c[i - 1] + 1, c[i]); y[i] += c[i - 1] - c[i] }}
    }}"""
    for count in (1, 2, 100):
        x = rng.integers(0, 50, count).astype(DTYPES[dtype])
        c = np.minimum.accumulate(x - np.arange(count)) + np.arange(count)
        check_formula(rng, text, [x], (0 - 2 * np.diff(c, prepend=c[0])).astype(x.dtype))
    ow.configure(device="cpu", fuse=True)
    assert "variable" in ow.explain(operator(text), x, emit="loops")
