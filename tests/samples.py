"""Values to test with: those at which casts go wrong, and random ones."""

import functools
import math

import numpy as np

from oracle import DTYPES, FLOATS, FORMATS, array_of, bits_of, cast

ONE_OF_EACH_WIDTH = ["u8", "f16", "f32", "i64"]


def whole_edges():
    """Numbers around each limit of an integer type, and around ties of each float type."""
    centres = [0, 65504, 65520, *(2**power for power in (7, 8, 15, 16, 24, 31, 32, 53, 63, 64))]
    for precision, _ in FORMATS.values():
        for top in (precision, 15, 25, 30, 31, 40, 54, 62, 63):
            if top >= precision:
                centres += [2**top + odd * 2 ** (top - precision) for odd in (1, 3)]
    return [sign * (centre + step) for centre in centres for step in (-1, 0, 1) for sign in (1, -1)]


def real_edges():
    """Ties, the smallest numbers and the thresholds of overflow of each float type."""
    edges = [0.0, 0.5, 1.5, 2.5, 0.1, 127.5, 128.5, 255.5, 65535.5, 68469.13, math.inf, math.nan]
    for precision, overflow in FORMATS.values():
        smallest = math.ldexp(1, 3 - overflow - precision)
        edges += [smallest * factor for factor in (0.5, 1, 1.5, 2.5, 2 ** (precision - 1) - 0.5)]
        edges += [1 + odd * 2.0**-precision for odd in (1, 3)]
        edges.append((2 - 2.0**-precision) * 2.0 ** (overflow - 1))
    return edges + [-edge for edge in edges]


@functools.cache
def edge_values(name):
    if name == "bool":
        return np.array([0, 1, 0, 2, 0, 0x80, 0, 0xFF, 1], np.uint8).view(bool)
    if name not in FLOATS:
        return np.unique(array_of(whole_edges(), name))
    bits = bits_of(array_of(real_edges() + whole_edges(), name))
    return np.unique(np.concatenate([bits - 1, bits, bits + 1])).view(DTYPES[name])


@functools.cache
def pool(name):
    """The edges, random bit patterns, and ordinary numbers that survive a cast."""
    rng = np.random.default_rng(0)
    if name == "bool":
        return edge_values(name)
    patterns = np.frombuffer(rng.bytes(256 * DTYPES[name].itemsize), DTYPES[name])
    ordinary = array_of(rng.uniform(-130, 260, 512).tolist(), name)
    return np.concatenate([edge_values(name), patterns, ordinary])


@functools.cache
def cast_pool(source, target):
    return cast(pool(source), target)


def draw(rng, name, shape):
    return draw_cast(rng, name, name, shape)[0]


def draw_cast(rng, source, target, shape):
    """Random values of one type, and what they must become in another."""
    picks = rng.integers(len(pool(source)), size=math.prod(shape))
    return pool(source)[picks].reshape(shape), cast_pool(source, target)[picks].reshape(shape)


def small_numbers(rng, name, shape):
    """Whole numbers whose sums are exact in any order."""
    lowest = 0 if name[0] == "u" else -9
    return np.asarray(rng.integers(lowest, 10, shape)).astype(DTYPES[name])
