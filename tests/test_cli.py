"""The opweld command, run as a user runs it, with NumPy as the oracle."""

import os
import re
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples" / "ops.ow"
TYPES = ["bool", "float16", "float32", "float64"] + [
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]
COPY = "op copy<T>(x: T[A...]) -> (y: T[A...]) { y[a...] = x[a...] }\n"


def find_command() -> str:
    command = shutil.which("opweld", path=Path(sys.executable).parent) or shutil.which("opweld")
    assert command, "opweld is neither beside Python nor on PATH"
    return command


@pytest.fixture(scope="module")
def kernel_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPWELD_CACHE", str(folder))
        patch.delenv("OPWELD_DEVICE", raising=False)
        yield folder


@pytest.fixture(autouse=True)
def scratch_folder(kernel_cache: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    Path("copy.ow").write_text(COPY)
    shutil.copy(EXAMPLES, "ops.ow")


def launch(line: str, *more: str, **options: Any) -> subprocess.CompletedProcess[str]:
    options.setdefault("stdout", subprocess.PIPE)
    words = [find_command(), *line.split(), *more]
    return subprocess.run(words, stderr=subprocess.PIPE, text=True, check=False, **options)


def succeed(line: str, *more: str, **options: Any) -> str:
    result = launch(line, *more, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def refuse(line: str, status: int = 1, **options: Any) -> str:
    """Returns the message, having checked that no file appeared."""
    files = {path for path in Path().rglob("*") if path.is_file()}
    result = launch(line, **options)
    assert result.returncode == status, result.stderr
    assert not result.stdout
    assert {path for path in Path().rglob("*") if path.is_file()} == files
    return result.stderr


def assert_saved(path: str, expected: Any) -> None:
    np.testing.assert_array_equal(np.load(path), expected, strict=True)


def assert_copies_as(expected: Any) -> None:
    succeed("run copy.ow x=x.npy -o out --device eval")
    assert_saved("out/y.npy", expected)


def write_npy(header: str, data: bytes = b"") -> None:
    length = len(header).to_bytes(2, "little")
    Path("x.npy").write_bytes(b"\x93NUMPY\1\0" + length + header.encode() + data)


def test_help_examples_work() -> None:
    np.save("labels.npy", [3, 1])
    np.save("x.npy", np.ones(5, np.float32))
    shutil.copy(EXAMPLES.with_name("model.onnx"), "model.onnx")
    examples = succeed("--help").split("examples:\n")[1].splitlines()
    assert len(examples) >= 3
    for example in examples:
        assert succeed(example.strip().removeprefix("opweld"))


@pytest.mark.parametrize("command", "run explain bench fold build operators info cache".split())
def test_each_command_has_its_own_help(command) -> None:
    text = succeed(f"{command} --help")
    assert text == succeed(f"help {command}") and text.startswith(f"usage: opweld {command}")
    examples = text.split("examples:\n")[1].splitlines()
    assert examples and all(line.split()[:2] == ["opweld", command] for line in examples)


def test_version() -> None:
    assert re.fullmatch(r"opweld \d+\.\d+\.\d+\n", succeed("--version"))


def test_info(kernel_cache: Path) -> None:
    lines = succeed("info --threads 3 --device eval").splitlines()
    facts = {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
    assert os.access(facts["compiler"], os.X_OK)
    assert facts["cache"].startswith(str(kernel_cache))
    assert facts["threads"] == "3"
    assert facts["device"].startswith("eval")


def test_info_lists_devices_or_what_is_missing(tmp_path: Path) -> None:
    printed = succeed("info --device opencl")
    assert re.search(r"^device: +opencl:0 \(available: .* opencl\)$", printed, re.MULTILINE)
    assert re.search(r"^opencl:0: +\S.*, \d+\.\d GiB", printed, re.MULTILINE)
    hidden = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    hidden.pop("OCL_ICD_FILENAMES", None)
    printed = succeed("info", env=hidden)
    assert re.search(r"^cuda: +none \(.*(CUDA|cuda).*\)$", printed, re.MULTILINE)
    assert re.search(r"^opencl: +none \(.*(OpenCL|opencl).*\)$", printed, re.MULTILINE)
    assert "(available: cpu eval)" in printed
    assert "opencl" in refuse("run copy.ow x=[1] -o out --device opencl", env=hidden).lower()


def test_explaining_for_a_gpu_needs_none() -> None:
    line = "explain softmax x=f32[64,1000]"
    assert "__global__" in succeed(f"{line} --emit cuda")
    assert "__kernel" in succeed(f"{line} --emit opencl --device cuda:50")
    assert succeed(f"{line} --emit c --device cuda:50") == succeed(f"{line} --emit c")
    assert succeed(f"{line} --emit loops --device cuda:50") != succeed(f"{line} --emit loops")


@pytest.mark.full
def test_bench_on_a_device() -> None:
    lines = succeed("bench copy.ow x=f32[1000] --device opencl").splitlines()
    assert lines[0].startswith("copy on opencl:0: ")
    assert [line.split()[0] for line in lines[2:]] == ["0", "total"]
    assert float(lines[2].split()[1]) > 0


@pytest.mark.parametrize("device", ["cpu", "eval", "opencl"])
def test_one_hot_into_a_folder(device: str) -> None:
    labels = np.random.default_rng(0).integers(0, 10, (5, 7))
    np.save("labels.npy", labels)
    printed = succeed(f"run one_hot indices=labels.npy depth=10 axis=1 -o a/b --device {device}")
    assert printed == "a/b/y.npy: f32[5, 10, 7]\n"
    assert_saved("a/b/y.npy", np.eye(10, dtype=np.float32)[labels].transpose(0, 2, 1))
    assert os.listdir("a/b") == ["y.npy"]
    assert Path("a/b/y.npy").stat().st_mode == Path("labels.npy").stat().st_mode


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("equal_count x=[1,2,3] y=[1,0,3]", "n: i32[1]\n[2]"),
        ("equal_count x=[true,False] y=[true,true] T=int64", "n: i64[1]\n[1]"),
        ("one_hot indices=[1,0] depth=2 off_value=-0.1", "y: f32[2, 2]\n[[-0.1, 1],\n [1, -0.1]]"),
        ("constant_of_shape shape=[] value=true dtype=bool", "y: bool[]\ntrue"),
        ("constant_of_shape shape=[2,0]", "y: f32[2, 0]\n[]"),
        ("constant_of_shape shape=[1] value=-inf dtype=f16", "y: f16[1]\n[-inf]"),
        (f"constant_of_shape shape=[1] value={2**64 - 1} T=u64", f"y: u64[1]\n[{2**64 - 1}]"),
        (f"copy.ow x=[1,{2**64 - 1}] T=u64", f"y: u64[2]\n[1, {2**64 - 1}]"),
        (f"copy.ow x=[{-(2**63)}]", f"y: i64[1]\n[{-(2**63)}]"),
        ("copy.ow x=[1,2.5,nan,1e3,]", "y: f32[4]\n[1, 2.5, nan, 1000]"),
        ("copy.ow x=[0.1234567890123] dtype=f64", "y: f64[1]\n[0.1234567890123]"),
        ("ops.ow:blur x=[1,2,6,4,8]", "y: f32[3]\n[3, 4, 6]"),
        ("ops.ow:delay x=[1,2,3]", "y: f32[3]\n[0, 1, 2]"),
        ("ops.ow:row_range x=[[3,1,2]]", "low: i64[1]\n[1]\nhigh: i64[1]\n[3]"),
        ("assign target=[0,0] source=[1,2]", "target: i64[2]\n[1, 2]"),
        ("assign target=[0.0,0] source=1.5", "target: f32[2]\n[1.5, 1.5]"),
        ("assign target=[true,true] source=[0,5]", "target: bool[2]\n[false, true]"),
        ("assign target=0 source=7 dtype=u8", "target: u8[]\n7"),
        ("ops.ow:sgd_step w=[1,2] grad=[2,2] rate=0.25", "w: f32[2]\n[0.5, 1.5]"),
    ],
)
def test_literals(line: str, expected: str) -> None:
    assert succeed(f"run {line}") == expected + "\n"


def test_a_literal_may_have_spaces() -> None:
    assert succeed("run copy.ow", "x=[ [1, 2] ]") == "y: i64[1, 2]\n[[1, 2]]\n"


def test_each_mut_literal_takes_the_type_of_its_parameter() -> None:
    Path("mix.ow").write_text("op mix(a: mut u8[N], b: mut f64[N]) { a[i] = a[i] + u8(b[i]) }")
    assert succeed("run mix.ow a=[255] b=[2.123456789012]") == (
        "a: u8[1]\n[1]\nb: f64[1]\n[2.123456789012]\n"
    )


def test_paths_may_look_like_other_things() -> None:
    Path("a:b.ow").write_text(COPY)
    np.save("f32[2]=1.npy", [4, 5])
    for operator in ("a:b.ow", "a:b.ow:copy"):
        assert succeed(f"run {operator} x=f32[2]=1.npy") == "y: i64[2]\n[4, 5]\n"


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("byte_order", "<>")
def test_npy_types(dtype: str, byte_order: Any) -> None:
    values = np.arange(-300, 300, 50).reshape(3, 4).astype(dtype)
    np.save("x.npy", values.astype(values.dtype.newbyteorder(byte_order)))
    assert_copies_as(values)


@pytest.mark.parametrize("dtype", TYPES)
def test_npy_types_by_every_name_that_numpy_has(dtype: str) -> None:
    letters = [order + letter for letter in np.typecodes["All"] for order in ("", "<", ">", "=")]
    names = [name for name in np.sctypeDict if isinstance(name, str) and len(name) > 1]
    for descr in (d for d in letters + names if np.dtype(d).name == dtype):
        data = np.array([0, 1, 100], descr).tobytes()
        write_npy(f"{{u'descr': '{descr}', 'fortran_order': False, 'shape': (3,)}}", data)
        assert_copies_as(np.load("x.npy").astype(dtype))


def test_npy_bfloat16() -> None:
    values = np.array([1.5, -3e38, 1e-20], ml_dtypes.bfloat16)
    np.save("x.npy", values)
    assert succeed("run copy.ow x=x.npy -o out") == "out/y.npy: bf16[3]\n"
    assert Path("out/y.npy").read_bytes() == Path("x.npy").read_bytes()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (5,), (2, 0, 3), (2, 3, 4), (1,) * 30 + (2, 3)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_layouts(version: tuple[int, int], shape: tuple[int, ...], order: Any) -> None:
    values = np.asarray(np.random.default_rng(0).random(shape), order=order)
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, values, version)
    assert_copies_as(values)


