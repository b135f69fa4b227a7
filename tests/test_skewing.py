"""Wavefronts, tiles in time and reordered nests give the bits of written order."""

import itertools
import re

import numpy as np
import pytest

import nests
import opweld as ow
from backends import each_thread_count
from checks import check_formula, operator
from guarded import Layout, blank, holding
from oracle import assert_same
from test_standalone import Program

F = np.float32
GRID = "op f(x: f32[N, M], steps: size) -> (u: f32[N, M]) {{ u[i, j] = x[i, j]; {} }}"
TEXTS = "op f(a: u8[N], b: u8[M]) -> (y: i32) {{ {} }}"
MEAN = "0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])"
INSIDE = "i in 1..N - 1, j in 1..M - 1"
CELLS = "i in 1..N + 1, j in 1..M + 1"


def inside(shape):
    return itertools.product(*(range(1, extent - 1) for extent in shape))


def seidel(x, steps):
    u = x.copy()
    for _, (i, j) in itertools.product(range(steps), inside(u.shape)):
        u[i, j] = F(0.25) * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u


def seidel_of_nine(x, steps):
    u = x.copy()
    for _, (i, j) in itertools.product(range(steps), inside(u.shape)):
        u[i, j] = (u[i - 1, j + 1] + u[i, j - 1] + u[i, j] + u[i + 1, j - 1]) / F(4)
    return u


def summed_areas(x, _):
    return x.cumsum(1, dtype=F).cumsum(0, dtype=F)


def by_columns(x, _):
    u = x.copy()
    for i in range(1, len(u)):
        u[i, 1:] = u[i - 1, 1:] * F(0.5) + u[i - 1, :-1] * F(0.25)
    return u


def seams(x, _):
    u = x.copy()
    for i in range(1, len(u)):
        u[i, 1:-1] += np.minimum(u[i - 1, :-2], u[i - 1, 2:])
    return u


def dithered(x, _):
    u = np.pad(x, 1)
    for i, j in inside(u.shape):
        error = u[i, j] - np.round(u[i, j])
        u[i, j] -= error
        u[i, j + 1] += error * F(0.5)
        u[i + 1, j - 1] += error * F(0.25)
    return u[1:-1, 1:-1]


def jacobi(x, steps):
    u = x.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = F(0.25) * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def periodic(u, steps):
    for _ in range(steps):
        u = F(0.5) * (np.roll(u, 1, 0) + np.roll(u, (-1, -1), (0, 1)))
    return u


def staggered(x, steps):
    u, e = x.copy(), x * F(2)
    for t in range(steps):
        e[0] = t
        e[1:] -= F(0.5) * (u[1:] - u[:-1])
        u[:-1] -= F(0.25) * (e[1:] - e[:-1])
    return u


WAVEFRONT, IN_TIME = "schedule: wavefront", "schedule: tiled in time"
GRIDS = {
    "seidel": (f"for t in 0..steps, {INSIDE} {{ u[i, j] = {MEAN} }}", seidel, WAVEFRONT),
    "nine": (
        f"""for t in 0..steps, {INSIDE} {{
            u[i, j] = (u[i - 1, j + 1] + u[i, j - 1] + u[i, j] + u[i + 1, j - 1]) / 4 }}""",
        seidel_of_nine,
        "skews j by 2 * i",
    ),
    "areas": (
        """for i in 0..N { total = f32(0)
            for j in 0..M { total += x[i, j]; u[i, j] = where(i > 0, u[i - 1, j], 0) + total } }""",
        summed_areas,
        WAVEFRONT,
    ),
    "dither": (
        """for i in 0..N, j in 0..M {
            error = u[i, j] - round(u[i, j])
            u[i, j] -= error
            if j + 1 < M { u[i, j + 1] += error * 0.5 }
            if i + 1 < N and j > 0 { u[i + 1, j - 1] += error * 0.25 } }""",
        dithered,
        WAVEFRONT,
    ),
    "columns": (
        "for j in 1..M, i in 1..N { u[i, j] = u[i - 1, j] * 0.5 + u[i - 1, j - 1] * 0.25 }",
        by_columns,
        "along u[1]",
    ),
    "seams": (
        "for i in 1..N, j in 1..M - 1 { u[i, j] += min(u[i - 1, j - 1], u[i - 1, j + 1]) }",
        seams,
        "along u[1]",
    ),
    "jacobi": (f"for t in 0..steps {{ u[{INSIDE}] = {MEAN} }}", jacobi, "two buffers take turns"),
    "second": (
        f"""v[i, j] = x[i, j]
        for t in 0..steps {{ for {INSIDE} {{ v[i, j] = {MEAN} }} u[i, j] = v[i, j] }}""",
        jacobi,
        "two buffers take turns",
    ),
    "periodic": (
        "for t in 0..steps { u[i, j] = 0.5 * (u[(i - 1) % N, j] + u[(i + 1) % N, (j + 1) % M]) }",
        periodic,
        IN_TIME,
    ),
    "staggered": (
        """e[i, j] = x[i, j] * 2
        for t in 0..steps {
            e[0, j] = t
            e[i in 1..N, j] -= 0.5 * (u[i, j] - u[i - 1, j])
            u[i in 0..N - 1, j] -= 0.25 * (e[i + 1, j] - e[i, j]) }""",
        staggered,
        IN_TIME,
    ),
}


