"""The Python binding: how objects become arguments, and results and errors become objects."""

import array
import ctypes
import gc
import importlib.metadata
import pickle
import subprocess
import sys
import threading
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest

import opweld as ow

TYPES = {
    "bool": np.bool_,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    **{f"i{bits}": np.dtype(f"int{bits}").type for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}").type for bits in (8, 16, 32, 64)},
}

TEXT = """
op both(x: f32[N]) -> (twice: f32[N], half: f32[N]) {
    twice[n] = x[n] * 2
    half[n] = x[n] / 2
}
op bump(x: mut f32[N], by: f32 = 1) { x[n] = x[n] + by }
op fill_both(x: mut f32[N], y: mut f32[N]) {
    x[n] = 1
    y[n] = 2
}
op convert<S, R>(x: S[N]) -> (y: R[N]) { y[n] = R(x[n]) }
op rest(x: f32[N], count: size) -> (y: f32[count]) { y[n] = x[n + 1] }
op copy_to(x: f32[N], out: mut f32[N]) { out[n] = x[n] }
"""


@pytest.fixture(scope="module")
def ops():
    return ow.compile(TEXT)


class Lender:
    """Offers an array through DLPack alone."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


class OldLender(Lender):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


def read(source, shape, dtype=np.float64):
    return ow.assign(np.empty(shape, dtype), source).tolist()


def run_python(code):
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


# ---- Arrays ----


@pytest.mark.parametrize("code", "bBhHiIlLqQfd")
def test_every_format_code_is_read_with_its_width_and_sign(code):
    source = array.array(code, bytes(range(200, 232)))
    target = np.empty(len(source), code)
    assert ow.assign(target, source).tobytes() == source.tobytes()
    assert read(source, len(source)) == [float(value) for value in source]


def test_ctypes_arrays_are_read_and_written():
    table = (ctypes.c_int32 * 3 * 2)((1, 2, 3), (4, 5, 6))
    assert read(table, (2, 3)) == [[1, 2, 3], [4, 5, 6]]
    assert ow.assign(table, 7) is table
    assert list(table[1]) == [7, 7, 7]


def test_bytes_are_read_only_and_bytearrays_are_not():
    assert ow.assign(bytearray(3), b"abc") == b"abc"
    with pytest.raises(ow.ArgumentError, match="read-only"):
        ow.assign(bytes(3), b"abc")


def test_a_field_of_a_packed_record_is_written_in_place():
    records = np.zeros(5, [("tag", "u1"), ("value", "<f8")])
    ow.assign(records["value"], np.arange(5))
    assert records.tolist() == [(0, float(value)) for value in range(5)]


def test_bfloat16_arrays_work_with_any_strides():
    values = np.arange(6).astype(ml_dtypes.bfloat16)
    assert read(values.reshape(2, 3).T, (3, 2)) == [[0, 3], [1, 4], [2, 5]]
    ow.assign(values[::-2], 1.5)
    assert values.astype(float).tolist() == [0, 1.5, 2, 1.5, 4, 1.5]
    values.flags.writeable = False
    with pytest.raises(ow.ArgumentError, match="read-only"):
        ow.assign(values, 0)


@pytest.mark.parametrize("name", ["bool", "u8", "bf16", "f16", "f64"])
def test_a_numpy_scalar_is_a_tensor_of_its_type(name):
    result = ow.constant_of_shape([2], TYPES[name](1))
    assert result.dtype == TYPES[name]
    assert result.astype(float).tolist() == [1, 1]


@pytest.mark.parametrize("lender", [Lender, OldLender])
def test_dlpack_arrays_are_read_and_written(lender):
    values = np.zeros((2, 3), np.float32)
    target = lender(values.T)
    assert ow.assign(target, lender(np.arange(6.0).reshape(3, 2))) is target
    assert values.tolist() == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1.0")
def test_the_read_only_flag_of_dlpack_is_honoured():
    values = np.arange(3.0)
    values.flags.writeable = False
    assert read(Lender(values), 3) == [0, 1, 2]
    with pytest.raises(ow.ArgumentError, match="read-only"):
        ow.assign(Lender(values), 0)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Lender])
def test_a_source_larger_than_any_memory_is_not_copied(wrap):
    endless = np.lib.stride_tricks.as_strided(np.full(1, 7.0), (2**50,), (0,))
    ends = ow.compile("op ends(x: f64[N]) -> (y: f64[1]) { y[0] = x[0] + x[N - 1] }").ends
    assert ends(wrap(endless)).tolist() == [14]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (np.zeros(3, ">f4"), ow.DTypeError, "source is big-endian"),
        (np.zeros(3, np.complex64), ow.DTypeError, "source .* complex64"),
        (np.zeros(3, np.longdouble), ow.DTypeError, "unsupported"),
        (np.zeros(3, object), ow.DTypeError, "object"),
        (np.zeros(3, "M8[s]"), ow.DTypeError, "datetime64"),
        (np.datetime64(0, "s"), ow.DTypeError, "datetime64"),
        (np.zeros(3, "f4,f4"), ow.DTypeError, "unsupported"),
        (np.zeros(3, ml_dtypes.float8_e5m2), ow.DTypeError, "float8_e5m2"),
        (Lender(np.zeros(3, np.complex64)), ow.DTypeError, "source: .*DLPack"),
        (Lender(np.zeros(3, ">f4")), ow.ArgumentError, "source cannot be exported"),
        ("abc", ow.ArgumentError, "source .* not str"),
        (None, ow.ArgumentError, "source .* not NoneType"),
        (2**64, ow.ArgumentError, "18446744073709551616"),
        (-(2**63) - 1, ow.ArgumentError, "-9223372036854775809"),
        ([1, "2", 3], ow.ArgumentError, "'2' is not a number"),
        ([-1, 0, 2**63], ow.ArgumentError, "mixes negative"),
        ([[1], [2, 3]], ow.ShapeError, r"ragged.*\[2, 3\]"),
        ([1, [2], 3], ow.ShapeError, "ragged"),
    ],
)
def test_an_unusable_source_is_refused_with_the_reason(source, error, message):
    target = np.ones(3)
    with pytest.raises(error, match=message):
        ow.assign(target, source)
    assert target.tolist() == [1, 1, 1]


def test_ranks_above_32_are_refused():
    with pytest.raises(ow.ShapeError, match="33"):
        ow.assign(np.zeros(1), memoryview(b"a").cast("B", [1] * 33))
    endless = []
    endless.append(endless)
    with pytest.raises(ow.ShapeError, match="32 deep"):
        ow.assign(np.zeros(1), endless)


# ---- Numbers and lists ----


@pytest.mark.parametrize(
    ("value", "dtype"), [(2**64 - 1, "u64"), (-(2**63), "i64"), (0.1, "f64"), (True, "bool")]
)
def test_python_numbers_arrive_exactly(value, dtype):
    assert ow.constant_of_shape([], value, dtype=dtype).item() == value


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([True, False, np.True_], np.bool_),
        ([True, -(2**63), np.int8(3)], np.int64),
        ((1, 2**64 - 1, False), np.uint64),
        ([1, 2**63, 0.1, -2, np.float32(0.5)], np.float64),
        ([[1, 2], (3, 4), [5, 6]], np.int64),
        (list(range(1000)), np.int64),
    ],
)
def test_lists_arrive_exactly(values, dtype):
    expected = np.array(values, dtype)
    assert read(values, expected.shape, dtype) == expected.tolist()


@pytest.mark.parametrize("shape", [[], (), [2, 0, 3], (np.int64(2), 3), np.array([2, 3], "u1")])
def test_sizes_come_from_a_list_a_tuple_or_an_array(shape):
    assert ow.constant_of_shape(shape).shape == tuple(shape)


def test_a_list_is_no_target():
    with pytest.raises(ow.ArgumentError, match="target"):
        ow.assign([0, 0], np.ones(2))


# ---- Types ----


@pytest.mark.parametrize("name", TYPES)
def test_dtype_is_a_name_a_class_or_a_numpy_dtype(name):
    dtype = np.dtype(TYPES[name])
    for spelling in (name, dtype.name, dtype.type, dtype):
        assert ow.constant_of_shape([2], dtype=spelling).dtype.type is dtype.type


@pytest.mark.parametrize(
    ("dtype", "quoted"),
    [("f33", "f33"), ("f32\0", "f32"), (complex, "complex128"), (np.dtype(">f4"), "big-endian")]
    + [(4, "not 4"), ([], r"not \[\]")],
)
def test_an_unknown_dtype_is_quoted(dtype, quoted):
    with pytest.raises(ow.DTypeError, match=quoted):
        ow.constant_of_shape([2], dtype=dtype)


def test_a_type_variable_is_given_by_name(ops):
    result = ops.convert(np.array([1.5, -2.5]), R=np.int16)
    assert (result.dtype, result.tolist()) == (np.int16, [1, -2])


def test_a_bf16_result_without_ml_dtypes_says_what_is_missing():
    code = """
