"""Messages give the place, the line, a caret and the bad value. `$` marks the expected place."""

import numpy as np
import pytest

import opweld as ow

HEAD = "op f(x: f32[N]) -> (y: f32[N]) {\n    "
CALLEES = """
op twice<T: float>(x: T[A...], factor: T = 2) -> (y: T[A...]) { y[a...] = x[a...] * factor }
op both(x: f32[N]) -> (a: f32[N], b: f32[N]) { a[i] = x[i]; b[i] = x[i] }
op swap(a: mut f32[N], b: mut f32[N]) { t[i] = a[i]; a[i] = b[i]; b[i] = t[i] }
op ramp<T>(n: size, start: i32 = 0) -> (y: T[n]) { y[i] = T(start + i) }
"""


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
        ("$def f(x): pass", "an operator starts with 'op'"),
        ("op f(x$, y) {}", "':' and a type"),
        ("op f(x: $float32[N]) {}", "did you mean f32?"),
        ("op f(x: $T[N]) {}", "declare a type variable"),
        ("op f<W = wide($T), T>() {}", "an earlier type variable"),
        ("op f(x: f32[N]) -> $f32[N] {}", "named results"),
        ("op f(n: i64) -> (y: f32[$n]) { y[i] = 0 }", "use a 'size' or 'int' parameter"),
        ("op f() { g() }\nop g() { h() }\nop h() { $g() }", "call itself (g -> h -> g)"),
        ("# ü\n" * 300 + "op f() {\n" + " " * 90 + "$? }", "'?'"),
        (HEAD + "y[i] = x[i]$", "the text ends"),
        (HEAD + "y[i] = x[i] + $}", "'}'"),
        (HEAD + "y[i] = (x[i] $}", "expected ')'"),
        (HEAD + "y[i] = $z[i] }", "unknown name z"),
        (HEAD + "j[$j] = x[j] }", "new indices"),
        (HEAD + "t[i] = $t[i] }", "t is read before it is written"),
        (HEAD + "y[i $/ 2] = x[i] }", "a new index may only be scaled and shifted"),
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


