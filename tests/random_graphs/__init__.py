"""Random ONNX graphs with free sizes and control flow. See docs/random-programs.md."""

import contextlib
import dataclasses
import itertools

import numpy as np

from random_graphs.builder import (
    F16,
    F32,
    F64,
    I32,
    I64,
    U8,
    Builder,
    Unfit,
    add_layers,
    inputs_of,
    model_of,
    need,
)
from random_graphs.flow import FLOW
from random_graphs.layers import LAYERS, PRODUCTS, ROWS, VIEWS, WINDOWS


@dataclasses.dataclass
class Case:
    nodes: list
    inputs: dict  # name: (type, declared shape)
    outputs: list
    weights: dict
    opset: int
    functions: list
    feeds: list  # in the order in which they run
    grades: dict
    settings: dict
    threads: list

    def model(self):
        return model_of(
            self.nodes, self.inputs, self.outputs, self.weights, self.opset, self.functions
        )

    def changed(self, **fields):
        """With those fields, and without what no output needs."""
        case = dataclasses.replace(self, **fields)
        needed, nodes = set(case.outputs), []
        for node in reversed(case.nodes):
            if needed & set(node.output) - set(case.inputs):
                nodes.insert(0, node)
                needed |= inputs_of(node)
        case.nodes, case.inputs = nodes, {n: p for n, p in case.inputs.items() if n in needed}
        case.weights = {n: value for n, value in case.weights.items() if n in needed}
        case.feeds = [{name: feed[name] for name in case.inputs} for feed in case.feeds]
        return case


def draw_input(b):
    width, side = b.pick(b.widths[:17]), b.pick([1, 2, 4, 5, 8])
    shapes = (
        [["N", "L", width]] * 3
        + [["N", width, "L"], ["N", min(width, 32), "L", "M"]] * 2
        + [
            ["L", width],
            ["N", "L"],
            ["N", width, side, side],
            ["N", min(width, 32), side, "L"],
            ["N", "M", "L", side],
            [1, min(width, 32), "L", "M"],
            ["L"],
            ["N", 3, side, "M", "L"],
        ]
    )
    x = b.input(b.pick([F32] * 9 + [F16, F16, F64, I64, I32, U8]), b.pick(shapes))
    b.results.append(x)
    if not b.names_sizes and b.type(x) != U8:  # sizes that must agree, and have no name
        b.results.append(x := b.node("Add", x, b.input(b.type(x), b.shape(x))))
    return x


def draw_case(seed, is_large=False):
    for attempt in itertools.count():
        with contextlib.suppress(Unfit):
            return grow_case(Builder([seed, attempt], is_large))


def grow_case(b):
    # Each graph favours a few layers, so that they meet each other.
    favoured = b.pick([VIEWS, VIEWS, PRODUCTS, WINDOWS, ROWS, LAYERS])
    b.layers = LAYERS + b.random.sample(favoured, 5) * b.pick([5, 15, 60])
    b.layers += FLOW * round(b.pick([0, 0.2, 0.5, 0.5, 1]) * len(b.layers) / len(FLOW))
    x = add_layers(b, draw_input(b), b.pick([2, 3, 4, 6, 9]))
    need(b.nodes)
    used = set().union(*map(inputs_of, b.nodes))
    outputs = [name for name in b.results if name not in used or name == x or b.chance(0.08)]
    order = b.random.sample(b.live, len(b.live))
    feeds = [{name: b.values[name][run] for name in b.inputs} for run in order]

    # The same sizes with other elements: at once, and after other sizes.
    def flipped(feed):
        return {name: np.array(np.flip(array)) for name, array in feed.items()}

    feeds = [feeds[0], flipped(feeds[0]), *feeds[1:], flipped(feeds[1])]
    settings = {
        "isa": b.pick([None, None, None, "avx2", "avx2", "sse2"]),
        "cache_bytes": b.pick([None, None, 4096, 65536]),  # small ones make it stream
    }
    threads = [1, *(b.pick([1, 2, 3, 7]) for _ in feeds)]
    settings["cc"] = b.pick(["gcc", "clang"])
    graph = b.nodes, b.inputs, outputs, b.weights, b.opset, b.functions
    return Case(*graph, feeds, b.grades, settings, threads).changed()
