"""--json, and progress on a terminal."""

import json
import os
import pty
import subprocess
import sys

import onnx
import pytest

import opweld as ow
import tiny_models
from onnx_models import parse
from test_cli import find_command, launch, succeed

NAME = 'é "quoted" \\ \n'


@pytest.fixture(autouse=True)
def model_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("g (float[n] x) => (y) { same = Identity(x)  y = Relu(same) }")
    model.graph.output[0].name = model.graph.node[1].output[0] = NAME
    onnx.save(model, "model.onnx")


def table(line):
    return json.loads(succeed(f"{line} --json"))


def test_bench():
    timed = table("bench model.onnx n=1000")
    (kernel,) = timed["kernels"]
    assert (kernel["computes"], kernel["bytes"], kernel["operations"]) == (NAME, 8000, 1000)
    assert kernel["seconds"] == timed["total_seconds"] > 0 and timed["run_seconds"] > 0


def test_fold():
    report = table("fold model.onnx -o small.onnx")
    assert report["nodes"] == {"before": 2, "after": 1} and report["kept"] == []
    assert report["operators"]["Identity"] == {"before": 1, "after": 0}


def test_operators_and_info():
    rows = {(row.pop("domain"), row.pop("operator")): row for row in table("operators")}
    assert rows["com.microsoft", "Gelu"] == {"from_opset": 1, "least_inputs": 1, "most_inputs": 1}
    assert rows["", "Concat"] == {"from_opset": 4, "least_inputs": 1, "most_inputs": None}
    info = table("info")
    assert (info["isa"], info["version"]) == (ow.info()["isa"], ow.__version__)


def test_bytes_that_are_not_text_still_give_json(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE", os.fsdecode(bytes(tmp_path) + b"/\xe9\xed\xa0\x80"))
    assert table("cache")["folder"] == f"{tmp_path}/" + 4 * "\ufffd"


def test_only_tables_are_json():
    assert launch("run model.onnx x=[1] --json").returncode == 2


RUN_MODEL = """import numpy, opweld
model = opweld.load("model.onnx")
shape = [x if isinstance(x, int) else 32 for x in model.inputs[0].shape]
model.run({model.inputs[0].name: numpy.ones(shape, "f")})"""


@pytest.mark.parametrize("door", ["command", "python"])
def test_progress_shows_only_on_a_terminal(tmp_path, monkeypatch, door):
    compiler = tmp_path / "slow-cc"
    compiler.write_text('#!/bin/sh\nsleep 0.35; exec cc "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("OPWELD_CC", str(compiler))
    onnx.save(tiny_models.load("resnet18"), "model.onnx")
    screen, terminal = pty.openpty()
    command = [find_command(), "build", "model.onnx", "-o", "built"]
    if door == "python":
        monkeypatch.setenv("OPWELD_CACHE", str(tmp_path / "empty"))
        command = [sys.executable, "-c", RUN_MODEL]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    os.close(terminal)
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    assert b"\rcompiling kernels: " in shown and shown.endswith(b"\r\x1b[K")
    monkeypatch.setenv("OPWELD_CACHE", str(tmp_path / "also empty"))
    assert not subprocess.run(command, capture_output=True, check=True).stderr
