"""The model `builtin`: `analogy` with no guides, and so with no network and nothing to train."""

import torch

from hae.data.fingerprints import GROUP, NAME
from hae.edits.method import Weights
from hae.methods.analogy.method import AnalogyModelConfig, unguided_weights
from hae.saving.config import ModelConfig


def builtin_parts() -> tuple[ModelConfig, dict[str, Weights]]:
    config = ModelConfig(128, {"analogy": AnalogyModelConfig(guides=0, mirror=True)}, "analogy", size="original")
    return config, {"analogy": unguided_weights(), GROUP: {NAME: torch.zeros(0).long()}}
