"""pSp's encoder."""

import re
from collections import Counter

import torch
from torch import Tensor

from hae.errors import require
from hae.methods.geodesic.importing.stored import Stored
from hae.methods.geodesic.networks import arcface
from hae.methods.geodesic.networks.encoder import COARSE_ROWS, MEDIUM_ROWS, Encoder, EncoderConfig


def encoder_name(key: str, config: EncoderConfig) -> str:
    head = re.fullmatch(r"heads\.(\d+)\.(\d+)\.(\w+)", key)
    if head:
        row, place, leaf = head.groups()
        # Convolutions have the even places in a head, and its linear layer is the only odd one with weights.
        layer = "linear" if int(place) % 2 else f"convs.{place}"
        return f"styles.{row}.{layer}.{leaf}"
    return "latent_avg" if key == "w_mean" else arcface.public_name(key.replace("laterals.", "latlayer"), config.units)


def read_encoder(
    stored: Stored, latent_avg: Tensor | None, rows: int, width: int
) -> tuple[EncoderConfig, int, dict[str, Tensor]]:
    """The encoder's config, the side of the images that it reads, and its weights. `latent_avg` joins its output."""
    require(
        "styles.0.linear.weight" in stored and "latlayer1.weight" in stored,
        "its encoder is not pSp's GradualStyleEncoder, the only kind that is supported",
    )
    heads = len(stored.series("styles.{}.linear.weight"))
    require(heads == rows, f"its encoder gives {heads} rows of W+, and its generator reads {rows}")
    require(rows > COARSE_ROWS + MEDIUM_ROWS, "its generator draws less than 32 px")
    colours = stored.size("input_layer.0.weight", 1)
    require(colours == 3, f"its encoder reads images of {colours} channel(s), and only RGB is supported")

    # A stage is a run of units of one width.
    stages = Counter(stored.size(name) for name in stored.series("body.{}.res_layer.1.weight"))
    require(len(stages) == 4, f"its encoder has {len(stages)} stages, and pSp's has 4")
    a, b, c, d = stages.keys()
    i, j, k, m = stages.values()
    config = EncoderConfig(
        stored.size("input_layer.0.weight"), (a, b, c, d), (i, j, k, m), stored.size("latlayer1.weight")
    )
    # A coarse head halves a sixteenth of the image down to one pixel.
    resolution = 16 << len(stored.series("styles.0.convs.{}.weight", step=2))

    mean = torch.zeros(width) if latent_avg is None else latent_avg
    stored.tensors["latent_avg"] = mean.reshape(1, width).expand(rows, -1) if mean.numel() == width else mean
    weights = stored.transfer(lambda: Encoder(config, resolution, rows, width), lambda key: encoder_name(key, config))
    return config, resolution, weights
