"""ow.grad, against finite differences and derivatives by hand."""

from pathlib import Path

import pytest

import opweld as ow
from gradient_cases import CASES, STANDARD, WRITTEN, arguments_for, case_named, check_gradient

BENCH_OPS = Path(__file__).parent.parent / "bench" / "ops"


@pytest.mark.parametrize("name", CASES)
def test_against_differences(backend, rng, name):
    check_gradient(*case_named(name, rng), rng)


@pytest.mark.parametrize("name", CASES)
def test_a_second_gradient(backend, rng, name):
    op, arguments = case_named(name, rng)
    check_gradient(ow.grad(op), check_gradient(op, arguments, rng, directions=0), rng)


def written(name):
    return getattr(ow.compile((BENCH_OPS / f"{name}.ow").read_text().replace("f32", "f64")), name)


@pytest.mark.parametrize("name", WRITTEN)
def test_operators_as_first_written(backend, rng, name):
    check_gradient(written(name), arguments_for(WRITTEN[name], rng), rng)


@pytest.mark.parametrize("name", STANDARD)
def test_standard_operators(backend, rng, name):
    shapes, mutable = STANDARD[name]
    op = getattr(ow, name)
    arguments = check_gradient(op, arguments_for(shapes, rng), rng, mutable)
    check_gradient(ow.grad(op), arguments, rng)
