"""Each clean-up, and the near misses that it must leave alone."""

import numpy as np
import pytest

from onnx_folding import check_fold, draw_feeds, fold
from onnx_models import parse, run

pytestmark = pytest.mark.usefixtures("evaluator")

CONSTANTS = {
    "one": np.float32(1),
    "zero": np.float32(0),
    "minus_zero": np.float32(-0.0),
    "ones": np.ones((2, 1, 1, 1), np.float32),
    "yes": True,
    "i0": [0],
    "i1": [1],
    "back": [-1],
    "far": [2**63 - 1],
    "low": [-(2**63)],
    "no_pads": [0] * 6,
    "flat": [-1, 12],
    "same": [-1, 3, 4],
    "split": [0, 2, 6],
}
# The nodes from x: float[n, 3, 4] to t, the rank of t, and the nodes that are left.
CHAINS = [
    ("t = Identity(x)", 3, ""),
    ("dead = Exp(x) more = Add(dead, one) t = Neg(x)", 3, "Neg"),
    ("a = Neg(x) b = Neg(x) c = Abs(a) d = Abs(b) t = Add(c, d)", 3, "Neg Abs Add"),
    ("a = Elu<alpha = 1.0>(x) b = Elu<alpha = 2.0>(x) t = Add(a, b)", 3, "Elu Elu Add"),
    ("t = Dropout(x)", 3, ""),
    ("a, mask = Dropout(x) t = Where(mask, a, one)", 3, "Dropout Where"),
    ("t = Mul(one, x)", 3, ""),
    ("t = Mul(x, ones)", 4, "Mul"),
    ("t = Div(one, x)", 3, "Div"),
    ("t = Add(x, minus_zero)", 3, ""),
    ("t = Add(x, zero)", 3, "Add"),
    ("t = Sub(x, zero)", 3, ""),
    ("t = Sub(x, minus_zero)", 3, "Sub"),
    ("t = Where(yes, x, one)", 3, ""),
    ("t = Where(yes, one, x)", 3, "Where"),
    ("t = Pad(x, no_pads)", 3, ""),
    ("t = Concat<axis = 1>(x)", 3, ""),
    ("a = Neg(x) b = Concat<axis = 1>(a, x) t = Concat<axis = 1>(x, b, a)", 3, "Neg Concat"),
    ("a = Concat<axis = 1>(x, x) t = Concat<axis = 2>(a, a)", 3, "Concat Concat"),
    ("t = Slice(x, i0, far, i0)", 3, ""),
    ("t = Slice(x, back, low, i1, back)", 3, "Slice"),
    ("a = Less(x, one) b = Not(a) c = Not(b) t = Where(c, x, one)", 3, "Less Where"),
    ("t = Cast<to = 1>(x)", 3, ""),
    ("a = Cast<to = 11>(x) t = CastLike(a, x)", 3, ""),
    ("a = Cast<to = 6>(x) t = Cast<to = 1>(a)", 3, "Cast Cast"),
    ("a = Cast<to = 9>(x) b = Cast<to = 7>(a) t = Cast<to = 1>(b)", 3, "Cast Cast"),
    ("a = Cast<to = 3>(x) b = Cast<to = 12>(a) t = Cast<to = 1>(b)", 3, "Cast Cast Cast"),
    ("a = Transpose(x) t = Transpose(a)", 3, ""),
    ("a = Transpose<perm = [1, 2, 0]>(x) t = Transpose<perm = [0, 2, 1]>(a)", 3, "Transpose"),
    ("a = Reshape(x, flat) t = Reshape(a, same)", 3, ""),
    ("a = Flatten(x) t = Reshape(a, split)", 3, "Reshape"),
    ("a = Unsqueeze(x, i0) t = Reshape(a, flat)", 2, "Reshape"),
    ("a = Unsqueeze(x, i1) t = Squeeze(a, i1)", 3, ""),
    ("a = Unsqueeze(x, i0) t = Transpose<perm = [1, 2, 0, 3]>(a)", 4, "Unsqueeze"),
    ("s = Shape(x) t = Expand(x, s)", 3, ""),
    ("s = Shape(x) a = ReduceMax(x, i1) t = Expand(a, s)", 3, "ReduceMax Expand"),
    ("s = Shape(x) a = ReduceMax(x, i0) t = Expand(a, s)", 3, "Shape ReduceMax Expand"),
]


def free_shape(rank):
    return f"float[{', '.join('?' * rank)}]"


