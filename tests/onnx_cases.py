"""ONNX's own node tests, and which of them opweld is meant to run.

The scope is spelled out here, from the models alone, so that opweld has no say in it.
"""

import functools
import pickle
import tempfile
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

TYPE_NAMES = """
    BOOL FLOAT16 BFLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64
    INT2 INT4 UINT2 UINT4 FLOAT4E2M1 FLOAT6E2M3 FLOAT6E3M2
    FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ FLOAT8E8M0 STRING"""
TYPES = {getattr(TensorProto, name) for name in TYPE_NAMES.split()}
LEFT_OUT = set(
    """
    RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer ImageDecoder
    """.split()
)
# What is stored depends on this file too.
VERSION = f"{onnx.__version__}-{zlib.crc32(Path(__file__).read_bytes()):08x}"
STORE = Path(__file__).resolve().parent.parent / "build" / f"onnx-{VERSION}-nodes.pickle"


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    data_sets: list
    rtol: float
    atol: float
    is_in_scope: bool
    is_random: bool  # it expects the numbers of NumPy's generator


def element_type(declared):
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return element_type(getattr(declared, kind).elem_type)
    return declared.tensor_type.elem_type


def has_known_types(graph):
    ports = (*graph.input, *graph.output)
    return all(
        element_type(port.type) in TYPES for port in ports if port.type.WhichOneof("value")
    ) and all(weight.data_type in TYPES for weight in graph.initializer)


def attribute_is_in_scope(attribute):
    if attribute.HasField("g"):
        return graph_is_in_scope(attribute.g)
    if attribute.HasField("t"):
        return attribute.t.data_type in TYPES
    return attribute.name not in ("to", "dtype") or attribute.i in TYPES


def graph_is_in_scope(graph):
    return has_known_types(graph) and all(
        node.domain in ("", "ai.onnx", "ai.onnx.ml", "ai.onnx.preview")
        and node.op_type not in LEFT_OUT
        and all(map(attribute_is_in_scope, node.attribute))
        for node in graph.node
    )


def is_random(model, inputs):
    feeds = dict(zip((port.name for port in model.graph.input), inputs, strict=False))
    return any(
        node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        or (
            node.op_type == "Dropout"
            and len(node.input) == 3
            and feeds.get(node.input[2])
            and feeds.get(node.input[1], 0.5) != 0
        )
        for node in model.graph.node
    )


def as_array(value):
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic | int | float) else value


def convert(case):
    sets = [[list(map(as_array, side)) for side in pair] for pair in case.data_sets]
    name, model = case.name.removeprefix("test_"), case.model.SerializeToString()
    kinds = graph_is_in_scope(case.model.graph), is_random(case.model, sets[0][0])
    return Case(name, model, sets, case.rtol, case.atol, *kinds)


def generate():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return sorted(map(convert, collect_testcases()), key=lambda case: case.name)


@functools.cache
def all_cases():
    """Making them takes several seconds, so they are kept under build/."""
    if not STORE.exists():
        STORE.parent.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=STORE.parent, delete=False) as draft:
            pickle.dump(generate(), draft)
        Path(draft.name).replace(STORE)
    return pickle.loads(STORE.read_bytes())
