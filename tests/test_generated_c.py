"""The C text: it depends on no name, and compiles for vector sets that this CPU may lack."""

import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import opweld as ow
from backends import COMPILERS
from oracle import DTYPES, TYPES

OPERATORS = Path(__file__).parent.parent / "ops"
FLAGS = {
    "avx512": ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mf16c"],
    "avx2": ["-mavx2", "-mfma", "-mf16c"],
}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")


def zeros(name, *shape):
    return np.zeros(shape, DTYPES[name])


CALLS = {
    "transpose_u8": ("assign", zeros("u8", 300, 200), zeros("u8", 200, 300).T),
    "transpose_f16": ("assign", zeros("f16", 300, 200), zeros("f16", 200, 300).T),
    "transpose_cast": ("assign", zeros("bf16", 300, 200), zeros("f32", 200, 300).T),
    "transpose_f64": ("assign", zeros("f64", 300, 200), zeros("f64", 200, 300).T),
    "to_planes": ("assign", zeros("f32", 3, 999), zeros("u8", 999, 3).T),
    "to_pixels": ("assign", zeros("i16", 999, 3), zeros("i16", 3, 999).T),
    "reversed": ("assign", zeros("f32", 999), zeros("f16", 999)[::-1]),
    "one_hot_last": ("one_hot", zeros("i64", 99), 1000),
    "one_hot_shallow": ("one_hot", zeros("i32", 999), 3),
    "one_hot_middle": ("one_hot", zeros("u8", 9, 99), 20, 1, 0, 1),
    "count_bytes": ("equal_count", zeros("i8", 999), zeros("i8", 999)),
    "count_mixed": ("equal_count", zeros("u64", 999), zeros("i16", 999)),
    "fill": ("constant_of_shape", [999], zeros("f16")),
}


@pytest.mark.parametrize("case", CALLS)
def test_a_renamed_copy_emits_the_same_text(case):
    name, *arguments = CALLS[case]
    words = rf"\b({name}|target|source|fitted|indices|depth|on_value|shape|value|[abdnxyABST])\b"
    copy = ow.compile(re.sub(words, r"\1_renamed", (OPERATORS / f"{name}.ow").read_text()))
    original = ow.explain(getattr(ow, name), *arguments, emit="c")
    assert ow.explain(getattr(copy, f"{name}_renamed"), *arguments, emit="c") == original
    assert "#include" not in original


def assert_compiles(text, compiler, isa, folder):
    command = [compiler, "-c", "-O2", *FLAGS[isa], "-x", "c", "-", "-o", folder / "kernel.o"]
    command.append("-Werror=implicit-function-declaration")
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def isas_to_compile():
    return ["avx512"] + ([] if "avx2" in ow.info()["isas"] else ["avx2"])


@on_x86
@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("streams", [pytest.param(False, marks=pytest.mark.full), True])
@pytest.mark.parametrize("case", CALLS)
def test_wide_vector_sets_compile(tmp_path, case, streams, compiler):
    name, *arguments = CALLS[case]
    for isa in isas_to_compile():
        ow.configure(isa=isa, cache_bytes=0 if streams else None)
        text = ow.explain(getattr(ow, name), *arguments, emit="c")
        assert_compiles(text, compiler, isa, tmp_path)


@on_x86
@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("source", TYPES)
def test_casts_compile_for_avx512(request, rng, tmp_path, source, compiler):
    ow.configure(isa="avx512")
    for target in TYPES if request.config.getoption("--full") else rng.choice(TYPES, 1):
        text = ow.explain(ow.assign, zeros(target, 999), zeros(source, 999), emit="c")
        assert_compiles(text, compiler, "avx512", tmp_path)


@on_x86
def test_calls_on_a_vector_set_that_the_cpu_lacks_are_refused():
    if "avx512" in ow.info()["isas"]:
        pytest.skip("this CPU runs every vector set")
    ow.configure(isa="avx512")
    target = zeros("f32", 99)
    with pytest.raises(ow.Error, match="avx512"):
        ow.assign(target, np.ones(99))
    assert not target.any()
