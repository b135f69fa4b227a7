"""What is fused, as `explain` reports it, and results that fusion must not change."""

import numpy as np
import pytest

import child
import opweld as ow
from backends import each_thread_count
from checks import check_formula, operator
from guarded import Layout, blank, holding
from oracle import DTYPES
from summary import benchmark_text, summarise, untouched

SOFTMAX = benchmark_text("softmax_rows")
COLUMN_SOFTMAX = """op f(x: f32[N, C]) -> (y: f32[N, C]) {
    top[c] = max(n: x[n, c])
    e[n, c] = exp(x[n, c] - top[c])
    total[c] = sum(n: e[n, c])
    y[n, c] = e[n, c] / total[c] }"""
STANDARDISE = """op f(x: f32[N, C]) -> (y: f32[N, C]) {
    mean = sum(n, c: x[n, c]) / (N * C)
    centred[n, c] = x[n, c] - mean
    y[n, c] = centred[n, c] / sqrt(sum(i, j: centred[i, j] * centred[i, j]) / (N * C)) }"""
F32 = DTYPES["f32"]


def softmax(x, axis=1):
    e = np.exp(x - x.max(axis, keepdims=True).astype(np.float64))
    return e / e.sum(axis, keepdims=True)


@pytest.mark.essential
def test_a_result_in_the_memory_of_an_input(backend, rng):
    text = "op f(a: f32[N], b: f32[N]) -> (y: f32[N]) { t[i] = 2 * b[i]; y[i] = a[i] + t[i] }"
    a, b = rng.random((2, 100_003), np.float32)
    shared = holding(rng, a)
    assert not summarise(operator(text), shared.array, b, out=shared.array).temporaries
    operator(text)(shared.array, b, out=shared.array)
    shared.assert_holds(a + 2 * b)


def test_softmax_in_the_memory_of_its_input(backend, rng):
    for shape in [(301, 7), (37, 1000), (3, 70_001)]:
        values = rng.standard_normal(shape, np.float32)
        shared = holding(rng, values)
        operator(SOFTMAX)(shared.array, out=shared.array)
        np.testing.assert_allclose(shared.array, softmax(values), rtol=1e-5)


@pytest.mark.essential
def test_folded_integers_floor_and_wrap(backend, rng):
    text = """op f(x: i32[N]) -> (y: i32[2, N]) {
        remainder = i32(-2) % 4
        quotient = i32(lowest(i32)) / -1
        y[0, i] = x[i] + remainder
        y[1, i] = x[i] + quotient }"""
    check_formula(rng, text, [np.zeros(37, np.int32)], np.int32([[2] * 37, [-(2**31)] * 37]))


@pytest.mark.essential
def test_softmax_of_minus_infinity(backend, rng):
    values = np.full((3, 4096), -np.inf, np.float32)
    values[:, -1] = 0
    check_formula(rng, SOFTMAX, [values], (values == 0).astype(np.float32))


@pytest.mark.essential
def test_a_fused_sum_of_ones_does_not_stall(backend):
    total = operator("op f(n: size) -> (y: f32[]) { ones[i in 0..n] = 1.0; y = sum(i: ones[i]) }")
    count = 2**29 if backend.is_compiled else 2**24 + 4096
    assert total(count) == count


@pytest.mark.essential
def test_named_tensors_round_as_if_they_were_stored(backend):
    step = operator("""op f(w: mut f32[N], grad: f32[N], rate: f32) -> (y: f32[N]) {
        change[i] = rate * grad[i]
        w[i] = w[i] - change[i]
        half[i] = f16(w[i] + 1) / 7
        y[i] = f32(half[i]) }""")
    weights = np.ones(37, np.float32)
    assert step(weights, np.full(37, 10, np.float32), 0.1).tolist() == [0.142822265625] * 37
    assert not weights.any()


