"""Products of integers, half floats and packed weights on GPUs, and in cuBLAS on the stand-in."""

import re

import numpy as np
import pytest

import nvrtc
import opweld as ow
from narrow_cases import CASES, floats, packed_model
from test_gpu_products import on_stand_in, sampled
from test_oclgrind import simulate

SETUP = "import narrow_cases\nCASES = narrow_cases.CASES\n"


@pytest.mark.parametrize("name", sampled(CASES, {"i8, few and odd", "packed weights"}))
def test_against_numpy(gpu, rng, name):
    CASES[name].draw(rng).check(gpu)


@pytest.mark.parametrize("name", CASES)
def test_what_cublas_takes_and_what_is_copied_for_it(rng, name):
    ow.configure(device="cuda")
    case = CASES[name]
    summary = case.draw(rng).explain("summary")
    assert summary.count("multiplies with cuBLAS") == bool(case.cublas)
    assert summary.count("prepares a factor") == case.copies


@pytest.mark.parametrize("device", ["opencl", "cuda"])
@pytest.mark.parametrize("name", [x for x in CASES if "weights" in x or x == "listed blocks"])
def test_weights_are_widened_only_for_cublas_and_many_rows(rng, name, device):
    ow.configure(device=device)
    summary = CASES[name].draw(rng).explain("summary")
    sizes = map(int, re.findall(r"^temporary .*, (\d+) bytes", summary, re.MULTILINE))
    is_widened = max(sizes, default=0) > 128 * 160
    assert is_widened == (device == "cuda" and "many rows" in name)


def test_one_token_has_a_plan_of_its_own(rng):
    ow.configure(device="cuda")
    for rows, served in (1, "1 to 3"), (4, "4 to 255"), (256, "256 on"):
        assert f"serves m from {served}" in packed_model(rng, rows).explain("summary")


def test_half_floats_go_to_cublas_as_they_lie(rng):
    ow.configure(device="cuda")
    assert "temporary" not in floats(rng, np.float16, np.float16, 300, 300).explain("summary")


def test_cublas_gets_the_narrow_type(request):
    names = [name for name, case in CASES.items() if case.cublas]
    if not request.config.getoption("--full"):
        names = ["i8", "f16", "bf16", "f16 weights"]
    on_stand_in(f"""{SETUP}
for name in {names}:
    counter = CASES[name].cublas + " products"
    before = cuda.count(counter)
    CASES[name].draw(rng).check("cuda")
    assert cuda.count(counter) == before + 1, name""")


@pytest.mark.full
def test_integers_that_are_not_aligned_are_copied_or_tiled():
    on_stand_in(f"""{SETUP}
for size in 8, 40:
    call = narrow_cases.rows(rng, np.int8, size, size, 44)
    a, w = (x.astype(int)[:, 1:-3] for x in call.arguments)
    call.expected = a @ w.T
    call.check("cuda", lambda x: x[:, 1:-3])
    assert cuda.count("i8 products") == (size == 40)""")


@pytest.mark.full
def test_an_older_device_tiles_what_its_cublas_lacks():
    program = f"""{SETUP}
for name in "f16", "bf16":
    CASES[name].draw(rng).check("cuda")
assert cuda.count("products run") == cuda.count("f16 products") == 1"""
    on_stand_in(program, architecture=75)


@pytest.mark.full
@pytest.mark.parametrize("name", ["windows, few filters", "nibbles, short block", "f32 and f16"])
def test_on_oclgrind(tmp_path, name):
    program = f"{SETUP}CASES[{name!r}].draw(np.random.default_rng(0)).check('opencl')"
    assert not simulate(tmp_path, program)


@pytest.mark.parametrize("name", sampled(CASES, {"zero points, padded"}))
def test_the_text_compiles_and_stays_in_registers(rng, name):
    text = CASES[name].draw(rng).explain("cuda")
    if name in ("i8", "f16", "bf16"):  # cuBLAS takes these as they are
        assert "kernel_0" not in text
        return
    compiled = nvrtc.compile_text(text, "sm_90")
    assert not compiled.warnings and compiled.local_bytes == 0


@pytest.mark.full
def test_factors_are_prepared_in_each_iteration_of_a_loop():
    on_stand_in("""
        op = ow.compile('''op f(x: f32[T, M, K], w: f16[K, K]) -> (h: f32[T, M, K]) {
            h[0, m, n] = x[0, m, n]
            for t in 1..T { h[t, m, n] = x[t, m, n] + sum(k: h[t - 1, m, k] * f32(w[k, n])) }
        }''').f
        x = rng.normal(size=(4, 16, 192)).astype("f")
        w = rng.normal(0, 0.07, (192, 192)).astype("e")
        h = x.astype("d")
        for t in range(1, 4):
            h[t] += h[t - 1] @ w
        np.testing.assert_allclose(op(on(x), on(w)).numpy(), h, atol=1e-5)
        assert cuda.count("f16 products") == 3
    """)
