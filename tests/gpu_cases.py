"""Calls that reach each part of the GPU schedule, held to NumPy. Each takes a random generator.

Those in SMALL are light enough for a simulator.
"""

from functools import partial

import numpy as np
import pytest

import opweld as ow
from checks import check_assign, check_formula, operator
from guarded import ROW_MAJOR, TRANSPOSED, Layout, blank, holding
from oracle import DTYPES
from samples import small_numbers
from summary import benchmark_text
from test_equal_count import check_count, draw_lookalikes
from test_fusion import COLUMN_SOFTMAX, SOFTMAX, STANDARDISE, softmax
from test_one_hot import check_one_hot
from test_reductions import FORMS, reference, text_of, values_for


def copies(types, shapes, source=ROW_MAJOR, target=ROW_MAJOR, source_shape=None):
    def run(rng):
        for shape in shapes:
            check_assign(rng, types.split(), shape, source, target, source_shape)

    return run


def reduces(reduction, name, form, *shapes):
    def run(rng):
        for shape in shapes:
            values = values_for(rng, reduction, name, shape)
            expected = reference(reduction, name, values, FORMS[form][2])
            check_formula(rng, text_of(reduction, name, form), [values], expected)

    return run


def is_close(text, expect, *shapes):
    def run(rng):
        for shape in shapes:
            x, y = rng.standard_normal(shape, np.float32), blank(rng, shape, DTYPES["f32"])
            operator(text)(holding(rng, x).array, out=y.array)
            np.testing.assert_allclose(
                y.array, expect(x), rtol=1e-5, atol=1e-6 * (y.array.min() < 0)
            )
            y.assert_holds(y.array)

    return run


def is_exact(result, statements, expect, *shapes):
    """`expect` gets x, and `id`, which has a number below M for each row."""
    text = f"op f(x: f32[N, M], id: i32[N]) -> (y: f32[{result}]) {{ {statements} }}"

    def run(rng):
        for shape in shapes:
            x, ids = small_numbers(rng, "f32", shape), rng.integers(shape[1], size=shape[0])
            check_formula(rng, text, [x, ids.astype(np.int32)], np.float32(expect(x, ids)))

    return run


def scattered(x, ids):
    y = np.zeros((x.shape[1],) * 2)
    np.add.at(y, ids, x)
    return y


def last_written(x, ids):
    y = np.zeros(x.shape[1])
    for place, value in zip(ids, x[:, 0], strict=True):
        y[place] = value
    return y


def fails(statements):
    text = f"op f(x: f32[N, N], id: i64[N]) -> (y: f32[N, N]) {{ {statements} }}"

    def run(rng):
        for bad in (-1, 20, 2**32, -(2**63)):
            ids = rng.integers(20, size=20)
            ids[rng.integers(20)] = bad
            with pytest.raises(ow.SubscriptError, match=f"subscript {bad} is outside"):
                operator(text)(np.ones((20, 20), np.float32), ids)

    return run


def counts(name, *shapes):
    def run(rng):
        for shape in shapes:
            check_count(rng, *draw_lookalikes(rng, (name, name), shape))

    return run


def smoothed_loss(rng):
    x, labels = rng.standard_normal((5, 1000), np.float32), rng.integers(1000, size=5, dtype="i4")
    target = np.where(labels[:, None] == np.arange(1000), 0.9, 0.0001)
    expected = -(target * np.log(softmax(x))).sum(1)
    np.testing.assert_allclose(operator(benchmark_text("smoothed_loss"))(x, labels), expected, 1e-5)


def one_hot(types, shape, depth, axis):
    return partial(check_one_hot, types=types.split(), shape=shape, depth=depth, axis=axis)


def standardised(x):
    return (x - x.mean(dtype=float)) / x.std(dtype=float)


SHIFT = "top[i] = max(j: x[i, j]); y[i, j] = x[i, j] - top[i]"
SCAN = "for i in 0..N, j in 0..M { y[i, j] = where(j > 0, y[i, j - 1], 0) + x[i, j] }"
# Each iteration reads what other threads wrote in the one before.
WAVE = """y[0, j] = x[0, j]
    for i in 1..N { for j in 0..M { y[i, j] = x[i, j] + y[i - 1, M - 1 - j] } }"""
RUNNING_TOP = """y[0, j] = x[0, j]
    for i in 1..N { top = max(j: y[i - 1, j]); for j in 0..M { y[i, j] = x[i, j] - top } }"""


def diagonals_in_place(rng):
    """The threads that have no row must not read what the others write."""
    text = """op f(x: mut f32[N, M]) {
        for i in 0..N, j in 1..M { x[i, j] += where(i > 0, x[i - 1, j - 1], 0) } }"""
    x = small_numbers(rng, "f32", (16, 16))
    expected = row_by_row(lambda row: np.pad(row[:-1], (1, 0)))(x, None)
    operator(text)(x)
    np.testing.assert_array_equal(x, expected)


def shifted(x, _):
    return x - x.max(1, keepdims=True)


def row_by_row(step):
    def expect(x, _):
        y = x.copy()
        for i in range(1, len(x)):
            y[i] += step(y[i - 1])
        return y

    return expect


