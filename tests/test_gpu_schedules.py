"""Each part of the GPU schedule, and its limits, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import opweld as ow
from checks import check_assign, operator
from gpu_cases import LARGE, SMALL
from guarded import Layout, holding
from oracle import assert_same
from test_reductions import FORMS, text_of

pytestmark = pytest.mark.usefixtures("gpu")
CASES = SMALL | LARGE


@pytest.mark.parametrize("name", CASES)
def test_part(rng, name):
    CASES[name](rng)


def test_rank_32(rng):
    check_assign(rng, ("u8", "i32"), (2, 1) * 16, Layout(order=tuple(range(31, -1, -1))))


def test_more_arguments_than_a_launch_takes(rng):
    """Each tensor has 18 strides of its own, which makes over 4 KiB of them."""
    names = [f"x{number}" for number in range(31)]
    parameters = ", ".join(f"{name}: i32[A...]" for name in names)
    total = " + ".join(f"{name}[a...]" for name in names)
    add = operator(f"op f({parameters}) -> (y: i32[A...]) {{ y[a...] = {total} }}")
    memory = rng.integers(1000, size=20_000, dtype=np.int32)
    inputs = [as_strided(memory, (2,) * 18, 4 * rng.integers(5, 1000, 18)) for _ in names]
    assert_same(add(*inputs), sum(inputs))


def test_an_index_beyond_32_bits():
    text = "op f(n: size) -> (y: i64[]) { y = sum(i in 0..n: i) }"
    count = 2**32 + 5
    assert operator(text)(count) == (count * (count - 1) // 2 + 2**63) % 2**64 - 2**63


def test_a_product_of_indices_beyond_32_bits():
    text = "op f(n: size, step: size) -> (y: i64[n]) { y[i] = (i * step) % 1000003 + i * step }"
    products = np.arange(70_000) * 65_537
    assert_same(operator(text)(70_000, 65_537), products % 1000003 + products)


@pytest.mark.full
def test_offsets_beyond_31_bits(gpu):
    if ow.device_info(gpu)["memory_bytes"] < 12 << 30:
        pytest.skip("needs a device with 12 GiB")
    sparse = np.zeros(2**31 + 4096, np.uint8)  # pages that are never written take no memory
    sparse[[5, 2**31 - 1, 2**31 + 7]] = 1
    assert ow.equal_count(sparse, np.uint8(1), dtype="i64").tolist() == [3]
    rows = as_strided(sparse, (2, 100), (2**31, 1))
    assert np.argwhere(ow.assign(np.ones((100, 2), "f4"), rows.T)).tolist() == [[5, 0], [7, 1]]


@pytest.mark.parametrize(
    ("form", "shape"),
    [
        ("whole", (2048, 2000)),
        ("rows", (3, 1_000_004)),
        ("rows", (701, 1000)),
        ("columns", (300_000, 8)),
    ],
    ids=str,
)
def test_float_sums_are_accurate_and_the_same_at_any_address(rng, form, shape):
    total = operator(text_of("sum", "f32", form))
    values = rng.random(shape, np.float32) + np.float32(0.1)
    values[..., ::2] = 0.1  # the errors of adding one number again and again do not cancel
    first = total(values)
    np.testing.assert_allclose(first, values.sum(FORMS[form][2], np.float64), rtol=1e-6)
    for shift in (0, 4, 1):
        assert_same(total(holding(rng, values, Layout(shift=shift)).array), first)
