"""Stencils: borders that are split off, short periods, chains, and padded convolutions.

Small whole numbers make every order of summing exact."""

import numpy as np
import pytest

import backends
import opweld as ow
from checks import check_formula, operator
from guarded import blank, holding, random_layout
from summary import benchmark_text, summarise, untouched

SHAPES = [(3, 3), (5, 13), (4, 17), (9, 64), (3, 131), (20, 300)]


def draw(rng, *shape, dtype=np.float32):
    return rng.integers(0, 8, shape).astype(dtype)


def image(body, source="f32[H, W]", result=None):
    return f"op f(x: {source}) -> (y: {result or source}) {{ {body} }}"


def windows(x, radius, mode):
    """The taps of each pixel, along two new last axes."""
    padded = np.pad(x, [(radius, radius)] * 2 + [(0, 0)] * (x.ndim - 2), mode)
    return np.lib.stride_tricks.sliding_window_view(padded, [2 * radius + 1] * 2, (0, 1))


def filtered(x, radius, mode):
    """Each tap has a weight of its own, so that a wrong one shows."""
    taps = np.arange(2 * radius + 1)
    return (windows(x, radius, mode) * (taps[:, None] * 3 + taps + 1)).sum((-2, -1)).astype(x.dtype)


def at(row, column):
    return lambda x, a, b, more="": (
        f"{x}[{row.format(p=f'({a})', n='H')}, {column.format(p=f'({b})', n='W')}{more}]"
    )


def both(subscript):
    return at(subscript, subscript)


# How a tensor is read outside its edges, and NumPy's name for that.
BORDERS = {
    "min_max": (both("min(max({p}, 0), {n} - 1)"), "edge"),
    "clamp": (both("clamp({p}, 0, {n} - 1)"), "edge"),
    "remainder": (both("{p} % {n}"), "wrap"),
    "positive_remainder": (both("({p} + {n}) % {n}"), "wrap"),
    "wrap_by_where": (both("where({p} < 0, {p} + {n}, where({p} >= {n}, {p} - {n}, {p}))"), "wrap"),
    "abs": (both("{n} - 1 - abs({n} - 1 - abs({p}))"), "reflect"),
    "reflect_by_where": (
        both("where({p} < 0, -{p}, where({p} < {n}, {p}, 2 * {n} - 2 - {p}))"),
        "reflect",
    ),
    "zeros": (
        lambda x, a, b, more="": (
            f"where({a} >= 0 and {a} < H and {b} >= 0 and {b} < W, {x}[{a}, {b}{more}], 0)"
        ),
        "constant",
    ),
}


def filter_text(border, radius, source="x", target="y", more="", cast="f32"):
    tap = BORDERS[border][0](source, f"i + r - {radius}", f"j + s - {radius}", more)
    taps = f"r in 0..{2 * radius + 1}, s in 0..{2 * radius + 1}"
    total = f"sum({taps}: {cast}(3 * r + s + 1) * {tap})"
    return f"{target}[i in 0..H, j in 0..W{more}] = {cast}({total})\n"


def is_plain(text, *arguments):
    """Whether it is one kernel that `explain` finds nothing slow in, such as a gather."""
    summary = summarise(operator(text), *arguments)
    return len(summary.kernels) == 1 and not summary.temporaries and "slow:" not in summary.text


# ---- Borders ----


@pytest.mark.parametrize("radius", [1, 2])
@pytest.mark.parametrize("border", BORDERS)
def test_borders(backend, rng, border, radius):
    for shape in SHAPES:
        x = draw(rng, *shape)
        expected = filtered(x, radius, BORDERS[border][1])
        check_formula(rng, image(filter_text(border, radius)), [x], expected)


@pytest.mark.parametrize("border", BORDERS)
def test_an_interior_is_plain(border):
    assert is_plain(image(filter_text(border, 1)), untouched(1000, 2000))


@pytest.mark.parametrize("border", ["clamp", "remainder", "zeros"])
def test_images_that_are_all_border(backend, rng, border):
    for shape in [(1, 1), (1, 40), (40, 1), (0, 20), (20, 0)]:
        x = draw(rng, *shape)
        expected = filtered(x, 1, BORDERS[border][1]) if x.size else x
        check_formula(rng, image(filter_text(border, 1)), [x], expected)


