"""Draws formulas and views. Each function returns a list of statements."""

import functools

from oracle import FLOATS

from .expressions import literal, picked, reduction_of, value, value_of
from .text import extents_under
from .tree import (
    ZERO,
    Cast,
    Formula,
    Literal,
    Load,
    Range,
    Reduce,
    Table,
    Tensor,
    View,
    apply,
    cast,
    element,
)


def define(scope, ranges, expression):
    tensor = Tensor(scope.name("t"), expression.type, tuple(item.end for item in ranges))
    scope.tensors.append(tensor)
    return Formula(element(tensor, ranges), tuple(ranges), expression, defines=True)


def source(scope, least_rank=1):
    """A tensor in sight, or a new input."""
    fitting = [tensor for tensor in scope.tensors if len(tensor.shape) >= least_rank]
    if fitting and scope.chance(0.8):
        return scope.recent(fitting)
    extra = [scope.extent() for _ in range(least_rank - len(scope.sizes))]
    return scope.new_input(scope.type(), (*scope.sizes, *extra))


def destination(scope, other_than=()):
    """A tensor to write: one in sight, which makes an input `mut`, or a new result."""
    writable = [tensor for tensor in scope.tensors if tensor not in (*scope.views, *other_than)]
    if writable and scope.chance(0.4):
        return scope.recent(writable)
    if scope.chance(0.35):
        return scope.new_input(scope.type(), scope.shape())
    scope.results.append(Tensor(scope.name("y"), scope.type(), scope.shape()))
    return scope.results[-1]


def forget(scope, tensors):
    scope.tensors = [tensor for tensor in scope.tensors if tensor not in tensors]


def bring_forward(scope, tensor):
    forget(scope, [tensor])
    scope.tensors.append(tensor)


def plain(scope):
    ranges = [scope.over(extent, Literal(int(scope.chance(0.03)))) for extent in scope.shape()]
    return [define(scope, ranges, value(scope, scope.type(), ranges))]


def permuted(scope):
    """Reads a tensor in another order of its axes."""
    tensor = source(scope, least_rank=2)
    ranges = scope.ranges(tensor.shape)
    found = element(tensor, ranges)
    if tensor.type != "bool" and scope.chance(0.6):
        found = apply(scope.choice("+*"), found, value_of(scope, tensor.type, ranges, 0))
    return [define(scope, scope.shuffled(ranges), cast(scope.type(), found))]


def split_axes(scope, tensor):
    """Ranges over a tensor, those that a reduction keeps, and those that it takes."""
    ranges = scope.ranges(tensor.shape)
    taken = scope.choice(
        [ranges[-1:]] * 4 + [ranges[:1], ranges[:1], ranges[1:2], ranges[1:], ranges]
    )
    taken = taken or ranges
    return ranges, tuple(item for item in ranges if item not in taken), taken


def siblings(scope):
    """Reductions over the same axes."""
    tensor = source(scope)
    ranges, kept, taken = split_axes(scope, tensor)
    bodies = [element(tensor, ranges)]
    bring_forward(scope, tensor)
    bodies += [value_of(scope, scope.type(), ranges, 1) for _ in range(scope.choice([0, 1, 1, 2]))]
    return [define(scope, kept, reduction_of(scope, taken, body)) for body in bodies]


def normalised(scope):
    """Like softmax or a layer norm. Each step is named, or else written into the next."""
    tensor = source(scope)
    ranges, kept, taken = split_axes(scope, tensor)
    type_name = tensor.type if tensor.type in FLOATS else "f32"
    statements = []

    def step(over, expression, probability):
        if not scope.chance(probability):
            return expression
        statements.append(define(scope, over, expression))
        return statements[-1].target

    def reduced(op, body):  # always named, as an index cannot be bound twice
        return step(kept, Reduce(op, taken, body), 1)

    x = cast(type_name, element(tensor, ranges))
    if scope.chance(0.3):
        x = step(ranges, apply("+", x, value_of(scope, type_name, ranges, 0)), 0.7)
    if scope.chance(0.5):
        top = step(ranges, apply("exp", apply("-", x, reduced("max", x))), 0.7)
        bottom = reduced("sum", top)
    else:
        count = Cast(type_name, taken[0].end)
        top = step(ranges, apply("-", x, apply("/", reduced("sum", x), count)), 0.5)
        variance = apply("/", reduced("sum", apply("*", top, top)), count)
        bottom = step(kept, apply("sqrt", apply("+", variance, Literal(0.5, type_name))), 0.3)
    step(ranges, apply("/", top, bottom), 1)
    return statements


def windowed(scope):
    """Like pooling or a stencil, with a computed extent."""
    tensor = source(scope)
    ranges = list(scope.ranges(tensor.shape))
    subscripts, windows = [item.index for item in ranges], []
    for axis in scope.sample(range(len(ranges)), min(len(ranges), scope.choice([1, 1, 2]))):
        width, extent, index = scope.choice([2, 2, 3, 5]), ranges[axis].end, ranges[axis].index
        windows.append(scope.over(Literal(width)))
        if scope.chance(0.5):
            extent, index = apply("//", extent, width), apply("*", index, width)
        else:
            extent = apply("-", extent, width - 1)
        ranges[axis] = Range(ranges[axis].name, ranges[axis].start, extent)
        subscripts[axis] = apply("+", index, windows[-1].index)
    return [define(scope, ranges, reduction_of(scope, windows, Load(tensor, tuple(subscripts))))]


