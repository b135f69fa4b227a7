"""Reading and writing ONNX files: what survives, external data, and files that are wrong."""

import os
import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import opweld as ow
from bench.folding import allocated_bytes
from onnx_folding import fold
from onnx_models import assert_close, parse, run, run_on_peer
from oracle import DTYPES, TYPES

pytestmark = pytest.mark.usefixtures("evaluator")

ADD = "g (float[300] x) => (float[300] y) { y = Add(x, w) }"
W = np.arange(300, dtype=np.float32)
UNKNOWN_FIELD = b"\xba\x3e\x03new"  # number 999


def described_model():
    model = parse("g (float[n, 3] x) => (float[n, 3] y) { t = Add(x, w) y = Elu<alpha = 2.0>(t) }")
    graph = model.graph
    graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, [3], [1, 2, 3]))
    graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, ["n", 3]))
    graph.node[0].name, graph.node[1].name = "première", "second"
    model.producer_name, model.model_version = "producer", 7
    parts = [model, graph, graph.node[1], graph.initializer[0], graph.input[0], *graph.value_info]
    for number, part in enumerate(parts):
        part.metadata_props.add(key="key", value=str(number))
    for number, part in enumerate([*parts, graph.node[1].attribute[0]]):
        part.doc_string = f"part {number}"
        part.MergeFromString(UNKNOWN_FIELD)
    return model


def test_names_metadata_and_unknown_fields_survive():
    model = described_model()
    assert fold(model).model.SerializeToString() == model.SerializeToString()


def test_foreign_operators_and_types_pass_through():
    graph = """g (float[2] x, string[1] s) => (seq(seq(float[2])) y, string[1] z) {
        a = local.Mystery<names = ["a", "b"]>(x, pairs)
        y = ImageDecoder(a)
        z = StringConcat(s, text) }"""
    model = parse(graph, text=np.array(["tail"], object))
    model.graph.initializer.append(helper.make_tensor("pairs", TensorProto.COMPLEX64, [1], [1j]))
    assert fold(model).model.graph == model.graph
    with pytest.raises(ow.UnsupportedError) as caught:
        run(model, {})
    for words in (
        "Mystery",
        "ImageDecoder",
        "StringConcat",
        "string",
        "complex64",
        "sequence",
    ):
        assert words in str(caught.value)


@pytest.mark.parametrize("name", TYPES)
def test_elements_may_be_listed_instead_of_raw(name):
    values = np.array([0, 1, 100, -3]).astype(DTYPES[name])
    model = parse("g () => (y) { y = Concat<axis = 0>(w, w) }")
    kind = helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(helper.make_tensor("w", kind, [4], values))
    assert_close(run(model, {})[0], np.tile(values, 2), 0, 0)


def test_a_sparse_weight():
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    values = numpy_helper.from_array(np.float32([5, 6]), "w")
    indices = numpy_helper.from_array(np.int64([[0, 1], [1, 2]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    assert run(model, {"x": np.ones((2, 3), np.float32)})[0].tolist() == [[1, 6, 1], [1, 1, 7]]
    assert fold(model).model.graph == model.graph


def test_nodes_may_come_in_any_order():
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(b) b = Exp(a) a = Relu(x) }")
    assert run(model, {"x": [-1]})[0] == -1 and fold(model).ops == "Relu Exp Neg"


def store_externally(weight, **entries):
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))


def external_model(folder, **entries):
    model = parse(ADD, w=W)
    store_externally(model.graph.initializer[0], **entries)
    folder.mkdir(exist_ok=True)
    (folder / "w.bin").write_bytes(b"odd" + W.tobytes())
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_both_ways(tmp_path):
    source = external_model(tmp_path / "in", location="w.bin", offset=3, length=W.nbytes)
    assert np.array_equal(ow.load(source).run({"x": W})["y"], 2 * W)
    ow.fold(source, tmp_path / "out.onnx")
    assert sorted(os.listdir(tmp_path)) == ["in", "out.onnx", "out.onnx.data"]
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    (weight,) = onnx.load(tmp_path / "out.onnx").graph.initializer
    assert np.array_equal(numpy_helper.to_array(weight), W)


