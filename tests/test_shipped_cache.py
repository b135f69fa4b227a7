"""A filled cache serves on another machine: with another compiler or none, and read-only."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

import child
from test_compiling import REAL_COMPILER, default_cache_under, with_mounts, write_compiler

MODEL = Path(__file__).resolve().parent.parent / "examples/model.onnx"
# The copy is larger than a usual last cache and smaller than a large one.
PROGRAM = f"""
    warnings.simplefilter("error")
    assert ow.load("{MODEL}").run({{"x": [[1, 2, 3]]}})["y"].tolist() == [[2, 0, 6]]
    source = np.arange(3 << 20, dtype=np.int32)
    assert (ow.assign(np.zeros(3 << 20, np.float32), source) == source).all()
    print(ow.info()["compilations"], ow.info()["device"])
"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    assert child.run(PROGRAM, OPWELD_CACHE=folder) != "0 cpu"
    return folder


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / ".cache/opweld")


def read_only(folder):
    """A launcher, as not even root can write to a read-only mount."""
    *start, script, name = with_mounts()
    path = shlex.quote(str(folder))
    return [*start, f"mount --bind -o ro {path} {path} && {script}", name]


@pytest.mark.parametrize("variable", ["PATH", "OPWELD_CC"])
def test_without_a_compiler(cache, tmp_path, variable):
    assert child.run(PROGRAM, OPWELD_CACHE=cache, **{variable: tmp_path / "missing"}) == "0 cpu"


def test_with_another_default_compiler(cache, tmp_path):
    write_compiler(tmp_path / "cc", "exit 1")
    assert child.run(PROGRAM, OPWELD_CACHE=cache, PATH=tmp_path) == "0 cpu"


def test_what_a_chosen_compiler_built_serves_without_it(tmp_path):
    compiler = write_compiler(tmp_path / "other", f'exec {REAL_COMPILER} "$@"')
    settings = {"OPWELD_CACHE": tmp_path / "cache", "OPWELD_CC": compiler}
    child.run(PROGRAM, **settings)
    compiler.unlink()
    assert child.run(PROGRAM, **settings) == "0 cpu"


def test_on_a_processor_with_other_cache_sizes(cache, tmp_path):
    """Where the system tells no sizes, opweld assumes small ones."""
    launcher = with_mounts(("ro", "/sys/devices/system/cpu/cpu0/cache"))
    missing = tmp_path / "missing"
    assert child.run(PROGRAM, launcher, OPWELD_CACHE=cache) == "0 cpu"
    settings = default_cache_under(tmp_path, tmp_path)
    assert child.run(PROGRAM, launcher, OPWELD_CC=missing, **settings) == "0 cpu"


@pytest.mark.parametrize("is_chosen", [True, False])
def test_from_a_read_only_folder(cache, tmp_path, is_chosen):
    settings = default_cache_under(tmp_path, tmp_path)
    settings["OPWELD_CACHE"] = cache if is_chosen else None
    for compiler in (tmp_path / "missing", write_compiler(tmp_path / "other", "exit 1")):
        assert child.run(PROGRAM, read_only(cache), OPWELD_CC=compiler, **settings) == "0 cpu"


def test_what_a_read_only_folder_lacks_goes_to_the_default_one(cache, tmp_path):
    settings = {"OPWELD_CACHE": cache, "XDG_CACHE_HOME": tmp_path}
    program = 'assert ow.one_hot([1], 2).tolist() == [[0, 1]]; print(ow.info()["compilations"])'
    assert [child.run(program, read_only(cache), **settings) for _ in range(2)] == ["1", "0"]
    assert len(os.listdir(tmp_path / "opweld")) == 1


def test_a_shared_folder_is_refused_without_a_compiler_too(cache, tmp_path):
    cache.chmod(0o775)
    process = child.start(PROGRAM, OPWELD_CACHE=cache, OPWELD_CC=tmp_path / "missing")
    assert "other users can write to it" in process.communicate()[1]


def test_a_library_that_does_not_load_is_not_kept(tmp_path):
    settings = {"OPWELD_CACHE": tmp_path / "cache"}
    compiler = write_compiler(tmp_path / "other", 'echo nonsense > "$3"')
    process = child.start("ow.one_hot([1], 2)", OPWELD_CC=compiler, **settings)
    assert "cannot load what" in process.communicate()[1]
    assert not os.listdir(tmp_path / "cache")


def test_a_large_transposed_feed_takes_a_kernel_only_where_one_can_be_had(tmp_path):
    program = f"""
        warnings.simplefilter("error")
        model, x = ow.load("{MODEL}"), np.random.default_rng(0).random((3, 5000), "f").T
        expected = model.run({{"x": x.copy()}})["y"]
        before = ow.info()["compilations"]
        if "TRANSPOSED" in os.environ:
            for _ in range(2):
                assert (model.run({{"x": x}})["y"] == expected).all()
        print(ow.info()["compilations"] - before)
    """
    child.run(program, OPWELD_CACHE=tmp_path)
    settings = {"OPWELD_CACHE": tmp_path, "TRANSPOSED": 1}
    assert child.run(program, OPWELD_CC=tmp_path / "missing", **settings) == "0"
    assert child.run(program, **settings) == "1"
