"""Any of timm's pretrained models, as a feature extractor."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hae.errors import HaeError, one_line, require


@dataclass(frozen=True)
class Backbone:
    """`network` gives pooled features for squares of `side` px."""

    name: str
    network: nn.Module
    side: int
    mean: Tensor
    std: Tensor

    def prepare(self, pixels: Tensor) -> Tensor:
        images = (pixels / 255 - self.mean.to(pixels.device)) / self.std.to(pixels.device)
        return images.contiguous(memory_format=torch.channels_last)


def load_backbone(name: str, side: int | None = None) -> Backbone:
    """At its own input size, unless `side` gives another."""
    import timm

    # Only timm's own names: an address such as hf-hub:... would read a stranger's settings.
    require(
        ":" not in name and timm.is_model(name) and timm.is_model_pretrained(name),
        f"timm has no pretrained model {name!r}: timm.list_pretrained() lists them",
    )
    try:
        network = timm.create_model(name, pretrained=True, num_classes=0).eval().requires_grad_(False)
        config = timm.data.resolve_model_data_config(network)
    except Exception as error:  # Each HTTP client has exception types of its own.
        raise HaeError(f"cannot load the backbone {name}: {one_line(error)[:160]}") from error
    mean, std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
    fixed = getattr(network, "pretrained_cfg", {}).get("fixed_input_size")
    require(not (fixed and side), f"the backbone {name} works only at {config['input_size'][-1]} px")
    return Backbone(name, network, side or config["input_size"][-1], mean, std)
