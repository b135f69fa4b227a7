"""The sizes and layouts of traced tensors, read so that PyTorch records no guard.

A size is an `int`, or a SymPy formula in the graph's free sizes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._sympy import functions

Size = Any
Order = tuple[int, ...]  # A tensor's axes, from the outermost in memory to the innermost.

# What a formula may be made of: in Python, and in ONNX.
ARITHMETIC: dict[type, tuple[Callable[..., Any], str]] = {
    sympy.Add: (operator.add, "Add"),
    sympy.Mul: (operator.mul, "Mul"),
    functions.FloorDiv: (operator.floordiv, "Div"),
    functions.CleanDiv: (operator.floordiv, "Div"),
    functions.Mod: (operator.mod, "Mod"),
    functions.PythonMod: (operator.mod, "Mod"),
    functions.Max: (max, "Max"),
    functions.Min: (min, "Min"),
    sympy.Max: (max, "Max"),
    sympy.Min: (min, "Min"),
}


def size_of(number: Any) -> Size:
    """From an `int`, a `SymInt` or a formula."""
    formula = number.node.expr if isinstance(number, torch.SymInt) else number
    return formula if getattr(formula, "free_symbols", None) else int(formula)


def shape_of(tensor: Any) -> tuple[Size, ...]:
    return tuple(map(size_of, tensor.shape))


def parts_of(formula: Size) -> tuple[type, Sequence[Size]]:
    """Its outermost operation, and the operands. A power is a product."""
    if formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
        return sympy.Mul, [formula.base] * int(formula.exp)
    return formula.func, formula.args


def factors_of(size: Size) -> list[Size]:
    """With the free ones first."""
    if isinstance(size, int) or parts_of(size)[0] is not sympy.Mul:
        return [size]
    factors = [factor for part in parts_of(size)[1] for factor in factors_of(size_of(part))]
    return sorted(factors, key=lambda factor: isinstance(factor, int))


def is_plain(size: Size) -> bool:
    """Whether the formula is arithmetic on sizes that are known before the graph runs."""
    if isinstance(size, int) or size.is_Integer:
        return True
    if size.is_Symbol:
        return bool(size.is_integer) and not free_unbacked_symbols(size)
    operation, operands = parts_of(size)
    return operation in ARITHMETIC and all(map(is_plain, operands))


def example_of(number: Any) -> int:
    """Its value in the call that was traced."""
    hint = number if isinstance(number, int) else number.node.hint
    return 2 if hint is None else int(hint)


def memory_order(tensor: Any) -> Order:
    """An axis whose stride means nothing keeps its place."""
    strides = [example_of(stride) for stride in tensor.stride()]
    moving = [d for d, extent in enumerate(tensor.shape) if example_of(extent) > 1 and strides[d]]
    by_stride = iter(sorted(moving, key=lambda d: -strides[d]))
    return tuple(next(by_stride) if d in moving else d for d in range(tensor.ndim))


def is_dense(tensor: Any) -> bool:
    """Whether its elements lie at the start of its memory, with no gap and no overlap."""
    count = 1
    for d in reversed(memory_order(tensor)):
        extent = example_of(tensor.shape[d])
        if extent > 1 and example_of(tensor.stride(d)) != count:
            return 0 in map(example_of, tensor.shape)
        count *= extent
    return not example_of(tensor.storage_offset())


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))
