"""Operators as PyTorch operators. This is imported at the first call that PyTorch must record.

To PyTorch a call changes nothing: its outputs are the results, and then changed copies of the `mut`
arguments. `copy_` writes those back, so PyTorch's own rules for writes hold.

A traced call is `torch.ops.opweld.call(tensors, text, name, template, sizes)`. `Call.decode` gives
the operator back from all but the tensors, and its `arguments` give the arguments by name.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NoReturn

import torch

from . import _core
from ._binding import Call, by_name, signature_of, split_call
from ._compile import grad
from ._errors import ArgumentError, DeviceError, DTypeError, ShapeError
from ._operator import OperatorBase
from ._shapes import channels_last, empty_results, result_types
from ._torch import refuse_traced
from ._torch_own_operators import export_call
from ._torch_threads import on_torch_threads

Tensors = Sequence[torch.Tensor]
MOST_OPERANDS = 32  # as OW_MAX_OPERANDS
PLAIN_CLASSES = (torch.Tensor, torch.nn.Parameter)


def _derived(op: OperatorBase, wrt: int) -> OperatorBase:
    """Return the operator that saves sums, or with bits in `wrt` a gradient that takes them."""
    if wrt not in op._derived:
        op._derived[wrt] = _core.saving(op, wrt)
    derived: OperatorBase = op._derived[wrt]
    return derived


def _run(call: Call, tensors: Tensors, runner: OperatorBase | None = None) -> list[torch.Tensor]:
    """Compute the outputs. `runner` takes the operator's place, and may have more results."""
    _, results, mutables = signature_of(call.op)
    arguments = call.arguments(tensors)
    copies = [arguments[each.name].clone() for each in mutables]
    arguments.update(zip((each.name for each in mutables), copies, strict=True))
    if channels_last(tensors):
        outputs = empty_results(call, tensors)
        arguments.update(zip((each.name for each in results), outputs, strict=True))
    answer = on_torch_threads(partial(_core.run, runner or call.op, **arguments))
    made = () if not results else answer if isinstance(answer, tuple) else (answer,)
    return [*map(torch.as_tensor, made), *copies]


def _bits(op: OperatorBase, names: Collection[str]) -> int:
    return sum(1 << i for i, name in enumerate(signature_of(op).parameters) if name in names)


def _plain(seed: torch.Tensor | None) -> torch.Tensor | int:
    """PyTorch's own backward passes may make a seed that is sparse, lazily negated or zero."""
    if seed is None or seed._is_zerotensor():
        return 0
    return (seed if seed.layout == torch.strided else seed.to_dense()).resolve_neg()


def _pull_back(
    call: Call, tensors: Tensors, needs: Sequence[bool], seeds: Sequence[Any], saved: Any = None
) -> list[torch.Tensor | None]:
    """Return the gradient of each tensor that `needs` one, given those of the outputs."""
    parameters, results, mutables = signature_of(call.op)
    names = call.tensor_names()
    needed = {name for name, need in zip(names, needs, strict=True) if need}
    wanted = [name for name in parameters if name in needed]
    outputs = zip(seeds, (*results, *mutables), strict=True)
    given = [_plain(seed) for seed, output in outputs if output.may_be_float]
    resumes = saved is not None and not torch.is_grad_enabled() and not _is_traced(tensors)
    given += [saved] * resumes
    room, found = max(MOST_OPERANDS - len(parameters) - len(given), 1), {}
    for first in range(0, len(wanted), room):
        wrt, arguments = wanted[first : first + room], call.arguments(tensors)
        gradient = _derived(call.op, _bits(call.op, wrt)) if resumes else grad(call.op, wrt)
        seed_names = list(signature_of(gradient).parameters)[len(parameters) :]
        arguments.update(zip(seed_names, given, strict=True))
        found.update(dict(zip(wrt, _invoke(*split_call(gradient, arguments)), strict=True)))
    return [
        found[name].reshape(tensor.shape) if name in found else None
        for name, tensor in zip(names, tensors, strict=True)
    ]


# ---- In eager mode ----


