"""ow.grad, against finite differences and derivatives by hand."""

from pathlib import Path

import numpy as np
import pytest

import opweld as ow
from gradient_cases import CASES, STANDARD, WRITTEN, arguments_for, case_named, check_gradient

BENCH_OPS = Path(__file__).parent.parent / "bench" / "ops"


@pytest.mark.parametrize("name", CASES)
def test_against_differences(backend, rng, name):
    check_gradient(*case_named(name, rng), rng)


@pytest.mark.parametrize("name", CASES)
def test_a_second_gradient(backend, rng, name):
    op, arguments = case_named(name, rng)
    check_gradient(ow.grad(op), check_gradient(op, arguments, rng, directions=0), rng)


def written(name):
    return getattr(ow.compile((BENCH_OPS / f"{name}.ow").read_text().replace("f32", "f64")), name)


@pytest.mark.parametrize("name", WRITTEN)
def test_operators_as_first_written(backend, rng, name):
    check_gradient(written(name), arguments_for(WRITTEN[name], rng), rng)


@pytest.mark.parametrize("name", STANDARD)
def test_standard_operators(backend, rng, name):
    shapes, mutable = STANDARD[name]
    op = getattr(ow, name)
    arguments = check_gradient(op, arguments_for(shapes, rng), rng, mutable)
    check_gradient(ow.grad(op), arguments, rng)


def f(text):
    return ow.compile(text).f


X = np.float32([-2, 0, 0.25, 4])
BRANCHES = {
    "where": "y[i] = where(x[i] > 0, sqrt(x[i]), 0)",
    "stored": "r[i] = sqrt(x[i]); y[i] = where(x[i] > 0, r[i], 0)",
    "if": "for i in 0..N { if x[i] > 0 { y[i] = sqrt(x[i]) } }",
    "overwritten": "y[i] = sqrt(x[i]); for i in 0..N { if x[i] <= 0 { y[i] = 0 } }",
    "slice": "r[i] = sqrt(x[i]); y[i in 2..N] = r[i]",
    "chain": "r[i] = log(x[i]); s[i] = exp(r[i] / 2); y[i] = where(x[i] > 0, s[i], 0)",
}


@pytest.mark.parametrize("body", BRANCHES.values(), ids=BRANCHES)
def test_a_branch_that_is_not_taken_gives_exactly_zero(backend, body):
    d_x = ow.grad(f(f"op f(x: f32[N]) -> (y: f32[N]) {{ {body} }}"))(X, np.ones(4, np.float32))
    assert d_x[:2].tolist() == [0, 0]
    np.testing.assert_allclose(d_x[2:], [1, 0.25], rtol=1e-6)


def test_a_seed_of_zero_leaves_its_result_out(backend):
    op = f("op f(x: f32[N]) -> (a: f32[N], b: f32) { a[i] = 2 * x[i]; b = sum(i: sqrt(x[i])) }")
    assert ow.grad(op)(X, 1, 0).tolist() == [2] * 4
    _, _, d_d_b = ow.grad(ow.grad(op), ["x", "d_a", "d_b"])(X[2:], X[2:], 0, [1, 1])
    assert d_d_b == 1.25


@pytest.mark.parametrize(
    "result", ["where(seen[n, c], tanh(t[n, c]), 0)", "where(n < 1, tanh(t[row[n], c]), 0)"]
)
def test_a_hidden_row_of_a_product_may_hold_anything(backend, result):
    op = f(f"""op f(x: f32[N, D], w: f32[C, D], seen: bool[N, C], row: i32[N]) -> (y: f32[N, C]) {{
        t[n, c] = sum(d: x[n, d] * w[c, d])
        y[n, c] = {result} }}""")
    x, w, seen = [[1, 2], [np.nan, np.inf]], [[0, 0], [0, 0]], [[True, True], [False, False]]
    assert ow.grad(op, "w")(x, w, seen, [0, 0], 1).tolist() == [[1, 2], [1, 2]]


def test_no_gradient_goes_through_detach(backend):
    op = f("op f(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] + detach(round(x[i]) - sqrt(x[i])) }")
    assert ow.grad(op)(X, 3).tolist() == [3] * 4


def test_what_is_piecewise_constant_has_a_zero_gradient(backend):
    op = f("""op f(x: f32[N], unused: f32[M]) -> (y: f32[N], top: i64) {
        y[i] = floor(x[i]) + f32(i32(x[i])) + f32(x[i] > 0) + 3 * x[i]
        top = argmax(i: x[i]) }""")
    d_x, d_unused = ow.grad(op)(X, np.ones(3, np.float32), np.ones(4, np.float32))
    assert (d_x.tolist(), d_unused.tolist()) == ([3] * 4, [0] * 3)


