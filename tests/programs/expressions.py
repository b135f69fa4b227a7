"""Draws expressions. `ranges` are those of the indices in sight, the innermost last."""

from oracle import FLOATS, INTEGERS

from .tree import (
    COMPARISONS,
    ZERO,
    Cast,
    Formula,
    If,
    Literal,
    Load,
    Loop,
    Range,
    Reduce,
    ScalarCall,
    Tensor,
    apply,
    cast,
    element,
)

SUBSCRIPT_TYPES = ["i32", "i32", "i64", "i64", *INTEGERS]
ANY_ARGUMENT = ["exp", "exp", "exp2", "expm1", "tanh", "erf", "erfc", "sigmoid", "sin", "cos"]
POSITIVE_ARGUMENT = ["log", "log2", "log1p", "sqrt", "sqrt", "rsqrt", "pow", "**"]
BITWISE = ["&", "|", "^", "<<", ">>"]


def literal(scope, type_name):
    if type_name == "bool":
        return Literal(scope.chance(0.5), "bool")
    values = [0, 1, 1, 2, 3, 7, 100] + [-1, -5] * (type_name[0] != "u")
    if type_name in FLOATS:
        values += [0.5, -0.25, 1.5] + [0.1, 1e-3] * (type_name in ("f32", "f64"))
    return Literal(scope.choice(values), type_name)


def some_of(scope, ranges, probability):
    return [item for item in ranges if item.is_fixed and scope.chance(probability)]


def picked(scope, extent, ranges):
    """A subscript that depends on data, and the conditions under which it is in range."""
    kind = scope.weighted({"given": 6, "guarded": 2, "remainder": 1, "located": 1})
    if kind == "remainder":
        return apply("%", cast("i64", leaf(scope, scope.choice(INTEGERS), ranges)), extent), []
    if kind == "located":
        item = scope.over(extent)
        outer = some_of(scope, ranges, 0.5)
        scores = scope.new_input(scope.type(), [other.end for other in (*outer, item)])
        return Reduce("argmax", (item,), element(scores, (*outer, item))), []
    used = some_of(scope, ranges, 0.7)
    shape = tuple(item.end for item in used)
    name = scope.name("wild" if kind == "guarded" else "id")
    subscript = element(Tensor(name, scope.choice(SUBSCRIPT_TYPES), shape, extent), used)
    guards = [apply(">=", subscript, 0), apply("<", subscript, extent)]
    return subscript, guards if kind == "guarded" else []


def displaced(scope, item, ranges):
    """Another element of the index's own dimension, and the conditions that it needs."""
    index, last, step = item.index, apply("-", item.end, 1), scope.choice([1, 1, 1, 2, 3, 9])
    behind, ahead = apply("-", index, step), apply("+", index, step)
    if scope.chance(0.25):
        return picked(scope, item.end, ranges)
    if scope.chance(0.02):
        return ahead, []
    subscript, guards = scope.choice(
        [
            (behind, [apply(">=", index, step)]),
            (behind, [apply(">=", behind, 0)]),
            (ahead, [apply("<", ahead, item.end)]),
            (apply("-", last, index), []),
            (apply("max", behind, 0), []),
            (apply("min", ahead, last), []),
            (apply("clamp", scope.choice([behind, ahead]), 0, last), []),
            (apply("%", scope.choice([behind, ahead]), item.end), []),
            (apply(scope.choice([">>", "&"]), index, scope.choice([1, 3])), []),
            (apply(scope.choice(["/", "//"]), index, 2), []),
            (apply("*", index, 2), [apply("<", apply("*", index, 2), item.end)]),
        ]
    )
    if scope.chance(0.3):  # casts hide the condition from the prover
        guards = [apply(g.op, *(Cast("i32", side) for side in g.operands)) for g in guards]
    return subscript, guards


def unmatched(scope, extent, ranges):
    """A subscript for a dimension that no index in sight ranges over."""
    if scope.chance(0.35):
        return picked(scope, extent, ranges)
    if ranges and scope.chance(0.6):
        index = scope.choice(ranges).index
        return scope.choice([(apply("%", index, extent), []), (index, [apply("<", index, extent)])])
    guards = [apply(">", extent, 0)] * scope.chance(0.6)
    return scope.choice([ZERO, apply("-", extent, 1), apply("/", extent, 2)]), guards


def conjunction(conditions):
    first, *rest = conditions
    return apply("and", first, conjunction(rest)) if rest else first


