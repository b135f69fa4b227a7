"""Graphs of any length in which half the nodes or more can go, each kind for another reason."""

from collections.abc import Callable

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

WIDTH = 4
WEIGHTS = {
    "ones": np.ones(WIDTH, np.float32),
    "first": np.array(0),
    "axes": np.array([0]),
    "rest": np.array([-1]),
}

# A link's nodes, given the name of the link before and its own. Its inner names extend its own.
Link = Callable[[str, str], list[NodeProto]]


def node(operator: str, inputs: list[str], output: str, **attributes: object) -> NodeProto:
    return helper.make_node(operator, inputs, [output], **attributes)


def add_constant(before: str, name: str) -> list[NodeProto]:
    return [node("Add", [before, "ones"], name)]


def reshape_to_own_shape(before: str, name: str) -> list[NodeProto]:
    return [
        node("Shape", [before], f"{name}.shape"),
        node("Gather", [f"{name}.shape", "first"], f"{name}.batch"),
        node("Unsqueeze", [f"{name}.batch", "axes"], f"{name}.head"),
        node("Concat", [f"{name}.head", "rest"], f"{name}.target", axis=0),
        node("Reshape", [before, f"{name}.target"], name),
    ]


def transpose_and_back(before: str, name: str) -> list[NodeProto]:
    return [
        node("Transpose", [before], f"{name}.turned", perm=[1, 0]),
        node("Transpose", [f"{name}.turned"], name, perm=[1, 0]),
    ]


def sine(before: str, name: str) -> list[NodeProto]:
    return [node("Sin", [before], name)]


def chain(link: Link, start: str, end: str, count: int) -> list[NodeProto]:
    """About `count` nodes that lead from `start` to `end`."""
    links = count // len(link(start, end))
    names = [start, *(f"{end}{number}" for number in range(1, links)), end]
    return [item for number in range(links) for item in link(*names[number : number + 2])]


# Each computes `a` and `b`, whose sum is the output, in about that many nodes.
KINDS: dict[str, Callable[[int], list[NodeProto]]] = {
    "constant chain": lambda count: sine("x", "a") + chain(add_constant, "ones", "b", count),
    "shape chains": lambda count: sine("x", "a") + chain(reshape_to_own_shape, "x", "b", count),
    "transposes": lambda count: sine("x", "a") + chain(transpose_and_back, "x", "b", count),
    # Two nodes are seen to be the same only once their inputs have been merged.
    "duplicates": lambda count: (
        chain(sine, "x", "a", count // 2) + chain(sine, "x", "b", count // 2)
    ),
    "dead nodes": lambda count: sine("x", "a") + sine("a", "b") + chain(sine, "x", "dead", count),
}


def long_graph(kind: str, count: int) -> ModelProto:
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", WIDTH]) for n in "xy")
    nodes = [*KINDS[kind](count), node("Add", ["a", "b"], "y")]
    weights = [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()]
    graph = helper.make_graph(nodes, kind, [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
