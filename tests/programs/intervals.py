"""Elementwise arithmetic on the sets of values that the language allows.

Each element is a closed interval. Casts, integers, comparisons and `+ - * / sqrt` take points to
points, and a point demands those very bits. Only float sums, products and maths functions make
wider ones. Rounding is monotonic, so an operation's results on the ends enclose all that it may
give, across discontinuities too. A float interval with an infinite end allows anything, even NaN.
"""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

from oracle import DTYPES, FLOATS, FORMATS, limits

ULPS = 4  # of a maths function
EXTENDED = np.longdouble  # holds every 64-bit integer
# Halves are computed in f32.
HELD_AS = {**DTYPES, "size": DTYPES["i64"], "f16": DTYPES["f32"], "bf16": DTYPES["f32"]}


def is_float(array):
    return array.dtype.kind == "f"


def same(a, b):
    if not is_float(a):
        return a == b
    return ((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))


@dataclass(frozen=True)
class Interval:
    low: np.ndarray
    high: np.ndarray  # the same object if all are points, which saves half the work

    def map(self, function):
        low = np.asarray(function(self.low))
        return Interval(low, low if self.high is self.low else np.asarray(function(self.high)))

    @property
    def is_point(self):
        return np.True_ if self.high is self.low else same(self.low, self.high)

    @property
    def is_anything(self):
        return ~self.is_point & ~(np.isfinite(self.low) & np.isfinite(self.high))

    @property
    def holds_zero(self):
        return (self.low <= 0) & (self.high >= 0)

    def allows(self, values):
        inside = ((self.low <= values) & (values <= self.high)) | self.is_anything
        return np.where(self.is_point, same(values, self.low), inside)


def point(values):
    values = np.asarray(values)
    return Interval(values, values)


def extremes(dtype):
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min), dtype.type(np.iinfo(dtype).max)
    return (dtype.type(-np.inf), dtype.type(np.inf)) if dtype.kind == "f" else (np.False_, np.True_)


def between(low, high, unknown=False):
    unknown = unknown | Interval(np.asarray(low), np.asarray(high)).is_anything
    lowest, highest = extremes(low.dtype)
    return Interval(np.where(unknown, lowest, low), np.where(unknown, highest, high))


def choose(mask, a, b):
    low = np.where(mask, a.low, b.low)
    is_exact = a.low is a.high and b.low is b.high
    return Interval(low, low if is_exact else np.where(mask, a.high, b.high))


def minimum(a, b):
    """NaN wins, and -0 is below +0."""
    return np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.minimum(a, b)))


def maximum(a, b):
    return np.where((a == b) & np.signbit(a), b, np.where(a == b, a, np.maximum(a, b)))


def enclose(function, operands, unknown=False):
    """For a function that is monotonic in each operand, except where `unknown`."""
    exact = point(function(*(operand.low for operand in operands)))
    if all(operand.low is operand.high for operand in operands):
        return exact
    ends = itertools.product(*((operand.low, operand.high) for operand in operands))
    corners = [np.asarray(function(*corner)) for corner in ends]
    is_exact = np.True_
    for operand in operands:
        is_exact = is_exact & operand.is_point
        unknown = unknown | operand.is_anything
    low, high = functools.reduce(minimum, corners), functools.reduce(maximum, corners)
    return choose(is_exact, exact, between(low, high, unknown | np.isnan(low)))


def select(condition, a, b):
    chosen = choose(condition.low, a, b)
    if condition.is_point.all():
        return chosen
    low, high = minimum(a.low, b.low), maximum(a.high, b.high)
    return choose(condition.is_point, chosen, between(low, high, np.isnan(low)))


def round_to(values, name):
    precision, overflow = FORMATS[name]
    wide = values.astype(np.float64 if is_float(values) else EXTENDED)
    quantum = np.maximum(np.frexp(wide)[1], 3 - overflow) - precision
    rounded = np.ldexp(np.rint(np.ldexp(wide, -quantum)), quantum)
    is_finite = ~(abs(rounded) >= np.ldexp(EXTENDED(1), overflow))
    return np.where(is_finite, rounded, np.copysign(np.inf, rounded)).astype(HELD_AS[name])


