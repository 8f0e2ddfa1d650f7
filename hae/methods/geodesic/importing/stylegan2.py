"""StyleGAN2's two networks, from rosinality's names or from NVIDIA's. No weight is flipped or rescaled."""

import re
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Literal

import torch
from torch import Tensor

from hae.errors import require
from hae.methods.geodesic.importing.stored import Stored
from hae.methods.geodesic.networks.discriminator import Discriminator
from hae.methods.geodesic.networks.generator import Generator, GeneratorConfig
from hae.seeding import stream

Layout = Literal["rosinality", "nvidia"]

# Ours, then rosinality's, then NVIDIA's.
GENERATOR_NAMES = [
    ("convs.weight", "conv.weight", "weight"),
    ("convs.bias", "activate.bias", "bias"),
    ("convs.noise_strength", "noise.weight", "noise_strength"),
    ("convs.noise", "", "noise_const"),
    ("convs.style.weight", "conv.modulation.weight", "affine.weight"),
    ("convs.style.bias", "conv.modulation.bias", "affine.bias"),
    ("to_rgbs.weight", "conv.weight", "weight"),
    ("to_rgbs.bias", "bias", "bias"),
    ("to_rgbs.style.weight", "conv.modulation.weight", "affine.weight"),
    ("to_rgbs.style.bias", "conv.modulation.bias", "affine.bias"),
]
DISCRIMINATOR_NAMES = [
    ("from_rgb.weight", "convs.0.0.weight", "b{size}.fromrgb.weight"),
    ("from_rgb.bias", "convs.0.1.bias", "b{size}.fromrgb.bias"),
    ("blocks.conv.weight", "convs.{block}.conv1.0.weight", "b{size}.conv0.weight"),
    ("blocks.conv.bias", "convs.{block}.conv1.1.bias", "b{size}.conv0.bias"),
    ("blocks.down.weight", "convs.{block}.conv2.1.weight", "b{size}.conv1.weight"),
    ("blocks.down.bias", "convs.{block}.conv2.2.bias", "b{size}.conv1.bias"),
    ("blocks.skip.weight", "convs.{block}.skip.1.weight", "b{size}.skip.weight"),
    ("conv.weight", "final_conv.0.weight", "b4.conv.weight"),
    ("conv.bias", "final_conv.1.bias", "b4.conv.bias"),
    ("hidden.weight", "final_linear.0.weight", "b4.fc.weight"),
    ("hidden.bias", "final_linear.0.bias", "b4.fc.bias"),
    ("logit.weight", "final_linear.1.weight", "b4.out.weight"),
    ("logit.bias", "final_linear.1.bias", "b4.out.bias"),
]


def _look_up(table: list[tuple[str, str, str]], key: str, layout: Layout) -> tuple[str, int]:
    """The table's entry for a key of ours, and the number of the key's layer, or 0."""
    number = re.search(r"\.(\d+)", key)
    unnumbered = re.sub(r"\.\d+", "", key)
    (row,) = [row for row in table if row[0] == unnumbered]
    return row[1 if layout == "rosinality" else 2], int(number[1]) if number else 0


def generator_name(key: str, layout: Layout) -> str:
    nvidia = layout == "nvidia"
    if key == "constant":
        return "synthesis.b4.const" if nvidia else "input.input"
    layer = re.fullmatch(r"mapping\.(\d+)\.(\w+)", key)
    if layer:
        depth, leaf = layer.groups()
        return f"mapping.fc{depth}.{leaf}" if nvidia else f"style.{int(depth) + 1}.{leaf}"
    leaf, index = _look_up(GENERATOR_NAMES, key, layout)
    conv = key.startswith("convs")
    if nvidia and conv:
        return f"synthesis.b{4 << (index + 1) // 2}.conv{1 - index % 2}.{leaf}"
    if nvidia:
        return f"synthesis.b{4 << index}.torgb.{leaf}"
    if key.endswith(".noise"):
        return f"noises.noise_{index}"
    stem = "conv" if conv else "to_rgb"
    return f"{stem}s.{index - 1}.{leaf}" if index else f"{stem}1.{leaf}"


def discriminator_name(key: str, layout: Layout, size: int) -> str:
    name, index = _look_up(DISCRIMINATOR_NAMES, key, layout)
    return name.format(block=index + 1, size=size >> index)


@dataclass(frozen=True)
class ReadGenerator:
    config: GeneratorConfig
    weights: dict[str, Tensor]

    @property
    def size(self) -> int:
        return 2 << len(self.config.channels)

    @property
    def rows(self) -> int:
        return 2 * len(self.config.channels)


def read_generator(stored: Stored, layout: Layout) -> ReadGenerator:
    def series(key: str, step: int = 1) -> list[str]:
        return list(takewhile(stored.__contains__, (generator_name(key.format(i), layout) for i in count(0, step))))

    width = stored.size(generator_name("mapping.0.bias", layout))
    colours = stored[generator_name("to_rgbs.0.bias", layout)].numel()
    require(colours == 3, f"its generator draws images of {colours} channel(s), and only RGB is supported")
    channels = tuple(stored.size(name) for name in series("convs.{}.bias", 2))
    require(channels, f"its generator has no {generator_name('convs.0.bias', layout)}")
    require(len(channels) <= 11, "its generator draws over 4096 px, which is the limit")
    config = GeneratorConfig(width, len(series("mapping.{}.bias")), channels)
    if layout == "rosinality" and not stored.under("noise", "noises").tensors:  # Older files have none.
        for index in range(2 * len(channels) - 1):
            side = 4 << (index + 1) // 2
            stored.tensors[f"noises.noise_{index}"] = torch.randn(side, side, generator=stream("noise", index))
    weights = stored.transfer(lambda: Generator(config, 2 << len(channels)), lambda key: generator_name(key, layout))
    return ReadGenerator(config, weights)


def read_discriminator(stored: Stored, layout: Layout, size: int) -> tuple[tuple[int, ...], dict[str, Tensor]]:
    """The discriminator's feature maps at 4, 8... `size` px, and its weights."""
    biases = ["conv.bias", *(f"blocks.{index}.conv.bias" for index in reversed(range(size.bit_length() - 3)))]
    channels = tuple(stored.size(discriminator_name(key, layout, size)) for key in biases)
    weights = stored.transfer(lambda: Discriminator(channels, size), lambda key: discriminator_name(key, layout, size))
    return channels, weights
