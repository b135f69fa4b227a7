"""Draws user loops. Their bodies may read what they write, so dependences also arise by chance."""

from dataclasses import replace

from .expressions import (
    condition,
    conjunction,
    displaced,
    inner_range,
    literal,
    picked,
    value,
    value_of,
    widened,
)
from .formulas import bring_forward, define, destination, forget, plain, siblings, updated
from .tree import (
    ZERO,
    Exit,
    Formula,
    If,
    Literal,
    Load,
    Loop,
    Range,
    Tensor,
    While,
    apply,
    cast,
    element,
    find,
)


def backwards(item):
    return Range(item.name, apply("-", item.end, 1), apply("-", item.start, 1), -1)


def stepped(scope, item):
    """Mostly the range as it is; else backwards, with a step, or both."""
    if not scope.chance(0.15) or any(find(Load, item)):
        return item
    stride = scope.choice([1, 2, 3]) if item.is_fixed else 1
    item = backwards(item) if stride == 1 or scope.chance(0.3) else item
    return replace(item, step=item.step * stride)


def with_exit(scope, body, ranges, probability):
    """Perhaps adds a `break` or a `continue`, under a condition."""
    if not scope.chance(probability):
        return tuple(body)
    test = condition(scope, [item for item in ranges if item.is_fixed], 1)
    at = scope.randint(0, len(body))
    return (*body[:at], If(test, (Exit(scope.choice(["break", "continue"])),)), *body[at:])


def nest(scope, ranges, body):
    """One `for` with several indices, or one inside another."""
    if not ranges:
        return tuple(body)
    count = len(ranges) if scope.chance(0.6) else 1
    body = with_exit(scope, nest(scope, ranges[count:], body), ranges[:count], 0.1)
    return (Loop(tuple(stepped(scope, item) for item in ranges[:count]), body),)


def guarded(guards, body):
    return [If(conjunction(guards), tuple(body))] if guards else body


def combined(scope, old, new):
    ops = ["and", "or", "!="] if old.type == "bool" else ["+", "+", "+", "+", "-", "max", "min"]
    return apply(scope.choice(ops), old, new)


def stores(scope, target, outer, own, make_value):
    """A store, perhaps after a temporary or under `if`. `own` are the store's own indices."""
    body = []
    for _ in range(scope.weighted({0: 7, 1: 2, 2: 1})):
        ranges = scope.ranges([item.end for item in own if scope.chance(0.7)])
        body.append(define(scope, ranges, value(scope, scope.type(), (*outer, *ranges))))
    store = Formula(target, tuple(own), make_value())
    if scope.chance(0.25):
        other = Formula(target, tuple(own), value_of(scope, target.type, (*outer, *own), 1))
        store = If(condition(scope, outer, 1), (store,), (other,) * scope.chance(0.5))
    forget(scope, [formula.target.tensor for formula in body])
    return [*body, store]


def ordered(scope, ranges):
    return scope.shuffled(ranges) if scope.chance(0.3) else list(ranges)


def split(scope, ranges):
    """The indices of the loops, and those that are left to the formula."""
    ranges = ordered(scope, ranges)
    count = len(ranges) if scope.chance(0.6) else scope.randint(min(1, len(ranges)), len(ranges))
    return ranges[:count], ranges[count:]


def parallel(scope, tensor):
    ranges = scope.ranges(tensor.shape)
    outer, own = split(scope, ranges)
    target = element(tensor, ranges)
    body = stores(scope, target, outer, own, lambda: value(scope, tensor.type, ranges))
    if scope.chance(0.25):
        twin = Tensor(scope.name("y"), scope.type(), tensor.shape)
        scope.results.append(twin)
        bring_forward(scope, tensor)
        body.append(Formula(element(twin, ranges), tuple(own), value(scope, twin.type, ranges)))
    return nest(scope, outer, body)


def scan(scope, tensor):
    """Each element depends on a neighbour: before it, after it, or across a diagonal."""
    ranges = list(scope.ranges(tensor.shape))
    subscripts, guards = [item.index for item in ranges], []
    for axis in scope.sample(range(len(ranges)), min(len(ranges), scope.choice([1, 1, 1, 2]))):
        item, step = ranges[axis], scope.choice([-1, -1, -1, -2, 1])
        subscripts[axis] = apply("+" if step > 0 else "-", item.index, abs(step))
        if step == -1 and scope.chance(0.5):
            ranges[axis] = Range(item.name, Literal(1), item.end)
        else:
            guards.append(apply(">=", subscripts[axis], 0))
            guards += [apply("<", subscripts[axis], item.end)] * (step > 0)
    neighbour = Load(tensor, tuple(subscripts))
    if guards:
        neighbour = apply("where", conjunction(guards), neighbour, literal(scope, tensor.type))
    outer, own = split(scope, ranges)

    def make_value():
        return combined(scope, neighbour, value_of(scope, tensor.type, ranges, 1))

    return nest(scope, outer, stores(scope, element(tensor, ranges), outer, own, make_value))


def running(scope, tensor):
    """A scan through a temporary of the outer iteration."""
    ranges = scope.ranges(tensor.shape)
    *outer, inner = ordered(scope, ranges)
    start = define(scope, (), literal(scope, tensor.type))
    total = start.target
    steps = [
        Formula(total, (), combined(scope, total, value_of(scope, tensor.type, ranges, 1))),
        Formula(element(tensor, ranges), (), total),
    ]
    forget(scope, [total.tensor])
    return nest(scope, outer, [start, Loop((inner,), tuple(scope.shuffled(steps)))])


