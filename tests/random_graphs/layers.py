"""The layers of straight-line graphs."""

import math

import numpy as np
from onnx import numpy_helper

from random_graphs.builder import BOOL, F16, F32, F64, FAR, I8, I32, I64, U8, need

LAYERS = []


def layer(weight):
    """A layer takes the builder and a tensor, and adds nodes after it. It returns their result."""
    return lambda function: LAYERS.extend([function] * weight) or function


@layer(5)
def activation(b, x):
    if b.type(x).kind != "f" and b.chance(0.7):
        return b.node(b.pick(["Abs", "Neg", "Sign", "Not", "Relu", "Identity"]), x)
    x = b.real(x)
    op = b.pick(
        """Relu Relu Relu Tanh Sigmoid Erf Neg Abs Softplus LeakyRelu Elu HardSigmoid
        HardSwish Gelu Sin Cos Softsign Identity Clip PRelu Pow Sqrt""".split()
    )
    if op == "Clip":
        return b.node(op, x, b.pick(["", b.number(x, -0.5)]), b.number(x, 1.5))
    if op in ("PRelu", "Pow"):
        return b.node(op, x, b.beside(x) if op == "PRelu" else b.number(x, b.pick([1, 2, 3])))
    if op == "Sqrt":
        x = b.node("Add", b.node("Abs", x), b.number(x, 1))
    return b.node(op, x)


@layer(8)
def binary(b, x):
    if b.type(x) == BOOL:
        return b.node(b.pick(["And", "Or", "Xor"]), x, b.beside(x))
    op, other = b.pick("Add Add Add Mul Mul Sub Max Min Div Sum".split()), b.beside(x)
    if op == "Div":
        return b.node(op, x, b.node("Add", b.node("Abs", other), b.number(x, 1)))
    return b.node(op, *b.random.sample([x, other], 2))


@layer(1)
def outer(b, x):
    x = b.numeric(x)
    other = b.partner(x, lambda shape: len(shape) == b.rank(x)) if b.chance(0.5) else x
    axis = b.axis(x)
    need(
        b.most(x) * np.max(b.shape(other)[axis]) < b.most_elements
        and b.most(x) * b.most(other) < 1e11
    )
    left, right = b.with_axes("Unsqueeze", x, [axis]), b.with_axes("Unsqueeze", other, [axis + 1])
    need(
        all(
            p == q
            for d, (p, q) in enumerate(zip(b.shape(x), b.shape(other), strict=True))
            if d != axis
        )
    )
    return b.node(b.pick(["Sub", "Mul"]), left, right)


@layer(3)
def where(b, x):
    x = b.numeric(x)
    return b.node("Where", b.mask(x), *b.random.sample([x, b.beside(x)], 2))


@layer(3)
def cast(b, x):
    dtype = b.pick([F16, F16, F32, F32, F64, I32, I64, I8, U8, BOOL])
    if dtype.kind != "f":
        x = b.exact(x)
        if b.type(x).kind == "f" and dtype != BOOL:
            x = b.node("Clip", x, b.number(x, 0 if dtype == U8 else -100), b.number(x, 100))
    return b.cast(x, dtype)


@layer(2)
def jump(b, x):
    x = b.exact(x)
    op = b.pick("Floor Ceil Round ArgMax ArgMin TopK Hardmax Mod BitwiseXor OneHot compare".split())
    axis = b.signed(x, b.axis(x))
    if op in ("ArgMax", "ArgMin"):
        last = {"select_last_index": 1} if b.chance(0.3) else {}
        return b.node(op, x, axis=axis, keepdims=b.pick([0, 1]), **last)
    if op == "TopK":
        return b.pick(b.node(op, x, b.ints(b.pick([1, 2, 3])), outputs=2, axis=axis))
    if op in ("Mod", "BitwiseXor"):
        return b.node(op, x, b.number(x, b.pick([3, 5, 4])))
    if op == "OneHot":
        need(b.most(x) < b.most_elements / 12 and b.type(x).kind != "f")
        classes = b.node("Mod", b.cast(x, I64), b.constant(6, I64))
        return b.node(op, classes, b.constant(6, I64), b.constant([0.5, 2], F32), axis=axis)
    return (
        b.mask(x) if op == "compare" else b.node(op, x, **{"axis": axis} if op == "Hardmax" else {})
    )


