"""Opens a model in opweld or a peer. Each is imported only when it is used."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.libraries import SUBJECT
from bench.models import Feed
from bench.process import THREADS

PEER = "onnxruntime"

Runner = Callable[[Feed], list[np.ndarray]]
Opener = Callable[[Path], Runner]


def open_session(model: Path | bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = THREADS
    options.inter_op_num_threads = 1
    options.log_severity_level = 3  # Errors only.
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def on_onnxruntime(path: Path) -> Runner:
    session = open_session(path)
    return lambda feed: session.run(None, feed)


def on_openvino(path: Path) -> Runner:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",  # Else it computes float layers in bf16 where it can.
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True, share_outputs=True).values())


def on_opweld(path: Path) -> Runner:
    import opweld as ow

    ow.set_num_threads(THREADS)
    model = ow.load(path)
    return lambda feed: list(model.run(feed).values())


OPENERS: dict[str, Opener] = {SUBJECT: on_opweld, PEER: on_onnxruntime, "openvino": on_openvino}
