"""Following a message's advice gives the number that was meant."""

import re

import numpy as np
import pytest

import opweld as ow
from checks import operator

pytestmark = pytest.mark.usefixtures("evaluator")

INPUTS = {
    "p": np.int8([100, -100, 101, 100]),
    "u": np.uint8([200, 3, 255, 8]),
    "w": np.int32([100_001, -7, 70_000, 5]),
    "h": np.float16([300, 0.5, -2, 1000]),
    "x": np.float32([0.1, -0.75, 3e19, 2.5]),
    "d": np.float64([1e-50, 0.1, -0.3, 0.9]),
}
p, u, w, h, x, d = (values.astype(float) for values in INPUTS.values())
SIGNATURE = "p: i8[N], u: u8[N], w: i32[N], h: f16[N], x: f32[N], d: f64[N]"


def run(result, body):
    return operator(f"op f({SIGNATURE}) -> (y: {result}[N]) {{ {body} }}")(**INPUTS)


def message_of(result, body):
    with pytest.raises(ow.Error) as caught:
        run(result, body)
    return str(caught.value).split("\n")[0]


# The advice takes the place of the text between `$`, or else of the whole value.
CASTS = [
    ("i32", "sum(k: p[k] * p[k])", p @ p),
    ("i32", "p[i] * p[i] + 1", p * p + 1),
    ("i32", "max(k: p[k] * p[k])", 101**2),
    ("i16", "where(i > 0, u[i] - 9, -u[i])", [-200, -6, 246, -1]),
    ("i32", "shift_left(u[i], 8) % 1000", u * 256 % 1000),
    ("i64", "w[i] * w[i]", w * w),
    ("f32", "w[i] / 2", w / 2),
    ("f32", "(w[i] + 1700000000) - (w[0] + 1700000000)", w - w[0]),
    ("f32", "(i64(w[i]) + 1700000000 - 1700000001) * h[i]", (w - 1) * h),
    ("f32", "(u[i] * u[0]) // 255", u * 200 // 255),
    ("f32", "shift_right(u[i] * u[0], 8) + (u[i] + u[0]) % 7", u * 200 // 256 + (u + 200) % 7),
    ("f32", "sum(k: w[k] * w[k]) + 1", w @ w + 1),
    ("u32", "p[i] * p[i]", p * p),
    ("f32", "w[i] // 2", w // 2),
    ("f32", "sum(k: p[k]) / N", p.mean()),
    ("f32", "sum(k: w[k] * w[k])", w @ w),
    ("f32", "sum(k: p[k] > 0) / N", 0.75),
    ("f16", "w[i] / 64", np.float16(w / 64)),
    ("f64", "x[i] * x[i]", x * x),
    ("f32", "sum(k: h[k] * h[k])", h @ h),
    ("f32", "d[i] * 1e50 / 1e30", d * 1e20),
    ("i32", "p[i] + w[i]", p + w),
    ("i32", "p[i] * p[i] + w[i]", p * p + w),
    ("i16", "p[i] - u[i]", p - u),
    ("f32", "w[i] * h[i]", w * h),
    ("f32", "w[i] / 2 + x[i]", w / 2 + x),
    ("f64", "d[i] * x[i]", d * x),
    ("f64", "where(i > 0, x[i], d[i])", [1e-50, *x[1:]]),
    ("bool", "x[i] > d[i]", x > d),
    ("i32", "(p[i] > 0) + w[i]", (p > 0) + w),
    ("f32", "sqrt(u[i] * u[i] / 2)", u / 2**0.5),
    ("f64", "pow(w[i], 2)", w * w),
    ("i32", "w[$d[i] * 3$]", w[[0, 0, 0, 2]]),
]


@pytest.mark.parametrize(("result", "value", "expected"), CASTS, ids=[row[1] for row in CASTS])
def test_casts(result, value, expected):
    before, wrong, after = value.split("$") if "$" in value else ("", value, "")
    message = message_of(result, f"y[i] = {before}{wrong}{after}")
    advice = re.search(r"; (?:use|write) (.*?)(, which .*| \('//'.*)?$", message)[1]
    np.testing.assert_allclose(run(result, f"y[i] = {before}{advice}{after}"), expected, rtol=2e-7)


@pytest.mark.parametrize(
    ("result", "body", "quoted"),
    [
        ("i32", "y[i] = x[i]", "use i32(x[i]), which rounds toward zero"),
        ("i32", "y[i] = 0.5 * i", "use i32(0.5 * i), which rounds toward zero"),
        ("i8", "y[i] = w[i]", "use i8(w[i]), which wraps what does not fit"),
        ("u32", "y[i] = p[i]", "use u32(p[i]), which wraps what does not fit"),
        ("bool", "y[i] = x[i]", "use bool(x[i]), which is true for all but 0"),
        ("i8", "y[i] = p[i] + 100 * N", "compute in i64, as i8(100 * N) would wrap it"),
        ("f32", "s = 0; for k in 0..N { s += x[k] } y[i] = s", "define s as f32"),
        ("f32", "m = sum(k: w[k]) / N; y[i] = m", "but m is computed in i64 unless you cast"),
        ("f64", "t[i in 0..N] = 1.0 / (i + 3); y[i] = d[i] * t[i]", "but t is computed in f32"),
        ("i32", "m[i] = p[i] * p[i]; y[i] = m[i] + w[i]", "but m is computed in i8 unless"),
        ("i32", "y[i] = 0; y[i] += sum(k: p[k])", "define y as i64, or use i32(sum(k: p[k]))"),
        ("f32", "y[i] = 1; y[i] *= w[i]", "write y[i] *= f32(w[i])"),
        ("f32", "for i in 0..=N { y[i] = 1 }", "0..N + 1 includes N"),
    ],
)
def test_advice_that_loses_something_says_so(result, body, quoted):
    assert quoted in message_of(result, body)


A = np.float64([0.3, -0.8, 0, 0.95])
B = np.float64([0.25, 0.5, np.nan, -0.5])
HABITS = [
    ("log10(a)", lambda a, b: np.log10(a)),
    ("ln(a)", lambda a, b: np.log(a)),
    ("exp10(a)", lambda a, b: 10**a),
    *((f"{name}(a)", lambda a, b, name=name: getattr(np, name)(a)) for name in (
        "tan", "sinh", "cosh", "arcsin", "arccos", "arctanh", "sign", "fabs")),
    *((f"{name}(a, b)", getattr(np, name)) for name in ("maximum", "fmax", "fmin", "mod", "power")),
    ("a % b", np.mod),
    ("a ^ b", np.power),
    ("clip(a, low, high)", lambda a, b: np.clip(a, -0.5, 0.5)),
    ("pi", lambda a, b: np.pi + 0 * a),
]  # fmt: skip


@pytest.mark.parametrize(("habit", "reference"), HABITS, ids=[row[0] for row in HABITS])
def test_functions_of_other_languages(habit, reference):
    def compute(value):
        return operator(f"""op f(s: f64[N], t: f64[N]) -> (y: f64[N]) {{ low = -0.5; high = 0.5
            for i in 0..N {{ a = s[i]; b = t[i]; y[i] = {value} }} }}""")(A, B)

    with pytest.raises(ow.Error) as caught:
        compute(habit)
    advice = str(caught.value).split("\n")[0]
    advice = re.sub(r"did you mean (\w+)\?", r"write \1(a)", advice)
    advice = re.search(r".*(?:write|for floats|digits:) (.*?)(,? or (min|a \* a).*)?$", advice)[1]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compute(advice), reference(A, B), rtol=1e-14)


@pytest.mark.parametrize("name", ["asinh", "erfinv", "softmin", "selu", "relu6", "cummax"])
def test_another_function_is_not_a_spelling(name):
    assert "did you mean" not in message_of("f32", f"y = {name}(x)")


@pytest.mark.parametrize(("name", "value"), [("zeros", 0), ("ones", 1)])
def test_fills(name, value):
    advice = re.search(r"as in (.*)", message_of("f32", f"t = {name}(N)"))[1]
    assert run("f32", f"{advice}; y[i] = t[i]").tolist() == [value] * 4


def test_a_negative_subscript_counts_from_its_own_extent():
    text = "op f(x: f32[N, M]) -> (y: f32[N]) {{ y[i] = {} }}"
    with pytest.raises(ow.CompileError) as caught:
        ow.compile(text.format("x[i, -1]"))
    advice = re.search(r"as in (.*)", str(caught.value))[1]
    assert operator(text.format(advice))(np.float32([[1, 2, 3], [4, 5, 6]])).tolist() == [3, 6]
