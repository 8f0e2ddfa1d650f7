"""The model `builtin`: `analogy` with no seen images, and so with nothing to train."""

import torch

from hae.data.fingerprints import GROUP, NAME
from hae.errors import HaeError
from hae.methods.analogy.features import feature_network
from hae.methods.analogy.method import AnalogyModelConfig, stored_weights
from hae.methods.base import Weights
from hae.networks.pretrained import download
from hae.saving.config import ModelConfig


def builtin_parts() -> tuple[ModelConfig, dict[str, Weights]]:
    try:
        file = download("resnet18")
    except HaeError as error:
        raise HaeError(
            "builtin cannot download ResNet-18 from Hugging Face: connect once, or copy ~/.cache/huggingface "
            "from a machine that has used it"
        ) from error
    config = ModelConfig(128, {"analogy": AnalogyModelConfig(guides=0, mirror=True)}, "analogy", size="original")
    return config, {"analogy": stored_weights(feature_network(file), {}), GROUP: {NAME: torch.zeros(0).long()}}
