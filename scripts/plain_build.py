"""Builds the Python module and the command with the C compiler alone, where CMake is missing."""

import os
import re
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMPILER = os.environ.get("CC", "cc")
# As in CMakeLists.txt and python/CMakeLists.txt.
COMPILE_FLAGS = [
    *"-std=c11 -O2 -fPIC -fvisibility=hidden -ffp-contract=off".split(),
    *"-fno-semantic-interposition -D_GNU_SOURCE -DPy_LIMITED_API=0x030B0000".split(),
    *(f"-I{folder}" for folder in (ROOT / "include", ROOT / "src", sysconfig.get_path("include"))),
]
LINK_FLAGS = ["-pthread", "-ldl", "-lm"]


def embed(name: str, pattern: str, folder: Path) -> Path:
    """What cmake/embed.cmake does."""
    lines = ['#include "base/embedded.h"', f"const EmbeddedFile {name}[] = {{"]
    for path in sorted(ROOT.glob(pattern)):
        escaped = "".join(f"\\x{byte:02x}" for byte in path.read_bytes())
        lines.append(f'{{"{path.relative_to(ROOT)}", "{escaped}"}},')
    source = folder / f"{name}.c"
    source.write_text("\n".join([*lines, "{0, 0}};\n"]))
    return source


def run_compiler(*arguments: str | Path) -> None:
    subprocess.run([COMPILER, *arguments], check=True)


def compile_all(sources: list[Path], folder: Path) -> list[Path]:
    def compile_one(source: Path) -> Path:
        target = folder / "_".join(source.with_suffix(".o").parts[-3:])
        run_compiler(*COMPILE_FLAGS, "-c", source, "-o", target)
        return target

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(compile_one, sources))


def build(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    module = compile_all(sorted(ROOT.glob("python/native/*.c")), folder)
    command = compile_all(sorted(ROOT.glob("src/cli/*.c")), folder)
    sources = [path for path in sorted(ROOT.glob("src/**/*.c")) if path.parent.name != "cli"]
    embedded = re.findall(
        r'^embed_files\((\w+) "(.+)"\)', (ROOT / "CMakeLists.txt").read_text(), re.M
    )
    library = compile_all(sources + [embed(*found, folder) for found in embedded], folder)
    run_compiler("-shared", *module, *library, *LINK_FLAGS, "-o", folder / "_core.abi3.so")
    run_compiler(*command, *library, *LINK_FLAGS, "-o", folder / "opweld")


if __name__ == "__main__":
    try:
        build(Path(sys.argv[1]))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{COMPILER} failed: {error}")
