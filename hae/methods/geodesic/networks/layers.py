"""Layers that StyleGAN2's generator and discriminator share."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.methods.geodesic.networks.convolution import convolve
from hae.methods.geodesic.networks.filters import blur
from hae.training.compiling import is_compiling

ACTIVATION_GAIN = math.sqrt(2)


def activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.2) * ACTIVATION_GAIN


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """A strided 1 x 1 convolution, which drops its pixels first.

    Given the stride itself, oneDNN's AVX2 kernel for the weights' gradient writes past its buffer when the input is
    channels-last and has under 8 channels. Training then hangs, crashes or learns from wrong gradients.
    """
    if is_compiling():  # A blur before a slice is worked out only at the pixels that are kept.
        kept = x[:, :, ::stride, ::stride].contiguous(memory_format=torch.channels_last)
    else:
        kept = F.avg_pool2d(x, 1, stride)
    return convolve(kept, weight, bias)


class EqualLinear(nn.Module):
    """A linear layer with an equalised learning rate: weights are scaled when they are used."""

    def __init__(self, inputs: int, outputs: int, bias: float = 0.0, lr_scale: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / lr_scale)
        self.bias = nn.Parameter(torch.full((outputs,), bias))
        self.lr_scale = lr_scale
        self.gain = lr_scale / math.sqrt(inputs)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight.T, beta=self.lr_scale, alpha=self.gain)


class EqualConv(nn.Module):
    """A convolution with an equalised learning rate. With stride 2 it blurs first.

    Its output is multiplied by `gain`. A leaky ReLU commutes with that factor, so the
    activation's gain can be applied here, to the weights, and not to a whole feature map.
    """

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, bias: bool = True, gain: float = 1.0
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.stride = stride
        self.gain = gain

    def forward(self, x: Tensor) -> Tensor:
        padding = self.weight.shape[-1] // 2
        if self.stride == 2:
            x = blur(x, padding + 1)
            padding = 0
        weight = self.weight * (self.gain / math.sqrt(self.weight[0].numel()))
        bias = None if self.bias is None else self.bias * self.gain
        if self.stride > 1 and weight.shape[-1] == 1:
            return pointwise(x, weight, bias, self.stride)
        return convolve(x, weight, bias, self.stride, padding)
