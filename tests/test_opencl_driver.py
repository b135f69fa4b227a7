"""Finding and refusing OpenCL devices, on PoCL and Oclgrind."""

import shutil

import pytest

import child
import tools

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
