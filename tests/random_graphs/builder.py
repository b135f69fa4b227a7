"""Grows a graph a node at a time, while ONNX Runtime computes each node at all the graph's sizes.

So a layer need not know shapes or be valid: one that fails at too many sizes is taken back.
"""

import math
import random
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

ort.set_default_logger_severity(4)
F16, F32, F64, I32, I64, U8, I8, BOOL = map(np.dtype, "f2 f4 f8 i4 i8 u1 i1 ?".split())
FAR = 2**63 - 1
EXACT, ROUNDED, HALF = 0, 1, 2  # grades: how far two right runtimes may differ
EXACT_OPS = set(
    """Abs Add And ArgMax ArgMin BitwiseAnd BitwiseOr BitwiseXor Cast Ceil Clip Compress Concat
    ConstantOfShape DepthToSpace Equal Expand Flatten Floor Gather GatherElements GatherND
    GlobalMaxPool Greater Hardmax Identity Less Max MaxPool Min Mul Neg NonZero Not OneHot Or Pad
    Range ReduceMax ReduceMin Relu Reshape ReverseSequence Round ScatterND Sign Slice SpaceToDepth
    Split Squeeze Sub Tile TopK Transpose Trilu Unsqueeze Where Xor""".split()
)


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def inputs_of(node):
    """With those that its subgraphs capture."""
    graphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    captured = [read_by(graph.node) - {port.name for port in graph.input} for graph in graphs]
    return set(node.input).union(*captured) - {""}


def read_by(nodes):
    """The values that they read and do not make."""
    return set().union(*map(inputs_of, nodes)) - {name for node in nodes for name in node.output}


def operators_of(nodes):
    inner = [operators_of(attribute.g.node) for node in nodes for attribute in node.attribute]
    return {node.op_type for node in nodes}.union(*inner)


def imports_of(opset):
    return [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]


def session_of(model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    return ort.InferenceSession(model.SerializeToString(), options)


def model_of(nodes, inputs, outputs, weights, opset, functions):
    used = set(outputs).union(*map(inputs_of, nodes))
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info(n, code_of(t), shape) for n, (t, shape) in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in weights.items() if name in used],
    )
    called, operators = [], operators_of(nodes)
    for function in reversed(functions):
        if function.name in operators:
            called.insert(0, function)
            operators |= operators_of(function.node)
    imports = imports_of(opset)
    return helper.make_model(graph, opset_imports=imports, ir_version=10, functions=called)


class Unfit(Exception):
    """The layer does not suit its input."""


def need(condition):
    if not condition:
        raise Unfit


