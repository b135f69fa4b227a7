"""Rules for ATen's views, copies, fills, gathers and scatters."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from ._aten_elementwise import add_elements
from ._torch_sizes import Size, inverse, shape_of, size_of
from ._torch_values import END, RULES, Graph, Value, concatenate, need, rule, wide

# ONNX counts a negative index from the end. For these operators, PyTorch refuses it.
GATHER = """op take<T, I: int>(x: T[A..., N @ axis, B...], index: I[C...], axis: int)
        -> (y: T[A..., C..., B...]) {
    y = gather(x, index, axis)
}"""
GATHER_ALONG = """op take_along<T, I: int>(x: T[A..., N @ axis, B...],
        index: I[A..., M @ axis, B...], axis: int) -> (y: T[A..., M @ axis, B...]) {
    y[a..., m, b...] = x[a..., index[a..., m, b...], b...]
}"""
SCATTER_ALONG = """op put_along<T, I: int>(x: T[C..., N @ axis, D...],
        index: I[A..., M @ axis, B...], updates: T[A..., M @ axis, B...], axis: int, adds: size)
        -> (y: T[C..., N @ axis, D...]) {
    y[c..., n, d...] = x[c..., n, d...]
    for a... in A..., m in 0..M, b... in B... {
        if adds == 1 {
            y[a..., index[a..., m, b...], b...] += updates[a..., m, b...]
        } else {
            y[a..., index[a..., m, b...], b...] = updates[a..., m, b...]
        }
    }
}"""
ADD_ROWS = """op add_rows<T, I: int>(rows: T[A..., D], index: I[A...], extent: size)
        -> (y: T[extent, D]) {
    for a... in A..., d in 0..D { y[index[a...], d] += rows[a..., d] }
}"""


def axis_of(x: Value, axis: int) -> int:
    need(x.rank, "its tensor has no axes")
    return axis % x.rank


# ---- Views and copies ----


@rule("alias", "detach", "clone", "lift_fresh_copy", "lift_fresh")
def identity(graph: Graph, x: Value, **options: Any) -> Value:
    return x


@rule("view.default", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze")
def reshape(graph: Graph, x: Value, *_: Any) -> Value:
    return x.reshape(shape_of(graph.result))


@rule("expand")
def expand(graph: Graph, x: Value, *_: Any, **options: Any) -> Value:
    return x.expand(shape_of(graph.result))


@rule("prims.broadcast_in_dim")
def broadcast(graph: Graph, x: Value, shape: Sequence[Size], axes: Sequence[int]) -> Value:
    return x.unsqueeze(*(d for d in range(len(shape)) if d not in axes)).expand(shape)


@rule("copy")
def copy(graph: Graph, target: Value, source: Value, non_blocking: bool) -> Value:
    return source.rounded(graph.result.dtype).expand(target.shape)


@rule("permute")
def permute(graph: Graph, x: Value, order: Sequence[int]) -> Value:
    return x.permute([axis % x.rank for axis in order])


@rule("transpose", "t")
def transpose(graph: Graph, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return x.permute(order)


@rule("as_strided")
def as_strided(
    graph: Graph, x: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Size
) -> Value:
    """As pools use it, to change strides that mean nothing."""
    axes = zip(shape, strides, x.traced.stride(), strict=False)
    moves = any(extent != 1 and new != size_of(old) for extent, new, old in axes)
    is_shifted = offset not in (None, size_of(x.traced.storage_offset()))
    need(tuple(shape) == x.shape and not moves and not is_shifted, "it depends on a layout")
    return x


@rule("slice")
def slice_(graph: Graph, x: Value, axis: int, start: Size, end: Size, step: Size) -> Value:
    need(isinstance(step, int), "its step is free")
    if shape_of(graph.result) == x.shape:
        return x
    return x.slice(axis, 0 if start is None else start, END if end is None else end, step)


def position_in(x: Value, axis: int, index: Size) -> Size:
    need(isinstance(index, int) or index.is_nonnegative, "its index may have either sign")
    return index + x.shape[axis] if index < 0 else index


@rule("select")
def select(graph: Graph, x: Value, axis: int, index: Size) -> Value:
    start = position_in(x, axis, index)
    return x.slice(axis, start, start + 1).op("Squeeze", [axis])


@rule("split.Tensor", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def split(graph: Graph, x: Value, _: Any, axis: int) -> list[Value]:
    extents = [shape_of(part)[axis] for part in graph.result]
    return graph.apply("Split", [x, graph.sizes(extents)], [x.dtype] * len(extents), axis=axis)


@rule("unbind")
def unbind(graph: Graph, x: Value, axis: int) -> list[Value]:
    return [select(graph, x, axis, index) for index in range(len(graph.result))]


@rule("unfold")
def unfold(graph: Graph, x: Value, axis: int, extent: int, step: int) -> Value:
    axis = axis_of(x, axis)
    positions = graph.positions(shape_of(graph.result)[axis], 1) * step + graph.positions(extent)
    order = [*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1]
    return x.op("Gather", positions, axis=axis).permute(order)


@rule("flip")
def flip(graph: Graph, x: Value, axes: Sequence[int]) -> Value:
    return reduce(lambda y, axis: y.slice(axis, -1, -END, -1), axes if x.rank else (), x)


@rule("repeat")
def repeat(graph: Graph, x: Value, counts: Sequence[Size]) -> Value:
    return x.unsqueeze(*range(len(counts) - x.rank)).op("Tile", counts) if counts else x


@rule("cat")
def cat(graph: Graph, parts: Sequence[Value], axis: int) -> Value:
    filled = [part.to(wide(graph.result.dtype)) for part in parts if 0 not in part.shape]
    return concatenate(filled, axis) if filled else zeros(graph)


@rule("constant_pad_nd", "reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def pad(
    graph: Graph, x: Value, pads: Sequence[Size], fill: Any = None, edge: bool = False
) -> Value:
    axes = [-1 - d for d in range(len(pads) // 2)]
    mode = "edge" if edge else "reflect" if fill is None else "constant"
    need(mode == "constant" or min(pads) >= 0, "it crops")
    return x.op("Pad", [*pads[::2], *pads[1::2]], fill, axes, mode=mode) if axes else x


@rule("replication_pad1d", "replication_pad2d", "replication_pad3d")
def pad_with_edge(graph: Graph, x: Value, pads: Sequence[Size]) -> Any:
    return pad(graph, x, pads, edge=True)


@rule("slice_scatter")
def slice_scatter(
    graph: Graph, x: Value, part: Value, axis: int, start: Size, end: Size, step: Size
) -> Value:
    need(isinstance(step, int), "its step is free")
    if part.shape == x.shape or 0 in part.shape:
        return x if 0 in part.shape else part
    axis, count = axis % x.rank, part.shape[axis]
    first = position_in(x, axis, 0 if start is None else start)
    first = max(first, 0) if isinstance(first, int) else first
    part = part.to(x.dtype)
    if step == 1:
        return concatenate([x.slice(axis, 0, first), part, x.slice(axis, first + count)], axis)
    positions = graph.positions(count, x.rank - 1 - axis) * step + first
    return x.op("ScatterElements", positions.expand(shape_with(x, axis, count)), part, axis=axis)


def shape_with(x: Value, axis: int, extent: Size) -> tuple[Size, ...]:
    return (*x.shape[:axis], extent, *x.shape[axis + 1 :])


@rule("select_scatter")
def select_scatter(graph: Graph, x: Value, part: Value, axis: int, index: Size) -> Value:
    axis %= x.rank
    is_chosen = graph.positions(x.shape[axis], x.rank - 1 - axis).equals(
        position_in(x, axis, index)
    )
    return is_chosen.where(part.to(x.dtype).unsqueeze(axis), x)


@rule("select_backward")
def select_backward(
    graph: Graph, grad: Value, shape: Sequence[Size], axis: int, index: Size
) -> Any:
    axis, zero = axis % len(shape), graph.full(shape, 0, grad.dtype)
    zero.shape = tuple(shape)
    y = select_scatter(graph, zero, grad, axis, index)
    graph.slices[y.name] = axis, {position_in(zero, axis, index): grad}
    return y


@rule("add")
def add(graph: Graph, *operands: Any, **options: Any) -> Any:
    """The gradients of all slices along an axis, as of queries, keys and values, are stacked."""
    y = add_elements(graph, *operands, **options)
    found = [graph.slices.get(getattr(x, "name", "")) for x in operands]
    if options != {"alpha": 1} or not found[0] or not found[1]:
        return y
    (axis, first), (other_axis, second) = found[0], found[1]
    shape = operands[0].shape
    if axis != other_axis or shape != operands[1].shape or first.keys() & second.keys():
        return y
    slices = first | second
    if len(slices) == shape[axis] and all(isinstance(index, int) for index in slices):
        return concatenate([slices[i].to(y.dtype).unsqueeze(axis) for i in sorted(slices)], axis)
    graph.slices[y.name] = axis, slices
    return y


@rule("tril")
def triangle(graph: Graph, x: Value, diagonal: Size, upper: bool = False) -> Value:
    return x.op("Trilu", graph.constant(diagonal, torch.int64), upper=upper)


RULES["triu"] = lambda graph, x, diagonal: triangle(graph, x, diagonal, upper=True)


# ---- Fills ----


@rule("full", "full_like", "fill")
def full(graph: Graph, _: Any, fill: Any, **options: Any) -> Value:
    dtype = graph.result.dtype
    return graph.constant(fill, wide(dtype)).rounded(dtype).expand(shape_of(graph.result))


@rule("zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty", "empty_strided")
@rule("new_empty_strided", "empty_permuted")
def zeros(graph: Graph, *_: Any, **options: Any) -> Any:
    return full(graph, None, 0)


@rule("ones", "ones_like", "new_ones")
def ones(graph: Graph, *_: Any, **options: Any) -> Any:
    return full(graph, None, 1)


@rule("scalar_tensor", "new_full")
def filled_with_last(graph: Graph, *arguments: Any, **options: Any) -> Any:
    return full(graph, None, arguments[-1])


@rule("arange")
def arange(graph: Graph, start: Any, end: Any = None, step: Any = 1, **options: Any) -> Value:
    dtype = torch.float64 if graph.result.is_floating_point() else torch.int64
    values = graph.positions(*shape_of(graph.result)).to(dtype)
    values = values if step == 1 else values * values.like(step)
    values = values if end is None or start == 0 else values + values.like(start)
    return values.rounded(graph.result.dtype)


@rule("prims.iota")
def iota(graph: Graph, length: Size, start: Size, step: Size, **options: Any) -> Any:
    return arange(graph, start, length, step)


# ---- Gathers and scatters ----


@rule("embedding")
def embedding(graph: Graph, table: Value, index: Value, *_: Any) -> Value:
    return table.call(GATHER, index, 0)


@rule("embedding_dense_backward")
def embedding_backward(
    graph: Graph, grad: Value, index: Value, rows: Size, padding: int, by_frequency: bool
) -> Value:
    need(not by_frequency, "it scales by frequency")
    if padding != -1:
        grad = index.equals(padding).unsqueeze(-1).where(0, grad)
    return grad.call(ADD_ROWS, index, rows)


@rule("index_select")
def index_select(graph: Graph, x: Value, axis: int, index: Value) -> Value:
    return x.call(GATHER, index if index.rank else index.unsqueeze(0), axis_of(x, axis))


def part_under(x: Value, index: Value, but: int | None = None) -> Value:
    """An index may be shorter than its tensors."""
    need(x.rank == index.rank, "its index has another rank")
    axes = [d for d in range(x.rank) if d != but and x.shape[d] != index.shape[d]]
    return reduce(lambda y, d: y.slice(d, 0, index.shape[d]), axes, x)


@rule("gather")
def gather(graph: Graph, x: Value, axis: int, index: Value, **options: Any) -> Value:
    axis = axis_of(x, axis)
    return part_under(x, index, axis).call(GATHER_ALONG, index, axis)


@rule("scatter.src", "scatter.value")
def scatter(
    graph: Graph, x: Value, axis: int, index: Value, updates: Any, adds: bool = False
) -> Value:
    axis = axis_of(x, axis)
    need(x.rank == index.rank, "its index has another rank")
    need(x.dtype != torch.bool or not adds, "it adds to bool")
    if isinstance(updates, Value):
        updates = part_under(updates, index)
    else:
        updates = graph.full(index.shape, updates, x.dtype)
    return x.call(SCATTER_ALONG, index, updates, axis, adds)


@rule("scatter_add")
def scatter_add(graph: Graph, *arguments: Any) -> Any:
    return scatter(graph, *arguments, adds=True)


class Indexing:
    """NumPy's advanced indexing, as ONNX has it: with the indexed axes first."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        self.axes = [axis for axis, index in enumerate(indices) if index]
        self.indices = [index for index in indices if index]
        is_mask = (index.dtype in (torch.bool, torch.uint8) for index in self.indices)
        need(not any(is_mask), "its index is a mask")
        rest = [axis for axis in range(x.rank) if axis not in self.axes]
        self.order = self.axes + rest
        rank = max(index.rank for index in self.indices)
        self.shape = [1] * rank
        for index in self.indices:
            for d in range(-index.rank, 0):
                self.shape[d] = index.shape[d] if self.shape[d] == 1 else self.shape[d]
        # Neighbouring indices leave their result in their place.
        before = self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0
        moved = list(range(rank + len(rest)))
        self.result_order = moved[rank : rank + before] + moved[:rank] + moved[rank + before :]
        self.selected = [*self.shape, *(x.shape[axis] for axis in rest)]

    def tuples(self) -> Value:
        columns = (index.to(torch.int64).expand(self.shape) for index in self.indices)
        return concatenate([column.unsqueeze(-1) for column in columns], -1)


@rule("index", "_unsafe_index")
def index(graph: Graph, x: Value, indices: Sequence[Value | None]) -> Value:
    how = Indexing(x, indices)
    if len(how.axes) == 1:
        return x.op("Gather", how.indices[0], axis=how.axes[0])
    return x.permute(how.order).op("GatherND", how.tuples()).permute(how.result_order)


@rule("index_put", "_unsafe_index_put")
def index_put(
    graph: Graph, x: Value, indices: Sequence[Value | None], updates: Value, adds: bool
) -> Value:
    mask = indices[0]
    if len(indices) == 1 and mask and mask.dtype == torch.bool and not updates.rank:
        mask = mask.unsqueeze(*range(mask.rank, x.rank))
        return mask.where(x + x.like(updates) if adds else x.like(updates), x)
    how = Indexing(x, indices)
    updates = updates.to(x.dtype).expand([how.selected[d] for d in how.result_order])
    updates = updates.permute(inverse(how.result_order))
    y = x.permute(how.order).op(
        "ScatterND", how.tuples(), updates, reduction="add" if adds else "none"
    )
    return y.permute(inverse(how.order))
