"""The command that `scripts/test --arm` builds for 64-bit Arm, under qemu.

It compiles its kernels with the cross compiler, and loads them into itself.
"""

import os
import random
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import tiny_models
import tools
from onnx_cases import all_cases
from onnx_models import assert_close, run_on_peer
from test_narrow_products import OPS, draw
from test_onnx_nodes import check_outputs, expects_noise, loses_its_answer

pytestmark = pytest.mark.full
COMMAND = Path(__file__).resolve().parent.parent / "build" / "arm" / "opweld"
PROCESSORS = {"neondot": "neoverse-n1", "neon": "cortex-a53"}
NODE_CASES = 100
each_isa = pytest.mark.parametrize("isa", PROCESSORS)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    if tools.are_optional:
        pytest.skip("needs the cross compiler, on x86-64")
    assert COMMAND.exists(), "run scripts/test --arm"
    monkeypatch.chdir(tmp_path)


def start(*words, isa="neondot"):
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", PROCESSORS[isa]]
    environment = os.environ | {"OPWELD_CC": "aarch64-linux-gnu-gcc"}
    return subprocess.run([*qemu, COMMAND, *words], env=environment, capture_output=True, text=True)


def run(subject, feeds, *words, results=("y",), isa="neondot"):
    for position, array in enumerate(feeds.values()):
        np.save(f"{position}.npy", array)
    files = [f"{name}={position}.npy" for position, name in enumerate(feeds)]
    outcome = start("run", subject, *files, *words, "-o", "out", isa=isa)
    assert (outcome.returncode, outcome.stderr) == (0, "")  # the evaluator would warn
    return [np.load(f"out/{name}.npy") for name in results]


def run_model(model, feeds, **options):
    onnx.save(model, "model.onnx")
    return run("model.onnx", feeds, results=[port.name for port in model.graph.output], **options)


@each_isa
def test_the_processor_decides_the_vector_set(isa):
    assert f"vector set:  {isa} (" in start("info", isa=isa).stdout


def test_threads_give_the_bits_of_one(rng):
    x = rng.standard_normal((700, 300), np.float32)
    (alone,), (together,) = (run("softmax", {"x": x}, f"--threads={count}") for count in (1, 5))
    assert alone.tobytes() == together.tobytes()
    assert_close(alone, np.exp(x) / np.exp(x).sum(1, keepdims=True))


@each_isa
@pytest.mark.parametrize("kind", [np.int8, np.uint8])
def test_products_of_bytes(isa, kind, rng):
    Path("ops.ow").write_text(OPS)
    a, w = draw(rng, kind, 13, 200), draw(rng, np.int8, 21, 200)
    (y,) = run("ops.ow:rows", {"a": a, "w": w}, isa=isa)
    assert_close(y, a.astype(np.int32) @ w.T)


def test_a_kernel_reports_a_subscript_out_of_range():
    """That takes an atomic operation, for which compilers there call a helper."""
    assert "[7, 5]" in start("run", "gather", "x=[5,6,7]", "indices=[2,0]").stdout
    outcome = start("run", "gather", "x=[5,6,7]", "indices=[2,41]")
    assert outcome.returncode == 1 and "41" in outcome.stderr


@pytest.mark.parametrize(
    "name, isa", [("minilm", "neondot"), ("llama", "neondot"), ("resnet18", "neon")]
)
def test_a_model_runs_as_on_onnx_runtime(name, isa, rng):
    model = tiny_models.load(name)
    feeds = tiny_models.draw_feed(model, rng, 2, 13)
    results = run_model(model, feeds, isa=isa)
    for actual, expected in zip(results, run_on_peer(model, feeds), strict=True):
        assert_close(actual, expected, 1e-3, 1e-4)


def has_only_plain_numbers(case):
    """The command reads no text and no sequences, and .npy has none of the narrow types."""
    return all(
        isinstance(array, np.ndarray)
        and array.dtype.kind in "biuf"
        and array.dtype.type.__module__ == "numpy"
        for side in case.data_sets[0]
        for array in side
    )


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        cases = [
            case
            for case in all_cases()
            if case.is_in_scope and has_only_plain_numbers(case)
            if not loses_its_answer(case) and not expects_noise(case)
        ]
        drawn = random.Random(metafunc.config.getoption("--seed")).sample(cases, NODE_CASES)
        metafunc.parametrize("case", drawn, ids=lambda case: case.name)


def test_a_node_test_of_onnx(case):
    model, (inputs, outputs) = onnx.load_from_string(case.model), case.data_sets[0]
    feeds = dict(zip((port.name for port in model.graph.input), inputs, strict=False))
    check_outputs(case, run_model(model, feeds), outputs)
