"""ONNX's products and attention, beyond its node tests."""

import ml_dtypes
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import opweld as ow
from onnx_models import assert_close, check_inference, run, run_node, single_node

pytestmark = pytest.mark.backends(0.3, full=0.5)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def whole(rng, shape, dtype=np.float32):
    """Small enough that sums of products are exact."""
    return rng.integers(0, 4, shape).astype(dtype)


def normal(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def check_against_reference(op, *inputs, error=1e-5, **options):
    model, feeds = single_node(op, inputs, **{"opset": 29, **options})
    expected = ReferenceEvaluator(model).run(None, feeds)
    for actual, wanted in zip(run(model, feeds), expected, strict=True):
        assert_close(actual, wanted, error, error)


@pytest.mark.parametrize(
    "left, right, dtype",
    [
        ((5,), (5,), np.int32),
        ((5,), (2, 5, 3), np.uint64),
        ((2, 1, 3, 19), (4, 19, 21), ml_dtypes.bfloat16),
        ((2, 3, 5), (5,), np.float64),
        ((3, 0), (0, 2), np.float16),
        ((0, 3, 2), (1, 2, 2), np.float32),
    ],
)
def test_matrix_product(backend, rng, left, right, dtype):
    a, b = whole(rng, left, dtype), whole(rng, right, dtype)
    expected = np.asarray(a.astype(float) @ b.astype(float)).astype(dtype)
    assert_close(run_node("MatMul", a, b), expected, 0, 0)


def test_half_floats_accumulate_in_f32(backend):
    x = ones(4096, dtype=np.float16)
    assert run_node("MatMul", x, x) == 4096


@pytest.mark.parametrize(
    "a, c, options, expected",
    [
        (np.int64([2**60, 1]), np.int64(1), {"beta": -3.0}, 2**60 - 2),
        (np.uint32([2**31, 2**31 + 5]), None, {}, 5),
        (np.int32([-4, -3]), np.int32(1), {"alpha": 0.5}, -2),
        (np.float32([1, 2]), np.float32(np.nan), {"beta": 0.0}, 3),
    ],
)
def test_general_product_at_an_edge(backend, a, c, options, expected):
    y = run_node("Gemm", a[None], ones(2, 1, dtype=a.dtype), c, **options)
    assert_close(y, np.array([[expected]], a.dtype))


@pytest.mark.parametrize(
    "equation, shapes",
    [
        ("ba", [(2, 3)]),
        ("aB", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("->", [()]),
        (",i", [(), (3,)]),
        ("i, j", [(2,), (3,)]),
        ("ij,ij->i", [(2, 1), (1, 3)]),
        ("i...j,...jk", [(2, 1, 3, 4), (5, 1, 4, 2)]),
        ("...i,...i->...", [(2, 3), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("ab,bc,cd,da->b", [(2, 3), (3, 4), (4, 5), (5, 2)]),
        ("i,i,j->j", [(3,), (3,), (2,)]),
    ],
)
def test_einsum(backend, rng, equation, shapes):
    inputs = [whole(rng, shape, np.int32) for shape in shapes]
    expected = np.asarray(np.einsum(equation, *inputs), np.int32)
    assert_close(run_node("Einsum", *inputs, equation=equation), expected)


def test_einsum_of_a_long_chain():
    """As one formula, it would have 2^41 terms."""
    ow.configure(device="eval")
    letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNO"
    equation = ",".join(letters[i : i + 2] for i in range(40)) + "->aO"
    step = np.int64([[1, 1], [1, 0]])
    y = run_node("Einsum", *[step] * 40, equation=equation)
    assert_close(y, np.linalg.matrix_power(step, 40))


@pytest.mark.parametrize("group", [-1, 2, 2**40])
def test_group_out_of_range(backend, group):
    with pytest.raises(ow.RequireError, match="a group index is out of range"):
        run_node("GroupedMatMul", ones(1, 3), ones(2, 3, 4), np.int64([[0, group]]), opset=29)


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": 1, "left_window_size": 2, "qk_matmul_output_mode": 2},
        {"right_window_size": 2**63 - 1, "softcap": 1.5, "qk_matmul_output_mode": 1},
        {"softmax_precision": 11, "scale": 0.3, "qk_matmul_output_mode": 3},
    ],
)
def test_attention_with_groups_a_past_and_a_short_mask(backend, rng, options):
    q, k, v = normal(rng, 2, 3, 20), normal(rng, 2, 3, 10), normal(rng, 2, 3, 14)
    past = normal(rng, 2, 2, 6, 5), normal(rng, 2, 2, 6, 7)
    mask = rng.random((4, 3, 8)) < 0.6
    check_against_reference(
        "Attention", q, k, v, mask, *past, outputs=4, q_num_heads=4, kv_num_heads=2, **options
    )


def test_attention_ignores_what_is_in_hidden_keys(backend):
    k, v = np.float32([[[[1], [np.nan]]]] * 2), np.float32([[[[5], [7]]]] * 2)
    y = run_node("Attention", ones(2, 1, 1, 1), k, v, None, None, None, np.int64([1, 0]), opset=24)
    assert y.ravel().tolist() == [5, 0]


@pytest.mark.parametrize("opset, expected", [(23, 6), (24, 5)])
def test_attention_mask_of_one_column(backend, opset, expected):
    v = np.float16([[[[5], [7]]]])
    y = run_node("Attention", ones(1, 1, 1, 2), ones(1, 1, 2, 2), v, np.int8([3]), opset=opset)
    assert_close(y, np.float32([[[[expected]]]]))


@pytest.mark.parametrize("batch, queries, keys", [(0, 2, 2), (1, 0, 2), (1, 2, 0)])
def test_empty_attention(backend, batch, queries, keys):
    k = ones(batch, 1, keys, 3)
    y = run_node("Attention", ones(batch, 2, queries, 3), k, k, opset=23)
    assert_close(y, np.zeros((batch, 2, queries, 3), np.float32))


@pytest.mark.parametrize("interleaved, dtype, error", [(0, "f4", 1e-5), (1, "f2", 4e-3)])
def test_partial_rotation_of_packed_heads(backend, rng, interleaved, dtype, error):
    x, tables = normal(rng, 2, 3, 18, dtype=dtype), normal(rng, 2, 7, 3, dtype=dtype)
    options = {"num_heads": 2, "rotary_embedding_dim": 6, "interleaved": interleaved}
    positions = rng.integers(-7, 7, (2, 3))
    check_against_reference("RotaryEmbedding", x, *tables, positions, error=error, **options)


def test_position_out_of_range(backend):
    inputs = ones(1, 1, 1, 2), ones(4, 1), ones(4, 1), np.int64([[4]])
    with pytest.raises(ow.RequireError, match="a position is out of range"):
        run_node("RotaryEmbedding", *inputs, opset=23)


@pytest.mark.parametrize("query_heads, value_heads, tokens", [(4, 0, 5), (2, 6, 5), (2, 0, 0)])
def test_linear_attention(backend, rng, query_heads, value_heads, tokens):
    heads = value_heads or 2
    q, k, v = (normal(rng, 2, tokens, width) / 2 for width in (query_heads * 3, 6, heads * 9))
    gates = -abs(normal(rng, 2, tokens, heads * 3)), normal(rng, 2, tokens, 1)
    options = {"q_num_heads": query_heads, "kv_num_heads": 2, "v_num_heads": value_heads}
    past = normal(rng, 2, heads, 3, 9)
    check_against_reference("LinearAttention", q, k, v, past, *gates, outputs=3, **options)


PACKED, HEADS = [ones(1, 2, 6)] * 3, [ones(1, 2, 2, 4)] * 3
TWO_HEADS = {"q_num_heads": 2, "kv_num_heads": 2}


@pytest.mark.parametrize(
    "op, inputs, options, message",
    [
        ("MatMul", [ones(2, 3), ones(2, 3)], {}, "the inner extents differ: 3 and 2"),
        ("MatMul", [ones(2, 1, 1), ones(3, 1, 1)], {}, "do not broadcast"),
        ("MatMul", [ones(), ones(1)], {}, "A must have at least rank 1"),
        ("MatMul", [ones(1), ones(1, dtype="f8")], {}, "must be the same"),
        ("Gemm", [ones(1, 1, 1), ones(1, 1)], {"opset": 13}, "A must have rank 2"),
        ("Gemm", [ones(1, 1), ones(1, 1), ones(2)], {}, "does not broadcast"),
        ("Einsum", [ones(2)], {}, "'equation' is missing"),
        ("Einsum", [ones(2)], {"equation": "ij"}, "does not fit input 0"),
        ("Einsum", [ones(2)], {"equation": "ij..."}, "does not fit input 0"),
        ("Einsum", [ones(2)], {"equation": "é"}, "does not fit input 0"),
        ("Einsum", [ones(2)], {"equation": "i.."}, "one ellipsis"),
        ("Einsum", [ones(2)], {"equation": "i,j"}, "more than a term for each input"),
        ("Einsum", [ones(2)] * 2, {"equation": "i"}, "lacks a term"),
        ("Einsum", [ones(2)], {"equation": "i->j"}, "new or repeated"),
        ("Einsum", [ones(2)], {"equation": "i->ii"}, "new or repeated"),
        ("Einsum", [ones(1, 2)], {"equation": "ii"}, "extents of a diagonal differ"),
        ("Attention", PACKED, {}, "'kv_num_heads' is missing"),
        ("Attention", PACKED, {"kv_num_heads": -2}, "does not divide into -2 heads"),
        ("Attention", PACKED, {"kv_num_heads": 2**62}, "does not divide"),
        ("Attention", [ones(1, 3, 2, 4), *HEADS[1:]], {}, "into 2 key heads"),
        ("Attention", [*HEADS, ones(3)], {}, "does not broadcast"),
        ("Attention", [*HEADS, None, HEADS[0]], {}, "given together"),
        ("Attention", HEADS, {"left_window_size": -2}, "at least -1"),
        ("Attention", HEADS, {"qk_matmul_output_mode": 4}, "from 0 to 3"),
        ("RotaryEmbedding", HEADS, {"rotary_embedding_dim": 3}, "cannot rotate 3"),
        ("RotaryEmbedding", HEADS, {"rotary_embedding_dim": 6}, "cannot rotate 6"),
        ("LinearAttention", PACKED, TWO_HEADS, "'gated_delta' needs decay"),
        ("LinearAttention", PACKED, {**TWO_HEADS, "kv_num_heads": 0}, "a positive kv_num_heads"),
        ("LinearAttention", PACKED, {**TWO_HEADS, "v_num_heads": -2}, "into -2 heads"),
    ],
)
def test_refusal(op, inputs, options, message):
    with pytest.raises(ow.Error, match=message):
        run_node(op, *inputs, **{"opset": 29, **options})


@pytest.mark.parametrize(
    "node, shape",
    [
        ("y = MatMul(x, w)", ("n", "m", 4)),
        ("y = Gemm(x, w)", ("n", "m", 4)),
        ('y = Einsum<equation = "...d,de,...d->e...">(x, w, x)', (4, "n", "m")),
        ("y = Attention<q_num_heads = 2, kv_num_heads = 2>(x, x, x)", ("n", "m", 8)),
        ("z, y = Attention<q_num_heads = 2, kv_num_heads = 2>(x, x, x)", ("n", 2, "m", 4)),
        ("y = RotaryEmbedding<num_heads = 1>(x, w, w, position)", ("n", "m", 8)),
        (
            'z, y = LinearAttention<q_num_heads = 2, kv_num_heads = 2, update_rule = "linear">'
            "(x, x, x)",
            ("n", 2, 4, 4),
        ),
    ],
)
def test_inference(tmp_path, node, shape):
    ports = "float[n, m, 8] x, float[8, 4] w, int64[n, m] position"
    check_inference(tmp_path, ports, node, "float32", shape, opset=29)
