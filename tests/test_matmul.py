"""The standard operator matmul, and the dimensions that may be missing, which it needs."""

import numpy as np
import pytest

import opweld as ow
from summary import summarise, untouched

SHAPES = [
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((4, 5), (5,)),
    ((5,), (2, 5, 3)),
    ((2, 1, 4, 5), (5,)),
    ((2, 1, 4, 5), (3, 5, 6)),
    ((4, 5), (3, 5, 6)),
    ((4, 0), (0, 3)),
    ((0, 4, 5), (5, 1)),
]


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.uint32])
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_numpys_rules(evaluator, rng, shapes, dtype):
    a, b = (rng.integers(0, 16, shape).astype(dtype) for shape in shapes)
    y = ow.matmul(a, b)
    assert y.dtype == dtype and np.array_equal(y, a @ b)


def test_it_is_a_product(backend, rng):
    a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in [(2, 33, 40), (40, 19)])
    assert np.array_equal(ow.matmul(a, b), a @ b)


def test_it_has_the_schedule_of_one():
    assert "rows" in summarise(ow.matmul, untouched(3, 256, 256), untouched(256, 256)).text


@pytest.mark.parametrize(
    "shapes", [((), (3,)), ((2, 3), (4, 2)), ((2, 1), (3,)), ((2, 1, 3), (3, 3, 1))]
)
def test_shapes_that_numpy_refuses(shapes):
    with pytest.raises(ow.ShapeError):
        ow.matmul(*(np.zeros(shape, np.float32) for shape in shapes))
