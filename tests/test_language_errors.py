"""Messages give the place, the line, a caret and the bad value. `$` marks the expected place."""

import numpy as np
import pytest

import opweld as ow

HEAD = "op f(x: f32[N]) -> (y: f32[N]) {\n    "


def assert_points_at_mark(error, marked, quoted):
    before = marked[: marked.index("$")].split("\n")
    line = marked.replace("$", "").split("\n")[len(before) - 1]
    message, *excerpt = str(error).split("\n")
    assert message.startswith(f"<string>:{len(before)}:{len(before[-1]) + 1}: ")
    assert quoted in message
    assert excerpt == [line, " " * len(before[-1]) + "^"]


@pytest.mark.parametrize(
    ("marked", "quoted"),
    [
        ("$", "expected 'op'"),
        ("op f(x: $f33[N]) {}", "'f33'"),
        ("op f(x: f32[$n]) {}", "unknown name n"),
        ("op f(x: f32[N], $x: f32) {}", "x is already in use"),
        ("op f(x: f32[N] = $1) {}", "default"),
        ("op f<T: $real>() {}", "'real'"),
        ("op f<$T: int = f32>() {}", "f32"),
        ("op f() {}\nop $f() {}", "f is defined twice"),
        ("op f() -> ($y: f32[1]) {}", "y is never written"),
        ('op f() { require 1 < 2, $"open }', "closing quote"),
        ('op f() { require 1 < 2, "größer" $? }', "'?'"),
        (HEAD + "y[i] = x[i]$", "the text ends"),
        (HEAD + "y[i] = x[i] + $}", "'}'"),
        (HEAD + "y[i] = (x[i] $}", "expected ')'"),
        (HEAD + "y[i] = $z[i] }", "unknown name z"),
        (HEAD + "j[$j] = x[j] }", "new indices"),
        (HEAD + "t[i] = $t[i] }", "t is read before it is written"),
        (HEAD + "y[i $+ 1] = x[i] }", "a new index must be a whole subscript"),
        (HEAD + "y[i] = $wobble(x[i]) }", "unknown function wobble"),
        (HEAD + "y[i] = $y[i] }", "y is read before it is written"),
        (HEAD + "$x[i] = 1 }", "x cannot be written"),
        (HEAD + "y[i] = $sum(x[i]) }", "sum needs indices"),
        (HEAD + "y[i] = $where(true, 1) }", "3 arguments, not 2"),
        (HEAD + "y[i] = f32(0 < i $< 3) }", "do not chain"),
        (HEAD + "y[i] = x[$1.5] }", "1.5"),
        (HEAD + "y[i] = $18446744073709551616 }", "18446744073709551616"),
        (HEAD + "y[i] = $reshape(x, N) }", "reshape makes a view"),
    ],
)
def test_mistakes_in_the_text(marked, quoted):
    with pytest.raises(ow.CompileError) as caught:
        ow.compile(marked.replace("$", ""))
    assert_points_at_mark(caught.value, marked, quoted)


@pytest.mark.parametrize("expression", ["(" * 100_000, "-" * 100_000, "1 + " * 100_000], ids=len)
def test_deep_expressions_are_refused(expression):
    with pytest.raises(ow.CompileError, match="at most"):
        ow.compile(HEAD + f"y[i] = {expression}1 }}")


def test_every_prefix_of_a_text_is_a_syntax_error():
    text = """op f<T: float = f32>(x: mut T[A..., N @ axis], axis: int = -1) -> (y: T[A...]) {
        require N > 0, "empty"; y[a...] = where(true, sum(k in 0..N: x[a..., k]), -1.5e3) }"""
    assert callable(ow.compile(text).f)
    for length in range(len(text)):
        with pytest.raises(ow.CompileError, match=r"^<string>:\d+:\d+: "):
            ow.compile(text[:length])