def test_npy_from_another_writer() -> None:
    write_npy('{"shape":(2L,),"fortran_order":False,"descr":"u1"}', b"\5\6")
    assert_copies_as(np.array([5, 6], np.uint8))


def test_npy_from_a_pipe() -> None:
    np.save("x.npy", np.arange(100_000))
    with subprocess.Popen(["cat", "x.npy"], stdout=subprocess.PIPE) as source:
        succeed("run copy.ow x=/dev/stdin -o out", stdin=source.stdout)
    assert_saved("out/y.npy", np.arange(100_000))


def test_npy_cut_at_any_byte() -> None:
    np.save("x.npy", np.arange(3, dtype=np.int16))
    whole = Path("x.npy").read_bytes()
    for length in range(len(whole)):
        Path("x.npy").write_bytes(whole[:length])
        message = refuse("run copy.ow x=x.npy -o out")
        assert "x.npy is cut short" in message
    assert "i16[3] needs 6 bytes, and has 5" in message


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (np.array([None]), "Python objects ('|O')"),
        (np.array([1j]), "'<c16'"),
        (np.array(["text"]), "'<U4'"),
        (np.zeros(1, [("age", "i4")]), "records"),
    ],
)
def test_npy_of_unsupported_types(values: Any, words: str) -> None:
    np.save("x.npy", values)
    assert words in refuse("run copy.ow x=x.npy")


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        (f"'shape': ({2**40}, {2**40})}}", f"f32[{2**40}, {2**40}] overflow"),
        (f"'shape': ({2**70},)}}", f"{2**70} overflows"),
        (f"'shape': ({2**40},)}}", f"needs {2**42} bytes, and has 0"),
        ("'shape': (-1,)}", "f32[-1]"),
        (f"'shape': {(1,) * 33}}}", "more than 32 dimensions"),
        ("'shape': (2.5,)}", ".5"),
        ("'shape': ()", "expected ',' or '}'"),
        ("'size': ()}", "'size'"),
        ("}", "no 'shape'"),
    ],
)
def test_npy_with_a_bad_header(rest: str, words: str) -> None:
    write_npy("{'descr': '<f4', 'fortran_order': False, " + rest)
    message = refuse("run copy.ow x=x.npy")
    assert "x.npy" in message
    assert words in message


