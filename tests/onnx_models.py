"""Small ONNX models for tests, and ONNX Runtime as an oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import opweld as ow


def parse(graph, opset=21, ir_version=10, **weights):
    """A model from a graph in ONNX's text syntax, with arrays as further initializers."""
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]>\n{graph}'
    )
    for node in [*model.graph.node, *(node for body in model.functions for node in body.node)]:
        if not node.domain:
            node.ClearField("domain")  # as opweld writes it
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model


def describe(name, array):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
    )


def single_node(op, inputs, opset=21, outputs=1, **attributes):
    """The model and its feeds. An input that is None is left out."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    feeds = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [describe(name, array) for name, array in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in results],
    )
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def run(model, feeds):
    return list(ow.load(model.SerializeToString()).run(feeds).values())


def run_on_peer(model, feeds):
    """`model` may also be a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def run_node(op, *inputs, **options):
    """The one output, or a list of several."""
    results = run(*single_node(op, inputs, **options))
    return results[0] if len(results) == 1 else results


def assert_close(actual, expected, rtol=1e-5, atol=1e-6):
    """Types and shapes must be the same, and so must all but floats."""
    if expected is None or isinstance(expected, list):  # an empty optional, or a sequence
        assert type(actual) is type(expected)
        for pair in zip(actual or (), expected or (), strict=True):
            assert_close(*pair, rtol, atol)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def check_against_peer(op, *inputs, rtol=1e-5, atol=1e-6, **options):
    model, feeds = single_node(op, inputs, **options)
    for actual, expected in zip(run(model, feeds), run_on_peer(model, feeds), strict=True):
        assert_close(actual, expected, rtol, atol)


def check_inference(folder, ports, nodes, dtype, shape, opset=21, **weights):
    """Folding must know this type and shape of `y`. An extent is a number, None for any, or "n"
    or "m": the first extent of an input that has that name."""
    axes = [axis for axis, extent in enumerate(shape) if extent is not None]
    names = [shape[axis] if shape[axis] in ("n", "m") else f"extent{axis}" for axis in axes]
    numbers = {f"extent{d}": np.int64([size]) for d, size in enumerate(shape) if type(size) is int}
    symbols = {}
    for port in parse(f"g ({ports}) => (y) {{ {nodes} }}").graph.input:
        for d, extent in enumerate(port.type.tensor_type.shape.dim):
            symbols.setdefault(extent.dim_param, f"Shape<start = {d}, end = {d + 1}>({port.name})")
    graph = f"""g ({ports}) => (excess, rank, like) {{
        {nodes}
        {" ".join(f"{name} = {symbols[name]}" for name in "nm" if name in names)}
        wanted = Concat<axis = 0>({", ".join(["unit", *names])})
        extents = Shape(y)
        chosen = Gather(extents, axes)
        found = Concat<axis = 0>(unit, chosen)
        excess = Sub(found, wanted)
        rank = Size(extents)
        like = CastLike(unit, y) }}"""
    model = parse(graph, opset, unit=np.int64([1]), axes=np.int64(axes), **numbers, **weights)
    onnx.save(model, folder / "source.onnx")
    assert ow.fold(folder / "source.onnx", folder / "folded.onnx").nodes.after == 0
    initializers = onnx.load(folder / "folded.onnx").graph.initializer
    results = {weight.name: numpy_helper.to_array(weight) for weight in initializers}
    assert not results["excess"].any()
    assert (results["like"].dtype, results["rank"]) == (dtype, len(shape))
