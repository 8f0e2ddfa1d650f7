"""The pSp encoder: a feature pyramid with coarse, medium and fine heads, into W+."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hae.configs import MOST_LAYERS
from hae.errors import require_at_least, require_between
from hae.methods.geodesic.networks.layers import EqualLinear, pointwise

COARSE_ROWS = 3
MEDIUM_ROWS = 4


def row_groups(rows: int) -> tuple[int, int, int]:
    """How many rows of W+ are coarse, medium and fine."""
    return COARSE_ROWS, MEDIUM_ROWS, rows - COARSE_ROWS - MEDIUM_ROWS


@dataclass(frozen=True)
class EncoderConfig:
    """The encoder's size. The defaults are pSp's IR-SE-50.

    Args:
        stem: Feature maps at the image's size.
        channels: Feature maps of the four stages, each of which halves the size.
        units: Residual units in each stage.
        head: Feature maps of the pyramid and the heads.
        shortcut: Add the principal components of the image's 4 x 4 tiles to row 0. Not part of pSp: it
            hands a generator that is tuned with the encoder a usable code from the first step.
    """

    stem: int = 64
    channels: tuple[int, int, int, int] = (64, 128, 256, 512)
    units: tuple[int, int, int, int] = (3, 4, 14, 3)
    head: int = 512
    shortcut: bool = False

    def __post_init__(self) -> None:
        require_at_least(1, stem=self.stem, channels=min(self.channels), units=min(self.units), head=self.head)
        require_between(1, MOST_LAYERS, units=max(self.units))


class PRelu(nn.PReLU):
    """The same function from vectorised operations: torch's own kernel is several times slower on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        slope = self.weight[:, None, None].to(x.dtype)
        return torch.addcmul(x, F.relu(-x), 1 - slope)


class Projection(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return pointwise(x, self.weight, None, self.stride[0])


class ResidualUnit(nn.Module):
    """An improved-residual unit with squeeze and excitation."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.BatchNorm2d(inputs),
            nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False),
            PRelu(outputs),
            nn.Conv2d(outputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        squeezed = max(outputs // 16, 1)
        self.gate = nn.Sequential(
            nn.Linear(outputs, squeezed, bias=False),
            nn.ReLU(),
            nn.Linear(squeezed, outputs, bias=False),
            nn.Sigmoid(),
        )
        self.shortcut: nn.Module = nn.AvgPool2d(1, stride)
        if inputs != outputs:
            self.shortcut = nn.Sequential(Projection(inputs, outputs, stride), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        return torch.addcmul(self.shortcut(x), y, self.gate(y.mean((2, 3)))[:, :, None, None])


def backbone(config: EncoderConfig) -> tuple[nn.Sequential, nn.ModuleList]:
    """The stem and the four stages, which pSp takes from ArcFace."""
    stem = nn.Sequential(
        nn.Conv2d(3, config.stem, 3, 1, 1, bias=False), nn.BatchNorm2d(config.stem), PRelu(config.stem)
    )
    stages = nn.ModuleList(
        nn.Sequential(ResidualUnit(inputs, outputs, 2), *(ResidualUnit(outputs, outputs, 1) for _ in range(units - 1)))
        for inputs, outputs, units in zip(
            (config.stem, *config.channels[:-1]), config.channels, config.units, strict=True
        )
    )
    return stem, stages


def style_head(channels: int, size: int, width: int) -> nn.Sequential:
    """Halve a map of `size` px down to one pixel, and read one row of W+ from it."""
    layers: list[nn.Module] = []
    for _ in range(size.bit_length() - 1):
        layers += [nn.Conv2d(channels, channels, 3, 2, 1), nn.LeakyReLU(0.01)]
    return nn.Sequential(*layers, nn.Flatten(), EqualLinear(channels, width))


class TileShortcut(nn.Module):
    """A fixed linear map from an image to one row of W+: `width / 16` numbers for each of its 4 x 4 tiles."""

    TILE = 8
    mean: Tensor
    axes: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(3 * self.TILE**2))
        self.register_buffer("axes", torch.zeros(width // 16, 3 * self.TILE**2))

    def tiles(self, images: Tensor) -> Tensor:
        """Each image's 16 tiles, pooled to 8 px: [N, 16, 192]."""
        return F.pixel_unshuffle(F.adaptive_avg_pool2d(images, 4 * self.TILE), self.TILE).flatten(2).mT

    def forward(self, images: Tensor) -> Tensor:
        """Entry 16 * k + t is component k of tile t."""
        with torch.autocast(images.device.type, enabled=False):
            return F.linear(self.tiles(images) - self.mean, self.axes).mT.flatten(1)


class Encoder(nn.Module):
    """Images [N, 3, resolution, resolution] in [-1, 1] to W+ [N, rows, width], about `w_mean`."""

    w_mean: Tensor

    def __init__(self, config: EncoderConfig, resolution: int, rows: int, width: int) -> None:
        super().__init__()
        self.stem, self.stages = backbone(config)
        _, fine, medium, coarse = config.channels
        self.laterals = nn.ModuleList(
            [
                nn.Identity() if coarse == config.head else nn.Conv2d(coarse, config.head, 1),
                nn.Conv2d(medium, config.head, 1),
                nn.Conv2d(fine, config.head, 1),
            ]
        )
        self.levels = [level for level, count in enumerate(row_groups(rows)) for _ in range(count)]
        self.heads = nn.ModuleList(style_head(config.head, resolution >> (4 - level), width) for level in self.levels)
        self.shortcut = TileShortcut(width) if config.shortcut else None
        self.register_buffer("w_mean", torch.zeros(rows, width))

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images.contiguous(memory_format=torch.channels_last))
        taps = []
        for stage in self.stages:
            x = stage(x)
            taps.append(x)
        pyramid: list[Tensor] = []
        for lateral, tap in zip(self.laterals, taps[:0:-1], strict=True):
            x = lateral(tap)
            if pyramid:
                x = x + F.interpolate(pyramid[-1], x.shape[2:], mode="bilinear", align_corners=True)
            pyramid.append(x)
        rows = [head(pyramid[level]) for head, level in zip(self.heads, self.levels, strict=True)]
        if self.shortcut is not None:
            rows[0] = rows[0] + self.shortcut(images)
        return torch.stack([row.float() for row in rows], 1) + self.w_mean
