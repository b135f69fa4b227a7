"""ONNX's backend interface. This module alone needs the `onnx` package."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from ._errors import ArgumentError, DeviceError, UnsupportedError
from ._model import Model, load

Source = onnx.ModelProto | str | os.PathLike[str] | bytes


class OpweldRep(BackendRep):
    """A prepared model."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._names = [port.name for port in model.outputs]
        self._results = namedtupledict("Outputs", self._names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take a dict, a list or one array. The outputs go by position and by name."""
        if not isinstance(inputs, Mapping):
            inputs = self._by_name(inputs if isinstance(inputs, list | tuple) else [inputs])
        outputs = self.model.run(inputs)
        results: tuple[Any, ...] = self._results(*(outputs[name] for name in self._names))
        return results

    def _by_name(self, values: Sequence[Any]) -> dict[str, Any]:
        names = [port.name for port in self.model.inputs]
        if len(values) > len(names):
            raise ArgumentError(f"there are {len(values)} feeds for the inputs {names}")
        if len(values) < len(names):
            names = [port.name for port in sorted(self.model.inputs, key=lambda p: p.has_default)]
        return dict(zip(names, values, strict=False))


class OpweldBackend(Backend):
    """Takes and gives host arrays. The "device" setting chooses where they are computed."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Return whether that is "CPU"."""
        return device.upper().split(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        """Return whether opweld has the model's operators and types."""
        try:
            cls.prepare(model, device)
        except (UnsupportedError, DeviceError):
            return False
        return True

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> OpweldRep:
        """Load a ModelProto, its bytes or a file."""
        if not cls.supports_device(device):
            raise DeviceError(f"the device must be CPU, not {device}; see opweld.configure")
        is_message = isinstance(model, onnx.ModelProto)
        return OpweldRep(load(model.SerializeToString() if is_message else model))  # type: ignore

    @classmethod
    def run_model(
        cls, model: Source, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Prepare a model, and run it once."""
        return cls.prepare(model, device).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, in the opset `opset_version` or else the newest."""
        if not isinstance(inputs, Mapping):
            names = [name for name in node.input if name]
            if len(inputs) != len(names):
                raise ArgumentError(f"there are {len(inputs)} feeds for the inputs {names}")
            inputs = dict(zip(names, inputs, strict=True))
        feeds = {name: _as_value(inputs[name]) for name in inputs}
        graph = helper.make_graph(
            [node],
            "node",
            [_typed_port(name, array) for name, array in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        version = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", version)])
        # An output of a narrow type comes as bytes unless it is declared.
        return cls.run_model(onnx.shape_inference.infer_shapes(model), feeds, device)


def _as_value(value: Any) -> Any:
    """A list of arrays is a sequence. One of numbers is a tensor."""
    is_sequence = isinstance(value, list) and value and all(type(x) is np.ndarray for x in value)
    return value if is_sequence else np.asarray(value)


def _typed_port(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), None)


is_compatible = OpweldBackend.is_compatible
prepare = OpweldBackend.prepare
run_model = OpweldBackend.run_model
run_node = OpweldBackend.run_node
supports_device = OpweldBackend.supports_device
