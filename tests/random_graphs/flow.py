"""Layers that steer a graph: branches, loops, functions, and shapes that depend on data.

A subgraph grows like the main graph, from any layers, on stand-ins for its inputs. Its nodes are
then moved into the node that owns it.
"""

import contextlib

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from random_graphs.builder import (
    BOOL,
    EXACT,
    F16,
    F32,
    FAR,
    HALF,
    I32,
    I64,
    ROUNDED,
    add_layers,
    code_of,
    imports_of,
    inputs_of,
    need,
    read_by,
    tamed,
)
from random_graphs.layers import computed

DEEPEST = 3

# ---- Numbers and conditions ----


def scalar(b, vector):
    return b.with_axes("Squeeze", vector, [0])


def count_of(b, mask):
    flat = b.node("Reshape", b.cast(mask, I64), b.ints(-1))
    return b.node("ReduceSum", flat, keepdims=1)


def above(b, x):
    return b.node("Greater", x := b.cast(b.exact(x), F32), b.number(x, b.pick([0, 0, 1, -1, 3])))


def small_number(b, x, bound):
    """A vector of one number from 0 to below `bound`: from data, from sizes, or fed."""
    kind = b.pick(["data", "data", "size", "fed"])
    if kind == "data":
        number = count_of(b, above(b, x))
    elif kind == "size":
        number = computed(b, x, b.axis(x))
    else:
        number = b.node("Mul", b.input(I64, [1]), b.ints(7))
    return b.node("Mod", number, b.ints(bound))


def condition(b, x):
    kind = b.pick("number number number flag flag constant".split())
    if kind == "flag":
        return b.input(BOOL, [])
    if kind == "constant":
        return b.node("Not", b.constant(b.chance(0.5)))
    return b.node(b.pick(["Less", "Equal"]), scalar(b, small_number(b, x, 3)), b.constant(1, I64))


# ---- Shapes that depend on data ----


def select(b, x):
    x, axis = b.numeric(x), b.axis(x)
    kind = b.pick("nonzero gather compress compress flat".split())
    if kind == "nonzero":
        return b.node("NonZero", above(b, x))
    if kind == "gather":
        need(b.grades[x] == EXACT)
        return b.node("GatherND", x, b.node("Transpose", b.node("NonZero", above(b, x))))
    if kind == "flat":
        return b.node("Compress", x := b.exact(x), b.node("Reshape", above(b, x), b.ints(-1)))
    extent = b.node("Gather", b.node("Shape", x), b.ints(axis))  # which a loop may change
    keep = b.node("Slice", b.input(BOOL, [b.shape(x)[axis]]), b.ints(0), extent)
    return b.node("Compress", x, keep, axis=b.signed(x, axis))


def counted(b, x):
    x, axis, rank = b.numeric(x), b.axis(x), b.rank(x)
    kind = b.pick("range slice slice reshape top tile pad expand fill split".split())

    def number(bound, least=0):
        return b.node("Add", small_number(b, x, bound), b.ints(least))

    def at_axis(own, others):
        return b.ints(*[own if d == axis else others for d in range(rank)])

    if kind == "range":
        step = number(2, 1) if b.chance(0.7) else number(2, -2)
        dtype = b.pick([I64, I64, I32, F32])
        bounds = number(4, -1), number(9, -3), step
        return b.node("Range", *(b.cast(scalar(b, bound), dtype) for bound in bounds))
    if kind == "slice":
        step = b.pick([b.ints(1), b.ints(1), b.ints(-1), number(2, 1), number(2, -2)])
        end = b.pick([number(9, -3), number(9, -3), b.ints(FAR)])
        return b.node("Slice", x, number(5, -2), end, b.ints(axis), step)
    if kind == "reshape":
        rows = number(3, 1)
        return b.node("Reshape", b.node("Tile", x, at_axis(rows, 1)), b.ints(rows, -1))
    if kind == "top":
        need(b.grades[x] == EXACT)
        k = b.node("Min", b.cast(number(5), F32), b.cast(b.ints(b.size(x, axis)), F32))
        return b.pick(b.node("TopK", x, b.cast(k, I64), outputs=2, axis=axis))
    if kind == "tile":
        return b.node("Tile", x, at_axis(number(3), 1))
    if kind == "pad":
        return b.node("Pad", x, b.ints(at_axis(number(3), 0), at_axis(number(3), 0)))
    if kind == "expand":
        return b.node("Expand", x, b.ints(number(3), *[1] * rank))
    if kind == "fill":
        value = numpy_helper.from_array(np.full(1, 2, b.type(x)))
        return b.node("ConstantOfShape", b.ints(number(4), number(3, 1)), value=value)
    extent = b.ints(b.size(x, axis))
    first = b.node("Mod", number(7), b.node("Add", extent, b.ints(1)))
    lengths = b.ints(first, b.node("Sub", extent, first))
    return b.node("Concat", *b.node("Split", x, lengths, outputs=2, axis=axis)[::-1], axis=axis)


