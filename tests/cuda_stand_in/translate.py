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

OPERAND = r'"\w"\s*\(([^;]*?)\)'
PTX = re.compile(rf'asm\s*\(\s*"([\w.]+) %0, %1;"\s*:\s*"=\w"\s*\((\w+)\)\s*:\s*{OPERAND}\s*\);')
SHARED = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+?) (\w+)\[\];")
HEAD = re.compile(r"\bkernel_0\s*\(([^)]*)\)")
BOUNDS = re.compile(r"__launch_bounds__\((\w+)")


def for_the_host(text):
    text = PTX.sub(lambda ptx: f"{ptx[2]} = ptx_{ptx[1].replace('.', '_')}({ptx[3]});", text)
    text = SHARED.sub(r"\1 *\2 = (\1 *)stand_in_shared;", text)
    buffers = HEAD.search(text)[1].count(",")
    arguments = [f"Buffer{{*(void **)given[{i}]}}" for i in range(buffers)]
    arguments.append(f"*(Words *)given[{buffers}]")
    bounds = BOUNDS.search(text)
    return f"""{text}
static void stand_in_entry(void **given) {{ kernel_0({", ".join(arguments)}); }}
StandInKernel stand_in_kernel =
    {{stand_in_entry, {buffers}, sizeof(Words), {bounds[1] if bounds else 1024}}};
"""


def main():
    library = os.path.join(FOLDER, f"made-{os.getpid()}.so")
    libraries = [os.path.join(FOLDER, "libcuda.so.1"), "-lm", "-lgcc"]
    command = ["g++", *FLAGS, "-include", SHIM, "-o", library, "-xc++", "-", "-xnone", *libraries]
    if subprocess.run(command, input=for_the_host(sys.stdin.read()), text=True).returncode:
        sys.exit(1)
    with open(library, "rb") as file:
        sys.stdout.buffer.write(file.read())
    os.unlink(library)


main()
