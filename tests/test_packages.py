"""Each way to install, in an empty environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import opweld as ow
import tiny_models
from onnx_models import assert_close, run_on_peer
from test_standalone import Program

pytestmark = pytest.mark.full
ROOT = Path(__file__).resolve().parent.parent
MODEL = ROOT / "examples" / "model.onnx"
USE = f"""
import opweld as ow, pathlib
print(ow.one_hot([1], 2).tolist(), ow.load("{MODEL}").run({{"x": [[1, 2, 3]]}})["y"].shape)
assert all(pathlib.Path(ow.__file__).with_name(n).exists() for n in ("py.typed", "_core.pyi"))
"""
BITS = """
import hashlib, numpy as np, opweld as ow
ops = ow.compile('''op layer(a: f32[N, K], b: f32[K, M]) -> (y: f32[N, M]) {
    y[i, j] = tanh(sum(k: a[i, k] * b[k, j])) }''')
x = np.random.default_rng(0).standard_normal((70, 300), np.float32)
for y in ow.softmax(x), ops.layer(x, x.T / 20), ow.gather(x, [3, 1]):
    print(hashlib.sha256(y.tobytes()).hexdigest())
print(ow.info()["compiler"])
"""
RUN_MODEL = """
import numpy as np, opweld as ow
feeds = {name: np.load(name + ".npy") for name in ("input_ids", "attention_mask", "token_type_ids")}
np.save("result.npy", next(iter(ow.load("model.onnx").run(feeds).values())))
print(ow.info()["compilations"])
"""
PROJECT = """
cmake_minimum_required(VERSION 3.21)
project(user ${LANGUAGE})
find_package(opweld 0.1 REQUIRED)
foreach(kind opweld static)
  add_executable(with_${kind} ${SOURCE})
  target_link_libraries(with_${kind} PRIVATE opweld::${kind})
endforeach()
"""
CPP_PROGRAM = """
#include <iostream>
#include <opweld.h>