@pytest.mark.parametrize(
    ("statement", "kind", "quoted"),
    [
        ("y[i] = x[i] $+ i32(x[i])", ow.DTypeError, "cannot mix f32 and i32"),
        ("y[i] = $f64(x[i])", ow.DTypeError, "y holds f32, but this is f64"),
        ("y[i] = f32(i8(x[i]) + $300)", ow.DTypeError, "300 does not fit i8"),
        ("y[i] = where($x[i], 1, 0)", ow.DTypeError, "x[i] is f32"),
        ("y[i] = x[i] $% 2", ow.DTypeError, "'%' does not work on f32"),
        ("y[i] = $x[i, i]", ow.ShapeError, "x is f32[5], but has 2 subscripts"),
        ("y[i] = sum($k: x[k + 1])", ow.ShapeError, "k has no range"),
        ("y[i] = sum($k in 7..N: x[k])", ow.ShapeError, "7..5"),
        ("y[i] = f32($argmax(k in 0..N - 5: x[k]))", ow.ShapeError, "argmax of nothing"),
        ("v = $reshape(x, 2, 3)", ow.ShapeError, "cannot reshape f32[5] into [2, 3]"),
        ("v = $broadcast(x, 7)", ow.ShapeError, "cannot broadcast f32[5] into [7]"),
        ("v = $transpose(x, 1)", ow.ShapeError, "[1] is not an order"),
        ("v = broadcast(x, 2, N); y[i] = v[$i, 0]", ow.ShapeError, "5 elsewhere, but over 2"),
        ("y[i] = $x[i + 1]", ow.SubscriptError, "subscript 5 is outside"),
        ("y[i] = $x[i - 1]", ow.SubscriptError, "subscript -1 is outside"),
        ("y[i] = where(i > 0, $x[i + 1], 0)", ow.SubscriptError, "subscript 5 is outside"),
        ("y[i] = where(x[i] > 3, $x[i + 2], 0)", ow.SubscriptError, "subscript 6 is outside"),
        ("y[i] = $x[i * i]", ow.SubscriptError, "subscript 16 is outside"),
        ('require N $> 9, "too short"', ow.RequireError, "too short (N is 5)"),
        ("require N % 2 $== 0", ow.RequireError, "N % 2 == 0 must hold"),
        ('require $all(i: x[i] < 4), "too high"', ow.RequireError, "too high"),
    ],
)
def test_refused_calls(backend, statement, kind, quoted):
    marked = f"{HEAD}{statement}\n    y[i] = 1\n}}"
    result = np.full(5, 7, np.float32)
    with pytest.raises(kind) as caught:
        ow.compile(marked.replace("$", "")).f(np.arange(5, dtype=np.float32), out=result)
    assert_points_at_mark(caught.value, marked, quoted)
    assert kind is ow.SubscriptError or (result == 7).all()


@pytest.mark.parametrize(
    ("marked", "shapes", "quoted"),
    [
        (
            "op f(a: f32[N], b: f32[$N]) {}",
            [(3,), (4,)],
            "b is f32[4], but its dimension 0 must be 3",
        ),
        ("op f($a: f32[N, M]) {}", [(3,)], "a is f32[3], which is the wrong rank"),
        ("op f(a: f32[A...], b: f32[$A...]) {}", [(3,), (4,)], "a is f32[3], and b is f32[4]"),
        ("op f($a: mut f32[A...], b: f32[A...]) {}", [(3,), (2, 3)], "cannot grow to [2, 3]"),
        ("op f($a: f32[A..., B...]) {}", [(3, 4)], "need an '@'"),
        ("op f(a: f32[A..., N @ $2, B...]) {}", [(3, 4)], "a is f32[3, 4]"),
        ("op f(a: f32[N]) -> ($y: f32[N - 5]) { y[i] = 0 }", [(3,)], "f32[-2]"),
    ],
)
def test_shapes_that_do_not_match_the_signature(marked, shapes, quoted):
    with pytest.raises(ow.ShapeError) as caught:
        ow.compile(marked.replace("$", "")).f(*(np.zeros(shape, np.float32) for shape in shapes))
    assert_points_at_mark(caught.value, marked, quoted)


def test_a_late_refusal_leaves_earlier_statements_undone(backend):
    update = ow.compile("op f(w: mut f32[N]) { w[i] = 1; require N > 6 }").f
    long, short = np.zeros(7, np.float32), np.zeros(6, np.float32)
    update(long)
    with pytest.raises(ow.RequireError, match="N is 6"):
        update(short)
    assert long.all() and not short.any()


@pytest.mark.parametrize(
    ("types", "quoted"), [((np.int8, np.int8), "i8"), ((np.float32, np.float64), "f64")]
)
def test_type_variables_hold_to_their_class_and_agree(types, quoted):
    with pytest.raises(ow.DTypeError, match=quoted):
        ow.compile("op f<T: float>(a: T[N], b: T[N]) {}").f(*(np.zeros(3, kind) for kind in types))