def gathered(scope):
    tensor = source(scope)
    ranges = list(scope.ranges(tensor.shape))
    axis = scope.randrange(len(ranges))
    subscripts = [item.index for item in ranges]
    ranges[axis : axis + 1] = scope.ranges([scope.extent()] * scope.chance(0.7))
    subscripts[axis], guards = picked(scope, tensor.shape[axis], ranges)
    found = Load(tensor, tuple(subscripts))
    for guard in guards:
        found = apply("where", guard, found, literal(scope, tensor.type))
    return [define(scope, ranges, found)]


def updated(scope, tensor=None):
    """Writes all or a part of a tensor, which the formula may read too."""
    tensor = tensor or destination(scope)
    if tensor not in scope.results:
        bring_forward(scope, tensor)
    ranges, subscripts = [], []
    for extent in tensor.shape:
        middle, last = apply("/", extent, 2), apply("-", extent, 1)
        if scope.chance(0.15):
            other, guards = picked(scope, extent, ranges)
            diagonal = [item.index for item in ranges if item.end == extent]
            subscripts.append(
                scope.choice([ZERO, middle, last, *diagonal] + [other] * (not guards))
            )
            continue
        ranges.append(scope.over(extent, scope.weighted({ZERO: 8, Literal(1): 1, middle: 1})))
        subscripts.append(ranges[-1].index)
    target = Load(tensor, tuple(subscripts))
    new = value(scope, tensor.type, ranges)
    if tensor in scope.tensors and tensor.type != "bool" and scope.chance(0.4):
        new = apply(scope.choice("+-*"), target, new)
    bring_forward(scope, tensor)
    return [Formula(target, tuple(ranges), new)]


def strided(scope):
    """Writes every second or third element along one axis, perhaps from the end."""
    tensor = destination(scope)
    if not tensor.shape:
        return updated(scope, tensor)
    ranges, axis = list(scope.ranges(tensor.shape)), scope.randrange(len(tensor.shape))
    extent, step, first = tensor.shape[axis], scope.choice([1, 2, 2, 3]), scope.randrange(3)
    ranges[axis] = scope.over(apply("//", apply("+", extent, step - 1 - first), step))
    subscripts = [item.index for item in ranges]
    subscripts[axis] = apply("+", apply("*", step, subscripts[axis]), first)
    if scope.chance(0.2):
        subscripts[axis] = apply("-", apply("-", extent, 1), subscripts[axis])
    new = value(scope, tensor.type, ranges)
    if extents_under(ranges[axis], new) - {ranges[axis].end}:  # it has no place for a range
        new = literal(scope, tensor.type)
    bring_forward(scope, tensor)
    return [Formula(Load(tensor, tuple(subscripts)), tuple(ranges), new)]


def table_of(scope, type_name, shape, is_typed=False):
    def entries(rest):
        if not rest:
            return literal(scope, type_name).value
        return tuple(entries(rest[1:]) for _ in range(rest[0].value))

    return Table(Tensor(scope.name("w"), type_name, tuple(shape)), entries(shape), is_typed)


def tabled(scope):
    """A table, and a formula that is likely to read it."""
    shape = [Literal(scope.choice([1, 2, 3, 5, 17])) for _ in range(scope.choice([1, 1, 2]))]
    table = table_of(scope, scope.type(), shape, is_typed=True)
    scope.views.add(table.tensor)  # which are not written
    scope.tensors.append(table.tensor)
    return [table, *scope.choice([plain, gathered])(scope)]


def product(extents):
    return functools.reduce(functools.partial(apply, "*"), extents)


def viewed(scope):
    """A view, and a formula that is likely to read it."""
    tensor = source(scope)
    old, axes = tensor.shape, ()
    kind = scope.weighted({"transpose": 3, "reshape": 4, "broadcast": 2})
    if kind == "transpose":
        axes = tuple(scope.shuffled(range(len(old))))
        shape = [old[axis] for axis in axes]
    elif kind == "broadcast":
        shape = [scope.extent(), *(scope.extent() if item == Literal(1) else item for item in old)]
    else:
        shape = scope.shuffled(old) if scope.chance(0.5) else list(old)
        first = scope.randrange(len(shape))
        last = scope.randint(first + 1, len(shape))
        shape[first:last] = [product(shape[first:last])] + [Literal(1)] * scope.chance(0.15)
    view = Tensor(scope.name("v"), tensor.type, tuple(shape))
    scope.views.add(view)
    scope.tensors.append(view)
    return [View(view, kind, tensor, axes), *scope.choice([plain, plain, siblings])(scope)]
