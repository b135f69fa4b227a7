"""What ATen's rules are written with: values whose arithmetic adds nodes to an ONNX graph."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import torch

from . import _onnx_writer as onnx
from ._compile import compile
from ._torch_sizes import ARITHMETIC, Size, parts_of, size_of

DOMAIN = "opweld"  # Of the nodes that are .ow operators.
END = 2**63 - 1  # Of any axis.

ELEMENT_TYPES = {
    torch.float32: 1,
    torch.uint8: 2,
    torch.int8: 3,
    torch.uint16: 4,
    torch.int16: 5,
    torch.int32: 6,
    torch.int64: 7,
    torch.bool: 9,
    torch.float16: 10,
    torch.float64: 11,
    torch.uint32: 12,
    torch.uint64: 13,
    torch.bfloat16: 16,
}


class Unsupported(Exception):
    """Why an operator is left to PyTorch."""


def need(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def wide(dtype: Any) -> Any:
    """Half floats are computed as `float32`, as PyTorch's own kernels do."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


@cache
def formula(text: str) -> Any:
    """The one operator in that .ow text."""
    return getattr(compile(text), text.split("op ", 1)[1].partition("<")[0])


class Graph:
    """An ONNX graph that is being written. `find_symbol` gives a free size that no tensor has."""

    def __init__(self, find_symbol: Callable[[Size], "Value"], seed: Callable[[], "Value"]) -> None:
        self.nodes: list[bytes] = []
        self.weights: list[bytes] = []
        self.inputs: list[bytes] = []
        self.operators: dict[str, Any] = {}
        self.label = "value"  # Names start with it, so that errors and profiles speak of FX nodes.
        self.result: Any = None  # The traced result of the operator that is being lowered.
        self.read: set[int] = set()  # Which of its results are read, if it has several.
        # By name, the values that are zero but for some slices along an axis.
        self.slices: dict[str, tuple[int, dict[Size, Value]]] = {}
        self.seed = seed  # Gives another one each time.
        self._find_symbol = find_symbol
        self._count = 0
        self._constants: dict[object, str] = {}
        self._sizes: dict[Size, Value] = {}
        self._extents: dict[Size, tuple[Value, int]] = {}

    def _new_value(self, dtype: Any) -> "Value":
        self._count += 1
        return Value(self, f"{self.label}.{self._count}", dtype)

    def input(self, dtype: Any, shape: Sequence[Size]) -> "Value":
        value = self._new_value(dtype)
        extents = [extent if isinstance(extent, int) else str(extent) for extent in shape]
        self.inputs.append(onnx.port(value.name, ELEMENT_TYPES[dtype], extents))
        self.note_shape(value, shape)
        return value

    def note_shape(self, value: "Value", shape: Sequence[Size]) -> None:
        for axis, extent in enumerate(shape):
            self._extents.setdefault(extent, (value, axis))

    def apply(
        self, op: Any, inputs: Sequence["Value | None"], dtypes: Sequence[Any], /, **attributes: Any
    ) -> list["Value"]:
        """Add a node: an ONNX operator by its name, or an .ow operator."""
        if not isinstance(op, str):
            names = (name for name, known in self.operators.items() if known is op)
            name = next(names, f"{DOMAIN}.Operator{len(self.operators)}")
            self.operators[name], op = op, name
        outputs = [self._new_value(dtype) for dtype in dtypes]
        read = (value.name if value else "" for value in inputs)
        self.nodes.append(onnx.node(op, read, (value.name for value in outputs), attributes))
        return outputs

    def constant(self, numbers: Any, dtype: Any) -> "Value":
        """A number, a size, or nested lists of numbers."""
        if isinstance(numbers, Value):
            return numbers.to(dtype)
        if getattr(numbers, "free_symbols", None):
            return self._size(numbers).reshape([]).to(dtype)
        array = np.asarray(size_of(numbers) if hasattr(numbers, "free_symbols") else numbers)
        with np.errstate(all="ignore"):
            data = array.astype(str(dtype).removeprefix("torch.")).tobytes()
        key = dtype, array.shape, data
        if key not in self._constants:
            name = self._constants[key] = self._new_value(dtype).name
            self.weights.append(onnx.tensor(name, ELEMENT_TYPES[dtype], array.shape, data))
        return Value(self, self._constants[key], dtype)

    def sizes(self, sizes: Sequence[Size]) -> "Value":
        """A list of them, as a tensor."""
        sizes = [size_of(size) for size in sizes]
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, torch.int64)
        return concatenate([self._size(size) for size in sizes], 0)

    def _size(self, size: Size) -> "Value":
        size = size_of(size)
        if isinstance(size, int):
            return self.sizes([size])
        if size not in self._sizes:
            self._sizes[size] = self._compute_size(size)
        return self._sizes[size]

    def _compute_size(self, size: Size) -> "Value":
        if size in self._extents:
            value, axis = self._extents[size]
            return value.op("Shape", dtype=torch.int64, start=axis, end=axis + 1)
        if size.is_Symbol:
            return self._find_symbol(size)
        operation, operands = parts_of(size)
        need(operation in ARITHMETIC, f"it has the size {size}")
        op, values = ARITHMETIC[operation][1], [self._size(operand) for operand in operands]
        if op == "Div" and not operands[0].is_nonnegative:  # ONNX rounds toward zero.
            values[0] -= values[0].op("Mod", values[1])
        return reduce(lambda left, right: left.op(op, right), values)

    def full(self, shape: Sequence[Size], number: Any, dtype: Any) -> "Value":
        return self.constant(number, dtype).expand(shape)

    def positions(self, extent: Size, axes_after: int = 0) -> "Value":
        """0, 1 and so on, along an axis that so many follow."""
        flat = self.constant(0, torch.int64).op("Range", extent, 1)
        return flat.unsqueeze(*range(1, axes_after + 1))

    def model(self, outputs: Sequence["Value"]) -> bytes:
        ports = [onnx.port(value.name, ELEMENT_TYPES[value.dtype]) for value in outputs]
        return onnx.model(self.nodes, self.weights, self.inputs, ports, [DOMAIN])