@layer(8)
def dense(b, x):
    x = b.real(x) if b.chance(0.8) else b.numeric(x)
    shape, kind = b.shape(x), b.pick("RRRRRLBV")
    need(len(shape) > (kind == "L"))
    depth = shape[-2 if kind == "L" else -1]
    width = depth if b.chance(0.3) else b.pick(b.widths)
    need(type(depth) is int and depth and b.most(x) // depth * width < b.most_elements)
    scale = depth**-0.5
    batch = [n if type(n) is int and b.chance(0.7) else 1 for n in shape[:-2]]
    if kind == "L":
        return b.node("MatMul", b.weight(x, width, depth, scale=scale), x)
    extents = {"R": [depth, width], "B": [*batch, depth, width], "V": [depth]}[kind]
    y = b.node("MatMul", x, b.weight(x, *extents, scale=scale))
    return b.node("Add", y, b.weight(x, width)) if kind != "V" and b.chance(0.5) else y


@layer(3)
def gemm(b, x):
    x = b.real(x)
    rows = x if b.rank(x) == 2 else b.node("Flatten", x, axis=b.pick([1, b.rank(x) - 1]))
    turns_a, turns_b, width = b.chance(0.25), b.chance(0.5), b.pick(b.widths)
    depth = b.shape(rows)[1 - turns_a]
    need(type(depth) is int and depth and b.most(x) // depth * width < b.most_elements)
    weight = b.weight(x, *[depth, width][:: -1 if turns_b else 1], scale=depth**-0.5)
    bias = [b.weight(x, *b.pick([[width], [1, width], [], [1]]))] * b.chance(0.8)
    y = b.node(
        "Gemm",
        rows,
        weight,
        *bias,
        transA=turns_a,
        transB=turns_b,
        alpha=b.pick([1.0, 1.0, 0.5]),
        beta=b.pick([1.0, 1.0, -2.0]),
    )
    if turns_a or b.rank(x) < 3 or depth != b.shape(x)[-1] or b.chance(0.3):
        return y
    return b.node("Reshape", y, b.ints(*[b.size(x, d) for d in range(b.rank(x) - 1)], width))


def swapped(b, x):
    return b.node("Transpose", x, perm=[*range(b.rank(x) - 2), b.rank(x) - 1, b.rank(x) - 2])


def product(b, left, right):
    rows, columns = b.shape(left), b.shape(right)
    need(len(rows) > 1 and len(columns) > 1)

    def count(extents):
        return math.prod(map(np.asarray, extents))

    batch = np.maximum(count(rows[:-2]), count(columns[:-2]))
    need(np.max(batch * count([rows[-2], columns[-1]])) <= b.most_elements)
    return b.node("MatMul", left, right)


@layer(4)
def gram(b, x):
    x = b.real(x)
    need(b.rank(x) > 1)
    shape, axis = b.shape(x), b.pick([-1, -2])

    def fits(s):
        return len(s) > 1 and s[axis] == shape[axis] and s[:-2] in ([], shape[:-2])

    has_partner = sum(fits(b.shape(name)) for name in b.results) > 1 and b.chance(0.8)
    other = b.partner(x, fits) if has_partner else x
    return product(b, x, swapped(b, other)) if axis == -1 else product(b, swapped(b, x), other)


@layer(1)
def einsum(b, x):
    x = b.real(x)
    b.drop_empty_runs([x])
    letters = list("abcdef"[: b.rank(x)])
    shape = dict(zip(letters, b.shape(x), strict=True))
    right = b.random.sample(letters, b.random.randint(min(1, len(letters)), len(letters)))
    shape["z"] = b.pick(b.widths[:12])
    right = b.random.sample([*right, "z"], len(right) + 1)
    other = b.input(b.type(x), [shape[letter] for letter in right])
    kept = [letter for letter in shape if letter == "z" or letter not in right or b.chance(0.4)]
    need(b.most(x) * shape["z"] < 4 * b.most_elements)
    result = "".join(b.random.sample(kept, len(kept)))
    return b.node("Einsum", x, other, equation=f"{''.join(letters)},{''.join(right)}->{result}")


@layer(4)
def attention(b, x):
    x = b.real(x)
    need(b.rank(x) == 3 and type(depth := b.shape(x)[-1]) is int and depth)
    heads, width = b.pick([1, 2, 3, 4]), b.pick(b.widths[1:12])
    shared = b.pick([heads, heads, 1])
    memory = x if b.chance(0.7) else b.input(b.type(x), [b.shape(x)[0], "M", depth])

    def project(source, count):
        y = b.node("MatMul", source, b.weight(x, depth, count * width, scale=depth**-0.5))
        lead = [0, 0] if b.chance(0.5) else [b.size(source, 0), b.size(source, 1)]
        y = b.node("Reshape", y, b.ints(*lead, count, width))
        return b.node("Transpose", y, perm=[0, 2, 1, 3])

    q, k, v = project(x, heads), project(memory, shared), project(memory, shared)
    if b.chance(0.3):
        past = [b.shape(x)[0], shared, "M", width]
        k, v = (b.node("Concat", b.input(b.type(x), past), new, axis=2) for new in (k, v))
        b.results += [k, v]
    if b.opset >= 23 and b.chance(0.4):
        need(b.most(q) // width * np.max(b.shape(k)[2]) < 8 * b.most_elements)
        y = b.node("Attention", q, k, v, is_causal=b.chance(0.5))
    else:
        scores = b.node("Mul", product(b, q, swapped(b, k)), b.number(x, width**-0.5))
        if b.chance(0.5):
            scores = b.node("Where", b.mask(scores), scores, b.number(x, -30))
        if b.chance(0.3):
            scores = b.node("Add", scores, b.beside(scores))
        y = b.node("MatMul", b.node("Softmax", scores, axis=-1), v)
    return b.node("Reshape", b.node("Transpose", y, perm=[0, 2, 1, 3]), b.ints(0, 0, heads * width))


@layer(9)
def convolution(b, x):
    x, window = b.real(x), b.window(x)
    need(type(channels := b.shape(x)[1]) is int and channels)
    groups = b.pick([1, 1, 1, channels, math.gcd(channels, b.pick([2, 3, 4]))])
    each = b.pick(b.widths[:16] if groups == 1 else (1, 1, 1, 2, 5, 8))
    taps = window["kernel_shape"]
    need(
        b.most(x) * each * math.prod(taps) < 80 * b.most_elements
        and b.most(x) * each * groups < 3 * b.most_elements * channels
    )
    bias = [b.weight(x, groups * each)] * b.chance(0.7)
    scale = (channels // groups * math.prod(taps)) ** -0.5
    if b.chance(0.2):
        if "auto_pad" not in window and b.chance(0.4):
            window["output_padding"] = [b.random.randrange(s) for s in window["strides"]]
        weight = b.weight(x, channels, each, *taps, scale=scale)
        return b.node("ConvTranspose", x, weight, *bias, group=groups, **window)
    if b.chance(0.15):
        pads = [n for _ in "ab" for n in [0, 0, *(b.pick([0, 1, 2]) for _ in taps)]]
        x = b.node("Pad", x, b.ints(*pads))
    weight = b.weight(x, groups * each, channels // groups, *taps, scale=scale)
    y = b.node("Conv", x, weight, *bias, group=groups, **window)
    return batch_norm(b, y) if b.chance(0.25) else y


@layer(4)
def pool(b, x):
    x, window = b.real(x), b.window(x, (1, 2, 2, 3, 3, 5))
    op = b.pick("MaxPool MaxPool AveragePool AveragePool GlobalAveragePool GlobalMaxPool".split())
    if op.startswith("Global"):
        return b.node(op, x)
    window.pop("dilations", None)
    if "auto_pad" not in window:
        window["ceil_mode"] = b.chance(0.3)
    if op == "AveragePool":
        window["count_include_pad"] = b.chance(0.5)
    # Runtimes disagree on a kernel that overhangs its input (docs/onnx.md).
    pads = np.reshape(window.get("pads", [0] * 2 * (b.rank(x) - 2)), (2, -1)).sum(0)

    def fits(run):
        return np.all(b.values[x][run].shape[2:] + pads >= window["kernel_shape"])

    b.live = [run for run in b.live if "auto_pad" in window or fits(run)]
    need(len(b.live) >= 5)
    return b.node(op, x, **window)


@layer(1)
def batch_norm(b, x):
    x = b.real(x)
    need(b.rank(x) > 1 and type(channels := b.shape(x)[1]) is int)
    variance = b.constant(b.rng.uniform(0.5, 2, channels), b.type(x))
    return b.node("BatchNormalization", x, *(b.weight(x, channels) for _ in "gbm"), variance)


@layer(4)
def norm(b, x):
    x, axis, shape = b.real(x), b.axis(x), b.shape(x)
    op = b.pick("Layer Layer Layer RMS Instance Group spelled".split())
    if op in ("Layer", "RMS"):
        axis = b.pick([axis, len(shape) - 1])
        gains = [b.weight(x, *shape[axis:]) for _ in range(1 + (op == "Layer" and b.chance(0.7)))]
        return b.node(op + "Normalization", x, *gains, axis=b.signed(x, axis), epsilon=0.01)
    if op == "spelled":
        centred = b.node("Sub", x, b.with_axes("ReduceMean", x, [axis]))
        variance = b.with_axes("ReduceMean", b.node("Mul", centred, centred), [axis])
        return b.node("Div", centred, b.node("Sqrt", b.node("Add", variance, b.number(x, 0.01))))
    need(len(shape) > 2 and type(shape[1]) is int and (op == "Instance" or b.opset >= 21))
    groups = {"num_groups": math.gcd(shape[1], b.pick([1, 2, 4, 6]))} if op == "Group" else {}
    gains = b.weight(x, shape[1]), b.weight(x, shape[1])
    return b.node(op + "Normalization", x, *gains, epsilon=0.01, **groups)


@layer(3)
def softmax(b, x):
    return b.node(
        b.pick(["Softmax", "Softmax", "LogSoftmax"]), b.real(x), axis=b.signed(x, b.axis(x))
    )


@layer(6)
def reduction(b, x):
    x = b.numeric(x)
    op = "Reduce" + b.pick("Sum Sum Mean Mean Max Max Min L1 L2 SumSquare LogSumExp".split())
    x = x if op[6:] in ("Sum", "Max", "Min") else b.real(x)
    axes = {b.axis(x) for _ in range(b.pick([1, 1, 1, 2, 3]))}
    keeps = b.chance(0.6)
    y = b.with_axes(op, x, [b.signed(x, axis) for axis in axes], keepdims=keeps)
    if keeps and b.chance(0.6):
        b.results.append(y)
        return b.node(b.pick(["Sub", "Mul"]), x, y)
    return y


@layer(2)
def running_sum(b, x):
    axis = b.constant(b.signed(x, b.axis(x)), I64)
    return b.node("CumSum", b.numeric(x), axis, exclusive=b.chance(0.3), reverse=b.chance(0.3))


@layer(6)
def transpose(b, x):
    need(b.rank(x) > 1)
    return b.node("Transpose", x, perm=b.random.sample(range(b.rank(x)), b.rank(x)))


@layer(8)
def reshape(b, x):
    shape, axis = b.shape(x), b.axis(x)
    kind = b.pick("join join split split split swap like flatten unsqueeze squeeze".split())
    if kind == "flatten":
        return b.node("Flatten", x, axis=axis)
    if kind in ("unsqueeze", "squeeze"):
        need(kind == "unsqueeze" or 1 in shape)
        return b.with_axes(kind.title(), x, [axis if kind == "unsqueeze" else shape.index(1)])
    if kind == "like":

        def sizes(name):
            return [b.values[name][run].size for run in b.live]

        others = [n for n in b.results if sizes(n) == sizes(x) and b.shape(n) != shape]
        need(others)
        return b.node("Reshape", x, b.node("Shape", b.pick(others)))
    taken = 1 if kind == "split" else 2
    need(axis + taken <= len(shape))
    if kind == "split":
        factors = [f for f in (2, 3, 4, 5, 8) if np.all(np.asarray(shape[axis]) % f == 0)]
        need(factors)
        middle = b.random.sample([b.pick(factors), -1], 2)
    elif kind == "swap":
        middle = [b.size(x, axis + 1), b.size(x, axis)]
    elif b.chance(0.5):
        middle = [b.node("Mul", b.ints(b.size(x, axis)), b.ints(b.size(x, axis + 1)))]
    else:
        middle = [-1]
    before = [0 if b.chance(0.5) else b.size(x, d) for d in range(axis)]
    after = [b.size(x, d) for d in range(axis + taken, len(shape))]
    return b.node("Reshape", x, b.ints(*before, *middle, *after))


@layer(1)
def shuffle(b, x):
    if b.chance(0.5):
        return b.node("SpaceToDepth", x, blocksize=2)
    return b.node("DepthToSpace", x, blocksize=b.pick([2, 2, 3]), mode=b.pick(["DCR", "CRD"]))


def computed(b, x, axis, depth=2):
    """A formula in extents, as a vector of one element."""

    def inner(axis):
        return (
            computed(b, x, axis, depth - 1) if depth and b.chance(0.4) else b.ints(b.size(x, axis))
        )

    op, left = (
        b.pick("Div Div Sub Sub Add Mul Mod Mod Min Max Neg Abs Where Cast".split()),
        inner(axis),
    )
    if op in ("Neg", "Abs"):
        return b.node(op, left)
    if op == "Cast":
        return b.cast(b.cast(left, b.pick([I32, I32, F32, I8])), I64)
    right = b.ints(b.pick([1, 2, 2, 3, 4, 9, -1, -2, -3]))
    if op not in ("Div", "Mod", "Mul") and b.chance(0.3):
        right = inner(b.axis(x))
    if op == "Where":
        return b.node(
            op, b.node(b.pick(["Less", "Equal", "Greater"]), left, right), inner(axis), right
        )
    return (
        b.node(op, left, right) if op != "Sub" else b.node(op, *b.random.sample([left, right], 2))
    )


@layer(3)
def steered(b, x):
    """What formulas in extents decide."""
    axis, kind = b.axis(x), b.pick("number number range range pad fill".split())

    def formula():
        return computed(b, x, b.pick([axis, axis, b.axis(x)]))

    def scalar(vector):
        return b.with_axes("Squeeze", vector, [0])

    def short(vector):
        return b.node("Mod", vector, b.ints(b.pick([3, 4, 7])))

    if kind == "number":
        b.results.append(b.node("Concat", formula(), formula(), b.node("Shape", x), axis=0))
        return activation(b, x)
    if kind == "range":
        step = b.constant(b.pick([1, 2, 3, -1, -2]), I64)
        numbers = b.node("Range", scalar(formula()), scalar(formula()), step)
        need(b.most(numbers) * b.most(x) < 4 * b.most_elements and np.min(b.shape(x)[axis]) > 0)
        return b.node("Gather", x, b.node("Mod", numbers, b.ints(b.size(x, axis))), axis=axis)
    if kind == "pad":
        pads = [0] * 2 * b.rank(x)
        pads[axis], pads[b.rank(x) + axis] = b.pick([0, 1, short(formula())]), short(formula())
        return b.node("Pad", x, b.ints(*pads), mode=b.pick(["constant", "constant", "edge"]))
    extents = [short(formula()) if d == axis else b.size(x, d) for d in range(b.rank(x))]
    return b.node("Concat", b.node("Expand", b.weight(x), b.ints(*extents)), x, axis=axis)


@layer(7)
def slicing(b, x):
    axis, step = b.axis(x), b.pick([1, 1, 1, 1, 2, 2, 3, -1, -1, -2])

    def bound(*others):
        return (
            computed(b, x, b.pick([axis, axis, b.axis(x)]))
            if b.chance(0.2)
            else b.pick([1, 2, -1, -2, -3, 5, -7, 16, 140, -140, *others * 4])
        )

    start, end = (bound(0), bound(FAR)) if step > 0 else (bound(-1), bound(-FAR))
    y = b.node("Slice", x, *map(b.ints, (start, end, b.signed(x, axis), step)))
    need(sum(not b.values[y][run].size for run in b.live) < 4)
    return y


@layer(2)
def split(b, x):
    axis, count = b.axis(x), b.pick([2, 2, 3])
    parts = b.node(
        "Split", x, outputs=count, axis=axis, **{"num_outputs": count} if b.opset > 17 else {}
    )
    b.results += parts[1:]
    if b.chance(0.3):
        return b.node("Concat", *parts[::-1], axis=axis)
    return b.node("Mul", parts[0], parts[1]) if b.shape(parts[0]) == b.shape(parts[1]) else parts[0]


@layer(6)
def concat(b, x):
    axis, shape, parts = b.axis(x), b.shape(x), [x]

    def fits(s):
        return len(s) == len(shape) and all(s[d] == shape[d] for d in range(len(s)) if d != axis)

    for _ in range(b.pick([1, 1, 2, 4])):
        if sum(fits(b.shape(name)) for name in b.results) > 1 and b.chance(0.8):
            parts.append(b.partner(x, fits))
        elif b.chance(0.5):
            parts.append(
                b.input(b.type(x), [*shape[:axis], b.pick(["M", 1, 3]), *shape[axis + 1 :]])
            )
        else:
            target = [b.pick([1, 2]) if d == axis else b.size(x, d) for d in range(len(shape))]
            parts.append(b.node("Expand", b.weight(x), b.ints(*target)))
    return b.node("Concat", *b.random.sample(parts, len(parts)), axis=b.signed(x, axis))


@layer(1)
def roll(b, x):
    axis, cut = b.axis(x), b.pick([1, -1, 3, -2])
    ends = [b.node("Slice", x, *map(b.ints, (*part, axis))) for part in [(cut, FAR), (0, cut)]]
    return b.node("Concat", *ends, axis=axis)


@layer(4)
def pad(b, x):
    mode, rank = b.pick("constant constant constant reflect edge wrap multiple".split()), b.rank(x)
    pads = [0] * 2 * rank
    if mode == "multiple":
        axis, factor = b.axis(x), b.pick([2, 4, 7])
        pads[rank + axis] = b.node("Mod", b.node("Neg", b.ints(b.size(x, axis))), b.ints(factor))
        x = b.node("Pad", x, b.ints(*pads))
        sizes = [b.size(x, d) for d in range(rank)]
        return b.node("Reshape", x, b.ints(*sizes[:axis], -1, factor, *sizes[axis + 1 :]))
    need(mode != "wrap" or b.opset >= 19)
    for axis in {b.axis(x), b.axis(x)}:
        amounts = [0, 1, 1, 2, 3, *[-1, 9] * (mode == "constant")]
        pads[axis], pads[rank + axis] = b.pick(amounts), b.pick(amounts)
    value = [b.number(x, 1)] * (mode == "constant" and b.chance(0.5))
    return b.node("Pad", x, b.ints(*pads), *value, mode=mode)


@layer(2)
def repeat(b, x):
    axis, rank = b.axis(x), b.rank(x)
    times = b.pick([2, 3, b.size(b.results[0], 0)])
    need(
        b.most(x) * (times if type(times) is int else b.most(b.results[0]) ** 0.5) < b.most_elements
    )
    if b.chance(0.5):
        return b.node("Tile", x, b.ints(*[times if d == axis else 1 for d in range(rank)]))
    target = [times if d == axis else 1 for d in range(rank + 1)]
    return b.node("Expand", b.with_axes("Unsqueeze", x, [axis]), b.ints(*target))


def subscripts(b, x, axis, shape):
    """Fed ones, from minus the extent to the extent."""
    drawn = b.node("Mul", b.input(I64, shape), b.constant(37, I64))
    extent = b.node("Gather", b.node("Shape", x), b.constant(axis, I64))
    need(np.min(b.shape(x)[axis]) > 0)
    return (
        b.node("Mod", drawn, extent)
        if b.chance(0.6)
        else b.node("Sub", b.node("Mod", drawn, extent), extent)
    )


@layer(5)
def gather(b, x):
    axis, shape = b.axis(x), b.shape(x)
    kind = b.pick("one list list fed fed table reversed elements".split())
    if kind == "table":
        need(b.most(x) < b.most_elements / 8 and b.type(x).kind == "i")
        rows = b.node("Mod", b.cast(x, I64), b.constant(11, I64))
        return b.node("Gather", b.constant(b.draw_array(F32, (11, b.pick(b.widths[:15])))), rows)
    if kind == "elements":
        extents = [b.pick([n, 1, 3]) if d == axis else n for d, n in enumerate(shape)]
        return b.node("GatherElements", x, subscripts(b, x, axis, extents), axis=axis)
    reach = max(np.min(shape[axis]), b.pick([1, 1, 2]))
    if kind == "fed":
        need(b.most(x) < b.most_elements / 4)
        indices = subscripts(b, x, axis, b.pick([[], [3], [shape[axis]], [2, 2]]))
    elif kind == "reversed":
        halved = b.node("Div", b.positions(x, axis), b.constant(b.pick([1, 2]), I64))
        indices = b.node("Sub", b.constant(-1, I64), halved)
    else:
        extents = [] if kind == "one" else b.pick([[1], [2], [5], [2, 3]])
        indices = b.constant(b.rng.integers(-reach, reach, extents), b.pick([I64, I32]))
    return b.node("Gather", x, indices, axis=b.signed(x, axis))


@layer(1)
def scatter(b, x):
    x, axis = b.numeric(x), b.axis(x)
    if b.chance(0.5):
        row = b.node("Gather", x, b.ints(0))
        return b.node("ScatterND", x, b.constant([[-1]], I64), b.node("Add", row, row))
    indices = subscripts(b, x, axis, b.shape(x))
    return b.node("ScatterElements", x, indices, x, axis=axis, reduction=b.pick(["add", "max"]))


@layer(3)
def resize(b, x):
    x, rank = b.real(x), b.rank(x)
    need(rank in (3, 4) and b.most(x) < b.most_elements / 4 and b.opset >= 13)
    mode = b.pick(["nearest", "nearest", "linear", "linear", "cubic"])
    grid = "asymmetric" if mode == "nearest" else b.pick(["half_pixel", "pytorch_half_pixel"])
    found = {"mode": mode, "coordinate_transformation_mode": grid, "nearest_mode": "floor"}
    if b.chance(0.7):
        scales = [1, 1, *(b.pick([2, 2, 2, 1, 3, 0.5]) for _ in range(rank - 2))]
        need(0.5 not in scales or mode == "nearest")  # ONNX Runtime differs from the reference
        return b.node("Resize", x, "", b.constant(scales, F32), **found)

    def twice(d):
        return b.node("Mul", b.ints(b.size(x, d)), b.ints(2))

    sizes = [b.size(x, 0), b.size(x, 1), *map(twice, range(2, rank))]
    return b.node("Resize", x, "", "", b.ints(*sizes), **found)


@layer(3)
def from_sizes(b, x):
    x, axis = b.real(x), b.axis(x)
    kind = b.pick("wave wave table count fill triangle".split())
    if kind == "wave":
        wave = b.node("Cos", b.cast(b.positions(x, axis), F32))
        return b.node(b.pick(["Add", "Mul"]), x, b.along(b.cast(wave, b.type(x)), x, axis))
    if kind == "table":
        table = b.constant(b.draw_array(b.type(x), [b.pick([64, 512, 1100])]))
        part = (
            b.node("Gather", table, b.positions(x, axis))
            if b.chance(0.5)
            else b.node("Slice", table, b.ints(0), b.ints(b.size(x, axis)))
        )
        return b.node("Add", x, b.along(part, x, axis))
    if kind == "count":
        return b.node("Mul", x, b.cast(computed(b, x, axis), b.type(x)))
    if kind == "triangle":
        return b.node("Trilu", x, b.constant(b.pick([0, 1, -2]), I64), upper=b.chance(0.5))
    value = numpy_helper.from_array(np.full(1, 0.5, b.type(x)))
    return b.node("ConstantOfShape", b.node("Shape", x), value=value)


def among(names):
    return [globals()[name] for name in names.split()]


VIEWS = among(
    """reshape reshape reshape transpose transpose slicing slicing concat pad gather repeat split
    roll binary where outer scatter steered"""
)
PRODUCTS = among(
    """dense dense gemm gram gram einsum attention reshape transpose slicing concat binary
    softmax split repeat"""
)
WINDOWS = among(
    """convolution convolution convolution pool pool resize concat pad slicing reshape transpose
    binary norm shuffle"""
)
ROWS = among(
    """reduction reduction softmax norm running_sum jump binary where cast reshape transpose
    slicing concat from_sizes gather"""
)
