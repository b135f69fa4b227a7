"""What inference knows of sizes and small integer tensors, seen in what folding makes constant."""

import functools
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import opweld as ow
from onnx_models import assert_close, run

HIGHEST, LOWEST = 2**63 - 1, -(2**63)


class Terms:
    """`op.Add(a, b)` is a term. An operand is a term, an input's name, or a constant."""

    def __getattr__(self, name):
        return lambda *operands, **attributes: (name, operands, attributes)


op = Terms()


def model_of(term):
    """Of x: f32[n, m, 6] and free: i64[1]."""
    nodes, weights = [], []

    def name_of(term):
        if isinstance(term, str):
            return term
        if not isinstance(term, tuple):
            array = np.asarray(term)
            weights.append(numpy_helper.from_array(array, f"w{len(weights)}"))
            return weights[-1].name
        name, operands, attributes = term
        inputs, attributes = list(map(name_of, operands)), dict(attributes)
        outputs = [f"t{len(nodes)}_{i}" for i in range(attributes.pop("outputs", 1))]
        nodes.append(helper.make_node(name, inputs, outputs, **attributes))
        return outputs[-1]

    result = onnx.ValueInfoProto(name=name_of(term))
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", "m", 6]),
        helper.make_tensor_value_info("free", TensorProto.INT64, [1]),
    ]
    graph = helper.make_graph(nodes, "terms", inputs, [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


@pytest.fixture
def fold(tmp_path):
    """Gives the term's value if that became a constant. The folded model must agree in any case."""
    ow.configure(device="eval")

    def fold_term(term, sizes=((0, 3, -1), (1, 1, HIGHEST), (2, 5, 0), (7, 2, LOWEST))):
        model = model_of(term)
        onnx.save(model, tmp_path / "model.onnx")
        ow.fold(tmp_path / "model.onnx", tmp_path / "folded.onnx")
        folded = onnx.load(tmp_path / "folded.onnx")
        for n, m, free in sizes:
            feeds = {"x": np.zeros((n, m, 6), np.float32), "free": np.array([free])}
            [value] = run(folded, feeds)
            assert_close(value, run(model, feeds)[0])
        is_constant = not any({"x", "free"} & set(node.input) for node in folded.graph.node)
        return value.tolist() if is_constant else None

    return fold_term


def extent(term, axis=0):
    return op.Gather(op.Shape(term), [axis])


def rows(start, end, step=1, of="x"):
    bounds = (bound if isinstance(bound, tuple) else [bound] for bound in (start, end, 0, step))
    return extent(op.Slice(of, *bounds))


def length_of_range(*bounds):
    return extent(op.Range(*(op.Squeeze(b) if isinstance(b, tuple) else b for b in bounds)))


def joined(*parts):
    return op.Concat(*parts, axis=0)


SHAPE, N, M, SIX = op.Shape("x"), extent("x"), extent("x", 1), extent("x", 2)
NEGATIVE = op.Less("free", [0])
INDICES = op.Cast("x", to=TensorProto.INT64)


@pytest.mark.parametrize(
    "term, value",
    [
        (op.Gather(SHAPE, -1), 6),
        (
            op.Gather(op.Concat(op.Unsqueeze(SHAPE, [1]), [[7], [8], [9]], axis=1), [-1], axis=1),
            [[7], [8], [9]],
        ),
        (op.Slice(joined("free", SHAPE, [1]), [-1], [2], [0], [-1]), [1, 6]),
        (op.Neg(op.Split(SHAPE, [2, 1], outputs=2)), [-6]),
        (op.Gather(op.Tile(SHAPE, [2]), [5]), [6]),
        (op.Equal(joined(N, [-1], op.Mul(N, M)), [-1]), [False, True, False]),
        (op.Equal(op.Where(op.Equal(joined(N, [-1]), [-1]), [1], N), joined(N, [1])), [True, True]),
        (op.Sub(op.Add(N, SIX), N), [6]),
        (op.Sub(op.Div(op.Mul(N, SIX), [-3]), op.Mul(N, [-2])), [0]),
        (op.Div(op.Neg(SIX), [4, -4]), [-1, 1]),
        (op.Mod(op.Neg(SIX), [4, -4]), [2, -2]),
        (op.Mod(op.Neg(SIX), [4, -4], fmod=1), [-2, -2]),
        (op.Mod(op.Mul(N, SIX), [3]), [0]),
        (op.Less(op.Mod(N, SIX), [6]), [True]),
        (op.LessOrEqual(op.Div(N, [2]), N), [True]),
        (op.Equal(op.Abs(op.Neg(N)), N), [True]),
        (op.Min(N, M, [-1]), [-1]),
        (op.Equal(op.Max(N, M), op.Max(M, N)), [True]),
        (op.GreaterOrEqual(op.Max(N, M), op.Min(N, [4])), [True]),
        (op.And(NEGATIVE, op.Not(op.Greater(N, [-1]))), [False]),
        (op.Or(NEGATIVE, op.Cast(op.Add(N, [1]), to=TensorProto.BOOL)), [True]),
        (op.Where(NEGATIVE, SIX, [6]), [6]),
        (op.Equal(op.ReduceProd(SHAPE), op.Size("x")), [True]),
        (op.Cast(op.Gather(op.Cast(SHAPE, to=TensorProto.INT8), [2]), to=TensorProto.UINT64), [6]),
        (op.Sub(op.Range(op.Squeeze(N), op.Squeeze(op.Add(N, [5])), 2), N), [0, 2, 4]),
    ],
)
def test_values_that_are_known(fold, term, value):
    assert fold(term) == value


@pytest.mark.parametrize(
    "term",
    [
        op.Equal(op.Sub(N, [1]), [-1]),
        op.Equal(N, M),
        op.Greater(N, [0]),
        op.Div(N, N),
        op.Equal(op.Mul(op.Div(N, [2]), [2]), N),
        op.Greater(op.Add("free", [1]), "free"),
        op.GreaterOrEqual(op.Abs(joined("free", N)), [0]),
        op.Equal(op.Div(op.Mul(joined("free", N), [2]), [2]), joined("free", N)),
        op.GreaterOrEqual(op.Mul(N, [2**62]), [0]),
        op.GreaterOrEqual(op.Add(N, [HIGHEST]), [0]),
        op.GreaterOrEqual(op.Cast(op.Mul(N, [100]), to=TensorProto.INT8), np.int8([0])),
        op.Less(op.Cast(op.Cast(op.Neg(N), to=TensorProto.UINT32), to=TensorProto.INT64), [1]),
        op.Equal(rows(op.Neg(M), HIGHEST), op.Min(N, M)),
        op.LessOrEqual(extent(op.NonZero("x"), 1), N),
    ],
)
def test_values_that_are_not_known(fold, term):
    assert fold(term) is None


@pytest.mark.parametrize(
    "left, right",
    [
        (rows(0, HIGHEST), N),
        (rows(LOWEST, N), N),
        (rows(-1, LOWEST + 1, -1), N),
        (rows(HIGHEST, LOWEST, -2), rows(0, HIGHEST, 2)),
        (rows(1, HIGHEST), rows(0, -1)),
        (rows(-1, HIGHEST), op.Min(N, [1])),
        (rows(0, M, of=np.zeros(4)), op.Min(M, [4])),
        (rows(0, op.Sub(M, [1])), rows(0, op.Add([-1], M))),
        (rows(N, HIGHEST, of=joined("x", "x")), N),
        (extent(op.Split(joined("x", "x", "x"), num_outputs=3, outputs=3)), N),
        (length_of_range(0, N, 1), N),
        (length_of_range(N, op.Add(N, M), 1), M),
        (length_of_range(N, 0, -2), rows(0, HIGHEST, 2)),
        (
            op.Shape(op.Pad("x", joined(M, [0, 1, 2, 0, -3]))),
            op.Add(SHAPE, joined(op.Add(M, [2]), [0, -2])),
        ),
        (op.Shape(op.Tile("x", joined(M, [1, 2]))), op.Mul(SHAPE, joined(M, [1, 2]))),
        (op.Shape(op.CenterCropPad("x", M, axes=[0])), joined(M, M, SIX)),
        (op.Shape(op.Gather(np.zeros((2, 4)), INDICES)), joined(SHAPE, [4])),
        (op.Shape(op.GatherND(np.zeros([1] * 6 + [2]), INDICES)), joined(N, M, [2])),
        (op.Shape(op.ScatterElements("x", INDICES, "x", axis=2)), SHAPE),
        (op.Shape(op.OneHot(INDICES, M, [0, 1], axis=0)), joined(M, SHAPE)),
        (extent(op.NonZero("x")), [3]),
        (extent(op.Compress("x", op.Greater(N, [0]), axis=1)), N),
        (
            op.Shape(
                op.DepthToSpace(
                    op.Reshape("x", joined([1, 1], N, op.Mul(M, SIX)), allowzero=1), blocksize=1
                )
            ),
            joined([1, 1], N, op.Mul(M, SIX)),
        ),
    ],
)
def test_extents_that_are_equal(fold, left, right):
    assert set(fold(op.Equal(left, right))) == {True}


def random_size(chance, depth):
    if depth == 0:
        constants = [[value] for value in (-7, -2, -1, 0, 1, 2, 3, HIGHEST, LOWEST)]
        return chance.choice([N, N, N, M, M, SIX, "free", *constants])
    part = functools.partial(random_size, chance, chance.randrange(depth))
    name = chance.choice("Add Sub Mul Div Mod Min Max Neg Abs Where Cast Slice Slice".split())
    if name == "Where":
        return op.Where(random_comparison(chance, depth - 1), part(), part())
    if name == "Cast":
        narrow = chance.choice([TensorProto.UINT8, TensorProto.INT32, TensorProto.BOOL])
        return op.Cast(op.Cast(part(), to=narrow), to=TensorProto.INT64)
    if name == "Slice":
        return extent(op.Slice("x", part(), part(), [0], [chance.choice([1, 1, 2, -1, -3])]))
    operands = [part() for _ in range(1 if name in ("Neg", "Abs") else 2)]
    return (name, operands, {"fmod": chance.randrange(2)} if name == "Mod" else {})


def random_comparison(chance, depth):
    name = chance.choice(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
    return (name, [random_size(chance, depth), random_size(chance, chance.randint(0, depth))], {})


def test_random_comparisons_keep_their_values(fold, rng, request):
    chance = random.Random(int(rng.integers(2**32)))
    count = 600 if request.config.getoption("--full") else 60
    values = [fold(random_comparison(chance, chance.randint(1, 3))) for _ in range(count)]
    assert [True] in values
    assert [False] in values
    assert None in values
