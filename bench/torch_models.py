"""PyTorch modules with seeded weights, and a step of work on each."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

Compiler = Callable[[nn.Module], nn.Module]


class Residual(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *normed(before, after, 3, stride), nn.ReLU(inplace=True), *normed(after, after, 3, 1)
        )
        self.skip = nn.Sequential(*normed(before, after, 1, stride) if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.body(x) + self.skip(x))


def normed(before: int, after: int, taps: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, taps, stride, taps // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return [convolution, nn.BatchNorm2d(after)]


def resnet18() -> nn.Module:
    layers = [*normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for before, after in (64, 64), (64, 128), (128, 256), (256, 512):
        layers += [Residual(before, after, after // before), Residual(after, after, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


class MiniLM(nn.Module):
    """The shape of all-MiniLM-L6-v2."""

    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        widths = {"hidden_size": 384, "intermediate_size": 1536}
        self.bert = BertModel(BertConfig(num_hidden_layers=6, num_attention_heads=12, **widths))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.bert(ids, mask).last_hidden_state


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.split, self.join = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.split(self.norm(x)).chunk(3, -1)
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.join(y.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Decoder(nn.Module):
    """A small GPT, which returns its loss."""

    def __init__(
        self, words: int = 1024, width: int = 256, layers: int = 4, heads: int = 4
    ) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(256, width)
        blocks = (Block(width, heads) for _ in range(layers))
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, words))

    def forward(self, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = self.layers(self.words(ids) + self.places(torch.arange(ids.shape[1])))
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Case(NamedTuple):
    module: Callable[[], nn.Module]
    inputs: Callable[[], tuple[torch.Tensor, ...]]
    trains: bool = False


def sentence(batch: int) -> tuple[torch.Tensor, ...]:
    return torch.randint(30522, (batch, 128)), (torch.arange(128) < 120).long().repeat(batch, 1)


CASES = {
    "minilm, 1 x 128": Case(MiniLM, lambda: sentence(1)),
    "resnet18, 1 image": Case(resnet18, lambda: (torch.randn(1, 3, 224, 224),)),
    "transformer, training on 8 x 128": Case(
        Decoder, lambda: (torch.randint(1024, (8, 128)), torch.randint(1024, (8, 128))), True
    ),
}


def make_step(case: Case, compiler: Compiler) -> Callable[[], list[torch.Tensor]]:
    """In training, it gives the loss and the gradients, and then takes a step of SGD."""
    torch.set_grad_enabled(True)  # An earlier section may have switched it off.
    torch.manual_seed(0)
    module, inputs = case.module().train(case.trains), case.inputs()
    compiled, optimiser = compiler(module), torch.optim.SGD(module.parameters(), lr=1e-3)

    def infer() -> list[torch.Tensor]:
        with torch.no_grad():
            return [compiled(*inputs)]

    def train() -> list[torch.Tensor]:
        optimiser.zero_grad()
        loss = compiled(*inputs)
        loss.backward()
        optimiser.step()
        return [loss.detach(), *(p.grad for p in module.parameters() if p.grad is not None)]

    return train if case.trains else infer
