"""The oracle: runs a program's tree in NumPy, on intervals."""

import math
from dataclasses import dataclass, replace

import numpy as np

from . import intervals, reductions
from .intervals import HELD_AS, Interval, point
from .tree import (
    NARROW,
    Apply,
    Call,
    Cast,
    Exit,
    Formula,
    If,
    Literal,
    Load,
    Loop,
    Name,
    Reduce,
    ScalarCall,
    Sorted,
    Table,
    View,
    While,
    defined,
    find,
    written,
)

# Work is counted in elements, so that the same seeds are passed over on every machine.
MOST_WORK = 4_000_000
MOST_STEPS = 1000
# Shorter loops run one iteration at a time, even if the iterations are independent.
SHORTEST_VECTOR_LOOP = 6


class Unsuitable(Exception):
    """The program is invalid at these sizes, takes too long, or depends on a rounding."""


class TooLong(Unsuitable):
    """It takes too long here."""


@dataclass
class Exits:
    """The points that have left the innermost loop, and those that have left its iteration."""

    broken: np.ndarray = np.False_
    skipping: np.ndarray = np.False_


@dataclass(frozen=True)
class Frame:
    """The points at which an expression is evaluated. Each new index is a new first axis."""

    names: dict
    shape: tuple = ()
    active: np.ndarray = np.True_
    in_sum: bool = False
    exits: Exits | None = None

    def under(self, condition):
        return replace(self, active=self.active & condition)

    def spread(self, values):
        return np.broadcast_to(values, self.shape)

    def positions(self):
        return np.indices(self.shape, sparse=True)


def volume(shape):
    """An empty axis saves no work on the others."""
    return math.prod(max(extent, 1) for extent in shape)


def certain(value, frame):
    if frame.spread(frame.active & ~value.is_point).any():
        raise Unsuitable
    return value.low


def is_within(item, index, start, end):
    return (start <= index) & (index < end) if item.step > 0 else (start >= index) & (index > end)


def breaks(body):
    """Whether a statement may end the loop whose body this is."""
    return any(
        node == Exit("break") or (isinstance(node, If) and breaks(node.body + node.otherwise))
        for node in body
    )


