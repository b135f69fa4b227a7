"""`while`, `break`, `continue` and stepped ranges, against plain Python."""

import signal
import time

import numpy as np
import pytest

import child
import opweld as ow
from backends import each_thread_count
from checks import check_formula, operator

VECTOR = "op f(x: i32[N]) -> (y: i32[N]) { %s }"
MATRIX = "op f(x: i32[N, M]) -> (y: i32[N, M]) { %s }"

MANDELBROT = """op f(re: f32[W], im: f32[H], limit: size) -> (n: i32[H, W]) {
    for y in 0..H, x in 0..W {
        a = f32(0)
        b = f32(0)
        while n[y, x] < limit and a * a + b * b <= 4 {
            next = a * a - b * b + re[x]
            b = 2 * a * b + im[y]
            a = next
            n[y, x] += 1
        }
    }
}"""

JACOBI = """op f(a: f32[N, N], b: f32[N]) -> (x: f32[N], steps: i32) {
    change = f32(1)
    while change > 1e-4 {
        next[i] = x[i] + (b[i] - sum(j: a[i, j] * x[j])) / a[i, i]
        change = max(i: abs(next[i] - x[i]))
        x[i] = next[i]
        steps += 1
    }
}"""


def run_in_python(program, x):
    """What some lines of Python leave in `y`, which starts as zeros."""
    names = dict(zip("NM", x.shape, strict=False), x=x, y=np.zeros_like(x), np=np)
    exec(program, names)
    return names["y"]


# Each is an operator's body, and the same in Python. The elements are from 1 to 40.
ON_VECTORS = {
    "collatz": (
        """for i in 0..N {
            v = i64(x[i])
            while v != 1 { v = where(v % 2 == 0, v / 2, 3 * v + 1); y[i] += 1 }
        }""",
        """for i, v in enumerate(x.tolist()):
        while v != 1: v = 3 * v + 1 if v % 2 else v // 2; y[i] += 1""",
    ),
    "binary_search": (
        """t[i in 0..N] = i32(i * 40 / N)
        for i in 0..N {
            low = 0; high = N
            while low < high {
                middle = (low + high) / 2
                if t[middle] < x[i] { low = middle + 1 } else { high = middle }
            }
            y[i] = i32(low)
        }""",
        "y[:] = np.searchsorted(np.arange(N) * 40 // max(N, 1), x)",
    ),
    "break_and_continue_in_while": (
        """for i in 0..N {
            k = i32(0)
            while true {
                k += 1
                if k % 3 == 0 { continue }
                if k * k > x[i] { break; y[i] = -1 }
                y[i] += k
            }
        }""",
        "y[:] = [sum(k for k in range(1, 9) if k % 3 and k * k <= v) for v in x]",
    ),
    "nested_loops_break_alone": (
        """for i in 0..N, a in 0..6 {
            if a == x[i] { break }
            for b in 0..8 { if a * b > x[i] { break } y[i] += 1 }
        }""",
        "y[:] = [sum(a * b <= v for a in range(min(v, 6)) for b in range(8)) for v in x]",
    ),
    "while_in_while_under_if": (
        """for i in 0..N { if x[i] > 9 {
            v = x[i]
            while v > 9 { digits = i32(0); while v > 0 { digits += v % 10; v /= 10 } v = digits }
            y[i] = v
        } }""",
        "y = np.where(x > 9, 1 + (x - 1) % 9, 0)",
    ),
    "one_loop_with_break": (
        "for i in 0..N { if x[i] > 38 { break } y[i] = x[i] }",
        "y = x * (np.maximum.accumulate(x) <= 38)",
    ),
    "continue_alone": (
        "for i in 0..N { if x[i] % 2 == 0 { continue } y[i] = x[i] }",
        "y = x * (x % 2)",
    ),
    "break_that_sizes_leave_out": (
        "for i in 0..N { if N > 1000 { break } y[i] = x[i] }",
        "y = x",
    ),
    "break_in_a_triangle": (
        "for i in 0..N, j in i + 1..N { if x[j] > x[i] { y[i] = j; break } }",
        "y[:] = [next((j for j in range(i + 1, N) if x[j] > x[i]), 0) for i in range(N)]",
    ),
    "insertion_sort": (
        """y[i] = x[i]
        for i in 0..N {
            v = y[i]; j = i
            while j > 0 and y[j - 1] > v { y[j] = y[j - 1]; j -= 1 }
            y[j] = v
        }""",
        "y = np.sort(x)",
    ),
    "whole_tensors": (
        "y[i] = x[i]; while max(i: y[i]) > 3 { y[i] = y[i] / 2 + 1 }",
        "y = x\nwhile y.max(initial=0) > 3: y = y // 2 + 1",
    ),
    "ends_are_read_once": (
        "n = N; for i in 0..n { n += 1; y[i] = i32(n) }",
        "y = N + 1 + np.arange(N)",
    ),
    "never_entered": ("y[i] = x[i]; while N < 0 { y[i] = 0 }", "y = x"),
    "in_a_callee_in_a_formula": (
        """y[i] = gcd(x[i], 24) }
        op gcd(a: i32, b: i32) -> (p: i32) {
            p = a; q = b
            while q != 0 { r = p % q; p = q; q = r }""",
        "y = np.gcd(x, 24)",
    ),
    "keywords_as_names": (
        """while = 2; while += 1; break[i] = x[i]; continue = i32(1); step = 2
        for i in 0..N step step { y[i] = break[i] * i32(while) + continue }""",
        "y[::2] = x[::2] * 3 + 1",
    ),
    "backwards": (
        "s = i32(0); for i in N - 1..-1 step -1 { s += x[i]; y[i] = s }",
        "y[:] = np.cumsum(x[::-1])[::-1]",
    ),
    "stepped_formulas": (
        "y[i in 0..N step 3] = x[i]; t[i in N - 1..-1 step -2] = x[i]; y[i] -= t[i]",
        "y[::3] = x[::3]; y[::-2] -= x[::-2]",
    ),
    "blocks": (
        "for b in 0..N step 8, i in b..min(b + 8, N) { y[i] = x[b] }",
        "y = np.repeat(x[::8], 8)[:N]",
    ),
    "stepped_triangles": (
        "y[i] = i32(sum(j in i..N step 3: x[j]) - sum(j in i..-1 step -2: x[j]))",
        "y[:] = [x[i::3].sum() - x[i::-2].sum() for i in range(N)]",
    ),
    "step_from_an_index": (
        "for i in 0..N, j in i..N step i + 1 { y[j] += x[i] }",
        "for i in range(N): y[i :: i + 1] += x[i]",
    ),
}

