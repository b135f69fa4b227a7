"""ONNX's arithmetic, logic, casts and operators on bits, where its own node tests stop."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper

import opweld as ow
from onnx_models import check_against_peer, parse, run, run_node
from oracle import DTYPES, FLOATS, INTEGERS, TYPES, array_of, assert_same, cast, limits, numbers_of
from samples import draw
from test_arithmetic import operands

pytestmark = [
    pytest.mark.backends(1, full=1),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # overflow and NaN are the subject
]
F32, I32, U8, BOOL = (np.ones(3, dtype) for dtype in ("f4", "i4", "u1", "?"))


def truncated_quotient(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1) if b else 0


def whole_power(x, exponent):
    if exponent >= 0:
        return pow(x, exponent, 2**64)
    return x ** (exponent % 2) if abs(x) == 1 else 0


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_division(backend, rng, name):
    a, b = operands(rng, name, name)
    pairs = list(zip(numbers_of(a), numbers_of(b), strict=True))
    assert_same(run_node("Div", a, b), array_of([truncated_quotient(*p) for p in pairs], name))
    assert_same(run_node("Mod", a, b), array_of([x % y if y else 0 for x, y in pairs], name))
    remainders = [x - truncated_quotient(x, y) * y if y else 0 for x, y in pairs]
    assert_same(run_node("Mod", a, b, fmod=1), array_of(remainders, name))


@pytest.mark.parametrize("name", FLOATS)
def test_float_remainders(backend, rng, name):
    a, b = operands(rng, name, name)
    wide = [cast(side, "f64" if name == "f64" else "f32") for side in (a, b)]
    assert_same(run_node("Mod", a, b, opset=28), cast(np.mod(*wide), name))
    assert_same(run_node("Mod", a, b, opset=10, fmod=1), cast(np.fmod(*wide), name))


@pytest.mark.parametrize("types", ["i32 i8", "i32 u64", "i64 i64", "i64 u16"])
def test_integer_powers_are_exact(backend, types):
    base, exponent = types.split()
    x = array_of([0, 1, -1, 2, -2, 3, -7, *limits(base)], base)
    powers = array_of([0, 1, 2, 5, 31, 39, 64, -1, -2, *limits(exponent)], exponent)
    expected = [whole_power(a, b) for a in numbers_of(x) for b in numbers_of(powers)]
    assert_same(run_node("Pow", x[:, None], powers), array_of(expected, base).reshape(x.size, -1))


def test_powers_of_mixed_types(backend):
    odd = np.int64([2**24 + 1, 3, -1])
    assert_same(run_node("Pow", np.float32([-1, -2, -0.0]), odd), np.float32([-1, -8, -np.inf]))
    assert_same(run_node("Pow", np.int32([9, 10, 2]), np.float32(0.5)), np.int32([3, 3, 1]))
    assert_same(run_node("Pow", np.float16([-1, 2]), np.int16([2049, 3])), np.float16([-1, 8]))


def test_powers_of_integers_by_whole_floats_are_not_one_short(backend):
    pairs = [(x, power) for x in range(-99, 2000) for power in range(34) if abs(x) ** power < 2**51]
    x, powers = np.array(pairs).T
    assert_same(run_node("Pow", x, powers.astype("f4")), x**powers)


@pytest.mark.parametrize("name", TYPES)
def test_every_type_and_layout(evaluator, rng, name):
    references = {"Equal": np.equal, "And": np.logical_and, "Xor": np.logical_xor}
    if name != "bool":
        references = {"Equal": np.equal, "Less": np.less, "GreaterOrEqual": np.greater_equal}
        references |= {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
    if name in INTEGERS:
        references |= {"BitwiseAnd": np.bitwise_and, "Max": np.maximum, "Min": np.minimum}
    for shapes in ([(), ()], [(7, 1), (9,)], [(0, 3), (1,)]):
        a, b = (draw(rng, name, shape) for shape in shapes)
        if name == "bool":
            a, b = (np.asarray(side.view("u1") != 0) for side in (a, b))
        for op, reference in references.items():
            assert_same(run_node(op, a, b), np.asarray(reference(a, b)))
        condition = np.asarray(rng.random(shapes[1]) < 0.5)
        assert_same(run_node("Where", condition, a, b), np.where(condition, a, b))


@pytest.mark.parametrize("name", ["i8", "u8", "i64", "u64"])
def test_unary_operators_on_integers(backend, name):
    x = array_of([0, 1, -1, 5, *limits(name)], name)
    for op, reference in {"Abs": np.abs, "Sign": np.sign, "BitwiseNot": np.invert}.items():
        assert_same(run_node(op, x), reference(x))
    assert_same(run_node("Clip", x), x)


@pytest.mark.parametrize("name", ["bf16", "f32"])
def test_special_floats(backend, name):
    x = array_of([0.0, -2, 3, np.inf, -np.inf, np.nan], name)
    assert_same(run_node("Sign", x), array_of([0, -1, 1, 1, -1, np.nan], name))
    assert_same(run_node("Neg", x), array_of([-0.0, 2, -3, -np.inf, np.inf, np.nan], name))
    assert_same(run_node("Max", x, x[1], x[::-1]), cast(np.maximum(x, x[::-1]), name))
    assert run_node("IsNaN", x).tolist() == [0, 0, 0, 0, 0, 1]
    assert run_node("IsInf", x, detect_positive=0).tolist() == [0, 0, 0, 0, 1, 0]
    assert not run_node("IsInf", x, detect_positive=0, detect_negative=0).any()


def test_sums_of_halves_are_rounded_once(backend):
    inputs = [np.float16(2048), *[np.float16([1, 3e4])] * 2, np.float16([[0, -6e4]] * 3)]
    assert_same(run_node("Sum", *inputs), np.float16([[2050, 2048]] * 3))
    assert_same(run_node("Mean", *[np.float16([6e4])] * 3), np.float16([6e4]))


def test_variadic_operators_leave_their_inputs_alone(evaluator):
    model = parse("""g (float[3] x) => (float[3] y, float[3] n) {
        n = Neg(x)
        one = Mean(n)
        y = Sum(one, n, n, n) }""")
    assert [array.tolist() for array in run(model, {"x": F32})] == [[-4] * 3, [-1] * 3]


def test_clip(backend):
    x = np.float32([-np.inf, -3, 0.5, 3, np.inf, np.nan])
    check_against_peer("Clip", x, opset=7, min=-1.0)
    check_against_peer("Clip", x, None, np.float32(1), opset=11)
    check_against_peer("Clip", x, np.float32(2), np.float32(1))
    check_against_peer("Clip", x, np.float32([-np.inf]), np.float32([np.inf]))


@pytest.mark.parametrize("source", TYPES)
def test_casts(evaluator, rng, source):
    x = draw(rng, source, (200,))
    for target in TYPES:
        to = helper.np_dtype_to_tensor_dtype(DTYPES[target])
        if target != source:
            assert_same(run_node("Cast", x, opset=7, to=to), cast(x, target))
            assert_same(run_node("CastLike", x, np.zeros(0, DTYPES[target])), cast(x, target))
        if DTYPES[target].itemsize == x.itemsize and "bool" not in (source, target):
            assert run_node("BitCast", x[::-3], opset=26, to=to).tobytes() == x[::-3].tobytes()


def test_a_bit_cast_feeds_further_nodes(backend):
    model = parse(
        """g (float[3] x) => (uint32[3] y) {
            bits = BitCast<to = 12>(x)
            y = BitShift<direction = "RIGHT">(bits, n) }""",
        opset=26,
        n=np.uint32(23),
    )
    assert run(model, {"x": np.float32([1, 8, -0.0])})[0].tolist() == [127, 130, 256]


def packed_row(codes, radix, group, word_bits):
    width = (radix**group - 1).bit_length()
    stream = sum(int(c) * radix ** (i % group) << i // group * width for i, c in enumerate(codes))
    count = math.ceil(math.ceil(len(codes) / group) * width / word_bits)
    return np.array([stream >> i * word_bits & 2**word_bits - 1 for i in range(count)])


@pytest.mark.parametrize(
    "radix, group, word",
    [(2, 1, "u32"), (128, 1, "u8"), (3, 5, "u32"), (3, 39, "u8"), (2, 62, "u32"), (256, 7, "u8")],
)
def test_pack_and_unpack(backend, rng, radix, group, word):
    codes = rng.integers(radix, size=(2, 83, 3), dtype="u1")
    codes[0, :, 0] = radix - 1
    axis = 1 if word == "u8" else -1
    codes = np.moveaxis(codes, 1, axis)
    words = np.apply_along_axis(packed_row, axis, codes, radix, group, int(word[1:]))
    words = words.astype(DTYPES[word])
    options = {"opset": 29, "axis": axis, "radix": radix, "group_size": group}
    output_type = helper.np_dtype_to_tensor_dtype(words.dtype)
    assert_same(run_node("Pack", codes, output_type=output_type, **options), words)
    assert_same(run_node("Unpack", words, np.int64(83), **options), codes)


def test_dropout_keeps_everything_outside_training(evaluator):
    for inputs, opset, mask_type in [
        ([F32], 7, "f4"),
        ([F32], 10, "?"),
        ([F32, np.float32(0.9), np.False_], 12, "?"),
        ([F32, np.float16(0), np.True_], 22, "?"),
    ]:
        y, mask = run_node("Dropout", *inputs, opset=opset, outputs=2)
        assert_same(y, F32)
        assert_same(mask, np.ones(3, mask_type))


REFUSALS = [
    ("Add", [F32, I32], {}, ow.DTypeError, r"f32\[3\] and i32\[3\]"),
    ("Add", [BOOL, BOOL], {}, ow.DTypeError, r"input 0 is bool\[3\], but must hold numbers"),
    ("Add", [F32, F32[:2]], {}, ow.ShapeError, r"\[3\] and \[2\]"),
    ("Sum", [F32, F32, I32], {}, ow.DTypeError, r"f32\[3\] and i32\[3\]"),
    ("Sum", [F32, None, F32], {}, ow.ModelError, "input 1 is missing"),
    ("Sqrt", [I32], {}, ow.DTypeError, "must hold floats"),
    ("BitwiseOr", [F32, F32], {}, ow.DTypeError, "must hold integers"),
    ("Where", [I32, F32, F32], {}, ow.DTypeError, "must hold bools"),
    ("Mod", [I32, I32], {"fmod": 2}, ow.ModelError, "'fmod' must be 0 or 1"),
    ("Clip", [F32, F32], {}, ow.ShapeError, r"min is f32\[3\], but must be a scalar"),
    ("PRelu", [F32[:1], F32], {}, ow.ShapeError, "does not broadcast"),
    ("SwiGLU", [F32, F32[:1]], {}, ow.ShapeError, "the gate and the values"),
    ("Gelu", [F32], {"approximate": "fast"}, ow.ModelError, "must be one of: none tanh"),
    ("Elu", [F32], {"alpha": "one"}, ow.ModelError, "'alpha' must be a float"),
    ("BitShift", [U8, U8], {}, ow.ModelError, "'direction' is missing"),
    ("BitCast", [F32], {"to": TensorProto.INT64}, ow.DTypeError, "another width"),
    ("Cast", [F32], {"to": TensorProto.STRING}, ow.UnsupportedError, "(?i)string"),
    ("Pack", [U8], {}, ow.ModelError, "either 'bits', or both"),
    ("Pack", [U8], {"bits": 2, "radix": 4}, ow.ModelError, "either 'bits', or both"),
    ("Pack", [U8], {"bits": 9}, ow.ModelError, "'bits' is 9, but must be from 1 to 8"),
    ("Pack", [U8], {"radix": 3, "group_size": 40}, ow.ModelError, "overflow i64"),
    ("Pack", [I32], {"bits": 2}, ow.DTypeError, "codes must be u8"),
    ("Pack", [U8[0]], {"bits": 2}, ow.ShapeError, "axis"),
    ("Unpack", [U8, np.int64(13)], {"bits": 2}, ow.ShapeError, "that the count needs"),
    ("Unpack", [U8, np.int64(-1)], {"bits": 2}, ow.ShapeError, "negative extent"),
    ("Unpack", [U8, np.int64(2**62)], {"bits": 8}, ow.ShapeError, "overflows"),
]


@pytest.mark.parametrize("op, inputs, attributes, error, message", REFUSALS)
def test_refusals(evaluator, op, inputs, attributes, error, message):
    with pytest.raises(error, match=message):
        run_node(op, *inputs, opset=29, **attributes)


@pytest.mark.parametrize(
    "nodes, dtype, extents",
    [
        ("y = Pow(rows, columns)", "f32", "n, m"),
        ("y = Sum(rows, rows, rows)", "f32", "n, one"),
        ("c = IsNaN(rows) y = Where(c, columns, columns)", "u8", "n, m"),
        ("y = Less(columns, columns)", "bool", "m"),
        ("y = CastLike(rows, columns)", "u8", "n, one"),
        ("y = BitCast<to = 6>(rows)", "i32", "n, one"),
        ("kept, y = Dropout(rows, , train)", "bool", "n, one"),
        ("y = Pack<bits = 8>(columns)", "u8", "m"),
        ("y = Unpack<bits = 3>(columns, one)", "u8", "one"),
    ],
)
def test_inference(tmp_path, nodes, dtype, extents):
    """No node is left only if folding knows the type and the symbolic shape of y."""
    graph = f"""g (float[n, 1] rows, uint8[m] columns, bool train) => (excess, like) {{
        {nodes}
        n = Shape<end = 1>(rows)
        m = Shape(columns)
        wanted = Concat<axis = 0>({extents})
        found = Shape(y)
        excess = Sub(found, wanted)
        like = CastLike(one, y) }}"""
    source, target = tmp_path / "source.onnx", tmp_path / "target.onnx"
    source.write_bytes(parse(graph, 29, one=np.int64([1])).SerializeToString())
    assert ow.fold(source, target).nodes.after == 0
    feeds = {"rows": F32[:, None], "columns": U8, "train": np.array(False)}
    excess, like = ow.load(target).run(feeds).values()
    assert not excess.any()
    assert like.dtype == DTYPES[dtype]


@pytest.mark.parametrize("train, nodes_left", [(False, 1), (True, 2)])
def test_folding_leaves_a_dropout_that_trains(tmp_path, train, nodes_left):
    graph = "g (float[3] x) => (float[3] y) { kept = Dropout(x, , train) y = Neg(kept) }"
    source = tmp_path / "source.onnx"
    source.write_bytes(parse(graph, train=train).SerializeToString())
    assert ow.fold(source, tmp_path / "target.onnx").nodes.after == nodes_left
