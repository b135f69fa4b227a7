"""Programs as immutable trees. Sizes, indices and subscripts have the type "size"."""

import functools
from dataclasses import dataclass

from oracle import FLOATS

NARROW = ("i8", "u8", "i16", "u16")  # inside a sum, their arithmetic is exact
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Name:
    """A size or an index."""

    name: str
    type = "size"


@dataclass(frozen=True)
class Literal:
    value: int | float | bool
    type: str = "size"


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    shape: tuple
    limit: object = None  # of an input that holds subscripts: the extent that they are meant for


@dataclass(frozen=True)
class Load:
    tensor: Tensor
    subscripts: tuple

    @property
    def type(self):
        return self.tensor.type


@dataclass(frozen=True)
class Cast:
    type: str
    operand: object


@dataclass(frozen=True)
class Apply:
    op: str
    operands: tuple

    @property
    def type(self):
        return "bool" if self.op in COMPARISONS else self.operands[self.op == "where"].type


@dataclass(frozen=True)
class Range:
    name: str
    start: object
    end: object
    step: int = 1  # only in a loop

    @property
    def index(self):
        return Name(self.name)

    @property
    def is_fixed(self):
        """Whether it depends on no index and no data."""
        ends = (self.start, self.end)
        return all(name.name.isupper() for name in find(Name, ends)) and not any(find(Load, ends))


@dataclass(frozen=True)
class Reduce:
    op: str
    ranges: tuple
    body: object

    @property
    def type(self):
        if self.op in ("sum", "prod") and self.body.type not in FLOATS:
            is_signed = self.body.type in NARROW and subtracts(self.body)
            return "u64" if self.body.type[0] == "u" and not is_signed else "i64"
        return "i64" if self.op.startswith("arg") else self.body.type


@dataclass(frozen=True)
class Sorted:
    """An element of a tensor that is sorted along an axis, or the position that it came from."""

    load: Load
    axis: int
    descends: bool
    is_position: bool

    @property
    def type(self):
        return "i64" if self.is_position else self.load.type


@dataclass(frozen=True)
class ScalarCall:
    """A call inside a formula. Each of the `arguments` is a formula that defines a parameter."""

    name: str
    arguments: tuple
    statements: tuple
    result: Tensor

    @property
    def type(self):
        return self.result.type


@dataclass(frozen=True)
class Formula:
    target: Load
    ranges: tuple
    value: object
    defines: bool = False


@dataclass(frozen=True)
class View:
    tensor: Tensor
    kind: str
    source: Tensor
    axes: tuple = ()  # of a transpose


@dataclass(frozen=True)
class Loop:
    ranges: tuple
    body: tuple


@dataclass(frozen=True)
class While:
    condition: object
    body: tuple


@dataclass(frozen=True)
class Exit:
    word: str  # break or continue


@dataclass(frozen=True)
class Table:
    tensor: Tensor
    entries: tuple  # numbers, or tuples like this one
    is_typed: bool = False  # else it is read only where its place has its type


@dataclass(frozen=True)
class If:
    condition: object
    body: tuple
    otherwise: tuple = ()


@dataclass(frozen=True)
class Call:
    """Means its body. Without a `spelling`, the body is written as an operator of its own."""

    name: str
    results: tuple
    body: tuple
    spelling: str = ""
    definition: str = ""  # of the operator that is spelt, unless it is a standard one


@dataclass(frozen=True)
class Tile:
    tensor: Tensor
    dimension: int
    rule: str


@dataclass(frozen=True)
class Program:
    """Its inputs are the tensors that it uses and does not make."""

    results: tuple
    body: tuple


ZERO = Literal(0)


def subtracts(node):
    """Whether exact arithmetic may make an unsigned value negative."""
    if isinstance(node, Reduce):
        return node.op in ("max", "min") and subtracts(node.body)
    if not isinstance(node, Apply) or node.op == "abs":
        return False
    if node.op == "*" and node.operands[0] == node.operands[1]:
        return False
    return node.op in ("-", "negate") or any(map(subtracts, node.operands[node.op == "where" :]))


def apply(op, *operands):
    """Python's whole numbers stand for sizes."""
    return Apply(op, tuple(Literal(item) if isinstance(item, int) else item for item in operands))


def cast(type_name, value):
    return value if value.type == type_name else Cast(type_name, value)


def element(tensor, ranges):
    return Load(tensor, tuple(item.index for item in ranges))


def parts(node):
    """The fields of a node, by name."""
    return getattr(node, "__dict__", {})


def find(kind, node):
    """Every node of a class within a node or a tuple, parents first."""
    if isinstance(node, kind):
        yield node
    for child in node if isinstance(node, tuple) else parts(node).values():
        yield from find(kind, child)


@functools.lru_cache(maxsize=256)
def written(body):
    return {formula.target.tensor for formula in find(Formula, body)}


@functools.lru_cache(maxsize=256)
def defined(body):
    return {
        *(formula.target.tensor for formula in find(Formula, body) if formula.defines),
        *(node.tensor for node in find(View | Table, body)),
        *(result for call in find(Call, body) for result in call.results),
    }


@functools.lru_cache(maxsize=256)
def inputs_of(program):
    """Of a program or a call, in order of first use."""
    made = {*program.results, *defined(program.body)}
    return [tensor for tensor in dict.fromkeys(find(Tensor, program.body)) if tensor not in made]


def size_parameters(program):
    """The sizes that no input's shape gives, as N, N + 1, N - 2 and N * 2 do."""
    given = {extent for tensor in inputs_of(program) for extent in tensor.shape}
    given |= {
        extent.operands[0]
        for extent in given
        if isinstance(extent, Apply) and extent.op in ("+", "-", "*")
        if isinstance(extent.operands[1], Literal)
    }
    return sorted({size.name for size in set(find(Name, program)) - given if size.name.isupper()})
