"""Holds opweld to ONNX Runtime on random graphs, and prints each fault with a reduced graph."""

import argparse
import multiprocessing
import os
import pickle
import shlex
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import onnx

from random_graphs import draw_case
from random_graphs.builder import I64, inputs_of, operators_of
from random_graphs.judge import WAYS, Verdict, expected_of, judge


class DiedError(Exception):
    pass


def apart(function, *arguments, seconds=120):
    """Calls it in a process of its own, as either runtime may crash or hang."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=lambda: writer.send(function(*arguments)))
    child.start()
    writer.close()
    try:
        if not reader.poll(seconds):
            raise DiedError(f"no end after {seconds} s")
        return reader.recv()
    except EOFError:
        child.join()
        raise DiedError(f"exit status {child.exitcode}") from None
    finally:
        child.kill()
        child.join()


def trial(case, way, expected=None):
    try:
        expected = expected or apart(expected_of, case.model(), case.feeds)
    except DiedError:
        return Verdict()
    if all(right is None for right in expected):
        return Verdict()
    try:
        return apart(judge, case, way, expected)
    except DiedError as death:
        return Verdict("crash", None, str(death))


def with_input_for(case, name):
    """The case with a value fed instead of computed, or None."""
    try:
        values = apart(
            expected_of,
            case.changed(outputs=[name], inputs=case.inputs).model(),
            case.changed(outputs=[name]).feeds,
        )
    except DiedError:
        return None
    if (
        any(value is None for value in values)
        or values[0][0].dtype == I64
        and values[0][0].ndim < 2
    ):
        return None
    arrays = [value[0] for value in values]
    known = {
        tuple(feed[port].shape[d] for feed in case.feeds): size
        for port, (_, shape) in case.inputs.items()
        for d, size in enumerate(shape)
    }
    shape = [
        column[0] if len(set(column)) == 1 else known.get(column, f"{name}_{d}")
        for d, column in enumerate(zip(*(array.shape for array in arrays), strict=True))
    ]
    feeds = [feed | {name: array} for feed, array in zip(case.feeds, arrays, strict=True)]
    return case.changed(inputs=case.inputs | {name: (arrays[0].dtype, shape)}, feeds=feeds)


def without_node(case, dropped):
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in case.nodes]
    for node in nodes:
        node.input[:] = [dropped.input[0] if n == dropped.output[0] else n for n in node.input]
    return case.changed(nodes=nodes)


def shrink(case, way, fault, seconds):
    end = time.monotonic() + seconds

    def keep(smaller):
        nonlocal case, fault
        if not smaller or not smaller.nodes or time.monotonic() > end:
            return False
        found = trial(smaller, way)
        if found.kind == fault.kind:
            case, fault = smaller, found
        return case is smaller

    if fault.kind == "mismatch" and len(case.outputs) > 1:
        keep(case.changed(outputs=[fault.text.split()[0]]))
    for name in case.outputs[:] if len(case.outputs) > 1 else []:
        keep(len(case.outputs) > 1 and case.changed(outputs=[n for n in case.outputs if n != name]))

    def is_minor(node):
        return (
            node.op_type in ("Shape", "Range")
            or not node.input
            or node.input[0]
            in {other.output[0] for other in case.nodes if other.op_type == "Shape"}
        )

    while len(case.outputs) == 1 and any(
        keep(case.changed(outputs=[name]))
        for name in sorted(inputs_of(case.nodes[-1]))
        if any(name in node.output and not is_minor(node) for node in case.nodes)
    ):
        pass
    for node in case.nodes[-2::-1]:
        if node in case.nodes and not is_minor(node) and node.output[0] not in case.outputs:
            keep(time.monotonic() < end and with_input_for(case, node.output[0]))
    for name in [node.output[0] for node in case.nodes if node.output[0] not in case.outputs]:
        for node in [node for node in case.nodes if node.output[0] == name and not is_minor(node)]:
            keep(without_node(case, node))
    numbers = range(len(case.feeds)) if fault.feed is None else [fault.feed]
    any(keep(case.changed(feeds=[case.feeds[n]], threads=[1])) for n in numbers)
    return case, fault


def report(seed, way, case, fault, folder):
    print(f"seed {seed}, {way}: {fault.kind}: {fault.text}\n  {case.settings}, opset {case.opset}")
    for feed in case.feeds[: None if fault.feed is None else fault.feed + 1]:
        shown = (f"{n}={x.tolist() if x.size < 7 else ''}{list(x.shape)}" for n, x in feed.items())
        print("  feed:", *shown)
    model = case.model()
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / f"{seed}-{way}.onnx")
        (folder / f"{seed}-{way}.feeds").write_bytes(pickle.dumps(case.feeds))
    for line in onnx.printer.to_text(model).splitlines():
        print(" ", line[:600], flush=True)


def drawn_with_expected(seed, is_large):
    case = draw_case(seed, is_large)
    return case, expected_of(case.model(), case.feeds)


def try_seed(seed, options, tally):
    try:
        case, expected = apart(drawn_with_expected, seed, options.large)
    except DiedError:  # opweld has no part in drawing
        expected = []
    if not (runs := sum(right is not None for right in expected)):
        tally["graphs that ONNX Runtime cannot run"] += 1
        return
    for way in options.ways:
        verdict = trial(case, way, expected)
        if verdict.kind:
            tally["faults"] += 1
            report(seed, way, *shrink(case, way, verdict, options.shrink), options.keep)
            return
        for excuse in verdict.excuses:
            tally[f"graphs where {excuse}"] += 1
            print(f"seed {seed}, {way}: {excuse}", flush=True)
    tally.update({"graphs agree": 1, "runs of those": runs})
    operators = operators_of(case.nodes)
    tally.update(f"graphs with {op}" for op in ("If", "Loop", "Scan") if op in operators)


def parse_options():
    parser = argparse.ArgumentParser(prog="scripts/fuzz-graphs", description=__doc__)
    add, ways = parser.add_argument, "; ".join(f"{way}: {text}" for way, text in WAYS.items())
    add("--seed", type=int, default=0, help="the first")
    add("--count", type=int, default=200)
    add("--ways", nargs="+", choices=WAYS, default=["eval", "compiled", "fold"], help=ways)
    add("--large", action="store_true", help="up to a million elements; too slow for eval")
    add("--quick-compile", action="store_true", help="compile kernels with -O0")
    add("--shrink", type=float, default=10, metavar="SECONDS", help="for each fault")
    add("--keep", type=Path, metavar="FOLDER", help="gets each reduced model and its feeds")
    return parser.parse_args()


def main():
    options, tally = parse_options(), Counter(faults=0)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPWELD_CACHE"] = folder
        if options.quick_compile:
            wrapper = Path(folder, "cc")
            wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(shutil.which("cc"))} "$@" -O0\n')
            wrapper.chmod(0o700)
            os.environ["OPWELD_CC"] = str(wrapper)
        try:
            for seed in range(options.seed, options.seed + options.count):
                try_seed(seed, options, tally)
        except KeyboardInterrupt:
            print(f"stopped at seed {seed}")
    for what, count in tally.items():
        print(f"{count:7} {what}")
    return bool(tally["faults"])


if __name__ == "__main__":
    sys.exit(main())
