"""What test_streams.py runs on the stand-in CUDA driver.

Nothing runs there until it is waited for, so a missing wait shows as a wrong value.
"""

import threading
import weakref
from types import SimpleNamespace

import numpy as np

import opweld as ow
from cuda_libraries import COUNT, Array, Cupy, Jax, Managed, Torch, cuda, new_stream, open_capsule

add = ow.compile("op add(x: f32[N], z: f32[N]) -> (y: f32[N]) { y[i] = x[i] + z[i] }").add


def values_of(tensor):
    return set(tensor.numpy().tolist())


def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except ow.Error as error:
        return f"{type(error).__name__}: {error}"
    return ""


def check_a_call_runs_on_the_librarys_stream_without_waiting_or_copying():
    for library in (Torch, Cupy):
        for stream in (0, 2, new_stream()):
            library.streams[0] = stream
            x, z = library(1), library(2)
            add(x, z).values()
            waits, before = cuda.count("waits"), ow.info()
            x.fill(3)
            result = add(x, z)
            assert cuda.count("waits") == waits and ow.info() == before
            assert type(result) is library and result.values() == {5}
            assert x.streams_given == ([stream or 1] * 2 if library is Cupy else [])


def check_two_libraries_are_in_order_both_ways():
    for first, second in ((Torch, Cupy), (Cupy, Torch)):
        x, z, out = first(1), second(2), second(0)
        result = add(x, z)
        z.fill(100)  # as if it were freed and reused
        assert z.values() == {100}
        assert type(result) is first and result.values() == {3}
        assert add(x, x, out=out).values() == {2}


def check_a_chosen_stream_is_in_order_with_the_librarys():
    handle = new_stream()
    for chosen in (
        handle,
        SimpleNamespace(cuda_stream=handle),
        SimpleNamespace(ptr=handle),
        SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
    ):
        x, z = Torch(1), Array(2)
        with ow.stream(chosen):
            result = add(x, z)
        assert z.streams_given == [handle] and result.values() == {3}
        x.fill(4)
        with ow.stream(chosen):
            assert values_of(add(x, z, out=ow.empty(COUNT, device="cuda"))) == {6}


def check_a_chosen_stream_lasts_for_its_block_and_thread():
    x, outer = Array(1), new_stream()
    with ow.stream(outer):
        with ow.stream(0):
            add(x, x)
        with ow.stream(2):
            add(x, x)
        thread = threading.Thread(target=add, args=(x, x))
        thread.start()
        thread.join()
        add(x, x)
    add(x, x)
    add(x, Torch(1))
    assert x.streams_given[::2] == [1, 2, 1, outer, 1, Torch.streams[0]]


def check_a_freed_result_is_not_reused_while_the_library_still_reads_it():
    chosen = new_stream()
    for stream in (Torch.streams[0], chosen):
        x, other = Torch(1), ow.tensor(np.full(COUNT, 10, np.float32), "cuda")
        with ow.stream(chosen):
            add(other, other, out=other)
        ow.trim_memory()
        with ow.stream(stream):
            wait = add(x, x).read_later()
        with ow.stream(chosen):
            assert values_of(add(other, other)) == {40}
        assert wait() == {2}


def check_results_are_reused_on_their_stream():
    x = Torch(1)
    add(x, x)
    allocations = cuda.count("cuMemAlloc")
    assert all(add(x, x).values() == {2} for _ in range(5))
    assert cuda.count("cuMemAlloc") == allocations


def check_another_producers_array_is_held_until_the_call_has_run():
    x, stream = Array(1), new_stream()
    watcher = weakref.ref(x)
    with ow.stream(stream):
        result = add(x, x)
    cuda.call("cuStreamDestroy_v2", stream)
    del x
    runs = cuda.count("kernels run")
    assert watcher() is not None
    ow.synchronize()
    assert watcher() is None and cuda.count("kernels run") == runs + 1
    assert type(result) is ow.Tensor and values_of(result) == {2}


def check_few_arrays_are_held_and_repeated_ones_cause_no_wait():
    x, out, alive = Array(1), ow.empty(COUNT, device="cuda"), weakref.WeakSet()
    add(x, x, out=out)
    waits = cuda.count("waits")
    for _ in range(100):
        add(x, x, out=out)
    assert cuda.count("waits") == waits
    for value in range(200):
        alive.add(z := Array(value))
        add(x, z, out=out)
    assert len(alive) <= 64 and values_of(out) == {200}


def check_a_jax_array_is_a_source_but_no_target():
    x = Jax(1)
    assert values_of(add(x, x)) == {2}
    assert "read-only" in error_of(add, x, x, out=Jax(0))


def check_a_stream_writes_a_tensor_and_another_reads_it_through_dlpack():
    x, tensor = Torch(1), ow.empty(COUNT, device="cuda")
    add(x, x, out=tensor)
    assert Array.from_dlpack(tensor).values() == {2}


def check_a_consumers_later_work_is_in_order_with_calls():
    tensor = ow.tensor(np.ones(COUNT, np.float32), "cuda")
    borrowed = Array.from_dlpack(tensor)
    borrowed.fill(2)
    add(tensor, tensor, out=tensor)
    assert borrowed.values() == {4}
    borrowed.fill(5)
    assert values_of(tensor) == {5}
    borrowed.fill(6)
    del borrowed
    assert values_of(add(tensor, tensor)) == {12}


def check_a_consumer_may_fail_after_it_has_called_the_deleter():
    tensor = ow.tensor(np.ones(COUNT, np.float32), "cuda")
    capsule = tensor.__dlpack__()
    address = open_capsule(capsule, b"dltensor")
    Managed.from_address(address).deleter(address)
    del capsule
    assert tensor.numpy(writable=True).sum() == COUNT


def check_synchronize_waits_for_the_librarys_stream():
    x = Torch(1)
    add(x, x, out=x)
    runs = cuda.count("kernels run")
    ow.synchronize()
    assert cuda.count("kernels run") == runs + 1


def check_each_device_has_its_own_stream_and_only_a_copy_crosses():
    Torch.streams[1] = new_stream(1)
    near, far = Torch(1), Torch(2, device=1)
    assert [info["device"] for info in ow.devices()][:2] == ["cuda:0", "cuda:1"]
    assert error_of(add, near, far).startswith("DeviceError: add: x is on cuda:0")
    result = add(far, far)
    assert result.device == 1 and ow.assign(near, result).values() == {4}
    assert values_of(ow.tensor(far)) == {2} and ow.tensor(far).device == "cuda:1"
    assert error_of(ow.empty, 1, device="cuda:2").startswith("DeviceError")


def check_the_process_goes_on_after_a_failure():
    x = Torch(1)
    ow.trim_memory()
    assert error_of(ow.empty, 1 << 40, device="cuda").startswith("OutOfMemoryError")
    cuda.fail_next("cuLaunchKernel", 701)  # out of resources
    assert error_of(add, x, x).startswith("DeviceError")
    assert add(x, x).values() == {2}


def run(name):
    for library in (Array, Torch, Cupy, Jax):
        library.streams[0] = new_stream()
    context = cuda.current_context()
    globals()[f"check_{name}"]()
    assert cuda.count("misuses") == 0 and cuda.current_context() == context