def read(scope, tensor, ranges):
    """An element of a tensor. Dimensions that have no index are mostly reduced."""
    subscripts, guards, reduced, unused = [], [], [], list(ranges)
    for extent in reversed(tensor.shape):
        matches = [item for item in unused if item.end == extent]
        if matches:
            item = matches[-1] if scope.chance(0.8) else scope.choice(matches)
            unused.remove(item)
            found = displaced(scope, item, ranges) if scope.chance(0.2) else (item.index, [])
        elif scope.chance(0.8):
            reduced.insert(0, scope.over(extent))
            found = reduced[0].index, []
        else:
            found = unmatched(scope, extent, ranges)
        subscripts.insert(0, found[0])
        guards += found[1]
    value = Load(tensor, tuple(subscripts))
    if guards:
        value = apply("where", conjunction(guards), value, literal(scope, tensor.type))
    return reduction_of(scope, reduced, value) if reduced else value


def leaf(scope, type_name, ranges):
    if ranges and scope.chance(0.06):
        item = scope.choice(ranges)
        return Cast(type_name, scope.choice([item.index, item.index, *scope.sizes]))
    if scope.tensors and scope.chance(0.72):
        return cast(type_name, read(scope, scope.recent(scope.tensors), ranges))
    used = some_of(scope, ranges, 0.85)
    used = scope.shuffled(used) if scope.chance(0.15) else used
    tensor = scope.new_input(
        type_name if scope.chance(0.8) else scope.type(), [r.end for r in used]
    )
    return cast(type_name, read(scope, tensor, ranges))


def reduction_of(scope, ranges, body):
    weights = {"sum": 8, "max": 4, "min": 2, "prod": 1}
    if all(item.is_fixed for item in ranges):
        weights |= {"argmax": 1, "argmin": 0.5}
    if body.type in FLOATS:
        weights |= {"mean": 1.5}
    if body.type == "bool":
        weights |= {"any": 10, "all": 10}
    op = scope.weighted(weights)
    if op == "prod" and body.type in FLOATS:  # stays finite
        small = apply("/", body, Literal(128, body.type))
        body = apply("+", small, Literal(1, body.type))
    return Reduce(op, tuple(ranges), body)


def length_of(scope, extent, ranges):
    """A number from data that is at most the extent."""
    used = some_of(scope, ranges, 0.6)
    shape = tuple(item.end for item in used)
    return element(Tensor(scope.name("length"), scope.choice(SUBSCRIPT_TYPES), shape, extent), used)


def range_from_data(scope, extent, ranges):
    """Up to or from a length, or between neighbouring offsets, as in a sparse matrix."""
    fixed, name = some_of(scope, ranges, 1), scope.name("j")
    if not fixed or scope.chance(0.4):
        length = length_of(scope, extent, ranges)
        return Range(name, *scope.choice([(ZERO, length), (ZERO, length), (length, extent)]))
    row = scope.choice(fixed)
    shape = (apply("+", row.end, 1),)
    offsets = Tensor(scope.name("start"), scope.choice(SUBSCRIPT_TYPES), shape, extent)
    return Range(name, Load(offsets, (row.index,)), Load(offsets, (apply("+", row.index, 1),)))


def inner_range(scope, ranges):
    """Mostly a whole dimension, else a part of one, which may depend on an outer index or data."""
    extent = scope.extent()
    if scope.chance(0.6):
        return scope.over(extent)
    if scope.chance(0.35):
        return range_from_data(scope, extent, ranges)
    fixed = some_of(scope, ranges, 1)
    if not fixed or scope.chance(0.4):
        return scope.over(extent, scope.choice([Literal(1), apply("//", extent, 2)]))
    outer = scope.choice(fixed)
    index, after = outer.index, apply("+", outer.index, 1)
    behind, beyond = apply("max", apply("-", index, 2), 0), apply("+", index, 2)
    ends = [(ZERO, index), (ZERO, after), (behind, after), (index, outer.end), (beyond, outer.end)]
    return Range(scope.name("j"), *scope.choice(ends))


def widened(item, ranges):
    """A range up to an outer index lies within that index's dimension, and one from data within
    the extent that the data is meant for."""
    for side in (item.start, item.end):
        if isinstance(side, Load):
            return Range(item.name, ZERO, side.tensor.limit)
    for outer in ranges:
        if item.end in (outer.index, apply("+", outer.index, 1)):
            return Range(item.name, ZERO, outer.end)
    return item


def reduction(scope, type_name, ranges, depth):
    inner = [inner_range(scope, ranges)]
    if inner[0].is_fixed and scope.chance(0.2):
        inner.append(scope.over(scope.extent()))
    seen = [widened(item, ranges) for item in inner]
    body = value_of(scope, type_name, (*ranges, *seen), depth - 1)
    return cast(type_name, reduction_of(scope, inner, body))


