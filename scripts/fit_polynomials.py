"""Derives the polynomials of the maths functions, and prints their table of primitives.

    python scripts/fit_polynomials.py > src/backend/cpu/primitives/maths_series.txt

The fit is Lawson's: least squares, with each point's weight multiplied by its error until the
largest error is as small as it can be. Coefficients are rounded one by one, and the rest refitted.
"""

import math
from collections.abc import Callable
from decimal import Decimal, getcontext, localcontext
from typing import NamedTuple

import numpy as np

getcontext().prec = 90
POINTS = 160
LN2 = Decimal(2).ln()


def sum_terms(first, ratio):
    """Sums a series whose term k is ratio(k) times the one before."""
    total, term, k = 0, first, 0
    while total + term != total:
        total, k = total + term, k + 1
        term *= ratio(k)
    return total


with localcontext(prec=450):
    PI = sum_terms(Decimal(2), lambda k: Decimal(k) / (2 * k + 1))


def erfc(x):
    with localcontext(prec=420):
        series = sum_terms(x, lambda k: 2 * x * x / (2 * k + 1))
        return 1 - 2 / PI.sqrt() * (-x * x).exp() * series


def tanh(x):
    return 1 - 2 / ((2 * x).exp() + 1)


# Each target gives, at a point, the value wanted and how much an error in it changes the result.


def exp_target(x):
    return x.exp(), (-x).exp()


def exp2_target(x):
    return exp_target(x * LN2)


def expm1_target(x):
    """exp(x) - 1 = x + x^2 P(x)"""
    return (x.exp() - 1 - x) / (x * x), x * x / (x.exp() - 1)


def log_target(square):
    """log((2 + s) / (2 - s)) = s P(s^2)"""
    s = square.sqrt()
    return ((2 + s) / (2 - s)).ln() / s, 1


def log2_target(square):
    return log_target(square)[0] / LN2, LN2


def pow_target(square):
    """log((2 + s) / (2 - s)) = s + s^3 / 12 + s^5 P(s^2)"""
    return (log_target(square)[0] - 1 - square / 12) / square**2, square**2


def sin_target(square):
    """sin(x) = x + x^3 P(x^2)"""
    ratio = sum_terms(Decimal(1), lambda k: -square / (2 * k * (2 * k + 1)))
    return (ratio - 1) / square, square / ratio


def atan_target(square):
    """atan(x) = x + x^3 P(x^2)"""
    ratio = sum_terms(Decimal(1), lambda k: -square * (2 * k - 1) / (2 * k + 1))
    return (ratio - 1) / square, square / ratio


def saturating(function):
    """function(x) = t / (1 + t^2 / 4), where t = x R(x^2)"""

    def target(square):
        x = square.sqrt()
        y = function(x)
        slope = (1 - y * y).sqrt()
        ratio = 2 * y / (1 + slope) / x
        effect = max(slope, Decimal("4e-4"))  # where it is flat, the error's square counts
        return ratio, effect * (1 + 4 * (1 - y) ** 2) / ratio  # near 0, rounding leaves less room

    return target


def erf_target(square):
    """erf(x) = x + x P(x^2)"""
    x = square.sqrt()
    ratio = (1 - erfc(x)) / x
    return ratio - 1, 1 / ratio


def erfc_target(x):
    """erfc(x) = exp(-x^2) / (1 + 2 x - x R(x))"""
    divisor = (-x * x).exp() / erfc(x)
    return (1 + 2 * x - divisor) / x, x / divisor


class Series(NamedTuple):
    """A polynomial P(x) or, with a divisor, the ratio R(x) = (1 + P(x)) / (1 + x Q(x))."""

    name: str
    target: Callable
    low: float
    high: float
    degree: int
    divisor_degree: int = 0
    starts_at_one: bool = False


