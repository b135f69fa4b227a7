"""More than 2^32 elements, and the memory that a call takes."""

import re
from pathlib import Path

import numpy as np
import pytest

import child
import opweld as ow

HUGE = 2**32 + 69
MEBIBYTE = 1 << 20


@pytest.fixture(scope="module")
def huge_bytes():
    available = re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text())
    if int(available[1]) < 6 * MEBIBYTE:
        pytest.skip("needs 6 GiB of free memory")
    return np.empty(2**32 + MEBIBYTE, np.uint8)


@pytest.fixture
def ones(huge_bytes):
    huge_bytes.fill(1)
    return huge_bytes


@pytest.mark.full
def test_a_huge_fill(ones):
    ow.constant_of_shape([HUGE], 0, out=ones[:HUGE])
    assert np.count_nonzero(ones[:HUGE]) == 0
    assert ones[HUGE:].all()


@pytest.mark.full
def test_a_huge_copy(ones):
    source = np.zeros(HUGE, np.int8)  # pages that are never written take no memory
    places = [5, 2**31 + 1, 2**32 - 1, 2**32, HUGE - 1]
    source[places] = [2, 3, 4, 5, 6]
    ow.assign(ones[:HUGE], source)
    assert ones[places].tolist() == [2, 3, 4, 5, 6]
    assert np.count_nonzero(ones[:HUGE]) == len(places)
    assert ones[HUGE:].all()


@pytest.mark.full
def test_a_huge_transpose(ones):
    source = np.zeros((65539, 65537), np.uint8)
    rows, columns = [0, 40_000, 65538, 65538], [65536, 40_001, 1, 65536]
    source[rows, columns] = [2, 3, 4, 5]
    target = ow.assign(ones[: source.size].reshape(65537, 65539), source.T)
    assert target[columns, rows].tolist() == [2, 3, 4, 5]
    assert np.count_nonzero(target) == len(rows)


@pytest.mark.full
@pytest.mark.parametrize(("count", "depth"), [(65539, 65537), (1, HUGE)])
def test_a_huge_one_hot(ones, rng, count, depth):
    indices = depth - 1 - rng.integers(60, size=count)
    result = ow.one_hot(indices, depth, out=ones[: count * depth].reshape(count, depth))
    assert result[np.arange(count), indices].all()
    assert np.count_nonzero(result) == count


def test_strides_beyond_32_bits(backend):
    sparse = np.zeros(2**32 + 4096, np.uint8)
    rows = np.lib.stride_tricks.as_strided(sparse, (2, 100), (2**32 + 7, 1))
    values = np.arange(200, dtype=np.uint8).reshape(2, 100)
    ow.assign(rows, values)
    assert sparse[2**32 + 7 :][:100].tolist() == values[1].tolist()
    assert ow.equal_count(rows, values).tolist() == [200]


PEAK_MEMORY = """
    def peak():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))

    ow.set_num_threads(2)
    a, b = np.ones((4096, 4096), np.float32), np.ones((4096, 4096), np.int32)
    step = ow.compile("op f(w: mut f32[A...]) { w[a...] = w[a...] * 2 }").f
    before = peak()
    for call in [
        lambda: ow.assign(a, b),
        lambda: ow.assign(a, b.T),
        lambda: ow.assign(a[:, 1:], b[1:, ::-1]),
        lambda: ow.assign(a[:, ::2], a[:, 1::2]),
        lambda: ow.assign(a.view(np.int32), a),
        lambda: step(a),
        lambda: ow.one_hot(b[0], 4096, out=a),
        lambda: ow.one_hot(b[0], 4096, axis=0, out=a),
        lambda: ow.equal_count(b, b.T),
        lambda: ow.constant_of_shape(a.shape, 2, out=a),
    ]:
        call()
        print(peak() - before)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("eval", marks=pytest.mark.full)])
def test_peak_memory_is_the_operands_and_a_constant(device):
    """The smallest copy of an operand, or a mask of one, would take 16 MiB."""
    growth = [int(line) for line in child.run(PEAK_MEMORY, OPWELD_DEVICE=device).split()]
    assert max(growth) < 12 * MEBIBYTE, growth
