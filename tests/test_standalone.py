"""What `opweld build` writes, in programs that have no opweld in them."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import backends
import opweld as ow
import tiny_models
import tools
from bench import models
from onnx_models import parse, run_on_peer
from test_cli import launch, succeed

WARNINGS = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
MEMBER = re.compile(r"(\w+) \*(\w+); /\* (\w+)\[")
PROGRAM = """
#include "m.h"
#include <stdio.h>
#include <stdlib.h>

static void *contents(const char *path, size_t *length) {
    FILE *file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    *length = (size_t)ftell(file);
    rewind(file);
    void *bytes = malloc(*length);
    return fread(bytes, 1, *length, file) == *length && !fclose(file) ? bytes : NULL;
}

static void save(const char *path, const void *bytes, size_t length) {
    FILE *file = fopen(path, "wb");
    fwrite(bytes, 1, length, file);
    fclose(file);
}

static size_t count(const int64_t *shape, size_t bytes) {
    return bytes ? (size_t)*shape * count(shape + 1, bytes - sizeof *shape) : 1;
}

#define CHECK(call) if ((status = (call))) return printf("%d %s", status, why), 1

int main(int words, char **word) {
    m_status status; m_weights weights; m_sizes sizes; m_shapes shapes; m_inputs in; m_outputs out;
    const char *why;
    size_t bytes, length[32];
    for (int i = 2; i < words; i++) ((int64_t *)&sizes)[i - 2] = atoll(word[i]);
    CHECK(m_load(&weights, "m.weights", &why));
    INPUTS
#if HAS_RUN
    CHECK(m_measure(&sizes, &shapes, &bytes, &why));
    bytes /= (size_t)atoi(word[1]);
    char *workspace = malloc(bytes + 1);
    OUTPUTS
    CHECK(m_run(&weights, &sizes, &in, &out, workspace + 1, bytes, &why));
#else
    m_results results = {.workspace_bytes = 0};
    do {
        bytes = results.workspace_bytes;
        char *workspace = malloc(bytes + 1);
        status = m_compute(&weights, &sizes, &in, &results, workspace + 1, bytes, &why);
    } while (status == M_BAD_WORKSPACE && results.workspace_bytes > bytes);
    CHECK(status);
    out = results.outputs;
    shapes = results.shapes;
#endif
    SAVE
    printf("%zu", bytes);
    m_close(&weights);
    return 0;
}
"""
SEED = 7
TYPES = {"f32": np.float32, "i64": np.int64, "i32": np.int32, "f16": np.float16, "u8": np.uint8}


class Program:
    """A build, with a program that reads its inputs from files and writes all its tensors."""

    def __init__(self, subject, target=backends.BEST_ISA, compiler="gcc", flags=("-O1",)):
        self.printed = succeed(f"build {subject} -o . --name m --target {target}")
        structures = re.findall(r"\{([^{]*)\} m_(?:in|out)puts;", Path("m.h").read_text())
        self.inputs, self.outputs = (MEMBER.findall(text) for text in structures)
        Path("main.c").write_text(self.source())
        self.command = ["./main"]
        if target.startswith("neon") and platform.machine() != "aarch64":
            compiler = tools.require(shutil.which("aarch64-linux-gnu-gcc"), "a compiler for Arm")
            self.command.insert(0, tools.require(shutil.which("qemu-aarch64"), "qemu-user"))
            flags = [*flags, "-static"]
        files = ["main.c", "m.c", "-o", "main", "-lm"]
        flags = [*flags, f"-DHAS_RUN={int('m_run(' in Path('m.h').read_text())}"]
        subprocess.run([compiler, *WARNINGS, *flags, *files], check=True)

    def source(self):
        inputs, outputs, after = [], [], ["(void)contents, (void)count, (void)length;"]
        if "uint64_t seed;" in Path("m.h").read_text():
            inputs.append(f"in.seed = {SEED};")
        for i, (_, name, _) in enumerate(self.inputs):
            inputs.append(f'in.{name} = contents("{name}", &length[{i}]);')
            after.append(f'save("{name}", in.{name}, length[{i}]);')
        for kind, name, _ in self.outputs:
            size = f"sizeof({kind}) * count(shapes.{name}, sizeof shapes.{name})"
            outputs.append(f"out.{name} = malloc({size});")
            after.append(f'save("{name}", out.{name}, {size});')
            after.append(f'save("{name}.shape", shapes.{name}, sizeof shapes.{name});')
        parts = {"INPUTS": inputs, "OUTPUTS": outputs, "SAVE": after}
        return re.sub("|".join(parts), lambda word: "\n".join(parts[word[0]]), PROGRAM)

    def attempt(self, sizes, feed, workspace_divisor=1):
        for (_, name, _), array in zip(self.inputs, feed, strict=True):
            np.asarray(array).tofile(name)
        command = [*self.command, *map(str, (workspace_divisor, *sizes))]
        environment = {"ASAN_OPTIONS": "detect_leaks=0", "OMP_NUM_THREADS": "3"}
        return subprocess.run(
            command, stdout=subprocess.PIPE, text=True, env=environment, check=False
        )

    def run(self, sizes, *feed):
        result = self.attempt(sizes, feed)
        assert result.returncode == 0, result.stdout
        self.workspace_bytes = int(result.stdout)
        return [
            np.fromfile(name, TYPES[kind]).reshape(np.fromfile(f"{name}.shape", np.int64))
            for _, name, kind in self.outputs
        ]

    def refusal(self, sizes, *feed, **options):
        number, message = self.attempt(sizes, feed, **options).stdout.split(" ", 1)
        return re.findall(r"M_(\w+),", Path("m.h").read_text())[int(number)], message


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def check_model(name, rng, **options):
    model = tiny_models.load(name)
    onnx.save(model, "model.onnx")
    program = Program("model.onnx", **options)
    for sizes in [(1, 70), (3, 37), (2, 1)]:
        feed = tiny_models.draw_feed(model, rng, *sizes)
        results = program.run(sizes[: 1 if "pixel_values" in feed else 2], *feed.values())
        assert models.worst_error(results, run_on_peer(model, feed)) < 1e-4
    return program, model


@pytest.mark.parametrize(
    ("name", "target"),
    [("resnet18", "neon"), in_full("minilm", "neon"), in_full("mobilenetv2", "neon")],
)
def test_a_model_for_arm(name, target, rng):
    check_model(name, rng, target=target)


@pytest.mark.full
@pytest.mark.parametrize("name", models.NAMES)
def test_a_model_touches_only_its_own_memory(name, rng):
    check_model(name, rng, flags=["-O1", "-fopenmp", "-fsanitize=address"])


@pytest.mark.full
@pytest.mark.parametrize("target", [isa for isa in backends.ISAS if isa != "portable512"])
@pytest.mark.parametrize("compiler", backends.COMPILERS)
@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_any_compiler_builds_for_any_target(target, compiler, level, rng):
    check_model("vit", rng, target=target, compiler=compiler, flags=[level])


def test_a_model_gives_the_same_bits_and_refuses_bad_input(rng):
    program, model = check_model("minilm", rng, flags=["-O2", "-fopenmp"])
    assert program.printed.endswith("batch: from 1 on\nsequence: from 1 to 512\n")
    feed = tiny_models.draw_feed(model, rng, 1, 512)
    ids, *others = feed.values()
    expected = list(ow.load("model.onnx").run(feed).values())
    np.testing.assert_equal(program.run((1, 512), ids, *others), expected)

    def refusal(sizes=(1, 512), ids=ids, **options):
        return program.refusal(sizes, ids, *others, **options)

    assert refusal((1, 513)) == ("BAD_SIZE", "sequence must be at most 512")
    assert refusal((0, 5)) == ("BAD_SIZE", "batch must be at least 1")
    assert refusal((2**62, 5))[0] == "BAD_SIZE"
    assert refusal(workspace_divisor=9)[0] == "BAD_WORKSPACE"
    status, message = refusal(ids=ids + 200)
    assert status == "BAD_INDEX" and "word_embeddings" in message

    weights = Path("m.weights")
    whole = weights.read_bytes()
    for length in (0, 30, len(whole) - 1):
        weights.write_bytes(whole[:length])
        assert refusal() == ("BAD_WEIGHTS", "the weights file is cut short")
    for place in (64, len(whole) // 2, len(whole) - 1):
        weights.write_bytes(whole[:place] + bytes([whole[place] ^ 128]) + whole[place + 1 :])
        assert refusal() == ("BAD_WEIGHTS", "the weights file is damaged")
    weight = max(model.graph.initializer, key=lambda weight: len(weight.raw_data))
    weight.raw_data = bytes(len(weight.raw_data))
    onnx.save(model, "retrained.onnx")
    succeed("build retrained.onnx -o other --name m")
    shutil.copy("other/m.weights", weights)
    assert refusal() == ("BAD_WEIGHTS", "the weights file belongs to another model or build")
    weights.unlink()
    assert refusal()[0] == "BAD_FILE"


@pytest.mark.parametrize("target", ["neon", in_full(backends.BEST_ISA)])
def test_the_core_operators(target, rng):
    shapes = [(1, 1), (3, 70), (130, 5), (700, 900)]
    program = Program("assign target=f16[N,M] source=f32[N,M]", target)
    for shape in shapes:
        source = rng.standard_normal(shape, np.float32)
        program.run(shape, np.zeros(shape, np.float16), source)
        np.testing.assert_array_equal(np.fromfile("target", np.float16), source.ravel().astype("e"))
    program = Program("one_hot indices=i64[N] on_value=2.5", target)
    for count, depth in shapes:
        labels = rng.integers(-1, depth + 1, count)
        expected = 2.5 * (labels[:, None] == np.arange(depth))
        np.testing.assert_array_equal(program.run((count, depth), labels)[0], expected)
    program = Program("equal_count x=u8[N,M] y=i32[N,M]", target)
    for shape in shapes:
        x, y = rng.integers(3, size=shape, dtype=np.uint8), rng.integers(3, size=shape, dtype="i")
        assert program.run(shape, x, y)[0] == np.sum(x == y)
    program = Program("constant_of_shape shape=[N,M] value=i32[]", target)
    for shape in shapes:
        np.testing.assert_array_equal(program.run(shape, np.int32(-7))[0], np.full(shape, -7))


def test_an_operator_takes_its_inputs_from_its_signature(rng):
    Path("ops.ow").write_text("""
        op blend(x: f32[N, K], w: f32[K, 20], rate: f32) -> (y: f32[N - 2, 20]) {
            y[i, j] = rate * sum(k: x[i + 2, k] * w[k, j])
        }""")
    program = Program("ops.ow K=9", compiler=backends.COMPILERS[-1])
    assert program.printed.endswith("N: from 2 on\n")
    for count in (2, 3, 4, 200):
        x, w = (rng.integers(5, size=shape).astype("f") for shape in [(count, 9), (9, 20)])
        np.testing.assert_array_equal(program.run([count], x, w, np.float32(2))[0], 2 * x[2:] @ w)


def test_a_signature_may_compute_its_extents(rng):
    Path("ops.ow").write_text("""
        op noisy(x: f32[2 * N + 1], scale: f32[N], seed: u64) -> (y: f32[2 * N], z: i32[N]) {
            w = [0.25, 0.5, 0.25]
            noise = normal([N], seed)
            y[2 * i] = relu(sum(k: w[k] * x[2 * i + k]))
            y[2 * i + 1] = scale[i] * noise[i]
            z[i] = popcount(i32(i) ^ 0xff)
        }""")
    program = Program("ops.ow")
    assert program.printed.endswith("N: from 0 on\n")
    assert "f32[2 * N + 1]" in Path("m.h").read_text()
    for count in (0, 1, 75):
        x, scale = (rng.integers(-5, 5, size).astype("f") for size in (2 * count + 1, count))
        y, z = program.run([count], x, scale, np.uint64(9))
        assert np.array_equal(y[::2], np.maximum(x[:-1:2] + 2 * x[1::2] + x[2::2], 0) / 4)
        assert np.array_equal(y[1::2], scale * ow.normal([count], 9))
        assert z.tolist() == [(i ^ 0xFF).bit_count() for i in range(count)]


def build(text, words="", **weights):
    model = parse(text, **weights)
    onnx.save(model, "model.onnx")
    return Program(f"model.onnx {words}", flags=["-O0", "-fsanitize=address"]), model


def compare(program, model, sizes, fixed=(), **feed):
    """With ONNX Runtime. The header has no scalars."""
    expected = run_on_peer(model, {**feed, **dict(fixed)})
    for result, wanted in zip(program.run(sizes, *feed.values()), expected, strict=True):
        np.testing.assert_allclose(result, np.atleast_1d(wanted), atol=1e-5, strict=True)


BRANCH = """g (float[n, 3] x, int64 rate) => (y) {
    high = Equal(rate, usual)
    y = If(high) <then_branch = a () => (p) { p = MatMul(x, w) },
                  else_branch = b () => (q) { r = MatMul(x, w)  q = Concat<axis = 0>(r, r) }>
}"""


def test_branches_share_their_weights_and_a_fixed_input_chooses_one(rng):
    weights = {"usual": np.int64(16000), "w": rng.standard_normal((3, 2048), "f")}
    program, model = build(BRANCH, **weights)
    for n, rate in [(2, 16000), (5, 8000), (0, 16000), (1, -1), (0, 0)]:
        compare(program, model, [n], x=rng.standard_normal((n, 3), "f"), rate=np.array(rate))
    assert Path("m.weights").stat().st_size < 1.1 * weights["w"].nbytes
    program, model = build(BRANCH, "rate=8000", **weights)
    compare(program, model, [4], {"rate": np.array(8000)}, x=rng.standard_normal((4, 3), "f"))
    assert "m_measure(" in Path("m.h").read_text()


def test_a_list_fixes_an_input(rng):
    text = "g (float[n, 6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }"
    program, model = build(text, "shape=[-1,2]")
    compare(program, model, [5], {"shape": np.int64([-1, 2])}, x=rng.standard_normal((5, 6), "f"))


@pytest.mark.full
def test_fed_axes_and_bounds(rng):
    nodes = "t = Slice(x, start, end)  y = ReduceSum(t, axes)"
    text = f"g (float[9, 3] x, int64[1] start, int64[1] end, int64[1] axes) => (y) {{ {nodes} }}"
    program, model = build(text, "start=[2]")
    assert "may take more" not in program.printed
    x = rng.standard_normal((9, 3), "f")
    for end, axis in [(5, 0), (-2, 1), (2**63 - 1, -1), (0, -2), (900, 0)]:
        fixed = {"start": np.int64([2])}
        compare(program, model, [], fixed, x=x, end=np.int64([end]), axes=np.int64([axis]))
    assert program.refusal([], x, np.int64([5]), np.int64([2]))[0] == "BAD_INPUT"


def test_a_shape_that_depends_on_data(rng):
    program, model = build("g (float[n, 4] x) => (at, y) { y = Neg(x)  at = NonZero(x) }")
    assert program.printed.endswith("n: from 0 on\n")
    for n, chance in [(3, 0.5), (300, 0.5), (2, 0), (0, 1)]:
        compare(program, model, [n], x=np.float32(rng.random((n, 4)) < chance))


def test_fed_scales(rng):
    program, model = build("g (float[1, 2, 4] x, float[3] a) => (y) { y = Resize(x, , a) }")
    assert "may take more" not in program.printed
    x = rng.standard_normal((1, 2, 4), "f")
    for scales in [(1, 1, 2), (1, 2, 1), (2, 1, 0.5), (1, 3, 2), (1, 1, 0.125)]:
        compare(program, model, [], x=x, a=np.float32(scales))
    assert program.refusal([], x, np.float32([1, 1, -2]))[0] == "BAD_INPUT"


def test_measured_extents_whose_product_must_match(rng):
    """As for DINO's position embeddings. The constant scales leave one variant after the Resize."""
    text = """g (float[1, 1, h, w] x) => (y) {
        size = Shape<start = 2>(x)  real = Cast<to = 1>(size)  part = Div(real, four)
        scales = Concat<axis = 0>(ones, part)  grown = Resize<mode = "linear">(table, , scales)
        flat = Flatten(x)  positions = Flatten(grown)  y = Add(flat, positions) }"""
    table = rng.standard_normal((1, 1, 4, 4), "f")
    program, model = build(text, table=table, four=np.float32(4), ones=np.float32([1, 1]))
    assert "stays" not in program.printed and "may take more" not in program.printed
    for size in [(6, 9), (12, 5), (1, 7)]:
        compare(program, model, size, x=rng.standard_normal((1, 1, *size), "f"))