import sys
sys.modules["ml_dtypes"] = None
import opweld as ow
try:
    ow.constant_of_shape([2], dtype="bf16")
except ow.DTypeError as error:
    print(error)
"""
    assert "ml_dtypes" in run_python(code)


# ---- Results ----


def test_a_result_is_a_plain_array_that_its_views_keep_alive():
    result = ow.one_hot(np.arange(200), 200)
    assert type(result) is np.ndarray
    assert result.flags.c_contiguous and result.flags.writeable and not result.flags.owndata
    diagonal = result.diagonal()
    del result
    ow.constant_of_shape([200, 200], 5)
    assert diagonal.tolist() == [1] * 200


def test_a_dropped_result_gives_its_memory_back_for_reuse():
    ow.trim_memory()
    first = ow.constant_of_shape([1 << 20])
    address = first.ctypes.data
    second = ow.constant_of_shape([1 << 20])
    assert second.ctypes.data != address
    del first
    assert ow.constant_of_shape([1 << 20]).ctypes.data == address


@pytest.mark.parametrize("keyword", ["out", "y"])
def test_a_given_output_is_returned(keyword):
    out = np.empty((2, 3), np.int8)
    assert ow.one_hot(np.array([2, 0]), 3, **{keyword: out}) is out
    assert out.tolist() == [[0, 0, 1], [1, 0, 0]]


def test_none_is_neither_an_output_nor_a_type():
    result = ow.one_hot(np.array([1]), 2, out=None, dtype=None)
    assert (result.dtype, result.tolist()) == (np.float32, [[0, 1]])


def test_several_results_come_as_a_tuple_and_each_may_be_given(ops):
    half = np.empty(2, np.float32)
    results = ops.both(np.array([2, 4], np.float32), twice=None, half=half)
    assert type(results) is tuple and results[1] is half
    assert [result.tolist() for result in results] == [[4, 8], [1, 2]]


def test_an_operator_without_results_returns_what_it_changed(ops):
    x, y = np.zeros(2, np.float32), np.zeros(2, np.float32)
    first, second = ops.fill_both(y=y, x=x)
    assert first is x and second is y
    assert ops.bump(by=2, x=x) is x
    assert ops.copy_to(x, out=y) is y
    assert y.tolist() == [3, 3]


# ---- Operators and modules ----


def test_an_operator_outlives_its_module():
    bump = ow.compile(TEXT).bump
    gc.collect()
    assert bump(np.zeros(1, np.float32)).tolist() == [1]
    assert bump.__name__ == "bump" and "x[n] + by" in bump.__doc__


def test_a_missing_operator_is_reported_with_those_there_are(ops):
    with pytest.raises(AttributeError, match="'bmp'.*bump"):
        ops.bmp()


def test_a_standard_operator_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(ow.one_hot)) is ow.one_hot


def test_explain_gives_each_form_and_writes_nothing():
    target, source = np.zeros((4, 4)), np.ones((4, 4)).T
    forms = ("summary", "stages", "loops", "plan", "c")
    texts = {form: ow.explain(ow.assign, target, source=source, emit=form) for form in forms}
    assert len(set(texts.values())) == len(forms)
    assert ow.explain(ow.assign, target, source) == texts["summary"]
    assert not target.any()


def test_threads_share_an_operator(ops):
    arrays = [np.zeros(100, np.float32) for _ in range(4)]

    def bump_often(values):
        for _ in range(500):
            ops.bump(values)

    threads = [threading.Thread(target=bump_often, args=(values,)) for values in arrays]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (np.stack(arrays) == 500).all()


# ---- Errors ----


@pytest.mark.parametrize(
    ("call", "error", "builtin", "message"),
    [
        (lambda: ow.one_hot(np.zeros(2, int)), ow.ArgumentError, TypeError, "depth"),
        (lambda: ow.one_hot([0], 2, axes=0), ow.ArgumentError, TypeError, "axes"),
        (lambda: ow.assign(*[0] * 100), ow.ArgumentError, TypeError, "100"),
        (lambda: ow.compile("op f( {"), ow.CompileError, SyntaxError, "<string>:1:7"),
        (lambda: ow.compile(b"op"), ow.ArgumentError, TypeError, "b'op'"),
        (lambda: ow.one_hot(np.zeros(2), 2), ow.DTypeError, TypeError, "f64"),
        (lambda: ow.assign(np.zeros(2), np.zeros(3)), ow.ShapeError, ValueError, r"f64\[3\]"),
        (
            lambda: ow.equal_count(*[np.zeros(200)] * 2, dtype="i8"),
            ow.RequireError,
            ValueError,
            "fit",
        ),
        (lambda: ow.constant_of_shape([2**50]), ow.OutOfMemoryError, MemoryError, str(2**50)),
        (lambda: ow.explain(len), ow.ArgumentError, TypeError, "len.* is not an operator"),
        (lambda: ow.explain(ow.one_hot, [0], 2, emit="x86"), ow.ArgumentError, ValueError, "x86"),
        (lambda: ow.configure(colour="red"), ow.ArgumentError, TypeError, "colour"),
        (lambda: ow.configure(cc="a\0b"), ow.ArgumentError, ValueError, "null character"),
        (lambda: ow.set_num_threads(-1), ow.ArgumentError, ValueError, "-1"),
        (lambda: ow.set_num_threads("two"), ow.ArgumentError, TypeError, "two"),
    ],
)
def test_an_error_has_its_class_a_builtin_one_and_the_bad_value(call, error, builtin, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, ow.Error) and isinstance(caught.value, builtin)
    assert type(pickle.loads(pickle.dumps(caught.value))) is error


def test_a_bad_subscript_is_an_index_error(ops):
    with pytest.raises(IndexError) as caught:
        ops.rest(np.zeros(3, np.float32), 17)
    assert type(caught.value) is ow.SubscriptError


def test_the_warning_of_the_library_is_a_runtime_warning(tmp_path):
    code = f"""
