"""The CUDA driver and the CUDA text, on the stand-in. Each test is a process of its own."""

import textwrap

import pytest

import child
import stand_in

PRELUDE = """
import stand_in
cuda, rng = stand_in.Cuda(), np.random.default_rng(0)
same = np.testing.assert_array_equal

def on(x, device="cuda"):
    return ow.tensor(x, device=device)

def refusal(kind, function, *arguments):
    try:
        function(*arguments)
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")

ops = ow.compile('op twice(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] + x[i] }')
ramp = np.arange(1000, dtype="f")
"""


def run(program, misuses=0, variables=(), **options):
    text = f"{PRELUDE}{textwrap.dedent(program)}\nassert cuda.count('misuses') == {misuses}"
    return child.run(text, **{**stand_in.environment(**options), **dict(variables)})


def test_core_operators():
    run("""
        x = rng.normal(size=(70, 131)).astype("f")
        same(ow.assign(ow.empty(x.T.shape, "f32", "cuda"), on(x).T), x.T)
        same(ow.assign(ow.empty(x.shape, "f16", "cuda"), on(x)), x.astype("e"))
        same(ow.assign(ow.empty((70, 130), "f64", "cuda"), on(x.astype("e"))[::-1, 1:]),
             x.astype("e")[::-1, 1:])
        labels = rng.integers(-1, 12, 300)
        same(ow.one_hot(on(labels), 10), labels[:, None] == np.arange(10))
        a, b = rng.integers(0, 3, (2, 100_003), "i1")
        same(ow.equal_count(on(a), on(b)), [np.sum(a == b)])
        same(ow.constant_of_shape([3, 341], 7, out=ow.empty((3, 341), "i16", "cuda")), 7)
        assert cuda.count("kernels run") >= 6
    """)


def test_reductions_and_softmax():
    run("""
        ops = ow.compile('''
            op rows(x: i32[N, C]) -> (y: i64[N]) { y[n] = sum(c: x[n, c]) }
            op columns(x: f64[N, C]) -> (y: i64[C]) { y[c] = argmax(n: x[n, c]) }''')
        x = rng.integers(-999, 999, (37, 1500), "i4")
        same(ops.rows(on(x)), x.sum(1))
        same(ops.columns(on(x.T.astype("d", "C"))), x.argmax(1))
        x = rng.normal(size=(9, 1000)).astype("f")
        e = np.exp(x.astype("d"))
        np.testing.assert_allclose(ow.softmax(on(x)), e / e.sum(1, keepdims=True), rtol=1e-5)
    """)


def test_index_error():
    message = run("""
        op = ow.compile('op f(x: f32[V], id: i64[N]) -> (y: f32[N]) { y[n] = x[id[n]] }').f
        print(refusal(ow.SubscriptError, op, on(ramp), on(np.array([3, 1 << 40, 5]))))
        same(op(on(ramp), on(np.array([3, 999, 5]))), [3, 999, 5])
    """)
    assert str(1 << 40) in message


def test_calls_do_not_wait_or_change_the_context():
    run("""
        ow.device_info("cuda:0")
        assert cuda.count("cuDevicePrimaryCtxRetain") == 0
        x = on(ramp)
        for _ in range(10):
            x = ops.twice(x)
        assert cuda.count("waits") == cuda.count("kernels run") == cuda.current_context() == 0
        assert cuda.count("cuMemAlloc") <= 3
        other = cuda.push_context(1)
        same(x, ramp * 1024)
        assert cuda.current_context() == other
        for name in "waits", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync":
            assert cuda.count(name) == 1, name

        assert ops.twice(x[:0]).numpy().shape == (0,) and cuda.count("cuLaunchKernel") == 10
        same(ops.twice(on(ramp, "cuda:1")), ramp * 2)
        del x, ops
        ow.trim_memory()
        assert cuda.count("bytes") == cuda.count("modules") == 0
    """)


def test_streams_are_put_in_order():
    run("""
        import threading

        def step(stream):
            global x
            with ow.stream(stream):
                x = ops.twice(x)

        cuda.push_context()
        x, first, second = on(ramp), cuda.stream(), cuda.stream()
        own, legacy = stand_in.PER_THREAD_STREAM, stand_in.LEGACY_STREAM
        for stream in first, second, own, own, first, legacy, second, own:
            thread = threading.Thread(target=step, args=[stream])
            thread.start(), thread.join()
        assert cuda.count("waits") == 0
        with ow.stream(own):
            same(x, ramp * 256)
        del x
        ow.trim_memory()
        assert cuda.count("events") == 0
    """)


