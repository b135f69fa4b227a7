"""A published quantised model whose sound is too chaotic to compare as a whole."""

import numpy as np
import onnx
import pytest
from onnx import helper

import opweld as ow
from bench import published
from onnx_models import run_on_peer


@pytest.mark.full
def test_kokoro_agrees_from_each_rounding_to_the_next():
    """A last bit can flip a code, and those flips grow. So each rounding is fed ONNX Runtime's."""
    pytest.importorskip("huggingface_hub")
    try:
        path, feeds = published.fetch("kokoro_quantized", published.FOLDER)
    except OSError as error:
        pytest.skip(str(error))
    model = onnx.load(path)
    roundings = [node for node in model.graph.node if node.op_type.startswith("DynamicQuantize")]
    names = dict.fromkeys(node.input[0] for node in roundings)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    outputs = [port.name for port in model.graph.output]
    expected = dict(zip(outputs, run_on_peer(model, feeds), strict=True))
    for node in roundings:
        node.input[0] += " fed"
    for name in names:
        value = feeds[f"{name} fed"] = expected[name]
        model.graph.input.append(helper.make_tensor_value_info(f"{name} fed", 1, value.shape))

    results = ow.load(model.SerializeToString()).run(feeds)
    del results["/decoder/decoder/generator/Concat_3_output_0"]  # the phases of rounding noise
    for name, value in results.items():
        assert np.linalg.norm(value - expected[name]) <= 2e-3 * np.linalg.norm(expected[name]), name
