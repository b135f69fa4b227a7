"""Sets up the process so that every library gets the same processors and the same memory."""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

THREADS = 2
INDUCTOR_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opweld-bench")

# The mallopt settings, as tunables because huge pages have no mallopt parameter. Without them a
# library that allocates its result or a temporary mostly measures the kernel's page faults.
ALLOCATOR_TUNABLES = ":".join(
    [
        "glibc.malloc.hugetlb=1",
        "glibc.malloc.mmap_max=0",
        "glibc.malloc.arena_max=1",  # Other arenas map and unmap their large blocks regardless.
        f"glibc.malloc.trim_threshold={1 << 40}",
        f"glibc.malloc.top_pad={64 << 20}",
    ]
)

ENVIRONMENT = {
    "GLIBC_TUNABLES": ALLOCATOR_TUNABLES,
    "OMP_NUM_THREADS": str(THREADS),
    "HL_NUM_THREADS": str(THREADS),
    "OPENBLAS_NUM_THREADS": str(THREADS),
    # Milliseconds of spinning: enough to bridge two calls, while the default 200 only makes the
    # pauses between libraries long.
    "KMP_BLOCKTIME": "5",
    "JAX_PLATFORMS": "cpu",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # No pool of worker processes beside the timings.
    # Its default is among the temporary files, and filling it again takes minutes.
    "TORCHINDUCTOR_CACHE_DIR": os.environ.get("TORCHINDUCTOR_CACHE_DIR", str(INDUCTOR_CACHE)),
}

Result = TypeVar("Result")


def restart_with_environment() -> None:
    """Starts the interpreter again if need be, as glibc reads its tunables only at start-up."""
    if any(os.environ.get(name) != value for name, value in ENVIRONMENT.items()):
        os.execve(sys.executable, sys.orig_argv, os.environ | ENVIRONMENT)


def in_fresh_process(
    function: Callable[..., Result], *arguments: object, **variables: str | None
) -> Result:
    """Calls the function with those environment variables, where None unsets one.

    The process has glibc's usual allocator, as one that never frees would inflate a peak.
    """
    wanted = os.environ | {"GLIBC_TUNABLES": None} | variables
    environment = {name: value for name, value in wanted.items() if value is not None}
    command, call = [sys.executable, "-m", __name__], pickle.dumps(partial(function, *arguments))
    root = Path(__file__).resolve().parent.parent
    return pickle.loads(subprocess.check_output(command, input=call, cwd=root, env=environment))


def pin_to_cores() -> None:
    """Keeps one processor of each of THREADS cores: XLA sizes its pool from the affinity mask."""
    cores: dict[str, int] = {}
    for processor in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(processor), processor)
    if len(cores) >= THREADS:
        os.sched_setaffinity(0, list(cores.values())[:THREADS])


def touch_heap(size: int) -> None:
    """Faults in the heap now. Aligned blocks fragment it, so it would grow during the timings."""
    free_bytes = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    bytearray(min(size, free_bytes // 2))


def status_bytes(field: str) -> int:
    """One of the kernel's counts of this process's memory."""
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) << 10


def huge_page_mode() -> str:
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return setting.read_text().partition("[")[2].partition("]")[0] if setting.exists() else "never"


if __name__ == "__main__":
    pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)