int main(int, char **arguments) {
    ow_model *model;
    if (ow_model_load(arguments[1], &model, nullptr) != OW_OK) return 1;
    std::cout << ow_model_output_count(model) << " outputs";
}
"""


def output_of(*command, **variables):
    environment = os.environ | {"PYTHONPATH": ""} | variables
    return subprocess.check_output([*map(str, command)], text=True, env=environment)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """The wheel is made from the sdist, so that must be whole.

    A newer Python builds it where one can be had, as the wheel must serve the older ones too.
    """
    folder = tmp_path_factory.mktemp("packages")
    if shutil.which("micromamba"):
        options = ["--yes", "--quiet", "--channel", "conda-forge", "--prefix", folder / "tools"]
        output_of("micromamba", "create", *options, "python=3.13", "pip")
    output_of(ROOT / "scripts/wheel", folder, PATH=f"{folder}/tools/bin:{os.environ['PATH']}")
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def test_the_wheel_is_small_and_needs_only_numpy(packages):
    wheel = packages["wheel"]
    assert "-cp311-abi3-manylinux_2_28_" in wheel.name and wheel.stat().st_size < 3_000_000
    with zipfile.ZipFile(wheel) as file:
        (metadata,) = (name for name in file.namelist() if name.endswith("/METADATA"))
        lines = file.read(metadata).decode().splitlines()
    needed = [line for line in lines if line.startswith("Requires-Dist") and "extra" not in line]
    assert needed == ["Requires-Dist: numpy>=1.26"]


def test_the_wheel_finds_the_same_vector_sets_and_uses_the_maths_of_glibc(packages, tmp_path):
    """Zig, which builds it, has functions of its own for both."""
    shutil.unpack_archive(packages["wheel"], tmp_path, "zip")
    (command,) = tmp_path.glob("*.data/scripts/opweld")
    command.chmod(0o755)
    assert f"(available: {' '.join(ow.info()['isas'])})" in output_of(command, "info")
    for program in command, tmp_path / "opweld/_core.abi3.so":
        assert " exp@" in output_of("nm", "--dynamic", "--undefined-only", program)


@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
def test_pip(way, packages, tmp_path, monkeypatch):
    if way == "git" and not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs git and a clone")
    monkeypatch.chdir(tmp_path)
    output_of(sys.executable, "-m", "venv", "empty")
    output_of("empty/bin/pip", "install", packages.get(way, f"git+file://{ROOT}"))
    assert output_of("empty/bin/python", "-c", USE) == "[[0.0, 1.0]] (1, 3)\n"
    assert "2" in output_of("empty/bin/opweld", "run", "equal_count", "x=[1,2,3]", "y=[1,0,3]")


def test_the_extra_cc_brings_a_compiler(packages, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output_of(sys.executable, "-m", "venv", "empty")
    output_of("empty/bin/pip", "install", f"{packages['wheel']}[cc]")
    Path("home").touch()  # not even root can make a folder inside a file
    bare = {"PATH": "", "HOME": str(tmp_path / "home"), "OPWELD_CACHE": str(tmp_path / "zig")}
    *results, compiler = output_of("empty/bin/python", "-Werror", "-c", BITS, **bare).split()
    assert compiler.endswith("/ziglang/zig")
    assert results == output_of("empty/bin/python", "-c", BITS).split()[:-1]
    assert compiler in output_of("empty/bin/opweld", "info", **bare)
    before = len(os.listdir("zig"))
    arguments = ["run", "equal_count", "x=[1,2,3]", "y=[1,0,3]"]
    assert "2" in output_of("empty/bin/opweld", *arguments, **bare)
    assert len(os.listdir("zig")) == before + 1

    Path("cc").write_text(f'#!/bin/sh\nexec {compiler} cc "$@"\n')
    Path("cc").chmod(0o755)
    program = Program("equal_count x=i32[N] y=i32[N]", compiler="./cc")
    assert program.run([3], np.int32([1, 2, 3]), np.int32([1, 0, 3]))[0] == 2


def test_a_model_runs_in_a_root_with_no_compiler(packages, tmp_path, monkeypatch, rng):
    """The root is a minimal Debian with Python. It gets the packages as files."""
    if os.geteuid() or not shutil.which("debootstrap"):
        pytest.skip("needs root and debootstrap")
    monkeypatch.chdir(tmp_path)
    output_of("debootstrap", "--variant=minbase", "--include=python3-venv", "bookworm", ".")
    download = [sys.executable, "-m", "pip", "download", "--dest=wheels", "--only-binary=:all:"]
    output_of(*download, "--python-version=3.11", f"{packages['wheel']}[cc]")
    model = tiny_models.load("minilm")
    feeds = tiny_models.draw_feed(model, rng, 2, 13)
    expected = run_on_peer(model, feeds)[0]
    onnx.save(model, "model.onnx")
    for name, array in feeds.items():
        np.save(name, array)

    def inside(*command):
        enter = ["unshare", "--pid", "--fork", "--root=.", "--mount-proc", "env", "-i"]
        variables = ["HOME=/root", "PATH=/venv/bin:/usr/bin"]
        outcome = subprocess.run([*enter, *variables, *command], capture_output=True, text=True)
        assert outcome.returncode == 0, outcome.stderr
        return outcome

    def run_with(requirement):
        """The count of compiled kernels, and what Python and the command complain of."""
        inside("pip", "install", "--no-index", "--find-links=wheels", requirement)
        python = inside("python", "-c", RUN_MODEL)
        assert_close(np.load("result.npy"), expected, 1e-3, 1e-4)
        files = [f"{name}={name}.npy" for name in feeds]
        command = inside("env", "OPWELD_CACHE=/own", "opweld", "run", "model.onnx", *files)
        return int(python.stdout), [python.stderr, command.stderr]

    inside("python3", "-m", "venv", "venv")
    compilations, complaints = run_with("opweld")
    assert compilations == 0 and all('pip install "opweld[cc]"' in text for text in complaints)
    compilations, complaints = run_with("opweld[cc]")
    assert compilations > 0 and complaints == ["", ""] and any(Path("own").rglob("*.so"))


def test_cmake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output_of("cmake", "-S", ROOT, "-B", "build", "-DCMAKE_INSTALL_LIBDIR=lib")
    output_of("cmake", "--build", "build", "--parallel", 2)
    output_of("cmake", "--install", "build", "--prefix", tmp_path / "prefix")
    shutil.rmtree("build")
    libraries = tmp_path / "prefix" / "lib"
    for option, name in [("--dynamic", "libopweld.so"), ("--extern-only", "libopweld.a")]:
        names = output_of(
            "nm", option, "--defined-only", "--just-symbols", libraries / name
        ).split()
        assert "ow_call" in names and all(name.startswith("ow_") for name in names)

    variables = {"PKG_CONFIG_PATH": f"{libraries}/pkgconfig", "LD_LIBRARY_PATH": str(libraries)}
    flags = output_of("pkg-config", "--cflags", "--libs", "opweld", **variables).split()
    output_of("cc", ROOT / "examples/example.c", *flags)
    assert "count: 2" in output_of("./a.out", **variables)

    Path("CMakeLists.txt").write_text(PROJECT)
    Path("main.cpp").write_text(CPP_PROGRAM)
    for language, source, printed in [
        ("C", ROOT / "examples/run_model.c", "y: f32[2, 3] 2 0 4 2 0 4"),
        ("CXX", "main.cpp", "2 outputs"),
    ]:
        options = [f"-DLANGUAGE={language}", f"-DSOURCE={source}"]
        output_of("cmake", "-B", language, f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix", *options)
        output_of("cmake", "--build", language)
        for program in ("with_opweld", "with_static"):
            assert printed in output_of(f"{language}/{program}", MODEL)
    assert "flat" in output_of("prefix/bin/opweld", "run", MODEL, "x=[[1,2,3]]")
