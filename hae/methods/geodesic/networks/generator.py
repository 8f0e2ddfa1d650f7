"""StyleGAN2's mapping network and skip generator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from hae.configs import MOST_LAYERS
from hae.errors import require, require_at_least, require_between
from hae.methods.geodesic.networks.convolution import convolve
from hae.methods.geodesic.networks.filters import blur, upsample
from hae.methods.geodesic.networks.layers import ACTIVATION_GAIN, EqualLinear, activate


@dataclass(frozen=True)
class GeneratorConfig:
    """The generator's size.

    Args:
        width: Length of z, and of one row of W+.
        mapping_layers: Depth of the mapping network.
        channels: Feature maps at 4, 8, 16... px. The last entry repeats up to the size that it draws.
        antialias: Blur after each upsampling convolution, as StyleGAN2 does. The blur all but erases
            fine detail that comes from the coarse rows, so a short run learns far faster without it.
        size: Side in pixels at which it draws, where that is not the images' side. Its output is then average-pooled
            to theirs. The paper draws at 1024 px, which gives W+ 18 rows, for images of 256 px.
    """

    width: int = 512
    mapping_layers: int = 8
    channels: tuple[int, ...] = (512, 512, 512, 512, 512, 256, 128, 64, 32)
    antialias: bool = True
    size: int | None = None

    def __post_init__(self) -> None:
        require_at_least(1, width=self.width)
        require_between(1, MOST_LAYERS, mapping_layers=self.mapping_layers)
        require_at_least(1, channels=min(self.channels, default=0))
        if self.size is not None:
            require(
                32 <= self.size <= 4096 and self.size.bit_count() == 1,
                f"size must be a power of two from 32 to 4096, not {self.size}",
            )


def channels_up_to(resolution: int, channels: tuple[int, ...]) -> tuple[int, ...]:
    """The entries of `channels` for 4, 8, ... `resolution` px. A list that is too short repeats its last."""
    require(resolution >= 4 and resolution.bit_count() == 1, f"{resolution} px is not a power of two")
    levels = resolution.bit_length() - 2
    return (channels + channels[-1:] * levels)[:levels]


class StyledConv(nn.Module):
    """Modulate, convolve, demodulate, add noise, activate.

    Styles scale the activations, not the weights: the same values, from one ordinary convolution
    in place of a grouped one.
    """

    noise: Tensor

    def __init__(
        self, inputs: int, outputs: int, width: int, size: int, up: bool = False, antialias: bool = True
    ) -> None:
        super().__init__()
        self.style = EqualLinear(width, inputs, bias=1.0)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.noise_strength = nn.Parameter(torch.zeros(1))
        self.register_buffer("noise", torch.randn(1, 1, size, size))
        self.up = up
        self.antialias = antialias

    def convolve(self, x: Tensor) -> Tensor:
        if not self.up:
            return convolve(x, self.weight, padding=1)
        weight = self.weight.transpose(0, 1)
        if self.antialias:
            return blur(convolve(x, weight, stride=2, transposed=True), 1)
        return convolve(x, weight, stride=2, padding=1, transposed=True, output_padding=1)

    def convolve_back(self, grad: Tensor) -> Tensor:
        """The adjoint of `convolve`."""
        weight = self.weight.to(grad.dtype)
        if not self.up:
            return F.conv2d(grad, weight.transpose(0, 1).flip(2, 3), padding=1)
        if self.antialias:
            return F.conv2d(blur(grad, 2), weight.transpose(0, 1), stride=2)
        return F.conv2d(grad, weight.transpose(0, 1), stride=2, padding=1)

    def forward(self, x: Tensor, w: Tensor, noise: Tensor, lean: bool = False) -> Tensor:
        # Demodulation cancels the equalised learning rate's factor, which so survives only in epsilon.
        epsilon = 1e-8 * self.weight[0].numel()
        with torch.autocast(x.device.type, enabled=False):
            style = self.style(w)
            taps = self.weight.permute(0, 2, 3, 1).flatten(1, 2)  # As channels-last lies in memory.
            demodulation = torch.rsqrt(style.square() @ (taps * taps).sum(1).T + epsilon)
        if self.up:
            demodulation = demodulation * (4 if self.antialias else 2)
        style = style[:, :, None, None].to(x.dtype)
        scale = (demodulation * ACTIVATION_GAIN)[:, :, None, None]
        bias = (self.bias * ACTIVATION_GAIN)[:, None, None]
        noise = noise * (self.noise_strength * ACTIVATION_GAIN)
        if lean and not torch.compiler.is_compiling():  # The compiler makes the same saving by itself.
            return _Lean.apply(x, style, scale, bias, noise, self)
        x = self.convolve(x * style)
        x = torch.addcmul(bias.to(x.dtype), x, scale.to(x.dtype))
        return F.leaky_relu_(x.add_(noise.to(x.dtype)), 0.2)


class _Lean(torch.autograd.Function):
    """The end of a frozen `StyledConv`, in place. It keeps one feature map for each layer, where autograd keeps three.

    The scale's gradient needs the convolution's result. The output holds it, as a leaky ReLU that is given the
    gradient g, and passes back g', has g * output = g' * input.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, style: Tensor, scale: Tensor, bias: Tensor, noise: Tensor, layer: StyledConv
    ) -> Tensor:
        y = layer.convolve(x * style)
        scale = scale.to(y.dtype)
        bias = bias.to(y.dtype)
        noise = noise.to(y.dtype)
        y = F.leaky_relu_(torch.addcmul(bias, y, scale, out=y).add_(noise), 0.2)
        ctx.save_for_backward(x, y, style, scale, bias, noise)
        ctx.layer = layer
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y, style, scale, bias, noise = ctx.saved_tensors
        spare = y * grad
        whole = _sum_over_pixels(spare)
        grad = torch.ops.aten.leaky_relu_backward(grad, y, 0.2, True, grad_input=spare)
        from_noise = (noise.flatten(2) @ grad.flatten(2).mT).mT[..., None]
        grad_scale = (whole - bias * _sum_over_pixels(grad) - from_noise) / scale
        del spare
        grad = ctx.layer.convolve_back(grad.mul_(scale))
        grad_style = _sum_over_pixels(grad * x)
        return grad.mul_(style), grad_style, grad_scale, None, None, None


