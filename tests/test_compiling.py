"""The compiler driver and the kernel cache, seen from fresh processes."""

import os
import shlex
import shutil
import signal
import subprocess

import pytest

import child
from backends import BEST_ISA, COMPILERS

REAL_COMPILER = shlex.quote(shutil.which(COMPILERS[0]))
CALL = """
    source = np.arange(100, dtype=np.int16)
    assert ow.assign(np.zeros(100, np.float32), source).tolist() == source.tolist()
    print(ow.info()["compilations"])
"""
# Prints the outcome, then whatever the user was told.
ATTEMPT = """
    target = np.zeros(100, np.float32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            for _ in range(3):
                ow.assign(target, np.ones(100, np.int16))
                assert target.all() and ow.equal_count(target, target)[0] == 100
            print("compiled" if ow.info()["compilations"] and not caught else "evaluated")
        except ow.Error as error:
            assert not target.any()
            print("refused", error, sep="\\n")
    for warning in caught:
        print("warning:", warning.message)
"""


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def write_compiler(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_a_warm_cache_runs_no_compiler(tmp_path, cache):
    log = tmp_path / "log"
    script = f'echo ran >> {shlex.quote(str(log))}; exec {REAL_COMPILER} "$@"'
    settings = {"OPWELD_CACHE": cache, "OPWELD_CC": write_compiler(tmp_path / "cc", script)}
    assert child.run(CALL, **settings) == "1"
    log.unlink()
    assert child.run(CALL, **settings) == "0"
    assert not log.exists()


def test_sixteen_processes_on_one_cold_cache(cache):
    processes = [child.start(CALL, OPWELD_CACHE=cache) for _ in range(16)]
    assert {child.finish(process) for process in processes} <= {"0", "1"}
    assert child.run(CALL, OPWELD_CACHE=cache) == "0"


def test_a_process_killed_while_compiling(tmp_path, cache):
    script = f"""
        {REAL_COMPILER} "$@" || exit
        [ -n "$INTERRUPT" ] || exit 0
        while [ "$1" != -o ]; do shift; done
        truncate --size 1000 "$2"
        kill -KILL $PPID
    """
    settings = {"OPWELD_CACHE": cache, "OPWELD_CC": write_compiler(tmp_path / "cc", script)}
    child.finish(child.start(CALL, INTERRUPT=1, **settings), status=-signal.SIGKILL)
    assert child.run(CALL, **settings) == "1"


@pytest.mark.parametrize("kept", [0, 0.1, 0.5, 0.99])
def test_a_truncated_entry_is_replaced(cache, kept):
    child.run(CALL, OPWELD_CACHE=cache)
    for entry in filter(os.path.isfile, cache.rglob("*")):
        os.truncate(entry, int(entry.stat().st_size * kept))
    assert child.run(CALL, OPWELD_CACHE=cache) == "1"
    assert child.run(CALL, OPWELD_CACHE=cache) == "0"


def test_vector_sets_and_compilers_have_separate_entries(tmp_path, cache):
    other = write_compiler(tmp_path / "cc", f'exec {REAL_COMPILER} "$@"')
    other_isa = "portable512" if BEST_ISA == "portable" else "portable"
    for compilations in ("1", "0"):
        for settings in ({}, {"OPWELD_ISA": other_isa}, {"OPWELD_CC": other}):
            assert child.run(CALL, OPWELD_CACHE=cache, **settings) == compilations
    write_compiler(other, f'# upgraded in place\nexec {REAL_COMPILER} "$@"')
    assert child.run(CALL, OPWELD_CACHE=cache, OPWELD_CC=other) == "1"


def test_spaces_and_shell_marks_in_paths(tmp_path):
    folder = tmp_path / "two words; 'quoted' $HOME"
    folder.mkdir()
    compiler = write_compiler(folder / "my cc", f'exec {REAL_COMPILER} "$@"')
    settings = {"OPWELD_CACHE": folder / "the cache", "OPWELD_CC": compiler, "TMPDIR": folder}
    assert [child.run(CALL, **settings) for _ in range(2)] == ["1", "0"]


def assert_works_or_names_the_setting(output):
    assert output == "compiled" or "OPWELD_CACHE" in output, output


def default_cache_under(home, temporary):
    return {"HOME": home, "TMPDIR": temporary, "OPWELD_CACHE": None, "XDG_CACHE_HOME": None}


def test_folders_that_cannot_be_made(tmp_path):
    """Not even root can make a folder inside a file."""
    blocked = tmp_path / "file"
    blocked.touch()
    assert_works_or_names_the_setting(child.run(ATTEMPT, **default_cache_under(blocked, tmp_path)))
    assert_works_or_names_the_setting(child.run(ATTEMPT, OPWELD_CACHE=blocked, TMPDIR=tmp_path))


def with_mounts(*mounts):
    """A launcher that mounts (options, folder) pairs where only its own process sees them."""
    steps = [
        f"mount -t tmpfs -o {options} none {shlex.quote(str(path))}" for options, path in mounts
    ]
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    launcher += [" && ".join([*steps, 'exec "$@"']), "sh"]
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"], check=False).returncode:
        pytest.skip("mounting is not permitted")
    return launcher


@pytest.mark.parametrize(
    ("home_options", "temporary_options"),
    [("ro", "rw"), ("rw", "noexec"), ("noexec", "rw"), ("ro", "noexec")],
)
def test_read_only_and_noexec_folders(tmp_path, home_options, temporary_options):
    home, temporary = tmp_path / "home", tmp_path / "temporary"
    home.mkdir()
    temporary.mkdir()
    launcher = with_mounts((home_options, home), (temporary_options, temporary))
    output = child.run(ATTEMPT, launcher, **default_cache_under(home, temporary))
    assert_works_or_names_the_setting(output)


def test_a_large_call_in_a_forked_child():
    program = """
        import signal
        def transposes():
            source = np.arange(1 << 20, dtype=np.float32).reshape(1024, 1024).T
            return np.array_equal(ow.assign(np.zeros((1024, 1024), np.float32), source), source)

        ow.set_num_threads(4)
        assert transposes()
        if os.fork() == 0:
            signal.alarm(120)  # a hang must not outlive the test
            os._exit(0 if transposes() else 1)
        print(os.wait()[1], transposes())
    """
    assert child.run(program) == "0 True"


@pytest.mark.parametrize(
    "call",
    [
        "ow.assign(np.zeros(n, np.float32), np.ones(n, np.int16))",
        "ow.one_hot(np.zeros(n, np.int64), 10, on_value=n)",
        "ow.one_hot(np.zeros(50, np.int64), n)",
        "ow.equal_count(np.ones(n), np.ones(n))",
        "ow.constant_of_shape([n], n)",
    ],
    ids=["assign", "one_hot", "depth", "equal_count", "fill"],
)
def test_a_thousand_lengths_take_a_handful_of_compiles(cache, call):
    program = f"for n in range(1, 1001): {call}\nprint(ow.info()['compilations'])"
    assert 1 <= int(child.run(program, OPWELD_CACHE=cache)) <= 8


@pytest.mark.parametrize("variable", ["PATH", "OPWELD_CC"])
def test_without_a_compiler_the_evaluator_runs_with_one_warning(tmp_path, cache, variable):
    output = child.run(ATTEMPT, OPWELD_CACHE=cache, **{variable: tmp_path / "missing"})
    assert output.startswith("evaluated")
    assert output.count("warning:") == 1
    assert "OPWELD_CC" in output


@pytest.mark.parametrize(
    ("script", "quoted"),
    [("echo 'out of ink' >&2; exit 3", "out of ink"), ("kill -KILL $$", "signal"), ("exit 0", "")],
    ids=["fails", "dies", "writes_nothing"],
)
def test_a_failing_compiler_is_an_error(tmp_path, cache, script, quoted):
    compiler = write_compiler(tmp_path / "broken-cc", script)
    output = child.run(ATTEMPT, OPWELD_CACHE=cache, OPWELD_CC=compiler)
    assert output.startswith("refused")
    assert "broken-cc" in output
    assert quoted in output
    assert not list(cache.rglob("*.so"))
