"""Draws calls: of operators over runs, with their meaning at one rank, and of a program's own."""

from oracle import FLOATS

from .expressions import SUBSCRIPT_TYPES, literal
from .formulas import bring_forward, define, forget, source
from .text import expression, number
from .tree import (
    ZERO,
    Call,
    Cast,
    Formula,
    If,
    Literal,
    Load,
    Loop,
    Program,
    Reduce,
    Sorted,
    Tensor,
    apply,
    cast,
    element,
    inputs_of,
    written,
)

BLEND = """op blend<T>(a: T[A...], b: T[A...], scale: T) -> (y: T[A...]) {
    y[i...] = a[i...] - scale * b[i...]
}
"""
BELOW_TOP = """op below_top<T>(x: T[A..., N @ axis, B...], axis: int) -> (y: T[A..., N, B...]) {
    top[a..., b...] = max(n: x[a..., n, b...])
    y[a..., n, b...] = top[a..., b...] - x[a..., n, b...]
}
"""
SCATTER_ONES = """op scatter_ones<I>(indices: I[A..., B...], depth: size, axis: int = -1)
        -> (y: f32[A..., depth @ axis, B...]) {
    for a... in A..., d in 0..depth, b... in B... { y[a..., d, b...] = 0 }
    for a... in A..., b... in B... {
        if indices[a..., b...] >= 0 { y[a..., indices[a..., b...], b...] = 1 }
    }
}
"""


def spelt(formula, spelling, definition=""):
    return [Call("", (formula.target.tensor,), (formula,), spelling, definition)]


def numbers(scope):
    tensor = source(scope)
    return scope.new_input("f32", tensor.shape) if tensor.type == "bool" else tensor


def blend(scope):
    """Runs broadcast: the second operand lacks leading dimensions, and has others of extent 1."""
    full = numbers(scope)
    ranges = scope.ranges(full.shape)
    used = [item if scope.chance(0.6) else None for item in ranges[scope.randint(0, len(ranges)) :]]
    small = scope.new_input(full.type, [item.end if item else Literal(1) for item in used])
    loads = [
        element(full, ranges),
        Load(small, tuple(item.index if item else ZERO for item in used)),
    ]
    (a, b), scale = scope.shuffled(loads), literal(scope, full.type)
    formula = define(scope, ranges, apply("-", a, apply("*", scale, b)))
    return spelt(formula, f"blend({a.tensor.name}, {b.tensor.name}, {number(scale)})", BLEND)


def below_top(scope):
    x = numbers(scope)
    ranges, axis = scope.ranges(x.shape), scope.randrange(-len(x.shape), len(x.shape))
    along = list(ranges)
    along[axis] = scope.over(x.shape[axis])
    value = apply("-", Reduce("max", (along[axis],), element(x, along)), element(x, ranges))
    return spelt(define(scope, ranges, value), f"below_top({x.name}, axis = {axis})", BELOW_TOP)


def labels_for(scope, name):
    """A depth, labels below it, their ranges, and where the new dimension goes."""
    depth = scope.extent()
    shape = tuple(extent for extent in scope.sizes if extent != depth)
    labels = Tensor(scope.name(name), scope.choice(SUBSCRIPT_TYPES), shape, depth)
    return (
        depth,
        labels,
        scope.ranges(shape),
        scope.choice([len(shape), scope.randint(0, len(shape))]),
    )


def scatter_ones(scope):
    depth, labels, ranges, axis = labels_for(scope, "id")
    fill = define(scope, (*ranges[:axis], scope.over(depth), *ranges[axis:]), Literal(0, "f32"))
    label, y, subscripts = element(labels, ranges), fill.target.tensor, fill.target.subscripts
    store = Formula(
        Load(y, (*subscripts[:axis], label, *subscripts[axis + 1 :])), (), Literal(1, "f32")
    )
    loop = Loop(ranges, (If(apply(">=", label, 0), (store,)),))
    spelling = f"scatter_ones({labels.name}, {expression(depth)}, {axis})"
    return [Call("", (y,), (fill, loop), spelling, SCATTER_ONES)]


def one_hot(scope):
    depth, labels, ranges, axis = labels_for(scope, "wild")
    hot, type_name = scope.over(depth), scope.number_type()
    on, off = literal(scope, type_name), literal(scope, type_name)
    value = apply("where", apply("==", element(labels, ranges), hot.index), on, off)
    return spelt(
        define(scope, (*ranges[:axis], hot, *ranges[axis:]), value),
        f"one_hot({labels.name}, depth = {expression(depth)}, on_value = {number(on)}, "
        f"off_value = {number(off)}, axis = {axis}, dtype = {type_name})",
    )