def condition(scope, ranges, depth):
    if depth > 0 and scope.chance(0.25):
        op = scope.choice(["and", "or", "not", "^"])
        return apply(op, *(condition(scope, ranges, depth - 1) for _ in range(1 + (op != "not"))))
    op = scope.choice(COMPARISONS)
    if ranges and scope.chance(0.3):
        index, other = scope.choice(ranges).index, scope.choice(ranges)
        left = apply("%", index, scope.choice([2, 3])) if scope.chance(0.3) else index
        return apply(op, left, scope.choice([other.index, apply("/", other.end, 2), Literal(1)]))
    type_name = scope.number_type()
    left = value_of(scope, type_name, ranges, depth - 1)
    if scope.chance(0.5):
        return apply(op, left, literal(scope, type_name))
    if type_name in INTEGERS and scope.chance(0.4):
        type_name = scope.choice(INTEGERS)
    return apply(op, left, value_of(scope, type_name, ranges, depth - 1))


def function(scope, operand):
    type_name = operand.type
    if type_name not in FLOATS or scope.chance(0.3):
        own = ["floor", "ceil", "round"] if type_name in FLOATS else ["~", "popcount"]
        op = scope.choice(["abs", "negate", "clamp", *own])
        return apply(op, operand, *(literal(scope, type_name) for _ in range(2 * (op == "clamp"))))
    op = scope.choice(ANY_ARGUMENT + POSITIVE_ARGUMENT)
    if op in POSITIVE_ARGUMENT and scope.chance(0.85):
        operand = apply("+", apply("abs", operand), Literal(0.5, type_name))
    return apply(op, operand, *[literal(scope, type_name)] * (op in ("pow", "**")))


def binary(scope, first, second):
    ops = ["+", "+", "-", "-", "*", "*", "/", "min", "max"]
    if first.type in INTEGERS:
        ops += ["%", "//", *BITWISE]
    elif scope.chance(0.3):
        ops += ["//", "atan2"]
    return apply(scope.choice(ops), *scope.shuffled([first, second]))


def scalar_call(scope, type_name, ranges, depth):
    """Of a new operator, with locals, branches and perhaps a loop, short or long."""

    def scalar(value):
        return Formula(Load(Tensor(scope.name("s"), value.type, ()), ()), (), value, defines=True)

    def term():
        first, second = (cast(type_name, scope.choice(known)) for _ in range(2))
        found = binary(scope, first, literal(scope, type_name) if scope.chance(0.3) else second)
        return function(scope, found) if scope.chance(0.2) else found

    types = [type_name] + [scope.number_type()] * scope.chance(0.5)
    arguments = [scalar(value_of(scope, name, ranges, depth - 1)) for name in types]
    known, body = [argument.target for argument in arguments], []
    for _ in range(scope.randint(1, 2)):
        body.append(scalar(term()))
        known.append(body[-1].target)
    update = Formula(known[-1], (), term())
    if scope.chance(0.4):
        update = If(apply(scope.choice(COMPARISONS), term(), literal(scope, type_name)), (update,))
    if scope.chance(0.3):
        update = Loop((scope.over(Literal(scope.choice([2, 3, 33]))),), (update,))
    body += [update] * scope.chance(0.7)
    return ScalarCall(scope.name("g"), tuple(arguments), tuple(body), known[-1].tensor)


def value_of(scope, type_name, ranges, depth):
    if depth <= 0 or scope.chance(0.1):
        return leaf(scope, type_name, ranges)
    kind = scope.weighted({"binary": 10, "function": 4, "where": 2, "reduction": 2.5, "cast": 1})
    if type_name != "bool" and scope.chance(0.05):
        return scalar_call(scope, type_name, ranges, depth)
    if kind == "reduction":
        return reduction(scope, type_name, ranges, depth)
    if kind == "cast":
        return Cast(type_name, value_of(scope, scope.type(), ranges, depth - 1))
    if type_name == "bool" and kind != "where":
        return condition(scope, ranges, depth)
    first = value_of(scope, type_name, ranges, depth - 1)
    if kind == "function":
        return function(scope, first)
    is_constant = scope.chance(0.25)
    second = (
        literal(scope, type_name) if is_constant else value_of(scope, type_name, ranges, depth - 1)
    )
    if kind == "where":
        return apply("where", condition(scope, ranges, depth - 1), first, second)
    return binary(scope, first, second)


def value(scope, type_name, ranges):
    return value_of(scope, type_name, ranges, scope.choice([0, 1, 1, 1, 2, 2, 3]))