def fed_axes(b, x):
    x, rank = b.numeric(x), b.rank(x)
    need(rank)
    axis = b.node("Sub", small_number(b, x, 2 * rank), b.ints(rank))
    op = b.pick("ReduceSum ReduceSum ReduceMax CumSum Unsqueeze Slice".split())
    if op == "CumSum":
        return b.node(op, x, scalar(b, axis))
    if op == "Slice":
        return b.node(op, x, b.ints(1), b.ints(FAR), axis)
    return b.node(op, x, axis, **{} if op == "Unsqueeze" else {"keepdims": b.pick([0, 1])})


# ---- Subgraphs ----


@contextlib.contextmanager
def scope(b):
    """Gives a list that gets the nodes made within. Their values are then out of sight."""
    need(b.depth < DEEPEST and b.chance(0.6**b.depth))
    outer, results, nodes = b.nodes, b.results[:], []
    b.nodes, b.depth = nodes, b.depth + 1
    known = set(b.weights)
    yield nodes
    for name in [name for name in b.weights if name not in known and b.chance(0.3)]:
        if any(name in inputs_of(node) for node in nodes):
            value = numpy_helper.from_array(b.weights.pop(name))
            nodes.insert(0, helper.make_node("Constant", [], [name], value=value))
    b.nodes, b.results, b.depth = outer, results, b.depth - 1


def stand_in(b, value_at, grade):
    name = b.name("s")
    b.values[name], b.grades[name] = {run: np.array(value_at(run)) for run in b.live}, grade
    return name


def port(b, name, fixes_extents=False):
    shape = [n if type(n) is int and fixes_extents else None for n in b.shape(name)]
    return helper.make_tensor_value_info(name, code_of(b.type(name)), shape)


def own(b, names):
    """A subgraph's outputs must be distinct values that it makes itself."""
    made = {name for node in b.nodes for name in node.output if name in b.values}
    return [
        name if name in made and name not in names[:i] else b.node("Identity", name)
        for i, name in enumerate(names)
    ]


def worst_grade(b, names):
    return max(b.grades[name] for name in names)


def shaped_like(b, y, x):
    """`y` with the type and the rank of `x`."""
    if b.rank(y) != b.rank(x):
        need(b.rank(x))
        y = b.node("Reshape", y, b.ints(*[1] * (b.rank(x) - 1), -1))
    if b.type(x).kind != "f" and b.type(y).kind == "f":
        need(b.grades[y] == EXACT)
        y = b.node("Clip", y, b.number(y, 0), b.number(y, 100))
    return b.cast(y, b.type(x))


def branch(b, x):
    holds, count, graphs, sides = condition(b, x), b.pick([1, 1, 2]), [], []
    for _ in range(2):
        with scope(b) as nodes:
            ys = [add_layers(b, x, b.pick([0, 1, 1, 2])) for _ in range(count)]
            if sides:
                ys = [shaped_like(b, y, like) for y, like in zip(ys, sides[0], strict=True)]
            sides.append(own(b, ys))
        graphs.append(helper.make_graph(nodes, "side", [], [port(b, y) for y in sides[-1]]))
    then, otherwise = b.random.sample(graphs, 2)
    grade = worst_grade(b, sides[0] + sides[1])
    sides = {"then_branch": then, "else_branch": otherwise}
    return last_of(b, b.node("If", holds, outputs=count, grade=grade, **sides))


