"""Steps that differ only in constants share a kernel, and kernels compile in batches."""

import shlex

import numpy as np
import pytest

import opweld as ow
from onnx_models import assert_close, parse, run, run_on_peer
from test_compiling import REAL_COMPILER, write_compiler


@pytest.fixture(autouse=True)
def cache(tmp_path):
    ow.configure(cache=tmp_path / "cache")
    return tmp_path / "cache"


def kernels_compiled_by(model, feeds):
    before = ow.info()["compilations"]
    for actual, expected in zip(run(model, feeds), run_on_peer(model, feeds), strict=True):
        assert_close(actual, expected, atol=1e-5)
    return ow.info()["compilations"] - before


@pytest.mark.parametrize(
    ("batch", "take"),
    [
        ("n", "x{t} = Gather<axis = 1>(x, t{t})"),
        ("1", "s{t} = Slice(x, from{t}, to{t}, axis) x{t} = Squeeze(s{t}, axis)"),
    ],
    ids=["gather", "slice"],
)
def test_an_unrolled_recurrence_needs_a_handful_of_kernels(batch, take, rng):
    steps = [
        f"""{take.format(t=t)} a{t} = MatMul(x{t}, w) b{t} = MatMul(h{t}, u)
            c{t} = Add(a{t}, b{t}) h{t + 1} = Tanh(c{t})"""
        for t in range(50)
    ]
    model = parse(
        f"g (float[{batch}, 50, 24] x, float[{batch}, 32] h0) => (h50) {{ {' '.join(steps)} }}",
        w=rng.standard_normal((24, 32), "f") / 5,
        u=rng.standard_normal((32, 32), "f") / 9,
        **{f"t{t}": np.int64(t) for t in range(50)},
        **{f"from{t}": np.int64([t]) for t in range(50)},
        **{f"to{t}": np.int64([t + 1]) for t in range(50)},
        axis=np.int64([1]),
    )
    rows = 3 if batch == "n" else 1
    feeds = {"x": rng.standard_normal((rows, 50, 24), "f"), "h0": np.zeros((rows, 32), "f")}
    assert kernels_compiled_by(model, feeds) <= 7


def side_by_side(kind, op, constants, extents):
    """One node for each constant, with an input of its own."""
    numbers = range(len(constants))
    inputs = ", ".join(f"{kind}[{extents[i]}] x{i}" for i in numbers)
    nodes = " ".join(f"y{i} = {op}(x{i}, k{i})" for i in numbers)
    graph = f"g ({inputs}) => ({', '.join(f'y{i}' for i in numbers)}) {{ {nodes} }}"
    feeds = {f"x{i}": (np.arange(extents[i]) - 100).astype(constants.dtype) for i in numbers}
    return parse(graph, **{f"k{i}": constants[i] for i in numbers}), feeds


@pytest.mark.parametrize(
    ("kind", "op", "constants"),
    [
        ("float", "Mul", np.float32([3, -0.3, np.inf, 1e30])),
        ("double", "Max", np.float64([3, -0.3, -np.inf, 1e300])),
        ("int64", "Add", np.int64([3, -7, -(2**63) + 200, 2**62])),
        ("int8", "Less", np.int8([3, -7, -100, 100])),
    ],
)
def test_constants_and_extents_become_arguments(kind, op, constants):
    model, feeds = side_by_side(kind, op, constants, [301, 333, 515, 777])
    assert kernels_compiled_by(model, feeds) == 1


FUNCTIONS = ["Neg", "Abs", "Relu", "Floor", "Ceil", "Sign"]


def functions(names):
    inputs = ", ".join(f"float[n{name}] x{name}" for name in names)
    nodes = " ".join(f"y{name} = {name}(x{name})" for name in names)
    model = parse(f"g ({inputs}) => ({', '.join(f'y{name}' for name in names)}) {{ {nodes} }}")
    return model, {f"x{name}": np.float32([-1.5, 0, 2.25]) for name in names}


def test_one_compiler_takes_a_batch_whose_kernels_are_found_one_by_one(tmp_path):
    log = tmp_path / "log"
    script = f'echo ran >> {shlex.quote(str(log))}; exec {REAL_COMPILER} "$@"'
    ow.configure(cc=write_compiler(tmp_path / "cc", script))
    assert kernels_compiled_by(*functions(FUNCTIONS[:4])) == 4
    assert log.read_text() == "ran\n"
    assert kernels_compiled_by(*functions(FUNCTIONS[::-1])) == 2
    assert kernels_compiled_by(*functions(FUNCTIONS[1::2])) == 0


@pytest.mark.parametrize("damage", ["deleted", "truncated", "shared", "swapped"])
def test_a_damaged_batch_is_built_again(damage, cache):
    kernels_compiled_by(*functions(FUNCTIONS[:3]))
    (batch,) = cache.glob("*.batch")
    if damage == "swapped":
        kernels_compiled_by(*functions(FUNCTIONS[3:]))
        (other,) = set(cache.glob("*.batch")) - {batch}
        other.rename(batch)
    elif damage == "shared":
        batch.chmod(0o664)
    else:
        start = batch.read_bytes()[:5000]
        batch.unlink()
        if damage == "truncated":
            batch.write_bytes(start)
    assert [kernels_compiled_by(*functions(FUNCTIONS[:3])) for _ in range(2)] == [3, 0]
