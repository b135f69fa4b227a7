"""The GPU schedule on Oclgrind, a simulator that sees the races and stray accesses which a CPU hides."""

import shutil
from pathlib import Path

import pytest

import child
import tools
from gpu_cases import SMALL

PROCESSES = 4  # each costs a start of Python
SETUP = f"""
sys.path[:0] = {[str(Path(__file__).parent)]}
ow.configure(device="opencl")
"""


def reports(folder, program, *options):
    """What the simulator has to say of a Python program."""
    log = folder / "oclgrind.log"
    checks = ["--data-races", "--uniform-writes", "--check-api", "--max-errors", "5"]
    launcher = [tools.require(shutil.which("oclgrind"), "Oclgrind"), *checks, "--log", log]
    child.run(SETUP + program, [*launcher, "--num-threads", "1", *options], OPWELD_CACHE=folder)
    return log.read_text()  # there is no log unless the simulator was used


@pytest.mark.parametrize("part", range(PROCESSES))
def test_each_part_of_the_schedule(request, tmp_path, part):
    program = f"""
from gpu_cases import SMALL
for name in {list(SMALL)[part::PROCESSES]}:
    print(name, file=sys.stderr)
    SMALL[name](np.random.default_rng({request.config.getoption("--seed")}))"""
    assert reports(tmp_path, program) == ""


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.full) for first in range(12, 120, 12))]
)
def test_random_programs(request, tmp_path, first):
    first += 3000 + 1_000_000 * request.config.getoption("--seed")
    program = f"""
from programs import cases, trial
np.seterr(all="ignore")
for seed in range({first}, {first + 12}):
    print("seed", seed, file=sys.stderr)
    case = cases.draw_case(seed, largest=5000)
    trial.check(case, trial.Way("gpu", {{}}, (1,)))"""
    assert reports(tmp_path, program) == ""