ON_MATRICES = {
    "first_match": (
        "for i in 0..N, j in 0..M { if x[i, j] > 39 { y[i, 0] = j + 1; break } }",
        "y[:, :1] = [[next((j + 1 for j in range(M) if row[j] > 39), 0)] for row in x]",
    ),
    "first_match_by_while": (
        """for i in 0..N {
            j = 0
            while j < M and x[i, j] < 39 { j += 1 }
            if j < M { y[i, j] = 1 }
        }""",
        "y[:] = (x >= 39) & (np.cumsum(x >= 39, 1) == 1)",
    ),
    "down_the_columns": (
        "for j in 0..M, i in 0..N { if x[i, j] > 30 { break } y[i, j] = x[i, j] }",
        "y = x * (np.maximum.accumulate(x) <= 30)",
    ),
    "rows_until_small": (
        """y[i, j] = x[i, j]
        for i in 0..N { while sum(j: y[i, j]) > 3 * M { y[i, j] -= y[i, j] / 2 } }""",
        "y = x.copy()\nfor row in y:\n  while row.sum() > 3 * M: row -= row // 2",
    ),
    "rows_inside_a_while": (
        """y[i, j] = x[i, j]
        while max(i, j: y[i, j]) > 7 {
            for i in 0..N, j in 0..M { while y[i, j] % 2 == 0 { y[i, j] /= 2 } }
            y[i, j] += i32(y[i, j] > 7)
        }""",
        """y = x.copy()
while y.max(initial=0) > 7:
    y //= y & -y
    y += y > 7""",
    ),
}


@pytest.mark.parametrize("name", ON_VECTORS)
def test_on_vectors(backend, rng, name):
    body, python = ON_VECTORS[name]
    for length in (0, 1, 17, 150) if not backend.is_compiled else (1, 150):
        x = rng.integers(1, 41, length, dtype=np.int32)
        check_formula(rng, VECTOR % body, [x], run_in_python(python, x).astype(np.int32))


@pytest.mark.parametrize("name", ON_MATRICES)
def test_on_matrices(backend, rng, name):
    body, python = ON_MATRICES[name]
    x = rng.integers(1, 41, (37, 83), dtype=np.int32)
    check_formula(rng, MATRIX % body, [x], run_in_python(python, x))


@pytest.mark.parametrize("settings", [{"fuse": False}, {"launch_cost": 0}], ids=str)
@pytest.mark.parametrize("name", ["rows_until_small", "rows_inside_a_while"])
def test_unfused_and_as_loops_of_the_plan(backend, rng, name, settings):
    ow.configure(**settings)
    test_on_matrices(backend, rng, name)


