"""A seed's program, sizes and expected results."""

import contextlib
import functools
import itertools
import math
from dataclasses import dataclass

from . import calls, formulas, loops, operands, patterns
from .evaluator import evaluate, may_evaluate
from .interpreter import TooLong, Unsuitable, interpret
from .scope import Scope
from .tree import Formula, Load, Program, Tile, View, find, inputs_of, written

KINDS = {
    formulas.plain: 8,
    formulas.permuted: 2,
    formulas.siblings: 2.5,
    formulas.normalised: 2,
    formulas.windowed: 1,
    formulas.gathered: 1.5,
    formulas.updated: 3,
    formulas.viewed: 2.5,
    formulas.strided: 1,
    formulas.tabled: 0.7,
    loops.looped: 7,
    loops.repeated: 1.2,
    loops.branched: 0.7,
    calls.called: 4,
    calls.ranked: 1.5,
    patterns.stencils: 2,
    patterns.pairs: 2.5,
    patterns.attention: 0.7,
    patterns.sweeps: 2.5,
    patterns.histogram: 0.7,
    patterns.sparse: 0.7,
}
LARGEST = 400_000  # elements
AROUND_VECTORS = [7, 8, 9, 15, 16, 17, 31, 32, 33, 37, 63, 64, 65, 100, 127, 129, 255, 257]


@dataclass(frozen=True)
class Case:
    seed: int  # gives the data, the layouts and the settings
    program: Program
    sizes: dict

    @functools.cached_property
    def inputs(self):
        return operands.draw_inputs(self)

    @functools.cached_property
    def expected(self):
        """Intervals by tensor, or None for an index error. May raise Unsuitable."""
        if not may_evaluate(self):
            return interpret(self.program, self.sizes, self.inputs)
        try:
            return interpret(self.program, self.sizes, self.inputs, most_steps=200)
        except TooLong:
            return evaluate(self)

    @property
    def outputs(self):
        mutable = [item for item in inputs_of(self.program) if item in written(self.program.body)]
        return [*mutable, *self.program.results]


def tile_rule(scope, allowed):
    limits = {
        "min": scope.choice([allowed, scope.randint(1, allowed)]),
        "max": allowed * scope.choice([1, 1, 2, 16]) + scope.choice([0, 0, 1]),
        "multiple": math.gcd(allowed, scope.choice([allowed, allowed, 4, 6])),
        "priority": scope.randrange(3),
    }
    keys = scope.sample(list(limits), scope.randint(1, 4))
    return ", ".join(f"{key} = {limits[key]}" for key in keys)


def tiles(scope, body):
    visible = [tensor for tensor in scope.tensors if tensor in written(body)]
    places = [(tensor, axis) for tensor in visible for axis in range(len(tensor.shape))]
    count = min(len(places), scope.choice([0] * 9 + [1, 1, 2]))
    allowed = scope.choice([1, 2, 3, 4, 5, 8, 12, 16, 20, 48, 80])  # by all, so that they agree
    return [Tile(*place, tile_rule(scope, allowed)) for place in scope.sample(places, count)]


def is_read(tensor, body):
    loads = sum(load.tensor == tensor for load in find(Load, body))
    stores = sum(formula.target.tensor == tensor for formula in find(Formula, body))
    return loads > stores or any(view.source == tensor for view in find(View, body))


def draw_program(scope, longest):
    body, length = [], max(scope.randint(1, longest), scope.randint(1, 2))
    while len(body) < length:
        draw = scope.weighted(KINDS)
        is_outlined = draw not in (calls.called, calls.ranked) and scope.chance(0.12)
        body += calls.outlined(scope, draw) if is_outlined else draw(scope)
    body = tuple(body)
    inputs = inputs_of(Program(tuple(scope.results), body))
    made = [item for item in scope.tensors if item in written(body) and item not in inputs]
    shown = [item for item in made if not is_read(item, body) or scope.chance(0.12)]
    results = tuple(dict.fromkeys([*scope.results, *shown, *made[-1:]]))
    return Program(results, (*body, *tiles(scope, body)))


def draw_sizes(scope, largest):
    """At most one is long, and the others share what room it leaves."""
    room = min(scope.weighted({600: 3, 20_000: 6, LARGEST: 1}), largest)
    sizes, is_short = [], len(scope.sizes) > 2
    for count_left in reversed(range(len(scope.sizes))):
        most = max(room // max(math.prod(sizes), 1), 1)
        size = scope.weighted(
            {
                0: 0.3,
                1: 0.6,
                scope.randint(2, 4): 4 if is_short else 2,
                scope.randint(5, 32): 6 if is_short else 3,
                scope.choice(AROUND_VECTORS): 4,
                scope.randint(500, 5000): 1.5,
            }
        )
        fills = room > 20_000 and count_left == 0
        sizes.append(scope.randint(most // 2, most) if fills or size > most else size)
    return dict(zip([size.name for size in scope.sizes], scope.shuffled(sizes), strict=True))


def draw_long_sizes(scope, largest):
    """All are fairly long, so that tiles have interiors and threads have work."""
    most = min(largest, scope.choice([4000, 100_000, LARGEST])) ** (1 / len(scope.sizes))
    return {size.name: int(most * 2 ** scope.uniform(-1.5, 0.5)) for size in scope.sizes}


def draw_case(seed, longest=4, largest=LARGEST):
    """Statements are drawn, at times several at once, up to a count from 1 to `longest`."""
    for attempt in itertools.count():
        scope = Scope(f"{seed} {attempt}")
        program = draw_program(scope, longest)
        for _ in range(4):
            draw = draw_long_sizes if scope.wants_room and scope.chance(0.75) else draw_sizes
            case = Case(seed, program, draw(scope, largest))
            with contextlib.suppress(Unsuitable):
                if case.outputs and (case.expected is not None or scope.chance(0.5)):
                    return case
