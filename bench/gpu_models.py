"""Whole models on a GPU, beside PyTorch, with their feeds and results there.

They are PyTorch's own layers, as a borrowed machine may have neither transformers nor a network.
"""

import io
import warnings
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

import opweld as ow
from bench import models, report
from bench.gpu_measure import Side, count_failures, time_batch
from bench.libraries import SUBJECT, Idiom
from bench.measure import WrongResultError
from bench.tables import DASH


class Network(NamedTuple):
    build: Callable[[], nn.Module]
    shapes: list[tuple[int, ...]]  # Of its feeds. The first is the one that it is exported with.
    free_axes: dict[int, str]


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(x + super().forward(x))


class EncoderLayer(nn.Module):
    """MiniLM's. The exporter would fix the length in nn.MultiheadAttention."""

    def __init__(self, width: int = 384, heads: int = 12) -> None:
        super().__init__()
        self.heads = (heads, width // heads)
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(4))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        inner = 4 * width
        self.dense = nn.Sequential(nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width))

    def forward(self, x: torch.Tensor) -> Any:
        *inward, outward = self.projections
        shape = (x.size(0), x.size(1), *self.heads)
        query, key, value = (layer(x).view(shape).transpose(1, 2) for layer in inward)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        x = self.norms[0](x + outward(attended.transpose(1, 2).flatten(2)))
        return self.norms[1](x + self.dense(x))


def encoder() -> nn.Module:
    return nn.Sequential(*(EncoderLayer() for _ in range(6)))


def resnet() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for width in (64, 128, 256):
        same = partial(nn.Conv2d, width, width, 3, padding=1)
        layers += [Residual(same(), nn.ReLU(), same()), nn.Conv2d(width, 2 * width, 3, 2, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


NETWORKS = {
    "encoder": Network(encoder, [(3, 37, 384), (1, 128, 384), (8, 512, 384)], {0: "n", 1: "m"}),
    "resnet": Network(resnet, [(3, 3, 224, 224), (1, 3, 224, 224), (32, 3, 224, 224)], {0: "n"}),
}


def export(module: nn.Module, network: Network) -> ow.Model:
    file, example = io.BytesIO(), torch.randn(network.shapes[0])
    options = {"input_names": ["x"], "output_names": ["y"], "opset_version": 17, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (example,), file, dynamic_axes={"x": network.free_axes}, **options
        )
    return ow.load(file.getvalue())


@torch.no_grad()
def measure(name: str, ours: Side, theirs: Side, peers: list[str], rounds: int) -> None:
    torch.manual_seed(0)
    network = NETWORKS[name]
    module = network.build().eval()
    model = export(module, network)
    for shape in network.shapes:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        placed = theirs.place(x)
        module.to(placed.device)
        run = partial(model.run, {"x": ours.place(x)})
        error = models.relative_error(run()["y"].numpy(), module(placed).cpu().numpy())
        if error > models.TOLERANCE:
            raise WrongResultError(f"the outputs differ by {error:.1e}")
        calls: list[tuple[Idiom, Side]] = [(run, ours)]
        for peer in peers:
            function = module if peer == "torch" else torch.compile(module, dynamic=False)
            calls.append((partial(function, placed), theirs))
            calls[-1][0]()
        history = [[time_batch(*call) for call in calls] for _ in range(rounds)]
        own, *others = map(median, zip(*history, strict=True))
        times = (f"{seconds * 1e3:.2f}" for seconds in (own, *others))
        ratio = f"{min(others) / own:.2f}" if others else DASH
        report.print_row(name, "x".join(map(str, shape)), *times, ratio, report.error_text(error))


def run(names: list[str], ours: Side, theirs: Side, peers: list[str], rounds: int) -> int:
    """Returns how many failed."""
    torch.backends.cudnn.allow_tf32 = False  # opweld computes in f32.
    columns = (f"{library}, ms" for library in (SUBJECT, *peers))
    report.start_table("Whole models", "Model", "Feed", *columns, "Ratio to fastest peer", "Error")
    return count_failures(names, lambda name: measure(name, ours, theirs, peers, rounds))