def convert(values, name):
    if name in FLOATS and not (is_float(values) and name in ("f32", "f64")):
        return round_to(values, name)
    if is_float(values) and name not in (*FLOATS, "bool"):
        wide = np.where(np.isnan(values), 0, values).astype(EXTENDED)
        values = np.clip(wide, *np.array(limits(name), DTYPES[name]))
    return values.astype(HELD_AS[name])


def cast(value, name):
    wraps = value.low.dtype.kind in "iu" and name not in (*FLOATS, "bool")
    unknown = value.holds_zero if name == "bool" else wraps
    return enclose(lambda values: convert(np.asarray(values), name), [value], unknown)


def divide(a, b):
    return a / b if is_float(a) else np.floor_divide(a, b)  # NumPy's wraps, and gives 0 for b = 0


def one_by_one(function):
    return lambda values: np.asarray(np.frompyfunc(function, 1, 1)(values.astype(float)), float)


def shift_left(a, n):
    is_short = (n >= 0) & (n < 8 * a.dtype.itemsize)
    return np.where(is_short, a << np.where(is_short, n, 0).astype(a.dtype), 0).astype(a.dtype)


def shift_right(a, n):
    is_short = (n >= 0) & (n < 8 * a.dtype.itemsize)
    sign = np.where(a < 0, ~np.zeros_like(a), 0).astype(a.dtype)
    return np.where(is_short, a >> np.where(is_short, n, 0).astype(a.dtype), sign)


def popcount(a):
    return np.bitwise_count(np.asarray(a).view(f"u{a.dtype.itemsize}")).astype(a.dtype)


ORDERED = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "min": minimum,
    "max": maximum,
    "clamp": lambda a, low, high: minimum(maximum(a, low), high),
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
}
WRAPPING = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "negate": np.negative,
    "abs": np.abs,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "~": np.invert,
    "<<": shift_left,
    ">>": shift_right,
    "popcount": popcount,
}
MATHS = {
    **{name: getattr(np, name) for name in "exp exp2 expm1 log log2 log1p tanh sin cos".split()},
    "erf": one_by_one(math.erf),
    "erfc": one_by_one(math.erfc),
    "sigmoid": lambda values: 1 / (1 + np.exp(-values)),
    "pow": np.power,
    "**": np.power,
    "atan2": np.arctan2,
}


def widen(low, high, margin, dtype, unknown=False):
    """Ends in a wider type, moved apart by a margin. Infinities and NaN stay."""
    margin = np.where(np.isfinite(margin), margin, 0)
    return between((low - margin).astype(dtype), (high + margin).astype(dtype), unknown)


def maths(op, operands):
    facts = np.finfo(operands[0].low.dtype)
    wider = np.float64 if facts.bits == 32 else EXTENDED
    wide = [operand.map(lambda values: values.astype(wider)) for operand in operands]
    is_erratic = op in ("pow", "**") and wide[0].low <= 0
    true = enclose(MATHS[op], wide, wide[0].holds_zero if op == "atan2" else is_erratic)
    ulps = 2 * ULPS if facts.bits == 64 else ULPS  # Python's erf errs too
    margin = ulps * (
        np.maximum(abs(true.low), abs(true.high)) * facts.eps + facts.smallest_subnormal
    )
    if op in ("sin", "cos"):  # not monotonic, but no steeper than 1
        margin = margin + (wide[0].high - wide[0].low)
    return widen(true.low, true.high, margin, facts.dtype, true.is_anything)


def operate(op, operands):
    first, last = operands[0], operands[-1]
    if op in MATHS:
        return maths(op, operands)
    if op in ("==", "!="):
        overlap = (first.low <= last.high) & (last.low <= first.high)
        return enclose(np.equal if op == "==" else np.not_equal, operands, overlap)
    if op in ORDERED:
        return enclose(ORDERED[op], operands)
    if op == "abs" and is_float(first.low):
        ends = enclose(np.abs, operands)
        is_split = first.holds_zero & ~ends.is_anything
        return choose(is_split, Interval(np.zeros_like(ends.low), ends.high), ends)
    is_erratic = not is_float(first.low) or op == "//" or (op == "/" and last.holds_zero)
    return enclose(WRAPPING[op], operands, is_erratic)