def test_a_loop_runs_in_the_same_workspace_however_long(rng):
    body = "b (int64 i, bool on, float[n] a) => (bool on, c) { t = Sin(a)  c = Add(t, x) }"
    program, model = build(f"g (float[n] x, int64 m) => (y) {{ y = Loop(m, , x) <body = {body}> }}")
    needs = []
    for trips in (0, 1, -2, 10, 100_000):
        compare(program, model, [50], x=np.full(50, 2, "f"), m=np.array(trips))
        needs.append(program.workspace_bytes)
    assert needs[-1] == needs[-2]


def test_a_loop_that_data_ends_gathers_its_rows():
    body = """b (int64 i, bool on, float a) => (bool more, float c, float row) {
        c = Add(a, one)  more = Less(c, end)  row = Mul(c, c) }"""
    nodes = f"last, rows = Loop(, yes, x) <body = {body}>"
    text = f"g (float x, float end) => (last, rows) {{ {nodes} }}"
    program, model = build(text, one=np.float32(1), yes=np.array(True))
    for end in (1, 16, 17, 100):
        compare(program, model, [], x=np.array(0, "f"), end=np.array(end, "f"))


def test_a_scan_is_measured_from_its_sizes(rng):
    body = (
        "b (float[2] a, float[2] row) => (float[2] c, float[2] d) { c = Add(a, row)  d = Neg(c) }"
    )
    nodes = f"last, y = Scan(start, x) <num_scan_inputs = 1, body = {body}>"
    program, model = build(f"g (float[2] start, float[n, 2] x) => (last, y) {{ {nodes} }}")
    assert "m_measure(" in Path("m.h").read_text()
    for n in (1, 2, 40):
        compare(program, model, [n], start=np.ones(2, "f"), x=rng.standard_normal((n, 2), "f"))


