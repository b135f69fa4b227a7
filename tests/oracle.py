"""What casts must give, by exact arithmetic: NumPy and ml_dtypes differ at the edges."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

FLOATS = ["f16", "bf16", "f32", "f64"]
INTEGERS = ["i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"]
TYPES = ["bool", *FLOATS, *INTEGERS]
DTYPES = {
    "bool": np.dtype(bool),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in TYPES if name[0] != "b"},
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
# Significant bits, and the exponent of the first power of two that overflows.
FORMATS = {"f16": (11, 16), "bf16": (8, 128), "f32": (24, 128), "f64": (53, 1024)}


def limits(name):
    bits = int(name[1:])
    return (0, 2**bits - 1) if name[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def bits_of(array):
    return array.view(f"u{array.dtype.itemsize}")


def numbers_of(array):
    """The elements as a flat list of Python numbers, with nothing lost."""
    name = NAMES[array.dtype]
    if name == "bool":
        return [int(byte != 0) for byte in bits_of(array).ravel().tolist()]
    with np.errstate(invalid="ignore"):
        return (array.astype(np.float64) if name in FLOATS else array).ravel().tolist()


def round_to_float(number, name):
    if name == "f64" or number == 0 or not math.isfinite(number):
        return float(number)
    precision, overflow = FORMATS[name]
    if abs(number) >= 2**overflow:
        return math.copysign(math.inf, number)
    is_whole = isinstance(number, int)
    exponent = number.bit_length() if is_whole else math.frexp(number)[1]
    quantum = max(exponent, 3 - overflow) - precision
    scaled = number / Fraction(2) ** quantum if is_whole else math.ldexp(number, -quantum)
    magnitude = abs(math.ldexp(round(scaled), quantum))  # round() takes ties to even
    return math.copysign(magnitude if magnitude < 2**overflow else math.inf, number)


def cast_number(number, name):
    if name == "bool":
        return number != 0
    if name in FLOATS:
        return round_to_float(number, name)
    lowest, highest = limits(name)
    if isinstance(number, int):
        return (number - lowest) % (highest - lowest + 1) + lowest
    return 0 if math.isnan(number) else int(min(max(number, lowest), highest))


def array_of(numbers, name):
    """Python numbers, each cast to a type."""
    exact = [cast_number(number, name) for number in numbers]
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return np.array(exact, np.float64 if name in FLOATS else DTYPES[name]).astype(DTYPES[name])


def cast(array, name):
    distinct, places = np.unique(bits_of(array).ravel(), return_inverse=True)
    return array_of(numbers_of(distinct.view(array.dtype)), name)[places].reshape(array.shape)


def assert_same(actual, expected):
    """The same type, shape and bits, except that any NaN stands for any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    differs = bits_of(actual) != bits_of(expected)
    if NAMES[actual.dtype] in FLOATS and differs.any():
        with np.errstate(invalid="ignore"):
            differs = differs & ~(np.isnan(actual) & np.isnan(expected))
    if differs.any():
        place = tuple(np.argwhere(differs)[0].tolist())
        raise AssertionError(
            f"{differs.sum()} elements of {NAMES[actual.dtype]}{list(actual.shape)} differ; at "
            f"{place}, {actual[place]} ({bits_of(actual)[place]:#x}) should be "
            f"{expected[place]} ({bits_of(expected)[place]:#x})"
        )
