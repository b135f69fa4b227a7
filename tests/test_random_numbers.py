"""uniform, normal and random_bits: the same bits everywhere, inside the kernel that uses them."""

import numpy as np
import pytest

import opweld as ow
from backends import each_thread_count
from checks import operator
from oracle import DTYPES
from summary import summarise, untouched
from test_onnx_random import threefry

SEED = 0xFEDCBA9876543210
DROPOUT = """op f(x: f32[A...], rate: f32, seed: u64) -> (y: f32[A...]) {
    u = uniform([A...], seed)
    y[a...] = where(u[a...] >= rate, x[a...] / (1 - rate), 0)
}"""


def words(count):
    return np.array([threefry(SEED, i) for i in range(count)], np.uint64).T


def test_the_hash_is_threefry(evaluator):
    assert ow.random_bits(0, 0) == 0x6B200159_99BA4EFE  # Random123's known answer
    high, low = threefry(SEED, 2**40 + 5)
    assert ow.random_bits(2**40 + 5, SEED) == high << 32 | low


@pytest.mark.parametrize(("kind", "digits"), [("bf16", 8), ("f16", 11), ("f32", 24), ("f64", 53)])
def test_uniform_keeps_the_digits_of_its_type(backend, kind, digits):
    high, low = words(7 * 19)
    y = np.empty((7, 19), DTYPES[kind])
    ow.uniform(y.shape, SEED, out=y)
    assert np.array_equal(y.astype("f8").ravel(), ((high << 32 | low) >> 64 - digits) / 2**digits)


def test_normal_is_box_and_mullers(evaluator):
    high, low = words(2000)
    expected = np.sqrt(-2 * np.log((high + 0.5) / 2**32)) * np.cos(low / 2**31 * np.pi)
    np.testing.assert_allclose(ow.normal([2000], SEED), expected, atol=3e-6)


@pytest.mark.backends(2, full=5)
def test_normal_has_the_same_bits_everywhere(backend):
    found = [ow.normal([3, 7001], SEED) for _ in each_thread_count()]
    ow.configure(device="eval")
    expected = ow.normal([3 * 7001], SEED).reshape(3, -1)
    assert all(y.tobytes() == expected.tobytes() for y in found)


@pytest.mark.parametrize("shape", [(), (0, 2), (5, 33)], ids=str)
def test_dropout(backend, rng, shape):
    x = np.array(rng.standard_normal(shape[::-1]), np.float32).T
    kept = np.array([threefry(SEED, i)[0] >= 2**31 for i in range(x.size)], bool).reshape(shape)
    assert np.array_equal(operator(DROPOUT)(x, 0.5, SEED), np.where(kept, 2 * x, 0))


@pytest.mark.parametrize(
    "text",
    [
        DROPOUT,
        DROPOUT.replace("uniform", "normal"),
        """op f(x: f32[N, M], rate: f32, seed: u64) -> (y: f32[N, M]) { for i in 0..N, j in 0..M {
            bits = random_bits(u64(i * M + j), seed); y[i, j] = x[i, j] * f32(bits >> 63) } }""",
    ],
    ids=["uniform", "normal", "random_bits"],
)
def test_the_numbers_are_never_stored(text):
    summary = summarise(operator(text), untouched(2048, 2048), 0.5, 1)
    assert len(summary.kernels) == 1 and not summary.temporaries
    assert "keeps in cache" not in summary.text