def test_a_seed_gives_the_numbers_of_the_library():
    program, _ = build("g (float[n] x) => (y) { y = RandomNormalLike(x) }")
    x = np.zeros(9, "f")
    expected = ow.load("model.onnx", seed=SEED).run({"x": x})["y"]
    np.testing.assert_array_equal(program.run([9], x)[0], expected)


def test_variants_may_differ_in_rank():
    program, _ = build("g (float[n, 2] x) => (y) { y = Squeeze(x) }")
    assert "int y_rank;" in Path("m.h").read_text()
    assert [program.run([n], np.ones((n, 2), "f"))[0].shape for n in (3, 1)] == [(3, 2), (2, 1)]


@pytest.mark.parametrize(
    "nodes",
    [
        'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)',
        in_full(
            """t = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)
            y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(t)"""
        ),
        """s = Shape(x)  r = Neg(s)  m = Mod(r, multiples)  p = Concat<axis = 0>(zeros, m)
        y = Pad(x, p)""",
    ],
)
def test_every_size_that_is_printed_is_served(nodes, rng):
    weights = {"w": rng.random((2, 1, 3, 3), "f"), "multiples": [1, 1, 8, 8], "zeros": [0] * 4}
    program, model = build(f"g (float[1, 1, h, v] x) => (y) {{ {nodes} }}", **weights)
    printed = re.search(r"\nh: from (\d+) on\nv: from \1 on\n$", program.printed)
    least = max(int(printed[1]), 1)
    for sizes in [(224, 224), *((least + i, least + 3 * i % 10) for i in range(10))]:
        compare(program, model, sizes, x=rng.random((1, 1, *sizes), "f"))