@pytest.mark.parametrize("border", ["clamp", "remainder", "zeros"])
def test_any_layout_and_in_place(backend, rng, border):
    f, values = operator(image(filter_text(border, 1))), draw(rng, 19, 45)
    expected = filtered(values, 1, BORDERS[border][1])
    for _ in range(2):
        x = holding(rng, values, random_layout(rng, 2))
        y = blank(rng, values.shape, values.dtype, random_layout(rng, 2))
        f(x.array, out=y.array)
        y.assert_holds(expected)
    x = holding(rng, values)
    f(x.array, out=x.array)
    x.assert_holds(expected)


@pytest.mark.parametrize("border", ["clamp", "remainder", "zeros"])
def test_bytes_with_channels_last(backend, rng, border):
    text = image(filter_text(border, 1, more=", c", cast="u8"), "u8[H, W, C]")
    for shape in [(4, 50, 3), (3, 21, 4)]:
        x = draw(rng, *shape, dtype=np.uint8)
        check_formula(rng, text, [x], filtered(x, 1, BORDERS[border][1]))


def test_a_reflection_that_leaves_its_tensor_is_an_error(backend):
    f = operator("op f(x: f32[N]) -> (y: f32[N]) { y[i] = x[abs(i - 5)] }")
    assert f(np.arange(6, dtype=np.float32)).tolist() == [5, 4, 3, 2, 1, 0]
    with pytest.raises(ow.SubscriptError):
        f(np.zeros(5, np.float32))


def test_rolls(backend, rng):
    text = """op f(x: f32[H, W], a: int, b: int) -> (y: f32[H, W]) {
        y[i, j] = x[(i - a) % H, (j - b) % W]
    }"""
    x = draw(rng, 5, 100)
    for shifts in [(0, 0), (1, 1), (-2, 50), (7, -33), (3, 1234)]:
        check_formula(rng, text, [x, *shifts], np.roll(x, shifts, (0, 1)))


def test_a_sum_across_a_border(backend, rng):
    text = image("y[i] = sum(j: abs(x[i, min(j + 1, W - 1)] - x[i, j]))", result="f32[H]")
    for shape in SHAPES:
        x = draw(rng, *shape)
        check_formula(rng, text, [x], abs(np.diff(x)).sum(1))


@pytest.mark.parametrize("taps", [4, 21, 70])
def test_causal_convolutions(backend, rng, taps):
    text = """op f(x: f32[D, L], w: f32[D, K]) -> (y: f32[D, L]) {
        y[d, t] = sum(k: w[d, k] * where(k <= t, x[d, t - k], 0))
    }"""
    for length in [3, 150]:
        x, w = draw(rng, 5, length), draw(rng, 5, taps)
        expected = [np.convolve(*pair)[:length] for pair in zip(x, w, strict=True)]
        check_formula(rng, text, [x, w], np.float32(expected))


@pytest.mark.parametrize("frame", ["", "y[i, j] = x[i, j]"])
def test_a_store_inside_a_frame(backend, rng, frame):
    text = image(f"{frame}\ny[i in 1..H - 1, j in 2..W] = x[i - 1, j] - x[i + 1, j - 2]")
    for shape in [*SHAPES, (40, 50)]:
        x = draw(rng, *shape)
        expected = x.copy() if frame else np.zeros_like(x)
        expected[1:-1, 2:] = x[:-2, 2:] - x[2:, :-2]
        check_formula(rng, text, [x], expected)


WRAPPED = (
    "op f(x: f32[N], w: f32[K]) -> (y: f32[N]) { y[i] = sum(r: w[r] * x[(%d * i + %d * r) %% N]) }"
)


@pytest.mark.parametrize("steps", [(2, 3), (2, -3), (2, 4)])
@pytest.mark.parametrize("taps", [16, 40])
def test_many_gathered_taps_are_not_unrolled(steps, taps):
    x = np.ones(200, np.float32)
    groups = ow.explain(operator(WRAPPED % steps), x, x[:taps], emit="groups")
    assert groups.count("floor_mod") == 1


@pytest.mark.parametrize("stride, dilation", [(2, -3), (3, 2), (-4, 7), (2, 1), (2, 4)])
def test_a_strided_window_that_wraps(backend, rng, stride, dilation):
    x, w = (rng.integers(-4, 5, size).astype(np.float32) for size in (101, 7))
    at = stride * np.arange(101)[:, None] + dilation * np.arange(7)
    check_formula(rng, WRAPPED % (stride, dilation), [x, w], x[at % 101] @ w)
    text = WRAPPED.replace("x[(%d * i + %d * r) %% N]", "where(0 <= %s and %s < N, x[%s], 0)")
    position = f"{stride} * i + {dilation} * r"
    w = np.resize(w, 20)
    at = stride * np.arange(101)[:, None] + dilation * np.arange(20)
    expected = np.where((at >= 0) & (at < 101), x[at % 101], 0) @ w
    check_formula(rng, text % (position, position, position), [x, w], expected)


