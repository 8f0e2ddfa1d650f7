"""StyleGAN2's low-pass filter, (1, 3, 3, 1) along each axis.

Run as written, it is a depthwise convolution. Compiled, it is a sum of shifted maps, which fuses with its neighbours.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.compute import constant
from hae.methods.geodesic.networks.convolution import convolve
from hae.training.compiling import is_compiling


def _binomial_filter(x: Tensor) -> Tensor:
    """The filter, of sum 1, once for each channel of x: [C, 1, 4, 4]."""
    taps = constant((1 / 8, 3 / 8, 3 / 8, 1 / 8), x.dtype, x.device)
    return torch.outer(taps, taps).repeat(x.shape[1], 1, 1, 1)


def _blurred(x: Tensor, padding: int) -> Tensor:
    if not is_compiling():
        return F.conv2d(x, _binomial_filter(x), padding=padding, groups=x.shape[1])
    x = F.pad(x, (padding,) * 4)
    for dim in (3, 2):
        a, b, c, d = (x.narrow(dim, start, x.shape[dim] - 3) for start in range(4))
        x = (a + d + 3 * (b + c)) / 8
    return x


class _Blur(torch.autograd.Function):
    """The filter is symmetric, so its gradient is one more blur.

    Autograd's own second derivative of a depthwise convolution loops over the channels, and R1 and the path-length
    penalty both need it.

    Never end `forward` with `.contiguous()`: where that does nothing, torch 2.11 compiles a gradient of zero.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, padding: int) -> Tensor:
        ctx.padding = padding
        return _blurred(x, padding)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        adjoint = _blurred if torch.compiler.is_compiling() else blur
        return adjoint(grad, 3 - ctx.padding), None


def blur(x: Tensor, padding: int) -> Tensor:
    """Low-pass [N, C, H, W] at stride 1. Each side changes by 2 * padding - 3."""
    return _Blur.apply(x.contiguous(memory_format=torch.channels_last), padding)


def upsample(x: Tensor) -> Tensor:
    """Double the sides of [N, C, H, W]: insert zeros, then low-pass."""
    if not is_compiling():
        return convolve(x, 4 * _binomial_filter(x), stride=2, padding=1, transposed=True, groups=x.shape[1])
    x = F.pad(x, (1, 1, 1, 1))
    for dim in (3, 2):
        before, here, after = (x.narrow(dim, start, x.shape[dim] - 2) for start in range(3))
        x = torch.stack([3 * here + before, 3 * here + after], dim + 1).flatten(dim, dim + 1) / 4
    return x
