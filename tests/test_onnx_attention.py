"""ONNX Runtime's attention operators and rotary embedding, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

import opweld as ow
from microsoft_nodes import microsoft_node, normal
from onnx_models import assert_close, run, run_on_peer

HEADS, KEY_HEADS, WIDTH = 6, 2, 16
GROUP_INPUTS = """query key value past_key past_value seqlens_k total cos sin position_ids bias
    head_sink k_scale v_scale q_norm k_norm query_seqlens""".split()


def node(op, inputs, outputs=1, **attributes):
    while inputs[-1] is None:
        inputs = inputs[:-1]
    return microsoft_node(op, inputs, outputs=outputs, **attributes)


def check(model, feeds):
    for actual, expected in zip(run(model, feeds), run_on_peer(model, feeds), strict=True):
        assert_close(actual, expected, 1e-4, 1e-5)


def group_inputs(rng, tokens, past, counts, packed=False, rotated=0):
    """Each sample has `counts` tokens after the run, and the past has `past` places."""
    batch = len(counts)
    inputs = {"seqlens_k": np.int32(counts) - 1, "total": np.int32(max(*counts, tokens))}
    inputs["query"] = normal(rng, batch, tokens, (HEADS + packed * 2 * KEY_HEADS) * WIDTH)
    for name in ["key", "value"]:
        if not packed:
            inputs[name] = normal(rng, batch, tokens, KEY_HEADS * WIDTH)
        if past is not None:
            inputs[f"past_{name}"] = normal(rng, batch, KEY_HEADS, past, WIDTH)
    if rotated:
        inputs["cos"], inputs["sin"] = normal(rng, 2, 40, rotated // 2)
    return inputs


def group_node(inputs, outputs=3, **attributes):
    attributes = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, **attributes}
    attributes.setdefault("do_rotary", int("cos" in inputs))
    listed = [inputs.get(name) for name in GROUP_INPUTS]
    return node("GroupQueryAttention", listed, outputs, **attributes)


def check_group(inputs, peer_inputs=None, **attributes):
    """What follows a sample's own tokens is unspecified."""
    actual = run(*group_node(inputs, **attributes))
    expected = run_on_peer(*group_node(peer_inputs or inputs, **attributes))
    assert [array.shape for array in actual] == [array.shape for array in expected]
    counts = inputs["seqlens_k"] + 1
    for b, (count, added) in enumerate(
        zip(counts, inputs.get("query_seqlens", counts), strict=True)
    ):
        assert_close(actual[0][b, :added], expected[0][b, :added], 1e-4, 1e-5)
        for ours, theirs in zip(actual[1:], expected[1:], strict=True):
            assert_close(ours[b, :, :count], theirs[b, :, :count], 1e-4, 1e-5)


STEPS = {
    "prompt": (5, None, [5, 5]),
    "prompt after an empty past": (5, 0, [5]),
    "padded prompts": (5, 0, [3, 5]),
    "prompt into a buffer": (5, 12, [5, 2]),
    "second prompt": (3, 4, [7]),
    "token": (1, 6, [7]),
    "ragged tokens": (1, 6, [3, 7, 1]),
    "token into a buffer": (1, 12, [4, 9]),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("packed, rotated", [(False, 0), (True, WIDTH)])
def test_group_query_attention(evaluator, rng, step, packed, rotated):
    check_group(group_inputs(rng, *STEPS[step], packed, rotated))


@pytest.mark.parametrize("step", ["padded prompts", "ragged tokens", "token into a buffer"])
def test_group_query_attention_in_kernels(backend, rng, step):
    check_group(group_inputs(rng, *STEPS[step], True, WIDTH), local_window_size=4)


@pytest.mark.parametrize("step", ["prompt", "second prompt", "token"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"rotary_interleaved": 1, "scale": 0.1},
        {"local_window_size": 1},
        {"local_window_size": 3, "softcap": 1.5},
        {"smooth_softmax": 1},
        {"causal": 0},
    ],
    ids=str,
)
def test_group_attributes(evaluator, rng, step, attributes):
    check_group(group_inputs(rng, *STEPS[step], rotated=WIDTH), **attributes)


