"""Whole models on a GPU: one plan for every size, resident weights, and few waits."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import child
import free_graphs
import opweld as ow
import stand_in
import tiny_models
import tools
from bench import models
from onnx_models import assert_close, parse, run_on_peer
from test_cuda_text import compile_cleanly
from test_models import transfers
from test_oclgrind import simulate

# Importing the scenarios would start the driver.
SCENARIOS = Path(__file__).with_name("model_scenarios.py").read_text()


def mostly_full(names, *by_default):
    return [pytest.param(x, marks=[pytest.mark.full] * (x not in by_default)) for x in names]


def load(model):
    return ow.load(model.SerializeToString())


def explain_tiny(name, rng, batch, length, form):
    model = tiny_models.load(name)
    return ow.explain(load(model), tiny_models.draw_feed(model, rng, batch, length), emit=form)


@pytest.mark.parametrize("name", mostly_full(models.NAMES, "minilm", "resnet18"))
def test_after_one_run_no_size_compiles_or_uploads_a_weight(request, name, gpu, rng):
    model = tiny_models.load(name)
    loaded = load(model)
    loaded.run(tiny_models.draw_feed(model, rng, 3, 37))
    is_exhaustive = request.config.getoption("--full") and name == "minilm"
    lengths = range(1, 513) if is_exhaustive else [1, 2, 512, *rng.integers(3, 512, 5)]
    for batch, length in [(70, 9), *((rng.integers(1, 4), length) for length in lengths)]:
        feed, before = tiny_models.draw_feed(model, rng, batch, length), ow.info()
        assert models.worst_error(loaded.run(feed).values(), run_on_peer(model, feed)) < 1e-4
        assert ow.info()["compilations"] == before["compilations"]
        assert ow.info()["uploads"] == before["uploads"] + len(feed)


@pytest.mark.parametrize("device", mostly_full(["opencl", "cuda"], "cuda"))
@pytest.mark.parametrize("name", mostly_full(models.NAMES, "minilm", "llama", "vit"))
def test_the_least_and_the_largest_feeds_have_one_plan(name, device, rng):
    ow.configure(device=device)
    plan = explain_tiny(name, rng, 1, 1, "plan")
    assert plan == explain_tiny(name, rng, 64, 512, "plan")
    # ResNet's convolutions all have windows or strides, so only its classifier suits cuBLAS.
    least = 1 if name == "resnet18" else 3
    assert (plan.count("\nmultiply(") >= least) == (device == "cuda")


def drawn_graphs(request, count):
    names = list(free_graphs.NODES)
    if request.config.getoption("--full"):
        return names
    return ["many rows", *random.Random(request.config.getoption("--seed")).sample(names, count)]


def test_a_schedule_is_right_at_every_size(request, gpu, rng):
    for name in drawn_graphs(request, 2):
        free_graphs.check(name, free_graphs.SHAPES, rng)


@pytest.mark.full
@pytest.mark.parametrize("name", free_graphs.NODES)
def test_no_size_races_or_strays(name, tmp_path):
    program = f"""
import free_graphs
for shape in free_graphs.SMALL_SHAPES:
    free_graphs.check({name!r}, [shape], np.random.default_rng(0))
    after(shape)"""
    assert not simulate(tmp_path, program)


@pytest.mark.parametrize("name", ["rows", "columns", "sum of all", "sum of columns", "product"])
def test_no_kernel_leaves_a_long_tensor_to_few_blocks(name):
    """The profile would need a device, so this follows the plan's arithmetic."""
    ow.configure(device="opencl")
    shape = (1 << 20, 2) if "columns" in name else (2, 1 << 20)
    plan = ow.explain(load(free_graphs.make_model(name)), {"x": np.empty(shape, "f")}, emit="plan")
    registers = dict(zip(("r0", "r1"), shape, strict=True))
    operations = {"+": int.__add__, "*": int.__mul__, "/": int.__floordiv__, "%": int.__mod__}
    for target, left, sign, right in re.findall(r"^(r\d+) = (\S+) (\S+) (\S+)$", plan, re.M):
        operands = (registers[x] if x in registers else int(x) for x in (left, right))
        registers[target] = (operations | {"min": min, "max": max})[sign](*operands)
    counts = re.findall(r"^launch \w+\(.*\bx\b.*\), (\w+) tasks", plan, re.M)
    assert counts and all(int(registers.get(count, count)) >= 64 for count in counts)