@pytest.mark.parametrize("nodes, rank, left", CHAINS, ids=[chain[0] for chain in CHAINS])
def test_a_chain(rng, nodes, rank, left):
    graph = f"g (float[n, 3, 4] x) => ({free_shape(rank)} y) {{ {nodes} y = Relu(t) }}"
    model = parse(graph, **CONSTANTS)
    folded = check_fold(model, *(draw_feeds(model, rng, n=n) for n in (1, 5)))
    assert folded.ops == f"{left} Relu".strip()
    assert set(folded.weights) <= {name for node in folded.model.graph.node for name in node.input}


def test_outputs_keep_their_names(rng):
    graph = """g (float[2] x) => (float[2] same, float[2] a, float[2] b, float[2] c, float[1] k,
                                  float[1] l) {
        same = Identity(x)  inner = Neg(x)  a = Identity(inner)  b = Neg(x)  c = Mul(a, one)
        k = Identity(w)  l = Identity(w) }"""
    model = parse(graph, one=np.float32(1), w=np.float32([3]))
    assert check_fold(model, draw_feeds(model, rng)).ops == "Identity Neg Identity Identity"


def test_equal_weights_are_stored_once(rng):
    w = rng.normal(size=1000).astype(np.float32)
    graph = "g (float[1000] x) => (float[1000] y) { y = Sum(x, a, b, c) }"
    model = parse(graph, a=w, b=w, c=np.append(w[:-1], np.float32(9)))
    assert list(check_fold(model, draw_feeds(model, rng)).weights) == ["a", "c"]


@pytest.mark.parametrize(
    "x, nodes, rank, left",
    [
        ("n, 4", "p = MatMul(x, w) y = Add(b, p)", 2, "Gemm"),
        ("4, n", "t = Transpose(x) p = MatMul(t, w) y = Add(p, b)", 2, "Gemm"),
        ("n, 4", "p = Gemm<alpha = 2.0>(x, w) y = Add(p, b)", 2, "Gemm"),
        ("n, 4", "p = Gemm<beta = 2.0>(x, w) y = Add(p, b)", 2, "Gemm Add"),
        ("n, 4", "p = MatMul(x, w) q = Add(p, b) y = Mul(p, q)", 2, "MatMul Add Mul"),
        ("1, 4", "p = MatMul(x, w) y = Add(p, w)", 2, "MatMul Add"),
        ("2, n, 4", "p = MatMul(x, w) y = Add(p, b)", 3, "MatMul Add"),
    ],
)
def test_a_product_and_its_addend(rng, x, nodes, rank, left):
    w, b = rng.normal(size=(4, 3)).astype(np.float32), np.float32([1, 2, 3])
    model = parse(f"g (float[{x}] x) => ({free_shape(rank)} y) {{ {nodes} }}", w=w, b=b)
    assert check_fold(model, draw_feeds(model, rng, n=5), tolerance=1e-5).ops == left


NORM = "BatchNormalization<epsilon = 0.01>(c, gain, shift, mean, variance)"


@pytest.mark.parametrize(
    "nodes, filters, left",
    [
        (f"c = Conv<pads = [1, 0, 1, 2]>(x, w) y = {NORM}", (6, 4, 3, 3), "Conv"),
        (f"c = Conv<group = 2>(x, w, shift) y = {NORM}", (6, 2, 1, 3), "Conv"),
        (f"c = ConvTranspose<group = 2>(x, w, mean) y = {NORM}", (4, 3, 2, 2), "ConvTranspose"),
        (f"c = Conv(x, w) n = {NORM} y = Add(n, c)", (6, 4, 1, 1), "Conv BatchNormalization Add"),
        ("p = Pad(x, around) y = Conv<pads = [1, 0, 0, 1]>(p, w)", (6, 4, 3, 3), "Conv"),
        ('p = Pad<mode = "edge">(x, around) y = Conv(p, w)', (6, 4, 3, 3), "Pad Conv"),
        ("p = Pad(x, cut) y = Conv(p, w)", (6, 4, 3, 3), "Pad Conv"),
        ("p = Pad(x, deeper) y = Conv(p, w)", (6, 5, 3, 3), "Pad Conv"),
    ],
)
def test_a_convolution_and_its_neighbours(rng, nodes, filters, left):
    names = ("gain", "shift", "mean", "variance")
    model = parse(
        f"g (float[n, 4, 5, 5] x) => ({free_shape(4)} y) {{ {nodes} }}",
        **{name: rng.uniform(0.5, 2, 6).astype(np.float32) for name in names},
        w=rng.normal(size=filters).astype(np.float32),
        around=[0, 0, 1, 2, 0, 0, 3, 0],
        cut=[0, 0, -1, 0, 0, 0, 1, 0],
        deeper=[0, 1, 0, 0, 0, 0, 0, 0],
    )
    assert check_fold(model, draw_feeds(model, rng, n=2), tolerance=1e-4).ops == left