PIXELS = Layout((0, 2, 3, 1))
SMALL = {
    "map_with_a_tail": copies("f32 f16", [(1,), (4096,), (4099,)]),
    "map_of_bytes": copies("u8 u8", [(15,), (5007,)]),
    "padded_rows": copies("f32 f32", [(9, 64), (9, 67)], Layout(padding=16)),
    "unaligned": copies("f64 i16", [(7, 99)], Layout(shift=1, padding=3), Layout(shift=3)),
    "negative_strides": copies(
        "i32 f32", [(7, 100)], Layout(steps=(-1, -2)), Layout(steps=(1, -1))
    ),
    "broadcast": copies("f32 f32", [(9, 64)], source_shape=(9, 1)),
    "paired": copies("i16 i16", [(37, 41)], TRANSPOSED, source_shape=(41, 37)),
    "transpose": copies("f32 f32", [(128, 64), (67, 97)], TRANSPOSED),
    "transpose_of_bytes": copies("u8 f16", [(80, 144), (33, 131)], TRANSPOSED),
    "permutation": copies("f64 f32", [(5, 16, 3, 16)], Layout((3, 2, 0, 1))),
    "to_planes": copies("u8 f32", [(2, 3, 16, 32), (2, 3, 11, 31)], PIXELS),
    "to_pixels": copies("f32 u8", [(2, 3, 16, 32)], ROW_MAJOR, PIXELS),
    "one_hot_last": one_hot("i64 f32", (37,), 100, -1),
    "one_hot_middle": one_hot("u8 f16", (3, 64), 19, 1),
    "row_sums": reduces("sum", "f32", "rows", (70, 5), (9, 100), (3, 3001)),
    "row_argmax": reduces("argmax", "f32", "rows", (9, 100), (2, 2052)),
    "column_sums": reduces("sum", "i8", "columns", (33, 65), (1500, 6)),
    "column_argmin": reduces("argmin", "f16", "columns", (300, 40)),
    "two_pass_sum": reduces("sum", "f32", "whole", (257, 259)),
    "two_pass_argmax": reduces("argmax", "i8", "whole", (257, 259)),
    "count": counts("i32", (1,), (40_003,)),
    "short_softmax": is_close(SOFTMAX, softmax, (70, 3), (21, 30)),
    "softmax": is_close(SOFTMAX, softmax, (9, 129), (3, 1000)),
    "long_softmax": is_close(SOFTMAX, softmax, (2, 4100), (1, 20_001)),
    "column_softmax": is_close(COLUMN_SOFTMAX, partial(softmax, axis=0), (50, 70)),
    "smoothed_loss": smoothed_loss,
    "row_read_backwards": is_exact(
        "N, M",
        "top[i] = max(j: x[i, j]); t[i, j] = x[i, j] / (top[i] + 10); y[i, j] = t[i, M - 1 - j]",
        lambda x, _: (x / (x.max(1, keepdims=True) + 10))[:, ::-1],
        (9, 300),
    ),
    "guarded_load": is_exact(
        "N, M",
        "y[i, j] = where(j > 0, x[i, j - 1], 0)",
        lambda x, _: np.pad(x, [(0, 0), (1, 0)])[:, :-1],
        (9, 64),
    ),
    "scan": is_exact("N, M", SCAN, lambda x, _: x.cumsum(1), (70, 45)),
    "loop_over_sweeps": is_exact("N, M", WAVE, row_by_row(lambda y: y[::-1]), (5, 301)),
    "loop_over_sums": is_exact("N, M", RUNNING_TOP, row_by_row(lambda y: -y.max()), (5, 301)),
    "diagonals_in_place": diagonals_in_place,
    "gather": is_exact("N", "y[i] = x[i, id[i]]", lambda x, i: x[range(len(x)), i], (300, 7)),
    "scatter_add": is_exact(
        "M, M", "for i in 0..N, j in 0..M { y[id[i], j] += x[i, j] }", scattered, (50, 36)
    ),
    "the_last_store_wins": is_exact(
        "M", "for i in 0..N { y[id[i]] = x[i, 0] }", last_written, (300, 9)
    ),
    "bad_gather": fails("y[n, c] = x[id[n], c]"),
    "bad_scatter": fails("for n in 0..N, c in 0..N { y[id[n], c] += x[n, c] }"),
    "tiled_map": is_exact(
        "N, M",
        "y[i, j] = 2 * x[i, j]; tile y[0] (min = 3, max = 3); tile y[1] (multiple = 7)",
        lambda x, _: 2 * x,
        (37, 45),
    ),
    "tiled_transpose": is_exact(
        "M, N", "y[j, i] = x[i, j]; tile y[0] (min = 24, max = 24)", lambda x, _: x.T, (67, 70)
    ),
    "tiled_rows": is_exact("N, M", f"{SHIFT}; tile y[0] (min = 11, max = 11)", shifted, (37, 45)),
}
LARGE = {
    "more_blocks_than_run_at_once": copies("i16 f32", [(3_000_017,)]),
    "many_tiles": copies("f32 f32", [(1028, 1540), (1001, 1499)], TRANSPOSED),
    "few_long_rows": reduces("sum", "f32", "rows", (3, 300_007)),
    "tall_columns": reduces("max", "f32", "columns", (100_003, 10), (1024, 1024)),
    "wide_columns": reduces("sum", "f32", "columns", (5, 100_004)),
    "many_softmax_rows": is_close(SOFTMAX, softmax, (70_001, 10), (2000, 768)),
    "softmax_beyond_a_block": is_close(SOFTMAX, softmax, (200, 9000), (9, 50_257), (1, 1_000_003)),
    "two_sums_then_a_map": is_close(STANDARDISE, standardised, (701, 523)),
}
