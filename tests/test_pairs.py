"""Reductions over pairs that are no plain products: distances, semirings and bodies in space.

Small whole numbers make every order of summing exact."""

import re

import numpy as np
import pytest

import backends
import opweld as ow
from checks import check_formula, operator
from summary import summarise, untouched

SIZES = [(4, 8, 8), (7, 17, 9), (13, 65, 300), (101, 130, 31), (1, 40, 33), (9, 0, 9), (6, 20, 1)]


def pairs_of(body, source="f32", result="f32[N, M]"):
    return f"op f(x: {source}[N, D], z: {source}[M, D]) -> (y: {result}) {{ {body} }}"


def draw(rng, *shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def squares(x, z):
    return ((x - z) ** 2).sum(2)


def steps(x):
    return np.arange(x.shape[2])


# The body, the types of the inputs and of the result, and NumPy's way with x[:, None] and z[None].
TERMS = {
    "squared": (
        "sqrt(sum(d: pow(x[n, d] - z[m, d], 2)))",
        "f32 f32",
        lambda x, z: np.sqrt(squares(x, z)),
    ),
    "manhattan": ("sum(d: abs(x[n, d] - z[m, d]))", "f64 f64", lambda x, z: abs(x - z).sum(2)),
    "chebyshev": ("max(d: abs(x[n, d] - z[m, d]))", "f32 f32", lambda x, z: abs(x - z).max(2)),
    "min_plus": ("min(d: x[n, d] + z[m, d])", "i32 i32", lambda x, z: (x + z).min(2)),
    "max_times": ("max(d: x[n, d] * z[m, d])", "f32 f32", lambda x, z: (x * z + 0).max(2)),
    "scaled": ("sum(d: -(x[n, d] * z[m, d]) / 4)", "f32 f32", lambda x, z: 0 - (x * z).sum(2) / 4),
    "three_factors": (
        "sum(d: x[n, d] * z[m, d] * z[m, 0] * x[0, d])",
        "f32 f32",
        lambda x, z: (x * z * z[..., :1] * x[:1]).sum(2),
    ),
    "two_products": (
        "sum(d: x[n, d] * z[m, d] + abs(x[n, d]) * z[m, D - 1 - d])",
        "f32 f32",
        lambda x, z: (x * z + abs(x) * z[..., ::-1]).sum(2),
    ),
    "condition": (
        "sum(d: where(x[n, d] > 0 and d != m, x[n, d] - z[m, d], 1))",
        "f32 f32",
        lambda x, z: np.where((x > 0) & (steps(x) != np.arange(z.shape[1])[:, None]), x - z, 1).sum(
            2
        ),
    ),
    "hamming": ("sum(d: i32(x[n, d] != z[m, d]))", "f32 i64", lambda x, z: (x != z).sum(2)),
    "bytes": (
        "sum(d: abs(x[n, d] - z[m, d]))",
        "u8 u64",
        lambda x, z: abs(x.astype(int) - z).sum(2),
    ),
    "wide_sum": (
        "sum(d: x[n, d] * 500000000 + z[m, d])",
        "i32 i64",
        lambda x, z: (x * 500000000 + z).sum(2, dtype=np.int64),
    ),
    "wrapping": (
        "max(d: i32(x[n, d] * 100 + z[m, d]))",
        "i8 i32",
        lambda x, z: (x * np.int8(100) + z).max(2),
    ),
}
DTYPES = {
    name: np.dtype(name[0] + str(int(name[1:]) // 8))
    for name in ["f32", "f64", "i8", "u8", "i32", "i64", "u64"]
}


def case_of(name):
    term, types, reference = TERMS[name]
    source, result = types.split()
    text = pairs_of(f"y[n, m] = {term}", source, f"{result}[N, M]")
    return text, DTYPES[source], DTYPES[result], reference


def is_tiled(text, *arguments):
    return bool(
        re.search(r"product\(\d+ x \d+\)", ow.explain(operator(text), *arguments, emit="loops"))
    )


@pytest.mark.parametrize("name", TERMS)
def test_a_term_gets_a_register_tile(name):
    text, source, _, _ = case_of(name)
    assert is_tiled(text, untouched(300, 64, dtype=source), untouched(200, 64, dtype=source))


@pytest.mark.parametrize("name", TERMS)
def test_a_term(name, backend, rng):
    text, source, result, reference = case_of(name)
    for rows, columns, depth in [(13, 65, 300), (20, 70, 9)]:
        x, z = draw(rng, rows, depth, dtype=source), draw(rng, columns, depth, dtype=source)
        np.testing.assert_array_equal(
            operator(text)(x, z), reference(x[:, None], z[None]).astype(result)
        )


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_distances_of_any_size(sizes, backend, rng):
    text, _, _, reference = case_of("squared")
    rows, columns, depth = sizes
    x, z = draw(rng, rows, depth), draw(rng, columns, depth)
    check_formula(rng, text, [x, z], reference(x[:, None], z[None]))


def test_strided_and_overlapping_operands(backend, rng):
    text, _, _, reference = case_of("chebyshev")
    x = draw(rng, 40, 40)
    expected = reference(x[::-1, None], x.T[None])
    operator(text)(x[::-1], x.T, out=x)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("reduction", ["min", "max"])
def test_nan_wins_and_zeros_are_ordered(reduction, backend, rng):
    x, z = np.zeros((9, 600), "f"), np.ones((20, 600), "f")
    x[1], x[2, 300], x[3, 0], x[4, 599], z[7, 256] = -0.0, -0.0, np.nan, np.nan, np.nan
    y = operator(pairs_of(f"y[n, m] = {reduction}(d: x[n, d] * z[m, d])"))(x, z)
    np.testing.assert_array_equal(y, (x[:, None] * z).sum(2))
    assert np.signbit(y[:3, 0]).tolist() == [False, True, reduction == "min"]


def test_nan_wins_among_magnitudes(backend):
    x, z = np.zeros((9, 600), "f"), np.zeros((20, 600), "f")
    x[1, 0], x[2, 599], x[3, 9], z[7, 256] = np.nan, -np.nan, -np.inf, np.nan
    y = operator(case_of("chebyshev")[0])(x, z)
    np.testing.assert_array_equal(y, abs(x[:, None] - z).max(2))
    assert not np.signbit(y[0, 0])


def test_close_points_far_from_the_origin_keep_their_distance(backend, rng):
    x, z = draw(rng, 20, 16), draw(rng, 20, 16)
    y = operator(case_of("squared")[0])(x + 1e6, z + 1e6)
    np.testing.assert_array_equal(y, np.sqrt(squares(x[:, None], z[None])))


def test_an_extreme_scale_stays_in_the_sum(backend):
    x = np.full((8, 16), 2.0**63, "f")
    y = operator(pairs_of("y[n, m] = sum(d: x[n, d] * z[m, d] / 1048576)"))(x, x)
    np.testing.assert_array_equal(y, np.full((8, 8), 2.0**110))


NAMED = pairs_of("e[n, m, d] = x[n, d] - z[m, d]; y[n, m] = sum(d: e[n, m, d] * e[n, m, d])")
NEAREST = pairs_of("y[n] = argmin(m: sum(d: pow(x[n, d] - z[m, d], 2)))", result="i64[N]")
DENSITY = pairs_of("y[n] = sum(m: max(40 - sum(d: pow(x[n, d] - z[m, d], 2)), 0))", result="f32[N]")


@pytest.mark.parametrize("text", [NAMED, NEAREST, DENSITY], ids=["named", "nearest", "density"])
def test_distances_on_the_way_are_tiled_and_never_stored_whole(text):
    x, z = untouched(5000, 32), untouched(300, 32)
    assert is_tiled(text, x, z)
    assert sum(summarise(operator(text), x, z).temporaries.values()) <= 2 * z.nbytes


@pytest.mark.parametrize("depth", [3, 9])
def test_distances_on_the_way(depth, backend, rng):
    x, z = draw(rng, 70, depth), draw(rng, 37, depth)
    expected = squares(x[:, None], z[None])
    check_formula(rng, NAMED, [x, z], expected)
    check_formula(rng, NEAREST, [x, z], expected.argmin(1))
    check_formula(rng, DENSITY, [x, z], np.maximum(40 - expected, 0).sum(1))


def test_a_function_of_a_narrow_distance_is_a_factor(backend, rng):
    text = """op f(x: f32[N, D], z: f32[M, D], v: f32[M, C]) -> (y: f32[N, C]) {
        y[n, c] = sum(m: max(9 - sum(d: pow(x[n, d] - z[m, d], 2)), 0) * v[m, c])
    }"""
    x, z, v = draw(rng, 50, 3), draw(rng, 70, 3), draw(rng, 70, 20)
    check_formula(rng, text, [x, z, v], np.maximum(9 - squares(x[:, None], z[None]), 0) @ v)
    assert backend.device != "cpu" or is_tiled(text, x, z, v)


def test_a_named_difference_keeps_the_values_that_it_was_made_from(backend, rng):
    text = """op f(x: mut f32[N, D], z: f32[M, D]) -> (y: f32[N, M]) {
        e[n, m, d] = x[n, d] - z[m, d]
        x[n, d] = 0
        y[n, m] = sum(d: e[n, m, d] * e[n, m, d])
    }"""
    x, z = draw(rng, 20, 16), draw(rng, 20, 16)
    expected = squares(x[:, None], z[None])
    np.testing.assert_array_equal(operator(text)(x, z), expected)


def bodies(body, width=3):
    return f"op f(p: f32[N, {width}], mass: f32[N]) -> (a: f32[N, {width}]) {{ {body} }}"


GRAVITY = """
    d[i, j, k] = p[j, k] - p[i, k]
    r[i, j] = sum(k: d[i, j, k] * d[i, j, k]) + 0.01
    a[i, k] = sum(j: d[i, j, k] * mass[j] / (r[i, j] * sqrt(r[i, j])))"""
BODIES = {
    "named": bodies(GRAVITY),
    "free_width": bodies(GRAVITY, "D"),
    "one_formula": bodies("""a[i, k] = sum(j: where(j != i, mass[j] * (p[j, k] - p[i, k])
        / pow(sum(c: pow(p[j, c] - p[i, c], 2)) + 0.01, 1.5), 0))"""),
    "loop": bodies("""for i in 0..N {
        d[j, k] = p[j, k] - p[i, k]
        r[j] = sum(k: d[j, k] * d[j, k]) + 0.01
        a[i, k] = sum(j: d[j, k] * mass[j] / (r[j] * sqrt(r[j]))) }"""),
}


@pytest.mark.parametrize("name", BODIES)
def test_components_are_sibling_sums_along_the_bodies(name):
    arguments = untouched(2000, 3), untouched(2000)
    groups = ow.explain(operator(BODIES[name]), *arguments, emit="groups")
    assert (groups.count("reduce("), groups.count(" takes ")) == (1, 3), groups
    assert max(summarise(operator(BODIES[name]), *arguments).temporaries.values()) <= 8000


@pytest.mark.parametrize(
    ("name", "count", "width"),
    [
        *((name, 131, 3) for name in BODIES),
        ("named", 1, 3),
        ("named", 16, 3),
        ("free_width", 33, 2),
    ],
)
def test_bodies(name, count, width, backend, rng):
    p, mass = rng.standard_normal((count, width), "f"), rng.random(count, "f")
    d = p.astype(float) - p[:, None]
    expected = (d * (mass / ((d * d).sum(2) + 0.01) ** 1.5)[..., None]).sum(1)
    np.testing.assert_allclose(operator(BODIES[name])(p, mass), expected, rtol=1e-4, atol=1e-3)


def test_bodies_that_move_read_their_old_places(backend, rng):
    text = """op f(p: mut f32[N, 2]) {
        for t in 0..3 {
            d[i, j, k] = p[j, k] - p[i, k]
            p[i, k] += sum(j: where(abs(d[i, j, 0]) < 2, min(max(d[i, j, k], -1), 1), 0))
        }
    }"""
    p = draw(rng, 40, 2)
    expected = p.copy()
    for _ in range(3):
        d = expected - expected[:, None]
        expected += np.where(abs(d[..., :1]) < 2, d.clip(-1, 1), 0).sum(1)
    operator(text)(p)
    np.testing.assert_array_equal(p, expected)


def test_the_number_of_threads_changes_no_bit(rng):
    x, z = rng.standard_normal((203, 500), "f"), rng.standard_normal((150, 500), "f")
    p, mass = rng.standard_normal((700, 3), "f"), rng.random(700, "f")
    for text, arguments in [(case_of("squared")[0], (x, z)), (BODIES["named"], (p, mass))]:
        first, *others = (operator(text)(*arguments) for _ in backends.each_thread_count())
        np.testing.assert_array_equal(others, [first] * len(others))
