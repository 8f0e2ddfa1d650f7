"""Guides: compact feature maps whose layout an output takes. They are of seen images, or made from the reference."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.dataset import TrainingImages
from hae.errors import require_between
from hae.methods.analogy.features import GRID, FeatureNetwork, compact, principal_axes, second_moments
from hae.methods.analogy.grids import blur, half_sides, positions, read, similarity, some, uniform
from hae.methods.base import Weights
from hae.seeding import stream

GUIDES_PER_BATCH, BATCHES_FOR_AXES, NEAREST = 32, 8, 48
# At strength 1: radians, cells for the bend, and a share of half the frame for the shift.
TURN, LOG_ZOOM, BEND, SHIFT = 0.2, 0.15, 1.5, 0.2
TWICE_CHANCE = 0.4


@dataclass(frozen=True)
class AnalogyConfig:
    """The `analogy` method's guides.

    Args:
        guides: The most seen images whose layouts the model stores, at 10 kB each.
    """

    guides: int = 1024

    def __post_init__(self) -> None:
        require_between(1, 8192, guides=self.guides)


def fit_guides(network: FeatureNetwork, data: TrainingImages, count: int, seed: int) -> Weights:
    """Of up to `count` seen images."""
    items = torch.randperm(len(data.rows), generator=stream(seed, "guides"))[:count]
    return guides_of(network, map(data.pixels, items.split(GUIDES_PER_BATCH)))


@torch.no_grad()
def guides_of(network: FeatureNetwork, pixels: Iterable[Tensor]) -> Weights:
    """`guides`, the `descriptors` by which they are found, and the guides' `axes`."""
    batches = (network(part, (GRID, GRID)) for part in pixels)
    first = list(islice(batches, BATCHES_FOR_AXES))
    axes = principal_axes(torch.stack([second_moments(maps) for maps, _ in first]).sum(0))
    found = ((compact(maps, axes.to(maps.device)).half().cpu(), each.cpu()) for maps, each in chain(first, batches))
    guides, descriptors = map(torch.cat, zip(*found, strict=True))
    return {"guides": guides, "descriptors": descriptors, "axes": axes}


def seen_guides(guides: Tensor, likeness: Tensor, own: Tensor, n: int, mirror: bool, draw: torch.Generator) -> Tensor:
    """n of the guides with the highest `likeness`, laid unstretched on the grid of the reference's map [C, h, w]."""
    nearest = likeness.topk(min(NEAREST, len(likeness))).indices.cpu()
    order = torch.randperm(len(nearest), generator=draw).repeat(n // len(nearest) + 1)[:n]
    flips = similarity(torch.zeros(n), torch.zeros(n), uniform(draw, n) < (0 if mirror else -1)).to(own.device)
    return read(guides[nearest[order]].float(), positions(own) @ flips[:, None] / (GRID / 2), "reflection")


def _isotropy(own: Tensor) -> float:
    """From the map's structure tensor: near 0 for parallel lines, which should stay straight, and 1 for a disc."""
    gradients = torch.stack(torch.gradient(own, dim=(1, 2))).flatten(1)
    least, most = torch.linalg.eigvalsh((gradients @ gradients.T).cpu())
    return float(least / most.clamp_min(1e-6))


def _subject(own: Tensor) -> Tensor:
    """The position of the cells that stand out most, on the CPU."""
    salience = blur(own.square().sum(0), 1.5).cpu()
    return (salience.flatten() * 4 / salience.amax().clamp_min(1e-6)).softmax(0) @ positions(salience).flatten(0, 1)


def own_guides(
    own: Tensor, other: Tensor, n: int, mirror: bool, strength: float, draw: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The reference's map [C, h, w], bent and moved. Some show two subjects side by side: its own, and `other`'s.

    With the guides come the poses [n, 2, 2, 2] of both subjects.
    """
    subjects, halves = (torch.stack([each(own), each(other)]).cpu() for each in (_subject, half_sides))
    at, half = positions(own).cpu(), halves[0]

    twice = some(draw, n, TWICE_CHANCE * min(strength, 1) ** 2)[:, None]
    mirrored = some(draw, n, mirror * min(strength, 1) / 2)[:, None].expand(n, 2)
    bending = strength * _isotropy(own)
    log_scale = strength * LOG_ZOOM * (uniform(draw, n, 2) - 0.8) * ~twice
    poses = similarity(bending * TURN * uniform(draw, n, 2), log_scale, mirrored)
    across = torch.where(twice, half[0] * torch.tensor([0.5, -0.5]), subjects[:, 0] * (1 - 2 * mirrored))
    centres = torch.stack([across, subjects[:, 1].expand(n, 2)], 2) + strength * SHIFT * uniform(draw, n, 2, 2) * half
    # Where the output's centre lies in the reference. Past the reference's edge is its mirror image, which is
    # plausible beside it, but not above or below.
    middles = subjects - (poses @ centres.clamp(-0.85 * half, 0.85 * half)[..., None])[..., 0]
    room = half[1] * (1 - log_scale.exp()).clamp_min(0.03)
    middles[..., 1].clamp_(-room, room)

    knots = [max(round(side / 5), 2) for side in own.shape[1:]]
    bend = F.interpolate(BEND * bending * uniform(draw, n, 2, *knots), own.shape[1:], mode="bicubic")
    bent = (at + bend.movedim(1, -1) * (1 - (at / half) ** 4))[:, None]
    points = ((middles[:, :, None, None] + bent @ poses.mT[:, :, None]) / halves[:, None, None]).to(own.device)
    first, second = (read(maps.expand(n, -1, -1, -1), points[:, k]) for k, maps in enumerate((own, other)))
    left = twice[..., None, None] & (bent[..., 0] < 0)
    return torch.where(left.to(own.device), second, first), poses.to(own.device)
