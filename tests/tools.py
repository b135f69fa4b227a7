"""The programs that stand in for a GPU. scripts/setup installs them on Linux x86-64."""

import platform
import sys
from pathlib import Path

import pytest

are_optional = (sys.platform, platform.machine()) != ("linux", "x86_64")


def require(found, name):
    """Returns `found`. Where the tool can be had, its absence must not pass for success."""
    if found:
        return found
    if are_optional:
        pytest.skip(f"needs {name}")
    pytest.fail(f"{name} is missing; run scripts/setup test", pytrace=False)


def has_opencl():
    return any(Path("/etc/OpenCL/vendors").glob("*.icd"))


def pocl_settings(cache):
    return {
        "POCL_CACHE_DIR": str(Path(cache, "pocl")),
        "POCL_SIGFPE_HANDLER": "0",  # it would hide a division by zero
        "POCL_WORK_GROUP_SPECIALIZATION": "0",  # it would compile again for each size of block
    }
