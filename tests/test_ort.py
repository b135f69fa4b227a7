"""opweld.ort beside ONNX Runtime itself."""

import numpy as np
import onnx
import onnxruntime
import pytest

import opweld as ow
from onnx_models import parse
from opweld import ort

pytestmark = pytest.mark.usefixtures("evaluator")
X = np.float32([[1, -2, 3]])


@pytest.fixture
def path(tmp_path):
    model = parse(
        """g (float[batch, 3] x, float[3] w) => (float[batch, 3] y, int64[batch, 1] top, bool any) {
            y = Mul(x, w)  top = ArgMax<axis = 1>(y)
            high = ReduceMax<keepdims = 0>(y)  any = Cast<to = 9>(high) }""",
        w=np.float32([1, 2, -1]),
    )
    model.producer_name, model.model_version, model.graph.doc_string = "a test", 300, "é"
    onnx.helper.set_model_props(model, {"characters": "a\nb"})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def describe(runtime, path):
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = runtime.ExecutionMode.ORT_SEQUENTIAL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 1)
    session = runtime.InferenceSession(path, options, [("CPUExecutionProvider", {})])
    ports = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    names = "custom_metadata_map producer_name version domain graph_name graph_description"
    runs = [
        session.run(None, {"x": X}),
        session.run([], {"x": X.tolist(), "w": -X[0]}),
        session.run(["top", "y"], {"x": X}, runtime.RunOptions()),
    ]
    return (
        [[(port.name, port.type, port.shape) for port in kind] for kind in ports],
        [getattr(session.get_modelmeta(), name) for name in names.split()],
        [[(result.dtype, result.tolist()) for result in results] for results in runs],
        (session.get_providers(), session.get_provider_options(), runtime.get_device()),
    )


def test_a_session_answers_alike(path):
    assert describe(ort, path) == describe(onnxruntime, path)
    assert describe(ort, path.read_bytes()) == describe(onnxruntime, path)


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_the_options_have_its_attributes_and_defaults(kind):
    ours, theirs = getattr(ort, kind)(), getattr(onnxruntime, kind)()
    names = [name for name in dir(theirs) if name[0] != "_" and not callable(getattr(theirs, name))]
    for name in names:
        value = getattr(theirs, name)
        assert getattr(ours, name) == getattr(value, "value", value), name
    with pytest.raises(AttributeError):
        ours.intra_op_threads = 1


def test_what_is_obeyed(path):
    folded = path.with_name("folded.onnx")
    options = ort.SessionOptions(intra_op_num_threads=3, optimized_model_filepath=str(folded))
    assert ort.InferenceSession(path, options).model._threads == 3
    assert onnxruntime.InferenceSession(folded).run(["y"], {"x": X})[0].tolist() == [[1, -4, -3]]


def test_a_seed_repeats_random_numbers(monkeypatch):
    monkeypatch.setattr(ort, "_defaults", {})
    model = parse("g () => (y) { y = RandomUniform<shape = [4]>() }").SerializeToString()
    ort.set_seed(5)
    first, second = (ort.InferenceSession(model).run(None, {})[0] for _ in range(2))
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize(
    "use",
    [
        lambda path: ort.InferenceSession(path, ort.SessionOptions(enable_profiling=True)),
        lambda path: ort.InferenceSession(path).io_binding(),
        lambda path: ort.InferenceSession(
            path, ort.SessionOptions(optimized_model_filepath=path.with_suffix(".ort"))
        ),
        lambda _: ort.SessionOptions().register_custom_ops_library("ops.so"),
        lambda _: ort.SessionOptions().add_session_config_entry("session.load_model_format", "ORT"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(path, use):
    with pytest.raises(ow.UnsupportedError):
        use(path)


def test_another_provider_is_skipped_with_a_warning(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = ort.InferenceSession(path, providers=["CUDAExecutionProvider"])
    with pytest.raises(ValueError, match="'x'"):
        session.run(None, {})


@pytest.mark.parametrize(
    "declared, feed",
    [
        ("float[n, 3]", [np.ones(3), np.arange(3.0)]),
        ("float[n, 3]", [[1, 2, None], X[0]]),
        ("float[a, b, 3]", [[X[0], X[0]]]),
        ("float[a, b, 3]", [X[:0]]),
        ("bool[n, 2]", [np.array([True, False])]),
        ("int64", np.int64([16000])),
        ("int64", [16000]),
    ],
)
def test_feeds_and_names_as_programs_give_them(declared, feed):
    model = parse(f"g ({declared} x) => (y) {{ y = Identity(x) }}").SerializeToString()

    def result(runtime):
        session = runtime.InferenceSession(model)
        names = (port.name for port in set(session.get_outputs()))
        (y,) = session.run(names, {"x": feed, "mask": None})
        return y.ravel() if declared == "int64" else y  # which there has the rank that was fed

    ours, theirs = result(ort), result(onnxruntime)
    np.testing.assert_array_equal(ours, theirs, strict=True)
