"""Runs the chosen sections in order."""

import gc
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from bench import (
    compiled,
    generation,
    gradients,
    inference,
    latency,
    models,
    operators,
    page,
    plans,
    programs,
    published,
    report,
    sharing,
    startup,
)
from bench.cases import CORE_CASES, Assign, Case
from bench.formulas import FUSED_CASES, LOOP_CASES, PRODUCT_CASES, ROW_CASES
from bench.libraries import ONLY_WRITTEN, SUBJECT, Library, load
from bench.measure import Measurement, measure
from bench.options import MODEL_SECTIONS
from bench.process import touch_heap
from bench.seeded import seeded_cases, seeded_formulas
from bench.tables import read_tables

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
PEER_PACKAGES = ("onnxruntime", "openvino", "onnxslim", "torch", "halide")  # Of the sections below.


class Section(NamedTuple):
    """One that brings its own peers."""

    names: Sequence[str]
    run: Callable[[Sequence[str], Path, int], None]  # Given names, a folder of models, and rounds.


def models_of(*titles: str) -> Section:
    names = [name for title in titles for name in published.GROUPS[title]]
    return Section(names, inference.run_models)


OTHER_SECTIONS = {
    "float": models_of("Float models", "A text detector"),
    "quantised": models_of("Quantised models"),
    "flow": models_of("Models with control flow", "An object detector"),
    "classic": models_of("Classic models"),
    "generation": Section(generation.NAMES, generation.run),
    "memory": Section(startup.MEMORY_NAMES, startup.run_memory),
    "startup": Section(startup.NAMES, startup.run),
    "programs": Section(programs.NAMES, programs.run),
    "standalone": Section(inference.STANDALONE_NAMES, inference.run_standalone),
    "sharing": Section(sharing.NAMES, sharing.run),
    "gradients": Section(gradients.NAMES, gradients.run),
    "plans": Section(plans.NAMES, plans.run),
    "compiled": Section(compiled.NAMES, compiled.run),
    "compiling": Section(compiled.NAMES, compiled.run_cold),
}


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


def chosen_others(options: Namespace) -> dict[str, Section]:
    wanted = {*options.sections, *MODEL_SECTIONS * ("models" in options.sections)}
    libraries = [name for name in operators.LIBRARIES if name in options.libraries]
    written = Section(operators.NAMES, partial(operators.run, libraries=libraries))
    known = {"written": written} | OTHER_SECTIONS
    sections = {key: section for key, section in known.items() if key in wanted}
    if "fold" in wanted:
        from bench import folding  # Late: the other sections can do without onnx.

        sections["fold"] = Section(folding.CASES, folding.run)
    return {
        key: Section([name for name in names if any(text in name for text in options.cases)], run)
        for key, (names, run) in sections.items()
    }


def run_each(
    options: Namespace, chosen: dict[str, list[Case]], others: dict[str, Section]
) -> Iterator[None]:
    """Yields whenever the tables that it has printed are whole."""
    # The other sections need not wait for these peers to load.
    needed = [name for name in options.libraries if chosen or name == SUBJECT]
    libraries = load_libraries([name for name in needed if name not in ONLY_WRITTEN])
    installed = {package.name: package.version for package in distributions()}
    versions = {name: installed[name] for name in PEER_PACKAGES if others and name in installed}
    versions = {name: library.VERSION for name, library in libraries.items()} | versions
    report.print_setup(versions, options.seed, options.rounds)
    results = {}
    for key, cases in chosen.items():
        if cases:
            results[TITLES[key]] = run_throughput(key, cases, libraries, options.rounds)
            yield
    report.print_summary(results)
    if SUBJECT in libraries:
        run_latency(options.sections, options.rounds)
        yield
    exports, downloads = options.models or models.FOLDER, options.published or published.FOLDER
    for key, section in others.items():
        if section.names:
            folder = exports if key == "fold" else downloads
            section.run(section.names, folder.resolve(), options.rounds)
            yield


def run(options: Namespace) -> None:
    chosen = chosen_cases(options)
    others = chosen_others(options) if SUBJECT in options.libraries else {}
    names = {key: [case.name for case in cases] for key, cases in chosen.items()}
    names |= {key: list(section.names) for key, section in others.items()}
    if names and not any(names.values()):
        sys.exit(f"bench: no case has any of {options.cases} in its name; see --list")
    if options.list:
        for key, cases in names.items():
            sys.stdout.writelines(f"{key}: {name}\n" for name in cases)
        return
    for _ in run_each(options, chosen, others):
        if options.record:
            page.record("\n".join(report.printed))
    tables = read_tables("\n".join(report.printed))
    if failures := [name for table in tables for name in table.failures]:
        sys.exit(f"bench: opweld refused or got wrong {', '.join(failures)}")