def test_the_cuda_text_of_a_model_is_lean(rng):
    compiled = compile_cleanly(explain_tiny("minilm", rng, 1, 1, "cuda"), "sm_90")
    assert compiled.local_bytes == 0 and compiled.widest("ld") == compiled.widest("st") == 16


def test_variants_share_weights_and_what_is_computed_from_them(gpu, rng):
    graph = """g (float[n, 128] x, bool flag) => (y) {
        square = MatMul(w, w)
        flipped = Slice(v, start, end, zero, back)
        product = MatMul(x, square)
        sum = Add(product, flipped)
        y = If(flag) <then_branch = a () => (z) { z = Neg(sum) },
                      else_branch = b () => (z) { z = Abs(sum) }>
    }"""
    weights = {"w": rng.standard_normal((128, 128), "f"), "v": rng.standard_normal(199, "f")}
    numbers = {"start": 128, "end": 0, "zero": 0, "back": -1}
    model = parse(graph, **weights, **{name: np.int64([x]) for name, x in numbers.items()})
    loaded, uploads = load(model), []
    for rows, flag in [(3, True), (3, False), (0, False), (70, True)]:
        feed = {"x": rng.standard_normal((rows, 128), "f"), "flag": np.array(flag)}
        before = transfers()
        assert_close(loaded.run(feed)["y"], run_on_peer(model, feed)[0], 1e-4, 1e-3)
        uploads.append((transfers() - before)[0])
    assert uploads[1:] == [1, 0, 1]


def test_a_steering_value_is_read_from_the_host_if_that_has_it(gpu):
    model = load(parse("g (float[6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }"))
    x, shape = ow.tensor(np.arange(6, dtype="f"), gpu), ow.tensor(np.int64([2, 3]), gpu)
    model.run({"x": x, "shape": shape})
    before = transfers()
    y = model.run({"x": x, "shape": shape})["y"]
    assert list(transfers() - before) == [0, 0]
    assert_close(y.numpy(), np.arange(6, dtype="f").reshape(2, 3))


@pytest.mark.full
def test_weights_may_exceed_the_largest_allocation(gpu):
    """With 1 GB, PoCL gives at most 256 MB at a time."""
    program = """
        from onnx_models import parse
        graph = "g (int64 i) => (y) { p = Gather(a, i) q = Gather(b, i) r = Gather(c, i) "
        weights = {name: np.full(25_000_000, i + 1, "f") for i, name in enumerate("abc")}
        model = parse(graph + "s = Mul(p, q) y = Add(s, r) }", **weights)
        print(ow.load(model.SerializeToString()).run({"i": 24_999_999})["y"])"""
    variables = {"OPWELD_DEVICE": gpu, "POCL_MEMORY_LIMIT": 1, "PYTHONPATH": stand_in.TESTS}
    assert child.run(program, **variables) == "5.0"


@pytest.mark.parametrize("name", re.findall(r"^def check_(\w+)", SCENARIOS, re.MULTILINE))
def test_on_the_stand_in(name):
    tools.require(stand_in.nvidia_files("include/cuda.h"), "cuda.h")
    program = f"import model_scenarios; model_scenarios.check_{name}(); model_scenarios.finish()"
    child.run(program, **stand_in.environment(memory=(64 if "full" in name else 1024) << 20))


@pytest.mark.full
@pytest.mark.parametrize("name", ["minilm", "resnet18"])
def test_a_real_model_on_the_stand_in(name):
    tools.require(stand_in.nvidia_files("include/cuda.h"), "cuda.h")
    program = f"import model_scenarios as s; s.run_on_a_stream({name!r}); s.finish()"
    child.run(program, **stand_in.environment())