def test_queued_work_keeps_its_memory_and_kernel():
    run("""
        y = ops.twice(on(ramp))
        del ops
        ow.trim_memory()
        same(y, ramp * 2)
    """)


@pytest.mark.parametrize("pageable", [False, True])
def test_the_host_may_write_once_an_upload_returns(pageable):
    program = """
        cuda.push_context()
        for source in np.frombuffer(cuda.pinned(ramp.nbytes), "f"), ramp.copy():
            source[:] = ramp
            x = ow.assign(ow.empty(ramp.shape, "f32", "cuda"), source)
            source[:] = 0
            same(ops.twice(x), ramp * 2)
    """
    run(program, pageable=pageable)


def test_failures_are_reported_and_the_process_goes_on():
    program = """
        print(refusal(ow.DeviceError, on, ramp, "cuda:2"))
        x, huge = on(ramp), np.broadcast_to(np.float32(1), 1 << 23)
        print(refusal(ow.OutOfMemoryError, lambda: ops.twice(on(huge))))
        for function, code in ("cuModuleLoadData", 209), ("cuLaunchKernel", 701):
            cuda.fail_next(function, code)
            print(refusal(ow.DeviceError, ops.twice, x))
        y = ops.twice(x)
        cuda.fail_next("cuStreamSynchronize", 719)
        print(refusal(ow.DeviceError, ow.synchronize))
        same(y, ramp * 2)
        assert cuda.current_context() == 0
    """
    absent, full, load, launch, wait = run(program, memory=1 << 24).splitlines()
    assert "no device cuda:2" in absent and "2 devices" in absent
    assert "out of memory: cuda:0 cannot allocate" in full
    assert "cannot load a kernel" in load and "CUDA_ERROR_NO_BINARY_FOR_GPU" in load
    assert "cannot launch a kernel" in launch and "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES" in launch
    assert "CUDA_ERROR_LAUNCH_FAILED" in wait


def test_a_forked_child_is_refused():
    message = run("""
        x = ops.twice(on(ramp))
        if not os.fork():
            print(refusal(ow.DeviceError, ops.twice, x))
            print(refusal(ow.DeviceError, x.numpy), flush=True)
            del x
            ow.trim_memory()
            same(ops.twice(ramp), ramp * 2)
            os._exit(cuda.count("misuses"))
        assert os.wait()[1] == 0
        same(x, ramp * 2)
    """)
    assert message.count("cannot be used after fork()") == 2


def test_what_is_missing_is_named(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("")
    program = """
        try:
            ow.one_hot(np.arange(3), 3)
        except ow.DeviceError as error:
            print(error)
    """

    def message(variables=(), **options):
        environment = {**stand_in.environment(**options), **dict(variables)}
        return child.run(program, OPWELD_DEVICE="cuda", **environment)

    assert "needs NVIDIA's driver" in message({"LD_LIBRARY_PATH": tmp_path})
    assert "CUDA finds 0 devices" in message(devices=0)
    assert str(tmp_path / "absent.so") in message({"OPWELD_NVRTC": tmp_path / "absent.so"})
    assert "too new for a driver of CUDA 11" in message(driver=11080)
    assert "too new for sm_13" in message(architecture=13)
    assert "needs NVRTC, and none was found" in message({"OPWELD_NVRTC": None}, driver=10020)


def test_an_older_nvrtc_gives_ptx():
    run("same(ops.twice(on(ramp)), ramp * 2)", architecture=120)


@pytest.mark.full
def test_kernels_are_cached_for_each_device_and_driver(tmp_path):
    def compilations(**options):
        program = "same(ops.twice(on(ramp)), ramp * 2); print(ow.info()['compilations'])"
        return int(run(program, variables={"OPWELD_CACHE": tmp_path}, **options))

    counts = (
        compilations(),
        compilations(),
        compilations(architecture=80),
        compilations(driver=13000),
    )
    assert counts == (1, 0, 1, 1)