@pytest.mark.parametrize(
    "entries, words",
    [
        ({"location": "../other/w.bin"}, "outside the model's folder"),
        ({"location": "{root}/other/w.bin"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "."}, "not a file|outside"),
        ({"location": "absent.bin"}, "No such file"),
        ({"offset": 3}, "no location"),
        ({"location": "w.bin", "offset": 4, "length": 1200}, "has only 1203"),
        ({"location": "w.bin", "offset": -1}, "offset or length '-1'"),
        ({"location": "w.bin", "offset": 3, "length": 8}, "1200 bytes, but it has 8"),
    ],
)
def test_wrong_external_data(tmp_path, entries, words):
    external_model(tmp_path / "other")
    entries = {key: str(value).format(root=tmp_path) for key, value in entries.items()}
    source = external_model(tmp_path / "in", **entries)
    (tmp_path / "in" / "link").symlink_to(tmp_path / "other" / "w.bin")
    with pytest.raises(ow.Error, match=words) as caught:
        ow.load(source)
    assert "'w'" in str(caught.value)


@pytest.mark.parametrize("target", ["model.onnx", "w.bin", "soft", "hard", "../in/model.onnx"])
def test_the_input_is_never_replaced(tmp_path, target):
    source = external_model(tmp_path / "in", location="w.bin", offset=3)
    (source.parent / "soft").symlink_to(source)
    (source.parent / "hard").hardlink_to(source)
    before = {file: file.read_bytes() for file in source.parent.iterdir()}
    with pytest.raises(ow.Error, match="would replace a file of the input"):
        ow.fold(source, source.parent / target)
    assert {file: file.read_bytes() for file in source.parent.iterdir()} == before


def large_model(folder, count):
    """Its weight is a hole in a file, but for a 7 at the end."""
    model = parse("g (int64[1] i) => (uint8[1] y) { y = Gather(w, i) }", w=np.uint8([0]))
    model.graph.initializer[0].dims[0] = count
    store_externally(model.graph.initializer[0], location="w.bin")
    with open(folder / "w.bin", "wb") as file:
        file.seek(count - 1)
        file.write(b"\7")
    (folder / "large.onnx").write_bytes(model.SerializeToString())
    return folder / "large.onnx"


@pytest.mark.parametrize("count", [1 << 27, pytest.param(9 << 28, marks=pytest.mark.full)])
def test_folding_allocates_nothing_for_untouched_weights(tmp_path, count):
    source, target = large_model(tmp_path, count), tmp_path / "out.onnx"
    assert allocated_bytes(source, target) < 1 << 23
    assert ow.load(target).run({"i": [count - 1]})["y"] == 7
    (tmp_path / "out.onnx.data").unlink()


@pytest.mark.full
def test_a_model_that_grows_past_2_gb_gets_external_data(tmp_path):
    graph = """g (int64[1] i) => (uint8[1] y) {
        w = ConstantOfShape<value = uint8[1] {7}>(count)  y = Gather(w, i) }"""
    onnx.save(parse(graph, count=[9 << 28]), tmp_path / "fill.onnx")
    ow.fold(tmp_path / "fill.onnx", tmp_path / "out.onnx", growth_limit=1 << 32)
    assert (tmp_path / "out.onnx.data").stat().st_size == 9 << 28
    assert run_on_peer(tmp_path / "out.onnx", {"i": np.int64([-1])})[0] == 7
    (tmp_path / "out.onnx.data").unlink()


def nested_ifs(depth):
    nodes = "r0 = Neg(x)"
    for level in range(depth):
        nodes = f"""r{level + 1} = If(c) <then_branch = a () => (float[1] r{level}) {{ {nodes} }},
                                         else_branch = b () => (float[1] e) {{ e = Abs(x) }}>"""
    return f"g (float[1] x, bool c) => (float[1] r{depth}) {{ {nodes} }}"