@pytest.mark.parametrize("step", ["prompt", "second prompt", "ragged tokens"])
@pytest.mark.parametrize("shown", [0, 1, 2])
def test_group_positions_bias_and_sinks(evaluator, rng, step, shown):
    tokens, _, counts = STEPS[step]
    inputs = group_inputs(rng, *STEPS[step], rotated=WIDTH)
    inputs["position_ids"] = rng.integers(0, 30, (len(counts), tokens))
    inputs["bias"] = normal(rng, 1, HEADS, tokens, max(counts))
    inputs["head_sink"] = 3 * normal(rng, HEADS)
    options = {"softcap": 2.0, "qk_output": shown, "outputs": 3 + (shown > 0)}
    check_group(inputs, **options)
    if shown:
        model, feeds = group_node(inputs, **options)
        assert_close(run(model, feeds)[3], run_on_peer(model, feeds)[3], 1e-4, 1e-5)


@pytest.mark.parametrize("step", ["prompt", "ragged tokens"])
def test_group_half_floats(evaluator, rng, step):
    inputs = group_inputs(rng, *STEPS[step], rotated=WIDTH)
    halves = {name: x.astype("f2") if x.dtype == "f4" else x for name, x in inputs.items()}
    actual = run(*group_node(halves))
    assert {x.dtype for x in actual} == {np.dtype("f2")}
    assert_close(actual[0].astype("f4"), run_on_peer(*group_node(inputs))[0], 1e-2, 2e-2)