class Builder:
    """An extent is an int if it is the same in all runs, and else a tuple with one for each run.

    Small graphs are quick on the evaluator. Large ones reach tiles, threads and streaming stores.
    """

    def __init__(self, seed, is_large):
        self.random, self.rng = random.Random(str(seed)), np.random.default_rng(seed)
        self.pick = self.random.choice
        self.opset = self.pick([11, 13, 17, 18, 18, 20, 21, 21, 23, 23])
        self.nodes, self.inputs, self.weights, self.values, self.grades = [], {}, {}, {}, {}
        self.results, self.count, self.names_sizes = [], 0, self.chance(0.65)
        self.functions, self.layers, self.depth = [], [], 0
        self.most_elements = 1_200_000 if is_large else 2500
        self.widths = (1, 2, 3, 4, 5, 6, 8, 9, 12, 16, 17, 24, 32, 33, 40, 64, 72, 131, 260)
        odd = partial(self.pick, [3, 4, 7, 8, 9, 13, 15, 16, 17, 23, 31, 32, 33, 47, 64, 65])
        small = partial(self.pick, [1, 2, 3, 4, 6])
        extremes = [(1, 1031, 2), (2, 520, 1), (300, 2, 3), (1, 2, 700), (1, 256, 9)]
        if not is_large:
            self.widths = self.widths[:7]
            odd = partial(self.pick, [3, 4, 5, 7, 8, 9])
            small = partial(self.pick, [1, 2, 3])
            extremes = [(1, 35, 2), (2, 17, 1), (18, 2, 1), (1, 2, 33)]
        self.runs = [  # the free sizes N, L and M
            (1, 1, 1),
            (2, 2, 2),
            (5, 131, 3) if is_large else (5, 3, 2),
            (small(), odd(), odd()),
            (odd(), small(), small()),
            (1, odd(), small()),
            (small(), odd(), odd()),
            self.pick(extremes),
        ]
        self.runs += self.random.sample([(0, 7, 3), (2, 0, 3), (2, 7, 0)], self.pick([1, 1, 2]))
        if self.chance(0.1):  # every short length, as formulas in sizes go wrong at few of them
            self.runs += [(small(), length, odd()) for length in range(1, 13)]
        if self.chance(0.2):  # some sizes are fixed, or all
            fixed = [self.pick([None, n]) for n in self.pick(self.runs[:8])]
            self.runs = [
                tuple(f or n for f, n in zip(fixed, run, strict=True)) for run in self.runs
            ]
        self.live = list(range(len(self.runs)))

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def extent(self, each):
        each = tuple(each)
        return each[0] if len(set(each)) == 1 else each

    def shape(self, x):
        return [
            self.extent(d)
            for d in zip(*(self.values[x][run].shape for run in self.live), strict=True)
        ]

    def type(self, x):
        return self.weights[x].dtype if x in self.weights else self.values[x][self.live[0]].dtype

    def most(self, x):
        return max(self.values[x][run].size for run in self.live)

    def draw_array(self, dtype, shape, scale=1.0):
        if dtype.kind == "f":
            values = self.rng.standard_normal(shape) * scale
            return np.asarray(np.round(values * 8) / 8 if scale == 1 else values, dtype)
        low, high = {"b": (0, 2), "u": (0, 7), "i": (-6, 7)}[dtype.kind]
        return np.asarray(self.rng.integers(low, high, shape), dtype)

    def input(self, dtype, shape):
        """`shape` has numbers, "N", "L" and "M", or extents of other tensors."""
        name, declared, columns = self.name("x"), [], []
        free = {key: tuple(self.runs[run][d] for run in self.live) for d, key in enumerate("NLM")}
        for extent in shape:
            extent = free.get(extent, extent)
            known = [key for key in free if free[key] == extent and self.names_sizes]
            declared.append(extent if type(extent) is int else known[0] if known else None)
            columns.append([extent] * len(self.live) if type(extent) is int else extent)
        shapes = {run: [column[i] for column in columns] for i, run in enumerate(self.live)}
        need(max(map(math.prod, shapes.values())) <= self.most_elements)
        self.values[name] = {run: self.draw_array(dtype, shapes[run]) for run in self.live}
        self.inputs[name], self.grades[name] = (dtype, declared), EXACT
        return name

    def constant(self, value, dtype=None):
        self.weights[name := self.name("w")] = np.asarray(value, dtype)
        self.grades[name] = EXACT
        return name

    def weight(self, like, *shape, scale=1.0):
        need(all(type(n) is int for n in shape) and math.prod(shape) < self.most_elements / 4)
        dtype, kind = self.type(like), self.random.random()

        def drawn(*shape, dtype=dtype):
            return self.constant(self.draw_array(dtype, shape, scale))

        tied = [
            n
            for n, w in self.weights.items()
            if w.dtype == dtype and w.shape in (shape, shape[::-1])
        ]
        if kind < 0.06:
            return self.input(dtype, shape)
        if dtype.kind != "f" or not shape or kind > 0.45:
            return drawn(*shape)
        if tied and kind < 0.3:
            name = self.pick(tied)
            turns = self.weights[name].shape != shape or shape == shape[::-1] and self.chance(0.5)
            return self.node("Transpose", name) if turns else name
        if kind < 0.12:
            return self.node("Transpose", drawn(*shape[::-1]))
        if kind < 0.16:
            return self.node("Cast", drawn(*shape, dtype=F16), to=code_of(dtype))
        if kind < 0.2:
            return self.node(
                "Mul", drawn(*shape), self.constant(self.draw_array(dtype, shape[-1:]))
            )
        if kind < 0.25:
            bounds = self.pick([(1, FAR, -1, 2), (shape[-1], FAR, -1, 1), (-1, -FAR, -1, -2)])
            return self.node("Slice", drawn(*shape[:-1], 2 * shape[-1]), *map(self.ints, bounds))
        if kind < 0.29:
            return self.node(
                "Expand", drawn(*[self.pick([n, 1]) for n in shape]), self.ints(*shape)
            )
        return drawn(*shape)

    def ints(self, *values):
        """A vector of numbers, and of tensors that hold extents."""
        if all(type(value) is int for value in values):
            return self.constant(values, I64)
        parts = [self.ints(value) if type(value) is int else value for value in values]
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)

    def number(self, like, value):
        return self.constant(value, self.type(like))

    def size(self, x, axis):
        """The extent as a number, or as a vector of one element."""
        extent = self.shape(x)[axis]
        if type(extent) is int and self.chance(0.7):
            return extent
        return self.node("Gather", self.node("Shape", x), self.ints(axis))

    def positions(self, x, axis):
        extent = self.node("Gather", self.node("Shape", x), self.constant(axis, I64))
        return self.node("Range", self.constant(0, I64), extent, self.constant(1, I64))

    def node(self, op, *inputs, outputs=1, grade=None, domain=None, **attributes):
        """Unless `grade` is given, it follows from the operator and its inputs."""
        need(domain or onnx.defs.has(op, self.opset, ""))
        names = [self.name("v") for _ in range(outputs)]
        node = helper.make_node(op, inputs, names, domain=domain, **attributes)
        fed = {n: (self.type(n), None) for n in sorted(inputs_of(node)) if n in self.values}
        model = model_of([node], fed, names, self.weights, self.opset, self.functions)
        try:
            session = session_of(model)
        except Exception:
            raise Unfit from None
        self.values.update({name: {} for name in names})
        for run in self.live[:]:
            try:
                results = session.run(None, {name: self.values[name][run] for name in fed})
            except Exception:
                results = None
            if results is None or self.is_disputed(op, inputs, results[0], run):
                self.live.remove(run)
                continue
            for name, result in zip(names, results, strict=True):
                need(result.size <= self.most_elements and result.ndim <= 6)
                self.values[name][run] = result
        need(len(self.live) >= 5)
        given = max([self.grades[name] for name in inputs if name], default=EXACT)
        for name in names:
            need(len({self.values[name][run].ndim for run in self.live}) == 1)
            own = {F16: HALF, F32: ROUNDED, F64: ROUNDED}.get(self.type(name), EXACT)
            is_exact = op in EXACT_OPS and not (own == HALF and op in ("Add", "Sub", "Mul", "Cast"))
            found = EXACT if op in ("Shape", "Size") else given if is_exact else max(given, own)
            self.grades[name] = found if grade is None else grade
        self.nodes.append(node)
        return names[0] if outputs == 1 else names

    def is_disputed(self, op, inputs, result, run):
        """Windows and means over nothing, and a free extent of 0 in a target (docs/onnx.md)."""
        if op == "Reshape" and inputs[1] in self.values:
            targets = self.values[inputs[1]]
            is_free = np.any([targets[other] != 0 for other in targets], axis=0)
            return np.any(is_free & (targets[run] == 0) & (np.array(result.shape) != 0))
        has_windows = op.endswith(("Pool", "Conv", "ConvTranspose")) or op == "Resize"
        if op == "ReduceMean":
            return result.size and not self.values.get(inputs[0], {run: result})[run].size
        return has_windows and 0 in result.shape[1:]

    def drop_empty_runs(self, names):
        """ONNX Runtime's Scan and Einsum divide by zero there."""
        self.live = [run for run in self.live if all(self.values[n][run].size for n in names)]
        need(len(self.live) >= 5)

    def with_axes(self, op, x, axes, **attributes):
        since = 18 if op.startswith("Reduce") and op != "ReduceSum" else 13
        if self.opset >= since:
            return self.node(op, x, self.ints(*axes), **attributes)
        return self.node(op, x, axes=list(axes), **attributes)

    def cast(self, x, dtype):
        return x if self.type(x) == dtype else self.node("Cast", x, to=code_of(dtype))

    def rank(self, x):
        return len(self.shape(x))

    def axis(self, x):
        need(self.rank(x))
        return self.random.randrange(self.rank(x))

    def signed(self, x, axis):
        return axis - self.rank(x) * self.chance(0.4)

    def real(self, x):
        return x if self.type(x).kind == "f" else self.cast(x, F32)

    def numeric(self, x):
        return self.cast(x, F32) if self.type(x) == BOOL else x

    def exact(self, x):
        """For what jumps, where a rounding would change everything."""
        exact = [name for name in self.results if self.grades[name] == EXACT]
        need(exact)
        return self.numeric(x if self.grades[x] == EXACT else self.pick(exact))

    def partner(self, x, fits):
        """Another tensor whose shape fits, in the type of `x`."""
        others = [name for name in self.results if fits(self.shape(name)) and name != x]
        others = [n for n in others if self.type(x).kind == "f" or self.grades[n] == EXACT]
        others = [n for n in others if self.type(x).kind == "f" or self.type(n).kind != "f"]
        need(others)
        return self.cast(self.pick(others), self.type(x))

    def beside(self, x):
        """Something that broadcasts to the shape of `x`."""
        shape, kind = self.shape(x), self.random.random()

        def fits(s):
            return len(s) <= len(shape) and all(
                a in (1, b) for a, b in zip(s[::-1], shape[::-1], strict=False)
            )

        if kind < 0.5 and sum(fits(self.shape(name)) for name in self.results) > 1:
            return self.partner(x, fits)
        part = [n if self.chance(0.65) else 1 for n in shape][self.pick([0, 0, 1, 2]) :]
        if kind > 0.85:
            return self.input(self.type(x), part)
        return self.weight(x, *[n if type(n) is int else 1 for n in part])

    def along(self, vector, x, axis):
        after = self.rank(x) - axis - 1
        return self.with_axes("Unsqueeze", vector, range(1, after + 1)) if after else vector

    def mask(self, x):
        kind = self.pick(["data", "data", "positions", "input"])
        if kind == "input":
            return self.input(BOOL, [n if self.chance(0.6) else 1 for n in self.shape(x)])
        if kind == "data":
            need(self.grades[x] == EXACT)
            other = self.beside(x)
            need(self.grades[other] == EXACT)
            return self.node(self.pick(["Less", "Greater", "Equal"]), x, other)
        one, other = (self.along(self.positions(x, a), x, a) for a in (self.axis(x), self.axis(x)))
        shifted = self.node("Add", other, self.constant(self.pick([-2, 0, 1, 3]), I64))
        return self.node(self.pick(["Less", "Greater", "Equal"]), one, shifted)

    def window(self, x, taps=(1, 2, 3, 3, 3, 4, 5, 7)):
        need(3 <= self.rank(x) <= 5)
        count = self.rank(x) - 2

        def each(choices):
            return (
                [self.pick(choices)] * count
                if self.chance(0.6)
                else [self.pick(choices) for _ in range(count)]
            )

        kernel, strides = each(taps if count < 3 else taps[:3]), each([1, 1, 1, 2, 2, 3])
        found = {"kernel_shape": kernel, "strides": strides}
        kind = self.pick(["half", "half", "any", "none", "same", "dilated"])
        if kind == "same" and all(s <= k for s, k in zip(strides, kernel, strict=True)):
            found["auto_pad"] = self.pick(["SAME_UPPER", "SAME_LOWER"])
        elif kind == "any":
            found["pads"] = [self.random.randrange(k) for k in kernel * 2]
        elif kind == "dilated":
            found |= {"dilations": each([2, 2, 3]), "pads": [k - 1 for k in kernel * 2]}
        elif kind == "half":
            found["pads"] = [k // 2 for k in kernel * 2]
        return found


def tamed(b, x):
    """With values near 1, so that one tolerance suits all."""
    arrays = [b.values[x][run].astype(F64) for run in b.live]
    for run, array in zip(b.live[:], arrays, strict=True):
        if not np.isfinite(array).all() or np.abs(array).max(initial=0) > 1e9:
            b.live.remove(run)
    need(len(b.live) >= 5 and (b.most(x) or b.chance(0.2)))
    largest = max(np.abs(b.values[x][run].astype(F64)).max(initial=0) for run in b.live)
    if largest < 64 or b.type(x).kind != "f":
        return x
    return b.node("Mul", x, b.number(x, 2.0 ** -min(math.ceil(math.log2(largest / 16)), 13)))


def add_layer(b, function, x):
    """Its result, or None if it has been taken back."""
    count, state = len(b.nodes), (b.nodes, b.live[:], dict(b.inputs), b.results[:], b.depth)
    try:
        y = tamed(b, function(b, x))
        need(y != x and y in b.values and (len(b.live) >= len(state[1]) - 2 or b.chance(0.3)))
        b.results.append(y)
        return y
    except Unfit:
        b.nodes, b.live, b.inputs, b.results, b.depth = state
        del b.nodes[count:]
        return None


def add_layers(b, x, count):
    for _ in range(6 * count):
        y = add_layer(b, b.pick(b.layers), x if b.chance(0.8) else b.pick(b.results))
        x, count = y or x, count - bool(y)
        if not count:
            break
    return x