class Interpreter:
    def __init__(self, sizes, inputs, most_steps=MOST_STEPS):
        self.top = Frame({name: np.int64(size) for name, size in sizes.items()})
        self.tensors = {
            tensor: point(values.astype(HELD_AS[tensor.type])) for tensor, values in inputs.items()
        }
        self.views = {}
        self.gaps = {}  # where a tensor has no more than its first zeros
        self.reads = []  # of the present formula: the tensor, the frame and the subscripts
        self.iterations = {}  # a tensor made in a vectorised loop has leading axes for them
        self.shapes = {}  # by name
        self.work_of_a_step = MOST_WORK // most_steps
        self.work = self.index_errors = 0

    def spend(self, shape):
        self.work += self.work_of_a_step + volume(shape)
        if self.work > MOST_WORK:
            raise TooLong

    def size(self, extent):
        size = int(self.evaluate(extent, self.top).low)
        if size < 0:
            raise Unsuitable
        return size

    def shape_of(self, tensor):
        if tensor.name not in self.shapes:
            self.shapes[tensor.name] = tuple(map(self.size, tensor.shape))
            if volume(self.shapes[tensor.name]) > MOST_WORK:
                raise Unsuitable
        return self.shapes[tensor.name]

    def allocate(self, tensor, frame):
        self.iterations[tensor] = frame.positions()
        self.tensors[tensor] = point(
            np.zeros(frame.shape + self.shape_of(tensor), HELD_AS[tensor.type])
        )
        self.gaps[tensor] = np.ones(self.tensors[tensor].low.shape, bool)

    def contents(self, tensor, tensors):
        if tensor not in self.views:
            return tensors[tensor]
        view, shape = self.views[tensor], self.shape_of(tensor)
        change = {"transpose": np.transpose, "reshape": np.reshape, "broadcast": np.broadcast_to}
        return self.contents(view.source, tensors).map(
            lambda old: change[view.kind](old, view.axes or shape)
        )

    def span(self, item, frame):
        """All values that an index takes in a frame, and its ends at each point."""
        sides = (certain(self.evaluate(side, frame), frame) for side in (item.start, item.end))
        start, end = (side.astype(np.int64) for side in sides)
        if item.is_fixed and (end - start) * item.step < 0:
            raise Unsuitable
        if not start.size or not end.size:
            return np.arange(0), start, end
        ends = (start.min(), end.max()) if item.step > 0 else (start.max(), end.min())
        return np.arange(*ends, item.step), start, end

    def bind(self, item, frame):
        values, start, end = self.span(item, frame)
        index = values.reshape(len(values), *(1 for _ in frame.shape))
        names, shape = {**frame.names, item.name: index}, (len(values), *frame.shape)
        inner = replace(frame, names=names, shape=shape)
        if volume(inner.shape) > MOST_WORK:
            raise Unsuitable
        return inner.under(is_within(item, index, start, end))

    def bind_all(self, ranges, frame):
        for item in ranges:
            frame = self.bind(item, frame)
        self.spend(frame.shape)
        return frame

    def place(self, load, frame):
        """Subscripts for NumPy, which are in range even where the load does not count."""
        subscripts = []
        for node, extent in zip(load.subscripts, self.shape_of(load.tensor), strict=True):
            subscript = certain(self.evaluate(node, frame), frame).astype(np.int64)
            inside = (subscript >= 0) & (subscript < extent)
            if frame.spread(frame.active & ~inside).any():
                self.index_errors += 1  # and go on, as the rest may be invalid
            subscripts.append(np.where(inside, subscript, 0))
        return (*self.iterations.get(load.tensor, ()), *subscripts)

    def load(self, node, frame):
        place, contents = self.place(node, frame), self.contents(node.tensor, self.tensors)
        if contents.low.size == 0:
            return point(np.zeros((), HELD_AS[node.type]))
        self.reads.append((node, frame, place))
        return contents.map(lambda values: values[place])

    def has_finite_factors(self, node, frame):
        if not isinstance(node, Apply) or node.op not in ("*", "negate"):
            return np.isfinite(self.evaluate(node, frame).low)
        first, last = (self.has_finite_factors(node.operands[i], frame) for i in (0, -1))
        return first & last

    def reduce(self, node, frame):
        inner = self.bind_all(reversed(node.ranges), frame)  # so the terms are in row-major order
        inner = replace(inner, in_sum=frame.in_sum or node.op in ("sum", "prod", "mean"))
        count = math.prod(inner.shape[: len(node.ranges)])
        if node.op.startswith("arg") and count == 0:
            raise Unsuitable
        body = self.evaluate(node.body, inner)
        if node.op in ("sum", "mean") and intervals.is_float(body.low) and np.isinf(body.low).any():
            # A fused multiply-add does not round its product, which then need not overflow.
            overflows = np.isinf(body.low) & self.has_finite_factors(node.body, inner)
            body = intervals.choose(overflows, intervals.between(body.low, body.high, True), body)
        if node.op in ("max", "min") and body.low.dtype != HELD_AS[node.type]:
            # The extreme of nothing is that of whichever wider type the compiler chose.
            has_terms = inner.spread(inner.active).reshape(count, *frame.shape).any(0)
            if (frame.active & ~has_terms).any():
                raise Unsuitable

        def terms(values):
            if not node.op.startswith("arg"):
                values = np.where(inner.active, values, reductions.identity(node.op, values.dtype))
            return inner.spread(values).reshape(count, *frame.shape)

        if node.op == "mean":
            counts = inner.spread(inner.active).reshape(count, *frame.shape).sum(0)
            total = reductions.reduce("sum", body.map(terms))
            return intervals.operate("/", [total, point(counts.astype(total.low.dtype))])
        result = reductions.reduce(node.op, body.map(terms))
        if node.op in ("sum", "prod") and node.body.type in NARROW:
            return result.map(lambda values: values.astype(HELD_AS[node.type]))
        if node.op.startswith("arg") and len(node.ranges) == 1:
            return result.map(lambda found: found + self.evaluate(node.ranges[0].start, frame).low)
        return result

    def branch(self, node, frame):
        """`where`, `and` and `or`: a subscript must be in range only where its part counts."""
        condition = self.evaluate(node.operands[0], frame)
        truths = {"where": (True, False), "and": (True,), "or": (False,)}[node.op]
        errors_before = self.index_errors
        values = [
            self.evaluate(operand, frame.under(condition.high if truth else ~condition.low))
            for operand, truth in zip(node.operands[1:], truths, strict=True)
        ]
        if self.index_errors > errors_before:
            certain(condition, frame)
        if node.op == "where":
            return intervals.select(condition, *values)
        return intervals.operate(node.op, [condition, *values])

    def sorted_element(self, node, frame):
        """The sort is stable, and NaN is above all else."""
        place, contents = (
            self.place(node.load, frame),
            self.contents(node.load.tensor, self.tensors),
        )
        if not np.all(contents.is_point):
            raise Unsuitable
        if contents.low.size == 0:
            return point(np.zeros((), HELD_AS[node.type]))
        ranks = np.unique(contents.low, return_inverse=True)[1].reshape(contents.low.shape)
        order = np.argsort(-ranks if node.descends else ranks, node.axis, kind="stable")
        found = order if node.is_position else np.take_along_axis(contents.low, order, node.axis)
        return point(found[place])

    def call(self, node, frame):
        reads = self.reads
        for argument in node.arguments:
            self.store(argument, frame)
            reads += self.reads
        self.run(node.statements, replace(frame, in_sum=False, exits=None))
        self.reads = reads
        return self.load(Load(node.result, ()), frame)

    def evaluate(self, node, frame):
        match node:
            case Name():
                return point(frame.names[node.name])
            case Literal():
                return point(np.array(node.value, HELD_AS[node.type]))
            case Load():
                return self.load(node, frame)
            case Cast():
                return intervals.cast(self.evaluate(node.operand, frame), node.type)
            case Reduce():
                return self.reduce(node, frame)
            case Sorted():
                return self.sorted_element(node, frame)
            case ScalarCall():
                return self.call(node, frame)
            case Apply(op="where" | "and" | "or"):
                return self.branch(node, frame)
        operands = [self.evaluate(item, frame) for item in node.operands]
        if frame.in_sum and node.type in NARROW:
            held = HELD_AS[node.type if node.op in ("<<", "~", "popcount") else "i64"]
            operands = [item.map(lambda values: values.astype(held)) for item in operands]
        return intervals.operate(node.op, operands)

    def refuse_recurrence(self, node, place):
        """A formula may not read a gap that it fills at another point."""
        tensor = node.target.tensor
        for load, frame, subscripts in self.reads:
            if load != node.target and self.root(load.tensor) == tensor:
                filled = np.zeros_like(self.gaps[tensor])
                filled[place] = self.gaps[tensor][place]
                if (
                    self.contents(load.tensor, {tensor: point(filled)}).low[subscripts]
                    & frame.active
                ).any():
                    raise Unsuitable

    def store(self, node, outer):
        tensor, frame = node.target.tensor, self.bind_all(node.ranges, outer)
        self.reads = []
        value = self.evaluate(node.value, frame)
        if tensor.type in ("f16", "bf16", *NARROW):
            value = intervals.cast(value, tensor.type)
        if node.defines:
            self.allocate(tensor, outer)
        active = frame.spread(frame.active)
        place = tuple(frame.spread(item)[active] for item in self.place(node.target, frame))
        old = self.tensors[tensor]
        if old.low is old.high and value.low is not value.high:
            old = self.tensors[tensor] = Interval(old.low, old.low.copy())
        if active.any() and old.low.size:
            for ends, new in ((old.low, value.low), (old.high, value.high)):
                ends[place or None] = frame.spread(new)[active]
            if tensor in self.gaps and node.ranges:
                self.refuse_recurrence(node, place)
            if tensor in self.gaps:
                self.gaps[tensor][place or None] = False

    def root(self, tensor):
        return self.root(self.views[tensor].source) if tensor in self.views else tensor

    def is_independent(self, index, body):
        """Whether each iteration keeps to its own slice of all that the loop writes."""
        for tensor in written(body) - defined(body):
            positions = set(range(len(tensor.shape)))
            for load in find(Load, body):
                if self.root(load.tensor) == tensor:
                    own = load.subscripts if load.tensor == tensor else ()
                    positions &= {at for at, subscript in enumerate(own) if subscript == index}
            if not positions:
                return False
        return True

    def loop(self, ranges, body, frame):
        if not ranges:  # A call on scalars.
            return self.run(body, frame)
        item, exits = ranges[0], Exits()
        values, start, end = self.span(item, frame)
        is_long = len(values) >= SHORTEST_VECTOR_LOOP and (ranges[1:] or not breaks(body))
        within = (Loop(ranges[1:], body),) if ranges[1:] else body
        # An empty loop's body is visited too, as it may be invalid.
        if len(values) == 0 or (is_long and self.is_independent(item.index, within)):
            return self.iterate(within, self.bind(item, frame), exits)
        for value in values:
            inner = replace(frame, names={**frame.names, item.name: value})
            self.iterate(within, inner.under(is_within(item, value, start, end)), exits)

    def iterate(self, body, frame, exits):
        exits.skipping = exits.broken
        self.run(body, replace(frame, exits=exits))

    def repeat(self, node, frame):
        """The body is visited at least once, as it may be invalid."""
        exits = Exits()
        while True:
            frame = frame.under(~exits.broken)
            frame = frame.under(certain(self.evaluate(node.condition, frame), frame))
            self.iterate(node.body, frame, exits)
            if not frame.spread(frame.active).any():
                return

    def run(self, body, frame):
        for node in body:
            if frame.exits:
                frame = frame.under(~frame.exits.skipping)
            match node:
                case Formula():
                    self.store(node, frame)
                case View():
                    self.shape_of(node.tensor)
                    self.views[node.tensor] = node
                case Loop():
                    self.loop(node.ranges, node.body, frame)
                case While():
                    self.repeat(node, frame)
                case Exit():
                    frame.exits.skipping = frame.exits.skipping | frame.active
                    if node.word == "break":
                        frame.exits.broken = frame.exits.broken | frame.active
                case Table():
                    entries = np.array(node.entries, HELD_AS[node.tensor.type])
                    self.tensors[node.tensor] = point(entries)
                case If():
                    self.spend(frame.shape)
                    condition = certain(self.evaluate(node.condition, frame), frame)
                    self.run(node.body, frame.under(condition))
                    self.run(node.otherwise, frame.under(~condition))
                case Call():
                    self.run_operator(node)

    def run_operator(self, program):
        for result in program.results:
            self.allocate(result, self.top)
        self.run(program.body, self.top)


def interpret(program, sizes, inputs, most_steps=MOST_STEPS):
    """The allowed values of every tensor at the end, or None for an index error."""
    interpreter = Interpreter(sizes, inputs, most_steps)
    with np.errstate(all="ignore"):
        interpreter.run_operator(program)
    return None if interpreter.index_errors else interpreter.tensors