def test_stencils_in_a_row_keep_their_sizes_free(rng):
    Path("ops.ow").write_text("""
        op twice(x: f32[H, W]) -> (y: f32[H - 4, W - 4]) {
            t[i in 0..H - 2, j in 0..W - 2] = sum(a in 0..3, b in 0..3: x[i + a, j + b])
            y[i, j] = sum(a in 0..3, b in 0..3: t[i + a, j + b])
        }""")
    program = Program("ops.ow")
    assert program.printed.endswith("H: from 4 on\nW: from 4 on\n")
    for shape in [(5, 5), (300, 7), (6, 140)]:
        y = x = rng.integers(5, size=shape).astype("f")
        for _ in range(2):
            y = np.lib.stride_tricks.sliding_window_view(y, (3, 3)).sum((2, 3))
        np.testing.assert_array_equal(program.run(shape, x)[0], y)


def test_a_relation_between_sizes_is_printed(rng):
    Path("ops.ow").write_text(
        "op f(q: f32[Q], x: f32[K]) -> (y: f32[K]) { y[k] = q[k / 2] * x[k] }"
    )
    program = Program("ops.ow")
    assert "K: from 0 on\nonly where 0 <= Q - (K - 1) / 2 - 1\n" in program.printed
    q, x = rng.random(500, "f"), rng.random(1000, "f")
    np.testing.assert_array_equal(program.run((500, 1000), q, x)[0], q.repeat(2) * x)
    assert program.refusal((499, 1000), q, x)[0] == "BAD_SIZE"


