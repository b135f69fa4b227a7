"""Operators that call operators, against NumPy."""

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator
from oracle import assert_same
from samples import small_numbers

# They follow `f` in its text, so every call is of an operator that is defined later.
CALLEES = """
op scale<T>(x: T[A...], by: T = 2) -> (y: T[A...]) { y[a...] = x[a...] * by }
op add<T>(a: T[A...], b: T[A...]) -> (y: T[A...]) { y[i...] = a[i...] + b[i...] }
op bounds<T>(x: T[A..., N @ axis, B...], axis: int = -1)
        -> (low: T[A..., B...], high: T[A..., B...]) {
    low[a..., b...] = min(n: x[a..., n, b...])
    high[a..., b...] = max(n: x[a..., n, b...])
}
op scan<T>(x: T[N]) -> (y: T[N]) { for i in 0..N { y[i] = where(i > 0, y[i - 1], 0) + x[i] } }
op mark(n: size, at: i64) -> (y: f32[n]) { y[at] += 1 }
op add_twice(w: mut f32[A...], x: f32[A...]) { w[a...] += x[a...]; w[a...] += x[a...] }
op add_twice_by(w: mut f32[A...], by: f32) { add_twice(w, by); w[a...] += by }
op exp(x: f32[A...]) -> (y: f32[A...]) { y[a...] = abs(x[a...]) }
op equal_count(x: f32[A...]) -> (n: f32[1]) { n[0] = 42 }
"""

# Each is a body on x: f32[N, M] that writes y of the same shape, and NumPy's answer.
CALLS = {
    "into_the_result": ("y = scale(x)", lambda x: 2 * x),
    "into_a_new_tensor": ("t = scale(x, 3); y[i, j] = t[i, j] + 1", lambda x: 3 * x + 1),
    "named_arguments": ("y = scale(by = M - 1, x = x)", lambda x: x * (x.shape[1] - 1)),
    "nested": ("y = add(scale(x), scale(scale(x, -1), 5))", lambda x: 2 * x - 5 * x),
    "scalar_expression": ("y = scale(x, max(i, j: x[i, j]) + 1)", lambda x: x * (x.max() + 1)),
    "number_as_a_tensor": ("y = add(x, 0.5)", lambda x: x + 0.5),
    "views_and_broadcasting": (
        "low, high = bounds(transpose(x), axis = 0); y = add(x, reshape(scale(high), N, 1))",
        lambda x: x + 2 * x.max(1, keepdims=True),
    ),
    "several_results": (
        "low, high = bounds(x, 0); y[i, j] = high[j] - low[j] + x[i, j]",
        lambda x: np.ptp(x, 0) + x,
    ),
    "onto_its_own_argument": ("y = scale(x); y = add(y, y)", lambda x: 4 * x),
    "mut": ("y = scale(x); add_twice(y, x)", lambda x: 4 * x),
    "mut_starts_as_zeros": ("add_twice(y, x)", lambda x: 2 * x),
    "mut_is_also_an_input": ("y = scale(x, 1); add_twice(y, y)", lambda x: 3 * x),
    "mut_is_also_behind_a_view": (
        "y = scale(x, 1); add_twice(y, reshape(transpose(y), N, M))",
        lambda x: x + 2 * x.T.reshape(x.shape),
    ),
    "scalar_is_read_first": (
        "y = scale(x, 1); add_twice_by(y, y[0, 0])",
        lambda x: x + 3 * x[0, 0],
    ),
    "in_a_loop": (
        "for i in 0..N { row[j] = x[i, j]; sums = scan(row); y[i, j] = sums[j] }",
        lambda x: np.cumsum(x, 1),
    ),
    "result_starts_as_zeros_each_time": (
        "t[j in 0..M] = f32(9); for i in 0..N { t = mark(M, i); y[i, j] = t[j] }",
        lambda x: np.eye(*x.shape),
    ),
    "result_written_in_a_loop": ("for k in 0..3 { y = add(y, x) }", lambda x: 3 * x),
    "under_if": (
        """for i in 0..N { if x[i, 0] > 0 { t = mark(M, i64(x[i, 0]) - 1); y[i, j] = t[j] } }""",
        lambda x: x[:, :1] - 1 == np.arange(x.shape[1]),
    ),
    "result_under_if": (
        "if x[0, 0] > 1000 { y = scale(x) } else if x[0, 0] < 1000 { y = scale(x, 3) }",
        lambda x: 3 * x,
    ),
    "sizes": (
        "t = constant_of_shape([N, 1], 3); u = constant_of_shape([], value = 4); "
        "y = add(add(t, u), x)",
        lambda x: x + 7,
    ),
    "standard_with_mut": ("assign(y, transpose(x))", lambda x: x.T.reshape(x.shape)),
    "own_shadows_standard": ("y = scale(x, equal_count(x))", lambda x: 42 * x),
    "operator_with_a_function_name": (
        "t = exp(x); y[i, j] = t[i, j] + exp(0.0)",
        lambda x: abs(x) + 1,
    ),
}


