"""Folding a model, and holding the result to the checker and to ONNX Runtime."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnx import numpy_helper

import opweld as ow
from onnx_models import assert_close, run, run_on_peer


@dataclass
class Folded:
    model: onnx.ModelProto
    report: ow.FoldReport

    @property
    def ops(self):
        return " ".join(node.op_type for node in self.model.graph.node)

    @property
    def weights(self):
        return {w.name: numpy_helper.to_array(w) for w in self.model.graph.initializer}

    @property
    def reason(self):
        (kept,) = self.report.kept
        return kept.reason


def fold(model, **options):
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "source.onnx"), Path(folder, "folded.onnx")
        source.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        report = ow.fold(source, target, **options)
        return Folded(onnx.load(target), report)


def draw_feeds(model, rng, **sizes):
    """Small numbers, for the inputs that have no default."""
    feeds = {}
    for port in model.graph.input:
        kind = port.type.tensor_type
        shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        values = rng.uniform(-4, 4, shape)
        feeds[port.name] = (values > 0 if dtype.kind == "b" else values).astype(dtype)[...]
    for weight in model.graph.initializer:
        feeds.pop(weight.name, None)
    return feeds


def check_fold(model, *feed_sets, tolerance=0, **options):
    """The result is valid, has the same ports, is a fixed point, and gives what the model gave."""
    folded = fold(model, **options)
    onnx.checker.check_model(folded.model, full_check=True)
    assert folded.model.graph.output == model.graph.output
    assert model.ir_version < 4 or folded.model.graph.input == model.graph.input
    assert fold(folded.model, **options).report.operators.items() >= {
        (op, (change.after, change.after))
        for op, change in folded.report.operators.items()
        if change.after
    }
    for feeds in feed_sets:
        expected = run_on_peer(model, feeds)
        for actual, wanted in zip(run_on_peer(folded.model, feeds), expected, strict=True):
            assert_close(actual, wanted, tolerance, tolerance)
        for actual, wanted in zip(run(folded.model, feeds), expected, strict=True):
            assert_close(actual, wanted, max(tolerance, 1e-4), max(tolerance, 1e-4))
    return folded