def _binary(op: str, for_bool: str = "", dtype: Any = None) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        return self.op(for_bool or op if self.dtype == torch.bool else op, other, dtype=dtype)

    return method


class Value:
    """A tensor in a graph. The arguments of a rule also have a shape, and their traced tensor."""

    shape: tuple[Size, ...]
    traced: Any

    def __init__(self, graph: Graph, name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def like(self, number: Any) -> "Value":
        return self.graph.constant(number, self.dtype)

    def op(self, op: Any, *others: Any, dtype: Any = None, **attributes: Any) -> "Value":
        """A node with one output. Among its other inputs, a number takes this value's type, and a
        list is one of sizes."""
        inputs = [self, *map(self._as_input, others)]
        return self.graph.apply(op, inputs, [dtype or self.dtype], **attributes)[0]

    def _as_input(self, other: Any) -> "Value | None":
        if other is None or isinstance(other, Value):
            return other
        return self.graph.sizes(other) if isinstance(other, Sequence) else self.like(other)

    def call(self, text: str, *others: Any, dtype: Any = None) -> "Value":
        """Likewise for the .ow operator in the text. Its numbers are sizes."""
        arguments = (
            other
            if isinstance(other, Value | Sequence)
            else self.graph.constant(other, torch.int64)
            for other in others
        )
        return self.op(formula(text), *arguments, dtype=dtype)

    def to(self, dtype: Any) -> "Value":
        if dtype == self.dtype:
            return self
        return self.op("Cast", dtype=dtype, to=ELEMENT_TYPES[dtype])

    def rounded(self, dtype: Any) -> "Value":
        """To that type's precision."""
        return self.to(dtype).to(wide(dtype))

    def reshape(self, shape: Sequence[Size]) -> "Value":
        return self.op("Reshape", shape, allowzero=1)

    def expand(self, shape: Sequence[Size]) -> "Value":
        return self.op("Expand", shape)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.op("Unsqueeze", axes) if axes else self

    def permute(self, order: Sequence[int]) -> "Value":
        return self if list(order) == sorted(order) else self.op("Transpose", perm=order)

    def slice(self, axis: int, start: Size, end: Size = END, step: int = 1) -> "Value":
        return self.op("Slice", [start], [end], [axis], [step])

    def reduce(self, op: str, axes: Sequence[int], keep: bool = True) -> "Value":
        return self.op(op, axes, keepdims=keep, noop_with_empty_axes=1)

    def sum(self, axes: Sequence[int], keep: bool = True) -> "Value":
        return self.reduce("ReduceSum", axes, keep)

    def mean(self, axes: Sequence[int], keep: bool = True) -> "Value":
        return self.reduce("ReduceMean", axes, keep)

    def equals(self, other: Any) -> "Value":
        return self.op("Equal", other, dtype=torch.bool)

    def where(self, yes: Any, no: Any) -> "Value":
        """One of the two must be a value."""
        dtype = (yes if isinstance(yes, Value) else no).dtype
        choices = (self.graph.constant(choice, dtype) for choice in (yes, no))
        return self.op("Where", *choices, dtype=dtype)

    def __neg__(self) -> "Value":
        return self.op("Neg")

    def __invert__(self) -> "Value":
        return self.op("Not" if self.dtype == torch.bool else "BitwiseNot")

    def __rsub__(self, other: Any) -> "Value":
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> "Value":
        return self.like(other) / self

    __add__ = __radd__ = _binary("Add", "Or")
    __mul__ = __rmul__ = _binary("Mul", "And")
    __sub__ = _binary("Sub")
    __truediv__ = _binary("Div")
    __and__ = _binary("BitwiseAnd", "And")
    __or__ = _binary("BitwiseOr", "Or")
    __xor__ = _binary("BitwiseXor", "Xor")
    __lt__ = _binary("Less", dtype=torch.bool)
    __le__ = _binary("LessOrEqual", dtype=torch.bool)
    __gt__ = _binary("Greater", dtype=torch.bool)
    __ge__ = _binary("GreaterOrEqual", dtype=torch.bool)
    __matmul__ = _binary("MatMul")


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    return parts[0].op("Concat", *parts[1:], axis=axis)


# ---- Rules ----

# By an overload's name, such as `max.dim`, or by the name that all overloads share. A rule takes
# the graph and the operator's arguments, with their defaults, and gives a value for each result.
Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def rule_for(target: Any) -> Rule | None:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    name = str(target).removeprefix("aten.")
    return RULES.get(name) or RULES.get(name.rpartition(".")[0])