def scatter(scope, tensor):
    """Also histograms, and with a fill before it, one_hot."""
    fill = parallel(scope, tensor) if scope.chance(0.25) else ()
    ranges = list(scope.ranges(tensor.shape))
    axis = scope.randrange(len(ranges))
    subscripts = [item.index for item in ranges]
    ranges[axis : axis + 1] = scope.ranges([scope.extent()] * scope.chance(0.7))
    outer, own = split(scope, ranges)
    if axis < len(ranges) and ranges[axis].index not in subscripts and ranges[axis] in own:
        own.remove(ranges[axis])  # it is not among the target's subscripts
        outer.append(ranges[axis])
    subscripts[axis], guards = picked(scope, tensor.shape[axis], outer)
    target = Load(tensor, tuple(subscripts))

    def make_value():
        is_constant = scope.chance(0.3)
        new = literal(scope, tensor.type) if is_constant else value(scope, tensor.type, ranges)
        may_read = outer or tensor not in scope.results  # only a loop reads an unwritten result
        return combined(scope, target, new) if scope.chance(0.6) and may_read else new

    body = stores(scope, target, outer, own, make_value)
    return (*fill, *nest(scope, outer, guarded(guards, body)))


def accumulation(scope, tensor):
    """A reduction written as a loop, at times over a triangle."""
    ranges = scope.ranges(tensor.shape)
    outer, own = split(scope, ranges)
    extra = inner_range(scope, outer)
    seen = widened(extra, outer)
    target = element(tensor, ranges)

    def make_value():
        return combined(scope, target, value(scope, tensor.type, (*ranges, seen)))

    body = stores(scope, target, (*outer, seen), own, make_value)
    is_outermost = extra.is_fixed and scope.chance(0.4)
    return nest(scope, [extra, *outer] if is_outermost else [*outer, extra], body)


def triangle(scope, tensor):
    """Writes only the elements on one side of a diagonal."""
    *outer, last = ranges = scope.ranges(tensor.shape)
    if not outer:
        return parallel(scope, tensor)
    edge = apply("min", outer[-1].index, last.end)
    part = scope.choice([Range(last.name, ZERO, edge), Range(last.name, edge, last.end)])
    target = element(tensor, ranges)
    count, parts = scope.randint(0, len(ranges)), [*outer, part]
    if count < len(ranges):
        return nest(
            scope,
            parts[:count],
            [Formula(target, tuple(parts[count:]), value(scope, tensor.type, ranges))],
        )
    body = stores(scope, target, ranges, (), lambda: value(scope, tensor.type, ranges))
    return nest(scope, parts, body)


def shifted(scope, tensor):
    """Stores to another element than the iteration's own, under `if` where it may not exist."""
    ranges = scope.ranges(tensor.shape)
    outer, own = split(scope, ranges)
    moved = scope.choice(outer)
    subscript, guards = displaced(scope, moved, outer)
    target = Load(tensor, tuple(subscript if item == moved else item.index for item in ranges))
    body = stores(scope, target, outer, own, lambda: value(scope, tensor.type, ranges))
    return nest(scope, outer, guarded(guards, body))


def until(scope, ranges, draw_body):
    """A `while`, which its counter ends if its condition does not. The limit is data too."""
    start = define(scope, (), Literal(0, "i32"))
    counter = start.target
    forget(scope, [counter.tensor])
    limit = apply(
        "%", cast("i32", value_of(scope, "i32", ranges, 0)), Literal(scope.choice([3, 7]), "i32")
    )
    test = apply("<=", counter, limit)
    if scope.chance(0.6):
        test = apply("and", test, condition(scope, ranges, 1))
    count = Formula(counter, (), apply("+", counter, Literal(1, "i32")))
    return [start, While(test, (count, *with_exit(scope, draw_body(), ranges, 0.4)))]


def iterated(scope, tensor):
    """Each element is the end of a `while` of its own, as in a fractal."""
    ranges = scope.ranges(tensor.shape)
    start = define(scope, (), value_of(scope, tensor.type, ranges, 0))
    state = start.target

    def draw_body():
        return [Formula(state, (), combined(scope, state, value_of(scope, tensor.type, ranges, 1)))]

    body = [start, *until(scope, ranges, draw_body), Formula(element(tensor, ranges), (), state)]
    forget(scope, [state.tensor])
    return nest(scope, ordered(scope, ranges), body)


def block(scope):
    """Whole formulas, of which the last writes a tensor that outlasts the block."""
    first = scope.choice([plain, siblings])(scope) if scope.chance(0.3) else []
    local = [formula.target.tensor for formula in first]
    last = updated(scope, destination(scope, other_than=local))
    forget(scope, local)
    return (*first, *last)


def repeated(scope):
    if scope.chance(0.5):
        return until(scope, (), lambda: block(scope))
    return [Loop((scope.over(Literal(scope.choice([1, 2, 3]))),), block(scope))]


def branched(scope):
    about_sizes = apply(scope.choice("<>"), scope.choice(scope.sizes), scope.choice([4, 30]))
    test = about_sizes if scope.chance(0.3) else condition(scope, (), 1)
    return [If(test, block(scope), block(scope) if scope.chance(0.4) else ())]


def looped(scope):
    tensor = destination(scope)
    kinds = {
        parallel: 4,
        scan: 3,
        running: 1.5,
        scatter: 4,
        accumulation: 2,
        triangle: 2,
        shifted: 3,
        iterated: 2.5,
    }
    statements = (scope.weighted(kinds) if tensor.shape else accumulation)(scope, tensor)
    bring_forward(scope, tensor)
    return list(statements)
