"""What a process meets that runs for months, on files from others."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import child
import opweld as ow
from onnx_models import parse, run

EXAMPLE = Path(__file__).parent.parent / "examples" / "model.onnx"
LAYER = """g (float[batch, length, 16] x) => (y) {
    product = MatMul(x, weight)
    y = Softmax(product)
}"""
CALLS = {
    "operator": "ow.relu(x[: rows * columns * 10].reshape(rows, -1))",
    "model": 'model.run({"x": x[: rows * columns * 16].reshape(rows, columns, 16)})',
    "refusal": "with suppress(ow.Error): ow.assign(x[:rows], x[: rows + columns])",
}


@pytest.mark.parametrize("kind", CALLS)
def test_calls_with_changing_sizes_leave_memory_flat(kind, tmp_path):
    onnx.save(parse(LAYER, weight=np.eye(16, dtype=np.float32)), tmp_path / "model.onnx")
    program = f"""
        from contextlib import suppress
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        x, marks = np.ones(200_000, np.float32), []
        model = ow.load("{tmp_path}/model.onnx")
        for call in range(100_000):
            rows, columns = 2 + call % 29, 2 + call % 101
            {CALLS[kind]}
            if call in (10_000, 99_999):
                marks.append(resident())
        print(marks[1] - marks[0])
    """
    assert int(child.run(program, OMP_NUM_THREADS=1)) < 2 << 20


def test_kernels_are_unloaded_with_their_operator_or_model():
    def loaded():
        return Path("/proc/self/maps").read_text().count(ow.info()["cache"])

    before = loaded()
    ops = ow.compile("op f(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] + 41.5 }")
    model = ow.load(parse(LAYER, weight=np.eye(16, dtype=np.float32)).SerializeToString())
    ops.f(np.ones(100, np.float32))
    with_operator = loaded()
    model.run({"x": np.ones((2, 3, 16), np.float32)})
    assert before < with_operator < loaded()
    del ops, model
    assert loaded() == before


ENDLESS = """g (float[1] x) => (y) {
    y = Loop(most, "", x) <body = body (int64 i, bool c, float[1] a) => (bool d, float[1] b) {
        d = Identity(c)
        b = Neg(a)
    }>
}"""


def slow_to_fold():
    nodes = "".join(f"v{k + 1} = MatMul(v{k}, v{k})\n" for k in range(20_000))
    graph = f"g () => (y) {{ {nodes} y = Neg(v20000) }}"
    return parse(graph, v0=np.eye(200, dtype=np.float32))


@pytest.mark.parametrize("call", ['ow.load(source).run({"x": [1]})', "ow.fold(source, target)"])
def test_ctrl_c_stops_long_work_on_a_model(call, tmp_path):
    source = tmp_path / "model.onnx"
    onnx.save(slow_to_fold() if "fold" in call else parse(ENDLESS, most=2**62), source)
    program = f"""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        source, target = "{source}", "{tmp_path}/folded.onnx"
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            {call}
        except KeyboardInterrupt:
            print(os.listdir("{tmp_path}"), ow.load("{EXAMPLE}").run({{"x": [[1, 2, 3]]}})["y"])
    """
    assert child.run(program) == "['model.onnx'] [[2. 0. 6.]]"


@pytest.mark.full
def test_a_model_too_long_for_one_plan_runs_node_by_node():
    nodes = "".join(f"v{k + 1} = MatMul(v{k}, shift)\n" for k in range(10_001))
    shift = np.roll(np.eye(32, dtype=np.float32), 1, axis=1)
    model = parse(f"g (float[n, 32] v0) => (v10001) {{ {nodes} }}", shift=shift)
    x = np.arange(128, dtype=np.float32).reshape(4, 32)
    np.testing.assert_array_equal(run(model, {"v0": x})[0], np.roll(x, 10_001, axis=1))


@pytest.mark.parametrize("fuse", [True, False])
def test_the_names_in_a_model_reach_no_kernel(fuse, tmp_path):
    text = '*/ NAMED "\n#error $(false) %s %n \\'
    model = parse(LAYER, weight=np.eye(16, dtype=np.float32))
    graph = model.graph
    for part in (*graph.input, *graph.output, *graph.initializer, *graph.node):
        part.name += text
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [name + text for name in names]
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = text
    ow.configure(cache=tmp_path, fuse=fuse)
    assert (run(model, {"x" + text: np.ones((2, 3, 16), np.float32)})[0] == 1 / 16).all()
    entries = [path.read_bytes() for path in tmp_path.iterdir()]  # with their text and flags
    assert entries and not any(b"NAMED" in entry for entry in entries)
