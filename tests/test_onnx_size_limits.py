"""A run that fails because a size is too large or too small for the model names that size."""

import numpy as np
import onnx
import pytest

import opweld as ow
from onnx_folding import fold
from onnx_models import assert_close, parse, run, run_on_peer
from test_cli import launch

SLICE = "rows = Slice(table, zeros, lengths)"
RANGE = "ids = Range(zero, length, one)"
POSITIONS = {
    "sliced": SLICE,
    "sliced positions": "ids = Slice(positions, zeros, lengths) rows = Gather(table, ids)",
    "sliced and expanded": """short = Slice(positions, zeros, lengths)
        ids = Expand(short, lengths) rows = Gather(table, ids)""",
    "range": f"{RANGE} rows = Gather(table, ids)",
    "range after an empty past": f"""{RANGE}
        later = Add(ids, zero) wide = Unsqueeze(later, zeros) rows = Gather(table, wide)""",
    "range for each of the batch, as in Whisper": f"""{RANGE}
        wide = Unsqueeze(ids, zeros)  batch = Shape<end = 1>(x)  once = Unsqueeze(one, zeros)
        times = Concat<axis = 0>(batch, once)  all = Tile(wide, times) rows = Gather(table, all)""",
    "range on another axis": f"""{RANGE}
        turned = Transpose(table)
        columns = Gather<axis = -1>(turned, ids)
        rows = Transpose(columns)""",
}


def run_with(nodes, shape, size="sequence"):
    model = parse(
        f"""g (float[batch, {size}, width] x) => (float[batch, {size}, width] y) {{
            lengths = Shape<start = 1, end = 2>(x)
            length = Squeeze(lengths)
            {nodes}
            y = Add(x, rows)
        }}""",
        table=np.ones((8, 2), np.float32),
        positions=np.arange(8),
        zeros=[0],
        zero=0,
        one=1,
    )
    return run(model, {"x": np.ones(shape, np.float32)})[0]


@pytest.mark.parametrize("kind", POSITIONS)
def test_the_limit_is_named_before_the_node(kind, backend):
    assert (run_with(POSITIONS[kind], (3, 8, 2)) == 2).all()
    node = "Expand" if "Expand" in POSITIONS[kind] else "(Add|Gather)"
    message = f"^sequence must be at most 8, but is 9: .*{node}"
    with pytest.raises(ow.Error, match=message):
        run_with(POSITIONS[kind], (3, 9, 2))


@pytest.mark.parametrize(
    ("nodes", "shape", "size"),
    [
        (SLICE, (3, 8, 5), "sequence"),  # the width is wrong
        (SLICE, (3, 9, 2), "?"),  # there is no name to give
        (f"{RANGE} later = Add(ids, one) rows = Gather(table, later)", (3, 9, 2), "sequence"),
        ("ids = Range(one, length, one) rows = Gather(table, ids)", (3, 9, 2), "sequence"),
    ],
)
def test_no_limit_is_made_up(nodes, shape, size):
    ow.configure(device="eval")
    with pytest.raises(ow.Error, match=r"^the (Add|Gather) node"):
        run_with(nodes, shape, size)


@pytest.mark.parametrize("length", [5, 10, 11, 20])
def test_a_slice_that_is_empty_is_no_limit(backend, length):
    graph = """g (float[2, L] x) => (float[2, ?] y) {
        length = Shape<start = 1>(x)  end = Min(length, nine)  y = Slice(x, start, end, one) }"""
    model = parse(graph, nine=[9], start=[-2], one=[1])
    x = np.arange(2 * length, dtype=np.float32).reshape(2, length)
    for each in (model, fold(model).model):
        assert_close(*run(each, {"x": x}), x[:, -2 : min(length, 9)])


