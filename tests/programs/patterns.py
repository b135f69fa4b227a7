"""Draws the patterns that have schedules of their own, in many spellings and with near misses."""

import functools
import math

from oracle import FLOATS

from .expressions import (
    SUBSCRIPT_TYPES,
    conjunction,
    length_of,
    literal,
    picked,
    range_from_data,
    value_of,
)
from .formulas import bring_forward, define, forget, table_of
from .loops import backwards, guarded
from .tree import (
    ZERO,
    Call,
    Formula,
    Literal,
    Load,
    Loop,
    Range,
    Reduce,
    Table,
    Tensor,
    apply,
    cast,
    element,
)


def begin(scope, count):
    """A type, and so many extents: different ones as far as the sizes go."""
    scope.wants_room = True
    sizes = scope.shuffled(scope.sizes)
    extents = [*sizes, *(Literal(scope.choice([3, 8, 17, 40])) for _ in range(count))]
    if len(sizes) > 1 and scope.chance(0.4):
        extents[len(sizes)] = sizes[0]
    return scope.number_type(), scope.shuffled(extents[:count])


def operand(scope, type_name, shape):
    """A tensor in sight, or a new input."""
    fitting = [
        item for item in scope.tensors if (item.type, item.shape) == (type_name, tuple(shape))
    ]
    return (
        scope.recent(fitting)
        if fitting and scope.chance(0.6)
        else scope.new_input(type_name, shape)
    )


def operand_at(scope, type_name, ranges, extents=None):
    return element(operand(scope, type_name, extents or [item.end for item in ranges]), ranges)


def offset(index, amount):
    return apply("+" if amount > 0 else "-", index, abs(amount)) if amount else index


def total(terms):
    return functools.reduce(functools.partial(apply, "+"), terms)


# ---- Stencils ----


def at_border(scope, mode, at, extent):
    """What becomes of a subscript that may leave its dimension, and the conditions on it."""
    last = apply("-", extent, 1)
    if mode == "pad":
        return at, [apply(">=", at, 0), apply("<", at, extent)]
    spellings = {
        "clamp": [apply("clamp", at, 0, last), apply("max", apply("min", at, last), 0)],
        "wrap": [apply("%", at, extent), apply("%", apply("+", at, extent), extent)],
        "reflect": [
            apply("-", last, apply("abs", apply("-", last, apply("abs", at)))),
            apply(
                "min", apply("max", at, apply("negate", at)), apply("-", apply("*", last, 2), at)
            ),
        ],
    }
    return scope.choice(spellings[mode]), []


def neighbour(scope, tensor, ranges, mode, moved):
    """The element at the subscripts that `moved` has for some axes."""
    subscripts, guards = [item.index for item in ranges], []
    for axis, at in moved.items():
        subscripts[axis], needed = at_border(scope, mode, at, tensor.shape[axis])
        guards += needed
    load = Load(tensor, tuple(subscripts))
    return apply("where", conjunction(guards), load, literal(scope, load.type)) if guards else load


