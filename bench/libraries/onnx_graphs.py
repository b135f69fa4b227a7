"""The ONNX graphs that compute each case. Several, as each operator covers only some types."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from bench.cases import TYPES, Assign, Case, EqualCount, Fill, OneHot

RESULT = "result"
OPERATOR_SET = 21
RUNTIME_DOMAIN = "com.microsoft"
FORMAT_VERSION = 10


@dataclass(frozen=True)
class Graph:
    nodes: list[NodeProto]
    inputs: dict[str, np.ndarray]
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    results: tuple[str, ...] = (RESULT,)


def element_type(dtype: np.dtype) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def node(operator: str, inputs: str, output: str = RESULT, **attributes: Any) -> NodeProto:
    return helper.make_node(operator, inputs.split(), [output], **attributes)


def cast(source: str, type_name: str, output: str = RESULT) -> NodeProto:
    return node("Cast", source, output, to=element_type(TYPES[type_name]))


def graphs(case: Case, inputs: list[np.ndarray]) -> Iterator[Graph]:
    match case:
        case Assign():
            yield from assign_graphs(case, *inputs)
        case OneHot():
            yield from one_hot_graphs(case, *inputs)
        case EqualCount():
            yield from equal_count_graphs(case, *inputs)
        case Fill():
            yield from fill_graphs(case)


def assign_graphs(case: Assign, source: np.ndarray) -> Iterator[Graph]:
    inputs, target = {"x": source}, case.result_type
    transpose = partial(node, "Transpose", perm=case.order)
    match len(case.order) > 1, case.source_type != target:
        case False, False:
            yield Graph([node("Identity", "x")], inputs)
            # Identity is one memcpy, whereas Concat may use the thread pool.
            yield Graph([node("Concat", "x", axis=0)], inputs)
        case False, True:
            yield Graph([cast("x", target)], inputs)
        case True, False:
            yield Graph([transpose("x")], inputs)
        case True, True:
            yield Graph([transpose("x", "moved"), cast("moved", target)], inputs)
            yield Graph([cast("x", target, "converted"), transpose("converted")], inputs)


def one_hot_graphs(case: OneHot, indices: np.ndarray) -> Iterator[Graph]:
    values = np.array([case.off_value, case.on_value], TYPES[case.result_type])
    one_hot = node("OneHot", "wide depth values", axis=case.axis)
    constants = {"depth": np.array(case.depth), "values": values}
    yield Graph([cast("x", "i64", "wide"), one_hot], {"x": indices}, constants)

    column = {"x": indices.reshape(case.column_shape)}
    classes = {"classes": np.arange(case.depth, dtype=indices.dtype).reshape(case.classes_shape)}
    equal = node("Equal", "x classes", "hot")
    if case.is_plain:
        yield Graph([equal, cast("hot", case.result_type)], column, classes)
    else:
        constants = classes | {"off": values[:1], "on": values[1:]}
        yield Graph([equal, node("Where", "hot on off")], column, constants)


def equal_count_graphs(case: EqualCount, x: np.ndarray, y: np.ndarray) -> Iterator[Graph]:
    ones = cast("same", case.result_type, "ones")
    yield Graph([node("Equal", "x y", "same"), ones, node("ReduceSum", "ones")], {"x": x, "y": y})


def fill_graphs(case: Fill) -> Iterator[Graph]:
    # The shape is an input, so that the result cannot be folded into a constant.
    inputs = {"shape": np.array(case.shape, np.int64)}
    value = np.array([case.value], TYPES[case.result_type])
    yield Graph([node("ConstantOfShape", "shape", value=numpy_helper.from_array(value))], inputs)
    yield Graph([node("Expand", "value shape")], inputs, {"value": value})


def serialise(case: Case, graph: Graph) -> bytes:
    declare = helper.make_tensor_value_info
    result_type = element_type(TYPES[case.result_type])
    body = helper.make_graph(
        graph.nodes,
        case.kind,
        [declare(name, element_type(x.dtype), x.shape) for name, x in graph.inputs.items()],
        [declare(name, result_type, case.result_shape) for name in graph.results],
        [numpy_helper.from_array(array, name) for name, array in graph.constants.items()],
    )
    imports = [helper.make_opsetid("", OPERATOR_SET), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
    model = helper.make_model(body, opset_imports=imports, ir_version=FORMAT_VERSION)
    return bytes(model.SerializeToString())
