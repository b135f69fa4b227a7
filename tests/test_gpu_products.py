"""Matrix products on GPUs: the tiled kernel, and cuBLAS on the stand-in."""

import itertools
import textwrap
from dataclasses import replace

import numpy as np
import pytest

import nvrtc
import opweld as ow
from onnx_models import run_node
from oracle import DTYPES
from product_cases import CASES, window
from summary import untouched
from test_cuda_driver import run
from test_oclgrind import simulate

ALWAYS = {"layer", "window"}
SLOW = {"large", "picked", "into gaps"}  # on the stand-in
SETUP = """
from concurrent.futures import ThreadPoolExecutor
from product_cases import CASES
plain = CASES["plain"]
"""


def on_stand_in(program, **options):
    return run(SETUP + textwrap.dedent(program), **options)


def sampled(names, always):
    return [pytest.param(x, marks=() if x in always else pytest.mark.full) for x in names]


@pytest.mark.parametrize("name", sampled(CASES, ALWAYS))
def test_against_numpy(gpu, rng, name):
    CASES[name].check(rng, gpu)


@pytest.mark.parametrize("name", CASES)
def test_is_tiled_with_its_epilogue(rng, name):
    case = CASES[name]
    text = ow.explain(case.operator, *case.view(*case.values(rng)), emit="opencl")
    assert text.count("\nKERNEL(") == case.kernels and "= multiply_add_" in text


@pytest.mark.full
def test_an_infinity_stays_in_its_row_and_column(gpu):
    a, b = np.ones((9, 17), "f"), np.ones((17, 12), "f")
    a[3, -1] = b[-1, 5] = np.inf
    expected = (a[:, :, None] * b).sum(1)
    np.testing.assert_array_equal(CASES["plain"].operator(a, b), expected)


@pytest.mark.full
def test_an_update_in_place(gpu, rng):
    text = "op f(y: mut f32[N, N], b: f32[N, N]) { y[i, j] += sum(k: y[i, k] * b[k, j]) }"
    y, b = rng.integers(-3, 4, (2, 70, 70)).astype("f")
    expected = y + y @ b
    ow.compile(text).f(y, b)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.full
def test_broadcast_and_misaligned_factors(gpu, rng):
    a = np.zeros(4 * 20 * 20 + 1, "u1")[1:].view("f").reshape(20, 20)
    a[...] = rng.integers(-3, 4, a.shape)
    views = a, np.broadcast_to(a[0], a.shape), np.broadcast_to(a[:, :1], a.shape)
    for left, right in itertools.product(views, views):
        np.testing.assert_array_equal(CASES["plain"].operator(left, right), left @ right)


@pytest.mark.full
def test_onnx_nodes(gpu, rng):
    a, b, c, x, w = (
        rng.integers(-3, 4, shape).astype("f")
        for shape in [(2, 21, 18), (18, 40), (40,), (2, 3, 9, 10), (12, 3, 3, 3)]
    )
    same = np.testing.assert_array_equal
    same(run_node("MatMul", a, b), a @ b)
    same(run_node("Gemm", a[0], b.T.copy(), c, transB=1, alpha=2.0), 2 * a[0] @ b + c)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    same(run_node("Conv", x, w, pads=[1] * 4, strides=[2, 2]), window(padded, w)[..., ::2, ::2])


@pytest.mark.parametrize("name", sampled([x for x in CASES if x != "large"], {"odd"}))
def test_on_oclgrind(tmp_path, name):
    program = f"{SETUP}CASES[{name!r}].check(np.random.default_rng(0), 'opencl')"
    assert not simulate(tmp_path, program)


@pytest.mark.full
@pytest.mark.parametrize("limit", ["--max-wgsize=32", "--max-wgsize=128", "--local-mem-size=5000"])
def test_on_a_small_device(tmp_path, limit):
    program = (
        f"{SETUP}for name in 'odd', 'layer': CASES[name].check(np.random.default_rng(0), 'opencl')"
    )
    assert not simulate(tmp_path, program, *limit.split("="))


@pytest.mark.parametrize("dtype", sampled(["f32", "f64"], {"f32"}))
def test_the_largest_tile_stays_in_registers(dtype):
    case = replace(CASES["plain"], dtype=dtype)
    a = untouched(2048, 2048, dtype=DTYPES[dtype])
    compiled = nvrtc.compile_text(ow.explain(case.operator, a[::-1], a, emit="cuda"), "sm_90")
    assert not compiled.warnings and compiled.local_bytes == 0
    assert (
        f"fma.rn.{dtype}" in compiled.ptx and compiled.widest("ld") == compiled.widest("st") == 16
    )