def test_equal_sizes_may_have_different_names(rng):
    text = "g (float[a, b] x, float[c, d] z) => (y) { t = Transpose(z)  y = MatMul(x, t) }"
    program, model = build(text)
    assert re.search("b == d|d == b", program.printed)
    compare(program, model, (3, 200, 4, 200), x=np.ones((3, 200), "f"), z=np.ones((4, 200), "f"))
    assert program.refusal((1, 2, 1, 3), np.ones(2, "f"), np.ones(3, "f"))[0] == "BAD_SIZE"


def test_a_heavy_loop_of_an_operator(rng):
    Path("ops.ow").write_text("""
        op recur(x: f32[T, 576], w: f32[576, 576]) -> (y: f32[T, 576]) {
            h[j in 0..576] = f32(0)
            for t in 0..T {
                h[j] = tanh(x[t, j] + sum(k: h[k] * w[k, j]))
                y[t, j] = h[j]
            }
        }""")
    program = Program("ops.ow")
    x, w = rng.standard_normal((9, 576), "f"), rng.standard_normal((576, 576), "f") / 24
    rows = [np.zeros(576)]
    for row in x:
        rows.append(np.tanh(row + rows[-1] @ w))
    np.testing.assert_allclose(program.run([9], x, w)[0], rows[1:], atol=1e-4)
    assert "for (r[" in Path("m.c").read_text()


