from dataclasses import dataclass

import torch
from torch import nn

from hae.edits.method import Method
from hae.figures.sections import Section


@dataclass(frozen=True)
class TintModelConfig:
    channels: int = 3


class Tint(Method):
    Config = TintModelConfig

    def __init__(self, config, resolution, weights):
        super().__init__(config, resolution, weights)
        self.spread = nn.Parameter(torch.zeros(config.channels))

    def generate(self, photos, n, draw, options):
        shifts = 255 * options["reach"] * self.spread.cpu() * torch.randn(n, 3, generator=draw)
        for index, shift in enumerate(shifts):
            yield (photos[index % len(photos)].unedited + shift[:, None, None]).round().clamp(0, 255).byte()


def sections(method, inputs):
    return [Section("how far it shifts", f"By {float(method.spread.mean()):.2f} at a reach of 1.")]