class _Function(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Its last output is what the operator saved for its gradient, or None."""

    @staticmethod
    def forward(call: Call, *tensors: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if _is_traced(tensors):
            return (*torch.ops.opweld.call(tensors, *call.encode()), None)
        parameters, results, mutables = signature_of(call.op)
        is_crowded = len(parameters) + len(results) + 2 > MOST_OPERANDS
        if mutables or is_crowded or call.op.__name__.startswith("grad("):
            return (*_run(call, tensors), None)
        *outputs, saved = _run(call, tensors, _derived(call.op, 0))
        return (*outputs, saved if saved.numel() else None)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.call, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, output[-1])
        if output[-1] is not None:
            ctx.mark_non_differentiable(output[-1])

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[torch.Tensor | None, ...]:
        *tensors, saved = ctx.saved_tensors
        return None, *_pull_back(ctx.call, tensors, ctx.needs_input_grad[1:], seeds[:-1], saved)

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], call: Call, *tensors: torch.Tensor) -> Any:
        """Each sample has a call of its own."""
        pairs = list(zip(tensors, dims[1:], strict=True))
        samples = [
            _invoke(call, [t if dim is None else t.select(dim, i) for t, dim in pairs])
            for i in range(info.batch_size)
        ]
        outputs = [torch.stack(parts) for parts in zip(*samples, strict=True)]
        if not samples:
            blanks = [t if dim is None else t.sum(dim, dtype=t.dtype) for t, dim in pairs]
            outputs = [each.new_empty(0, *each.shape) for each in _fake(blanks, *call.encode())]
        return (*outputs, None), (*[0] * len(outputs), None)


# ---- Under a tracer ----


def _kernel(tensors: list[torch.Tensor], *encoded: Any) -> list[torch.Tensor]:
    with torch.no_grad():
        return _run(Call.decode(*encoded), tensors)


def _fake(tensors: list[torch.Tensor], *encoded: Any) -> list[torch.Tensor]:
    call = Call.decode(*encoded)
    arguments = call.arguments(tensors)
    copies = [arguments[each.name].clone() for each in signature_of(call.op).mutables]
    return [*empty_results(call, tensors), *copies]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.call = Call.decode(*inputs[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[0])


def _backward(ctx: Any, seeds: list[Any]) -> tuple[Any, ...]:
    gradients = _pull_back(ctx.call, ctx.saved_tensors, ctx.needs_input_grad[0], seeds)
    of_sizes: Any = None if ctx.call.sizes else []  # an empty list counts as one of tensors
    return gradients, None, None, None, of_sizes


torch.library.define(
    "opweld::call",
    "(Tensor[] tensors, str text, str name, str template, SymInt[] sizes) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
torch.library.impl("opweld::call", "default", _kernel)
torch.library.register_fake("opweld::call", _fake)
torch.library.register_autograd("opweld::call", _backward, setup_context=_remember)


def _is_traced(tensors: Tensors) -> bool:
    return (
        torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
        or any(type(tensor) not in PLAIN_CLASSES or tensor.is_meta for tensor in tensors)
        or any(map(torch._is_functional_tensor, tensors))
        or torch.overrides.has_torch_function(tensors)
    )


# ---- Calls ----


def _needs_gradients(tensors: Tensors) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _invoke(call: Call, tensors: Tensors) -> list[torch.Tensor]:
    is_traced = _is_traced(tensors)
    is_transformed = torch._C._are_functorch_transforms_active()
    if is_traced and torch.onnx.is_in_onnx_export():
        return export_call(call, tensors, _fake(list(tensors), *call.encode()))
    if is_traced and (not is_transformed or any(map(torch._is_functional_tensor, tensors))):
        return list(torch.ops.opweld.call(tensors, *call.encode()))
    if is_transformed or _needs_gradients(tensors):
        return list(_Function.apply(call, *tensors)[:-1])
    return _run(call, tensors)


def _write(op: OperatorBase, name: str, target: torch.Tensor, value: torch.Tensor) -> None:
    if target.shape != value.shape or target.dtype != value.dtype:
        raise (DTypeError if target.dtype != value.dtype else ShapeError)(
            f"{op.__name__}: the result {name} is {value.dtype} of {tuple(value.shape)}, but its "
            f"output is {target.dtype} of {tuple(target.shape)}"
        )
    target.copy_(value)


def _autocast(
    call: Call, tensors: list[torch.Tensor], written: Collection[str]
) -> list[torch.Tensor]:
    """Autocast makes half floats of some arguments. If the operator refuses, they become f32."""
    try:
        result_types(call, tensors)
    except DTypeError:
        pairs = zip(call.tensor_names(), tensors, strict=True)
        halves = (torch.float16, torch.bfloat16)
        return [t.float() if t.dtype in halves and name not in written else t for name, t in pairs]
    return tensors


def _detach_buffers(call: Call, tensors: Tensors, outputs: dict[str, torch.Tensor]) -> None:
    """A `mut` tensor that only takes detached values, as running statistics do, joins no graph."""
    parameters, _, mutables = signature_of(call.op)
    pairs = zip(call.tensor_names(), tensors, strict=True)
    varied = _core.varied(call.op, _bits(call.op, [name for name, t in pairs if t.requires_grad]))
    for position, name in enumerate(parameters):
        if parameters[name] in mutables and not varied >> position & 1:
            outputs[name] = outputs[name].detach()


def _refuse_target(operator: str, target: str, named: dict[str, Any]) -> NoReturn:
    """For one that is no PyTorch tensor. The message names what brought the call to PyTorch."""
    demand = f"so {target} must be a PyTorch tensor too"
    for name, value in named.items():
        if isinstance(value, torch.Tensor) and value.is_meta:
            raise DeviceError(f"{operator}: {name} is on the device meta, {demand}")
        if isinstance(value, torch.Tensor) and _needs_gradients([value]):
            raise ArgumentError(
                f"{operator}: {name} requires gradients, {demand}; or pass {name}'s detach()"
            )
    raise ArgumentError(f"{operator}: PyTorch records this call, {demand}")


def call_in_torch(op: OperatorBase, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Like a call of the operator."""
    _, results, mutables = signature_of(op)
    named = by_name(op, args, kwargs)
    names = [each.name for each in (*results, *mutables)]
    targets = {name: named[name] for name in names if name in named}
    for name, target in targets.items():
        if isinstance(target, torch.fx.Proxy):
            refuse_traced(name)
        if not isinstance(target, torch.Tensor):
            _refuse_target(op.__name__, name, named)
    for each in results:
        named.pop(each.name, None)
    call, tensors = split_call(op, named)
    if torch._C._is_any_autocast_enabled():
        tensors = _autocast(call, tensors, targets)
    is_recorded = _needs_gradients(tensors)
    if is_recorded:  # a backward pass needs the old values, and sees no write to a NumPy array
        tensors = [
            tensor
            if isinstance(named[name], torch.Tensor) and name not in targets
            else tensor.clone()
            for name, tensor in zip(call.tensor_names(), tensors, strict=True)
        ]
    outputs = dict(zip(names, _invoke(call, tensors), strict=True))
    if is_recorded and mutables:
        _detach_buffers(call, tensors, outputs)
    for name, target in targets.items():
        _write(op, name, target, outputs[name])
    answer = [targets.get(each.name, outputs[each.name]) for each in results or mutables]
    return tuple(answer) if len(answer) > 1 else answer[0] if answer else None