def with_quantised_cache(rng, step, bits, kind):
    inputs = group_inputs(rng, *STEPS[step], rotated=WIDTH)
    for name in ["key", "value"]:
        shape = (*inputs[f"past_{name}"].shape[:3], WIDTH * bits // 8)
        inputs[f"past_{name}"] = rng.integers(0, 256, shape, "u1").view("i1" if bits == 8 else "u1")
        shape = [1] if kind == "PER_TENSOR" else [1, KEY_HEADS, 1, WIDTH]
        inputs[f"{name[0]}_scale"] = rng.uniform(3, 6, shape).astype("f4") / 2**bits
    return inputs, {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}


@pytest.mark.parametrize("step", list(STEPS)[1:])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize("bits", [4, 8])
def test_group_quantised_cache(evaluator, rng, step, bits, kind):
    inputs, attributes = with_quantised_cache(rng, step, bits, kind)
    check_group(inputs, **attributes)


@pytest.mark.parametrize("bits", [4, 8])
def test_group_quantised_cache_in_kernels(backend, rng, bits):
    inputs, attributes = with_quantised_cache(rng, "ragged tokens", bits, "PER_CHANNEL")
    check_group(inputs, **attributes)
    with pytest.raises(ow.Error, match="a cache's scale"):
        run(*group_node(inputs | {"v_scale": np.ones(WIDTH, "f4")}, **attributes))


def test_group_padded_chunks(evaluator, rng):
    inputs = group_inputs(rng, 4, 12, [6, 3, 5], rotated=WIDTH)
    check_group({**inputs, "query_seqlens": np.int32([2, 3, 4]), "total": np.int32(12)})


def test_group_normalises_heads(evaluator, rng):
    inputs = group_inputs(rng, *STEPS["second prompt"], rotated=WIDTH)
    gains, normalised = normal(rng, 2, WIDTH), dict(inputs)
    for name, gain in zip(["query", "key"], gains, strict=True):
        heads = inputs[name].reshape(-1, WIDTH)
        heads = heads * gain / np.sqrt((heads**2).mean(-1, keepdims=True) + np.float32(1e-6))
        normalised[name] = heads.reshape(inputs[name].shape)
    check_group({**inputs, "q_norm": gains[0], "k_norm": gains[1]}, normalised)


def test_group_ignores_the_rest_of_a_buffer(evaluator, rng):
    inputs = group_inputs(rng, *STEPS["token into a buffer"])
    for name in ["past_key", "past_value"]:
        inputs[name][0, :, 3:] = inputs[name][1, :, 8:] = np.nan
    check(*group_node(inputs))


@pytest.mark.parametrize(
    "change, attributes, error, message",
    [
        ({"seqlens_k": np.int32([7])}, {}, ow.RequireError, "seqlens_k does not fit"),
        ({"seqlens_k": np.int32([-1])}, {}, ow.RequireError, "seqlens_k does not fit"),
        ({"seqlens_k": np.int32([8]), "total": np.int32(9)}, {}, ow.RequireError, "does not fit"),
        ({"position_ids": np.int64([[40]])}, {}, ow.RequireError, "position is out of range"),
        ({"position_ids": np.int64([[-1]])}, {}, ow.RequireError, "position is out of range"),
        ({"cos": np.ones((6, 8), "f4")}, {}, ow.RequireError, "position is out of range"),
        ({"total": np.int32(0)}, {}, ow.Error, "total_sequence_length is 0"),
        ({"seqlens_k": np.int32([6, 6])}, {}, ow.Error, "seqlens_k and the batch"),
        ({"past_value": None}, {}, ow.Error, "given together"),
        ({"head_sink": np.ones(2, "f4")}, {}, ow.Error, "head_sink"),
        ({}, {"kv_num_heads": 0}, ow.Error, "no count of heads"),
        ({}, {"qk_output": 3}, ow.Error, "from 0 to 2"),
        ({}, {"local_window_size": 0}, ow.Error, "local_window_size"),
        ({}, {"k_quant_type": "PER_TENSOR"}, ow.Error, "codes of 8 bits as i8"),
        ({}, {"k_quant_type": "PER_HEAD"}, ow.Error, "k_quant_type"),
    ],
)
def test_group_refusals(evaluator, rng, change, attributes, error, message):
    inputs = group_inputs(rng, *STEPS["token"], rotated=WIDTH)
    with pytest.raises(error, match=message):
        run(*group_node({**inputs, **change}, **attributes))


def masks(rng, tokens, keys):
    """Of two samples. Each query sees the first key, or with starts the second."""
    raw = (rng.random((2, tokens, keys)) < 0.7).astype(np.int32)
    raw[..., 0] = 1
    return {
        "none": None,
        "ends": np.int32([keys, 2]),
        "ends and starts": np.int32([keys, 3, 0, 1]),
        "ends and offsets": np.int32([keys, 2, 0, 0, 0, 0, 0, 0]),
        "keys": raw[:, 0],
        "queries and keys": raw,
    }


@pytest.mark.parametrize("mask", ["none", "ends", "ends and offsets", "keys", "queries and keys"])
@pytest.mark.parametrize("past, causal", [(None, 0), (4, 1)])
def test_multi_head_attention(evaluator, rng, mask, past, causal):
    tokens, added = 3, 3 if past else 5
    keys = added + (past or 0)
    inputs = [normal(rng, 2, count, 12) for count in (tokens, added, added)]
    inputs += [normal(rng, 36), masks(rng, tokens, keys)[mask], normal(rng, 2, 1, tokens, keys)]
    inputs += [normal(rng, 2, 3, past, 4) if past else None for _ in range(2)]
    options = {"num_heads": 3, "unidirectional": causal, "mask_filter_value": -3.0}
    check(*node("MultiHeadAttention", inputs, 3, **options))


def test_multi_head_cross_attention(backend, rng):
    inputs = [normal(rng, 2, 3, 12), normal(rng, 2, 3, 7, 4), normal(rng, 2, 3, 7, 4)]
    check(*node("MultiHeadAttention", [*inputs, normal(rng, 36)], num_heads=3, scale=0.3))


def test_multi_head_single_query_sees_all_keys(evaluator, rng):
    inputs = [normal(rng, 2, count, 12) for count in (1, 5, 5)]
    model, feeds = node("MultiHeadAttention", inputs, num_heads=3, unidirectional=1)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "tokens"
    check(model, feeds)


def test_multi_head_scores(evaluator, rng):
    inputs = [normal(rng, 2, 3, 12), normal(rng, 2, 5, 12), normal(rng, 2, 5, 18), None]
    model, feeds = node("MultiHeadAttention", [*inputs, np.int32([5, 2])], 4, num_heads=3)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    check(model, feeds)


@pytest.mark.parametrize("count", [2, 3])
def test_multi_head_packed_inputs(evaluator, rng, count):
    """ONNX Runtime takes these only on a GPU."""
    parts = list(normal(rng, 3, 2, 5, 3, 4))
    apart = [part.reshape(2, 5, 12) for part in parts]
    packed = [*apart[: 3 - count], np.stack(parts[3 - count :], 3)]
    (expected,) = run_on_peer(*node("MultiHeadAttention", apart, num_heads=3))
    assert_close(*run(*node("MultiHeadAttention", packed, num_heads=3)), expected, 1e-4, 1e-5)


def test_multi_head_past_in_a_buffer(evaluator, rng):
    added, buffers = list(normal(rng, 3, 2, 1, 12)), normal(rng, 2, 2, 3, 9, 4)
    inputs = [*added, None, None, None]
    actual = run(*node("MultiHeadAttention", [*inputs, *buffers, np.int32([5])], 3, num_heads=3))
    expected = run_on_peer(
        *node("MultiHeadAttention", [*inputs, *buffers[..., :5, :].copy()], 3, num_heads=3)
    )
    buffers[..., :6, :] = expected[1:]
    for ours, theirs in zip(actual, [expected[0], *buffers], strict=True):
        assert_close(ours, theirs, 1e-4, 1e-5)
    with pytest.raises(ow.Error, match="room for 9 tokens"):
        run(*node("MultiHeadAttention", [*inputs, *buffers, np.int32([9])], 3, num_heads=3))


@pytest.mark.parametrize("mask", ["none", "ends", "ends and starts", "keys", "queries and keys"])
@pytest.mark.parametrize("past, causal", [(None, 0), (4, 1)])
def test_attention_with_projections(evaluator, rng, mask, past, causal):
    keys = 3 + (past or 0)
    inputs = [normal(rng, 2, 3, 10), normal(rng, 10, 36) / 3, normal(rng, 36)]
    inputs += [masks(rng, 3, keys)[mask], normal(rng, 2, 2, 3, past, 4) if past else None]
    inputs += [None if past else normal(rng, 1, 3, 3, keys)]
    check(*node("Attention", inputs, 2, num_heads=3, unidirectional=causal))


def test_attention_with_wider_values(backend, rng):
    inputs = [normal(rng, 2, 5, 10), normal(rng, 10, 42) / 3, normal(rng, 42), np.int32([5, 3])]
    check(*node("Attention", inputs, num_heads=3, qkv_hidden_sizes=[12, 12, 18], scale=0.2))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize(
    "shape, pairs, attributes",
    [
        ((2, 5, 24), 4, {}),
        ((2, 3, 5, 8), 4, {}),
        ((2, 5, 24), 2, {"num_heads": 3, "rotary_embedding_dim": 4}),
        ((2, 3, 5, 8), 2, {"num_heads": 3, "rotary_embedding_dim": 4}),
    ],
)
def test_rotary_embedding(evaluator, rng, interleaved, has_offset, shape, pairs, attributes):
    positions = np.int64([4]) if has_offset else rng.integers(0, 9, (2, 5))
    inputs = [normal(rng, *shape), positions, *normal(rng, 2, 9, pairs)]
    check(*node("RotaryEmbedding", inputs, interleaved=interleaved, **attributes))


def test_rotary_offset_past_the_tables(evaluator, rng):
    inputs = [normal(rng, 1, 5, 8), np.int64([5]), *normal(rng, 2, 9, 4)]
    with pytest.raises(ow.RequireError, match="a position is out of range"):
        run(*node("RotaryEmbedding", inputs))
