"""Old and new C compilers, which scripts/compilers installs, give the same bits as the system's."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import backends
import opweld as ow
import primitives
import tools
from test_generated_c import CALLS
from test_standalone import check_model

pytestmark = pytest.mark.full
ROOT = Path(__file__).resolve().parent.parent
COMPILERS = {
    folder.name: folder / "bin" / folder.name.split("-")[0]
    for folder in sorted(ROOT.glob("build/compilers/*"))
}
ISAS = [isa for isa in backends.ISAS if isa != "portable512"]
KERNEL_FLAGS = ["-O2", "-fno-math-errno", "-fwrapv", "-fno-tree-vectorize", "-w"]
each_compiler = pytest.mark.parametrize("compiler", COMPILERS.values(), ids=COMPILERS)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    if not shutil.which("micromamba") or tools.are_optional:
        pytest.skip("needs micromamba, on x86-64")
    assert COMPILERS, "run scripts/compilers"
    monkeypatch.chdir(tmp_path)


def run(*command, **options):
    return subprocess.check_output([*map(str, command)], **options)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """The library, the command and print_primitives, built by the oldest GCC."""
    folder = tmp_path_factory.mktemp("build")
    compiler = COMPILERS.get("gcc-9") or pytest.skip("needs GCC 9")
    run("cmake", "-S", ROOT, "-B", folder, f"-DCMAKE_C_COMPILER={compiler}")
    run("cmake", "--build", folder, "--target", "opweld_cli", "--parallel", 2)
    files = [ROOT / "tests/print_primitives.c", folder / "libopweld_internal.a"]
    headers = [f"-I{ROOT}/include", f"-I{ROOT}/src"]
    run(compiler, *headers, *files, "-lm", "-ldl", "-pthread", "-o", folder / "print_primitives")
    return folder


def test_the_library_builds_with_the_oldest_gcc(build):
    printed = run(build / "opweld", "run", ROOT / "examples/model.onnx", "x=[[1,2,3]]", text=True)
    assert "[[2, 0, 6]]" in printed


@pytest.mark.parametrize("isa", [*ISAS, "neondot"])
def test_every_primitive_gives_the_same_bits(build, isa, rng):
    program = primitives.Program(build / "print_primitives", isa)
    Path("main.c").write_text(program.text)
    Path("data").write_bytes(primitives.draw_data(rng))
    gcc, launcher, others = "gcc", [], {name: [path] for name, path in COMPILERS.items()}
    if isa == "neondot":
        gcc, launcher = "aarch64-linux-gnu-gcc", ["qemu-aarch64"]
        others = {n: [*c, "--target=aarch64-linux-gnu"] for n, c in others.items() if "clang" in n}

    def results(compiler):
        run(*compiler, *KERNEL_FLAGS, *program.flags, "-c", "main.c")
        run(gcc, "-static", "main.o", "-o", "main")
        with open("data") as data:
            return program.results(run(*launcher, "./main", stdin=data))

    expected = results([gcc])
    assert len(expected) > 400
    differences = {
        name: [primitive for primitive, bits in results(c).items() if bits != expected[primitive]]
        for name, c in others.items()
    }
    assert differences == dict.fromkeys(others, [])


ROWS = ow.compile("op top(x: f32[N, M]) -> (y: i64[N]) { y[i] = argmax(j: x[i, j]) }")


@each_compiler
@pytest.mark.parametrize("isa", ISAS)
def test_operators(isa, compiler, rng):
    ow.configure(isa=isa, cc=str(compiler))
    x = rng.standard_normal((70, 300), np.float32)
    np.testing.assert_array_equal(ROWS.top(x), x.argmax(1))
    np.testing.assert_allclose(ow.softmax(x), np.exp(x) / np.exp(x).sum(1)[:, None], rtol=1e-5)
    for _, target, like in (call for call in CALLS.values() if call[0] == "assign"):
        source = np.empty_like(like)
        source[...] = rng.integers(100, size=like.shape)
        np.testing.assert_array_equal(ow.assign(np.empty_like(target), source), source)


@each_compiler
@pytest.mark.parametrize("target", ISAS)
def test_standalone_builds(target, compiler, rng):
    check_model("vit", rng, target=target, compiler=compiler, flags=["-O2"])