SERIES = [
    Series("exp_series_f32", exp_target, -0.3467, 0.3467, 5, starts_at_one=True),
    Series("exp_series_f64", exp_target, -0.3466, 0.3466, 11, starts_at_one=True),
    Series("exp2_series_f32", exp2_target, -0.5, 0.5, 5, starts_at_one=True),
    Series("exp2_series_f64", exp2_target, -0.5, 0.5, 11, starts_at_one=True),
    Series("expm1_series_f32", expm1_target, -0.3467, 0.3467, 4),
    Series("expm1_series_f64", expm1_target, -0.3466, 0.3466, 9),
    Series("log_series_f32", log_target, 0, 0.1178, 3, starts_at_one=True),
    Series("log_series_f64", log_target, 0, 0.1178, 7, starts_at_one=True),
    Series("log2_series_f32", log2_target, 0, 0.1178, 3),
    Series("log2_series_f64", log2_target, 0, 0.1178, 7),
    Series("pow_series_f64", pow_target, 0, 0.1178, 6),
    Series("short_log2_series_f64", log2_target, 0, 0.1178, 4),
    Series("short_exp2_series_f64", exp2_target, -0.5, 0.5, 7, starts_at_one=True),
    Series("sin_series_f32", sin_target, 0, 2.5, 3),
    Series("sin_series_f64", sin_target, 0, 2.47, 7),
    Series("atan_series_f32", atan_target, 0, 0.25, 4),
    Series("atan_series_f64", atan_target, 0, 0.25, 11),
    Series("tanh_series_f32", saturating(tanh), 0, 9.1**2, 2, 3),
    Series("erf_series_f32", saturating(lambda x: 1 - erfc(x)), 0, 3.92**2, 3, 4),
    Series("erf_series_f64", erf_target, 0, 1, 11),
    Series("erfc_series_f32", erfc_target, 0, 10.1, 4, 4),
    Series("erfc_series_f64", erfc_target, 0, 27.3, 10, 10),
]


def least_squares(columns, wanted, weights):
    weighted = columns.T * weights
    rows = np.column_stack([weighted @ columns, weighted @ wanted])
    for i in range(len(rows)):
        pivot = rows[i] / rows[i, i]
        rows -= np.outer(rows[:, i], pivot)
        rows[i] = pivot
    return rows[:, -1]


def fit(series):
    """Gives the coefficients of P and of Q, lowest first, and the largest relative error."""
    places = (1 - np.cos((np.arange(POINTS) + 0.5) * math.pi / POINTS)) / 2
    x = np.array([Decimal(series.low + (series.high - series.low) * place) for place in places])
    values, effects = map(np.array, zip(*map(series.target, x), strict=True))
    powers = [(k, False) for k in range(series.degree + 1)]
    powers += [(k, True) for k in range(series.divisor_degree + 1)]
    columns = np.column_stack([x**k * (-values if below else 1) for k, below in powers])
    is_below = np.array([below for _, below in powers])
    is_free = np.array([k > 0 or not (below or series.starts_at_one) for k, below in powers])
    found = np.array([Decimal(not free) for free in is_free])
    offset = int(series.divisor_degree > 0)
    weights, scale = np.full(POINTS, Decimal(1)), effects
    rounded = np.float32 if series.name.endswith("f32") else np.float64
    for turn, next_fixed in enumerate(sorted(np.flatnonzero(is_free), key=powers.__getitem__)):
        for _ in range(4 if turn else 60):
            wanted = -columns[:, ~is_free] @ found[~is_free] - offset
            found[is_free] = least_squares(columns[:, is_free], wanted, weights * scale**2)
            scale = effects * values / (columns[:, is_below] @ found[is_below])
            errors = abs((columns @ found + offset) * scale)
            weights = weights * errors / (weights @ errors)
        found[next_fixed], is_free[next_fixed] = Decimal(float(rounded(found[next_fixed]))), False
    return found[~is_below], found[is_below][1:], max(errors)


def print_polynomial(name, coefficients):
    kind = name[-3:]
    texts = [f"{np.float32(c)!s}f" if kind == "f32" else repr(float(c)) for c in coefficients]
    print(f"PRIMITIVE v{kind} {name}(v{kind} x) {{\n    v{kind} sum = splat_{kind}({texts.pop()});")
    for text in reversed(texts):
        print(f"    sum = multiply_add_{kind}(sum, x, splat_{kind}({text}));")
    print("    return sum;\n}")


def main():
    print("The polynomials of the maths functions. Written by scripts/fit_polynomials.py.")
    for series in SERIES:
        above, below, error = fit(series)
        print(f"\n@ {series.name}\n/* It adds a relative error of at most {error:.1e}. */")
        print_polynomial(series.name, above)
        if series.divisor_degree:
            name = series.name.replace("series", "divisor")
            print(f"\n@ {name}")
            print_polynomial(name, below)


if __name__ == "__main__":
    main()