def last_of(b, outputs):
    """One of a node's outputs. The others may be read later."""
    if type(outputs) is str:
        return outputs
    *others, last = b.random.sample(outputs, len(outputs))
    b.results += [tamed(b, name) for name in others]
    return last


def carried_in(b, first):
    """Its grade must hold in every iteration."""
    grade = {F16: HALF}.get(b.type(first), ROUNDED if b.type(first).kind == "f" else EXACT)
    grade = max(b.grades[first], b.pick([grade, grade, EXACT]))
    b.results.append(stand_in(b, b.values[first].get, grade))
    return b.results[-1]


def carried_out(b, carried, others, keeps_shape):
    """The next value of what is carried."""
    kinds = ["layers"] * 4 + ["same", "other"]
    kind = b.pick(kinds if keeps_shape or not b.rank(carried) else [*kinds, "grow", "grow", "cut"])
    if kind == "same":
        y = carried
    elif kind == "other":
        y = shaped_like(b, b.pick(others + b.results), carried)
    elif kind == "cut":
        y = b.node("Slice", carried, *map(b.ints, (1, FAR, b.axis(carried))))
    elif kind == "grow":
        axis = b.axis(carried)
        end = b.node("Slice", carried, *map(b.ints, (b.pick([-1, -2]), FAR, axis)))
        y = b.node("Concat", carried, b.node("Add", end, b.number(end, 1)), axis=axis)
    else:
        y = shaped_like(b, add_layers(b, carried, b.pick([1, 1, 2, 3])), carried)
        need(b.most(y) <= 2 * b.most(carried))
    if keeps_shape and b.shape(y) != b.shape(carried):
        flat = b.node("Concat", b.node("Reshape", y, b.ints(-1)), b.number(y, [0]), axis=0)
        y = b.node("Sub", b.node("ReduceMax", flat, keepdims=0), carried)
    if kind == "layers" and b.type(y).kind == "f":  # or it would grow without bound
        is_exact = b.grades[carried] == EXACT
        y = b.node("Clip", y, b.number(y, -4), b.number(y, 4)) if is_exact else b.node("Tanh", y)
    need(b.grades[y] <= b.grades[carried])
    return y


def rows_of(b, x, least):
    """What the iterations give to be stacked."""
    return [add_layers(b, x, b.pick([0, 1, 1])) for _ in range(b.pick([least, 1, 1, 2]))]


def loop(b, x):
    keeps_shape = b.chance(0.5)
    most = b.pick([3, 4, 4, 20, 37]) if keeps_shape and not b.depth and b.most(x) < 400 else 4
    firsts = [b.numeric(name) for name in [x, b.pick(b.results)][: b.pick([0, 1, 1, 1, 2, 2])]]
    need(all(name in b.values for name in firsts))
    ends = b.pick(["count", "count", "condition", "both"])
    limit = b.constant(b.pick([0, 1, most - 1, most - 1]), I64)
    if b.chance(0.7):
        limit = scalar(b, small_number(b, x, most))
    starts = b.constant(True) if b.chance(0.7) else condition(b, x)
    if ends == "count" and b.chance(0.5):
        starts = ""
    with scope(b) as nodes:
        counter = stand_in(b, lambda run: np.int64(run % 3), EXACT)
        goes_on = going = stand_in(b, lambda run: True, EXACT)
        inputs = [carried_in(b, first) for first in firsts]
        x = b.numeric(inputs[0] if inputs else x)
        if b.chance(0.4):
            b.results.append(x := b.node("Add", x, b.cast(counter, b.type(x))))
        elif b.chance(0.4) and b.rank(x):  # a row, or all rows so far
            start = b.with_axes("Unsqueeze", counter, [0])
            bounds = b.pick([start, b.ints(0)]), b.node("Add", start, b.ints(1))
            b.results.append(b.node("Slice", x, *bounds, b.ints(b.axis(x))))
        nexts = [carried_out(b, carried, inputs, keeps_shape) for carried in inputs]
        rows = rows_of(b, x, int(not inputs)) if keeps_shape or not inputs else []
        if ends == "condition":
            goes_on = b.node("Less", counter, limit)
        if ends == "both" or (ends == "condition" and b.chance(0.5)):
            goes_on = b.node("And", goes_on, b.node("Not", condition(b, x)))
        outputs = own(b, [goes_on, *nexts, *rows])
    ports = [port(b, name, i > len(nexts)) for i, name in enumerate(outputs)]
    body = helper.make_graph(nodes, "body", [port(b, n) for n in (counter, going, *inputs)], ports)
    given = "" if ends == "condition" else limit, starts, *firsts
    grade = worst_grade(b, inputs + outputs)
    return last_of(b, b.node("Loop", *given, outputs=len(outputs) - 1, grade=grade, body=body))