MISTAKES_IN_A_BODY = [
    # Names
    ("total = sum(i: x[i]); y[i] = $totl", "unknown name totl; did you mean total?"),
    ("y[i] = $X[i]", "unknown name X; did you mean x?"),
    ("y[i] = x[i] / $n", "unknown name n; did you mean N?"),
    ("y[i] = x[i] / $M", "a size is bound by a parameter's shape"),
    ("y[i] = x[$k]", "an index is introduced on the left, by a reduction"),
    ("y[i] = $sqr(x[i])", "unknown function sqr; did you mean sqrt?"),
    ("y[i] = $argmx(k: x[k])", "did you mean argmax?"),
    ("y[i] = highest($f33)", "did you mean f32?"),
    ("y = $twise(x)", "unknown operator twise; did you mean twice?"),
    ("y = $onehot(x, 3)", "did you mean one_hot?"),
    ("y[i] = $twice", "an operator is called as in f(x)"),
    ("if N > 1 { t = 1.0 } y[i] = $t", "what a block defines ends with it"),
    ("for i in 0..N { y[i] = sum($i: x[i]) }", "the name i is already in use"),
    ("$s += 1", "unknown name s"),
    ("for i in 0..N { $i = 2 }", "i cannot be written"),
    ("v = reshape(x, N); $v[i] = 1", "as it is a view"),
    # Habits from other languages
    ("y[i] = x[i]$[0]", "in one pair of brackets, as in x[i, j]"),
    ("y[i] = twice(x)$[i]", "give twice(...) a name"),
    ("y[i] = $x(i)", "its subscripts go in square brackets"),
    ("y[i] = x[$-1]", "subscripts never wrap; count from the extent, as in x[N - 1]"),
    ("y[i] = x[1$:3]", "there are no slices"),
    ("y[$:] = 0", "there are no slices"),
    ("y[$...] = 0", "there are no slices"),
    ("y[i] = x[0$..2]", "there are no slices"),
    ("for i in $range(N) { y[i] = 1 }", "as in i in 0..N"),
    ("for i in $N { y[i] = 1 }", "as in i in 0..N"),
    ("for i in 0..$=N { y[i] = 1 }", "a range leaves out its end"),
    ("for i in 0..$len(x) { y[i] = 1 }", "name the extent in the signature"),
    ("for $i { y[i] = 1 }", "each index of a loop has a range"),
    ("for $(i = 0; i < N; i += 1) {}", "each index of a loop has a range"),
    ("for a... in $N {}", "a run of extents"),
    ("for i in 0..N$: y[i] = 1", "a block goes between braces"),
    ("y[i] = x$.shape", "no methods or modules"),
    ("y[i] = np$.exp(x[i])", "no methods or modules"),
    ("y[i] = f32(i > 0 $&& i < 3)", "write 'and'"),
    ("y[i] = f32(i > 0 $|| i < 3)", "write 'or'"),
    ("y[i] = f32($!true)", "write 'not'"),
    ("y[i] = f32(i > 0 & i $< 3)", "'&' and '|' bind more tightly, so write 'and'"),
    ("y[i] = f32(i $>>> 1)", "'>>' shifts in zeros if the type is unsigned"),
    ("y[i] = 1.0$f", "write 1.0 alone, which takes the type of its place, or a cast"),
    ("y[i] = 0xff$u8", "write 0xff alone"),
    ("y[i] = 1$_000", "write its digits without '_'"),
    ("y[i] = x[2$i]", "to multiply, write 2 * i"),
    ("y[i] = $0x10000000000000000", "0x10000000000000000 does not fit 64 bits"),
    ("t $:= 1", "write '='"),
    ("y[i] = 1 + $\\", "may go on in the next line without it"),
    ("y[i] += x[i] * x[$k]", "to sum over it, write y[i] += sum(k: x[i] * x[k])"),
    ("y[i] *= x[$k]", "write y[i] *= sum(k: x[k])"),
    ("y[i] = exp(x[$n] * x[j]) + x[i]", "write y[i] = exp(sum(n, j: x[n] * x[j])) + x[i]"),
    ("y[i] = $dot(x, x)", "or matmul(a, b)"),
    ("y[i] = $expf(x[i])", "one name serves every type"),
    ("y[i] = x[i] // $half", "a comment starts with '#'"),
    ("y[i] = i > 0 $? 1 : 2", "write where(condition, a, b)"),
    ("y[i] = 1 if i > 0 $else 2", "write where(condition, a, b)"),
    ("y[i] = (1 $if i > 0 else 2)", "write where(condition, a, b)"),
    ("y[i] = sum(x[k] $for k in 0..N)", "as in sum(i: x[i])"),
    ("y[i] = f32($True)", "write true and false"),
    ("y[i] = $float(i)", "the float types are"),
    ("y[i] = $mean(x)", "mean needs indices"),
    ("y[i] = $maximum(x[i], 0)", "write max(a, b)"),
    ("y[i] = $max(x)", "max needs indices"),
    ("y[i] = $sum(x, axis = 0)", "sum needs indices"),
    ("y[i] = $exp(k: x[k])", "exp is not a reduction"),
    ("y[i] = $exp(x = 1)", "exp takes no named arguments"),
    ("y[i] = $pow(x[i])", "pow takes 2 arguments, not 1"),
    ("y[i] = $f32(1, 2)", "a cast takes 1 argument, not 2"),
    ("y[i] = x[i]; $return y", "results are named in the signature"),
    ("if N > 1 {} $elif N > 0 {}", "write 'else if'"),
    ("y[i] = 1; $else {}", "it must follow the '}' of an 'if'"),
    ("if N $= 1 {}", "compare with '=='"),
    ("$loop { y[0] = 1 }", "write 'while true"),
    ("$let t = 1", "a name is defined just by writing it"),
    ("$assert N > 0", "write: require condition"),
    ("require N > 0, $'empty'", "double quotes"),
    ("k = 0; k$++", "write += 1"),
    ("y = x $@ x", "a matrix product is sum("),
    ("y[i] = 1; $op g() {}", "lacks a '}'"),
    ("y[i] = $[1, 2]", "a table needs a name of its own"),
    ("y[i] = [1, 2]$[i]", "give the table a name"),
    ("w = [[1, 2], $[3]]", "must be alike, but [3] is unlike [1, 2]"),
    ("w = [1, $[2]]", "must be alike"),
    ("w = $[]", "a table cannot be empty"),
    ("w = [" + "0,\n" * 1024 + "$0]", "at most 1024 entries"),
    ("$exp(1)", "this value is not used"),
    # Loops and ranges
    ("for i in 0..N { t[$i] = x[i] }", "define all of it first"),
    ("y[$x[i]] = 1", "to store at x[i], use 'for'"),
    ("n = i64(x[0]); t = reshape(x, $n)", "a size cannot depend on data, such as n"),
    ("y[i] = sum(k in 0..$1.5: x[k])", "1.5 is not made of whole numbers"),
    ("y[i] = x[$k in 0..2]", "a range belongs on the left"),
    ("for i in 0..N { v = reshape(x, $i) }", "an extent cannot depend on the index i"),
    ("for i in 0..N { j = i + 1; v = reshape(x, $j) }", "cannot depend on the index j"),
    # Calls
    ("y[i] = $softmax(x[i])", "softmax is an operator, which gives whole tensors"),
    ("y = $twice()", "twice needs an argument for x"),
    ("y = twice(x, 2, $3)", "too many arguments; twice takes 2"),
    ("y = twice(x, $factr = 2)", "twice has no parameter factr; did you mean factor?"),
    ("y = twice(x, $out = y)", "it takes (x, factor)"),
    ("y = twice(x, $x = x)", "x is given twice"),
    ("y = twice(factor = 2, $x)", "cannot follow a named one"),
    ("y = twice(x, dtype = $3)", "dtype takes a type"),
    ("y = twice($y)", "y is read before it is written"),
    ("y = $both(x)", "both has 2 results, but 1 is taken here"),
    ("$twice(x)", "twice has 1 result, but 0 are taken here"),
    ("y, $y = both(x)", "y cannot take two results"),
    ("y, z = $1", "only a call of an operator gives several results"),
    ("swap(y, $x)", "x cannot be written"),
    ("swap(y, $transpose(y))", "b is written, so it takes a tensor's name"),
    ("y = ramp($x[0])", "a size cannot depend on data"),
    ("y = constant_of_shape($N)", "shape takes a list of sizes"),
    ("y = $f(x)", "an operator cannot call itself (f -> f)"),
    # Tiles
    ("tile $y (max = 4)", "takes one dimension and its limits"),
    ("tile $z[0] (max = 4)", "unknown name z"),
    ("tile y[$i] (max = 4)", "takes a dimension's number"),
    ("v = transpose(x); tile $v[0] (max = 4)", "v is a view"),
    ("tile y[0] ($4)", "a limit needs its name"),
    ("tile y[0] ($mutliple = 4)", "did you mean multiple?"),
    ("tile y[0] ($size = 4)", "it takes min, max, multiple and priority"),
    ("tile y[0] (max = 4, $max = 8)", "max is given twice"),
    ("tile y[0] ($min = 0)", "min must be from 1 to 16777216, not 0"),
    ("tile y[0] ($max = 16777217)", "not 16777217"),
    ("tile y[0] (min = $1.5)", "1.5 is not made of whole numbers"),
    ("tile y[0] (min = 64, $max = 8)", "in tile y[0], min = 64 contradicts max = 8"),
    ("tile y[0] (min = 5, max = 7, $multiple = 4)", "no multiple of 4 lies between min = 5 and"),
    ("tile y[0] (multiple = 4, max = 11); tile y[0] ($multiple = 6)", "no multiple of 12"),
    ("tile y[0] (priority = 0); tile y[0] ($priority = 1)", "contradicts priority = 0"),
]


