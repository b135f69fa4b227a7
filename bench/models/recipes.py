"""The architectures, as transformers' classes and settings."""

from dataclasses import dataclass, replace
from typing import Any

import transformers

TEXT = ("input_ids", "attention_mask")
IMAGE = ("pixel_values",)
IMAGE_SIDE = 224
TINY_IMAGE_SIDE = 32
# With the usual small weights, a narrow model would attend to all tokens alike.
LARGER_WEIGHTS = {"initializer_range": 0.2}


@dataclass(frozen=True)
class Recipe:
    architecture: type[transformers.PreTrainedModel]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    full: dict[str, Any]
    tiny: dict[str, Any]  # What differs from the full size.
    dynamo: bool = False  # The exporter: otherwise TorchScript's.

    def configuration(self, tiny: bool) -> transformers.PretrainedConfig:
        settings = self.full | self.tiny | LARGER_WEIGHTS if tiny else self.full
        return self.architecture.config_class(**settings)


def transformer(layers: int, width: int, heads: int, inner_width: int) -> dict[str, Any]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "intermediate_size": inner_width,
    }


MINILM = Recipe(
    transformers.BertModel,
    (*TEXT, "token_type_ids"),
    ("last_hidden_state", "pooler_output"),
    full=transformer(6, 384, 12, 1536),
    tiny=transformer(2, 32, 4, 64) | {"vocab_size": 200},
)

RECIPES = {
    "minilm": MINILM,
    "minilm_dynamo": replace(MINILM, dynamo=True),
    "distilgpt2": Recipe(
        transformers.GPT2LMHeadModel,
        TEXT,
        ("logits",),
        full={"n_layer": 6, "use_cache": False, "bos_token_id": 0, "eos_token_id": 0},
        # The tied embedding stays too large for its transpose to be worth folding.
        tiny={"n_layer": 2, "n_embd": 32, "n_head": 4, "vocab_size": 1000},
    ),
    "llama": Recipe(
        transformers.LlamaForCausalLM,
        TEXT,
        ("logits",),
        full=transformer(4, 256, 8, 688)
        | {"num_key_value_heads": 4, "vocab_size": 4000, "use_cache": False},
        tiny=transformer(2, 32, 4, 88) | {"num_key_value_heads": 2, "vocab_size": 200},
    ),
    "vit": Recipe(
        transformers.ViTForImageClassification,
        IMAGE,
        ("logits",),
        full=transformer(12, 192, 3, 768) | {"num_labels": 1000},
        tiny=transformer(2, 24, 3, 48)
        | {"num_labels": 10, "image_size": TINY_IMAGE_SIDE, "patch_size": 8},
    ),
    "resnet18": Recipe(
        transformers.ResNetForImageClassification,
        IMAGE,
        ("logits",),
        full={
            "layer_type": "basic",
            "depths": [2, 2, 2, 2],
            "hidden_sizes": [64, 128, 256, 512],
            "num_labels": 1000,
        },
        tiny={"depths": [1, 2], "hidden_sizes": [8, 16], "embedding_size": 8, "num_labels": 10},
    ),
    "mobilenetv2": Recipe(
        transformers.MobileNetV2ForImageClassification,
        IMAGE,
        ("logits",),
        full={"num_labels": 1000},
        tiny={"depth_multiplier": 0.1, "finegrained_output": False, "num_labels": 10},
    ),
}