def _sum_over_pixels(x: Tensor) -> Tensor:
    return x.sum((2, 3), keepdim=True)


class ToRgb(nn.Module):
    """A modulated 1x1 convolution, with no demodulation and no activation."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.style = EqualLinear(width, inputs, bias=1.0)
        self.weight = nn.Parameter(torch.randn(3, inputs))
        self.bias = nn.Parameter(torch.zeros(3))

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        weight = self.style(w)[:, :, None] * (self.weight.T / math.sqrt(x.shape[1]))  # [N, C, 3]
        rgb = torch.bmm(x.permute(0, 2, 3, 1).flatten(1, 2), weight) + self.bias
        return rgb.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


class Generator(nn.Module):
    """W+ [N, rows, width] to images [N, 3, resolution, resolution], nominally in [-1, 1].

    It draws at `size`, which is `resolution` unless the config says otherwise.
    """

    def __init__(self, config: GeneratorConfig, resolution: int) -> None:
        super().__init__()
        self.size = config.size or resolution
        channels = channels_up_to(self.size, config.channels)
        width = config.width
        self.resolution = resolution
        self.width = width
        self.rows = 2 * len(channels)
        self.mapping = nn.ModuleList(EqualLinear(width, width, lr_scale=0.01) for _ in range(config.mapping_layers))
        self.constant = nn.Parameter(torch.randn(1, channels[0], 4, 4))
        self.convs = nn.ModuleList([StyledConv(channels[0], channels[0], width, 4)])
        for level, outputs in enumerate(channels[1:]):
            self.convs.append(
                StyledConv(channels[level], outputs, width, 8 << level, up=True, antialias=config.antialias)
            )
            self.convs.append(StyledConv(outputs, outputs, width, 8 << level))
        self.to_rgbs = nn.ModuleList(ToRgb(inputs, width) for inputs in channels)

    def map(self, z: Tensor) -> Tensor:
        """Gaussian z [N, width] to w [N, width]."""
        with torch.autocast(z.device.type, enabled=False):
            w = z * torch.rsqrt(z.square().mean(1, keepdim=True) + 1e-8)
            for layer in self.mapping:
                w = activate(layer(w))
        return w

    def sample(self, z: Tensor) -> Tensor:
        """Images of Gaussian z [N, width], with no truncation and the stored noise."""
        return self(self.map(z)[:, None].expand(-1, self.rows, -1))

    def noise(self, count: int, fresh: bool) -> list[Tensor]:
        """Each convolution's noise for so many images: newly drawn, or the stored maps, which all images share."""
        stored = [conv.get_buffer("noise") for conv in self.convs]
        return [torch.randn(count, *maps.shape[1:], device=maps.device) for maps in stored] if fresh else stored

    def forward(self, w_plus: Tensor, noise: Sequence[Tensor] | None = None, lean: bool = False) -> Tensor:
        return self.pool(self.draw(w_plus, noise, lean))

    def pool(self, drawn: Tensor) -> Tensor:
        """Average images from `size` down to `resolution`."""
        return drawn if self.size == self.resolution else F.adaptive_avg_pool2d(drawn, self.resolution)

    def at_size(self, images: Tensor) -> Tensor:
        """Real images from `resolution` to `size`, for a discriminator to compare with what is drawn."""
        if self.size == self.resolution:
            return images
        return F.interpolate(images, self.size, mode="bilinear", antialias=self.size < self.resolution)

    def draw(self, w_plus: Tensor, noise: Sequence[Tensor] | None = None, lean: bool = False) -> Tensor:
        """Images [N, 3, size, size]. Convolution i reads row i, and the toRGB after it reads row i + 1.

        `lean` saves time and memory in a frozen generator, and gives only a first derivative, by W+.
        """
        rows = w_plus.unbind(1)
        if noise is None:
            noise = self.noise(len(w_plus), fresh=False)
        x = self.constant.expand(len(w_plus), -1, -1, -1).contiguous(memory_format=torch.channels_last)
        x = self.convs[0](x, rows[0], noise[0], lean)
        image = self.to_rgbs[0](x, rows[1])
        for level in range(1, len(self.to_rgbs)):
            for i in (2 * level - 1, 2 * level):
                x = self.convs[i](x, rows[i], noise[i], lean)
            with torch.autocast(x.device.type, enabled=False):
                image = upsample(image)
            image = image + self.to_rgbs[level](x, rows[2 * level + 1])
        return image
