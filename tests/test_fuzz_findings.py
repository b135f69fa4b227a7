"""Faults that scripts/fuzz-readers has found, each with the right answer."""

import numpy as np

import opweld as ow


def test_a_subscript_from_data_into_a_reshape_that_divides(backend, rng):
    ops = ow.compile("""op f(x: f32[A, B, C], at: i64[A, C]) -> (y: f32[A, C]) {
        paired = reshape(transpose(x), A, B, C)
        y[a, c] = paired[a, at[a, c], c]
    }""")
    for shape in [(3, 5, 2), (7, 4, 45)]:
        x = rng.random(shape, np.float32)
        at = rng.integers(0, shape[1], shape[::2])
        expected = np.take_along_axis(x.T.reshape(shape), at[:, None], 1)[:, 0]
        np.testing.assert_array_equal(ops.f(x, at), expected)
