"""The maths functions: their error in units of the last place (ULP), and their special values."""

import ctypes
import ctypes.util
import math

import numpy as np
import pytest

import opweld as ow
from backends import COMPILERS
from checks import operator
from oracle import DTYPES, FLOATS, FORMATS, assert_same
from samples import draw
from test_generated_c import assert_compiles, on_x86

pytestmark = [
    pytest.mark.backends(1, full=5),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # overflow and NaN are the subject
]


class LongDouble(ctypes.c_longdouble):
    """ctypes rounds a result of its own type to a Python float, but not one of a subclass."""


def from_libm(name):
    """A function that NumPy lacks, on f64 or long double."""
    precise = getattr(ctypes.CDLL(ctypes.util.find_library("m")), f"{name}l")
    precise.argtypes, precise.restype = [ctypes.c_longdouble], LongDouble

    def function(x):
        if x.dtype == np.float64:
            return np.fromiter(map(getattr(math, name), x.tolist()), np.float64)
        return np.frombuffer(b"".join(map(precise, x.astype(float).tolist())), np.longdouble)

    return function


EXACT = {"floor": np.floor, "ceil": np.ceil, "round": np.rint}
REFERENCES = {
    **{name: getattr(np, name) for name in "exp exp2 expm1 log log2 log1p tanh sin cos".split()},
    "atan": np.arctan,
    "erf": from_libm("erf"),
    "erfc": from_libm("erfc"),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "pow": np.power,
    **EXACT,
}
RANGES = {"tanh": (-1, 1), "erf": (-1, 1), "sin": (-1, 1), "cos": (-1, 1), "sigmoid": (0, 1)}
each_function = pytest.mark.parametrize("function", REFERENCES)
each_width = pytest.mark.parametrize("name", ["f32", "f64"])


def formula(function, name):
    if function == "pow":
        return operator(f"""op f(x: {name}[N], p: {name}[N]) -> (y: {name}[N]) {{
            y[i] = pow(x[i], p[i]) }}""")
    return operator(f"op f(x: {name}[N]) -> (y: {name}[N]) {{ y[i] = {function}(x[i]) }}")


def errors_in_ulp(actual, exact, name):
    """Infinite where a NaN, a sign, a zero or a clear overflow is wrong."""
    digits, overflow = FORMATS[name]
    top = np.ldexp(exact.dtype.type(1), overflow)
    near, wanted = np.clip(actual, -top, top), np.clip(exact, -top, top)
    errors = np.ldexp(abs(near - wanted), digits - np.maximum(np.frexp(wanted)[1], 3 - overflow))
    is_wrong = np.isnan(actual) | (np.signbit(actual) != np.signbit(exact))
    is_wrong |= ((exact == 0) | (abs(exact) > 1.01 * top)) & (near != wanted)
    errors = np.where(is_wrong, np.inf, errors)
    return np.where(np.isnan(exact), np.where(np.isnan(actual), 0, np.inf), errors)


def check(function, name, *operands):
    wide = np.longdouble if name == "f64" else np.float64
    if np.finfo(wide).nmant < FORMATS[name][0] + 10:
        pytest.skip("long double is too short here to judge f64")
    actual = formula(function, name)(*operands).astype(wide)
    quiet = [operand.astype(wide) * 1 for operand in operands]  # C leaves signalling NaNs open
    exact = REFERENCES[function](*quiet)
    bound = 4 if name in ("f32", "f64") else 0.5 + 4 * 2.0 ** (FORMATS[name][0] - 24)
    errors = errors_in_ulp(actual, exact, name)
    worst = errors.argmax()
    assert errors[worst] <= (0 if function in EXACT else bound), (
        f"{function}{tuple(float(operand[worst]) for operand in operands)} is {actual[worst]}, "
        f"{errors[worst]:.2f} ULP from {exact[worst]}"
    )
    low, high = RANGES.get(function, (-np.inf, np.inf))
    assert not ((actual < low) | (actual > high)).any()


def special_values(name):
    limits = np.finfo(DTYPES[name])
    whole = 2.0**limits.nmant
    sizes = [0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, whole - 0.5, whole + 1, 2 * whole - 1, np.inf, np.nan]
    sizes += [limits.smallest_subnormal, limits.smallest_normal, limits.max, 1 - limits.epsneg]
    sizes = np.array(sizes, DTYPES[name])
    return np.concatenate([sizes, -sizes])


