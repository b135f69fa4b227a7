"""Quantised Kokoro, whose sound any last bit changes."""

import numpy as np
import onnx
import pytest
from onnx import helper

import opweld as ow
from bench import inference, published, runners
from onnx_models import run_on_peer

pytestmark = pytest.mark.full


def fetch(name):
    pytest.importorskip("huggingface_hub")
    try:
        return published.fetch(name, published.FOLDER)
    except OSError as error:
        pytest.skip(str(error))


def test_each_voice_is_as_close_to_the_float_model_as_on_the_peer():
    path, feeds = fetch("kokoro_quantized")
    ours, peer = runners.on_opweld(path), runners.on_onnxruntime(path)
    original = runners.on_onnxruntime(fetch("kokoro")[0])
    for name, styles in np.load(published.FOLDER / published.VOICES).items():
        feeds["style"] = styles[feeds["input_ids"].size - 2]
        check = inference.narrow_check("kokoro_quantized", peer(feeds), original(feeds))
        assert check.error(ours(feeds)) <= check.limit, name


def test_without_a_voice_it_agrees_from_each_rounding_to_the_next():
    """A last bit can flip a code, and those flips grow. So each rounding is fed ONNX Runtime's."""
    path, feeds = fetch("kokoro_quantized")
    feeds["style"] = np.zeros_like(feeds["style"])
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
