"""Holds opweld to ONNX Runtime on one graph, which is loaded once and run on all its feeds."""

import ctypes
import mmap
import os
import shutil
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import opweld as ow
from random_graphs.builder import EXACT, F64, HALF, ROUNDED, U8, session_of

TOLERANCES = {EXACT: 0, ROUNDED: 3e-4, HALF: 3e-2}  # as shares of the largest element
WAYS = {
    "eval": "the evaluator runs the graph",
    "compiled": "its kernels are compiled",
    "opencl": "they run on OpenCL",
    "fold": "ONNX Runtime runs what opweld has folded",
}
DISPUTED = "ONNX's reference sides with opweld against ONNX Runtime"
ILL_CONDITIONED = "a change in the feeds' last bits moves ONNX Runtime's result as much"


@dataclass
class Verdict:
    kind: str = ""  # of a fault
    feed: int | None = None  # its number
    text: str = ""
    excuses: Counter = field(default_factory=Counter)  # for differences that are no faults


def expected_of(model, feeds):
    """ONNX Runtime's outputs, or None for a feed that it refuses."""
    try:
        session, results = session_of(model), []
    except Exception:
        return [None] * len(feeds)
    for feed in feeds:
        try:
            results.append(session.run(None, feed))
        except Exception:
            results.append(None)
    return results


def difference(got, right, grade):
    got, right = np.asarray(got), np.asarray(right)
    if got.dtype != right.dtype or got.shape != right.shape:
        return f"is {got.dtype}{list(got.shape)}, not {right.dtype}{list(right.shape)}"
    if right.dtype.kind == "f":
        got, right = got.astype(F64), right.astype(F64)
        scale = np.abs(right[np.isfinite(right)]).max(initial=0.25)
        wrong = ~np.isclose(got, right, 0, max(TOLERANCES[grade], 1e-6) * scale, equal_nan=True)
    else:
        wrong = got != right
    if not wrong.any():
        return None
    at = tuple(map(int, np.argwhere(wrong)[0]))
    return f"differs in {wrong.sum()} of {wrong.size}: {list(at)} is {got[at]}, not {right[at]}"


def is_settled_for(case, feed, name, got):
    """Whether ONNX's reference evaluator sides with opweld against ONNX Runtime."""
    try:
        with warnings.catch_warnings(action="ignore"):
            (right,) = ReferenceEvaluator(case.model()).run([name], feed)
        return not difference(got, right, case.grades[name])
    except Exception:
        return False


def is_ill_conditioned(case, feed, name, got, right):
    """Whether a change in the last bits of the feeds moves ONNX Runtime's result about as much."""
    if case.grades[name] == EXACT or got.shape != right.shape or got.dtype.kind != "f":
        return False

    def noise(x):
        return 1 + np.random.default_rng(0).uniform(-8, 8, x.shape) * np.finfo(x.dtype).eps

    shaken = {
        n: np.asarray(x * noise(x), x.dtype) if x.dtype.kind == "f" else x for n, x in feed.items()
    }
    moved = session_of(case.model()).run([name], shaken)[0].astype(F64) - right
    return np.abs(got.astype(F64) - right).max() <= 5 * np.quantile(np.abs(moved), 0.99)


def compare(case, expected, run):
    excuses = Counter()
    for number, (feed, right) in enumerate(zip(case.feeds, expected, strict=True)):
        ow.set_num_threads(case.threads[number])
        try:
            outputs = run(feed)
        except Exception as error:
            if right is None and not isinstance(error, ow.InternalError):
                continue
            return Verdict("refusal", number, f"{type(error).__name__}: {str(error)[:400]}")
        for name, got, value in zip(case.outputs, outputs, right or [], strict=False):
            if not (found := difference(got, value, case.grades[name])):
                continue
            if is_ill_conditioned(case, feed, name, got, value):
                excuses[ILL_CONDITIONED] += 1
            elif got.size <= 20_000 and is_settled_for(case, feed, name, got):
                excuses[DISPUTED] += 1
            else:
                return Verdict("mismatch", number, f"{name} {found}")
    return Verdict(excuses=excuses)


def placed(array):
    """A copy that is column-major, or that has a page which faults at its start or its end."""
    if array.size % 7 == 3 and array.ndim:
        return np.asfortranarray(array)
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), U8)
    for offset in (0, room + page):
        ctypes.CDLL(None).mprotect(
            ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0
        )
    start = page if array.size % 5 == 1 else page + room - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def judge_folding(case, expected):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model(), Path(folder, "in.onnx"))
        ow.fold(Path(folder, "in.onnx"), Path(folder, "out.onnx"))
        folded = onnx.load(Path(folder, "out.onnx"))
    try:
        session = session_of(folded)
    except Exception as error:
        return Verdict("refusal", 0, f"ONNX Runtime cannot load it: {str(error)[:400]}")
    return compare(case, expected, lambda feed: session.run(None, feed))


def judge(case, way, expected):
    if way == "fold":
        return judge_folding(case, expected)
    isa = case.settings["isa"] if case.settings["isa"] in ow.info()["isas"] else None
    cc = os.environ.get("OPWELD_CC") or shutil.which(case.settings["cc"])
    ow.configure(**case.settings | {"isa": isa, "cc": cc, "device": way.replace("compiled", "cpu")})
    try:
        model = ow.load(case.model().SerializeToString())
    except ow.Error as error:
        return Verdict("refusal", 0, f"{type(error).__name__}: {str(error)[:400]}")

    def run(feed):
        return list(model.run({name: placed(array) for name, array in feed.items()}).values())

    return compare(case, expected, run)
