"""Single nodes of ONNX Runtime's domain, held to ONNX Runtime itself."""

import numpy as np
from onnx import helper, numpy_helper

from onnx_models import assert_close, run, run_on_peer, single_node

MICROSOFT = "com.microsoft"


def microsoft_node(op, inputs, fed=None, **options):
    """The model and its feeds. If `fed` lists some positions, the other inputs are weights."""
    model, feeds = single_node(op, inputs, domain=MICROSOFT, **options)
    model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    for port in list(model.graph.input):
        if fed is not None and int(port.name[1:]) not in fed:
            model.graph.initializer.append(numpy_helper.from_array(feeds.pop(port.name), port.name))
            model.graph.input.remove(port)
    return model, feeds


def assert_same_codes(actual, expected):
    """A value that lies halfway between two codes may be rounded to either."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    distance = np.abs(actual.astype(int) - expected)
    assert distance.max(initial=0) <= 1 and distance.sum() <= 1 + distance.size // 50


def check_node(op, *inputs, tolerance=1e-5, **options):
    model, feeds = microsoft_node(op, inputs, **options)
    for actual, expected in zip(run(model, feeds), run_on_peer(model, feeds), strict=True):
        if expected.dtype.kind in "iu" and expected.itemsize == 1:
            assert_same_codes(actual, expected)
        else:
            assert_close(actual, expected, tolerance, tolerance)


def run_microsoft(op, *inputs, **options):
    return run(*microsoft_node(op, inputs, **options))


def normal(rng, *shape):
    return rng.normal(size=shape).astype("f4")