def table(a, b, first, cell):
    d = [[first(i, j) for j in range(len(b) + 1)] for i in range(len(a) + 1)]
    for i, j in itertools.product(range(len(a)), range(len(b))):
        d[i + 1][j + 1] = cell(d[i][j + 1], d[i + 1][j], d[i][j], int(a[i] == b[j]))
    return np.int32(d)


def edit_distance(a, b):
    return table(
        a, b, int.__add__, lambda up, left, both, same: min(up + 1, left + 1, both + 1 - same)
    )[-1, -1]


def common_length(a, b):
    return table(a, b, lambda *_: 0, lambda up, left, both, same: max(up, left, both + same))[
        -1, -1
    ]


def best_local(a, b):
    return table(
        a,
        b,
        lambda *_: 0,
        lambda up, left, both, same: max(0, up - 1, left - 1, both + 3 * same - 1),
    ).max()


TABLES = {
    "edits": (
        f"""d[i in 0..N + 1, j in 0..M + 1] = i32(i + j)
        for {CELLS} {{
            d[i, j] = min(min(d[i - 1, j], d[i, j - 1]) + 1,
                          d[i - 1, j - 1] + i32(a[i - 1] != b[j - 1]))
        }}
        y = d[N, M]""",
        edit_distance,
    ),
    "common": (
        f"""d[i in 0..N + 1, j in 0..M + 1] = i32(0)
        for {CELLS} {{
            if a[i - 1] == b[j - 1] {{ d[i, j] = d[i - 1, j - 1] + 1 }}
            else {{ d[i, j] = max(d[i - 1, j], d[i, j - 1]) }}
        }}
        y = d[N, M]""",
        common_length,
    ),
    "local": (
        f"""h[i in 0..N + 1, j in 0..M + 1] = i32(0)
        for {CELLS} {{
            match = h[i - 1, j - 1] + where(a[i - 1] == b[j - 1], 2, -1)
            h[i, j] = max(max(0, match), max(h[i - 1, j], h[i, j - 1]) - 1)
            y = max(y, h[i, j])
        }}""",
        best_local,
    ),
}
PATHS = """op f(w: i32[N, N]) -> (d: i32[N, N]) {{
    d[i, j] = w[i, j]
    for k in 0..N, i in {0}..N, j in {0}..N {{ {1} }} }}"""


def noise(rng, *shape):
    return rng.uniform(1, 9, shape).astype(F)


def letters(rng, count):
    return rng.integers(4, size=count, dtype=np.uint8)


def check_with_evaluator(rng, text, arguments, backend):
    ow.configure(device="eval")
    expected = operator(text)(*arguments)
    backend.activate()
    for _ in each_thread_count():
        check_formula(rng, text, arguments, expected)


