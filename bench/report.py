"""Prints the results as Markdown, each row as soon as it is measured."""

import platform
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean

from bench.measure import Measurement
from bench.process import THREADS, huge_page_mode
from bench.tables import DASH, PEER_RATIO, heading_lines, row_line

printed: list[str] = []  # The lines of every table so far.


def milliseconds(seconds: float) -> str:
    """With three digits or more."""
    return f"{seconds * 1e3:.{1 + (seconds < 1e-2) + (seconds < 1e-3)}f}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.0f}"


def error_text(error: float) -> str:
    return f"{error:.1e}" if error else "0"


def print_lines(*lines: str) -> None:
    printed.extend(lines)
    print(*lines, sep="\n", flush=True)


def print_row(*cells: str) -> None:
    print_lines(row_line(cells))


def start_table(title: str, *columns: str) -> None:
    print_lines("", f"## {title}", "", *heading_lines(columns))


def processor_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    if "model name" not in fields:
        return platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def print_setup(versions: dict[str, str], seed: int, rounds: int) -> None:
    print("# Benchmarks")
    start_table("Setup", "Item", "Value")
    print_row("CPU", processor_name())
    print_row("Threads", str(THREADS))
    print_row("Transparent huge pages", huge_page_mode())
    print_row("Seed", str(seed))
    print_row("Rounds", str(rounds))
    print_row("Python", platform.python_version())
    for name, version in versions.items():
        print_row(name, version)


def start_throughput(title: str, names: Iterable[str], *more: str, unit: str = "GB/s") -> None:
    start_table(f"{title}, {unit}", "Case", "MB", *names, PEER_RATIO, *more)


def print_throughput(measurement: Measurement, names: Iterable[str], *more: str) -> None:
    case, seconds, ratio = measurement.case, measurement.seconds, measurement.ratio
    rates = [
        f"{case.work / seconds[name] / 1e9:.1f}" if name in seconds else DASH for name in names
    ]
    lead = f"{ratio:.2f}" if ratio else DASH
    print_row(case.name, f"{case.bytes_moved / 1e6:.1f}", *rates, lead, *more)


def print_latency(title: str, baseline: str, unit: str, times: tuple[float, float]) -> None:
    scale = {"ms": 1e3, "µs": 1e6}[unit]
    start_table(title, "Call", unit, "Relative time")
    for name, seconds in zip(("ow.assign", baseline), times, strict=True):
        print_row(f"`{name}`", f"{seconds * scale:.2f}", f"{seconds / times[1]:.2f}")


def print_summary(sections: dict[str, list[Measurement]]) -> None:
    groups: dict[str, list[tuple[float, str]]] = {}
    for title, measurements in sections.items():
        for item in measurements:
            if item.ratio:
                group = ": ".join(filter(None, [title, item.case.group]))
                groups.setdefault(group, []).append((item.ratio, item.case.name))
    if groups:
        print_means("Ratio to the fastest peer", "Section", groups)


def print_means(title: str, heading: str, groups: dict[str, list[tuple[float, str]]]) -> None:
    """A row for each group of ratios, which come with their cases' names."""
    start_table(title, heading, "Cases", "Geometric mean", "Minimum", "Worst case")
    for group, ratios in groups.items():
        mean, (least, name) = geometric_mean(ratio for ratio, _ in ratios), min(ratios)
        print_row(group, str(len(ratios)), f"{mean:.2f}", f"{least:.2f}", name)