def test_the_text_beside_cublas_compiles(rng):
    for case, kernels in (CASES["plain"], 0), (CASES["layer"], 1):
        text = ow.explain(case.operator, *case.values(rng), emit="cuda")
        assert "cuBLAS" in text and text.count("\nKERNEL(") == kernels
        assert not nvrtc.compile_text(text, "sm_90").warnings


def test_cublas_takes_only_32_bit_sizes():
    def uses_cublas(rows, pitch):
        a = np.lib.stride_tricks.as_strided(
            untouched(1), (rows, 16), (4 * pitch, 4), writeable=False
        )
        return "cuBLAS" in ow.explain(CASES["plain"].operator, a, untouched(16, 16), emit="cuda")

    assert uses_cublas(2**31 - 1, 16) and uses_cublas(16, 2**31 - 1)
    assert not uses_cublas(2**31, 16) and not uses_cublas(16, 2**31)
    assert not uses_cublas(16, 15) and not uses_cublas(16, 0)


def test_cublas(request):
    is_full = request.config.getoption("--full")
    names = [name for name, case in CASES.items() if is_full or (case.cublas and name not in SLOW)]
    on_stand_in(f"""
        for name in {names}:
            before = cuda.count("products run")
            CASES[name].check(rng, "cuda")
            assert cuda.count("products run") - before == CASES[name].cublas, name
        launches = cuda.count("cuLaunchKernel")
        plain.check(rng, "cuda:1")
        assert cuda.count("cuLaunchKernel") == launches
        assert cuda.count("handles") == 2 and cuda.current_context() == 0
    """)


@pytest.mark.full
def test_a_plan_for_cublas_refuses_other_strides():
    on_stand_in("""
        operator, (a, b) = plain.operator, rng.integers(-3, 4, (2, 40, 40)).astype("f")
        for key in np.s_[:20, :20], np.s_[::2, :20], np.s_[:20, ::2], np.s_[19::-1, :20]:
            same(operator(on(a)[key], on(b)[key].T), a[key] @ b[key].T)
        assert cuda.count("products run") == 2
    """)


def test_cublas_on_the_streams_of_many_threads():
    on_stand_in("""
        operator, a = plain.operator, rng.integers(-3, 4, (16, 16)).astype("f")

        def work(number):
            cuda.push_context()
            with ow.stream(cuda.stream() if number % 2 else stand_in.PER_THREAD_STREAM):
                for _ in range(50):
                    x = on(a + number)
                    same(operator(operator(x, x), x), np.linalg.matrix_power(a + number, 3))

        list(ThreadPoolExecutor(4).map(work, range(4)))
        assert cuda.count("handles") == 1 and cuda.count("products run") == 400
    """)


def test_failures_of_cublas():
    on_stand_in("""
        library, os.environ["OPWELD_CUBLAS"] = os.environ["OPWELD_CUBLAS"], os.devnull
        assert "OPWELD_CUBLAS names" in refusal(ow.DeviceError, plain.check, rng, "cuda")
        os.environ["OPWELD_CUBLAS"] = library
        for function, status, kind in [
            ("cublasCreate", 3, ow.OutOfMemoryError),
            ("cublasSetMathMode", 7, ow.DeviceError),
            ("cublasGemmStridedBatchedEx", 13, ow.DeviceError),
        ]:
            cuda.fail_next(function, status)
            assert f"status {status}" in refusal(kind, plain.check, rng, "cuda")
        plain.check(rng, "cuda")
        assert cuda.count("handles") == 1 and cuda.current_context() == 0
    """)


def test_cublas_is_loaded_by_the_first_product():
    program = """
        ow.device_info("cuda")
        assert "libcublas" not in open("/proc/self/maps").read()
        plain.check(rng, "cuda")
        assert cuda.count("products run") == 1
    """
    on_stand_in(program, variables={"OPWELD_CUBLAS": None})


@pytest.mark.parametrize(("override", "is_pedantic"), [("1", True), ("0", False), (None, False)])
def test_the_environment_cannot_turn_on_tf32(override, is_pedantic):
    program = f"""
        plain.check(rng, "cuda")
        assert cuda.count("products run") == 1 and cuda.count("pedantic products") == {is_pedantic}
    """
    on_stand_in(program, variables={"NVIDIA_TF32_OVERRIDE": override})


def test_without_cublas(request):
    names = list(CASES) if request.config.getoption("--full") else ["plain"]
    program = f"""
        for name in {names}:
            CASES[name].check(rng, "cuda")
        assert cuda.count("cublasCreate") == 0
    """
    on_stand_in(program, variables={"OPWELD_CUBLAS": "off"})


@pytest.mark.full
def test_a_newer_cublas_is_refused():
    program = 'assert "newer than" in refusal(ow.DeviceError, plain.check, rng, "cuda")'
    on_stand_in(program, cublas=99)
