"""Rules for ATen's matrix products and attention, and attention's gradient."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ._aten_elementwise import scaled
from ._aten_reductions import exponentials
from ._torch_values import Graph, Value, need, rule

LAST_TWO_SWAPPED = 0, 1, 2, 4, 3  # Of [batch, key heads, their query heads, tokens, width].


@rule("mm.default", "bmm.default", "mv", "dot")
def product(graph: Graph, left: Value, right: Value) -> Value:
    return left @ right


@rule("addmm.default", "baddbmm.default", "addmv")
def product_and_sum(
    graph: Graph, addend: Value, left: Value, right: Value, beta: Any, alpha: Any
) -> Any:
    y = scaled(left @ right, alpha)
    return y if beta == 0 else y + scaled(addend, beta)


class Attention:
    """The scores of query heads that are grouped by the head of keys which they share."""

    def __init__(
        self, queries: Value, keys: Value, is_causal: bool, mask: Value | None, scale: float | None
    ) -> None:
        graph, (batch, heads, tokens, width) = queries.graph, queries.shape
        need(scale is not None or isinstance(width, int), "the width of its heads is free")
        self.scale = 1 / math.sqrt(width) if scale is None else scale
        self.heads = [batch, keys.shape[1], 1 if heads == keys.shape[1] else heads // keys.shape[1]]
        self.queries, self.keys = self.grouped(queries) * self.scale, keys.unsqueeze(2)
        self.scores = self.queries @ self.keys.permute(LAST_TWO_SWAPPED)
        if mask:
            shape = [tokens, keys.shape[2]]
            mask = mask.expand([batch, heads, *shape]).reshape([*self.heads, *shape])
            self.scores = self.scores + mask
        if is_causal:
            is_seen = graph.positions(keys.shape[2]) <= graph.positions(tokens, 1)
            self.scores = is_seen.where(self.scores, -math.inf)

    def grouped(self, x: Value) -> Value:
        return x.reshape([*self.heads, *x.shape[2:]])


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    graph: Graph,
    queries: Value,
    keys: Value,
    values: Value,
    dropout: float,
    is_causal: bool,
    attn_mask: Value | None,
    scale: float | None,
) -> Sequence[Value]:
    """Only a backward pass reads the second result, the log of each row's total."""
    need(not dropout, "it has dropout")
    need(not attn_mask or attn_mask.dtype != torch.bool, "its mask is bool")
    made = Attention(queries, keys, is_causal, attn_mask, scale)
    top, weights, total = exponentials(made.scores, -1)
    if 1 in graph.read or queries.dtype == torch.float64:  # ONNX's scale is a float32.
        y = ((weights @ values.unsqueeze(2)) / total).reshape([*queries.shape[:3], values.shape[3]])
    else:
        mask = attn_mask and attn_mask.expand([*queries.shape[:3], keys.shape[2]])
        y = queries.op(
            "Attention", keys, values, mask, is_causal=is_causal, scale=float(made.scale)
        )
    return y, (top + total.op("Log")).reshape(queries.shape[:3])


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    graph: Graph,
    grad: Value,
    queries: Value,
    keys: Value,
    values: Value,
    *rest: Any,
    **options: Any,
) -> Sequence[Value]:
    y, log_total, _, is_causal = rest
    made = Attention(queries, keys, is_causal, options["attn_mask"], options["scale"])
    grad = made.grouped(grad)
    weights = (made.scores - made.grouped(log_total).unsqueeze(-1)).op("Exp")
    d_weights = grad @ values.unsqueeze(2).permute(LAST_TWO_SWAPPED)
    d_scores = weights * (d_weights - (grad * made.grouped(y)).sum([-1]))
    over_queries = "bhgij,bhgid->bhjd"
    return (
        ((d_scores @ made.keys) * made.scale).reshape(queries.shape),
        d_scores.op("Einsum", made.queries, equation=over_queries),
        weights.op("Einsum", grad, equation=over_queries),
    )