def test_another_fault_is_not_blamed_on_a_slice():
    graph = """g (float[L] x) => (y) {
        length = Shape(x)  end = Min(length, nine)  y = Slice(x, zero, end, zero, zero) }"""
    with pytest.raises(ow.ShapeError, match=r"^the Slice node .* step along axis 0 is 0"):
        run(parse(graph, nine=[9], zero=[0]), {"x": np.ones(20, np.float32)})


POOL = "MaxPool<kernel_shape = [2, 2], strides = [2, 2]>"
NETWORKS = {  # by the least height and width
    5: "c = Conv(x, w)  top = ReduceMax<keepdims = 0>(c, axes)  y = MatMul(top, dense)",
    2: f"p = {POOL}(x)  y = ReduceMean(p, axes)",
    14: f"c = Conv(x, w)  p = {POOL}(c)  d = Conv(p, w)  y = ReduceMean(d, axes)",
}


def network(least, shape="batch, 1, height, width"):
    weights = {"w": ones(1, 1, 5, 5), "dense": ones(1, 3), "axes": [2, 3]}
    return parse(f"g (float[{shape}] x) => (y) {{ {NETWORKS[least]} }}", **weights)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("least", NETWORKS)
def test_an_image_that_is_too_small_is_named(backend, least):
    source = network(least)
    model = ow.load(source.SerializeToString())
    for height, width in [(least - 1, 20), (20, least - 1), (1, 1), (0, 20)]:
        name, size = ("height", height) if height < least else ("width", width)
        message = f"^{name} must be at least {least}, but is {size}: .* does not fit"
        with pytest.raises(ow.ShapeError, match=message):
            model.run({"x": ones(2, 1, height, width)})
    feeds = {"x": ones(2, 1, least, least)}
    (expected,) = run_on_peer(source, feeds)
    assert_close(model.run(feeds)["y"], expected)
    assert model.run({"x": ones(0, 1, least, least)})["y"].shape == (0, *expected.shape[1:])


@pytest.mark.parametrize("least", [5, 2])
def test_a_fixed_image_that_is_too_small_is_refused_everywhere(least, tmp_path):
    source, x = network(least, f"1, 1, {least - 1}, 8"), ones(1, 1, least - 1, 8)
    message = f"a kernel that spans {least} does not fit along axis 2 of f32[1, 1, {least - 1}, 8]"
    for model in (source, fold(source).model):
        with pytest.raises(ow.ShapeError) as caught:
            run(model, {"x": x})
        assert message in str(caught.value)
    onnx.save(source, tmp_path / "m.onnx")
    assert message in launch(f"build {tmp_path}/m.onnx -o {tmp_path}/m").stderr
    del source.graph.input[:]
    source.graph.initializer.append(onnx.numpy_helper.from_array(x, "x"))
    assert message in fold(source).reason


def test_a_branch_that_is_not_taken_sets_no_limit(evaluator):
    graph = """g (float[1, 1, n] x, bool wide) => (y) {
        p = MaxPool<kernel_shape = [3]>(x)
        y = If(wide) <then_branch = a () => (u) { u = MaxPool<kernel_shape = [9]>(p) },
                      else_branch = b () => (v) { v = Neg(p) }> }"""
    with pytest.raises(ow.ShapeError, match=r"^n must be at least 3, but is 2"):
        run(parse(graph), {"x": ones(1, 1, 2), "wide": np.array(False)})


@pytest.mark.parametrize("node", ["Conv<{}>(x, w)", "MaxPool<{}, kernel_shape = [3]>(x)"])
def test_padding_to_the_same_size_does_not_make_an_empty_image_fit(node, backend):
    node = node.format('auto_pad = "SAME_UPPER"')
    graph = f"g (float[1, 1, n] x) => (y) {{ z = {node} y = ReduceMean(z) }}"
    with pytest.raises(ow.ShapeError, match="^n must be at least 1, but is 0"):
        run(parse(graph, w=np.ones((1, 1, 3), "f")), {"x": np.ones((1, 1, 0), "f")})
