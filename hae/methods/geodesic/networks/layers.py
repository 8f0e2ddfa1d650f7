"""Layers that StyleGAN2's generator and discriminator share."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.compute import constant

ACTIVATION_GAIN = math.sqrt(2)


def activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.2) * ACTIVATION_GAIN


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """A strided 1 x 1 convolution, which drops its pixels first.

    Given the stride itself, oneDNN's AVX2 kernel for the weights' gradient writes past its buffer when the input is
    channels-last and has under 8 channels. Training then hangs, crashes or learns from wrong gradients.
    """
    return F.conv2d(F.avg_pool2d(x, 1, stride), weight, bias)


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
        self.stride, self.gain = stride, gain

    def forward(self, x: Tensor) -> Tensor:
        padding = self.weight.shape[-1] // 2
        if self.stride == 2:
            x, padding = blur(x, padding + 1), 0
        weight = self.weight * (self.gain / math.sqrt(self.weight[0].numel()))
        bias = None if self.bias is None else self.bias * self.gain
        if self.stride > 1 and weight.shape[-1] == 1:
            return pointwise(x, weight, bias, self.stride)
        return F.conv2d(x, weight, bias, self.stride, padding)


def _binomial_filter(x: Tensor) -> Tensor:
    """(1, 3, 3, 1) by itself, of sum 1, once for each channel of x: [C, 1, 4, 4]."""
    taps = constant((1 / 8, 3 / 8, 3 / 8, 1 / 8), x.dtype, x.device)
    return torch.outer(taps, taps).repeat(x.shape[1], 1, 1, 1)


class _Blur(torch.autograd.Function):
    """The filter is symmetric, so its gradient is one more blur.

    Autograd's own second derivative of a depthwise convolution loops over the channels, and R1
    and the path-length penalty both need it.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, padding: int) -> Tensor:
        ctx.padding = padding
        x = x.contiguous(memory_format=torch.channels_last)
        return F.conv2d(x, _binomial_filter(x), padding=padding, groups=x.shape[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return blur(grad, 3 - ctx.padding), None


def blur(x: Tensor, padding: int) -> Tensor:
    """Low-pass [N, C, H, W] at stride 1. Each side changes by 2 * padding - 3."""
    return _Blur.apply(x, padding)


def upsample(x: Tensor) -> Tensor:
    """Double the sides of [N, C, H, W]: insert zeros, then low-pass."""
    return F.conv_transpose2d(x, 4 * _binomial_filter(x), stride=2, padding=1, groups=x.shape[1])
