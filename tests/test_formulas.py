"""The formula language's constructs, each against NumPy."""

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator
from guarded import holding
from oracle import DTYPES, assert_same, cast
from samples import draw, small_numbers

# Each is the text, NumPy's answer, and the shapes of its f32 arguments.
FORMULAS = {
    "runs_broadcast": (
        "(a: f32[A...], b: f32[A...]) -> (y: f32[A...]) { y[i...] = a[i...] + 2 * b[i...] }",
        lambda a, b: a + 2 * b,
        [(7, 1, 37), (5, 37)],
    ),
    "run_before_a_size": (
        "(x: f32[A..., C], b: f32[C]) -> (y: f32[A..., C]) { y[a..., c] = x[a..., c] - b[c] }",
        np.subtract,
        [(5, 6, 37), (37,)],
    ),
    "outer_product": (
        "(a: f32[N], b: f32[M]) -> (y: f32[N, M]) { y[i, j] = a[i] * b[j] }",
        np.outer,
        [(9,), (37,)],
    ),
    "swapped_subscripts": (
        "(x: f32[N, N]) -> (y: f32[N, N]) { y[i, j] = x[j, i] - x[i, j] }",
        lambda x: x.T - x,
        [(67, 67)],
    ),
    "diagonal": ("(x: f32[N, N]) -> (y: f32[N]) { y[i] = x[i, i] }", np.diagonal, [(37, 37)]),
    "precedence": (
        "(x: f32[N]) -> (y: f32[N]) { y[i] = 1 - x[i] - -x[i] * 3 / 4 + (x[i] - 1) * 2.5e-1 }",
        lambda x: 1 - x - -x * 3 / 4 + (x - 1) * 0.25,
        [(67,)],
    ),
    "logic": (
        "(x: f32[N]) -> (y: bool[N]) { y[i] = x[i] < -5 or not x[i] == 3 and x[i] >= 0 }",
        lambda x: (x < -5) | ((x != 3) & (x >= 0)),
        [(67,)],
    ),
    "nested_where": (
        "(x: f32[N]) -> (y: f32[N]) { y[i] = where(x[i] > 4, 4, where(x[i] < 0, x[i] / 8, x[i])) }",
        lambda x: np.where(x > 4, 4, np.where(x < 0, x / 8, x)),
        [(67,)],
    ),
    "indices_and_sizes_as_values": (
        "(x: f32[N, M]) -> (y: f32[N, M]) { y[i, j] = x[i, j] + i * M + j - count(N, M) }",
        lambda x: x + np.arange(x.size, dtype=np.float32).reshape(x.shape) - x.size,
        [(9, 37)],
    ),
    "triangle": (
        "(x: f32[N, M]) -> (y: f32[N, M]) { y[i, j] = where(j <= i, x[i, j], 0) }",
        np.tril,
        [(41, 37)],
    ),
    "delay": (
        "(x: f32[N]) -> (y: f32[N]) { y[i] = where(i > 0, x[i - 1], 0) }",
        lambda x: np.pad(x[:-1], (1, 0)),
        [(67,)],
    ),
    "padding": (
        """(x: f32[N, M]) -> (y: f32[N + 2, M + 4]) {
            y[i, j] = where(i >= 1 and i <= N and j >= 2 and j < M + 2, x[i - 1, j - 2], -1) }""",
        lambda x: np.pad(x, ((1, 1), (2, 2)), constant_values=-1),
        [(9, 37)],
    ),
    "concatenation": (
        "(a: f32[N], b: f32[M]) -> (y: f32[N + M]) { y[i] = where(i < N, a[i + 0], b[i - N]) }",
        lambda a, b: np.concatenate([a, b]),
        [(37,), (45,)],
    ),
    "guarded_by_and": (
        "(x: f32[N]) -> (y: bool[N]) { y[i] = i + 1 < N and x[i + 1] > x[i] }",
        lambda x: np.append(x[1:] > x[:-1], False),
        [(67,)],
    ),
    "clamped": (
        "(x: f32[N]) -> (y: f32[N]) { y[i] = x[min(i + 2, N - 1)] - x[max(i - 2, 0)] }",
        lambda x: np.pad(x, 2, "edge")[4:] - np.pad(x, 2, "edge")[:-4],
        [(67,)],
    ),
    "rolled": (
        "(x: f32[N]) -> (y: f32[N]) { y[i] = x[(i - 3) % N] }",
        lambda x: np.roll(x, 3),
        [(67,)],
    ),
    "flipped": ("(x: f32[N]) -> (y: f32[N]) { y[i] = x[N - 1 - i] }", np.flip, [(67,)]),
    "every_other": (
        "(x: f32[N]) -> (y: f32[(N + 1) / 2]) { y[i] = x[2 * i] }",
        lambda x: x[::2],
        [(67,)],
    ),
    "repeated": (
        "(x: f32[N]) -> (y: f32[3 * N]) { y[i] = x[i / 3] }",
        lambda x: x.repeat(3),
        [(37,)],
    ),
    "blur": (
        "(x: f32[N]) -> (y: f32[N - 2]) { y[i] = sum(k in 0..3: x[i + k]) / 3 }",
        lambda x: (x[:-2] + x[1:-1] + x[2:]) / 3,
        [(67,)],
    ),
    "guarded_window": (
        """(x: f32[N]) -> (y: f32[N]) {
            y[i] = max(k in -1..2: where(i + k >= 0 and i + k < N, x[i + k], -inf)) }""",
        lambda x: np.max([np.pad(x, 1, "edge")[k : k + len(x)] for k in range(3)], axis=0),
        [(67,)],
    ),
    "pooling": (
        """(x: f32[N, M]) -> (y: f32[N / 2, M / 2]) {
            y[i, j] = max(p in 0..2, q in 0..2: x[2 * i + p, 2 * j + q]) }""",
        lambda x: x[:8, :66].reshape(4, 2, 33, 2).max(axis=(1, 3)),
        [(9, 67)],
    ),
    "range_overrides_the_dimension": (
        "(x: f32[N]) -> (y: f32[]) { y = sum(i in 2..N - 1: x[i]) }",
        lambda x: x[2:-1].sum(),
        [(67,)],
    ),
    "reshape": (
        "(x: f32[N, M]) -> (y: f32[M, N]) { v = reshape(x, M, -1); y[j, i] = v[j, i] }",
        lambda x: x.reshape(x.shape[::-1]),
        [(9, 37)],
    ),
    "transpose": (
        "(x: f32[A, B, C]) -> (y: f32[C, A, B]) { v = transpose(x, -1, 0, 1); y[i...] = v[i...] }",
        lambda x: x.transpose(2, 0, 1),
        [(5, 9, 37)],
    ),
    "view_of_a_view": (
        "(x: f32[A...]) -> (y: f32[count(A...)]) { v = reshape(transpose(x), -1); y[i] = v[i] }",
        lambda x: x.T.ravel(),
        [(5, 9, 7)],
    ),
    "broadcast": (
        "(x: f32[N, 1]) -> (y: f32[2, N, 19]) { v = broadcast(x, 2, N, 19); y[i...] = v[i...] }",
        lambda x: np.broadcast_to(x, (2, len(x), 19)),
        [(9, 1)],
    ),
    "view_of_a_named_tensor": (
        """(x: f32[N, M]) -> (y: f32[M * N]) {
            t[j, i] = x[i, j] + 1; v = fit(t, M * N); y[k] = v[k] }""",
        lambda x: (x.T + 1).ravel(),
        [(9, 37)],
    ),
    "several_statements": (
        """(x: f32[N, C]) -> (y: f32[N, C]) {
            top[n] = max(c: x[n, c])  # a comment
            e[n, c] = top[n] - x[n, c] + 1
            total[n] = sum(c: e[n, c])
            y[n, c] = e[n, c] / total[n]
        }""",
        lambda x: (e := x.max(1, keepdims=True) - x + 1) / e.sum(1, keepdims=True),
        [(9, 37)],
    ),
    "unwritten_elements_are_zero": (
        "(x: f32[N]) -> (y: f32[3, N]) { y[1, i] = x[i] }",
        lambda x: np.pad(x[None], ((1, 1), (0, 0))),
        [(37,)],
    ),
    "matrix_product": (
        """(a: f32[N, K], b: f32[K, M]) -> (y: f32[N, M]) {
            y[i, j] = 1000 + sum(k: a[i, k] * b[k, j]) }""",
        lambda a, b: 1000 + a @ b,
        [(9, 21), (21, 37)],
    ),
    "nested_reductions": (
        "(x: f32[N, M]) -> (y: f32[]) { y = max(i: sum(j: abs(x[i, j] - min(k: x[k, j])))) }",
        lambda x: abs(x - x.min(0)).sum(1).max(),
        [(9, 37)],
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formula(backend, rng, name):
    text, reference, shapes = FORMULAS[name]
    for _ in range(3):  # the tensors touch a page at one end or the other
        arguments = [small_numbers(rng, "f32", shape) for shape in shapes]
        check_formula(rng, "op f" + text, arguments, reference(*arguments))


@pytest.mark.parametrize("name", ["delay", "clamped", "rolled", "every_other", "guarded_window"])
def test_borders_at_every_length(backend, rng, name):
    text, reference, _ = FORMULAS[name]
    for length in [*range(1, 40), 100_003]:
        values = small_numbers(rng, "f32", (length,))
        check_formula(rng, "op f" + text, [values], reference(values))


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
def test_a_pinned_dimension(backend, rng, axis):
    text = """op f<T>(x: T[A..., N @ axis, B...], axis: int) -> (y: T[A..., B...]) {
        y[a..., b...] = max(n: x[a..., n, b...]) }"""
    values = small_numbers(rng, "i16", (5, 7, 37))
    check_formula(rng, text, [values, axis], values.max(axis))


@pytest.mark.parametrize(("source", "target"), [("f64", "i8"), ("u64", "bf16"), ("i16", "bool")])
def test_a_type_variable_is_a_cast(backend, rng, source, target):
    convert = operator("op f<S, T = f32>(x: S[A...]) -> (y: T[A...]) { y[a...] = T(x[a...]) }")
    values = draw(rng, source, (301,))
    assert_same(convert(values, dtype=target), cast(values, target))


def test_casts_in_a_row_each_round(backend):
    narrow = operator("op f(x: f32[N]) -> (y: f32[N]) { y[i] = f32(f16(x[i])) }")
    assert narrow(np.full(37, 1 / 7, np.float32)).tolist() == [0.142822265625] * 37


def test_scalars_sizes_and_defaults(backend):
    ramp = operator("""op f(n: size, start: i32 = -3, step: int = 2) -> (y: i32[n]) {
        y[i] = start + i * step }""")
    assert ramp(40).tolist() == list(range(-3, 77, 2))
    compilations = ow.info()["compilations"]
    assert ramp(50, step=5, start=np.array([7], np.int32)).tolist() == list(range(7, 257, 5))
    assert ow.info()["compilations"] == compilations


def test_several_results(backend, rng):
    bounds = operator("""op f(x: i32[N]) -> (low: i32[], shifted: i32[N]) {
        low = min(i: x[i]); shifted[i] = x[i] - low }""")
    values = small_numbers(rng, "i32", (67,))
    low, shifted = bounds(values)
    assert_same(low, values.min())
    assert_same(shifted, values - values.min())


IN_PLACE = {
    "elementwise": ("w[i, j] = w[i, j] * w[i, j] + 1", lambda w: w * w + 1),
    "transposed": ("w[i, j] = w[j, i]", lambda w: w.T),
    "shifted": (
        "w[i, j] = where(j > 0, w[i, j - 1], 0)",
        lambda w: np.pad(w[:, :-1], ((0, 0), (1, 0))),
    ),
    "first_row": ("w[i, j] = w[i, j] - w[0, j]", lambda w: w - w[0]),
    "reduced": ("w[i, j] = w[i, j] - max(k: w[i, k])", lambda w: w - w.max(1, keepdims=True)),
    "through_a_view": ("v = transpose(w); w[i, j] = v[i, j] + 1", lambda w: w.T + 1),
    "one_column": ("w[i, 0] = w[0, i]", lambda w: np.column_stack([w[0], w[:, 1:]])),
    "old_value_kept": (
        "t[i, j] = w[i, j]; w[i, j] = 2; w[i, j] = w[i, j] + t[j, i]",
        lambda w: 2 + w.T,
    ),
}


@pytest.mark.parametrize("name", IN_PLACE)
def test_a_formula_reads_the_values_from_before_it(backend, rng, name):
    body, reference = IN_PLACE[name]
    for side in (37, 211):
        values = small_numbers(rng, "f32", (side, side))
        weights = holding(rng, values)
        operator(f"op f(w: mut f32[N, N]) {{ {body} }}")(weights.array)
        weights.assert_holds(reference(values))


@pytest.mark.essential
def test_no_fused_multiply_add(backend):
    step = operator("""op f(w: mut f32[A...], grad: f32[A...], rate: f32) {
        w[a...] = w[a...] - rate * grad[a...] }""")
    weights = np.ones(37, DTYPES["f32"])
    step(weights, np.full(37, 10, np.float32), 0.1)
    assert not weights.any()


def test_requirements_that_hold(backend, rng):
    text = """op f(x: f32[N]) -> (y: f32[N]) {
        require N % 2 == 1 and not N < 3, "an odd length"
        require all(i: x[i] >= 0)
        y[i] = sqrt(x[i]) }"""
    values = rng.random(67, np.float32)
    check_formula(rng, text, [values], np.sqrt(values))
