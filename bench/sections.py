"""Runs the chosen sections in order."""

import gc
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from bench import (
    flow,
    inference,
    latency,
    models,
    networks,
    plans,
    published,
    report,
    sharing,
    startup,
)
from bench.cases import CORE_CASES, Assign, Case
from bench.formulas import FUSED_CASES, LOOP_CASES, PRODUCT_CASES, ROW_CASES
from bench.libraries import SUBJECT, Library, load
from bench.measure import Measurement, measure
from bench.process import touch_heap
from bench.runners import PEER
from bench.seeded import seeded_cases, seeded_formulas

HEAP_PER_CASE_BYTE = 12  # Operands, JAX's copies, temporaries and the gaps between them.
TITLES = {
    "core": "Core cases",
    "seeded": "Seeded cases",
    "allocating": "Without out=",
    "fused": "Fused cases",
    "shapes": "Fused cases, seeded shapes",
    "rows": "Rows and columns",
    "loops": "Loops and indexing",
    "products": "Matrix products",
}
# The sections that run whole models: their models' names, and what measures them.
NETWORK_SECTIONS = {
    "models": (networks.NAMES, inference.run_models),
    "startup": (networks.NAMES, startup.run),
    "standalone": (inference.STANDALONE_NAMES, inference.run_standalone),
    "sharing": (sharing.NAMES, sharing.run),
}
PUBLISHED_SECTIONS = {"flow": flow, "plans": plans}


def chosen_cases(options: Namespace) -> dict[str, list[Case]]:
    seeded = seeded_cases(options.seed)
    allocating = [case for case in CORE_CASES + seeded if not isinstance(case, Assign)]
    sections = {
        "core": CORE_CASES,
        "seeded": seeded,
        "allocating": allocating,
        "fused": FUSED_CASES,
        "shapes": seeded_formulas(options.seed),
        "rows": ROW_CASES,
        "loops": LOOP_CASES,
        "products": PRODUCT_CASES,
    }
    return {
        section: [case for case in cases if any(text in case.name for text in options.cases)]
        for section, cases in sections.items()
        if section in options.sections
    }


def load_libraries(names: list[str]) -> dict[str, Library]:
    try:
        libraries = {name: load(name) for name in names}
    except ImportError as error:
        sys.exit(f"bench: {error}; install it, or leave it out with --libraries")
    gc.freeze()  # The peers bring a million objects that each collection would walk again.
    return libraries


def run_throughput(
    section: str, cases: list[Case], libraries: dict[str, Library], rounds: int
) -> list[Measurement]:
    unit = "GFLOP/s" if section == "products" else "GB/s"
    report.start_throughput(TITLES[section], libraries, unit=unit)
    touch_heap(HEAP_PER_CASE_BYTE * max(case.bytes_moved for case in cases))
    measurements = []
    for case in cases:
        try:
            measurements.append(measure(case, libraries, rounds, section == "allocating"))
        except Exception as error:
            raise RuntimeError(f"case '{case.name}' failed") from error
        report.print_throughput(measurements[-1], libraries)
        gc.collect()  # Compiled functions sit in cycles that keep the operands alive.
    return measurements


def run_latency(sections: list[str], rounds: int) -> None:
    if "small" in sections:
        title = f"A call on {latency.SMALL_ELEMENTS} elements"
        report.print_latency(title, "numpy.copyto", "µs", latency.small_call_seconds(rounds))
    if "cold" in sections:
        title = "A cold transposing call"
        report.print_latency(title, "cc -c empty.c", "ms", latency.cold_call_seconds(rounds))


def chosen_models(options: Namespace) -> dict[str, list[str]]:
    sections: dict[str, Sequence[str]] = {}
    if "fold" in options.sections:
        from bench import folding  # Late: the other sections can do without onnx.

        sections["fold"] = folding.CASES
    sections |= {section: names for section, (names, _) in NETWORK_SECTIONS.items()}
    sections |= {section: module.NAMES for section, module in PUBLISHED_SECTIONS.items()}
    return {
        section: [name for name in names if any(text in name for text in options.cases)]
        for section, names in sections.items()
        if section in options.sections
    }


def run_networks(names: dict[str, list[str]], folder: Path, rounds: int) -> None:
    for section, (_, run_section) in NETWORK_SECTIONS.items():
        if fetched := networks.fetch(names.get(section, []), folder):
            run_section(fetched, rounds)


def run(options: Namespace) -> None:
    chosen = chosen_cases(options)
    names = {section: [case.name for case in cases] for section, cases in chosen.items()}
    if SUBJECT in options.libraries:
        names |= chosen_models(options)
    if names and not any(names.values()):
        sys.exit(f"bench: no case has any of {options.cases} in its name; see --list")
    if options.list:
        for section, cases in names.items():
            sys.stdout.writelines(f"{section}: {name}\n" for name in cases)
        return
    # The other sections have their own baselines, so they need not wait for the peers to load.
    needed = {SUBJECT, PEER} if names.keys() & {"models", "startup", "flow"} else {SUBJECT}
    libraries = load_libraries([name for name in options.libraries if chosen or name in needed])
    report.print_setup(libraries, options.seed, options.rounds)
    results = {
        TITLES[section]: run_throughput(section, cases, libraries, options.rounds)
        for section, cases in chosen.items()
        if cases
    }
    report.print_summary(results)
    if SUBJECT in libraries:
        run_latency(options.sections, options.rounds)
    folder = options.models or models.FOLDER
    if names.get("fold"):
        from bench import folding

        folding.run(names["fold"], folder, options.rounds)
    run_networks(names, folder, options.rounds)
    for section, module in PUBLISHED_SECTIONS.items():
        if names.get(section):
            module.run(names[section], options.published or published.FOLDER, options.rounds)