@pytest.mark.parametrize("subject", ["softmax x=f32[N,9]", "one_hot indices=i64[N] on_value=2.5"])
def test_an_operator_needs_no_weights_file(subject):
    succeed(f"build {subject} -o . --name m")
    assert Path("m.weights").stat().st_size == 64
    assert "#define NEEDS_WEIGHTS 0" in Path("m.c").read_text()


def test_an_output_may_touch_an_input_but_not_overlap_it():
    Path("ops.ow").write_text("op f(x: f32[N]) -> (y: f32[N - 1]) { y[i] = x[N - 1 - i] }")
    succeed("build ops.ow -o . --name m")
    Path("main.c").write_text("""
        #include "m.h"
        #include <stdio.h>
        int main(void) {
            static float x[20], space[4096];
            for (int at = 0; at < 9; at++)
                printf("%d", m_run(NULL, &(m_sizes){4}, &(m_inputs){x + 3}, &(m_outputs){x + at},
                                   space, sizeof space, NULL) == M_BAD_ARGUMENT);
        }""")
    subprocess.run(["cc", "main.c", "m.c", "-lm"], check=True)
    assert subprocess.check_output("./a.out") == b"011111100"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates older x86 processors")
@pytest.mark.parametrize(
    ("target", "processor", "suits"),
    [
        ("sse2", "Nehalem", True),
        ("avx2", "SandyBridge", False),
        ("avx2", "Haswell", True),
        ("avx2", "Haswell,-xsave", False),  # the system does not save the wide registers
        ("avx2vnni", "Haswell", True),  # it has no integer product
        ("avx512", "Haswell", False),
    ],
)
def test_a_processor_without_the_vector_set_is_refused(target, processor, suits):
    program = Program("equal_count x=i32[N] y=i32[N]", target)
    qemu = tools.require(shutil.which("qemu-x86_64"), "qemu-user")
    program.command = [qemu, "-cpu", processor, *program.command]
    feed = np.int32([1, 2, 3]), np.int32([1, 0, 3])
    if suits:
        assert program.run([3], *feed)[0] == 2
    else:
        assert program.refusal([3], *feed)[0] == "BAD_PROCESSOR"