def test_files_that_are_not_npy() -> None:
    np.savez("x.npz", x=np.ones(3))
    Path("x.csv").write_text("1,2,3,4\n")
    Path("x.npy").write_bytes(b"\x93NUMPY\4\0")
    assert "x.npz is not a .npy file, but a zip archive" in refuse("run copy.ow x=x.npz")
    assert "starts with '1,2,3,'" in refuse("run copy.ow x=x.csv")
    assert "version 4.0" in refuse("run copy.ow x=x.npy")
    assert "cannot read .: Is a directory" in refuse("run copy.ow x=.")


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_mut_tensor_is_saved_and_its_file_kept(order: Any) -> None:
    target = np.zeros((3, 4), np.int16, order)
    source = np.arange(12.5, 0.5, -1).reshape(3, 4)
    np.save("target.npy", target)
    np.save("source.npy", source)
    succeed("run assign target=target.npy source=source.npy -o out")
    assert_saved("out/target.npy", source.astype(np.int16))
    assert_saved("target.npy", target)


@pytest.mark.parametrize("folder", [".", "link", "new/.."])
def test_an_output_never_replaces_an_input(folder: str) -> None:
    np.save("target.npy", [1, 2])
    Path("link").symlink_to(".")
    message = refuse(f"run assign target=target.npy source=0 -o {folder}")
    assert "would replace the input target.npy" in message
    assert_saved("target.npy", np.array([1, 2]))


