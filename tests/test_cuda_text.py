"""The CUDA text compiles, and the benchmarks' machine code is lean. None of this needs a GPU."""

import itertools
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import nvrtc
import opweld as ow
from bench import formulas
from bench.cases import CORE_CASES, Assign, EqualCount, Fill, OneHot
from bench.operands import allocate
from checks import operator
from oracle import DTYPES, FLOATS, TYPES
from programs import operands
from programs.cases import draw_case
from programs.text import text_of
from summary import benchmark_text
from test_maths import REFERENCES
from test_operator_lists import standard_operators

ARCHITECTURES = ["sm_80", "sm_90"]
NVCC = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def compile_cleanly(text, architecture):
    assert "#include" not in text
    compiled = nvrtc.compile_text(text, architecture)
    assert not compiled.warnings, f"{compiled.log}\n{text}"
    return compiled


def arguments_of(name, kind):
    x, row = allocate((300, 1000), kind, 0), allocate((1000,), kind, 0)
    labels = np.zeros(300, np.int64)
    state = allocate((2, 300, 1000), "f64" if kind == "f64" else "f32", 0)
    return {
        "assign": [allocate((1000, 300), "f32", 0), x.T],
        "constant_of_shape": [[300, 1000], np.ones((), x.dtype)],
        "equal_count": [x, x],
        "one_hot": [labels, 1000, np.ones((), x.dtype)],
        "gather": [x, labels],
        "scatter_add": [x, labels, np.empty_like(x)],
        "layer_norm": [x, row, row],
        "rms_norm": [x, row],
        "cross_entropy": [x, labels],
        "sgd_step": [allocate(x.shape, "f32", 0), allocate(x.shape, "f32", 0), 0.1],
        "adam_step": [x, np.empty_like(x), *state, 1],
        "max_pool2d": [x, 3, 2, 1],
        "avg_pool2d": [x, 3, 2, 1],
        "matmul": [x, x.T],
        "top_k": [x, 5],
        "random_bits": [3, 7],
        "uniform": [[300, 1000], 7],
        "normal": [[300, 1000], 7],
    }.get(name, [x])


@pytest.mark.parametrize("name", standard_operators())
def test_every_standard_operator(request, rng, name):
    is_full = request.config.getoption("--full")
    for architecture in ARCHITECTURES:
        for kind in FLOATS if is_full else rng.choice(FLOATS, 1):
            text = ow.explain(getattr(ow, name), *arguments_of(name, kind), emit="cuda")
            compile_cleanly(text, architecture)


@pytest.mark.parametrize("source", TYPES)
def test_every_cast(rng, source):
    results = ", ".join(f"y_{name}: {name}[N]" for name in TYPES)
    lines = "\n".join(f"y_{name}[i] = {name}(x[i])" for name in TYPES)
    casts = operator(f"op f(x: {source}[N]) -> ({results}) {{ {lines} }}")
    text = ow.explain(casts, np.zeros(999, DTYPES[source])[::3], emit="cuda")
    compile_cleanly(text, rng.choice(ARCHITECTURES))


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_the_maths_functions_stay_in_registers(name):
    calls = [f"{function}(x[i]{', x[i]' * (function == 'pow')})" for function in REFERENCES]
    every = operator(f"op f(x: {name}[N]) -> (y: {name}[N]) {{ y[i] = {' + '.join(calls)} }}")
    text = ow.explain(every, np.zeros(999, DTYPES[name])[::3], emit="cuda")
    compiled = compile_cleanly(text, "sm_90")
    assert compiled.local_bytes == 0, compiled.log
    assert (".f64" in compiled.ptx) == (name == "f64")


def text_of_seed(request, seed):
    """A call that is meant to be refused has no text, so another is drawn."""
    seeds = itertools.count(2000 + seed + 1_000_000 * request.config.getoption("--seed"), 1000)
    case = next(case for case in map(draw_case, seeds) if case.expected is not None)
    with np.errstate(all="ignore"):
        _, arguments = operands.place(case, operands.generator(case))
    return ow.explain(ow.compile(text_of(case.program)).f, **arguments, emit="cuda")


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(8, 200))]
)
def test_random_programs(request, seed):
    text = text_of_seed(request, seed)
    for architecture in ARCHITECTURES:
        compile_cleanly(text, architecture)


