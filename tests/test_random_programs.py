"""A sample of the random programs, and checks that their generator and oracle have teeth."""

import collections
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import child
import opweld as ow
from gradient_cases import as_tuple
from oracle import DTYPES, TYPES, assert_same
from programs import gradients, interpreter, intervals, tree
from programs.cases import draw_case
from programs.text import text_of
from programs.trial import Way, assert_allowed
from samples import cast_pool, pool

FOLDER = Path(__file__).parent


def fuzz(request, first, count, *options):
    first += 1_000_000 * request.config.getoption("--seed")
    done = subprocess.run(
        [sys.executable, "-m", "programs", f"--seed={first}", f"--count={count}", *options],
        cwd=FOLDER,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=3 * child.HANG_SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith(f"{count} of {count} programs pass")


@pytest.mark.parametrize("first", [0, 12])
def test_fused_unfused_and_evaluated(request, first):
    fuzz(request, first, 12, "--quick-compile")


def test_evaluated(request):
    fuzz(request, 100, 40, "--ways", "eval")


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.full) for first in range(10, 200, 10))]
)
def test_on_a_gpu(request, gpu, first):
    fuzz(request, 1000 + first, 10, "--device", gpu)


@pytest.mark.full
@pytest.mark.parametrize("first", range(200, 500, 50))
def test_many_more(request, first):
    fuzz(request, first, 50)


def test_gradients(request):
    fuzz(request, 0, 24, "--gradients", "--ways", "eval")


@pytest.mark.parametrize(
    "first", [30, *(pytest.param(first, marks=pytest.mark.full) for first in range(40, 120, 4))]
)
def test_compiled_gradients(request, first):
    fuzz(request, first, 4, "--gradients", "--quick-compile", "--ways", "fused")


def test_a_slightly_wrong_gradient_is_noticed(monkeypatch):
    case, derive = gradients.draw_smooth(0, 4), ow.grad
    way = Way("eval", {"device": "eval"}, (1,))
    gradients.check_gradient(case, way)

    def skewed(op, wrt):
        return lambda **given: tuple(1.01 * x + 0.01 for x in as_tuple(derive(op, wrt)(**given)))

    monkeypatch.setattr(ow, "grad", skewed)
    with pytest.raises(AssertionError, match="is wrong"):
        gradients.check_gradient(case, way)


def sabotaged(change, *options):
    """What the command prints if `change`, of the `text`, is compiled in the program's place."""
    program = f"""
        sys.path.insert(0, {str(FOLDER)!r})
        from programs import __main__, trial
        faithful = trial.text_of
        trial.text_of = lambda program: (lambda text: {change})(faithful(program))
        sys.argv[1:] = {["--ways", "eval", *options]}
        sys.exit(__main__.main())"""
    return child.finish(child.start(program), status=1)


def test_a_wrong_result_is_reported_and_shrunk():
    output = sabotaged("text.replace('sum(', 'prod(')", "--count=8")
    reports = [report.partition("--- shrunk") for report in output.split("=== seed")[1:]]
    assert all("are wrong" in first for first, _, _ in reports)
    assert any(small.count("sum(") == 1 < first.count("sum(") for first, _, small in reports)


def test_a_crash_names_its_seed():
    output = sabotaged("os.kill(os.getpid(), 9)", "--seed=7", "--count=1", "--shrink=0")
    assert output.startswith("=== seed 7 fails, eval")
    assert "SIGKILL" in output


@pytest.fixture(scope="module")
def cases():
    return [draw_case(seed) for seed in range(150)]


def test_a_seed_gives_one_case(cases):
    for case in cases[:10]:
        again = draw_case(case.seed)
        assert (text_of(again.program), again.sizes) == (text_of(case.program), case.sizes)


def test_the_sample_uses_the_whole_language(cases):
    programs = tuple(case.program for case in cases)
    for kind in (tree.View, tree.Loop, tree.If, tree.Call, tree.Tile):
        assert len(list(tree.find(kind, programs))) >= 5, kind
    for kind in (tree.While, tree.Exit, tree.Table, tree.ScalarCall, tree.Sorted):
        assert len(list(tree.find(kind, programs))) >= 2, kind
    ranges = list(tree.find(tree.Range, programs))
    assert {item.step for item in ranges} >= {-1, 1, 2}
    assert sum(isinstance(item.end, tree.Load) for item in ranges) >= 5
    assert {tensor.type for tensor in tree.find(tree.Tensor, programs)} == set(TYPES)
    assert len({node.op for node in tree.find(tree.Reduce, programs)}) >= 7
    assert 1 <= sum(case.expected is None for case in cases) <= 22


def test_the_oracle_leaves_little_open(cases):
    shares = collections.defaultdict(list)
    for case in cases:
        for allowed in map(case.expected.get, case.outputs) if case.expected else ():
            if allowed.low.size:
                shares["exact"].append(np.mean(allowed.is_point))
                shares["open"].append(np.mean(allowed.is_anything))
    assert np.mean(shares["exact"]) > 0.6
    assert np.mean(shares["open"]) < 0.03


def test_vectorised_loops_mean_what_they_do_one_iteration_at_a_time(cases, monkeypatch):
    monkeypatch.setattr(interpreter, "SHORTEST_VECTOR_LOOP", np.inf)
    compared = 0
    for case in cases:
        if any(tree.find(tree.Loop, case.program)) and np.prod(list(case.sizes.values())) < 200:
            try:
                serial = replace(case).expected
            except interpreter.Unsuitable:
                continue
            assert (serial is None) == (case.expected is None)
            for tensor in case.outputs if serial else ():
                assert_same(serial[tensor].low, case.expected[tensor].low)
                compared += 1
    assert compared >= 5


@pytest.mark.parametrize("source", TYPES)
def test_the_oracle_casts_as_exact_arithmetic_does(source):
    with np.errstate(all="ignore"):
        values = pool(source).view(np.uint8) != 0 if source == "bool" else pool(source)
        values = intervals.point(values.astype(intervals.HELD_AS[source]))
        for target in TYPES:
            found = intervals.cast(values, target).low.astype(DTYPES[target])
            assert_same(found, cast_pool(source, target))


@pytest.mark.parametrize(("op", "error"), [("max", 2e-7), ("sum", 2e-5)])
def test_a_slightly_wrong_result_is_noticed(op, error):
    x, y = tree.Tensor("x", "f32", (tree.Name("N"),)), tree.Tensor("y", "f32", ())
    over = (tree.Range("i", tree.ZERO, tree.Name("N")),)
    formula = tree.Formula(tree.Load(y, ()), (), tree.Reduce(op, over, tree.element(x, over)))
    values = np.linspace(0, 1, 1000, dtype=np.float32)
    allowed = interpreter.interpret(tree.Program((y,), (formula,)), {"N": 1000}, {x: values})[y]
    right = getattr(values, op)()
    assert_allowed(y, right, allowed)
    with pytest.raises(AssertionError, match="1 of 1 elements of y are wrong"):
        assert_allowed(y, right * np.float32(1 + error), allowed)
