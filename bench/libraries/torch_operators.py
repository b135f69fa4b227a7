"""The operators of operators.py in PyTorch, with its own fused functions where it has them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Wrap = Callable[[Callable], Callable]  # Compiles the body of a loop, or leaves it as it is.


def rope_complex(x: Tensor, c: Tensor, s: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(c, s)).flatten(-2)


def rope_pairs(x: Tensor, c: Tensor, s: Tensor) -> Tensor:
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack([even * c - odd * s, even * s + odd * c], -1).flatten(-2)


def rms_backward(dy: Tensor, x: Tensor, w: Tensor, r: Tensor) -> tuple[Tensor, Tensor]:
    unit, scaled = x * r[:, None], dy * w
    return r[:, None] * (scaled - unit * (scaled * unit).mean(1, True)), (dy * unit).sum(0)


def swiglu(x: Tensor, wg: Tensor, wu: Tensor, wd: Tensor) -> Tensor:
    return functional.linear(functional.silu(x @ wg.T) * (x @ wu.T), wd)


def attention_decode(q: Tensor, k: Tensor, v: Tensor, length: Tensor) -> Tensor:
    rows = zip(q.split(1), k.split(1), v.split(1), length.tolist(), strict=True)
    attend = functional.scaled_dot_product_attention
    return torch.cat([attend(q, k[:, :, :n], v[:, :, :n]) for q, k, v, n in rows])


def mamba_step(
    h: Tensor, a: Tensor, u: Tensor, dt: Tensor, b: Tensor, c: Tensor
) -> tuple[Tensor, Tensor]:
    h = torch.exp(dt[..., None] * a) * h + (dt * u)[..., None] * b[:, None]
    return h, (h * c[:, None]).sum(-1)


def mamba(step: Callable, u: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    h, y = torch.zeros(len(u), *a.shape), torch.empty_like(u)
    for t, now in enumerate(zip(*(x.unbind(1) for x in (u, dt, b, c)), strict=True)):
        h, y[:, t] = step(h, a, *now)
    return y


def lstm(x: Tensor, wi: Tensor, wh: Tensor, bias: Tensor) -> Tensor:
    states, weights = [torch.zeros(1, x.shape[1], wh.shape[1])] * 2, [wi, wh, bias, 0 * bias]
    # With biases, one layer, no dropout, not training, one direction, and time first.
    return torch.lstm(x, states, weights, True, 1, 0.0, False, False, False)[0]


def q4_matvec(q: Tensor, scale: Tensor, x: Tensor) -> Tensor:
    low, high = ((part.float() - 8).unflatten(1, (scale.shape[1], -1)) for part in (q & 15, q >> 4))
    even, odd = x.view(*low.shape[1:], 2).movedim(-1, 0).contiguous()
    return ((low * even + high * odd) * scale[..., None]).sum((1, 2))


def jacobi_step(u: Tensor, into: Tensor) -> None:
    into[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def jacobi(step: Callable, x: Tensor, steps: int) -> Tensor:
    u, spare = x.clone(), x.clone()
    for _ in range(steps):
        step(u, spare)
        u, spare = spare, u
    return u


def blur(x: Tensor, k: Tensor) -> Tensor:
    (height, width), taps = x.shape, range(len(k))
    padded = functional.pad(x[None], [len(k) // 2] * 4, "replicate")[0]
    t = sum(k[d] * padded[d : d + height] for d in taps)
    return sum(k[d] * t[:, d : d + width] for d in taps)


def heat_periodic(u: Tensor) -> Tensor:
    return 0.25 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1))


def nbody(p: Tensor, mass: Tensor) -> Tensor:
    differences = [axis - axis[:, None] for axis in p.T.contiguous()]
    r = sum(d * d for d in differences) + 0.01
    pull = mass / (r * r.sqrt())
    return torch.stack([(d * pull).sum(1) for d in differences], 1)


def csr(start: Tensor, column: Tensor, value: Tensor, x: Tensor) -> Tensor:
    shape = len(start) - 1, len(x)
    return torch.sparse_csr_tensor(start, column, value, shape, check_invariants=False) @ x


SHARED: dict[str, Callable] = {
    "rms_backward": rms_backward,
    "swiglu": swiglu,
    "q4_matvec": q4_matvec,
    "conv3x3": partial(functional.conv2d, padding=1),
    "blur": blur,
    "heat_periodic": heat_periodic,
    "nbody": nbody,
}
# The loop stays in Python, and its step is what torch.compile gets.
LOOPS = {"mamba": (mamba, mamba_step), "jacobi": (jacobi, jacobi_step)}
COMPILABLE = SHARED | {
    "rope_pairs": rope_pairs,
    "distances": lambda x, z: (x[:, None] - z).square().sum(-1).sqrt(),
}
EAGER = SHARED | {
    "rope_pairs": rope_complex,
    "attention": partial(functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True),
    "attention_full": partial(functional.scaled_dot_product_attention, enable_gqa=True),
    "attention_decode": attention_decode,
    "lstm": lstm,
    "int8_product": lambda a, w: torch._int_mm(a, w.T),
    "distances": torch.cdist,
    "histogram": lambda bin, bins: torch.bincount(bin, minlength=bins).int(),
    "csr": csr,
    "topk": torch.topk,
}


def function(name: str, table: dict[str, Callable], wrap: Wrap = lambda f: f) -> Callable | None:
    if name in LOOPS:
        loop, step = LOOPS[name]
        return partial(loop, wrap(step))
    return wrap(table[name]) if name in table else None