def test_two_builds_link_together_and_need_only_the_c_library():
    for name in ("first", "second"):
        succeed(f"build relu x=f32[N] -o . --name {name}")
    subprocess.run(["cc", "-shared", "-fPIC", "first.c", "second.c", "-Wl,-z,defs"], check=True)
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "a.out"], text=True)
    assert {line.split()[-1].split("_")[0] for line in listing.splitlines()} == {"first", "second"}


def test_names_reach_the_code_only_as_inert_text():
    model = parse("g (float[n, 2] x, int64[3] at) => (y) { y = Gather(x, at) }")
    graph, name = model.graph, '*/ "\\\n#error ??/ é /*'
    graph.input[0].name = graph.node[0].input[0] = name
    graph.input[1].name = graph.node[0].input[1] = "int"
    graph.output[0].name = graph.node[0].output[0] = graph.node[0].name = f"0{name}"
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    onnx.save(model, "model.onnx")
    x = np.float32([[1, 2], [3, 4]])
    np.testing.assert_array_equal(Program("model.onnx").run([2], x, [1, 0, 1])[0], x[[1, 0, 1]])


@pytest.mark.parametrize(
    ("nodes", "words", "status", "message"),
    [
        ("y = Relu(x)", "x=[[1]]", 1, "for 'x' are not those that the model declares"),
        ("y = Relu(x)", "--target avx2,neon", 2, "build takes one --target"),
        ("t = Transpose<perm = [1]>(x)  y = Relu(t)", "", 1, "the Transpose node"),
        ("y = Relu(x)", "m=3", 1, "no input or free size 'm'"),
        ("y = Relu(x)", "n=-1", 1, "n is a size"),
        ("y = Relu(x)", "x=f32[", 1, "x takes a type and a shape"),
        ("y = Relu(x)", "x=f64[4]", 1, "for 'x' are not those that the model declares"),
        ("y = Relu(x)", "--name 9lives", 2, "--name takes a letter"),
        ("y = Relu(x)", "--target mmx", 2, "--target takes"),
    ],
)
def test_what_cannot_be_built_writes_nothing(nodes, words, status, message):
    onnx.save(parse(f"g (float[n] x) => (y) {{ {nodes} }}"), "model.onnx")
    result = launch(f"build model.onnx -o built {words}")
    assert result.returncode == status and re.search(message, result.stderr)
    assert not Path("built").exists()


def test_a_size_that_the_code_depends_on_must_be_fixed():
    Path("ops.ow").write_text(
        "op f(x: f32[N]) -> (y: f32[N]) {\n tile y[0] (max = N)\n y[i] = x[i] }"
    )
    assert "N cannot stay free" in launch("build ops.ow -o built").stderr
    assert not Path("built").exists()
    succeed("build ops.ow N=64 -o built")
