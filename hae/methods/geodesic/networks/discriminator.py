"""StyleGAN2's residual discriminator."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.methods.geodesic.networks.generator import channels_up_to
from hae.methods.geodesic.networks.layers import ACTIVATION_GAIN, EqualConv, EqualLinear, activate


class DownBlock(nn.Module):
    """Two convolutions beside a skip, at half the size. The gains hold the sum's 1 / sqrt(2)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = EqualConv(inputs, inputs, 3, gain=ACTIVATION_GAIN)
        self.down = EqualConv(inputs, outputs, 3, stride=2)
        self.skip = EqualConv(inputs, outputs, 1, stride=2, bias=False, gain=math.sqrt(0.5))

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu_(self.down(F.leaky_relu_(self.conv(x), 0.2)), 0.2) + self.skip(x)


def with_minibatch_std(x: Tensor) -> Tensor:
    """Append one channel: the spread of the features within each group of up to four images."""
    group = math.gcd(len(x), 4)
    spread = (x.float().unflatten(0, (group, -1)).var(0, correction=0) + 1e-8).sqrt().mean((1, 2, 3))
    channel = spread.repeat(group)[:, None, None, None].expand(-1, 1, *x.shape[2:])
    return torch.cat([x, channel.to(x.dtype)], 1).contiguous(memory_format=torch.channels_last)


class Discriminator(nn.Module):
    """Images [N, 3, resolution, resolution] to logits [N]. `channels` are at 4, 8, 16... px."""

    def __init__(self, channels: tuple[int, ...], resolution: int) -> None:
        super().__init__()
        channels = channels_up_to(resolution, channels)
        self.from_rgb = EqualConv(3, channels[-1], 1, gain=ACTIVATION_GAIN)
        self.blocks = nn.Sequential(*(DownBlock(channels[i], channels[i - 1]) for i in range(len(channels) - 1, 0, -1)))
        self.conv = EqualConv(channels[0] + 1, channels[0], 3, gain=ACTIVATION_GAIN)
        self.hidden = EqualLinear(16 * channels[0], channels[0])
        self.logit = EqualLinear(channels[0], 1)

    def forward(self, images: Tensor) -> Tensor:
        x = F.leaky_relu_(self.from_rgb(images.contiguous(memory_format=torch.channels_last)), 0.2)
        x = F.leaky_relu_(self.conv(with_minibatch_std(self.blocks(x))), 0.2)
        return self.logit(activate(self.hidden(x.flatten(1)))).float().squeeze(1)
