"""Builds a model from its recipe with seeded weights, and writes it and its feeds."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from bench.models import feed_path
from bench.models.recipes import IMAGE, IMAGE_SIDE, RECIPES, TINY_IMAGE_SIDE, Recipe

OPSET = 18
CALIBRATION_IMAGES = 8

Feed = dict[str, torch.Tensor]


class Positional(torch.nn.Module):
    """A model that takes and returns tuples of tensors, as the exporters want."""

    def __init__(self, model: torch.nn.Module, recipe: Recipe) -> None:
        super().__init__()
        self.model, self.recipe = model, recipe

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = self.model(**dict(zip(self.recipe.inputs, inputs, strict=True)))
        return tuple(results[name] for name in self.recipe.outputs)


def images(count: int, tiny: bool) -> Feed:
    side = TINY_IMAGE_SIDE if tiny else IMAGE_SIDE
    return {"pixel_values": torch.randn(count, 3, side, side)}


def tokens(batch: int, sequence: int, vocabulary: int) -> Feed:
    mask = torch.ones(batch, sequence, dtype=torch.int64)
    mask[1:2, sequence * 2 // 3 :] = 0
    mask[2:3, : sequence // 4] = 0  # In causal attention, padding on the left masks whole rows.
    return {
        "input_ids": torch.randint(vocabulary, mask.shape),
        "attention_mask": mask,
        "token_type_ids": torch.randint(2, mask.shape),
    }


def draw_feeds(model: torch.nn.Module, recipe: Recipe, tiny: bool) -> list[Feed]:
    if recipe.inputs == IMAGE:
        return [images(1, tiny), images(3, tiny)]
    feeds = [tokens(*shape, model.config.vocab_size) for shape in ((1, 128), (3, 37))]
    return [{name: feed[name] for name in recipe.inputs} for feed in feeds]


def perturb(model: torch.nn.Module) -> None:
    """Fresh biases are 0 and scales 1, which would hide a pass that drops or swaps them."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.1 * torch.randn_like(parameter)


def calibrate(model: torch.nn.Module, tiny: bool) -> None:
    """Takes batch-norm statistics from data, or the signal would fade from layer to layer."""
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    if norms:
        model(**images(CALIBRATION_IMAGES, tiny))
    model.eval()


def write(model: torch.nn.Module, recipe: Recipe, feed: Feed, path: Path) -> None:
    free = {0: "batch"} if recipe.inputs == IMAGE else {0: "batch", 1: "sequence"}
    if recipe.dynamo:
        options = {"dynamic_shapes": ((free,) * len(feed),), "verbose": False}
    else:
        axes = dict.fromkeys(recipe.inputs + recipe.outputs, free) | {"pooler_output": {0: "batch"}}
        options = {"dynamic_axes": axes, "do_constant_folding": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Positional(model, recipe).eval(),
            tuple(feed.values()),
            path,
            input_names=recipe.inputs,
            output_names=recipe.outputs,
            opset_version=OPSET,
            dynamo=recipe.dynamo,
            **options,
        )


@torch.no_grad()
def export(name: str, tiny: bool, path: Path) -> None:
    recipe = RECIPES[name]
    torch.manual_seed(0)
    model = recipe.architecture(recipe.configuration(tiny)).eval()
    perturb(model)
    calibrate(model, tiny)
    feeds = draw_feeds(model, recipe, tiny)
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        for number, feed in enumerate(feeds):
            np.savez(
                feed_path(draft, number), **{key: value.numpy() for key, value in feed.items()}
            )
        write(model, recipe, feeds[-1], draft)  # A batch of one would be taken for a constant.
        # The model comes last, so that where it exists its feeds and external data do too.
        for file in sorted(Path(folder).iterdir(), key=draft.__eq__):
            file.replace(path.with_name(file.name))
