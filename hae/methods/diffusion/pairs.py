"""Pairs of a reference and a target. Both are bent and recoloured alike, which makes a class that no image shows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.compute import constant
from hae.data.dataset import TrainingImages
from hae.data.images import to_signed
from hae.data.same_class import SameClassSampler
from hae.errors import require
from hae.methods.diffusion.networks import Kinship
from hae.training.loop import Column, Examples

# A uniform number's place among these is a kinship: 20% photo, 35% similar, 35% class and 10% none.
KINSHIP_BOUNDS = (0.2, 0.55, 0.9)
RESAMPLED_SHARE, RECOLOURED_SHARE = 0.6, 0.5
# Standard deviations: of a bend in half sides, and of the logarithms of the others.
BEND, STRETCH, SATURATION, GAMMA = 0.05, 0.07, 0.25, 0.2
BEND_KNOTS = 4
# A bent image is enlarged a little, so that less of its reflected border shows.
BENT_EXTENT = 0.93
# Of a view at an amount of 1: the standard deviation of its turn in radians, and its largest zoom and shift.
TURN, ZOOM, SHIFT = 0.35, 0.3, 0.15
# The amounts of the views of a resampled pair, and the least amount between two views of one photo.
REFERENCE_VIEW, TARGET_VIEW, LEAST_PHOTO_VIEW = 0.5, 0.6, 0.25
# The cross product with the grey axis, times the root of 3.
ABOUT_GREY = (0.0, -1.0, 1.0, 1.0, 0.0, -1.0, -1.0, 1.0, 0.0)


class Pairs(NamedTuple):
    """Images [N, 3, H, W] in [-1, 1], and for each pair its `Kinship` and whether its target was resampled."""

    references: Tensor
    targets: Tensor
    kinship: Tensor
    resampled: Tensor


def examples(data: TrainingImages, neighbours: Tensor) -> Examples:
    """A pass reads its references, then a neighbour of each, then any other image of each one's class."""
    same_class = SameClassSampler(data.labels)
    require(same_class.sizes.max() > 1, "the diffusion method learns from pairs, and no seen class has two images")

    def with_partners(items: Tensor, generator: torch.Generator) -> Tensor:
        choice = torch.randint(neighbours.shape[1], items.shape, generator=generator)
        return torch.cat([items, neighbours[items, choice], same_class.of(items, generator)])

    return Examples(len(data.rows), {"pixels": Column(data.pixels)}, with_partners=with_partners)


def _chance(share: float, like: Tensor) -> Tensor:
    """[N]: 1 with that probability, and else 0."""
    return (torch.rand(len(like), device=like.device) < share).float()


def _bent_grid(images: Tensor, amount: Tensor) -> Tensor:
    """[N, H, W, 2]: where each pixel is read from. At an amount of 0 that is its own centre."""
    count, _, side, _ = images.shape
    device = images.device
    centres = (torch.arange(side, device=device) + 0.5) * (2 / side) - 1
    grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), 2)
    knots = BEND * torch.randn(count, 2, BEND_KNOTS, BEND_KNOTS, device=device)
    bend = F.interpolate(knots, side, mode="bicubic", align_corners=True).permute(0, 2, 3, 1)
    stretch = BENT_EXTENT * torch.exp(STRETCH * torch.randn(count, 1, 1, 2, device=device))
    return grid + amount[:, None, None, None] * (grid * (stretch - 1) + bend)


def _view(images: Tensor, grid: Tensor, amount: Tensor, mirrored: Tensor) -> Tensor:
    """Each image under the grid, with a turn, zoom and shift of its own."""
    count = len(images)
    device = images.device
    amount = amount[:, None, None]
    turn = TURN * amount * torch.randn(count, 1, 1, device=device)
    extent = 1 - ZOOM * amount * torch.rand(count, 1, 1, device=device)
    shift = SHIFT * amount[..., None] * (2 * torch.rand(count, 1, 1, 2, device=device) - 1)
    x, y = grid.unbind(3)
    across = extent * (turn.cos() * x - turn.sin() * y) * (1 - 2 * mirrored[:, None, None])
    down = extent * (turn.sin() * x + turn.cos() * y)
    return F.grid_sample(images, torch.stack([across, down], 3) + shift, "bicubic", "reflection", align_corners=False)


def _recoloured(pairs: Tensor, amount: Tensor) -> Tensor:
    """Images [2, N, 3, H, W], with one change of hue, saturation and gamma for each pair. Grey stays grey."""
    count = len(amount)
    device = pairs.device
    amount = amount[:, None, None]
    hue = math.pi * amount * (2 * torch.rand(count, 1, 1, device=device) - 1)
    saturation = torch.exp(SATURATION * amount * torch.randn(count, 1, 1, device=device))
    gamma = torch.exp(GAMMA * amount * torch.randn(count, 1, 1, device=device))
    about_grey = constant(ABOUT_GREY, pairs.dtype, device).view(3, 3) / math.sqrt(3)
    chroma = hue.cos() * (torch.eye(3, device=device) - 1 / 3) + hue.sin() * about_grey
    colours = ((1 / 3 + saturation * chroma) @ pairs.flatten(3)).clamp(-1, 1)
    return (((colours + 1) / 2).pow(gamma) * 2 - 1).reshape(pairs.shape)


@dataclass(frozen=True)
class PairMaker:
    """Turns what `examples` reads into pairs, on its device.

    Attributes:
        freedom: From 0, where all subjects lie in one place, to 1. So far a pair's images are also moved apart.
        mirror: Whether a mirrored image keeps its class.
        disguise: A factor on the shares of pairs that are bent and recoloured.
    """

    freedom: float
    mirror: bool
    disguise: float

    def __call__(self, pixels: Tensor) -> Pairs:
        sources, neighbours, classmates = to_signed(pixels).chunk(3)
        bounds = constant(KINSHIP_BOUNDS, sources.dtype, sources.device)
        kinship = torch.bucketize(torch.rand(len(sources), device=sources.device), bounds)
        same_photo = kinship == Kinship.PHOTO.value
        similar = kinship == Kinship.SIMILAR.value
        partners = torch.where(similar[:, None, None, None], neighbours, classmates)
        partners = torch.where(same_photo[:, None, None, None], sources, partners)

        resampled = _chance(self.disguise * RESAMPLED_SHARE, sources)
        grid = _bent_grid(sources, resampled)
        mirrored_share = 0.5 if self.mirror else 0.0
        both_mirrored = _chance(mirrored_share, sources)
        reference_mirrored = (both_mirrored + _chance(self.freedom * mirrored_share, sources)) % 2
        photo_view = LEAST_PHOTO_VIEW + (1 - LEAST_PHOTO_VIEW) * self.freedom
        reference_view = torch.where(same_photo, photo_view, REFERENCE_VIEW * self.freedom * resampled)
        references = _view(sources, grid, reference_view, reference_mirrored)
        targets = _view(partners, grid, TARGET_VIEW * self.freedom * resampled, both_mirrored)

        recoloured = _chance(self.disguise * RECOLOURED_SHARE, sources)
        references, targets = _recoloured(torch.stack([references, targets]), recoloured)
        return Pairs(references, targets, kinship, resampled.long())
