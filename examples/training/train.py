"""Fits a curve with a network whose activation is written in .ow, and saves it as an ONNX model."""

import argparse
from pathlib import Path

import torch

import opweld as ow

ops = ow.compile(Path(__file__).with_name("snake.ow").read_text())


class Network(torch.nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.first, self.last = torch.nn.Linear(1, width), torch.nn.Linear(width, 1)
        self.frequency = torch.nn.Parameter(torch.full((width,), 3.0))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.last(ops.snake(self.first(x), self.frequency))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the ONNX file to write")
    path = parser.parse_args().model

    torch.manual_seed(0)
    x = torch.linspace(-4, 4, 256)[:, None]
    target = torch.sin(3 * x) + x / 2
    network = Network()
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    for step in range(601):
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(network(x), target)
        loss.backward()
        optimiser.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.5f}")

    torch.onnx.export(
        network.eval(),
        (x,),
        path,
        output_names=["y"],
        dynamic_shapes={"x": {0: "points"}},
        external_data=False,
        verbose=False,
    )


if __name__ == "__main__":
    main()