import warnings
import opweld as ow
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    ow.configure(device="cpu", cc={str(tmp_path / "missing")!r}, cache={str(tmp_path)!r})
    print([ow.constant_of_shape([1], value).item() for value in (1, 2)])
print([warning.category.__name__ for warning in caught])
"""
    assert run_python(code).splitlines() == ["[1.0, 2.0]", "['RuntimeWarning']"]


# ---- References ----


def succeed_and_fail(ops, values):
    ow.assign(values, values)
    ow.assign(Lender(values), OldLender(values))
    ow.assign(values.view(ml_dtypes.bfloat16), [0.5] * 20)
    ow.constant_of_shape((10,), out=values, dtype=np.float32)
    ow.explain(ow.assign, values, 0)
    ops.both(values, half=np.empty_like(values))
    ow.compile("op f(x: mut f32[N]) { x[n] = 0 }")
    for source in (np.zeros(3), [[1] * 20, 2], Lender(values[:3]), values.view(">f4"), "text"):
        with pytest.raises(ow.Error):
            ow.assign(values, source)


def test_calls_keep_no_reference_to_their_arguments(ops):
    values = np.zeros(10, np.float32)
    watcher = weakref.ref(values)
    succeed_and_fail(ops, values)
    gc.collect()
    assert sys.getrefcount(values) == 2
    del values
    assert watcher() is None


def test_calls_leak_no_python_objects(ops):
    def allocated_after(rounds):
        for _ in range(rounds):
            succeed_and_fail(ops, np.zeros(10, np.float32))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    rounds, smallest_object = 500, 24
    tracemalloc.start()
    try:
        before = allocated_after(rounds)
        assert allocated_after(rounds) - before < rounds * smallest_object
    finally:
        tracemalloc.stop()


# ---- Settings ----


def test_settings_show_in_info_and_go_back_to_the_environment(tmp_path):
    code = f"""
