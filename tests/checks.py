"""Calls on guarded tensors, held to the oracle."""

import functools

import numpy as np

import opweld as ow
from guarded import ROW_MAJOR, blank, holding
from oracle import DTYPES
from samples import draw_cast


def fitted(values, shape):
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        return values.reshape(shape)


def check_copy(rng, values, expected, source_layout=ROW_MAJOR, target_layout=ROW_MAJOR):
    source = holding(rng, values, source_layout)
    target = blank(rng, expected.shape, expected.dtype, target_layout)
    ow.assign(target.array, source.array)
    target.assert_holds(expected)
    source.assert_holds(values)


def check_assign(rng, types, shape, source=ROW_MAJOR, target=ROW_MAJOR, source_shape=None):
    """`types` are the source's and the target's; `source` and `target` are layouts."""
    values, expected = draw_cast(rng, *types, shape if source_shape is None else source_shape)
    assert expected.dtype == DTYPES[types[1]]
    check_copy(rng, values, fitted(expected, shape), source, target)


@functools.cache
def operator(text):
    """The operator `f` of some .ow text."""
    return ow.compile(text).f


def check_formula(rng, text, arguments, expected):
    """Runs an operator with one result, with each tensor in guarded memory."""
    expected = np.asarray(expected)
    arguments = [
        holding(rng, value).array if isinstance(value, np.ndarray) else value for value in arguments
    ]
    result = blank(rng, expected.shape, expected.dtype)
    operator(text)(*arguments, out=result.array)
    result.assert_holds(expected)


def joined(value):
    """A test id for a tuple of type names or extents."""
    return "_".join(map(str, value)) if isinstance(value, tuple) else None
