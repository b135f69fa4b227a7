"""Texts far beyond real use either work or are refused; none takes long or overflows the stack."""

import numpy as np
import pytest

import opweld as ow

HEAD = "op f(x: f32[N]) -> (y: f32[N]) {\n"
VALUES = np.float32([1, 2, 3])


pytestmark = pytest.mark.usefixtures("evaluator")


def lines(template, count):
    """Line k has {k}, from 1, and {j}, which is one less."""
    return "".join(template.format(k=k, j=k - 1) + "\n" for k in range(1, count + 1))


def chain(body, count):
    """f calls g{count}, each g{k} has the body, and g0 adds 1."""
    signature = "(x: f32[N]) -> (y: f32[N])"
    return f"{HEAD}y = g{count}(x) }}\nop g0{signature} {{ y[i] = x[i] + 1 }}\n" + lines(
        "op g{k}" + signature + " {{ " + body + " }}", count
    )


REFUSED_TEXTS = {
    "brackets": (HEAD + "y[i] = " + "(" * 100_000, "nest at most 200 deep"),
    "signs": (HEAD + "y[i] = " + "-" * 100_000, "nest at most 200 deep"),
    "subscripts": (HEAD + "y[i] = " + "x[" * 100_000, "nest at most 200 deep"),
    "lists": (HEAD + "y = f(" + "[" * 100_000, "nest at most 200 deep"),
    "terms": (HEAD + "y[i] = " + "1 + " * 100_000, "at most 1000 operations deep"),
    "blocks": (HEAD + "if true {" * 100_000, "blocks may nest at most 200 deep"),
    "else_if": (HEAD + "if true {} else " * 100_000, "blocks may nest at most 200 deep"),
    "indices": (HEAD + "for " + lines("k{k} in 0..1,", 50_000) + "i in 0..1 {} }", "64 indices"),
    "dimensions": (HEAD + "t[" + lines("k{k},", 50_000) + "] = 1 }", "at most 32 dimensions"),
    "bytes": (HEAD + "y[i] = 1 }" + " " * 2**21, "longer than 2097152 bytes"),
    "deep_calls": (chain("y = g{j}(x)", 20_000), "at most 64 deep"),
    "doubling_calls": (chain("y = g{j}(g{j}(x))", 60), "with its calls written out"),
}


@pytest.mark.parametrize("name", REFUSED_TEXTS)
def test_refused_when_read(name):
    text, quoted = REFUSED_TEXTS[name]
    with pytest.raises(ow.CompileError, match=quoted):
        ow.compile(text)


REFUSED_CALLS = {
    "blocks_and_calls": (
        chain("if x[0] > 0 {{" * 100 + "y = g{j}(x)" + "}}" * 100, 50),
        "together nest at most 500 deep",
    ),
    "loops_and_calls": (
        chain("for " + ",".join(f"k{k} in 0..1" for k in range(60)) + " {{ y = g{j}(x) }}", 50),
        "at most 256 indices",
    ),
    "views": (
        HEAD + "v0 = transpose(x)" + lines(" v{k} = transpose(v{j})", 1000) + "y[i] = 1 }",
        "at most 500 deep",
    ),
    "doubling_subscripts": (
        "op f(x: f32[N]) -> (y: f32[N]) { v0 = broadcast(x, N, N + 1, N)\n"
        + lines("v{k} = reshape(transpose(v{j}), N, N + 1, N)", 100)
        + "y[i] = v100[i, 0, i] }",
        "at most 10000 parts",
    ),
    "doubling_sizes": (
        HEAD
        + "n0 = N\n"
        + lines("n{k} = n{j} / 2 + n{j} % 7", 100)
        + "y[i] = 1; t = reshape(y, n100) }",
        "n100 cannot serve as a size",
    ),
    "doubling_shapes": (
        "op g(x: f32[N]) -> (y: f32[N / 2 + N % 7]) { y[i] = 1 }\n"
        + HEAD
        + "t0 = g(x)\n"
        + lines("t{k} = g(t{j})", 100)
        + "y[i] = 1 }",
        "at most 10000 parts",
    ),
}


@pytest.mark.parametrize("name", REFUSED_CALLS)
def test_refused_when_called(name):
    text, quoted = REFUSED_CALLS[name]
    operators = ow.compile(text)
    with pytest.raises(ow.Error, match=quoted):
        operators.f(VALUES)


LONG_TEXTS = {
    "statements": (
        HEAD + "t0[i] = x[i]\n" + lines("t{k}[i] = t{j}[i] + 1", 20_000) + "y[i] = t20000[i] }",
        20_000,
    ),
    "checks_on_one_line": (
        HEAD + "at[i in 0..N] = i; y[i] = x[i] " + "y[i] = y[at[i]] + 1 " * 5000 + "}",
        5000,
    ),
    "deepest_calls": (chain("y = g{j}(x)", 62), 1),
    "many_calls": (chain("y = g{j}(g{j}(x))", 12), 2**12),
    "deepest_blocks": (HEAD + "if x[0] > 0 {" * 199 + "y[i] = x[i] + 1" + "}" * 200, 1),
}


@pytest.mark.parametrize("name", LONG_TEXTS)
def test_long_texts_work(name):
    text, added = LONG_TEXTS[name]
    assert ow.compile(text).f(VALUES).tolist() == (VALUES + added).tolist()
