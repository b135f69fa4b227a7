"""Builds with --carry, against the library's states and ONNX Runtime."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import test_states
from onnx_models import assert_close
from test_cli import launch, succeed
from test_standalone import WARNINGS, in_a_folder  # noqa: F401
from test_states import Peer, decoder, empty_past, graph, normal, tokens

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
# The first output is y, of f32. Its shape comes first among the results' shapes.
SHIM = """
#include "m.h"
#include <stdlib.h>
#include <string.h>

static m_weights weights;
static m_state state;
static char workspace[1 << 22];

int start(long long capacity) {
    m_reset(&state);
    state.capacity = capacity;
    return weights.bytes ? 0 : (int)m_load(&weights, "m.weights", NULL);
}

int step(const m_sizes *sizes, const m_inputs *inputs, float **y, int64_t *shape) {
    m_results results;
    m_status status =
        m_step(&weights, &state, sizes, inputs, &results, workspace, sizeof workspace, NULL);
    *y = results.outputs.y;
    memcpy(shape, results.shapes.y, sizeof results.shapes.y);
    return status;
}
"""


class Refused(Exception):
    pass


class Built:
    """Runs like a state. `sizes` gives the members of m_sizes for some feeds."""

    def __init__(self, model, arguments, sizes, rank):
        onnx.save(model, "model.onnx")
        succeed(f"build model.onnx {arguments} -o . --name m")
        Path("shim.c").write_text(SHIM)
        command = [
            "gcc",
            *WARNINGS,
            "-O1",
            "-shared",
            "-fPIC",
            "shim.c",
            "m.c",
            "-o",
            "m.so",
            "-lm",
        ]
        subprocess.run(command, check=True)
        self.library, self.sizes, self.rank = ctypes.CDLL(Path("m.so").resolve()), sizes, rank

    def start(self, capacity):
        assert self.library.start(ctypes.c_longlong(capacity)) == 0

    def run(self, feeds):
        arrays = [np.ascontiguousarray(array) for array in feeds.values()]
        inputs = np.array([array.ctypes.data for array in arrays], np.uintp)
        sizes, shape = np.int64(self.sizes(*arrays)), np.zeros(self.rank, np.int64)
        y = ctypes.POINTER(ctypes.c_float)()
        status = self.library.step(sizes.ctypes, inputs.ctypes, ctypes.byref(y), shape.ctypes)
        if status:
            raise Refused(re.findall(r"^ +M_(\w+)", Path("m.h").read_text(), re.MULTILINE)[status])
        return {"y": np.ctypeslib.as_array(y, tuple(shape)).copy()}


@pytest.mark.parametrize("kind", ["Concat", pytest.param("regions", marks=pytest.mark.full)])
def test_one_build_serves_the_prompt_and_the_steps(rng, kind):
    model = decoder(kind)
    built = Built(model, "--carry present batch=2", lambda ids: [ids.shape[1]], 4)
    assert "past_key" not in Path("m.h").read_text()
    for _ in range(2):
        built.start(10)
        peer = Peer(model, test_states.load(model).start().carry, empty_past(2))
        for feed in tokens(rng, 5, 1, 3, batch=2):
            with pytest.raises(Refused, match="BAD_INDEX"):
                built.run({"ids": feed["ids"] + 50})
            peer.check(built, feed)
        with pytest.raises(Refused, match="FULL"):
            built.run(*tokens(rng, 2, batch=2))
        peer.check(built, *tokens(rng, 1, batch=2))
    built.start(0)
    with pytest.raises(Refused, match="BAD_SIZE"):
        built.run(feed)


def test_other_tensors_start_as_zeros_and_keep_their_batch(rng):
    text = """g (float[batch, 4] x, float[2, ?, 4] held) => (y, next) {
        next = Add(held, x)  y = Tanh(next) }"""
    built = Built(graph(text), "--carry next=held held=f32[2,batch,4]", lambda x: [len(x)], 3)
    built.start(0)
    peer = Peer(graph(text), {"next": "held"}, {"held": np.zeros((2, 3, 4), "f")})
    for _ in range(3):
        peer.check(built, {"x": normal(rng, 3, 4)})
        with pytest.raises(Refused, match="BAD_SIZE"):
            built.run({"x": normal(rng, 2, 4)})


@pytest.mark.full
def test_a_merged_decoder_keeps_the_encoders_keys(rng):
    model = graph(test_states.MERGED.format("placeholder"), placeholder=np.zeros((0, 1, 16), "f"))
    built = Built(model, "--carry present batch=2 frames=7", lambda x, *_: [x.shape[1]], 3)
    built.start(5)
    x, states = normal(rng, 2, 5, 16), normal(rng, 2, 7, 16)
    for start, end in [(0, 2), (2, 3), (3, 5)]:
        y = built.run({"x": x[:, start:end], "states": states, "branch": [start > 0]})["y"]
        assert_close(y, np.concatenate([x[:, :end], -states], 1))


def test_the_example_generates_and_refuses_bad_input():
    succeed(f"build {EXAMPLES}/decoder.onnx --carry present batch=1 -o .")
    sources = [EXAMPLES / "chat" / "generate.c", "decoder.c"]
    flags = ["-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-I."]
    subprocess.run(["gcc", *flags, *sources, "-lm"], check=True)
    Path("words").write_bytes(b"".join(b"<%d>\0" % digit for digit in range(10)))

    def generate(ids, most="9", words="words"):
        command = ["./a.out", "decoder.weights", words, most]
        options = {"capture_output": True, "text": True, "env": {"ASAN_OPTIONS": "detect_leaks=0"}}
        result = subprocess.run(command, input=ids, check=False, **options)
        return result.stderr if result.returncode else result.stdout

    assert generate("3 4") == "<7><4><8><6>\n"  # and then 2, which ends the turn
    assert generate("5 5", "3") == "<0><0><0>\n"
    assert "empty" in generate("") and "whole number" in generate("1 x")
    assert "too long" in generate("0 " * 8193) and "too long" in generate("0 " * 8191)
    assert "vocabulary" in generate("1", words="missing")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("run {} --carry present", 2, "only explain, build and warm take --carry"),
        ("bench {} --outputs logits", 2, "take --outputs"),
        ("explain {} --carry logits", 1, "takes present, or OUTPUT=INPUT"),
        ("explain {} --carry logit=input_ids", 1, "did you mean logits"),
        ("warm {} --carry present --outputs present.0.key", 1, "the state carries"),
        ("build {} --carry present past_key_values.0.key=[[1]] -o .", 1, "not a value"),
        ("explain relu x=f32[3] --outputs y", 1, "are for models"),
    ],
)
def test_wrong_options_are_refused(arguments, status, message):
    result = launch(arguments.format(EXAMPLES / "decoder.onnx"))
    assert result.returncode == status and message in result.stderr