def scan(b, x):
    axes = [b.axis(x)]
    b.drop_empty_runs([x])
    length = b.shape(x)[axes[0]]
    need(np.max(length) < 40)
    wholes = [b.numeric(x)]
    if b.chance(0.4):
        axes.append(b.pick([0, 1]))
        wholes.append(b.input(F32, [[length, 2], [3, length]][axes[1]]))
    firsts = [b.numeric(b.pick(b.results)) for _ in range(b.pick([0, 1, 1, 2]))]
    need(all(name in b.values for name in firsts))

    def row_of(whole, axis):
        return stand_in(b, lambda run: b.values[whole][run].take(0, axis), b.grades[whole])

    with scope(b) as nodes:
        inputs = [carried_in(b, first) for first in firsts]
        scanned = list(map(row_of, wholes, axes))
        b.results += scanned
        nexts = [carried_out(b, carried, scanned, True) for carried in inputs]
        rows = rows_of(b, b.pick(scanned + nexts), int(not inputs))
        outputs = own(b, nexts + rows)
        b.drop_empty_runs(outputs)
    ports = [port(b, name, i >= len(nexts)) for i, name in enumerate(outputs)]
    settings = {
        "scan_input_axes": list(map(b.signed, wholes, axes)),
        "scan_input_directions": [b.pick([0, 1]) for _ in wholes],
        "scan_output_axes": [b.random.randint(-b.rank(row) - 1, b.rank(row)) for row in rows],
        "scan_output_directions": [b.pick([0, 1]) for _ in rows],
    }
    settings = {name: values for name, values in settings.items() if any(values)}
    settings["body"] = helper.make_graph(
        nodes, "body", [port(b, n) for n in inputs + scanned], ports
    )
    settings |= {"num_scan_inputs": len(wholes), "grade": worst_grade(b, inputs + outputs)}
    return last_of(b, b.node("Scan", *firsts, *wholes, outputs=len(outputs), **settings))


def function(b, x):
    with scope(b) as nodes:
        (y,) = own(b, [add_layers(b, x, b.pick([1, 2, 3]))])
    inputs = sorted(read_by(nodes))
    attributes = {}
    for attribute in [a for node in nodes for a in node.attribute if a.type == AttributeProto.INT]:
        if attribute.name in ("axis", "keepdims") and b.chance(0.5):
            attribute.ref_attr_name = b.name("a")
            attributes[attribute.ref_attr_name] = attribute.i
            attribute.ClearField("i")
    name, imports = b.name("F"), imports_of(b.opset)
    b.functions.append(helper.make_function("local", name, inputs, [y], nodes, imports, attributes))

    def call(inputs):
        return b.node(name, *inputs, domain="local", grade=b.grades[y], **attributes)

    result = call(inputs)
    is_alike = (b.type(x), b.shape(x), b.grades[x]) == (b.type(y), b.shape(y), b.grades[y])
    return call([result if n == x else n for n in inputs]) if is_alike else result


FLOW = [*[branch, loop] * 6, *[scan, counted] * 3, *[function, select] * 2, fed_axes]
