"""The `warp` method's networks: an image's code in a ball, and the change of its pixels that a move there stands for.

A *code* [N, dim] is a point of the ball in normal coordinates: its direction is the point's, and its length is the
point's radius. An *edit* is the difference of two codes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae import ball
from hae.edits.fields import Field, Layer, centres, upsampled
from hae.errors import require, require_at_least, require_between

LEAK = 0.2
LEAST_SLOPE = 0.02
LIGHT_KNOTS = 8
# A frame's extent is its width and height over its shorter side.
SQUARE = (1.0, 1.0)


@dataclass(frozen=True)
class WarpNetworkConfig:
    """The encoder and the decoder.

    Args:
        dim: Dimensions of the ball.
        radius: No code lies further from the centre.
        channels: Feature maps at 4, 8, 16... px. Larger images are read at the last size, and changed at their own.
        width: Of the fully connected layers.
        resolution: Side in pixels at which it trains and reads images, where that is below data.resolution.
    """

    dim: int = 32
    radius: float = 6.0
    channels: tuple[int, ...] = (96, 64, 32, 16)
    width: int = 256
    resolution: int | None = None

    def __post_init__(self) -> None:
        require_at_least(2, dim=self.dim, width=self.width)
        require_between(1, 6.2, radius=self.radius)
        require(len(self.channels) >= 4 and min(self.channels) >= 1, "channels needs 4 or more positive entries")
        require(self.resolution in (None, 32, 64, 128, 256, 512), "resolution must be a power of two from 32 to 512")

    def side(self, resolution: int) -> int:
        return min(self.resolution or resolution, resolution)


def to_ball(codes: Tensor) -> Tensor:
    return ball.exp0(codes / 2)


@cache
def _interpolation(source: int, target: int, mode: str) -> Tensor:
    return F.interpolate(torch.eye(source)[None, None], (target, source), mode=mode)[0, 0]


def resized(images: Tensor, side: int, mode: str = "bilinear") -> Tensor:
    if images.shape[-1] > side:
        return F.avg_pool2d(images, images.shape[-1] // side)
    if images.shape[-1] == side:
        return images
    if images.is_cpu and mode == "bicubic" and not images.requires_grad and not torch.is_autocast_enabled("cpu"):
        return upsampled(images, side, side)
    if not (images.is_cpu and torch.is_grad_enabled() and images.requires_grad):
        return F.interpolate(images, side, mode=mode)
    # In training on a CPU, two matrix products are several times as fast as the kernel and its gradient.
    matrix = _interpolation(images.shape[-1], side, mode).to(images.dtype)
    rows = images.permute(0, 2, 3, 1)
    with torch.autocast("cpu", enabled=False):
        if mode == "bicubic":
            return matrix @ images @ matrix.T
        return (matrix @ (matrix @ rows).flatten(2)).unflatten(2, (side, -1)).permute(0, 3, 1, 2)


def _leaky(x: Tensor) -> Tensor:
    return F.leaky_relu(x, LEAK)


def _squashed(values: Tensor) -> Tensor:
    """tanh. In training a little gradient always passes, or one bad step could leave a field at its limit for good."""
    if not values.requires_grad:
        return values.tanh()
    return values.tanh() + LEAST_SLOPE * (values - values.detach())


def _perceptron(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.LeakyReLU(LEAK))))


class _Halving(nn.Conv2d):
    """A convolution that halves the side."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 4, 2, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.training or len(x) > 1 or not x.is_cpu:
            return super().forward(x)
        # torch would choose oneDNN for this kernel, which spends half of one image's time on reordering the weights.
        patches = F.pad(x, (1, 1, 1, 1)).unfold(2, 4, 2).unfold(3, 4, 2).permute(0, 2, 3, 4, 5, 1)
        return F.linear(patches.flatten(3), self.weight.permute(0, 2, 3, 1).flatten(1)).permute(0, 3, 1, 2)


