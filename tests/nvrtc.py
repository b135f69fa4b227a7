"""Compiles CUDA text with NVRTC, which needs no GPU, and reads what its assembler reports."""

import ctypes
import functools
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import tools

# Where NVIDIA's wheels put it, and the toolkit.
PLACES = [
    *((folder, "nvidia/*/lib/libnvrtc.so.*") for folder in sys.path),
    ("/usr/local/cuda/lib64", "libnvrtc.so.*"),
]


@functools.cache
def library():
    found = [path for folder, pattern in PLACES for path in sorted(Path(folder).glob(pattern))]
    path = tools.require(found, "NVRTC")[0]
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)  # NVRTC asks for it by name alone
    return ctypes.CDLL(path)


@dataclass(frozen=True)
class Compiled:
    log: str
    ptx: str

    @property
    def warnings(self):
        return re.findall(r"^.*\bwarning\b.*$", self.log, re.MULTILINE | re.IGNORECASE)

    @property
    def local_bytes(self):
        """The stack frames and the spills of all functions."""
        counts = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", self.log)
        assert counts, f"the assembler reported nothing:\n{self.log}"
        return sum(map(int, counts))

    @property
    def registers(self):
        return max(map(int, re.findall(r"Used (\d+) registers", self.log)))

    def widest(self, instruction):
        """The most bytes that one "ld" or "st" moves from or to global memory."""
        pattern = rf"\b{instruction}\.global(?:\.[\w:]+)*?(?:\.v(\d))?\.[bfsu](\d+)\s"
        found = re.findall(pattern, self.ptx)
        return max((int(lanes or 1) * int(bits) // 8 for lanes, bits in found), default=0)


def text_of(program, part):
    size = ctypes.c_size_t()
    getattr(library(), f"nvrtcGet{part}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    getattr(library(), f"nvrtcGet{part}")(program, text)
    return text.value.decode()


def compile_text(text, architecture):
    nvrtc, program = library(), ctypes.c_void_p()
    options = [f"--gpu-architecture={architecture}", "--fmad=false", "--ptxas-options=-v"]
    listed = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    status = nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), b"k.cu", 0, None, None)
    assert status == 0
    try:
        status = nvrtc.nvrtcCompileProgram(program, len(options), listed)
        log = text_of(program, "ProgramLog")
        assert status == 0, f"{log}\n{text}"
        return Compiled(log, text_of(program, "PTX"))
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