@pytest.mark.backends(0.3, full=2)
@pytest.mark.parametrize("name", CALLS)
def test_call(backend, rng, name):
    body, reference = CALLS[name]
    x = small_numbers(rng, "f32", (21, 37))
    text = f"op f(x: f32[N, M]) -> (y: f32[N, M]) {{ {body} }}{CALLEES}"
    check_formula(rng, text, [x], reference(x).astype(np.float32))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("constant_of_shape([1], 0.1)", np.float32(0.1)),
        ("constant_of_shape([1], 0.1, dtype = f16)", np.float16(0.1)),
        ("constant_of_shape([1], 0.1, T = S)", np.float64(0.1)),
        ("constant_of_shape([1], f16(0.1))", np.float16(0.1)),
        ("scale(x, 0.1)", np.float64(0.1)),
        ("scale(x, f32(0.1))", np.float64(np.float32(0.1))),
        ("add(0.1, x)", np.float64(0.1) + 1),
        ("add(broadcast(scale(0.1, 1), 1), 0)", np.float32(0.1)),
    ],
)
def test_the_type_of_a_call(call, expected):
    ow.configure(device="eval")
    text = f"op f<S>(x: S[1]) -> (y: f64[1]) {{ t = {call}; y[i] = f64(t[i]) }}{CALLEES}"
    assert operator(text)(np.ones(1)).tolist() == [float(expected)]


def test_an_output_gives_the_type(backend):
    hot = operator("op f(k: u8[N]) -> (y: i16[N, 3]) { y = one_hot(k, 3, 300) }")
    assert_same(hot(np.uint8([2, 0])), np.int16([[0, 0, 300], [300, 0, 0]]))


def test_a_result_is_written_without_a_copy():
    direct = operator("op f(x: f32[N]) -> (y: f32[N]) { y = add(x, x) }" + CALLEES)
    ow.configure(device="eval")
    assert "#" not in ow.explain(direct, np.zeros(9, np.float32), emit="stages")  # no temporary


def test_smoothed_loss(backend, rng):
    loss = operator("""op f(x: f32[N, C], label: i32[N]) -> (loss: f32[N]) {
        target = one_hot(label, depth = C, on_value = 0.9, off_value = 0.0001)
        top[n] = max(c: x[n, c])
        lse[n] = top[n] + log(sum(c: exp(x[n, c] - top[n])))
        loss[n] = sum(c: target[n, c] * (lse[n] - x[n, c])) }""")
    x = rng.normal(size=(21, 37)).astype(np.float32)
    label = rng.integers(0, 37, 21).astype(np.int32)
    target = np.where(label[:, None] == np.arange(37), 0.9, 0.0001)
    surprise = np.log(np.exp(x.astype(float)).sum(1, keepdims=True)) - x
    np.testing.assert_allclose(loss(x, label), (target * surprise).sum(1), rtol=1e-5)


def test_an_error_in_a_callee_names_the_calls(backend):
    text = """op f(k: i64[1]) -> (y: f32[3]) { y = inner(k) }
op inner(k: i64[1]) -> (y: f32[3]) { y = mark(3, k) }
op mark(n: size, at: i64) -> (y: f32[n]) { y[at] = 1 }"""
    lines = text.split("\n")
    with pytest.raises(ow.SubscriptError) as caught:
        operator(text)(np.int64([3]))
    assert str(caught.value).split("\n") == [
        "<string>:3:44: in y[at], the subscript 3 is outside dimension 0 of y",
        lines[2],
        " " * 43 + "^",
        "<string>:2:42: in this call of mark",
        "<string>:1:38: in this call of inner",
        lines[0],
        " " * 37 + "^",
    ]


@pytest.mark.parametrize(("kind", "wide"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8"), ("i1", "i1")])
def test_a_wide_type_follows_another(kind, wide):
    ow.configure(device="eval")
    ops = ow.compile("""
        op widen<T, W = wide(T)>(x: T[N], by: W = 1) -> (y: W[N]) { y[i] = W(x[i]) + by }
        op f<T>(x: T[N]) -> (y: f64[N]) { t = widen(x); y[i] = f64(t[i]) }""")
    x = np.array([2048 if kind != "i1" else 127]).astype(kind)
    expected = x.astype(wide) + np.ones(1, wide)
    assert_same(ops.widen(x), expected)
    assert_same(ops.f(x), expected.astype("f8"))
