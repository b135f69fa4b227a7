"""What a plan's generality costs. Each case is timed beside opweld itself on an easier twin."""

import os
import resource
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench import inference, published, report, runners
from bench.contest import ROUND_SECONDS
from bench.libraries import SUBJECT, Idiom
from bench.measure import WrongResultError
from bench.models import Feed
from bench.process import in_fresh_process
from bench.timing import sample, time_interleaved

ATTENTION = """g (float[1, 8, {0}, 64] q, float[1, 8, {0}, 64] k, float[1, 8, {0}, 64] v,
        float[1, 8, {1}, 64] past_k, float[1, 8, {1}, 64] past_v) => (y) {{
    keys = Concat<axis = 2>(past_k, k)
    values = Concat<axis = 2>(past_v, v)
    turned = Transpose<perm = [0, 1, 3, 2]>(keys)
    scores = MatMul(q, turned)
    scale = Constant<value_float = 0.125>()
    scaled = Mul(scores, scale)
    weights = Softmax(scaled)
    y = MatMul(weights, values)
}}"""
SOFTMAX = "g (float[{0}, {1}] x) => (y) {{ y = Softmax(x) }}"
FIRST_RUN_MODEL = "ppocr_rec"

Times = tuple[float, float]  # The seconds of a case, and of its twin.


def check(name: str, call: Idiom, path: Path, feed: Feed) -> None:
    wanted = inference.float_check(name, runners.on_onnxruntime(path)(feed))
    if not wanted.passes(error := wanted.error(call())):
        raise WrongResultError(f"the outputs of {name} differ by {error:.1e}")


def time_twins(name: str, twins: list[Any], feed: Feed, rounds: int) -> Times:
    calls = {}
    with TemporaryDirectory() as folder:
        for key, model in zip((SUBJECT, "twin"), twins, strict=True):
            (path := Path(folder, f"{key}.onnx")).write_bytes(model.SerializeToString())
            calls[key] = partial(runners.on_opweld(path), feed)
            check(name, calls[key], path, feed)
    case, twin = time_interleaved(calls, rounds, ROUND_SECONDS).values()
    return case, twin


def with_nonzero(folder: Path, rounds: int) -> Times:
    import onnx

    path, feed = published.fetch("minilm", folder)
    plain, changed = onnx.load(path), onnx.load(path)
    changed.graph.node.insert(0, onnx.helper.make_node("NonZero", ["attention_mask"], ["places"]))
    changed.graph.output.append(onnx.ValueInfoProto(name="places"))
    return time_twins("minilm", [changed, plain], feed, rounds)


def with_free_sizes(graph: str, sizes: tuple[int, int], folder: Path, rounds: int) -> Times:
    import onnx

    header = '<ir_version: 10, opset_import: ["" : 21]>'
    free, fixed = (onnx.parser.parse_model(header + graph.format(*each)) for each in ("mn", sizes))
    rng, feed = np.random.default_rng(0), {}
    for port in fixed.graph.input:
        shape = [extent.dim_value for extent in port.type.tensor_type.shape.dim]
        feed[port.name] = rng.standard_normal(shape, np.float32)
    return time_twins("a graph with free sizes", [free, fixed], feed, rounds)


def cpu_seconds() -> float:
    """With those of the compilers."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def costs_of(path: Path, feed: Feed) -> dict[str, float]:
    """The CPU seconds of loading and the first run, and the seconds of a later one."""
    import opweld  # noqa: F401  # Its import is not to be timed.

    start = cpu_seconds()
    call = partial(runners.on_opweld(path), feed)
    call()
    costs = {"first": cpu_seconds() - start, "later": median(sample(call, ROUND_SECONDS))}
    check(FIRST_RUN_MODEL, call, path, feed)
    return costs


def fresh_costs(folder: Path, cache: str, **variables: str) -> dict[str, float]:
    path, feed = published.fetch(FIRST_RUN_MODEL, folder)
    return in_fresh_process(costs_of, path, feed, OPWELD_CACHE=cache, **variables)


def without_compiler(folder: Path, rounds: int) -> Times:
    with TemporaryDirectory() as cache, TemporaryDirectory() as empty:
        paths = (empty, os.environ["PATH"])
        fresh_costs(folder, cache)
        runs = [[fresh_costs(folder, cache, PATH=p) for p in paths] for _ in range(rounds)]
    case, twin = (median(costs["later"] for costs in each) for each in zip(*runs, strict=True))
    return case, twin


def from_cold(folder: Path, rounds: int) -> Times:
    runs = []
    for _ in range(rounds):
        with TemporaryDirectory() as cache:
            runs.append([fresh_costs(folder, cache)["first"] for _ in ("cold", "warm")])
    case, twin = map(median, zip(*runs, strict=True))
    return case, twin


CASES: dict[str, tuple[str, Callable[[Path, int], Times]]] = {
    "minilm with an unrelated NonZero": ("without it", with_nonzero),
    "attention over a past of 4096, free sizes": (
        "fixed sizes",
        partial(with_free_sizes, ATTENTION, (1, 4096)),
    ),
    "softmax of 400000x5, free sizes": (
        "fixed sizes",
        partial(with_free_sizes, SOFTMAX, (400_000, 5)),
    ),
    f"{FIRST_RUN_MODEL} from a filled cache, no compiler": ("with a compiler", without_compiler),
    f"{FIRST_RUN_MODEL} cold, CPU time to the first result": ("a filled cache", from_cold),
}
NAMES = tuple(CASES)


def run(names: Sequence[str], folder: Path, rounds: int) -> None:
    report.start_table("Plans", "Case", "ms", "Twin", "Twin, ms", "Relative time")
    for name in names:
        twin_name, measure = CASES[name]
        case, twin = measure(folder, rounds)
        times = [f"{seconds * 1e3:.2f}" for seconds in (case, twin)]
        report.print_row(name, times[0], twin_name, times[1], f"{case / twin:.2f}")
