"""The vector sets that opweld finds on x86-64. test_arm.py has those of Arm."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import opweld as ow
import tools
from test_cli import find_command

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
AVX2 = "avx2 fma f16c"
AVX512 = f"{AVX2} avx512f avx512bw avx512dq avx512vl"
NEEDS = {
    "avx512vnni": f"{AVX512} avx512_vnni",
    "avx512": AVX512,
    "avx2": AVX2,
    "sse2": "sse2",
}


def test_the_sets_are_those_that_linux_reports():
    """But for avx2vnni, whose flag only newer kernels know."""
    flags = set(re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)[1].split())
    expected = [isa for isa, needed in NEEDS.items() if flags.issuperset(needed.split())]
    assert [isa for isa in ow.info()["isas"] if isa in NEEDS] == expected
    assert "avx_vnni" not in flags or "avx2vnni" in ow.info()["isas"]


@pytest.mark.parametrize(
    "processor, isa",
    [
        ("Nehalem", "sse2"),
        ("SandyBridge", "sse2"),
        ("Haswell", "avx2"),
        ("Haswell,-fma", "sse2"),
        ("Haswell,-xsave", "sse2"),  # the system does not save the wide registers
    ],
)
def test_an_older_processor(processor, isa):
    qemu = tools.require(shutil.which("qemu-x86_64"), "qemu-user")
    printed = subprocess.check_output([qemu, "-cpu", processor, find_command(), "info"], text=True)
    assert f"vector set:  {isa} (" in printed
