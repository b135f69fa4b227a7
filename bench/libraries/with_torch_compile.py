"""torch.compile: one whole graph per case, specialised for its shapes."""

import ctypes
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch._inductor import config, cpu_vec_isa

from bench.cases import Assign, Case, EqualCount, Fill, OneHot
from bench.formulas import Formula
from bench.libraries import Idiom, torch_formulas, torch_operators, with_torch

# Where PyTorch links SLEEF dynamically, Inductor's kernels cannot find its exp and log unless they
# are made global. Its probe of the vector set fails likewise, in a process of its own, and it then
# silently generates scalar code. Skipping the probe leaves the choice to the CPU's flags.
for path in set(re.findall(r"/.*/libsleef\.so.*", Path("/proc/self/maps").read_text())):
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
config.cpp.vec_isa_ok = True
VERSION = f"{with_torch.VERSION} ({cpu_vec_isa.pick_vec_isa()})"
to_numpy = with_torch.to_numpy

# Inductor's vector code loses to its scalar code on integer counts and on narrow dimensions.
OPTION_SETS = ({}, {"cpp.simdlen": 1})
NARROW_EXTENT = 32

Function = Callable[..., torch.Tensor]


def idioms(case: Case, inputs: list[np.ndarray], out: np.ndarray | None) -> Iterator[Idiom]:
    # Cases share code objects, so their guards would pile up and reach the recompilation limit.
    torch.compiler.reset()
    is_formula = isinstance(case, Formula)
    device = torch.device("cpu") if out is None else with_torch.from_numpy(out).device
    functions = torch_formulas.compilable(case) if is_formula else [core_function(case, device)]
    tensors = [with_torch.from_numpy(array) for array in inputs]
    # Where Inductor calls one of PyTorch's own kernels, writing to `out` would cost it a copy.
    calls = [(function, tensors) for function in functions if out is None or is_formula]
    if out is not None:
        operands = [with_torch.from_numpy(out), *tensors]
        calls += [(in_place(function), operands) for function in functions]
    is_wide = is_formula and case.shape[-1] > NARROW_EXTENT
    for (function, arguments), options in product(
        calls, OPTION_SETS[:1] if is_wide or device.type != "cpu" else OPTION_SETS
    ):
        compiled = torch.compile(function, fullgraph=True, dynamic=False, options=options)
        yield partial(compiled, *arguments)


def in_place(function: Function) -> Function:
    """Inductor fuses the final copy into the kernel, which then writes straight to the target."""
    return lambda target, *tensors: target.copy_(function(*tensors))


def core_function(case: Case, device: torch.device) -> Function:
    dtype = with_torch.torch_type(case.result_type)
    match case:
        case Assign(order=order):
            return lambda source: source.permute(order).to(dtype)
        case OneHot():
            return one_hot_function(case, dtype)
        case EqualCount():
            return lambda x, y: (x == y).sum(dtype=dtype).view(1)
        case Fill(shape=shape, value=value):
            return lambda: torch.full(shape, value, dtype=dtype, device=device)
    raise TypeError(f"unknown case {case}")


def one_hot_function(case: OneHot, dtype: torch.dtype) -> Function:
    def one_hot(indices: torch.Tensor) -> torch.Tensor:
        classes = torch.arange(case.depth, dtype=indices.dtype, device=indices.device)
        hot = indices.unsqueeze(case.axis) == classes.view(case.classes_shape)
        return (hot if case.is_plain else torch.where(hot, case.on_value, case.off_value)).to(dtype)

    return one_hot


def written(
    name: str, arguments: Sequence, results: list[np.ndarray], sizes: Sequence[int]
) -> Iterator[Idiom]:
    torch.compiler.reset()
    compile_whole = partial(torch.compile, fullgraph=True, dynamic=False)
    if function := torch_operators.function(name, torch_operators.COMPILABLE, compile_whole):
        yield with_torch.bound(function, arguments)
