"""Random graphs of the nodes that clean-ups rewrite give the same before and after folding."""

import random

import numpy as np
import pytest

from onnx_folding import check_fold, draw_feeds
from onnx_models import parse

CASTS = [1, 3, 6, 7, 9, 11]  # f32, i8, i32, i64, bool, f64


class Builder:
    """Each step adds nodes after `x`, and returns their result and its rank."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.lines, self.weights = [], {}
        self.ranks = {"x": 3}

    def constant(self, value):
        name = f"c{len(self.weights)}"
        self.weights[name] = value
        return name

    def integers(self, values):
        return self.constant(np.array(values, np.int64))

    def node(self, op, *inputs):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {op}({', '.join(inputs)})")
        return name

    def extent(self, x, axis):
        if self.chance.random() < 0.5:
            return self.node(f"Shape<start = {axis}, end = {axis + 1}>", x)
        scalar = self.node("Gather", self.node("Shape", x), self.integers(axis))
        return self.node("Unsqueeze", scalar, self.integers([0]))

    def transpose(self, x, rank):
        order = self.chance.sample(range(rank), rank)
        return self.node(f"Transpose<perm = {order}>", x), rank

    def unsqueeze(self, x, rank):
        d = self.chance.randint(0, rank)
        return self.node("Unsqueeze", x, self.integers([d])), rank + 1

    def flatten(self, x, rank):
        d = self.chance.randint(0, rank)
        return self.node(f"Flatten<axis = {d}>", x), 2

    def reshape(self, x, rank):
        """Extents are multiplied in random groups; one group may be -1, and the first 0."""
        axes = self.chance.choice([list(range(rank)), self.chance.sample(range(rank), rank)])
        cuts = sorted(self.chance.choices(range(rank + 1), k=self.chance.randint(0, 3)))
        groups = [axes[a:b] for a, b in zip([0, *cuts], [*cuts, rank], strict=True)]
        parts = [self.product(x, group) for group in groups]
        if groups[0] == [0] and self.chance.random() < 0.5:
            parts[0] = self.integers([0])
        if self.chance.random() < 0.5:
            parts[self.chance.randrange(len(parts))] = self.integers([-1])
        y = self.node("Reshape", x, self.node("Concat<axis = 0>", *parts))
        return y, len(groups)

    def product(self, x, axes):
        result = self.integers([1])
        for axis in axes:
            result = self.node("Mul", result, self.extent(x, axis))
        return result

    def expand(self, x, rank):
        axes = self.integers([self.chance.randrange(rank)])
        return self.node("Expand", self.node("ReduceMax", x, axes), self.node("Shape", x)), rank

    def slice(self, x, rank):
        d = self.chance.randrange(rank)
        ends = [-(2**63), 2**63 - 1]
        start, end, step = self.chance.choice(
            [(0, ends[1], 1), (-1, ends[0], -1), (0, 6, 1), (-6, ends[1], 1), (0, ends[1], 2)]
        )
        y = self.node("Slice", x, *(self.integers([v]) for v in (start, end, d, step)))
        return y, rank

    def cast(self, x, rank):
        y = x
        for to in self.chance.choices(CASTS, k=self.chance.randint(1, 3)):
            y = self.node(f"Cast<to = {to}>", y)
        return self.node("CastLike", y, x), rank

    def neutral(self, x, rank):
        op = self.chance.choice(["Add", "Sub", "Mul", "Max"])
        shape = [1] * self.chance.randint(0, rank)
        inputs = [x, self.constant(np.full(shape, self.chance.choice([0, -0.0, 1]), np.float32))]
        return self.node(op, *self.chance.sample(inputs, 2)), rank

    def branch(self, x, rank):
        holds = self.node("Greater", self.extent(x, rank - 1), self.integers([5]))
        x = self.node("Identity", x)  # ONNX Runtime loses two casts that only a branch reads
        arms = [
            f"{arm}_branch = g () => (r) {{ r = {op}({x}) }}"
            for arm, op in (("then", "Identity"), ("else", "Neg"))
        ]
        return self.node(f"If<{', '.join(arms)}>", holds), rank

    def grow(self):
        x = self.chance.choice(list(self.ranks)[-2:])
        rank = self.ranks[x]
        steps = [self.transpose, self.flatten, self.reshape, self.reshape, self.expand, self.slice]
        steps += [self.cast, self.neutral, self.branch] + [self.unsqueeze] * (rank < 5)
        y, self.ranks[y] = self.chance.choice(steps)(x, rank)

    def model(self):
        for _ in range(self.chance.randint(2, 10)):
            self.grow()
        outputs = [
            f"float[{', '.join('?' * rank)}] {name}" for name, rank in list(self.ranks.items())[-2:]
        ]
        lines = "\n".join(self.lines)
        return parse(
            f"g (float[n, m, 6] x) => ({', '.join(outputs)}) {{ {lines} }}", **self.weights
        )


@pytest.mark.parametrize(
    "seed", [*range(100), *(pytest.param(s, marks=pytest.mark.full) for s in range(100, 2000))]
)
def test_a_random_graph(request, evaluator, rng, seed):
    model = Builder(f"{request.config.getoption('--seed')} {seed}").model()
    sizes = [(5, 7), (1, 1), (6, 2)]
    check_fold(model, *(draw_feeds(model, rng, n=n, m=m) for n, m in sizes))