@pytest.mark.parametrize(("body", "quoted"), MISTAKES_IN_A_BODY)
def test_mistakes_in_a_body(body, quoted):
    marked = f"{HEAD}{body}\n    y[i] = 1\n}}{CALLEES}"
    with pytest.raises(ow.CompileError) as caught:
        ow.compile(marked.replace("$", ""))
    assert_points_at_mark(caught.value, marked, quoted)


def test_words_of_other_languages_are_free_to_be_names():
    ow.configure(device="eval")
    text = HEAD + "var = 1.0; let[i] = x[i]; tile = var; var += tile; y[i] = let[i] * var }"
    assert ow.compile(text).f(np.float32([1, 2])).tolist() == [2, 4]


def test_every_prefix_of_a_text_is_a_syntax_error():
    text = """op f<T: float = f32>(x: mut T[A..., N @ axis], axis: int = -1) -> (y: T[A...]) {
        require N > 0, "empty"; y[a...] = where(true, sum(k in 0..N: x[a..., k]), -1.5e3)
        for a... in A..., n in 0..N { if n > 0 { x[a..., n] *= 2 } else if true {} else {} }
        t = constant_of_shape([N, 2], dtype = T); tile x[axis] (min = 2, max = 4) }"""
    assert callable(ow.compile(text).f)
    for length in range(len(text)):
        with pytest.raises(ow.CompileError, match=r"^<string>:\d+:\d+: "):
            ow.compile(text[:length])


