"""Reductions of intervals along their first axis."""

import numpy as np

from .intervals import EXTENDED, between, choose, extremes, is_float, point, widen

# The most roundings that one term of a blocked pairwise sum may go through.
SUM_DEPTH = 96


def identity(op, dtype):
    lowest, highest = extremes(dtype)
    if op in ("sum", "prod", "mean"):
        return dtype.type(op == "prod")
    return lowest if op in ("max", "any") else highest


def extreme(op, values):
    """-0 is below +0."""
    is_max = op in ("max", "any")
    found = (np.max if is_max else np.min)(values, 0, initial=identity(op, values.dtype))
    if not is_float(values):
        return found
    has_best_zero = ((values == 0) & (np.signbit(values) != is_max)).any(0)
    zero = np.where(has_best_zero == is_max, 0.0, -0.0).astype(values.dtype)
    return np.where(found == 0, zero, found)


def float_sum(terms):
    """Any order of bounded depth, with or without FMA, errs by depth * eps / 2 * sum |term|."""
    facts, count = np.finfo(terms.low.dtype), len(terms.low)
    sizes = np.maximum(abs(terms.low), abs(terms.high))
    size = np.where(np.isfinite(sizes), sizes, 0).sum(0, EXTENDED)
    margin = min(count + 2, SUM_DEPTH) * facts.eps / 2 * size + count * facts.smallest_subnormal
    total = terms.map(lambda values: values.sum(0, EXTENDED))
    # FMA does not round a product, so infinities of both signs need not meet.
    may_overflow = (size > facts.max / 2) | (np.isnan(total.low) & ~np.isnan(sizes).any(0))
    unknown = may_overflow | anything_in(terms)
    return widen(total.low, total.high, margin, facts.dtype, unknown)


def float_product(terms):
    """Any order, unless a partial product could leave the normal numbers."""
    facts, count = np.finfo(terms.low.dtype), len(terms.low)
    wide = terms.map(lambda values: values.astype(EXTENDED))
    middles, sizes = (wide.low + wide.high) / 2, np.maximum(abs(wide.low), abs(wide.high))
    middle = middles.prod(0)
    margin = sizes.prod(0) * (1 + (count + 1) * EXTENDED(facts.eps)) - abs(middle)
    smallest = np.where(sizes == 0, 1, np.minimum(sizes, 1)).prod(0)
    is_normal = (np.maximum(sizes, 1).prod(0) < facts.max / 2) & (smallest > 2 * facts.tiny)
    return widen(middle, middle, margin + count * facts.tiny, facts.dtype, ~is_normal)


def locate(op, terms):
    """Certain if all are points, or if the winner's interval meets no other."""
    winner = getattr(np, op)(terms.low, 0)
    best = terms.map(lambda values: np.take_along_axis(values, winner[None], 0))
    rivals = ((terms.high >= best.low) & (terms.low <= best.high)).sum(0)
    is_certain = points_in(terms) | ((rivals == 1) & ~anything_in(terms))
    anywhere = between(np.zeros_like(winner), np.full_like(winner, len(terms.low) - 1))
    return choose(is_certain, point(winner), anywhere)


def points_in(terms):
    return np.broadcast_to(terms.is_point, terms.low.shape).all(0)


def anything_in(terms):
    return terms.is_anything.any(0)


def reduce(op, terms):
    if op.startswith("arg"):
        return locate(op, terms)
    if op not in ("sum", "prod"):
        ends = terms.map(lambda values: extreme(op, values))
        return ends if ends.low is ends.high else between(ends.low, ends.high, anything_in(terms))
    if is_float(terms.low):
        return float_sum(terms) if op == "sum" else float_product(terms)
    total = getattr(terms.low, op)(0, np.uint64 if terms.low.dtype.kind == "u" else np.int64)
    return between(total, total, ~points_in(terms))