import pathlib
import opweld as ow
before = ow.info()
ow.configure(device="eval", isa=before["isas"][-1], cache_bytes=4096)
ow.configure(cache=pathlib.Path({str(tmp_path)!r}))
ow.set_num_threads(3)
info = ow.info()
print(info["device"], info["cache_bytes"], info["threads"], ow.get_num_threads())
print(info["isa"] == before["isas"][-1], info["cache"].startswith({str(tmp_path)!r}))
ow.configure(device=None, isa=None, cache_bytes=None, cache=None)
ow.set_num_threads(0)
print(ow.info() == before)
"""
    assert run_python(code).splitlines() == ["eval 4096 3 3", "True True", "True"]


def test_fuse_takes_a_bool():
    op = ow.compile("op f(x: f32[N]) -> (y: f32[N]) { t[i] = x[i] + 1; y[i] = t[i] * 2 }").f
    for fuse, kernels in [(False, 2), (True, 1), ("off", 2), (None, 1)]:
        ow.configure(fuse=fuse)
        assert ow.explain(op, np.ones(9, np.float32), emit="c").count("void kernel_") == kernels
    with pytest.raises(ow.ArgumentError, match="neither on nor off"):
        ow.configure(fuse="maybe")


def test_info_has_the_declared_fields():
    assert ow.info().keys() == ow.Info.__annotations__.keys()


def test_the_package_and_the_library_have_one_version():
    assert ow.__version__ == importlib.metadata.version("opweld")