@pytest.mark.parametrize(
    ("statement", "kind", "quoted"),
    [
        ("y[i] = $bit_and(x[i], 1)", ow.DTypeError, "'bit_and' does not work on f32"),
        ("y[i] = x[i] $^ 2", ow.DTypeError, "'^' does not work on f32; for a power, write a ** b"),
        ("y[i] = $~x[i]", ow.DTypeError, "'~' does not work on f32"),
        ("y[i] = f32((i > 0) $<< 1)", ow.DTypeError, "'<<' does not work on bool"),
        (
            "y[i] = f32(i32(x[i]) + $mean(k: k + i32(x[k])))",
            ow.DTypeError,
            "is a float, but its place",
        ),
        ("w = [1, $-1]; y[i] = f32(u8(x[i]) * w[i % 2])", ow.DTypeError, "-1 does not fit u8"),
        ("w = [1 $/ 4, 1]; y[i] = x[i] * w[0]", ow.DTypeError, "1 / 4 could mean two numbers"),
        ("w = [1, 2]; y[i in 0..N] = $w[i]", ow.SubscriptError, "subscript 4 is outside"),
        ("w = [1, 2]; y[i] = x[w[$i]]", ow.ShapeError, "ranges over 5 elsewhere, but over 2"),
        ("y = $[1, 2]", ow.ShapeError, "y is f32[5], but this table is f32[2]"),
        ("y[i] = $twice(x)", ow.ShapeError, "twice(x) is f32[5], but a formula needs one value"),
        ("$y[2 * i] = x[i]", ow.SubscriptError, "subscript 8 is outside"),
        ("w = [1, 2]; $y[j + k] = w[j] * w[k]", ow.ShapeError, "may be the same element"),
        ("y[i] = f32($fmod(i32(x[i]), 2))", ow.DTypeError, "'fmod' does not work on i32"),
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
        ("require $all(i: i32(x[i]) < 3)", ow.RequireError, "(i32(x[i]) is 4)"),
        ("y[i] = $x", ow.ShapeError, "formulas go element by element"),
        ("y[i] = x[$x[i]]", ow.DTypeError, "a subscript must be an integer, but x[i] is f32"),
        ("y[i] = f32($exp(i32(x[i])))", ow.DTypeError, "'exp' does not work on i32"),
        ("s = 0; for i in 0..N { s $+= x[i] }", ow.DTypeError, "cannot mix i64 and f32"),
        ("s = 0; s = $x[0]", ow.DTypeError, "or f32(...) where s is defined"),
        ("for i in 0..N { $y[i + 1] = 1 }", ow.SubscriptError, "subscript 5 is outside"),
        ("for i in 0..N { if x[i] > 2 { $y[i + 1] = 1 } }", ow.SubscriptError, "subscript 5 is"),
        ("y[i] = $x[i32(x[i]) * 2]", ow.SubscriptError, "subscript 8 is outside"),
        ("y[i] = sum(k in 0..i + 2: $x[k])", ow.SubscriptError, "subscript 5 is outside"),
        ("y[i] = f32($argmax(k in 0..i: x[k]))", ow.SubscriptError, "argmax of nothing"),
        ("y[i] = f32($argmax(k in 0..i + 1, j: x[j]))", ow.CompileError, "takes one index"),
        ("for i in 0..N, $k in i..i - 1 {}", ow.ShapeError, "the negative extent -1"),
        ("for i in 0..N, $k in 0..9 / (i - 2) {}", ow.ShapeError, "cannot tell how far"),
        (
            "n = 2; for i in 0..2 { t = reshape(x, $n); n += 1 }",
            ow.CompileError,
            "n cannot serve as a size",
        ),
        ("y[i] = 1; require x[0] $> 0", ow.CompileError, "before any output is written"),
        ("for i in 0..N { require x[i] $> 0; y[i] = 1 }", ow.CompileError, "not in a loop that"),
        (
            "t[i in 0..N] = i; u = $twice(t)",
            ow.DTypeError,
            "in twice, T must be a float type, not i64",
        ),
        ("y = twice($x, dtype = f64)", ow.DTypeError, "x of twice must be f64, but x is f32"),
        ("y = $ramp(N, dtype = i8)", ow.DTypeError, "y of ramp is i8, but its output is f32"),
        ("t = $ramp(N)", ow.DTypeError, "nothing gives the type T"),
        ("y = ramp(N, $0.5)", ow.DTypeError, "0.5 does not fit i32"),
        ("y = ramp(N, $x[0])", ow.DTypeError, "start of ramp must be i32, but x[0] is f32"),
        ("y = ramp(N $- 6)", ow.ShapeError, "n cannot be negative, but has -1"),
        ("y = twice(x, $x)", ow.ShapeError, "factor must be a number or have one element"),
        ("swap(y, $y)", ow.ArgumentError, "a and b are the same tensor, and both are written"),
        ("tile $y[-2] (max = 4)", ow.ShapeError, "y has no dimension -2: it is f32[5]"),
        ("tile y[0] (min = N); tile y[-1] ($max = 4)", ow.CompileError, "min = 5 contradicts"),
    ],
)
def test_refused_calls(backend, statement, kind, quoted):
    marked = f"{HEAD}{statement}\n    y[i] = 1\n}}{CALLEES}"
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


def test_a_wrong_shape_in_a_call_names_both_places():
    text = HEAD + "y = ramp(N + 1) }" + CALLEES
    with pytest.raises(ow.ShapeError) as caught:
        ow.compile(text).f(np.zeros(5, np.float32))
    lines = str(caught.value).split("\n")
    assert lines[0] == "<string>:6:41: the result y is f32[6], but its output is f32[5]"
    assert lines[3:] == ["<string>:2:9: in this call of ramp", text.split("\n")[1], " " * 8 + "^"]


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