@pytest.mark.parametrize("name", ["model.onnx", "other.onnx"])
def test_the_external_data_of_a_function_moves_too(tmp_path, name):
    graph = """g (float[300] x) => (float[300] y) { t = local.f(x) n = Neg(w) y = Mul(t, n) }
        <domain: "local", opset_import: ["" : 21]>
        f (v) => (r) { r = Add(v, k) }"""
    model = parse(graph, w=W)
    constant = helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(3 * W))
    model.functions[0].node.insert(0, constant)
    source, target = tmp_path / "model.onnx", tmp_path / "folded" / name
    target.parent.mkdir()
    options = {"location": "model.onnx.data", "convert_attribute": True}
    onnx.save(model, source, save_as_external_data=True, **options)
    ow.fold(source, target)
    assert_close(run_on_peer(target, {"x": W})[0], 4 * W * -W)


def test_external_data_is_not_moved_away_under_training_info(tmp_path):
    model = parse(ADD, w=W)
    model.training_info.add()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    with pytest.raises(ow.UnsupportedError, match="training_info"):
        ow.fold(tmp_path / "model.onnx", tmp_path / "folded.onnx")


def nested_functions(depth, calls=1):
    text = "g (float[1] x) => (float[1] y) { y = local.f0(x) }"
    for level in range(depth):
        op = f"local.f{level + 1}" if level + 1 < depth else "Neg"
        nodes = " ".join(f"v{i + 1} = {op}(v{i})" for i in range(calls))
        text += f"""<domain: "local", opset_import: ["" : 21, "local" : 1]>
                    f{level} (v0) => (v{calls}) {{ {nodes} }}"""
    return text


def test_nesting_up_to_the_limit():
    assert run(parse(nested_ifs(30)), {"x": [2], "c": True})[0] == -2
    assert run(parse(nested_functions(32)), {"x": [2]})[0] == -2


def with_shape(*dims):
    model = parse(ADD, w=W)
    model.graph.initializer[0].dims[:] = dims
    return model


WRONG_MODELS = {
    "cycle": lambda: parse("g (float[1] x) => (y) { a = Add(x, y) y = Neg(a) }"),
    "reads 'lost', which nothing defines": lambda: parse("g () => (y) { y = Neg(lost) }"),
    "nothing defines the output 'y'": lambda: parse("g (float[1] x) => (y) { z = Neg(x) }"),
    "'y' is defined twice": lambda: parse("g (float[1] x) => (y) { y = Neg(x) y = Abs(x) }"),
    "takes 1204 bytes, but it has 1200": lambda: with_shape(301),
    "no possible shape": lambda: with_shape(2**62, 2**62),
    "weight 'w' has rank 33": lambda: with_shape(300, *[1] * 32),
    "more than 32 deep": lambda: parse(nested_functions(33)),
    "calls itself": lambda: parse(nested_functions(2).replace("Neg", "local.f0")),
    "nodes with its functions written out": lambda: parse(nested_functions(30, calls=2)),
}


@pytest.mark.parametrize("words", WRONG_MODELS)
def test_a_wrong_model_is_refused(words):
    model = WRONG_MODELS[words]()
    for door in (ow.load, fold):
        with pytest.raises(ow.ModelError, match=re.escape(words)):
            door(model.SerializeToString())


def test_a_cut_file_is_refused():
    whole = parse(nested_ifs(2), w=W[:5]).SerializeToString()
    for length in range(len(whole) - len(b"B\x09\x0a\x05local\x10\x01")):
        with pytest.raises(ow.Error):
            ow.load(whole[:length])


def test_a_corrupt_file_gives_an_error_or_a_model(request, rng, tmp_path):
    """Anything else would end this process."""
    wholes = [described_model(), parse(nested_ifs(2), w=[1]), parse(nested_functions(2))]
    outcomes = set()
    for turn in range(30_000 if request.config.getoption("--full") else 1500):
        content = bytearray(wholes[turn % len(wholes)].SerializeToString())
        for place in rng.integers(len(content), size=rng.integers(1, 3)):
            content[place] = rng.choice([rng.integers(256), content[place] ^ 1 << rng.integers(8)])
        (tmp_path / "in.onnx").write_bytes(content)
        for door in (ow.load, lambda source: ow.fold(source, tmp_path / "out.onnx")):
            try:
                door(tmp_path / "in.onnx")
                outcomes.add("read")
            except ow.Error as error:
                outcomes.add(type(error))
    assert outcomes >= {"read", ow.ModelError, ow.UnsupportedError}
