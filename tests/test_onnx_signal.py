"""Fourier transforms against NumPy, and windows and mel filters against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

import opweld as ow
from onnx_models import assert_close, check_against_peer, check_inference, parse, run_node

TOLERANCES = {"float16": 1e-3, "float32": 2e-6, "float64": 1e-14}


def transform(x, n=None, axis=-2, inverse=0, onesided=0):
    signal = x.astype("f8") @ np.array([1, 1j][: x.shape[-1]])
    function = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    y = function(signal, n, axis % x.ndim)
    return np.stack([y.real, y.imag], -1) if np.iscomplexobj(y) else y[..., None]


def assert_spectrum(actual, expected, dtype="float32"):
    """Errors are measured against the largest bin."""
    assert_close(actual, expected.astype(dtype), 0, TOLERANCES[dtype] * np.abs(expected).max())


@pytest.mark.backends(0.1, full=1)
@pytest.mark.parametrize("inverse, onesided, parts", [(0, 0, 2), (1, 0, 1), (0, 1, 1), (1, 1, 2)])
@pytest.mark.parametrize("n", [1, 2, 9, 20, 257, 300, 67 * 5])
def test_each_kind_of_transform(backend, rng, n, inverse, onesided, parts):
    x = rng.normal(size=(2, 40, parts)).astype("f4")
    y = run_node("DFT", x, np.int64(n), inverse=inverse, onesided=onesided)
    assert_spectrum(y, transform(x, n, -2, inverse, onesided))


@pytest.mark.parametrize("axis", [0, 1, 2, -2, -4])
def test_axes(evaluator, rng, axis):
    x = rng.normal(size=(3, 4, 5, 2)).astype("f4")
    assert_spectrum(run_node("DFT", x, None, np.int64(axis), opset=20), transform(x, axis=axis))
    y = run_node("DFT", x, opset=17, axis=axis, inverse=1, onesided=1)
    assert_spectrum(y, transform(x, None, axis, 1, 1))


def test_the_default_axis_changed_in_opset_20(evaluator, rng):
    x = rng.normal(size=(3, 4, 5, 1)).astype("f4")
    assert_spectrum(run_node("DFT", x, opset=19), transform(x, axis=1))
    assert_spectrum(run_node("DFT", x, opset=20), transform(x, axis=2))


@pytest.mark.backends(0.1, full=1)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("n", [12, 263, 320])
def test_other_types(backend, rng, n, dtype):
    x = rng.normal(size=(n, 2)).astype(dtype)
    assert_spectrum(run_node("DFT", x), transform(x), dtype)


@pytest.mark.full
@pytest.mark.parametrize("n", [1 << 20, 1_000_003, 3**12, 67**3, 2 * 500_009])
def test_long_transforms_are_accurate(rng, n):
    x = rng.normal(size=(1, n, 2)).astype("f4")
    assert_spectrum(run_node("DFT", x), transform(x))


@pytest.mark.backends(0.5, full=1)
@pytest.mark.parametrize("inverse, onesided, parts", [(0, 1, 1), (1, 0, 2), (1, 1, 2)])
def test_one_model_at_many_lengths(backend, rng, inverse, onesided, parts):
    node = f"DFT<inverse = {inverse}, onesided = {onesided}>"
    graph = f"g (float[b, n, {parts}] x) => (y) {{ y = {node}(x) }}"
    model = ow.load(parse(graph).SerializeToString())
    for batch, n in [(2, 12), (1, 2), (3, 3), (1, 64), (2, 65), (1, 331)]:
        x = rng.normal(size=(batch, n, parts)).astype("f4")
        assert_spectrum(model.run({"x": x})["y"], transform(x, None, -2, inverse, onesided))


def short_time(x, step, window, onesided):
    frames = np.lib.stride_tricks.sliding_window_view(x, len(window), 1)[:, ::step]
    return transform((frames * window).swapaxes(2, 3), onesided=onesided)


@pytest.mark.backends(0.2, full=1)
@pytest.mark.parametrize("n, step, parts", [(20, 5, 1), (15, 22, 2), (400, 160, 1)])
def test_short_time_transforms_at_many_lengths(backend, rng, n, step, parts):
    window, onesided = rng.normal(size=n).astype("f4"), int(parts == 1)
    graph = f"g (float[b, l, {parts}] x) => (y) {{ y = STFT<onesided = {onesided}>(x, step, w) }}"
    model = ow.load(parse(graph, step=np.int64(step), w=window).SerializeToString())
    for batch, length in [(2, n + 2 * step + 1), (1, n), (1, n + 4 * step - 1)]:
        x = rng.normal(size=(batch, length, parts)).astype("f4")
        assert_spectrum(model.run({"x": x})["y"], short_time(x, step, window, onesided))


def test_what_a_short_time_transform_may_leave_out(evaluator, rng):
    x, step = rng.normal(size=(2, 14, 1)).astype("f4"), np.int32(3)
    assert_spectrum(run_node("STFT", x, step), short_time(x, 3, np.ones(14), 1))
    expected = short_time(x, 3, np.ones(6), 1)
    assert_spectrum(run_node("STFT", x, step, None, np.int32(6)), expected)
    assert_spectrum(run_node("STFT", x[..., 0], step, None, np.int32(6)), expected)


@pytest.mark.backends(0.1, full=1)
@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(backend, op, periodic):
    for size, dtype in [(2, TensorProto.FLOAT), (401, TensorProto.DOUBLE)]:
        check_against_peer(op, np.int64(size), periodic=periodic, output_datatype=dtype)


@pytest.mark.parametrize("size", [0, 1, 6])
def test_symmetric_windows_are_those_of_numpy(evaluator, size):
    for op, function in [("HannWindow", np.hanning), ("BlackmanWindow", np.blackman)]:
        y = run_node(op, np.int32(size), periodic=0, output_datatype=TensorProto.DOUBLE)
        assert_close(y, function(size).astype("f8"), 0, 1e-15)


def mel_inputs(bands=8, n=16, rate=8000, lower=0, upper=4000):
    return *map(np.int64, (bands, n, rate)), np.float32(lower), np.float32(upper)


@pytest.mark.backends(0.2, full=1)
@pytest.mark.parametrize("settings", [(80, 400, 16000, 0, 8000), (13, 255, 22050, 125, 7600)])
def test_mel_filters(backend, settings):
    check_against_peer("MelWeightMatrix", *mel_inputs(*settings))


REAL, COMPLEX, ONE = np.zeros((1, 8, 1), "f4"), np.zeros((1, 8, 2), "f4"), np.int64(1)


@pytest.mark.parametrize(
    "op, inputs, attributes, message",
    [
        ("DFT", [np.zeros((1, 8, 3), "f4")], {}, "1 for real numbers or 2 for complex"),
        ("DFT", [np.zeros(2, "f4")], {}, "at least rank 2"),
        ("DFT", [COMPLEX], {"onesided": 1}, "takes real numbers"),
        ("DFT", [REAL], {"onesided": 1, "inverse": 1}, "takes complex numbers"),
        ("DFT", [REAL, np.int64(0)], {}, "must be positive, but is 0"),
        ("DFT", [REAL, np.int64(2**62)], {}, "overflows"),
        ("DFT", [REAL, None, np.int64(-1)], {}, "the axis cannot be the last"),
        ("DFT", [REAL, None, np.int64(3)], {}, "no axis 3"),
        ("STFT", [REAL, np.int64(0)], {}, "frame_step must be positive"),
        ("STFT", [REAL, ONE, None, np.int64(9)], {}, "8 samples, fewer than a frame of 9"),
        ("STFT", [REAL, ONE, np.ones(4, "f4"), np.int64(5)], {}, "window's length differ"),
        ("STFT", [COMPLEX, ONE], {}, "takes real numbers"),
        ("HannWindow", [np.int64(-1)], {}, "must not be negative"),
        ("MelWeightMatrix", mel_inputs(rate=0), {}, "sample_rate must be positive"),
        ("MelWeightMatrix", mel_inputs(lower=-1), {}, "lower_edge_hertz must lie between"),
        ("MelWeightMatrix", mel_inputs(upper=6000), {}, "at most half of sample_rate"),
    ],
)
def test_refusals(evaluator, op, inputs, attributes, message):
    with pytest.raises(ow.Error, match=message):
        run_node(op, *inputs, **attributes)


@pytest.mark.parametrize(
    "nodes, shape",
    [
        ("y = DFT(x)", ["n", "m", 2]),
        ("y = DFT<onesided = 1>(x, eight)", ["n", 5, 2]),
        ("y = DFT(x, fed)", ["n", None, 2]),
        ("y = STFT(x, eight, , eight)", ["n", None, 5, 2]),
        ("y = HannWindow(eight)", [8]),
        ("y = MelWeightMatrix(eight, eight, fed, edge, edge)", [5, 8]),
    ],
)
def test_inference(tmp_path, nodes, shape):
    ports = "float[n, m, 1] x, int64 fed, float edge"
    check_inference(tmp_path, ports, nodes, "f4", shape, eight=np.int64(8))


@pytest.mark.parametrize("frame", [16, 20, 521])
def test_an_exported_phase_is_numpy_s_in_the_first_bin(backend, frame, rng):
    """PyTorch's exporter writes atan2 like this."""
    nodes = """z = STFT(x, step, , frame)
        re = Gather<axis = 3>(z, zero)  im = Gather<axis = 3>(z, one)
        slope = Div(im, re)  acute = Atan(slope)  above = Add(acute, pi)  below = Sub(acute, pi)
        is_up = Greater(im, nought)  obtuse = Where(is_up, above, below)
        is_left = Less(re, nought)  y = Where(is_left, obtuse, acute)"""
    integers = {"step": frame, "frame": frame, "zero": 0, "one": 1}
    weights = {name: np.int64(value) for name, value in integers.items()}
    weights |= {"pi": np.float32(np.pi), "nought": np.float32(0)}
    model = parse(f"g (float[1, n, 1] x) => (y) {{ {nodes} }}", **weights)
    x = rng.standard_normal((1, 12 * frame, 1), np.float32)
    spectrum = np.fft.rfft(x.reshape(12, frame).astype("f8"))
    phases = ow.load(model.SerializeToString()).run({"x": x})["y"][0]
    np.testing.assert_allclose(phases[:, 0], np.pi * (spectrum[:, 0].real < 0), atol=1e-6)
    x[0, :frame], x[0, frame : 2 * frame] = 1, np.arange(frame)[:, None] % 2 * 2 - 1
    assert np.isfinite(ow.load(model.SerializeToString()).run({"x": x})["y"]).all()
