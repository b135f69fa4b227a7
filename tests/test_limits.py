"""Input just past a limit of docs/limits.md is refused, with a message that states the limit.

test_language_limits.py has the nesting and the length of `.ow` text.
"""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import opweld as ow
from onnx_models import parse, run, run_node
from test_cli import refuse
from test_onnx_format import nested_functions

pytestmark = pytest.mark.usefixtures("evaluator")
ONE = np.ones(1, np.float32)


def listed(template, count, between=", "):
    return between.join(template.format(k=k) for k in range(count))


def with_operands(count):
    return ow.compile(f"op f({listed('x{k}: f32', count - 1)}) -> (y: f32) {{ y = 1 }}")


def with_type_variables(count):
    return ow.compile(f"op f<{listed('T{k} = f32', count)}>() -> (y: f32) {{ y = 1 }}")


def with_tile(extent):
    text = f"op f(x: f32[N]) -> (y: f32[N]) {{ y[i] = x[i] tile y[0] (max = {extent}) }}"
    return ow.compile(text).f(ONE)


def with_spatial_axes(count):
    return run_node("MaxPool", ONE.reshape([1] * (2 + count)), kernel_shape=[1] * count)


def with_nested_functions(depth):
    return run(parse(nested_functions(depth)), {"x": ONE})


# What takes an amount, the most that it accepts, and the message for one more.
EDGES = {
    "rank": (lambda rank: ow.empty([1] * rank), 32, "ranks go from 0 to 32"),
    "rank of a result": (
        lambda rank: ow.one_hot(np.zeros([1] * (rank - 1), np.int8), 1),
        32,
        "the most is 32",
    ),
    "sizes": (lambda count: ow.constant_of_shape([1] * count), 32, "at most 32 integers"),
    "integer": (lambda value: ow.constant_of_shape([], value), 2**64 - 1, "fit in 64 bits"),
    "threads": (ow.set_num_threads, 1024, "give 1 to 1024"),
    "operands": (with_operands, 32, "at most 32 parameters and results"),
    "type variables": (with_type_variables, 16, "at most 16 type variables"),
    "tile": (with_tile, 2**24, "from 1 to 16777216"),
    "spatial axes": (with_spatial_axes, 14, "at most rank 16"),
    "functions": (with_nested_functions, 32, "more than 32 deep"),
}


@pytest.mark.parametrize("name", EDGES)
def test_the_limit_is_accepted_and_one_more_is_not(name):
    attempt, most, words = EDGES[name]
    attempt(most)
    with pytest.raises(ow.Error, match=re.escape(words)):
        attempt(most + 1)


REFUSALS = {
    "bytes": (lambda: ow.empty([2**63 // 4], "f32"), "overflow 64 bits"),
    "device": (lambda: ow.device_info("opencl:64"), "indices run from 0 to 63"),
    "nodes": (lambda: run(parse(nested_functions(23, calls=2)), {}), "more than 8388608 nodes"),
    "stride": (lambda: ow.relu(as_strided(ONE, [2], [2**56])), "less than 2^56 bytes"),
    "path": (lambda: ow.configure(cache="a" * 4096), "the most is 4095 bytes"),
    "list": (lambda: run_node("Reshape", ONE, np.ones(2**20 + 1, np.int64)), "the most is 1048576"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_past_the_limit(name):
    attempt, words = REFUSALS[name]
    with pytest.raises(ow.Error, match=re.escape(words)):
        attempt()


@pytest.mark.full
def test_a_compilation_that_takes_too_much_memory():
    """16,384 statements of rank 32. It takes the whole gibibyte first."""
    signature = "(x: f32[A...]) -> (y: f32[A...])"
    text = f"op g0{signature} {{ y[a...] = x[a...] + 1 }}" + "".join(
        f"op g{k + 1}{signature} {{ y = g{k}(g{k}(x)) }}" for k in range(14)
    )
    with pytest.raises(ow.OutOfMemoryError, match="more than 1073741824 bytes"):
        ow.compile(text).g14(ONE.reshape([1] * 32))


@pytest.mark.full
def test_an_endless_stream_in_place_of_a_model():
    with pytest.raises(ow.FileError, match="less than 2 GiB"):
        ow.load("/dev/zero")


COMMANDS = {
    "bindings": ("run relu " + listed("x{k}=1", 65, " "), 2, "more than 64 arguments"),
    "header": ("run relu x=long.npy", 1, "the limit is 1048576"),
    "name": ("build relu x=f32[N] -o built --name " + "n" * 65, 2, "and then up to 63 letters"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_past_a_limit_of_the_command_line(name, tmp_path, monkeypatch):
    line, status, words = COMMANDS[name]
    monkeypatch.chdir(tmp_path)
    length = 2**20 + 1
    Path("long.npy").write_bytes(
        b"\x93NUMPY\x02\x00" + length.to_bytes(4, "little") + bytes(length)
    )
    assert words in refuse(line, status)
