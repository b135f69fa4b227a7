"""What native/torch.c asks of PyTorch, which whoever holds a tensor has already imported."""

import importlib
import sys
from typing import Any, NoReturn

from ._errors import ArgumentError, DeviceError

CUSTOM_OP = "wrap the call in torch.library.custom_op"


class Tracked(ArgumentError):
    """PyTorch must see what is done with a tensor. An operator's call then goes through PyTorch."""


def find_torch() -> tuple[Any, ...] | None:
    """Return the objects that calls use, if PyTorch is loaded."""
    torch: Any = sys.modules.get("torch")
    try:
        return (
            torch.Tensor,
            torch.SymInt,
            torch.utils.dlpack.to_dlpack,
            torch.utils.dlpack.from_dlpack,
            # This one builds no Stream object, which takes microseconds.
            getattr(torch._C, "_cuda_getCurrentRawStream", current_stream),
            torch._C._is_tracing,
            torch._C._len_torch_dispatch_stack,
            torch.overrides.has_torch_function_unary,
            torch.is_inference_mode_enabled,
            torch.is_grad_enabled,
            torch._C._is_any_autocast_enabled,
            torch.autograd.forward_ad,
            torch.autograd.graph,
        )
    except AttributeError:
        return None


def register_with_torch() -> None:
    """Define `torch.ops.opweld.call`, which a saved program needs. This imports PyTorch."""
    importlib.import_module("opweld._autograd")


def current_stream(index: int) -> int:
    """Return PyTorch's current stream on a CUDA device."""
    return int(sys.modules["torch"].cuda.current_stream(index).cuda_stream)


def export_torch(name: str, tensor: Any) -> object:
    """Return a DLPack capsule, unless PyTorch would lose track of something by it."""
    torch: Any = sys.modules["torch"]
    if torch._C._is_tracing() or _is_making_fx_graph():
        refuse_traced(name)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Tracked(
            f"{name} requires gradients, which only operators track; pass its detach(), or use "
            "torch.no_grad()"
        )
    if tensor.is_neg():
        raise ArgumentError(f"{name} has its negative bit set; pass its resolve_neg()")
    if tensor.is_meta or torch._C._are_functorch_transforms_active():
        refuse_without_memory(name)
    if tensor.device.type not in ("cpu", "cuda"):
        raise DeviceError(f"{name} is on the device {tensor.device}, not on the CPU or CUDA")
    if tensor.layout != torch.strided:
        raise ArgumentError(f"{name} has the layout {tensor.layout}, not torch.strided")
    if not torch._C._has_storage(tensor):
        refuse_without_memory(name)
    try:
        if torch.autograd.forward_ad.unpack_dual(tensor).tangent is None:
            return torch.utils.dlpack.to_dlpack(tensor)
    except Exception as error:
        raise ArgumentError(f"{name} cannot be exported through DLPack: {error}") from error
    raise ArgumentError(f"{name} has a tangent, which opweld does not track; pass its detach()")


def refuse_traced(name: str) -> NoReturn:
    """A trace would hold the result as a constant, and would miss a write."""
    raise Tracked(f"{name} is being traced, and PyTorch cannot record this; {CUSTOM_OP}")


def refuse_without_memory(name: str) -> NoReturn:
    """For tensors that only describe or wrap others."""
    raise Tracked(
        f"{name} has no memory of its own: it is a fake or meta tensor, a wrapper such as "
        f"torch.func makes, or its storage was freed; pass a plain tensor, or {CUSTOM_OP}"
    )


def _is_making_fx_graph() -> bool:
    """Other modes, such as a default device or a counter of operations, do no harm."""
    tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return tracer is not None and tracer.get_innermost_proxy_mode() is not None