def test_a_failed_write_keeps_the_earlier_output() -> None:
    def limit_file_size() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    line = "run constant_of_shape --device eval -o out"
    succeed(f"{line} shape=[2]")
    message = refuse(f"{line} shape=[5000]", preexec_fn=limit_file_size)
    assert "cannot write out/y.npy: File too large" in message
    assert_saved("out/y.npy", np.zeros(2, np.float32))


def test_a_full_standard_output_is_a_failure() -> None:
    with Path("/dev/full").open("w") as full:
        assert "standard output" in refuse("run copy.ow x=[1]", stdout=full)


def peak_bytes(line: str) -> int:
    """Measured from a small process, as a child starts with the peak of its parent."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, find_command(), *line.split()])
    return 1024 * int(printed.split()[-1])


def test_peak_memory_is_the_operands_plus_a_constant() -> None:
    values = np.ones((4096, 4096), ">f4", order="F")
    np.save("x.npy", values)
    line = "run copy.ow x=x.npy -o out --threads 2"
    succeed(line)  # so that the compiler is not measured
    assert peak_bytes(line) < 2 * values.nbytes + (32 << 20)


def test_explain_takes_shapes_and_defaults_to_the_summary() -> None:
    line = "explain assign target=f16[64,1000] source=f32[1000]"
    texts = {
        form: succeed(f"{line} --emit {form}")
        for form in ("summary", "stages", "groups", "loops", "plan", "c")
    }
    assert len(set(texts.values())) == 6
    assert succeed(line) == texts["summary"]


def test_explain_prints_c_that_stands_alone() -> None:
    np.save("x.npy", np.zeros((40, 50), np.float32))
    source = succeed("explain ops.ow:row_range x=x.npy --emit c")
    assert "#include" not in source
    Path("kernel.c").write_text(source)
    flags = re.findall(r" (-\S+)", source.splitlines()[0])
    subprocess.run(["cc", *flags, "-c", "kernel.c"], check=True)


def test_without_a_compiler_there_is_one_warning() -> None:
    settings = {"OPWELD_CC": "no-such-compiler", "OPWELD_CACHE": "empty-cache"}
    result = launch("run copy.ow x=[1]", env={**os.environ, **settings})
    assert (result.returncode, result.stdout) == (0, "y: i64[1]\n[1]\n")
    assert re.fullmatch(r"opweld: warning: .*\n", result.stderr)


def test_a_syntax_error_has_a_place_and_a_caret() -> None:
    line = "    y[i] = x[i] $ 1"
    Path("bad.ow").write_text(f"op f(x: f32[N]) -> (y: f32[N]) {{\n{line}\n}}\n")
    place, source, caret = refuse("run bad.ow x=[1]").splitlines()
    assert place.startswith("bad.ow:2:17: ")
    assert source.endswith(line)
    assert caret.index("^") == source.index("$")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run two_hot", "two_hot"),
        ("run absent.ow", "absent.ow"),
        ("run ops.ow", "blur, delay"),
        ("run ops.ow:sharpen", "sharpen"),
        ("run copy.ow x=absent.npy", "absent.npy"),
        ("run copy.ow x=[1] colour=2", "colour"),
        ("run one_hot indices=[1] detph=2", "'detph'; did you mean depth?"),
        ("run copy.ow x=[1] dtype=f17", "f17"),
        ("run copy.ow x=[300] dtype=u8", "300"),
        ("run copy.ow x=[1,2", "expected ',' or ']'"),
        ("run copy.ow x=[1,two]", "two"),
        ("run copy.ow x=[1]]", "nothing more"),
        ("run copy.ow x=[[1],[2,3]]", "both 1 and 2 items"),
        ("run copy.ow x=[1,[]]", "ragged"),
        (f"run copy.ow x={'[' * 33}", "more than 32"),
        (f"run copy.ow x=[{2**64}]", str(2**64)),
        (f"run copy.ow x={-(2**63) - 1}", str(-(2**63) - 1)),
        ("run copy.ow x=f32[2]", "only explain"),
        ("run copy.ow x=[1] --device abacus", "abacus"),
        ("run copy.ow x=[1] --device cuda:x", "'cuda:x'"),
        ("run copy.ow x=[1] -o out --device opencl:50", "opencl:50"),
        ("run copy.ow x=[1] -o copy.ow", "cannot make the folder copy.ow"),
        ("run one_hot indices=[1] -o out", "depth"),
        ("run one_hot indices=[1] depth=-3 -o out", "-3"),
        (f"run constant_of_shape shape=[{2**50}] -o out", "out of memory"),
        ("run assign target=[0,0,0] source=[1,2] -o out", "i64[3]"),
        ("run ops.ow:blur x=[1] -o out", "-1"),
        ("explain copy.ow x=f32[2,N]", "N]"),
        ("explain copy.ow x=f32[-2]", "-2"),
    ],
)
def test_failures(line: str, words: str) -> None:
    assert words in refuse(line)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "expected a command"),
        ("walk", "'walk'"),
        ("run", "needs an operator"),
        ("run copy.ow x.npy", "'x.npy'"),
        ("run copy.ow x=", "'x='"),
        ("run copy.ow x=1 x=2", "x is given twice"),
        ("run copy.ow --fast", "'--fast'"),
        ("run copy.ow -qo out", "'-q'"),
        ("run copy.ow -o", "-o needs a value"),
        ("run copy.ow --threads 0", "'0'"),
        ("run copy.ow --emit c", "only explain"),
        ("explain copy.ow --emit cobol", "'cobol'"),
        ("explain copy.ow -o out", "only run"),
        ("info more", "'more'"),
    ],
)
def test_wrong_usage(line: str, words: str) -> None:
    message = refuse(line, status=2)
    assert words in message
    assert "opweld --help" in message
