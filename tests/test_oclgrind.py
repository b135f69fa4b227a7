"""The GPU schedule on Oclgrind, a simulator that sees the races and stray accesses a CPU hides."""

import shutil
from pathlib import Path

import pytest

import child
import tools
from gpu_cases import SMALL

CHECKS = ["--data-races", "--uniform-writes", "--check-api", "--max-errors", "3"]
PARTS = 3
# A block from the pool may be longer than its tensor, and would hide a read past the end.
SETUP = f"""
sys.path[:0] = {[str(Path(__file__).parent)]}
ow.configure(device="opencl")

def after(name):
    ow.trim_memory()
    with open(os.environ["OCLGRIND_LOG"]) as log:
        assert not (report := log.read()), f"{{name}}:{{report}}"
"""


def simulate(folder, program, *options):
    """Returns what the simulator reports of a Python program. There is no log unless it ran."""
    log = folder / "oclgrind.log"
    launcher = [tools.require(shutil.which("oclgrind"), "Oclgrind"), *CHECKS, *options]
    child.run(SETUP + program, [*launcher, "--log", log, "--num-threads", "1"], OPWELD_CACHE=folder)
    return log.read_text()


@pytest.mark.parametrize("part", range(PARTS))
def test_each_part_of_the_schedule(request, tmp_path, part):
    program = f"""
from gpu_cases import SMALL
for name in {list(SMALL)[part::PARTS]}:
    SMALL[name](np.random.default_rng({request.config.getoption("--seed")}))
    after(name)"""
    assert not simulate(tmp_path, program)


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.full) for first in range(10, 200, 10))]
)
def test_random_programs(request, tmp_path, first):
    first += 3000 + 1_000_000 * request.config.getoption("--seed")
    program = f"""
from programs import cases, tree, trial
np.seterr(all="ignore")
for seed in range({first}, {first + 10}):
    case = cases.draw_case(seed, largest=600)
    if any(node.type == "f32" for node in tree.find(tree.Sorted, case.program)):
        continue  # Its optimiser may make a funnel shift of their keys, which it cannot run.
    trial.check(case, trial.Way("gpu", {{}}, (1,)))
    after(seed)"""
    assert not simulate(tmp_path, program)


@pytest.mark.parametrize(
    ("macro", "report"),
    [("barrier(fences)=", "data race"), ("get_local_id(d)=(get_local_id(d)+999)", "Invalid write")],
)
def test_a_planted_fault_is_reported(tmp_path, macro, report):
    program = "ow.equal_count(np.ones(999, 'i4'), np.ones(999, 'i4'))"
    assert report in simulate(tmp_path, program, "--build-options", f"-D{macro}")
