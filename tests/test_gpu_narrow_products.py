"""Products of integers, half floats and packed weights on GPUs, and in cuBLAS on the stand-in."""

import pytest

import nvrtc
import opweld as ow
from narrow_cases import CASES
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


def test_cublas_gets_the_narrow_type(request):
    names = [name for name, case in CASES.items() if case.cublas]
    if not request.config.getoption("--full"):
        names = ["i8", "f16", "bf16", "wide range, f16"]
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
    compiled = nvrtc.compile_text(CASES[name].draw(rng).explain("cuda"), "sm_90")
    assert not compiled.warnings and compiled.local_bytes == 0
