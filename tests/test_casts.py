"""Every pair of element types."""

import functools
import itertools

import numpy as np
import pytest

import opweld as ow
from checks import check_assign, check_copy, joined
from guarded import Layout
from oracle import DTYPES, TYPES, array_of, assert_same, bits_of, cast
from samples import cast_pool, pool

PAIRS = list(itertools.product(TYPES, TYPES))
LENGTHS = [*range(5, 36), 63, 64, 65, 127, 128, 129, 255, 257, 1031]


@pytest.mark.backends(1, full=5, best=True)
@pytest.mark.parametrize("types", PAIRS, ids=joined)
def test_every_pair_at_its_edges(backend, rng, types):
    check_copy(rng, pool(types[0]), cast_pool(*types))
    for length in LENGTHS:
        check_assign(rng, types, (length,))


@pytest.mark.backends(1, full=2)
@pytest.mark.parametrize("types", PAIRS[::3], ids=joined)
def test_pairs_off_alignment(backend, rng, types):
    check_copy(rng, pool(types[0]), cast_pool(*types), Layout(shift=1), Layout(shift=3))
    for length in LENGTHS:
        check_assign(rng, types, (length,), Layout(shift=3), Layout(shift=length % 8))


@pytest.mark.backends(1, full=2)
@pytest.mark.parametrize("types", PAIRS[::6], ids=joined)
def test_pairs_with_gaps(backend, rng, types):
    steps = rng.permutation([rng.choice([2, -1, -3]), rng.choice([1, 2])]).tolist()
    layouts = [Layout(steps=(step,)) for step in steps]
    check_copy(rng, pool(types[0]), cast_pool(*types), *layouts)


@functools.lru_cache(maxsize=26)
def every_half(source, target):
    values = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[source])
    return values, cast(values, target)


@pytest.mark.backends(1, full=5)
@pytest.mark.parametrize("target", TYPES)
@pytest.mark.parametrize("source", ["f16", "bf16"])
def test_every_half_float(backend, rng, source, target):
    check_copy(rng, *every_half(source, target))


@functools.lru_cache(maxsize=4)
def around_every_tie(source, target):
    with np.errstate(invalid="ignore"):
        halves = np.arange(1 << 15, dtype=np.uint16).view(DTYPES[target]).astype(np.float64)
    halves = halves[np.isfinite(halves)]
    ties = bits_of(((halves[1:] + halves[:-1]) / 2).astype(DTYPES[source]))
    values = np.concatenate([ties - 1, ties, ties + 1]).view(DTYPES[source])
    values[::2] *= -1
    return values, cast(values, target)


@pytest.mark.backends(2, full=7)
@pytest.mark.parametrize("target", ["f16", "bf16"])
@pytest.mark.parametrize("source", ["f32", "f64"])
def test_every_tie_between_half_floats(backend, rng, source, target):
    check_copy(rng, *around_every_tie(source, target))


@pytest.mark.backends(1, full=3, best=True)
@pytest.mark.parametrize(
    ("source", "value", "target", "bits"),
    [
        ("f32", 68469.13, "u16", 65535),
        ("f32", float("nan"), "i64", 0),
        ("f32", -1.5, "u8", 0),
        ("f64", 1 + 2**-11 + 2**-30, "f16", 0x3C01),
        ("f64", 1 + 2**-8 + 2**-30, "bf16", 0x3F81),
        ("i32", 2**30 + 2**22 + 1, "bf16", 0x4E81),
    ],
)
@pytest.mark.essential
def test_known_casts_at_every_length(backend, source, value, target, bits):
    for length in range(1, 71):
        result = np.ones(length, DTYPES[target])
        ow.assign(result, array_of([value] * length, source))
        assert_same(bits_of(result), np.full(length, bits, bits_of(result).dtype))


BITCAST = ow.compile("op f<S, T>(x: S[N], like: T[N]) -> (y: T[N]) { y[i] = bitcast(x[i], T) }").f
SAME_WIDTH = [
    (source, target)
    for source, target in PAIRS
    if "bool" not in (source, target) and source.lstrip("biuf") == target.lstrip("biuf")
]


@pytest.mark.backends(1, full=3)
@pytest.mark.parametrize("types", SAME_WIDTH, ids=joined)
def test_a_bit_cast_keeps_every_bit(backend, types):
    x = pool(types[0])
    expected = x.view(DTYPES[types[1]])
    result = BITCAST(x, expected)
    assert result.dtype == expected.dtype
    assert_same(bits_of(result), bits_of(expected))


@pytest.mark.essential
def test_bit_casts_of_computed_values_and_constants(backend):
    op = ow.compile("""op f(x: f32[N], h: f16) -> (y: f32[N], z: i64) {
        y[i] = bitcast(bitcast(x[i] * 2, i32) - 1, f32) + bitcast(i32(-1082130432), f32)
        z = i64(bitcast(h + h, i16)) + i64(bitcast(f16(-2), i16))
    }""").f
    x = np.arange(1, 40, dtype=np.float32)
    y, z = op(x, -0.5)
    assert_same(y, np.nextafter(2 * x, 0) - 1)
    assert z == np.float16([-1, -2]).view(np.int16).sum()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("bitcast(x[i], i64)", "two number types of one width, but has f32 and i64"),
        ("bitcast(x[i] > 0, u8)", "but has bool and u8"),
        ("bitcast(x[i], 3)", "takes a value and a type"),
        ("bitcast(x[i])", "takes 2 arguments"),
    ],
)
def test_a_wrong_bit_cast_is_refused(value, message):
    with pytest.raises(ow.Error, match=message):
        ow.compile(f"op f(x: f32[N]) -> (y: f32[N]) {{ y[i] = f32({value}) }}").f(np.ones(2, "f4"))