class WarpEncoder(nn.Module):
    """Images [N, 3, H, W] in [-1, 1] to codes. Their length is bounded softly, so it stays free to mean something."""

    def __init__(self, config: WarpNetworkConfig, resolution: int) -> None:
        super().__init__()
        channels = config.channels[: resolution.bit_length() - 2]
        self.side = 2 << len(channels)
        self.radius = config.radius
        layers: list[nn.Module] = []
        for a, b in pairwise((3, *channels[-2::-1])):
            layers += [_Halving(a, b), nn.BatchNorm2d(b), nn.LeakyReLU(LEAK)]
        self.layers = nn.Sequential(
            *layers,
            nn.Flatten(),
            nn.Linear(16 * channels[0], config.width, bias=False),
            nn.BatchNorm1d(config.width),
            nn.LeakyReLU(LEAK),
            nn.Linear(config.width, config.dim),
        )

    def forward(self, images: Tensor) -> Tensor:
        free = self.layers(resized(images, self.side).contiguous(memory_format=torch.channels_last)).float()
        return free * (1 + free.square().sum(1, keepdim=True) / self.radius**2).rsqrt()


class ErrorPredictor(nn.Module):
    """Predicts the decoder's perceptual error [...] for a code and edits [..., dim]: how much it would invent."""

    def __init__(self, config: WarpNetworkConfig) -> None:
        super().__init__()
        self.layers = _perceptron(2 * config.dim, config.width // 2, config.width // 2)
        self.error = nn.Linear(config.width // 2, 1)

    def forward(self, codes: Tensor, edits: Tensor) -> Tensor:
        return self.error(self.layers(torch.cat([codes.expand_as(edits), edits], -1)))[..., 0] / 4


@dataclass(frozen=True)
class Warped:
    """An edited image, and the fields that made it: images = exp(tint + shade) · moved pixels + light.

    Attributes:
        moved: [N, 3, H, W].
        pose: [N, 6]: turn, zoom, two stretches and two shifts, each scaled to a like effect.
        bend: [N, 2, h, w], a smooth flow on top of the pose. The image spans -1 to 1.
        tint: [N, 3, 1, 1].
        shade: [N, 1, h, w].
        light: [N, 3, h, w], smooth. It reaches where the reference is black.
    """

    moved: Tensor
    pose: Tensor
    bend: Tensor
    tint: Tensor
    shade: Tensor
    light: Tensor

    @cached_property
    def images(self) -> Tensor:
        """The edited images [N, 3, H, W], unclamped."""
        side = self.moved.shape[-1]
        return (self.moved + 1) * (self.tint + resized(self.shade, side)).exp() - 1 + resized(self.light, side)

    def fields(self, extent: tuple[float, float]) -> Iterator[Field]:
        """Each edit, for the frame that the decoder was told of."""
        sides = self.pose.new_tensor(extent)
        x, y = self.pose.new_tensor([[extent[0], 0, 0], [0, extent[1], 0]])
        corners = _posed(self.pose, x, y)[:, 0].mT / sides[:, None]
        affines = torch.cat([corners[..., :2] - corners[..., 2:], corners[..., 2:]], 2)
        flows = self.bend / sides[:, None, None]
        layers = ([Layer(affine, flow)] for affine, flow in zip(affines, flows, strict=True))
        return map(Field, layers, self.tint + self.shade, self.light)


def _posed(pose: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Where the pose reads the points of a grid, [N, h, w, 2]. Both axes have one unit, half the shorter side."""
    turn, zoom, stretch, shear, right, down = pose[..., None, None].unbind(1)
    stretch = 0.15 * stretch
    shear = 0.15 * shear
    across = x * stretch.exp() + y * shear
    along = y * (-stretch).exp() + x * shear
    cos = turn.cos() * (zoom / 2).exp()
    sin = turn.sin() * (zoom / 2).exp()
    return torch.stack([cos * across - sin * along + 0.7 * right, sin * across + cos * along + 0.7 * down], -1)


def _sources(pose: Tensor, bend: Tensor, side: int, extent: tuple[float, float]) -> Tensor:
    """Where each pixel of the output is read, [N, side, side, 2], in a frame whose axes both span -1 to 1."""
    line = centres(side, pose.device)
    flow = resized(bend, side, "bicubic").permute(0, 2, 3, 1)
    sources = _posed(pose, line * extent[0], line[:, None] * extent[1]) + flow
    return sources if extent == SQUARE else sources / sources.new_tensor(extent)


class _Block(nn.Module):
    """A convolution whose channels the edit scales and shifts. It knows where in the frame it is."""

    def __init__(self, inputs: int, outputs: int, side: int, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.style = nn.Linear(width, 2 * outputs)
        self.place = nn.Parameter(torch.zeros(1, outputs, side, side))

    def forward(self, x: Tensor, plan: Tensor) -> Tensor:
        scale, shift = self.style(plan)[..., None, None].chunk(2, 1)
        x = self.conv(x)
        return _leaky(torch.addcmul(shift, x + self.place.to(x.dtype), 1 + scale))


class WarpDecoder(nn.Module):
    """A U-Net that moves and relights an image's own pixels. With no edit it gives the image back, whole."""

    def __init__(self, config: WarpNetworkConfig, resolution: int) -> None:
        super().__init__()
        channels = config.channels[: resolution.bit_length() - 2]
        width = config.width
        self.side = 2 << len(channels)
        self.stem = nn.Conv2d(3, channels[-1], 3, padding=1)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 3, 2, 1) for a, b in pairwise(channels[::-1]))
        self.read_edit = _perceptron(2 * config.dim, width, width)
        self.read_image = _perceptron(16 * channels[0], width)
        self.plan = _perceptron(2 * width, width)
        self.spread = nn.Linear(width, 16 * channels[0])
        inputs = (channels[0], *(a + b for a, b in pairwise(channels)))
        self.up = nn.ModuleList(
            _Block(a, b, 4 << i, width) for i, (a, b) in enumerate(zip(inputs, channels, strict=True))
        )
        self.whole = nn.Linear(width, 9, bias=False)
        self.bend = nn.Conv2d(channels[-3], 2, 3, padding=1)
        self.relight = nn.Conv2d(channels[-1], 4, 3, padding=1, padding_mode="replicate")
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, LEAK)
                layer.weight.data *= 0.05 if name.endswith(("whole", "bend", "relight", "style")) else 1
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor, codes: Tensor, edits: Tensor, extent: tuple[float, float] = SQUARE) -> Warped:
        """Apply edits to square images, or all to one. If they were stretched, `extent` is their own frame's."""
        images = images.contiguous(memory_format=torch.channels_last)
        skips = [_leaky(self.stem(resized(images, self.side)))]
        for layer in self.down:
            skips.insert(0, _leaky(layer(skips[0])))
        seen = self.read_image(skips[0].flatten(1)) / 2
        if len(images) != len(edits):
            images, codes, seen, *skips = (x.expand(len(edits), *x.shape[1:]) for x in (images, codes, seen, *skips))

        asked = self.read_edit(torch.cat([codes.repeat(2, 1), torch.cat([edits, -edits])], 1))
        plan, opposite = self.plan(torch.cat([asked, seen.repeat(2, 1)], 1)).chunk(2)
        gate = torch.tanh(2 * edits.norm(dim=1))[:, None, None, None]
        # Odd in the edit, so that the outputs lie about the reference and not all to one side of it.
        pose, tint = (3 * gate[:, 0, 0] * _squashed(self.whole(plan - opposite).float() / 15)).split([6, 3], 1)

        x = self.up[0](skips[0] + self.spread(plan).view_as(skips[0]), plan)
        for block, skip in zip(self.up[1:-2], skips[1:-2], strict=True):
            x = block(torch.cat([resized(x, skip.shape[-1]), skip], 1), plan)
        bend = gate * _squashed(self.bend(x).float() / 4)
        sources = _sources(pose, bend, images.shape[-1], extent)
        moved = F.grid_sample(images, sources, "bicubic", "reflection", align_corners=False)

        # The last two levels see the image where it has been moved to.
        seen = _leaky(self.stem(resized(moved.detach(), self.side).contiguous(memory_format=torch.channels_last)))
        for block, skip in zip(self.up[-2:], (_leaky(self.down[0](seen)), seen), strict=True):
            x = block(torch.cat([resized(x, skip.shape[-1]), skip], 1), plan)
        shade, light = (gate * self.relight(x).float()).split([1, 3], 1)
        tint = 0.3 * tint[..., None, None]
        shade = 2.5 * _squashed(shade / 5)
        light = 2 * _squashed(light / 8)
        # Sharp light would paint the seen classes' details onto a new one.
        light = resized(resized(light, LIGHT_KNOTS), self.side, "bicubic")
        return Warped(moved, pose, bend, tint, shade, light)