BRANCHES = """<then_branch = a () => (float[?] r) { t = Neg(x) r = Add(t, w) },
               else_branch = b () => (float[?] r) { t = Abs(x) r = Identity(t) }>"""


@pytest.mark.parametrize("holds, left", [(True, "Neg Add Relu Mul"), (False, "Abs Relu Mul")])
def test_a_constant_if_gives_way_to_its_branch(rng, holds, left):
    """The branch's `t` meets a later one of the graph."""
    graph = f"g (float[n] x) => (float[n] y) {{ v = If(c) {BRANCHES} t = Relu(v) y = Mul(t, v) }}"
    model = parse(graph, c=holds, w=np.float32([2]))
    folded = check_fold(model)
    x = draw_feeds(model, rng, n=5)["x"]
    v = 2 - x if holds else abs(x)
    assert folded.ops == left
    assert np.array_equal(run(folded.model, {"x": x})[0], np.maximum(v, 0) * v)


def test_a_condition_on_a_fixed_extent_is_constant(rng):
    graph = f"""g (float[3] x) => (float[3] y) {{
        size = Size(x)  c = Equal(size, three)  y = If(c) {BRANCHES} }}"""
    model = parse(graph, three=3, w=np.float32([2]))
    assert check_fold(model, draw_feeds(model, rng)).ops == "Neg Add"


def test_subgraphs_are_cleaned_up_and_still_read_from_outside(rng):
    graph = """g (float[2] v, bool c) => (float[2] y) {
        x = Identity(v)
        y = If(c) <then_branch = a () => (float[2] r) { k = Neg(w) dead = Exp(x) r = Add(x, k) },
                   else_branch = b () => (float[2] r) { t = Identity(x) r = Identity(t) }> }"""
    model = parse(graph, w=np.float32([2]))
    feeds = [{"v": np.float32([1, 5]), "c": np.array(holds)} for holds in (True, False)]
    report = check_fold(model, *feeds).report
    left = {op: change.after for op, change in report.operators.items() if change.after}
    assert left == {"If": 1, "Add": 1, "Identity": 1}


def test_a_branch_output_with_no_type_gets_one_as_it_becomes_a_weight():
    graph = """g (bool c) => (float[1] y) {
        v = If(c) <then_branch = a () => (r) { r = Neg(w) },
                   else_branch = b () => (r) { r = Identity(w) }>
        y = Exp(v) }"""
    feeds = [{"c": np.array(holds)} for holds in (True, False)]
    assert check_fold(parse(graph, w=np.float32([2])), *feeds).ops == "If Exp"


def test_a_value_info_with_outdated_sizes_goes(rng):
    graph = """g (float[4, 6] x) => (float[?, ?, ?] y) <float[1, 2, 3] r, float[4, 2, 3] e> {
        n = Shape<end = 1>(x)  m = Abs(n)  s = Concat<axis = 0>(m, rest)
        r = Reshape(x, s)  e = Exp(r)  y = Neg(e) }"""
    model = parse(graph, rest=np.int64([2, 3]))
    assert [info.name for info in check_fold(model).model.graph.value_info] == ["e"]


def test_the_declared_rank_of_an_example_is_not_believed(rng):
    graph = """g (float[n, 3] x) => (int64 y) <float[3] s, float[3] r> {
        s = Squeeze(x)  r = Relu(s)  h = Shape(r)  y = Size(h) }"""
    folded = fold(parse(graph)).model
    assert [run(folded, draw_feeds(folded, rng, n=n))[0] for n in (1, 2)] == [1, 2]


@pytest.mark.parametrize("name", ["?", "*", "-1", "None"])
def test_extents_with_a_placeholder_for_a_name_may_differ(name):
    model = parse("""g (float[n, n] x) => (int64[1] y) {
        h = Shape<end = 1>(x)  w = Shape<start = 1>(x)  y = Sub(w, h) }""")
    for dimension in model.graph.input[0].type.tensor_type.shape.dim:
        dimension.dim_param = name
    check_fold(model, {"x": np.zeros((2, 5), np.float32)})


def test_a_chain_of_100000_nodes_needs_no_deep_stack():
    lines = "\n".join(f"v{i + 1} = Identity(v{i})" for i in range(100_000))
    graph = f"g (float[2] v0) => (float[2] y) {{ {lines} y = Neg(v100000) }}"
    assert fold(parse(graph)).ops == "Neg"
