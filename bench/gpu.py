"""Core and fused cases, products and two models on a GPU, beside PyTorch and a plain copy."""

import gc
import sys
from argparse import Namespace
from collections.abc import Iterable
from statistics import geometric_mean

from bench import gpu_products, report
from bench.cases import CORE_CASES, Case
from bench.formulas import FUSED_CASES
from bench.gpu_measure import Contender, copy_bandwidth, measure, opweld_side, scaled, torch_side
from bench.libraries import SUBJECT
from bench.measure import Measurement
from bench.sections import load_libraries

SECTIONS = {"core": CORE_CASES, "fused": FUSED_CASES}
LIBRARIES = (SUBJECT, "torch", "torch.compile")
MODELS = ("encoder", "resnet")
TARGET_SHARE, TARGET_RATIO = 0.85, 0.95


def chosen_cases(options: Namespace) -> list[Case]:
    cases = [case for section in options.sections for case in SECTIONS.get(section, [])]
    cases = [scaled(case, options.megabytes * 10**6) for case in cases]
    return [case for case in cases if any(text in case.name for text in options.cases)]


def chosen_names(options: Namespace, section: str, names: Iterable[str]) -> list[str]:
    wanted = options.cases if section in options.sections else []
    return [name for name in names if any(text in name for text in wanted)]


def find_devices(device: str) -> tuple[str, str]:
    """The GPU's name, and the peers' device: PyTorch has no OpenCL."""
    import opweld as ow

    try:
        import torch

        info = ow.device_info(device)
    except (ImportError, ow.Error) as error:
        sys.exit(f"bench: {error}")
    if not info["device"].startswith("cuda"):
        return info["name"], "cpu"
    if not torch.cuda.is_available():
        sys.exit(f"bench: PyTorch {torch.__version__} cannot use CUDA")
    torch.cuda.set_device(info["device"])
    return info["name"], info["device"]


def share_of(measurement: Measurement, bandwidth: float) -> float:
    return measurement.case.bytes_moved / measurement.seconds[SUBJECT] / bandwidth


def print_targets(measurements: list[Measurement], bandwidth: float) -> None:
    report.start_table("Targets", "Figure", "Measured", "Target", "Met")
    share = geometric_mean(share_of(item, bandwidth) for item in measurements)
    figures = [("Share of the copy's bandwidth, geometric mean", share, TARGET_SHARE, ".0%")]
    if ratios := [(item.ratio, item.case.name) for item in measurements if item.ratio]:
        least, name = min(ratios)
        figures.append((f"Lowest ratio to the faster peer: {name}", least, TARGET_RATIO, ".2f"))
    for title, value, target, form in figures:
        met = "yes" if value >= target else "no"
        report.print_row(title, format(value, form), format(target, form), met)
    lacking = sum(len(item.seconds) < len(LIBRARIES) for item in measurements)
    report.print_row("Cases that lack a peer", str(lacking), "0", "no" if lacking else "yes")


def run_cases(
    cases: list[Case], contenders: dict[str, Contender], bandwidth: float, rounds: int
) -> list[Measurement]:
    """A case that fails is left out, so that one run on a borrowed GPU shows all the others."""
    import opweld as ow

    report.start_throughput("Core and fused cases", contenders, "Share of copy")
    measurements = []
    for case in cases:
        try:
            measurements.append(measure(case, contenders, rounds))
        except Exception as error:
            print(f"bench: case '{case.name}' failed: {error!r}", file=sys.stderr)
        else:
            share = share_of(measurements[-1], bandwidth)
            report.print_throughput(measurements[-1], contenders, f"{share:.0%}")
        gc.collect()  # Compiled functions sit in cycles that keep the operands alive.
        ow.trim_memory()
    return measurements


def run(options: Namespace) -> None:
    cases = chosen_cases(options)
    products = chosen_names(options, "products", gpu_products.PRODUCTS)
    networks = chosen_names(options, "models", MODELS)
    names = [*(case.name for case in cases), *products, *networks]
    if not names:
        sys.exit(f"bench: no case or model has any of {options.cases} in its name")
    if options.list:
        print(*names, sep="\n")
        return
    name, peer_device = find_devices(options.device)
    ours, theirs = opweld_side(options.device), torch_side(peer_device)
    libraries = load_libraries([x for x in LIBRARIES if x == SUBJECT or x in options.libraries])
    contenders = {x: Contender(libraries[x], ours if x == SUBJECT else theirs) for x in libraries}
    bandwidth = copy_bandwidth(theirs, options.megabytes * 10**6, options.rounds)

    versions = {key: library.VERSION for key, library in libraries.items()}
    report.print_setup(versions, options.seed, options.rounds)
    report.print_row("Device", f"{options.device}: {name}")
    report.print_row("Device of the peers and the copy", peer_device)
    report.print_row("Copy, GB/s read and written", f"{bandwidth / 1e9:.1f}")
    measurements = run_cases(cases, contenders, bandwidth, options.rounds) if cases else []
    failures = len(cases) - len(measurements)
    if products:
        failures += gpu_products.run(products, options.megabytes, ours, theirs, options.rounds)
    if networks:
        from bench import gpu_models  # Late, as it needs PyTorch.

        peers = [library for library in libraries if library != SUBJECT]
        failures += gpu_models.run(networks, ours, theirs, peers, options.rounds)
    if failures:
        sys.exit(f"bench: {failures} of {len(names)} cases failed")
    if measurements:
        report.print_summary({options.device: measurements})
        print_targets(measurements, bandwidth)