def text_of_benchmark(case):
    """Memory that is never written takes no room."""
    out = (
        {"out": allocate(case.result_shape, case.result_type, 0)} if case.result_count == 1 else {}
    )
    inputs = [allocate(case.shape, name, 0) for name in case.input_types]
    match case:
        case Assign():
            call, inputs, out = ow.assign, [out["out"], inputs[0].transpose(case.order)], {}
        case OneHot(kind="scatter_ones"):
            call, inputs = operator(benchmark_text(case.kind)), [*inputs, case.depth, case.axis]
        case OneHot():
            call, inputs = ow.one_hot, [*inputs, case.depth, 1, 0, case.axis]
        case EqualCount():
            call = ow.equal_count
        case Fill():
            call, inputs = ow.constant_of_shape, [case.shape, case.value]
        case formulas.Formula():
            call = operator(benchmark_text(case.kind))
            inputs = [allocate(x.shape, x.type_name, 0) for x in case.inputs]
            inputs += {"scatter_add_rows": [case.table_rows], "adam": [0.1, 1]}.get(case.kind, [])
    return ow.explain(call, *inputs, **out, emit="cuda")


def at_gpu_scale(case):
    """About 1 GB. An odd factor keeps the alignment that the first extent has."""
    factor = (1 << 30) // case.bytes_moved | 1
    return replace(case, shape=(case.shape[0] * factor, *case.shape[1:]))


def wide_accesses(case):
    """The bytes that "ld" and "st" must move along a large tensor's aligned rows."""
    if case.kind == "transpose" and case.shape[1] % 2:
        return {}
    if case.kind == "cast":
        return {"ld": 16, "st": 8}  # the elements of one load, so that a warp's loads are adjacent
    if case.kind in ("one_hot", "constant_of_shape", "deinterleave", "normalise_image"):
        return {"st": 16}
    return {"ld": 16} if case.kind in ("equal_count", "smoothed_loss") else {"ld": 16, "st": 16}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("case", CORE_CASES + formulas.FUSED_CASES, ids=lambda case: case.name)
def test_the_benchmarks_spill_nothing_and_move_16_bytes(case, architecture):
    compiled = compile_cleanly(text_of_benchmark(at_gpu_scale(case)), architecture)
    assert compiled.local_bytes == 0, compiled.log
    assert compiled.registers <= 64, compiled.log  # half of a multiprocessor's warps fit
    for instruction, width in wide_accesses(case).items():
        assert compiled.widest(instruction) >= width, instruction


@pytest.mark.full
@pytest.mark.parametrize("case", formulas.ROW_CASES + formulas.LOOP_CASES, ids=lambda c: c.name)
def test_the_other_benchmarks_spill_nothing(case):
    compiled = compile_cleanly(text_of_benchmark(case), "sm_90")
    assert compiled.local_bytes == 0, compiled.log


def test_the_reading_of_the_assembly_has_teeth():
    text = """extern "C" __global__ void f(float *x, int4 *y, int at) {
        float kept[1000];
        for (int i = 0; i < at; i++) kept[i * at % 1000] = x[i * at];
        int unused;
        y[0] = make_int4(kept[at], 1, 2, 3); }"""
    compiled = nvrtc.compile_text(text, "sm_80")
    assert (compiled.widest("ld"), compiled.widest("st")) == (4, 16)
    assert compiled.local_bytes >= 4000 and compiled.warnings


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
@pytest.mark.parametrize("name", ["softmax", pytest.param("equal_count", marks=pytest.mark.full)])
def test_nvcc_takes_the_text_too(tmp_path, name):
    source = tmp_path / "kernels.cu"
    source.write_text(ow.explain(getattr(ow, name), *arguments_of(name, "f16"), emit="cuda"))
    command = [NVCC, "-arch=sm_90", "--fmad=false", "-Werror=all-warnings", "-cubin", source]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
