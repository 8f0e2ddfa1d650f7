"""Guides: compact feature maps whose layout an output takes. They are of seen images."""

from dataclasses import dataclass
from itertools import chain, islice

import torch
from torch import Tensor

from hae.data.dataset import TrainingImages
from hae.edits.method import Weights
from hae.errors import require_between
from hae.methods.analogy.features import GRID, FeatureNetwork, compact, principal_axes, second_moments
from hae.methods.analogy.grids import positions, read, similarity, uniform
from hae.seeding import stream

GUIDES_PER_BATCH = 32
BATCHES_FOR_AXES = 8
NEAREST = 48


@dataclass(frozen=True)
class AnalogyConfig:
    """The `analogy` method's guides.

    Args:
        guides: The most seen images whose layouts the model stores, at 10 kB each.
    """

    guides: int = 1024

    def __post_init__(self) -> None:
        require_between(1, 8192, guides=self.guides)


@torch.no_grad()
def fit_guides(network: FeatureNetwork, data: TrainingImages, count: int, seed: int) -> Weights:
    """The weights: `guides` of up to `count` seen images, the `descriptors` that find them, and their `axes`."""
    items = torch.randperm(len(data.rows), generator=stream(seed, "guides"))[:count]
    pixels = map(data.pixels, items.split(GUIDES_PER_BATCH))
    batches = (network(part, (GRID, GRID)) for part in pixels)
    first = list(islice(batches, BATCHES_FOR_AXES))
    axes = principal_axes(torch.stack([second_moments(maps) for maps, _ in first]).sum(0))
    guides = []
    descriptors = []
    for maps, batch_descriptors in chain(first, batches):
        guides.append(compact(maps, axes.to(maps.device)).half().cpu())
        descriptors.append(batch_descriptors.cpu())
    return {"guides": torch.cat(guides), "descriptors": torch.cat(descriptors), "axes": axes}


def seen_guides(
    guides: Tensor, likeness: Tensor, reference: Tensor, n: int, mirror: bool, draw: torch.Generator
) -> Tensor:
    """n of the guides with the highest `likeness`, laid unstretched on the grid of the reference's map [C, h, w]."""
    nearest = likeness.topk(min(NEAREST, len(likeness))).indices.cpu()
    order = torch.randperm(len(nearest), generator=draw).repeat(n // len(nearest) + 1)[:n]
    flips = similarity(torch.zeros(n), torch.zeros(n), uniform(draw, n) < (0 if mirror else -1)).to(reference.device)
    return read(guides[nearest[order]].float(), positions(reference) @ flips[:, None] / (GRID / 2), "reflection")