@pytest.mark.parametrize("name", GRIDS)
def test_a_grid_gets_its_schedule(name):
    body, _, phrase = GRIDS[name]
    summary = ow.explain(operator(GRID.format(body)), np.empty((1024, 1024), F), 10)
    assert phrase in summary
    assert "one element at a time" not in summary


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_a_wavefront_that_stays_out_of_memory(name, rng):
    summary = ow.explain(operator(TEXTS.format(TABLES[name][0])), *[letters(rng, 3000)] * 2)
    assert WAVEFRONT in summary
    assert "stores only the edges of" in summary
    assert "one element at a time" not in summary


@pytest.mark.parametrize("name", GRIDS)
def test_grids(backend, rng, name):
    body, reference, _ = GRIDS[name]
    is_in_time = reference in (jacobi, periodic, staggered)
    shapes = [(2, 2), (301, 150), (517, 131)] if is_in_time else [(3, 2), (14, 26), (65, 127)]
    for shape, steps, _ in zip(shapes, (1, 4, 7), each_thread_count(), strict=True):
        x = noise(rng, *shape)
        check_formula(rng, GRID.format(body), [x, steps], reference(x, steps))


@pytest.mark.parametrize("name", TABLES)
def test_tables(backend, rng, name):
    body, reference = TABLES[name]
    for shape in [(0, 5), (1, 1), (63, 126), (64, 127), (127, 24)]:
        a, b = (letters(rng, count) for count in shape)
        check_formula(rng, TEXTS.format(body), [a, b], reference(a, b))


@pytest.mark.essential
@pytest.mark.backends(1, full=4, best=True)
def test_large_nests_are_shared_among_threads(backend, rng):
    arguments = [letters(rng, 300), letters(rng, 2500)]
    check_with_evaluator(rng, TEXTS.format(TABLES["edits"][0]), arguments, backend)
    for name, shape, steps in [("seidel", (330, 200), 5), ("jacobi", (400, 130), 41)]:
        check_with_evaluator(rng, GRID.format(GRIDS[name][0]), [noise(rng, *shape), steps], backend)


@pytest.mark.parametrize("name", ["seidel", "jacobi"])
@pytest.mark.parametrize("layout", [Layout(order=(1, 0)), Layout(steps=(-1, 2), padding=12)])
def test_strided_and_overlapping_operands(backend, rng, name, layout):
    body, reference, _ = GRIDS[name]
    x = noise(rng, *((290, 140) if name == "jacobi" else (70, 80)))
    expected = reference(x, 4)
    source, result = holding(rng, x, layout), blank(rng, x.shape, x.dtype, layout)
    for out in (result, source):
        operator(GRID.format(body))(source.array, 4, out=out.array)
        out.assert_holds(expected)


def test_a_subscript_from_data_is_checked_in_a_wavefront(backend, rng):
    score = operator("""op f(a: i32[N], b: i32[M], s: i32[4, 4]) -> (d: i32[N + 1, M + 1]) {
        for i in 0..N, j in 0..M { d[i + 1, j + 1] = max(d[i, j + 1], d[i + 1, j]) + s[a[i], b[j]] }
    }""")
    s = np.ones((4, 4), np.int32)
    for side, position in [(0, 69), (1, 0), (1, 199)]:
        texts = [np.int32(letters(rng, count)) for count in (70, 200)]
        assert score(*texts, s)[-1, -1] == 269
        texts[side][position] = 4
        with pytest.raises(ow.SubscriptError, match=f"4 is outside dimension {side} of s"):
            score(*texts, s)