def stencil(scope, tensor):
    """A few neighbours, or a window with weights. It may also halve or double the resolution."""
    mode = scope.choice(["clamp", "clamp", "wrap", "reflect", "pad"])
    ranges, rank = list(scope.ranges(tensor.shape)), len(tensor.shape)
    centres = {
        axis: ranges[axis].index
        for axis in scope.sample(range(rank), min(rank, scope.randint(1, 2)))
    }
    for axis, index in centres.items():
        if scope.chance(0.12):
            outer, inner = scope.shuffled(["*", "//"])
            ranges[axis] = Range(index.name, ZERO, apply(outer, ranges[axis].end, 2))
            centres[axis] = apply(inner, index, 2)
    if scope.chance(0.5):
        taps = [
            neighbour(
                scope,
                tensor,
                ranges,
                mode,
                {axis: offset(at, scope.randint(-2, 2)) for axis, at in centres.items()},
            )
            for _ in range(scope.randint(2, 5))
        ]
        return [define(scope, ranges, apply("*", total(taps), literal(scope, tensor.type)))]
    widths = [scope.choice([2, 3, 3, 5, 9 if len(centres) == 1 else 3]) for _ in centres]
    window = scope.ranges(map(Literal, widths))
    moved = {
        axis: offset(apply("+", at, item.index), -(width // 2))
        for (axis, at), item, width in zip(centres.items(), window, widths, strict=True)
    }
    tables = [table_of(scope, tensor.type, [item.end for item in window])] * scope.chance(0.5)
    weight = element(tables[0].tensor, window) if tables else operand_at(scope, tensor.type, window)
    if tables and scope.chance(0.3):
        axis, shifts = next(iter(moved)), tuple(scope.randint(-3, 3) for _ in range(widths[0]))
        tables.append(Table(Tensor(scope.name("w"), "i64", (window[0].end,)), shifts))
        moved[axis] = apply("+", centres[axis], element(tables[-1].tensor, window[:1]))
    term = apply("*", neighbour(scope, tensor, ranges, mode, moved), weight)
    reduced = Reduce(scope.choice(["sum", "sum", "max"]), window, term)
    return [*tables, define(scope, ranges, cast(tensor.type, reduced))]


def stencils(scope):
    """A chain of them."""
    type_name, shape = begin(scope, scope.choice([1, 2, 2, 2, 3]))
    tensor, statements = operand(scope, type_name, shape), []
    for _ in range(scope.randint(1, 3)):
        statements += stencil(scope, tensor)
        tensor = statements[-1].target.tensor
    return statements


# ---- Sums over pairs, and their masks ----


def mask_of(scope, row, item):
    """The ends of a triangle, a band or a length along `item`, which may leave its dimension."""
    after, reach = offset(row.index, 1), scope.choice([1, 3, 20])
    kind = scope.weighted({"lower": 3, "upper": 1, "band": 2, "length": 2})
    if kind == "length":
        return None, length_of(scope, item.end, [row])
    if kind == "band":
        return offset(row.index, -reach), offset(after, scope.choice([0, reach]))
    return (None, scope.choice([after, row.index])) if kind == "lower" else (row.index, None)


def as_condition(scope, mask, item):
    (start, end), index = mask, item.index
    tests = [scope.choice([apply(">=", index, start), apply("<=", start, index)])] if start else []
    return conjunction(tests + ([apply("<", index, end)] if end else []))


def as_range(mask, item):
    start, end = mask
    if end and not isinstance(end, Load):
        end = apply("min", end, item.end)
    return Range(item.name, apply("max", start, 0) if start else ZERO, end or item.end)


def pair_term(scope, a, b):
    """A reduction, and its term."""
    difference, product = apply("-", a, b), apply("*", a, b)
    is_positive = apply(">", scope.choice([a, b]), Literal(0, a.type))
    return scope.choice(
        [
            ("sum", product),
            ("sum", product),
            ("sum", apply("*", product, literal(scope, a.type))),
            ("sum", apply("*", difference, difference)),
            ("sum", apply("abs", difference)),
            ("sum", apply("where", is_positive, product, Literal(0, a.type))),
            ("min", apply("+", a, b)),
            ("max", apply("min", a, b)),
        ]
    )


def pairs(scope):
    """Like a product or a table of distances. A mask may hide results, or terms."""
    type_name, extents = begin(scope, 3)
    row, column, depth = scope.ranges(extents)
    batch = scope.ranges([Literal(scope.choice([2, 3]))] * scope.chance(0.2))
    a = operand_at(scope, type_name, (*batch, *scope.choice([(row, depth)] * 3 + [(depth, row)])))
    b = operand_at(
        scope, type_name, (*batch[: scope.chance(0.5)], *scope.shuffled([depth, column]))
    )
    op, term = pair_term(scope, a, b)
    masked = scope.weighted({None: 3, column: 2, depth: 2})
    mask = masked and mask_of(scope, row, masked)
    is_range = scope.chance(0.5) and (masked == depth or (mask and not isinstance(mask[1], Load)))
    if masked == depth and not is_range:
        term = apply("where", as_condition(scope, mask, depth), term, Literal(0, type_name))
    found = cast(
        type_name,
        Reduce(op, (as_range(mask, depth) if is_range and masked == depth else depth,), term),
    )
    if masked == column and not is_range:
        found = apply("where", as_condition(scope, mask, column), found, literal(scope, type_name))
    if scope.chance(0.3):
        found = apply("+", found, value_of(scope, type_name, (*batch, row, column), 0))
    if masked != column or not is_range:
        return [define(scope, (*batch, row, column), found)]
    fill = define(scope, (*batch, row, column), literal(scope, type_name))
    return [fill, Formula(fill.target, (*batch, row, as_range(mask, column)), found)]


def attention(scope):
    type_name, extents = begin(scope, 3)
    type_name = type_name if type_name in ("f32", "f64") else "f32"
    heads = scope.ranges([Literal(scope.choice([1, 2, 3]))] * scope.chance(0.5))
    row, key, depth = scope.ranges(extents)
    q, k = (operand_at(scope, type_name, (*heads, item, depth)) for item in (row, key))
    score = apply("/", Reduce("sum", (depth,), apply("*", q, k)), Literal(64, type_name))
    if scope.chance(0.8):
        test = as_condition(scope, mask_of(scope, row, key), key)
        score = apply("where", test, score, Literal(scope.choice([-math.inf, -1e4]), type_name))
    v = operand_at(scope, type_name, (*heads, key, depth))
    scores = define(scope, (*heads, row, key), score)
    top = define(scope, (*heads, row), Reduce("max", (key,), scores.target))
    power = apply("exp", apply("-", scores.target, top.target))
    bottom = define(scope, (*heads, row), Reduce("sum", (key,), power))
    weights = define(scope, (*heads, row, key), apply("/", power, bottom.target))
    softmax = [top, bottom, weights]
    forget(scope, [formula.target.tensor for formula in (scores, *softmax)])
    if scope.chance(0.6):
        spelling = f"softmax({scores.target.tensor.name})"
        softmax = [Call("", (weights.target.tensor,), tuple(softmax), spelling)]
    mixed = Reduce("sum", (key,), apply("*", weights.target, v))
    return [scores, *softmax, define(scope, (*heads, row, depth), mixed)]


# ---- Loop nests with dependences ----


def sweep(scope, target, source, steps):
    """Sets the interior of `target` from neighbours in `source`, which may be the same tensor. Some
    indices are those of loops, and the others the formula's."""
    margin = scope.choice([1, 1, 1, 2])
    whole = scope.ranges(target.shape)
    ranges = [Range(item.name, Literal(margin), offset(item.end, -margin)) for item in whole]
    lowest, highest = scope.choice([(-margin, margin), (-margin, margin), (-margin, 0)])
    terms = [
        Load(source, tuple(offset(item.index, scope.randint(lowest, highest)) for item in ranges))
        for _ in range(scope.randint(2, 4))
    ]
    if scope.chance(0.4):
        terms[-1] = apply("+", terms[-1], value_of(scope, target.type, (*steps, *whole), 0))
    new = functools.reduce(functools.partial(apply, scope.choice(["min", "max"])), terms)
    if scope.chance(0.7):
        is_float = target.type in FLOATS
        new = apply("*", total(terms), Literal(0.25, target.type)) if is_float else total(terms)
    count = scope.choice([0, len(ranges), len(ranges), scope.randint(0, len(ranges))])
    looped = scope.shuffled(ranges) if scope.chance(0.2) else ranges
    store = Formula(
        element(target, ranges), tuple(item for item in ranges if item not in looped[:count]), new
    )
    loops = tuple(backwards(item) if scope.chance(0.12) else item for item in looped[:count])
    return Loop(loops, (store,)) if loops else store


def sweeps(scope):
    """Jacobi's or Gauss and Seidel's iteration, with one tensor or two; or one pass over a table,
    as in dynamic programming."""
    type_name, shape = begin(scope, scope.choice([1, 2, 2, 2, 2, 3]))
    ranges = scope.ranges(shape)
    starts = [
        define(scope, ranges, operand_at(scope, type_name, ranges))
        for _ in range(scope.choice([1, 1, 2]))
    ]
    first, last = starts[0].target.tensor, starts[-1].target.tensor
    steps = scope.ranges([Literal(scope.choice([2, 3, 5, 9]))] * scope.chance(0.7))
    forget(scope, [first, last] * scope.chance(0.8))  # so that few other terms read them
    body = [sweep(scope, first, last, steps)]
    if first != last or scope.chance(0.15):
        body.append(sweep(scope, last, first, steps))
    scope.results.append(last)
    bring_forward(scope, last)
    return [*starts, *([Loop(steps, tuple(body))] if steps else body)]


# ---- Scatters and sparse rows ----


def histogram(scope):
    """Many values go to few places, or to rows of them."""
    type_name, extents = begin(scope, scope.choice([1, 1, 2]))
    sources = scope.ranges(extents)
    bins = scope.choice([Literal(3), Literal(256), *scope.sizes])
    row = scope.ranges([Literal(scope.choice([3, 20]))] * scope.chance(0.3))
    at, guards = picked(scope, bins, sources)
    scope.results.append(Tensor(scope.name("y"), type_name, (bins, *(item.end for item in row))))
    target = Load(scope.results[-1], (at, *(item.index for item in row)))
    is_count = scope.chance(0.3)
    amount = Literal(1, type_name) if is_count else operand_at(scope, type_name, (*sources, *row))
    op = scope.choice(["+", "+", "+", "max", "min", None])
    store = Formula(target, row, apply(op, target, amount) if op else amount)
    bring_forward(scope, target.tensor)
    return [Loop(sources, tuple(guarded(guards, [store])))]


def sparse(scope):
    """A matrix of compressed rows, times a vector or a matrix; as a sum, or as a loop."""
    type_name, (rows, entries, columns) = begin(scope, 3)
    row, width = (
        scope.over(rows),
        scope.ranges([Literal(scope.choice([3, 20]))] * scope.chance(0.3)),
    )
    entry = range_from_data(scope, entries, [row])
    at = Load(
        Tensor(scope.name("id"), scope.choice(SUBSCRIPT_TYPES), (entries,), columns), (entry.index,)
    )
    x = operand(scope, type_name, (columns, *(item.end for item in width)))
    term = apply(
        "*",
        operand_at(scope, type_name, [entry], [entries]),
        Load(x, (at, *(item.index for item in width))),
    )
    if scope.chance(0.6):
        return [
            define(
                scope, (row, *width), Reduce(scope.choice(["sum", "sum", "max"]), (entry,), term)
            )
        ]
    fill = define(scope, (row, *width), Literal(0, type_name))
    return [fill, Loop((row, entry), (Formula(fill.target, width, apply("+", fill.target, term)),))]
