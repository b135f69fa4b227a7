"""The files that ONNX Runtime's own tools write from small models."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model

import tiny_models
from microsoft_nodes import MICROSOFT, normal
from onnx_folding import fold
from onnx_models import parse, run, run_on_peer


def convolutional(rng):
    graph = """g (float[n, 4, 10, 10] x) => (float[n, 8] y) {
        c1 = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        leaky = LeakyRelu<alpha = 0.1>(c1)
        c2 = Conv<pads = [1, 1, 1, 1], group = 8>(leaky, w2)
        gate = Sigmoid(c2)
        gated = Mul(leaky, gate)
        total = Add(gated, leaky)
        mean = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(total)
        top = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(total)
        both = Concat<axis = 1>(mean, top)
        pooled = GlobalAveragePool(both)
        flat = Flatten(pooled)
        scores = Gemm<transB = 1>(flat, w3, b1)
        bounded = Tanh(scores)
        y = Softmax(bounded) }"""
    shapes = {"w1": (8, 4, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (8, 16)}
    weights = {name: 0.3 * normal(rng, *shape) for name, shape in shapes.items()}
    return parse(graph, **weights), {"x": normal(rng, 3, 4, 10, 10)}


def recurrent(rng):
    graph = """g (float[t, 1, 12] x) => (float[t, 2, 1, 9] y) {
        h = LSTM<hidden_size = 16, direction = "bidirectional">(x, w, r, b)
        left = MatMul(h, out)
        right = MatMul(h, other)
        y = Mul(left, right) }"""
    shapes = {"w": (2, 64, 12), "r": (2, 64, 16), "b": (2, 128), "out": (16, 9), "other": (16, 9)}
    weights = {name: 0.3 * normal(rng, *shape) for name, shape in shapes.items()}
    return parse(graph, **weights), {"x": normal(rng, 7, 1, 12)}


def bert(rng):
    model = tiny_models.load("minilm")
    return model, tiny_models.draw_feed(model, rng, 2, 9)


def fused_bert(rng):
    graph = """g (int32[n, t] ids, int32[n, t] mask) => (float[n, t, 16] y) {
        x, lengths = com.microsoft.EmbedLayerNormalization(ids, , words, places, , gain, bias, mask)
        mixed = com.microsoft.Attention<num_heads = 2>(x, w, b, lengths)
        y = com.microsoft.SkipLayerNormalization(mixed, x, gain, bias) }"""
    shapes = {"words": (20, 16), "places": (9, 16), "gain": (16,), "bias": (16,)}
    shapes |= {"w": (16, 48), "b": (48,)}
    model = parse(graph, **{name: normal(rng, *shape) for name, shape in shapes.items()})
    model.opset_import.append(onnx.helper.make_opsetid(MICROSOFT, 1))
    mask = np.int32(np.arange(7) < [[7], [4]])
    return model, {"ids": rng.integers(0, 20, (2, 7), "i4"), "mask": mask}


def static(source, target, feeds):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([feeds])

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static(
        source,
        target,
        Reader(),
        quantization.QuantFormat.QOperator,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def dynamic(source, target, feeds):
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, target, reduce_range=True, extra_options=options)


def transformer(source, target, feeds):
    pytest.importorskip("sympy")
    optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(target))


def extended(source, target, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(str(source), options)


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def weight_bytes(model):
    constants = [node for node in model.graph.node if node.op_type == "Constant"]
    return sum(weight.ByteSize() for weight in [*model.graph.initializer, *constants])


@pytest.mark.backends(0, full=1)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make, tools, written",
    [
        (convolutional, [extended], "FusedConv FusedGemm"),
        (
            convolutional,
            [static],
            "QLinearAdd QLinearConcat QLinearAveragePool QGemm QLinearSoftmax",
        ),
        (recurrent, [dynamic, extended], "DynamicQuantizeLSTM MatMulIntegerToFloat"),
        (bert, [extended], "BiasGelu FusedMatMul"),
        (bert, [dynamic, extended], "DynamicQuantizeMatMul"),
        (bert, [transformer], "BiasGelu SkipLayerNormalization"),
        (fused_bert, [dynamic], "QAttention QEmbedLayerNormalization"),
    ],
)
def test_a_rewritten_model_runs_and_folds(backend, rng, tmp_path, make, tools, written):
    """It is as close to the original as it is on ONNX Runtime."""
    original, feeds = make(rng)
    path = tmp_path / "original.onnx"
    onnx.save(original, path)
    for tool in tools:
        source, path = path, tmp_path / f"{tool.__name__}.onnx"
        tool(source, path, feeds)
    model = onnx.load(path)
    assert {node.op_type for node in model.graph.node if node.domain == MICROSOFT} >= {
        *written.split()
    }

    exact, on_peer = run_on_peer(original, feeds)[0], run_on_peer(model, feeds)[0]
    limit = 1.5 * distance(on_peer, exact) + 1e-5
    assert distance(run(model, feeds)[0], exact) < limit

    folded = fold(model).model
    assert weight_bytes(folded) < weight_bytes(model) + 2000
    assert distance(run_on_peer(folded, feeds)[0], exact) < limit
    assert distance(run(folded, feeds)[0], exact) < limit
