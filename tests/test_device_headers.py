"""The drivers' own declarations agree with the real headers of CUDA, NVRTC, cuBLAS and OpenCL."""

import re
import subprocess
from pathlib import Path

import pytest

import stand_in
import tools

CHECKS = """
#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)
#define SAME_FUNCTION(result, name, version, parameters) \\
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name); \\
    _Static_assert(!__builtin_strcmp(EXPANDED(name), #name #version), "version of " #name);
#define SAME_CONSTANT(name, value) _Static_assert(name == (value), #name);
"""

CUDA = """
#include <cuda.h>
#include <nvrtc.h>
#include "runtime/device/cuda_api.h"
CUDA_FUNCTIONS(SAME_FUNCTION) CUDA_CONSTANTS(SAME_CONSTANT)
NVRTC_FUNCTIONS(SAME_FUNCTION) NVRTC_CONSTANTS(SAME_CONSTANT)
_Static_assert(CU_STREAM_LEGACY == (CUstream)1 && CU_STREAM_PER_THREAD == (CUstream)2, "streams");
"""

CUBLAS = """
#include <cublas_v2.h>
#include "runtime/device/cuda_api.h"
CUBLAS_FUNCTIONS(SAME_FUNCTION) CUBLAS_CONSTANTS(SAME_CONSTANT)
"""

OPENCL = """
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include "runtime/device/opencl_api.h"
OPENCL_FUNCTIONS(SAME_FUNCTION) OPENCL_CONSTANTS(SAME_CONSTANT)
"""


def complaints(text, *folders):
    includes = [f"-I{folder}" for folder in (stand_in.TESTS.parent / "src", *folders)]
    command = ["gcc", "-fsyntax-only", *includes, "-xc", "-"]
    return subprocess.run(command, input=CHECKS + text, text=True, capture_output=True).stderr


def cuda_folders():
    """The wheels' headers, and the toolkit's too if it is installed."""
    drivers, compilers = (
        tools.require(stand_in.nvidia_files(f"include/{name}"), name)
        for name in ("cuda.h", "nvrtc.h")
    )
    return {(drivers[i].parent, compilers[i].parent) for i in (0, -1)}


def test_cuda_and_nvrtc():
    """From CUDA 13 on, the header hides the version of one function that older drivers have."""
    for folders in cuda_folders():
        name, header = "cuStreamGetCaptureInfo", (folders[0] / "cuda.h").read_text()
        hidden = re.search(rf"CUresult CUDAAPI {name}_v2\(.*;", header)[0]
        older = f"#include <cuda.h>\n#undef {name}\n#define {name} {name}_v2\n{hidden}"
        assert complaints(older + CUDA, *folders) == ""


def test_cublas():
    """Its headers need the compiler's, which only the toolkit has."""
    headers = [x.parent.parent for x in stand_in.nvidia_files("include/crt/host_defines.h")]
    folders = [folder for folder in headers if (folder / "cublas_v2.h").exists()]
    if not folders:
        pytest.skip("the toolkit's cublas_v2.h is not installed")
    assert complaints(CUBLAS, folders[0]) == ""


def test_opencl():
    tools.require(Path("/usr/include/CL/cl.h").exists(), "CL/cl.h")
    assert complaints(OPENCL) == ""


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("SAME_FUNCTION(unsigned, cuMemFree, , (CUdeviceptr))", "version of cuMemFree"),
        ("SAME_FUNCTION(unsigned, cuMemFree, _v2, (unsigned))", '"cuMemFree"'),
        ("SAME_CONSTANT(CUDA_ERROR_NO_DEVICE, 101)", '"CUDA_ERROR_NO_DEVICE"'),
    ],
)
def test_a_mistake_would_be_caught(mistake, complaint):
    assert complaint in complaints(CUDA + mistake, *min(cuda_folders()))
