"""The second paper's networks: an image to a class code s and a style code z, and back. Pixels lie in [0, 1]."""

import math
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

Kind = Literal["vae", "szabo", "mathieu", "jha"]
Activation = Literal["elu", "relu"]

HIDDEN = 512


class _Elu(torch.autograd.Function):
    """A faster ELU: on a CPU, torch's own takes a third of a training step. Its second derivative is wrongly 0."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        slope = x.clamp(max=0).exp_()
        ctx.save_for_backward(slope)
        return (slope - 1).clamp_(min=x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * ctx.saved_tensors[0]


class Elu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return _Elu.apply(x)


ACTIVATIONS = {"elu": Elu, "relu": nn.ReLU}


class Codes(NamedTuple):
    """A VAE's one code stands in `s`, and its `z` is empty. `log_variance` is that of whichever is Gaussian."""

    s: Tensor
    z: Tensor
    log_variance: Tensor


def _channels(resolution: int) -> list[int]:
    """The number of feature maps at each size, from half the resolution down to 4 px."""
    return [16] * (resolution.bit_length() - 6) + [16, 32, 64]


def reader(inputs: int, outputs: int, resolution: int, activation: Activation) -> nn.Sequential:
    """Images [N, inputs, H, W] to vectors [N, outputs]: the encoder, and the discriminator of a stacked pair."""
    layers: list[nn.Module] = []
    for pair in pairwise([inputs, *_channels(resolution)]):
        layers += [nn.Conv2d(*pair, 4, 2, 1), ACTIVATIONS[activation]()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, outputs))


class Disentangler(nn.Module):
    """An encoder and a decoder with no normalisation layers, so the map that is measured is the map that was trained.

    Attributes:
        used: 1 for each dimension of a Gaussian z, or 0 once training has fixed that dimension at the prior.
    """

    used: Tensor

    def __init__(
        self, kind: Kind, size: int, style: int, activation: Activation, channels: int, resolution: int
    ) -> None:
        super().__init__()
        self.kind = kind
        self.sizes = (size, 0, size) if kind == "vae" else (size, style, 0 if kind == "szabo" else style)
        self.encoder = reader(channels, sum(self.sizes), resolution, activation)
        self.register_buffer("used", torch.ones(self.sizes[1]))
        # No inlet is narrower than its code, which would cap the Jacobian's rank.
        codes = [size] if kind == "vae" else [size, style]
        widths = [max(HIDDEN // len(codes), 4 * math.ceil(length / 4)) for length in codes]
        self.inlets = nn.ModuleList(map(nn.Linear, codes, widths))
        layers: list[nn.Module] = []
        for pair in pairwise([sum(widths) // 4, *_channels(resolution)[::-1], channels]):
            layers += [ACTIVATIONS[activation](), nn.ConvTranspose2d(*pair, 4, 2, 1)]
        self.decoder = nn.Sequential(*layers)
        for layer in self.decoder[1:-1:2]:  # A quarter of its taps reach each output pixel.
            nn.init.normal_(layer.weight, std=(4 * layer.in_channels) ** -0.5)  # type: ignore[arg-type, operator]

    @property
    def gaussian_style(self) -> bool:
        return self.kind in ("mathieu", "jha")

    def start_at(self, colour: Tensor) -> None:
        """Set the last bias to draw this colour [channels]."""
        self.decoder[-1].get_parameter("bias").data.copy_(colour.logit(0.02))

    def encode(self, images: Tensor) -> Codes:
        s, z, log_variance = self.encoder(2 * images - 1).float().split(self.sizes, 1)
        return Codes(s, z * self.used, log_variance * self.used) if self.gaussian_style else Codes(s, z, log_variance)

    def decode(self, s: Tensor, z: Tensor) -> Tensor:
        hidden = torch.cat([inlet(code) for inlet, code in zip(self.inlets, (s, z), strict=False)], 1)
        maps = hidden.unflatten(1, (-1, 2, 2)).contiguous(memory_format=torch.channels_last)
        return self.decoder(maps).float().sigmoid()
