"""A model's metadata and threads, and the outputs that a run asks for."""

import pickle

import numpy as np
import onnx
import pytest

import child
import opweld as ow
from onnx_models import assert_close, parse
from test_cli import succeed

TEXT = """g (float[n, 3] x, int64[1] row) => (float[n, 3] y, float[1, 3] picked, at) {
    y = Neg(x)  picked = Gather(x, row)  at = NonZero(x) }"""
X = np.float32([[1, 0, 3], [4, 5, 0]])
FEEDS = {"x": X, "row": [1]}
EXPECTED = {"y": -X, "picked": X[1:], "at": np.array(X.nonzero())}


def load(**options):
    return ow.load(parse(TEXT).SerializeToString(), **options)


def test_metadata_is_that_of_the_file(tmp_path):
    model, entries = parse(TEXT), {"labels": "a\nb\0c", "größe": "", "": "7"}
    assert load().metadata == {}
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, tmp_path / "m.onnx")
    ow.fold(tmp_path / "m.onnx", tmp_path / "folded.onnx")
    assert ow.load(tmp_path / "m.onnx").metadata == entries
    assert ow.load(tmp_path / "folded.onnx").metadata == entries


def test_a_model_has_its_own_threads_also_after_a_pickle():
    text = "g (float[n] x) => (y) { y = Neg(x) }"
    models = [ow.load(parse(text).SerializeToString(), threads=count) for count in (1, 3)]
    program = """if True:
        import os, pickle, numpy as np, opweld as ow
        x = np.ones(1 << 22, "f")
        before = len(os.listdir("/proc/self/task"))
        for model in pickle.loads(bytes.fromhex(os.environ["MODELS"])):
            model.run({"x": x})
            print(len(os.listdir("/proc/self/task")) - before, ow.get_num_threads())"""
    printed = child.run(program, MODELS=pickle.dumps(models).hex(), OMP_NUM_THREADS="2")
    assert printed.split() == ["0", "2", "2", "2"]


@pytest.mark.parametrize("count", [-1, 1.5, "2", 5000, 2**40])
def test_a_wrong_thread_count_is_refused(count):
    with pytest.raises(ow.ArgumentError, match="threads"):
        load(threads=count)


def test_a_run_computes_only_what_its_outputs_need(backend):
    model = load()
    results = model.run(FEEDS | {"row": [9]}, outputs=["at", "y"])  # Gather would refuse that row
    assert list(results) == ["at", "y"]
    for name, result in results.items():
        assert_close(result, EXPECTED[name])
    assert model.run(FEEDS, outputs=()) == {}
    with pytest.raises(ow.SubscriptError):
        model.run(FEEDS | {"row": [9]}, outputs=["picked"])


@pytest.mark.parametrize("step", [1, -2])
def test_outputs_are_written_into_the_callers_arrays(backend, step):
    around = {
        name: np.full((*y.shape[:1], 2 * y.shape[1]), 7, y.dtype) for name, y in EXPECTED.items()
    }
    out = {
        name: array[:, ::-2]
        if step < 0
        else array.ravel()[1 : 1 + array.size // 2].reshape(len(array), -1)
        for name, array in around.items()
    }
    results = load().run(FEEDS, out=out)
    for name, expected in EXPECTED.items():
        assert results[name] is out[name]
        assert_close(out[name], expected)
        assert (around[name] == 7).sum() == expected.size


def test_out_adds_to_outputs(evaluator):
    y = np.empty_like(X)
    assert list(load().run(FEEDS, outputs=["at"], out={"y": y})) == ["at", "y"]
    assert_close(y, -X)


def test_an_owned_tensor_learns_that_it_was_written(gpu):
    y = ow.tensor(np.zeros_like(X), device=gpu)
    load().run(FEEDS | {"x": ow.tensor(X, device=gpu)}, outputs=["y"], out={"y": y})
    assert_close(np.asarray(y), -X)


def test_the_command_line_takes_outputs_too(tmp_path):
    onnx.save(parse(TEXT), tmp_path / "m.onnx")
    model = f"{tmp_path}/m.onnx --outputs y"
    printed = succeed(f"run {model} x=[[1,0,3]] row=[9] --device eval")
    assert printed.startswith("y: f32[1, 3]") and "picked" not in printed
    assert ", 1 kernel" in succeed(f"explain {model}")
    succeed(f"build {model} -o {tmp_path}")
    assert "picked" not in (tmp_path / "m.h").read_text()


def read_only(array):
    array.flags.writeable = False
    return array


SHARED = np.zeros((2, 3), "f")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"outputs": ["pickd"]}, ow.ArgumentError, "no output 'pickd'; did you mean picked"),
        ({"outputs": "y"}, ow.ArgumentError, "a list of names"),
        ({"outputs": [["y"]]}, ow.ArgumentError, "is not the name"),
        ({"out": {"z": SHARED}}, ow.ArgumentError, "no output 'z'"),
        ({"out": SHARED}, ow.ArgumentError, "must be a dict"),
        ({"out": {"y": X.tolist()}}, ow.ArgumentError, "only be written to a tensor"),
        ({"out": {"y": np.zeros((2, 3))}}, ow.DTypeError, r"is f64\[2, 3\], but must be f32"),
        ({"out": {"at": np.zeros((2, 4), "f")}}, ow.DTypeError, r"must be i64\[2, 4\]"),
        ({"out": {"y": np.zeros((3, 3), "f")}}, ow.ShapeError, r"must be f32\[2, 3\]"),
        ({"out": {"y": read_only(X.copy())}}, ow.ArgumentError, "read-only"),
        ({"out": {"y": X[::-1]}}, ow.ArgumentError, "overlaps the input 'x'"),
        ({"out": {"y": SHARED, "picked": SHARED[1:]}}, ow.ArgumentError, "overlaps that for 'y'"),
        (
            {"out": {"y": np.lib.stride_tricks.as_strided(SHARED, strides=(0, 4))}},
            ow.ArgumentError,
            "elements that share memory",
        ),
    ],
)
def test_wrong_outputs_are_refused(evaluator, options, error, message):
    with pytest.raises(error, match=message):
        load().run(FEEDS, **options)