@pytest.mark.parametrize("shapes", [((0, 3), (3, 2)), ((2, 0), (0, 2)), ((2, 3), (3, 0))], ids=str)
def test_empty_tensors(backend, shapes):
    a, b = (np.ones(shape, np.float32) for shape in shapes)
    d_y = np.ones_like(a @ b)
    for found, expected in zip(ow.grad(ow.matmul)(a, b, d_y), (d_y @ b.T, a.T @ d_y), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_subscript_out_of_range_is_an_error(backend):
    with pytest.raises(ow.SubscriptError):
        ow.grad(ow.gather)(X, np.int64([1, 4]), np.ones(2, np.float32))


OWN = """
op quantise(x: f32[N], step: f32 = 0.5) -> (y: f32[N]) { y[i] = round(x[i] / step) * step }
grad quantise(x: f32[N], step: f32, d_y: f32[N]) -> (d_x: f32[N]) { d_x[i] = d_y[i] * x[i] * x[i] }

op rough_rsqrt(x: f32) -> (y: f32) { y = bitcast(0x5f3759df - (bitcast(x, i32) >> 1), f32) }
grad rough_rsqrt(x: f32, d_y: f32) -> (d_x: f32) { d_x = -0.5 * d_y / (x * sqrt(x)) }

op caller(x: f32[N]) -> (y: f32[N]) { q = quantise(x); y[i] = q[i] * q[i] + x[i] }
op in_a_formula(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * rough_rsqrt(x[i]) }
op stepped(x: f32[N]) -> (y: f32[N]) { s = mean(i: x[i]); y = quantise(x, s) }
"""


def test_a_users_own_gradient(backend):
    ops, ones = ow.compile(OWN), np.ones(4, np.float32)
    assert ow.grad(ops.quantise)(X, ones).tolist() == (X * X).tolist()
    rounded = np.round(X * 2) / 2
    assert ow.grad(ops.caller)(X, ones).tolist() == (2 * rounded * X * X + 1).tolist()
    assert ow.grad(ops.in_a_formula)(X[2:], ones[2:]).tolist() == [-8, -0.125]


def test_a_users_own_gradient_is_differentiated_as_written(backend):
    ones = np.ones(4, np.float32)
    d_x, d_d_y = ow.grad(ow.grad(ow.compile(OWN).quantise))(X, 3 * ones, ones)
    assert (d_x.tolist(), d_d_y.tolist()) == ((6 * X).tolist(), (X * X).tolist())


def assert_points_at(error, line, word):
    """The message has that line of the text, and under it a caret at the word."""
    shown, caret = str(error.value).splitlines()[-2:]
    assert line in shown
    assert shown[caret.index("^") :].startswith(word)


def test_a_bitcast_on_the_way_to_a_result_is_refused():
    op = f("""op f(x: f32[N], w: f32[N]) -> (y: f32[N]) {
        bits[i] = bitcast(x[i], i32)
        y[i] = w[i] * f32(bits[i] >> 23) }""")
    with pytest.raises(ow.DTypeError, match="cannot be differentiated") as error:
        ow.grad(op)
    assert_points_at(error, "bits[i] =", "bitcast")
    ow.configure(device="eval")
    assert ow.grad(op, wrt=["w"])([1, 2], [0, 0], [1, 1]).tolist() == [127, 128]


def test_a_scalar_that_a_users_gradient_leaves_out_is_refused():
    with pytest.raises(ow.DTypeError, match="no result for it") as error:
        ow.grad(ow.compile(OWN).stepped)
    assert_points_at(error, "op stepped", "s)")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grad g(x: f32[N], d_y: f32[N]) -> (d_x: f32[N]) {}", "no operator g"),
        ("grad f(x: f32[N]) -> (d_x: f32[N]) {}", r"must be f\(x, d_y\) -> \(d_x\)"),
        ("grad f(x: f64[N], d_y: f32[N]) -> (d_x: f32[N]) {}", "x must be f32"),
        ("grad f(x: mut f32[N], d_y: f32[N]) -> (d_x: f32[N]) {}", "cannot be mut"),
        ("grad f(x: f32[N], d_y: f32[N]) -> (d_x: f32[N]) {}\n" * 2, "a gradient already"),
    ],
)
def test_a_users_gradient_that_does_not_fit(text, message):
    with pytest.raises(ow.Error, match=message):
        ow.compile(f"op f(x: f32[N]) -> (y: f32[N]) {{ y[i] = x[i] }}\n{text}")


@pytest.mark.parametrize(
    ("op", "wrt", "message"),
    [
        (ow.equal_count, None, "no float result"),
        (ow.gather, ["indices"], "indices is no float"),
        (ow.rms_norm, ["gian"], "no parameter gian.*gain"),
        (ow.rms_norm, [], "must name some parameters"),
        (len, None, "not an operator"),
    ],
)
def test_what_has_no_gradient(op, wrt, message):
    with pytest.raises(ow.Error, match=message):
        ow.grad(op, wrt)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_reshape_is_undone(backend, seed):
    rng = np.random.default_rng(seed)
    factors = rng.choice([1, 2, 3, 5], 6)
    old, new = (
        [int(part.prod()) for part in np.split(rng.permutation(factors), np.sort(rng.choice(7, 3)))]
        for _ in range(2)
    )
    order = rng.permutation(4)
    op = f(f"""op f(x: f32[A...], shape: sizes) -> (y: f32[shape...]) {{
        v = reshape(transpose(x, {", ".join(map(str, order))}), shape...)
        y[a...] = v[a...] }}""")
    x, d_y = np.zeros(old, np.float32), np.arange(factors.prod(), dtype=np.float32).reshape(new)
    expected = d_y.reshape(x.transpose(order).shape).transpose(np.argsort(order))
    np.testing.assert_array_equal(ow.grad(op)(x, new, d_y), expected)