def edges(name):
    """The neighbourhoods of the places where results overflow, underflow or change their method."""
    limits = np.finfo(DTYPES[name])
    ends = np.array([limits.smallest_subnormal, limits.smallest_normal, limits.max], float)
    places = [*abs(np.log(ends)), *abs(np.log2(ends)), *ends, 0.5, 0.5**0.5, 1, 2**0.5, 2, 87, 708]
    places += [2.0**17, 2.0**36, *(np.pi / 2 * 3.0 ** np.arange(30))]
    places.append(6381956970095103 * 2.0**797)  # the f64 nearest to a multiple of pi / 2
    bits = np.array(places, DTYPES[name]).view(f"i{limits.bits // 8}")
    sizes = (bits[:, None] + np.arange(-8, 9, dtype=bits.dtype)).ravel().view(DTYPES[name])
    return np.concatenate([sizes, -sizes])


def sweep(rng, name, count):
    """Even steps through the bit patterns, and through each range in which a function moves."""
    bits = int(name[1:])
    step = 2**bits // count - 1
    patterns = np.arange(count, dtype="u8") * step + rng.integers(step, dtype="u8")
    parts = [patterns.astype(f"u{bits // 8}").view(DTYPES[name])]
    for size in (0.1, 1, 4, 30, 160, 1100, 1e6):
        parts.append((np.arange(count // 4) + rng.random()) * (8 * size / count) - size)
    parts.append(1 + rng.normal(size=count // 4) * 2.0 ** -rng.integers(1, 50, count // 4))
    return np.concatenate([part.astype(DTYPES[name]) for part in parts])


def with_powers(rng, function, x):
    """For pow, adds powers that spread the results over the type's range; some are whole."""
    if function != "pow":
        return (x,)
    reach = 1.2 * np.log(np.finfo(x.dtype).max)
    powers = rng.uniform(-reach, reach, x.size) / np.log(abs(x))
    return x, np.where(rng.random(x.size) < 0.3, np.rint(powers), powers).astype(x.dtype)


@each_function
@each_width
def test_accuracy(request, rng, backend, function, name):
    count = 1 << (15 if name == "f32" else 13) + 5 * request.config.getoption("--full")
    x = np.concatenate([special_values(name), edges(name), sweep(rng, name, count)])
    check(function, name, *with_powers(rng, function, x))


@pytest.mark.parametrize(
    "function",
    [pytest.param(f, marks=[] if f in ("exp", "erf") else pytest.mark.full) for f in REFERENCES],
)
@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_every_half_float(rng, backend, function, name):
    x = np.arange(1 << 16, dtype="u2").view(DTYPES[name])
    powers = [rng.normal(0, 3, x.size).round(1).astype(x.dtype)] if function == "pow" else []
    check(function, name, x, *powers)


@each_width
def test_pow_of_every_pair_of_special_values(backend, name):
    x, powers = np.meshgrid(special_values(name), special_values(name))
    check("pow", name, x.ravel(), powers.ravel())


def test_constant_powers_that_are_roots(rng, backend):
    x = np.concatenate([special_values("f32"), sweep(rng, "f32", 1 << 14)])
    run = operator("""op f(x: f32[N]) -> (y: f32[4, N]) {
        y[0, i] = pow(x[i], 0.5); y[1, i] = pow(x[i], -0.5)
        y[2, i] = pow(x[i], 1.5); y[3, i] = pow(x[i], -1.5) }""")
    powers = np.repeat([[0.5], [-0.5], [1.5], [-1.5]], x.size, axis=1)
    exact = np.power(x.astype(float) * 1, powers)
    assert errors_in_ulp(run(x).astype(float), exact, "f32").max() <= 2.5


@pytest.mark.parametrize("name", FLOATS)
def test_fmod_is_exact(rng, backend, name):
    grids = np.meshgrid(*[special_values("f64" if name == "f64" else "f32")] * 2)
    a, b = (np.append(grid.astype(DTYPES[name]), draw(rng, name, (2000,))) for grid in grids)
    run = operator("op f<T>(a: T[N], b: T[N]) -> (y: T[N]) { y[i] = fmod(a[i], b[i]) }")
    assert_same(run(a, b), np.fmod(a.astype(float), b.astype(float)).astype(a.dtype))


@each_width
def test_results_that_people_expect_to_be_exact(backend, name):
    def assert_gives(function, *operands, expected):
        *operands, expected = (np.array(array, DTYPES[name]) for array in (*operands, expected))
        assert_same(formula(function, name)(*operands), expected)

    whole = np.arange(-149, 128)
    assert_gives("exp2", whole, expected=np.ldexp(1.0, whole))
    assert_gives("log2", np.ldexp(1.0, whole), expected=whole)
    assert_gives("pow", [3, -2, 10, 9, 2], [2, 3, 5, 0.5, -10], expected=[9, -8, 1e5, 3, 2**-10])
    assert_gives("exp", [0, -np.inf, -1e4], expected=[1, 0, 0])
    assert_gives("cos", [0, np.pi], expected=[1, -1])
    assert_gives("sigmoid", [0, 50, np.inf, -1e4], expected=[0.5, 1, 1, 0])
    assert_gives("erfc", [0, -30, 30], expected=[1, 2, 0])
    for function in ("tanh", "erf"):
        assert_gives(function, [25, -25, np.inf, -np.inf], expected=[1, -1, 1, -1])


@pytest.mark.parametrize("function", ["exp", "log", "log2", "log1p", "sin", "cos", "pow"])
@each_width
def test_a_result_does_not_depend_on_its_neighbours(rng, backend, function, name):
    """These functions take another way when some lane of a vector is extreme."""
    x = np.sort(np.concatenate([edges(name), sweep(rng, name, 1 << 10)]))
    operands = (x, np.resize(np.repeat([2, 3, 1.5], 64), x.size).astype(x.dtype))
    operands = operands[: 2 if function == "pow" else 1]
    order = rng.permutation(x.size)
    run = formula(function, name)
    assert_same(run(*(operand[order] for operand in operands)), run(*operands)[order])


@each_width
def test_a_gpu_gives_the_bits_of_avx2(gpu, rng, name):
    """All in one kernel, so that one compile covers every function."""
    if "avx2" not in ow.info()["isas"]:
        pytest.skip("needs AVX2")
    differ = ["pow", "exp", "tanh", "erf"] if gpu.startswith("cuda") else ["pow"]
    functions = [function for function in REFERENCES if name == "f64" or function not in differ]
    results = ", ".join(f"y_{function}: {name}[N]" for function in functions)
    lines = "\n".join(f"y_{f}[i] = {f}(x[i]{', p[i]' * (f == 'pow')})" for f in functions)
    every = operator(f"op f(x: {name}[N], p: {name}[N]) -> ({results}) {{ {lines} }}")
    x = np.concatenate([special_values(name), edges(name), sweep(rng, name, 1 << 14)])
    operands = with_powers(rng, "pow", x)
    on_gpu = every(*operands)
    ow.configure(device="cpu", isa="avx2")
    for actual, expected in zip(on_gpu, every(*operands), strict=True):
        assert_same(actual, expected)


@each_width
def test_the_accuracy_of_pow_on_a_gpu(gpu, rng, name):
    """In f32 it is the one function that is not the CPU's."""
    x = np.concatenate([edges(name), sweep(rng, name, 1 << 14)])
    check("pow", name, *with_powers(rng, "pow", x))
    x, powers = np.meshgrid(special_values(name), special_values(name))
    check("pow", name, x.ravel(), powers.ravel())


@on_x86
@pytest.mark.parametrize("compiler", COMPILERS)
@each_width
def test_every_function_compiles_for_avx512(tmp_path, compiler, name):
    calls = [f"{function}(x[i]{', x[i]' * (function == 'pow')})" for function in REFERENCES]
    every = operator(f"op f(x: {name}[N]) -> (y: {name}[N]) {{ y[i] = {' + '.join(calls)} }}")
    ow.configure(isa="avx512")
    text = ow.explain(every, np.zeros(999, DTYPES[name]), emit="c")
    assert_compiles(text, compiler, "avx512", tmp_path)
