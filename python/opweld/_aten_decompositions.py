"""What PyTorch breaks into smaller operators while it traces, as no rule takes it whole."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.nn import functional

from ._torch_values import rule_for

aten = torch.ops.aten
PADDING_MASK = 1  # A `mask_type`: it hides keys by sample, as [batch, keys].

# Beyond core ATen.
FURTHER = """native_batch_norm _native_batch_norm_legit _batch_norm_with_update_functional
    _batch_norm_no_update batch_norm_backward upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_bilinear2d upsample_bicubic2d _upsample_nearest_exact2d
    permute_copy view_copy unbind_copy""".split()


def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    """The fused form of `nn.MultiheadAttention`. Its mask hides where it is not zero."""
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*part).unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    if mask is not None:
        mask = mask[:, None, None] if mask_type == PADDING_MASK else mask
        mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(mask.bool(), -math.inf)
    if need_weights:
        scores = (q / math.sqrt(width // heads)) @ k.transpose(2, 3)
        weights = (scores if mask is None else scores + mask).softmax(-1)
        y, weights = weights @ v, weights.mean(1) if average_weights else weights
    else:
        y = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, attn_mask=mask)[0]
        weights = query.new_empty(0)
    return functional.linear(y.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """The fused form of `nn.TransformerEncoderLayer`."""
    use_gelu, norm_first, epsilon = rest[4:7]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Any) -> Any:
        arguments: Any = x, x, x, width, heads, *rest[:4], mask, False, True, mask_type
        return multi_head_attention(*arguments)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *rest[11:13])), *rest[13:15])

    for block, gain_and_bias in ((attend, rest[7:9]), (feed_forward, rest[9:11])):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], *gain_and_bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], *gain_and_bias, epsilon)
    return x


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = get_decompositions([getattr(aten, name) for name in FURTHER if hasattr(aten, name)])
    table = dict(core_aten_decompositions().items()) | further
    table[aten._native_multi_head_attention.default] = multi_head_attention
    table[aten._transformer_encoder_layer_fwd.default] = encoder_layer
    return {op: function for op, function in table.items() if not rule_for(op)}
