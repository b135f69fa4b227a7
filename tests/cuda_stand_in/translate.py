"""Compiles a kernel's CUDA text, from standard input, into a library for the stand-in driver."""

import os
import re
import subprocess
import sys

FOLDER = os.environ["STAND_IN_FOLDER"]
SHIM = os.path.join(os.path.dirname(__file__), "shim.h")
CHECKS = "alignment,bounds,shift-exponent,signed-integer-overflow"
FLAGS = f"""-std=c++17 -O0 -w -pipe -fPIC -shared -nostdlib -ffp-contract=off -fno-exceptions
    -fno-strict-aliasing -fsanitize={CHECKS} -fno-sanitize-recover=all""".split()

PTX = re.compile(r'asm\("([\w.]+) ([%\d, ]+);" :(.*)\);')
OPERAND = re.compile(r'"[=+]?\w"\((\w+)\)')
SHARED = re.compile(r"extern __shared__ (\w+) (\w+)\[\];")
BOUNDS = re.compile(r"\((\d+)\)\s+kernel_0\(")


def call_for(ptx):
    """shim.h has a function for each instruction that is used."""
    operands = OPERAND.findall(ptx[3])
    result, *given = (operands[int(number)] for number in re.findall(r"\d+", ptx[2]))
    return f"{result} = ptx_{ptx[1].replace('.', '_')}({', '.join(given)});"


def for_the_host(text):
    """Lines keep their numbers."""
    text = SHARED.sub(r"#define \2 ((\1 *)stand_in_shared)", PTX.sub(call_for, text))
    return f"{text}\nDESCRIBE_KERNEL({BOUNDS.search(text)[1]});\n"


def main():
    library = os.path.join(FOLDER, f"made-{os.getpid()}.so")
    libraries = [os.path.join(FOLDER, "libcuda.so.1"), "-lm", "-lgcc"]
    flags = [*FLAGS, f"-D__CUDA_ARCH__={sys.argv[1]}0"]
    command = ["g++", *flags, "-include", SHIM, "-o", library, "-xc++", "-", "-xnone", *libraries]
    if subprocess.run(command, input=for_the_host(sys.stdin.read()), text=True).returncode:
        sys.exit(1)
    with open(library, "rb") as file:
        sys.stdout.buffer.write(file.read())
    os.unlink(library)


main()
