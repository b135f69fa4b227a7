"""PyTorch in eager mode, on the very arrays that opweld gets."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from bench.cases import TYPES, Assign, Case, EqualCount, Fill, OneHot
from bench.formulas import Formula
from bench.libraries import Idiom, torch_formulas, torch_operators
from bench.process import THREADS

torch.set_num_threads(THREADS)
torch.set_grad_enabled(False)
VERSION = str(torch.__version__)

Destination = Callable[[], torch.Tensor]


def torch_type(type_name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, TYPES[type_name].name)
    return dtype


def from_numpy(array: np.ndarray | torch.Tensor) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(result: torch.Tensor) -> np.ndarray:
    result = result.cpu()
    if result.dtype == torch.bfloat16:
        return result.view(torch.int16).numpy().view(TYPES["bf16"])
    return result.numpy()


def idioms(case: Case, inputs: list[np.ndarray], out: np.ndarray | None) -> Iterator[Idiom]:
    tensors = [from_numpy(array) for array in inputs]
    target = None if out is None else from_numpy(out)
    shape, dtype = case.result_shape, torch_type(case.result_type)

    def destination() -> torch.Tensor:
        return torch.empty(shape, dtype=dtype) if target is None else target

    match case:
        case Assign():
            source = tensors[0].permute(case.order)
            yield lambda: destination().copy_(source)
        case OneHot():
            yield from one_hot_idioms(case, tensors[0].view(case.column_shape), destination)
        case EqualCount():
            x, y = tensors
            yield lambda: destination().copy_(torch.count_nonzero(x == y))
            yield lambda: destination().copy_((x == y).sum(dtype=dtype))
        case Fill():
            yield lambda: destination().fill_(case.value)
        case Formula():
            for function in torch_formulas.eager(case, target):
                yield partial(function, *tensors)


def one_hot_idioms(case: OneHot, column: torch.Tensor, destination: Destination) -> Iterator[Idiom]:
    axis, on, off = case.axis, case.on_value, case.off_value
    classes = torch.arange(case.depth, dtype=column.dtype, device=column.device).view(
        case.classes_shape
    )
    yield lambda: destination().fill_(off).scatter_(axis, column.long(), on)
    if case.is_plain:
        yield lambda: destination().zero_().scatter_(axis, column.long(), on)
        yield lambda: torch.eq(column, classes, out=destination())
    else:
        values = column.new_tensor([on, off], dtype=torch_type(case.result_type)).unbind()
        yield lambda: torch.where(column == classes, *values, out=destination())


def written(
    name: str, arguments: Sequence, results: list[np.ndarray], sizes: Sequence[int]
) -> Iterator[Idiom]:
    if function := torch_operators.function(name, torch_operators.EAGER):
        yield bound(function, arguments)


def bound(function: Callable, arguments: Sequence) -> Idiom:
    return partial(function, *(from_numpy(x) if np.ndim(x) else x for x in arguments))
