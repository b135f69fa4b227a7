"""Finding and refusing OpenCL devices, on PoCL, Oclgrind and Intel's runtime."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import child
import tools

TESTS = Path(__file__).resolve().parent
ATTEMPT = """
    ow.configure(device="opencl")

    def attempt():
        try:
            print(ow.one_hot(np.array([1]), 2), flush=True)
        except ow.Error as error:
            print(type(error).__name__, error, flush=True)

    attempt()
"""
RESULT = "[[0. 1.]]"


@pytest.fixture(autouse=True)
def installed():
    tools.require(tools.has_opencl() and shutil.which("oclgrind"), "PoCL or Oclgrind")


def test_what_is_missing_is_named(tmp_path):
    assert "DeviceError OpenCL finds no driver" in child.run(
        ATTEMPT, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES=None
    )
    (tmp_path / "libOpenCL.so.1").write_text("")
    assert "DeviceError OpenCL is not installed" in child.run(ATTEMPT, LD_LIBRARY_PATH=tmp_path)


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    """The variables for two devices of PoCL, with the limits of opencl_limits.c."""
    library = tmp_path_factory.mktemp("limits") / "limits.so"
    flags = ["-D_GNU_SOURCE", "-shared", "-fPIC", "-Wl,--no-as-needed", "-l:libOpenCL.so.1"]
    subprocess.run(["gcc", TESTS / "opencl_limits.c", *flags, "-o", library], check=True)
    return {"LD_PRELOAD": str(library), "POCL_DEVICES": "pthread pthread", "PYTHONPATH": str(TESTS)}


def test_a_refused_device_does_not_hide_the_next(limited):
    program = "print(*(info['device'] for info in ow.devices()))"
    assert "opencl:1" in child.run(program, **limited).split()

    def info(*options):
        return subprocess.check_output(
            ["opweld", "info", *options], env=os.environ | limited, text=True
        )

    text = info()
    assert "no compiler" in text and "\nopencl:1:" in text and " opencl)" in text
    assert [device["index"] for device in json.loads(info("--json"))["opencl"]][0] == 1


def test_a_model_in_f32_needs_no_f64(limited):
    """Elsewhere, maths that does not depend on the feeds is rounded by way of f64."""
    program = """
        from onnx_models import assert_close, parse, run
        ow.configure(device="opencl:1")
        graph = "g (float[n] x) => (y) { count = Size(x) end = Cast<to = 1>(count) "
        graph += "at = Range(zero, end, one) wave = Sin(at) y = Add(x, wave) }"
        model = parse(graph, zero=np.float32(0), one=np.float32(1))
        assert_close(run(model, {"x": np.zeros(9, "f")})[0], np.sin(np.arange(9, dtype="f")))
    """
    child.run(program, WITHOUT_F64=1, **limited)


@pytest.mark.parametrize(
    ("threads", "names"),
    [
        (96, ["broadcast"]),
        pytest.param(32, ["softmax", "transpose", "two_pass_sum", "scan"], marks=pytest.mark.full),
    ],
)
def test_a_kernel_may_allow_smaller_blocks_than_its_device(limited, threads, names):
    program = f"""
        from gpu_cases import SMALL
        ow.configure(device="opencl:1")
        for name in {names}:
            SMALL[name](np.random.default_rng(0))
    """
    child.run(program, KERNEL_THREADS=threads, **limited)


@pytest.mark.full
def test_on_intels_runtime(tmp_path):
    """Its compiler has a vectoriser of its own, which once made NaN of a long maximum."""
    if not shutil.which("micromamba") or tools.are_optional:
        pytest.skip("needs micromamba, on x86-64")
    prefix = TESTS.parent / "build" / "intel-opencl"
    driver = prefix / "etc/OpenCL/vendors/intel-ocl-cpu.icd"
    if not driver.exists():
        create = "micromamba create --yes --quiet --channel conda-forge intel-opencl-rt --prefix"
        subprocess.run([*create.split(), prefix], check=True)
    program = """
        from gpu_cases import SMALL
        ow.configure(device="opencl")
        rng = np.random.default_rng(0)
        for name in "max", "min":
            op = ow.compile(f"op f<T>(x: T[N, C]) -> (y: T[N]) {{ y[n] = {name}(c: x[n, c]) }}").f
            for dtype in "efd":
                x = rng.normal(size=(5, 2048)).astype(dtype)
                x[4, 99] = np.nan
                np.testing.assert_array_equal(op(x), getattr(x, name)(1))
        for check in SMALL.values():
            check(rng)
        assert "libintelocl" in open("/proc/self/maps").read()
    """
    # It needs its own libstdc++, and NumPy would load the system's first.
    variables = {"OCL_ICD_VENDORS": driver, "LD_LIBRARY_PATH": prefix / "lib"}
    child.run(program, OPWELD_CACHE=tmp_path, PYTHONPATH=TESTS, **variables)


def under_oclgrind(build_options, cache):
    return child.run(ATTEMPT, ["oclgrind", "--build-options", build_options], OPWELD_CACHE=cache)


def test_a_device_that_promises_too_little_is_tried(tmp_path):
    """Oclgrind does not claim to round its division and square root correctly."""
    assert under_oclgrind("-w", tmp_path) == RESULT
    message = under_oclgrind("-Dsqrt(x)=(1/rsqrt(x))", tmp_path)
    assert "DeviceError opencl:0 (Oclgrind Simulator) cannot be used" in message
    assert "a square root is" in message


def test_the_error_has_the_build_log(tmp_path):
    message = under_oclgrind("-Dget_global_id(x)=nonsense", tmp_path)
    assert message.startswith("CompilerError") and "undeclared identifier 'nonsense'" in message


def test_memory_that_the_system_refuses_is_an_error():
    program = f"""{ATTEMPT}
    import resource
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 28),) * 2)
    try:
        ow.empty(1 << 29, "u8", "opencl")
    except ow.OutOfMemoryError:
        attempt()
    """
    assert child.run(program).splitlines() == [RESULT] * 2


def test_a_forked_child_is_refused():
    program = f"""{ATTEMPT}
    if not os.fork():
        attempt()
        sys.exit()
    assert os.wait()[1] == 0
    attempt()
    """
    before, in_child, after = child.run(program).splitlines()
    assert before == after == RESULT
    assert "DeviceError OpenCL cannot be used after fork()" in in_child


def test_threads_share_a_kernel_and_the_process_ends_with_work_queued():
    child.run("""
        from concurrent.futures import ThreadPoolExecutor

        def work(number):
            x = ow.tensor(np.full(5000, number, "i4"), "opencl")
            results = [ow.assign(ow.empty(5000, "f32", "opencl"), x) for _ in range(50)]
            return all((result.numpy() == number).all() for result in results)

        assert all(ThreadPoolExecutor(4).map(work, range(8)))
        last = ow.assign(ow.empty(5000, "f64", "opencl"), ow.empty(5000, "i8", "opencl"))
    """)


def test_the_process_ends_while_a_thread_that_queued_work_lives(tmp_path):
    """With an empty cache, PoCL compiles a kernel once it is queued. Python's exit is bypassed."""
    program = """
        import ctypes, threading, time
        queued = threading.Event()

        def work():
            ow.assign(ow.empty(5000, "f64", "opencl"), ow.empty(5000, "i8", "opencl"))
            queued.set()
            time.sleep(60)

        threading.Thread(target=work).start()
        queued.wait()
        time.sleep(0.008)
        ctypes.CDLL(None).exit(0)
    """
    child.run(program, POCL_CACHE_DIR=tmp_path, POCL_WORK_GROUP_SPECIALIZATION=None)
