"""`tile` constraints steer the tiles that `explain` shows, and change no result."""

import numpy as np
import pytest

import opweld as ow
from checks import check_formula, operator
from samples import small_numbers
from summary import summarise, untouched

# The result's shape, the statements, and NumPy's way.
KINDS = {
    "map": ("N, M", "y[i, j] = 2 * x[i, j] + 1", lambda x: 2 * x + 1),
    "transpose": ("M, N", "y[j, i] = x[i, j]", lambda x: x.T),
    "row_sums": ("N", "y[i] = sum(j: x[i, j])", lambda x: x.sum(1)),
    "column_sums": ("M", "y[j] = sum(i: x[i, j])", lambda x: x.sum(0)),
    "fused_rows": (
        "N, M",
        "top[i] = max(j: x[i, j]); y[i, j] = x[i, j] - top[i]",
        lambda x: x - x.max(1, keepdims=True),
    ),
    "loop": (
        "N, M",
        "for i in 0..N, j in 0..M { if x[i, j] > 0 { y[i, j] = x[i, j] } }",
        lambda x: np.maximum(x, 0),
    ),
    "scan": (
        "N, M",
        "for i in 0..N, j in 0..M { y[i, j] = where(j > 0, y[i, j - 1], 0) + x[i, j] }",
        lambda x: x.cumsum(1),
    ),
}
PLACES = [(kind, 0) for kind in KINDS] + [("map", 1), ("transpose", 1), ("loop", 1)]
RULES = {
    "min = 1500": lambda tile: tile >= 1500,
    "max = 1": lambda tile: tile == 1,
    "max = 3": lambda tile: tile <= 3,
    "multiple = 7": lambda tile: tile % 7 == 0,
    "min = 24, max = 24": lambda tile: tile == 24,
    "min = 34, max = 50, multiple = 11": lambda tile: tile == 44,
}


def text_of(kind, constraints):
    shape, statements, _ = KINDS[kind]
    return f"op f(x: f32[N, M]) -> (y: f32[{shape}]) {{ {statements}\n{constraints} }}"


def summary_of(kind, constraints):
    # Multiples of 7, as a tile may always be a whole dimension.
    return summarise(operator(text_of(kind, constraints)), untouched(7 * 613, 7 * 601))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("kind", "dimension"), PLACES)
def test_a_constraint_binds_the_tile(kind, dimension, rule):
    summary = summary_of(kind, f"tile y[{dimension}] ({rule})")
    assert RULES[rule](summary.tile(f"y[{dimension}]")), summary.text


@pytest.mark.parametrize("kind", ["map", "transpose", "loop"])
def test_the_lower_priority_gets_the_cache_first(kind):
    rows_first, columns_first = (
        summary_of(kind, f"tile y[{first}] (priority = 0); tile y[{1 - first}] (priority = 1)")
        for first in (0, 1)
    )
    assert rows_first.tile("y[0]") > columns_first.tile("y[0]")
    assert rows_first.tile("y[1]") < columns_first.tile("y[1]")


def test_a_constraint_on_a_fused_temporary_binds_its_kernel():
    summary = summary_of("fused_rows", "tile top[0] (min = 24, max = 24)")
    assert len(summary.kernels) == 1, summary.text
    assert summary.tile("top[0]") == 24


def test_a_least_size_beyond_the_extent_gives_one_tile():
    summary = summarise(operator(text_of("map", "tile y[0] (min = 64)")), untouched(50, 100_000))
    assert summary.tile("y[0]") >= 50


def test_automatic_tiles_shrink_as_rows_grow():
    shift = operator(text_of("fused_rows", ""))
    short, long = (summarise(shift, untouched(20_000, length)) for length in (40, 4000))
    assert short.tile("y[0]") > long.tile("y[0]")


@pytest.mark.parametrize(("kind", "dimension"), PLACES)
def test_constraints_change_no_result(backend, rng, kind, dimension):
    ow.set_num_threads(int(rng.choice([1, 2, 5])))
    text = text_of(kind, f"tile y[{dimension}] ({rng.choice(list(RULES))})")
    for shape in [(37, 45), (44, 48), (353, 421)]:
        values = small_numbers(rng, "f32", shape)
        check_formula(rng, text, [values], KINDS[kind][2](values))


def test_constraints_on_two_tensors_along_one_index_must_agree():
    text = """op f(x: f32[N]) -> (y: f32[N]) {
        y[i] = x[i]; tile x[0] (min = 8); tile y[0] (max = 4) }"""
    message = r"'tile x\[0\]' and 'tile y\[0\]' contradict each other, as the index i runs along"
    with pytest.raises(ow.CompileError, match=message):
        operator(text)(np.zeros(20, np.float32))


@pytest.mark.parametrize("rule", ["priority = 0", "min = 1000", "min = 3000", "multiple = 700"])
def test_long_tiles_of_interleaved_channels(backend, rng, rule):
    x = rng.integers(-99, 99, (2895, 2))
    text = f"""op f(x: i64[N, C], w: i64[N]) -> (y: i64[N, C]) {{
        y[n, c] = x[n, c] + w[n]; tile y[0] ({rule}) }}"""
    check_formula(rng, text, [x, x[:, 0].copy()], x + x[:, :1])


PRODUCT = "op f(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N]) { %s }"
PRODUCT_PLACES = ["y[0]", "y[1]", "a[1]"]


def product_text(place, rule):
    return PRODUCT % f"y[m, n] = sum(k: a[m, k] * b[k, n]); tile {place} ({rule})"


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("place", PRODUCT_PLACES)
def test_a_constraint_steers_a_product(place, rule):
    square = untouched(7 * 613, 7 * 613)
    summary = summarise(operator(product_text(place, rule)), square, square)
    assert "sums in registers" in summary.text
    assert RULES[rule](summary.tile(place)), summary.text


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("place", PRODUCT_PLACES)
def test_constraints_change_no_product(backend, rng, place, rule):
    ow.set_num_threads(int(rng.choice([1, 2, 5])))
    for rows, depth, columns in [(37, 45, 29), (150, 300, 131)]:
        a, b = (rng.integers(-3, 4, s).astype("f") for s in [(rows, depth), (depth, columns)])
        check_formula(rng, product_text(place, rule), [a, b], a @ b)


@pytest.mark.parametrize("place", ["y[0]", "y[1]", "y[2]", "s[1]", "s[2]", "q[2]"])
def test_constraints_change_no_attention(backend, rng, place):
    text = f"""op f(q: f32[H, S, D], k: f32[H, S, D], v: f32[H, S, D]) -> (y: f32[H, S, D]) {{
        s[h, i, j] = where(j <= i, sum(d: q[h, i, d] * k[h, j, d]), -inf)
        p = softmax(s)
        y[h, i, d] = sum(j: p[h, i, j] * v[h, j, d])
        tile {place} ({rng.choice(list(RULES))})
    }}"""
    q, k, v = rng.standard_normal((3, 2, 301, 24), np.float32) / 2
    weights = np.tril(np.exp(q.astype(float) @ k.swapaxes(1, 2)))
    expected = weights / weights.sum(2, keepdims=True) @ v
    np.testing.assert_allclose(operator(text)(q, k, v), expected, atol=1e-5)