@pytest.mark.parametrize(
    ("start", "statement", "step"),
    [
        ("0", "d[i, j] = min(d[i, j], d[i, k] + d[k, j])", lambda own, a, b: min(own, a + b)),
        (
            "0",
            "by = d[i, k] + d[k, j]; if by < d[i, j] { d[i, j] = by + d[k, k] % 2 }",
            lambda own, a, b, corner: a + b + corner % 2 if a + b < own else own,
        ),
        (
            "k + 1",
            "d[i, j] = (d[i, j] - d[i, k] * d[k, j]) % 97",
            lambda own, a, b: (own - a * b) % 97,
        ),
    ],
    ids=["paths", "if", "elimination"],
)
def test_a_pivot_may_change_in_its_own_iteration(backend, rng, start, statement, step):
    text = PATHS.format(start, statement)
    assert "one element at a time" not in ow.explain(operator(text), np.empty((256, 256), np.int32))
    for side in (1, 2, 7):
        w = rng.integers(-1, 9, (side, side), np.int32)
        d = w.tolist()
        for k, i, j in np.ndindex(side, side, side):
            if start == "0" or min(i, j) > k:
                d[i][j] = step(*[d[i][j], d[i][k], d[k][j], d[k][k]][: step.__code__.co_argcount])
        check_formula(rng, text, [w], np.int32(d))


@pytest.mark.parametrize(
    ("nest", "is_map"),
    [
        (f"{INSIDE} {{ if (i + j) % 2 == c {{ u[i, j] = {MEAN} }} }}", True),
        (
            f"{INSIDE} {{ if (i + j + c) % 2 == 0 {{ m = {MEAN}; u[i, j] += m - u[i, j] / 2 }} }}",
            True,
        ),
        (f"i in 1..N - 1, j in 1 + (i + c) % 2..M - 1 step 2 {{ u[i, j] = {MEAN} }}", True),
        (f"{INSIDE} {{ if (i + 2 * j) % 4 == c {{ u[i, j] = {MEAN} }} }}", True),
        (f"{INSIDE} {{ if j % 2 == c {{ u[i, j] = {MEAN} }} }}", False),
        (f"{INSIDE} {{ if (i + j) % 2 == c {{ u[i, j] += u[i - 1, j + 1] }} }}", False),
        (
            f"{INSIDE} {{ if (i + j) % 2 == c {{ u[i, j] = {MEAN} }} else {{ u[i, j] /= 2 }} }}",
            False,
        ),
        ("i in 1..N, j in 1 + (i + c) % 2..M step 2 { u[i, j] += u[i - 1, j - 1] }", False),
    ],
    ids=["if", "named", "step", "four", "columns", "diagonal", "else", "diagonal steps"],
)
def test_points_of_one_colour_are_independent(backend, rng, nest, is_map):
    text = GRID.format(f"for t in 0..steps, c in 0..2, {nest}")
    x = noise(rng, 37, 90)
    check_with_evaluator(rng, text, [x, 2], backend)
    ow.configure(device="cpu", fuse=True)
    groups = ow.explain(operator(text), x, 2, emit="groups")
    assert not is_map or re.search(r"sweep\(k\d+ in [^{]*- 2, k\d+ in ", groups), groups


def test_a_nest_that_would_change_keeps_its_order(backend, rng):
    x = noise(rng, 30, 40)
    u = x.copy()
    for j, i in inside(x.shape[::-1]):
        u[i, j] = F(0.5) * (u[i + 1, j - 1] + u[i - 1, j])
    body = "for j in 1..M - 1, i in 1..N - 1 { u[i, j] = 0.5 * (u[i + 1, j - 1] + u[i - 1, j]) }"
    check_formula(rng, GRID.format(body), [x, 0], u)


@pytest.mark.parametrize("draw", [nests.wavefront, nests.time_loop])
@pytest.mark.parametrize(
    "number", [0, *(pytest.param(number, marks=pytest.mark.full) for number in range(1, 25))]
)
@pytest.mark.backends(1, full=1)
def test_random_nests(backend, rng, draw, number):
    check_with_evaluator(rng, *draw(rng), backend)


@pytest.mark.parametrize("name", ["seidel", pytest.param("jacobi", marks=pytest.mark.full)])
def test_a_build_is_right_at_every_size(rng, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    body, reference, _ = GRIDS[name]
    (tmp_path / "f.ow").write_text(GRID.format(body))
    program = Program("f.ow", flags=["-O1", "-fopenmp", "-fsanitize=address"])
    for sizes in [(3, 3, 1), (4, 70, 2), (70, 5, 3), (130, 67, 4)]:
        x = noise(rng, *sizes[:2])
        assert_same(program.run(sizes, x)[0], reference(x, sizes[2]))