@pytest.mark.essential
def test_a_search_goes_on_past_many_quiet_vectors(backend, rng):
    x = 39 * np.eye(300, dtype=np.int32)
    check_formula(rng, MATRIX % ON_MATRICES["first_match_by_while"][0], [x], x // 39)


def escape_counts(re, im, limit):
    a, b = np.zeros((2, len(im), len(re)), np.float32)
    counts = np.zeros(a.shape, np.int32)
    for _ in range(limit):
        on = a * a + b * b <= 4
        a, b = np.where(on, a * a - b * b + re, a), np.where(on, 2 * a * b + im[:, None], b)
        counts += on
    return counts


@pytest.mark.essential
def test_mandelbrot(backend, rng):
    im = np.linspace(-1, 1, 9, dtype=np.float32)
    for _ in each_thread_count():
        for width in (15, 64, 83):
            re = np.linspace(-2, 1, width, dtype=np.float32)
            check_formula(rng, MANDELBROT, [re, im, 30], escape_counts(re, im, 30))


def test_each_lane_takes_a_point_and_several_vectors_are_in_flight():
    ow.configure(isa="sse2")
    side = np.zeros(512, np.float32)
    summary = ow.explain(operator(MANDELBROT), side, side, 100)
    assert summary.count("kernel") == 1 and "temporary" not in summary
    assert "a row in each lane" in summary and "vectors of 8" in summary


@pytest.mark.essential
def test_an_iteration_on_whole_tensors_launches_its_kernels(backend, rng):
    count = 700
    a = rng.random((count, count), np.float32) + count * np.eye(count, dtype=np.float32)
    b = rng.random(count, np.float32) * count
    x, steps = operator(JACOBI)(a, b)
    assert 5 < steps < 20
    np.testing.assert_allclose(x, np.linalg.solve(a, b), atol=1e-4)
    assert not backend.is_compiled or "break unless" in ow.explain(
        operator(JACOBI), a, b, emit="plan"
    )


@pytest.mark.essential
@pytest.mark.parametrize(
    "body",
    [
        "for i in 0..N { j = i; while x[j] != 0 { j += 1 } y[i] = i32(j) }",
        "for i in 0..N { v = x[x[i] + N] - 1; while v == 0 { y[i] += 1 } }",
    ],
)
def test_a_bad_subscript_ends_the_loop(backend, body):
    with pytest.raises(ow.SubscriptError, match="outside dimension 0 of x"):
        operator(VECTOR % body)(np.ones(70, np.int32))


@pytest.mark.parametrize(
    "body, message",
    [
        ("y[i] = 0; break", "'break' must stand in a 'for' or a 'while'"),
        ("y[i] = 0; if N > 0 { continue }", "'continue' must stand in"),
        ("while x[0] { y[0] = 1 }", "a condition must be bool"),
        ("do { y[0] = 1 } while true", "write 'while true"),
        ("for i in 0..N by 2 { y[i] = 1 }", "a step is written as in i in 0..N step 2"),
        ("for i in 0..N step N - N { y[i] = 1 }", "the step of a range cannot be 0"),
        ("for i in 0..N step x[0] - 1 { y[i] = 1 }", "the step of a range cannot be 0"),
        ("for i in 0..N step -1 { y[i] = 1 }", "to run backwards, start at the top"),
        ("for i in N..0 step -1 { y[i] = 1 }", "the subscript 3 is outside"),
    ],
)
def test_mistakes(evaluator, body, message):
    with pytest.raises(ow.Error, match=message):
        operator(VECTOR % body)(np.ones(3, np.int32))


@pytest.mark.parametrize("word", ["while", "break", "continue", "repeat", "assert"])
def test_a_keyword_may_name_an_operator(evaluator, word):
    text = VECTOR % f"y[i] = x[i]; {word}(y)" + f"op {word}(y: mut i32[N]) {{ y[i] += 1 }}"
    assert ow.compile(text).f(np.int32([1, 2])).tolist() == [2, 3]


def test_steps_from_data_over_all_of_i64(backend):
    f = operator("""op f(a: i64, b: i64, s: i64) -> (y: i64[2]) {
        for k in a..b step s { y[0] += 1; y[1] = k } }""")
    low, high = -(2**63), 2**63 - 1
    for ends in [(5, 0, low), (low, high, 2**62), (high, low, -(2**62)), (low, high, high)]:
        values = list(range(*ends))
        assert f(*ends).tolist() == [len(values), values[-1]]
    assert f(high, low, 3).tolist() == f(4, 4, -2).tolist() == [0, 0]


ENDLESS = {
    "evaluator": ("eval", "for i in 0..N { while x[i] > 0 { y[i] += 1 } }"),
    "last_row_alone": ("cpu", "for i in 0..N { while x[i] > 0 { y[i] += 1 } }"),
    "loop_of_the_plan": ("cpu", "while max(i: x[i]) > 0 { y[i] += 1 }"),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_stops_a_loop_that_never_ends(name):
    device, body = ENDLESS[name]
    process = child.start(
        f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ow.set_num_threads(3)
        f = ow.compile({VECTOR % body!r}).f
        x, y = np.zeros((2, 1 << {8 if device == "eval" else 20}), np.int32)
        f(x, out=y)
        x[-1] = 1
        try:
            print("ready", flush=True)
            f(x, out=y)
        except KeyboardInterrupt:
            print(f(x * 0).any())
        """,
        OPWELD_DEVICE=device,
    )
    assert process.stdout.readline() == "ready\n"
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert child.finish(process) == "False"


@pytest.mark.full
def test_a_long_body_is_planned_within_the_memory_limit():
    """The estimate of its work is a sum with a term for each statement."""
    body = "".join(f"y[i, j] = y[i, j] * x[i, j] + {k}\n" for k in range(900))
    f = operator(MATRIX % f"for i in 0..N, j in 0..x[i, 0] {{ {body} }}")
    assert "kernel_" in ow.explain(f, np.ones((512, 512), np.int32), emit="c")