REPRODUCIBLE = {
    "rows": (SOFTMAX, softmax, [(20_011, 3), (9001, 19), (301, 1000), (3, 100_003)]),
    "columns": (COLUMN_SOFTMAX, lambda x: softmax(x, 0), [(40_003, 5), (301, 1000)]),
    "whole": (STANDARDISE, lambda x: (x - x.mean(dtype=float)) / x.std(dtype=float), [(701, 523)]),
}


@pytest.mark.parametrize(
    ("form", "shape"),
    [(form, shape) for form, (_, _, shapes) in REPRODUCIBLE.items() for shape in shapes],
    ids=str,
)
def test_the_same_bits_for_any_threads_and_address(backend, rng, form, shape):
    text, reference, _ = REPRODUCIBLE[form]
    values = rng.standard_normal(shape, np.float32)
    first = operator(text)(values)
    np.testing.assert_allclose(first, reference(values), rtol=1e-5, atol=1e-6 * (form == "whole"))
    for threads in each_thread_count():
        result = blank(rng, shape, F32, Layout(shift=4 * threads + threads // 5))
        operator(text)(holding(rng, values, Layout(shift=12 * threads)).array, out=result.array)
        result.assert_holds(first)


def row_arguments(name, rows, length):
    x, vector = untouched(rows, length), untouched(length)
    return {
        "softmax_rows": [x],
        "layer_norm_rows": [x, vector, vector],
        "add_layer_norm": [x, untouched(rows, length), vector, vector],
        "smoothed_loss": [x, untouched(rows, dtype=np.int32)],
    }[name]


@pytest.mark.parametrize(
    "name", ["softmax_rows", "layer_norm_rows", "add_layer_norm", "smoothed_loss"]
)
@pytest.mark.parametrize(
    "shape",
    [(16384, 1000), (16384, 768), (500_000, 5), (200_000, 30), (512, 30_000), (64, 500)],
    ids=str,
)
def test_rows_take_one_kernel(name, shape):
    summary = summarise(operator(benchmark_text(name)), *row_arguments(name, *shape))
    assert (len(summary.kernels), summary.temporaries) == (1, {}), summary.text


def test_normalising_an_image_takes_one_kernel():
    image = untouched(64, 224, 224, 3, dtype=np.uint8)
    normalise = operator(benchmark_text("normalise_image"))
    summary = summarise(normalise, image, untouched(3), untouched(3))
    assert (len(summary.kernels), summary.temporaries) == (1, {}), summary.text


@pytest.mark.parametrize(("shape", "depth", "axis"), [((32768,), 1000, -1), ((8, 512, 512), 19, 1)])
def test_scatter_ones_takes_one_kernel(shape, depth, axis):
    indices = untouched(*shape, dtype=np.int32)
    summary = summarise(operator(benchmark_text("scatter_ones")), indices, depth, axis)
    assert (len(summary.kernels), summary.temporaries) == (1, {}), summary.text


SPLIT = {
    "whole": "(y: f32[]) { e[n, c] = exp(x[n, c]); y = sum(n, c: e[n, c] * x[n, c]) }",
    "columns": "(y: f32[C]) { e[n, c] = exp(x[n, c]); y[c] = sum(n: e[n, c]) / N }",
    "siblings": "(a: f32[], b: f32[]) { a = sum(n, c: x[n, c]); b = max(n, c: abs(x[n, c])) }",
}


@pytest.mark.parametrize("name", SPLIT)
def test_a_split_reduction_adds_only_a_combining_step(name):
    x = untouched(1_000_000, 24)
    summary = summarise(operator(f"op f(x: f32[N, C]) -> {SPLIT[name]}"), x)
    assert len(summary.kernels) == 2, summary.text
    assert sum(summary.temporaries.values()) < x.nbytes / 100, summary.text


@pytest.mark.parametrize(("kept", "reduced"), ["nc", "cn"], ids=["rows", "columns"])
def test_sibling_reductions_take_one_pass(kept, reduced):
    results = ", ".join(f"{name}: f32[{kept.upper()}]" for name in "abd")
    moments = operator(f"""op f(x: f32[N, C]) -> ({results}) {{
        a[{kept}] = sum({reduced}: x[n, c])
        b[{kept}] = sum({reduced}: x[n, c] * x[n, c])
        d[{kept}] = min({reduced}: x[n, c]) }}""")
    x = untouched(4096, 4096)
    summary = summarise(moments, x)
    assert len(summary.kernels) <= 2, summary.text
    assert summary.traffic < 1.1 * x.nbytes, summary.text


NEVER_STORED = {
    "one_hot": "t = one_hot(id, depth = C)",
    "constant_of_shape": "t = constant_of_shape([N, C], 0.5)",
    "fill": "t[n in 0..N, c in 0..C] = 0.5",
}
CONSUMERS = {
    "map": "(y: f32[N, C]) {{ {}; y[n, c] = x[n, c] * t[n, c] }}",
    "transposed": "(y: f32[C, N]) {{ {}; y[c, n] = x[n, c] + t[n, c] }}",
    "columns": "(y: f32[C]) {{ {}; y[c] = sum(n: x[n, c] * t[n, c]) }}",
    "rows_and_columns": """(a: f32[N], b: f32[C]) {{
        {}; a[n] = sum(c: t[n, c] * x[n, c]); b[c] = max(n: t[n, c]) }}""",
    "product": "(y: f32[C, C]) {{ {}; y[i, j] = sum(n: t[n, i] * x[n, j]) }}",
}


@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("producer", NEVER_STORED)
def test_a_one_hot_or_a_fill_is_never_stored(producer, consumer):
    rest = CONSUMERS[consumer].format(NEVER_STORED[producer])
    x, labels = untouched(20_000, 300), untouched(20_000, dtype=np.int32)
    summary = summarise(operator(f"op f(x: f32[N, C], id: i32[N]) -> {rest}"), x, labels)
    assert sum(summary.temporaries.values()) < x.nbytes / 4, summary.text


REFUSED = {
    "rows_then_columns": "t[n] = sum(c: x[n, c]); y[n, c] = x[n, c] * t[c]",
    "whole_then_map": "t = sum(n, c: x[n, c]); y[n, c] = x[n, c] / t",
    "a_scan_read_across": """t[n, c] = x[n, c]
        for n in 1..N, c in 0..N { t[n, c] += t[n - 1, c] }
        y[n, c] = t[c, n] + t[n, c]""",
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_to_fuse_has_a_reason(name):
    text = f"op f(x: f32[N, N]) -> (y: f32[N, N]) {{ {REFUSED[name]} }}"
    summary = summarise(operator(text), untouched(3000, 3000))
    assert len(summary.kernels) >= 2, summary.text
    assert "t" in summary.temporaries, summary.text
    assert any(len(reason.split()) >= 4 for reason in summary.refusals), summary.text


def test_without_fusion_each_statement_is_a_kernel(backend, rng):
    values = rng.standard_normal((37, 100), np.float32)
    ow.configure(fuse=False)
    summary = summarise(operator(SOFTMAX), values)
    assert set(summary.temporaries) == {"top", "e", "total"}, summary.text
    np.testing.assert_allclose(operator(SOFTMAX)(values), softmax(values), rtol=1e-5)


PICKS = {
    "gathered_rows": "y[n, c] = 2 * x[id[n], c]",
    "gathered_elements": "t[n] = x[n, id[n]]; y[n, c] = x[n, c] - t[n]",
    "gathered_in_a_sum": "y[n, c] = x[n, c] / sum(k: x[id[k], n])",
    "scattered_rows": "for n in 0..N, c in 0..N { y[id[n], c] += x[n, c] }",
    "scattered_elements": "for n in 0..N { y[n, id[n]] = x[n, 0] }",
}


@pytest.mark.parametrize("name", PICKS)
def test_an_index_error_touches_no_memory(backend, rng, name):
    side = 211
    pick = operator(f"op f(x: f32[N, N], id: i64[N]) -> (y: f32[N, N]) {{ {PICKS[name]} }}")
    values = rng.random((side, side), np.float32)
    for bad in (-1, side, 2**31, 2**32, 2**62, -(2**63)):
        for place in (0, side // 2, side - 1):
            labels = rng.integers(side, size=side)
            labels[place] = bad
            x, result = holding(rng, values), blank(rng, values.shape, F32)
            with pytest.raises(ow.SubscriptError, match=f"subscript {bad} is outside"):
                pick(x.array, holding(rng, labels).array, out=result.array)
            x.assert_holds(values)
            result.assert_holds(result.array)


@pytest.mark.parametrize("width", [5, 10, 17, 24])
def test_narrow_rows_are_turned_however_many_sweeps_they_have(width):
    op = operator(benchmark_text("layer_norm_rows"))
    row = np.ones(width, np.float32)
    loops = ow.explain(op, np.ones((10_000, width), np.float32), row, row, emit="loops")
    assert "transpose" in loops


@pytest.mark.parametrize("threads", [2, 3, 7, 65])
def test_threads_that_help_each_other_take_each_task_once(threads):
    op = operator("op f(x: mut i32[N]) { x[i] = x[i] + 1 }")
    x = np.zeros(threads * 300_007, np.int32)
    ow.set_num_threads(threads)
    try:
        for _ in range(5):
            op(x)
    finally:
        ow.set_num_threads(0)
    assert (x == 5).all()


# Each step reads the one before it twice, which doubles the text if it is inlined blindly.
STEPS = {
    "maps": "t{1}[n, c] = t{0}[n, c] * t{0}[n, c] + x[n, c]",
    "rows": "m{1}[n] = max(c: t{0}[n, c]); t{1}[n, c] = t{0}[n, c] - m{1}[n]",
    "stencils": "t{1}[n, c in 0..N] = t{0}[n, max(c - 1, 0)] + t{0}[n, min(c + 1, N - 1)]",
    "transposes": "t{1}[n, c] = t{0}[c, n] + t{0}[n, c]",
    "loops": "t{1}[n, c] = x[n, c]; for n in 0..N, c in 1..N {{ t{1}[n, c] += t{0}[n, c - 1] }}",
}


@pytest.mark.parametrize("name", STEPS)
def test_the_text_grows_linearly_with_the_statements(name):
    def lengths(count):
        steps = "\n".join(STEPS[name].format(step, step + 1) for step in range(count))
        chain = operator(
            f"op f(x: f32[N, N]) -> (t{count}: f32[N, N]) {{ t0[n, c] = x[n, c]\n{steps} }}"
        )
        x = untouched(1000, 1000)
        return np.array([len(ow.explain(chain, x, emit=form)) for form in ("c", "plan")])

    assert (lengths(200) <= 13 * lengths(20)).all()


@pytest.mark.parametrize("shape", ["(50, n)", pytest.param("(n, 50)", marks=pytest.mark.full)])
def test_softmax_at_a_thousand_lengths_takes_a_handful_of_compiles(tmp_path, shape):
    program = f"""
        softmax = ow.compile({SOFTMAX!r}).f
        for n in range(1, 1001):
            y = softmax(np.ones({shape}, np.float32))
            assert (y == np.float32(1) / np.float32(y.shape[1])).all(), n
        print(ow.info()["compilations"])"""
    assert 1 <= int(child.run(program, OPWELD_CACHE=tmp_path)) <= 8


def test_a_product_reads_its_input_before_an_overlapping_output_is_written(backend):
    f = operator("""op f(x: f32[N, N], w: f32[N, N], a: mut f32[N, N]) -> (y: f32[N, N]) {
        t[i, j] = sum(k: x[i, k] * w[k, j])
        a[i, j] = 7
        y[i, j] = t[i, j] }""")
    rows = np.ones((17, 16), np.float32)
    assert (f(rows[1:], np.ones((16, 16), np.float32), rows[:-1]) == 16).all()