def equal_count(scope):
    left = source(scope)
    right = scope.new_input(left.type, left.shape[scope.randrange(len(left.shape)) :])
    ranges = scope.ranges(left.shape)
    equal = apply("==", element(left, ranges), element(right, ranges[-len(right.shape) :]))
    formula = define(scope, scope.ranges([Literal(1)]), Reduce("sum", ranges, equal))
    return spelt(formula, f"equal_count({left.name}, {right.name}, dtype = i64)")


def assign(scope):
    given = source(scope)
    target = scope.new_input(scope.type(), (scope.extent(),) * scope.chance(0.3) + given.shape)
    ranges = scope.ranges(target.shape)
    value = Cast(target.type, element(given, ranges[-len(given.shape) :]))
    bring_forward(scope, target)
    formula = Formula(element(target, ranges), ranges, value)
    return [Call("", (), (formula,), f"assign({target.name}, {given.name})")]


def wide(type_name):
    return "f32" if type_name in ("f16", "bf16") else type_name


def softmax(scope):
    x = source(scope)
    x = x if x.type in FLOATS else scope.new_input("f32", x.shape)
    ranges, axis = scope.ranges(x.shape), scope.randrange(len(x.shape))
    kept, taken = ranges[:axis] + ranges[axis + 1 :], (ranges[axis],)
    value = cast(wide(x.type), element(x, ranges))
    top = define(scope, kept, Reduce("max", taken, value))
    power = apply("exp", apply("-", value, top.target))
    total = define(scope, kept, Reduce("sum", taken, power))
    forget(scope, [top.target.tensor, total.target.tensor])
    y = define(scope, ranges, cast(x.type, apply("/", power, total.target)))
    return [Call("", (y.target.tensor,), (top, total, y), f"softmax({x.name}, axis = {axis})")]


def cumsum(scope):
    x = numbers(scope)
    ranges, axis = scope.ranges(x.shape), scope.randrange(len(x.shape))
    start = define(scope, ranges[:axis] + ranges[axis + 1 :], Literal(0, wide(x.type)))
    total = start.target
    forget(scope, [total.tensor])
    y = define(scope, ranges, cast(x.type, total))
    step = Formula(total, (), apply("+", total, cast(total.type, element(x, ranges))))
    loop = Loop(ranges, (step, Formula(y.target, (), y.value)))
    return [Call("", (y.target.tensor,), (start, loop), f"cumsum({x.name}, axis = {axis})")]


def ranked(scope):
    """sort, argsort or top_k."""
    x, descends = numbers(scope), scope.chance(0.5)
    ranges, axis = list(scope.ranges(x.shape)), scope.choice([-1, scope.randrange(len(x.shape))])
    name, truth = scope.choice(["sort", "argsort", "top_k", "top_k"]), str(descends).lower()
    spelling = f"{name}({x.name}, axis = {axis}, descending = {truth})"
    if name == "top_k":
        k = apply("min", x.shape[axis], scope.choice([1, 2, 4, 9, 50]))
        ranges[axis] = scope.over(k)
        spelling = f"top_k({x.name}, {expression(k)}, axis = {axis}, largest = {truth})"
    body = tuple(
        define(scope, ranges, Sorted(element(x, ranges), axis, descends, is_position))
        for is_position in {"sort": [False], "argsort": [True], "top_k": [False, True]}[name]
    )
    return [Call("", tuple(formula.target.tensor for formula in body), body, spelling)]


def called(scope):
    kinds = {one_hot: 3, equal_count: 1, assign: 1, blend: 2, below_top: 2, scatter_ones: 2}
    return scope.weighted(kinds | {softmax: 2, cumsum: 1.5})(scope)


def outlined(scope, draw):
    """Moves what `draw` gives into an operator of its own."""
    before, first_result = set(scope.tensors), len(scope.results)
    body = tuple(draw(scope))
    made = [tensor for tensor in scope.tensors if tensor not in before and tensor.name[0] == "t"]
    results = tuple(dict.fromkeys(scope.results[first_result:] + made[-scope.choice([1, 1, 2]) :]))
    inputs = inputs_of(Program(results, body))
    # A callee that writes what one of its other arguments views would read the old values.
    if scope.views & set(inputs) and written(body) & set(inputs):
        return list(body)
    del scope.results[first_result:]
    forget(scope, {*made, *(scope.views - before)} - set(results))
    return [Call(scope.name("callee"), results, body)]