def test_a_frame_takes_no_pass_of_its_own():
    text = image("y[i in 1..H - 1, j in 2..W] = x[i - 1, j] - x[i + 1, j - 2]")
    assert is_plain(text, untouched(1000, 2000))


# ---- Short periods ----


def upsampled(x):
    rows, columns = np.ogrid[: 2 * x.shape[0], : 2 * x.shape[1]]
    return x[rows // 2, columns // 2] + x[rows // 2, np.minimum(columns + 1, columns.max()) // 2]


def with_zeros(x):
    y = np.zeros([2 * extent for extent in x.shape], x.dtype)
    y[::2, ::2] = x
    return y


# The body, the shape of the result, and NumPy's way.
PERIODS = {
    "pairs": (
        "for i in 0..H, p in 0..W { y[i, 2 * p] = x[i, p]; y[i, 2 * p + 1] = x[i, p] + 1 }",
        "H, 2 * W",
        lambda x: np.stack([x, x + 1], 2).reshape(len(x), -1),
    ),
    "triples": (
        "y[i, 3 * p + 2] = x[i, p]; y[i, 3 * p] = x[i, p] + 1; y[i, 3 * p + 1] = x[i, p] * 2",
        "H, 3 * W",
        lambda x: np.stack([x + 1, x * 2, x], 2).reshape(len(x), -1),
    ),
    "channels": (
        "y[i, j, 0] = x[i, j]; y[i, j, 1] = x[i, j] + 1; y[i, j, 2] = x[i, j] * 3",
        "H, W, 3",
        lambda x: np.stack([x, x + 1, x * 3], 2),
    ),
    "zeros_between": ("y[2 * i, 2 * j] = x[i, j]", "2 * H, 2 * W", with_zeros),
    "checkerboard": (
        "y[i, j] = where((i + j) % 2 == 0, x[i, j], x[i, j] * 2)",
        "H, W",
        lambda x: np.where(np.indices(x.shape).sum(0) % 2, x * 2, x),
    ),
    "upsample": (
        "y[i, j] = x[i / 2, j / 2] + x[i / 2, min((j + 1) / 2, W - 1)]",
        "2 * H, 2 * W",
        upsampled,
    ),
    "every_third": (
        "y[i, j in 0..W / 3] = x[i, 3 * j] + x[i, 3 * j + 2]",
        "H, W / 3",
        lambda x: x[:, : x.shape[1] - 2 : 3] + x[:, 2::3],
    ),
    "every_fifth": (
        "y[i, j in 0..W / 5] = x[i, 5 * j] * x[i, 5 * j + 4]",
        "H, W / 5",
        lambda x: x[:, : max(x.shape[1] - 4, 0) : 5] * x[:, 4::5],
    ),
    "alternating_sum": (
        "y[i] = T(sum(j: where(j % 2 == 0, x[i, j], x[i, j / 2])))",
        "H",
        lambda x: (x[:, ::2].sum(1) + x[:, : x.shape[1] // 2].sum(1)).astype(x.dtype),
    ),
}


def period_text(name):
    body, shape, _ = PERIODS[name]
    return f"op f<T>(x: T[H, W]) -> (y: T[{shape}]) {{ {body} }}"


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int16, np.float64])
@pytest.mark.parametrize("name", PERIODS)
def test_periods(backend, rng, name, dtype):
    for shape in [(2, 3), (3, 70), (2, 301)]:
        x = draw(rng, *shape, dtype=dtype)
        check_formula(rng, period_text(name), [x], PERIODS[name][2](x))


@pytest.mark.parametrize("name", PERIODS)
def test_periods_take_whole_vectors(name):
    assert is_plain(period_text(name), untouched(1000, 600))


def test_rotated_pairs(backend, rng):
    for pairs in [1, 20, 64]:
        x, c, s = draw(rng, 2, 3, 5, 2 * pairs), draw(rng, 5, pairs), draw(rng, 5, pairs)
        expected = (x.view(np.complex64) * (c + 1j * s)).view(np.float32)
        check_formula(rng, benchmark_text("rope_pairs"), [x, c, s], expected)


def test_large_results_stream():
    x, turns = untouched(1, 32, 4096, 128), untouched(4096, 64)
    calls = {
        "rope_pairs": [x, turns, turns],
        "heat_periodic": [untouched(4096, 4096)],
        "blur": [untouched(4096, 4096), untouched(9)],
    }
    for name, arguments in calls.items():
        assert is_plain(benchmark_text(name), *arguments)
        assert "streams y" in summarise(operator(benchmark_text(name)), *arguments).text


def test_a_row_with_no_interior_reads_nothing_ahead_of_it(backend, rng):
    text = """op f(a: f64[17, 17], b: f64[N, 17]) -> (y: f64[17]) {
        y[i] = max(n: sum(j in max(i - 1, 0)..min(i + 2, 17): a[i, j] - b[n, j]))
    }"""
    a, b = draw(rng, 17, 17, dtype=float), draw(rng, 16, 17, dtype=float)
    band = abs(np.subtract.outer(range(17), range(17))) <= 1
    check_formula(rng, text, [a, b], ((a[:, None] - b) * band[:, None]).sum(2).max(1))


# ---- Chains ----

LARGE = (75, 131)


@pytest.fixture
def small_caches():
    ow.configure(cache_sizes="4K,16K,64K")


def chain_text(*borders):
    names = ["x", *(f"t{i}" for i in range(len(borders) - 1)), "y"]
    return image("".join(filter_text(b, 1, *names[i : i + 2]) for i, b in enumerate(borders)))


CHAINS = [
    ("clamp", "zeros", "abs"),
    ("remainder", "positive_remainder", "remainder"),
    ("zeros", "reflect_by_where"),
]


@pytest.mark.parametrize("borders", [*CHAINS, ("clamp", "remainder", "clamp")], ids="-".join)
def test_chains(backend, small_caches, rng, borders):
    expected = x = draw(rng, *LARGE)
    for border in borders:
        expected = filtered(expected, 1, BORDERS[border][1])
    for _ in backends.each_thread_count():
        check_formula(rng, chain_text(*borders), [x], expected)


@pytest.mark.parametrize("borders", CHAINS, ids="-".join)
def test_a_chain_keeps_its_images_out_of_memory(borders):
    assert is_plain(chain_text(*borders), untouched(2000, 3000))


def test_a_pyramid_of_a_batch(backend, small_caches, rng):
    text = """op f(x: f32[B, H, W]) -> (y: f32[B, H / 2, W / 2]) {
        t[b, i, j in 0..W / 2] = sum(d in 0..5: x[b, i, clamp(2 * j + d - 2, 0, W - 1)])
        y[b, i, j] = sum(d in 0..5: t[b, clamp(2 * i + d - 2, 0, H - 1), j])
    }"""
    x = draw(rng, 2, 101, 201)
    expected = [windows(plane, 2, "edge")[:-1:2, :-1:2].sum((2, 3)) for plane in x]
    check_formula(rng, text, [x], np.float32(expected))
    ow.configure(device="cpu")
    assert not summarise(operator(text), x).temporaries


def test_a_chain_that_overwrites_its_input(backend, small_caches, rng):
    values = draw(rng, *LARGE)
    x = holding(rng, values)
    operator(chain_text("clamp", "clamp"))(x.array, out=x.array)
    x.assert_holds(filtered(filtered(values, 1, "edge"), 1, "edge"))


# ---- Convolutions ----

CONVOLUTION = """op f(x: f32[N, C, H, W], w: f32[K, C, R, R]) -> (y: f32[N, K, H, W]) {{
    y[n, k, i, j] = sum(c, r, s: w[k, c, r, s] * {})
}}"""


def convolution_text(border):
    return CONVOLUTION.format(
        BORDERS[border][0]("x", "i + r - R / 2", "j + s - R / 2").replace("x[", "x[n, c, ")
    )


def convolved(x, w, mode):
    taps = windows(np.moveaxis(x, (2, 3), (0, 1)), w.shape[2] // 2, mode)
    return np.einsum("ijncrs,kcrs->nkij", taps, w, optimize=True)


@pytest.mark.parametrize("border", ["zeros", "clamp", "remainder"])
def test_convolutions(backend, rng, border):
    for shape, filters, taps in [((2, 3, 9, 21), 8, 3), ((1, 5, 6, 7), 20, 5)]:
        x, w = draw(rng, *shape), draw(rng, filters, shape[1], taps, taps)
        check_formula(rng, convolution_text(border), [x, w], convolved(x, w, BORDERS[border][1]))


def test_a_convolution_pads_its_image_once():
    f = operator(convolution_text("zeros"))
    summary = summarise(f, untouched(8, 8, 56, 56), untouched(64, 8, 3, 3))
    assert summary.temporaries["padded"] == 8 * 8 * 58 * 58 * 4
    assert "factor" not in summary.temporaries


UNDER_A_CONDITION = """op f(x: f32[N, C, H, W], w: f32[K, C, 3, 3]) -> (y: f32[N, K, H, W]) {
    y[n, k, i, j] = sum(c, r, s: where(i + r >= 1 and i + r <= H and j + s >= 1 and j + s <= W,
                                       x[n, c, i + r - 1, j + s - 1] * w[k, c, r, s], 0))
}"""


def test_a_condition_around_the_term_hides_an_infinite_weight(backend, rng):
    x, w = draw(rng, 2, 3, 9, 21) + 1, draw(rng, 8, 3, 3, 3)
    expected = convolved(x, w, "constant")
    check_formula(rng, UNDER_A_CONDITION, [x, w], expected)
    expected[:, 5] -= w[5, 1, 0, 0] * np.pad(x[:, 1, :-1, :-1], [(0, 0), (1, 0), (1, 0)])
    w[5, 1, 0, 0] = expected[:, 5, 1:, 1:] = np.inf
    check_formula(rng, UNDER_A_CONDITION, [x, w], expected)


def test_a_large_convolution_takes_winograds_form(rng):
    ow.configure(device="cpu")
    x, w = draw(rng, 3, 32, 41, 50) - 4, draw(rng, 48, 32, 3, 3) - 4
    f = operator(convolution_text("zeros"))
    assert "transformed sums" in summarise(f, x, w).text
    for spoilt in [np.zeros(1), x, w]:
        spoilt.flat[-1] = np.inf
        with np.errstate(invalid="ignore"):
            taps = windows(np.moveaxis(x, (2, 3), (0, 1)), 1, "constant")
            expected = np.einsum("ijncrs,kcrs->nkij", taps, w)
        np.testing.assert_allclose(f(x, w), expected, atol=0.02)
        spoilt.flat[-1] = 0


@pytest.mark.parametrize("reduction", ["max", "min", "sum"])
def test_a_large_window_is_reduced_row_by_row(backend, rng, reduction):
    tap = "x[clamp(i + r, 0, H - 1), clamp(j + s, 0, W - 1)]"
    text = image(f"y[i, j] = {reduction}(r in -2..3, s in -2..3: {tap})")
    for shape in [(3, 3), (12, 13), (70, 300)]:
        x = draw(rng, *shape) * np.float32(rng.choice([-1, 1]))
        x[-1, 1] = np.nan
        expected = getattr(windows(x, 2, "edge"), reduction)((-2, -1))
        np.testing.assert_array_equal(operator(text)(x), expected)
    ow.configure(device="cpu", fuse=True)
    assert "padded, rows, y" in ow.explain(operator(text), untouched(4096, 4096))


@pytest.mark.parametrize("corner", [1, np.inf])
def test_a_condition_around_a_convolutions_whole_term(backend, rng, corner):
    op = ow.compile("""op f(x: f32[C, H, W], w: f32[O, C, 3, 3]) -> (y: f32[O, H, W]) {
        y[o, i, j] = sum(c, r, s: where(i + r > 0 and i + r <= H and j + s > 0 and j + s <= W,
                                        w[o, c, r, s] * x[c, i + r - 1, j + s - 1], 0)) }""").f
    x, w = (np.float32(rng.integers(1, 4, shape)) for shape in [(4, 9, 10), (16, 4, 3, 3)])
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)
    )
    expected = np.einsum("ocrs,cijrs->oij", w, windows)
    w[0, 0, 0, 0] *= corner
    expected[0, 1:, 1:] *= corner  # the first row and column do not reach that tap
    np.testing.assert_array_equal(op(x, w), expected)
    if backend.device == "cpu":
        assert "sums in registers" in ow.explain(op, x, w)


def test_groups_beside_a_size_parameter(backend):
    op = ow.compile("""op f(x: f32[N, C], r: f32[N, G], k: size) -> (y: f32[C]) {
        y[c] = sum(n: x[n, c] * r[n, c // k]) }""").f
    assert op(np.ones((2, 4), np.float32), [[1, 2], [3, 4]], 2).tolist() == [4, 4, 6, 6]
