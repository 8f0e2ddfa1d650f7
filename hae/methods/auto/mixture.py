"""A mixture of edits, and the ones that a model stores for each `keep`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

# An edit is a name and a strength. These four are crops, and need no network.
CROP, TURN, EXPOSURE, UPSIDE_DOWN = CROPS = ("crop", "turn", "exposure", "upside_down")
Component = tuple[str, float]
# A method that draws new images, and its options.
Drawing = tuple[str, dict[str, Any]]


def shares_at(mixtures: Sequence[Sequence[float]], retentions: Sequence[float], keep: float) -> Tensor:
    """Of each component and, last, of the unedited image. Retention is linear in the shares, so mixtures blend."""
    points = [(torch.tensor([*shares, 0.0]), kept) for shares, kept in zip(mixtures, retentions, strict=True)]
    points.append((torch.eye(len(points[0][0]))[-1], 1.0))
    for (shares, kept), (safer, more) in pairwise(points):
        if keep <= kept:
            return shares
        if keep < more:
            return torch.lerp(shares, safer, (keep - kept) / (more - kept))
    return points[-1][0]


def allot(shares: Tensor, n: int, draw: torch.Generator) -> Tensor:
    """The component of each of n outputs, in a random order. Each gets its share, to within one output."""
    places = (torch.randperm(n, generator=draw) + torch.rand((), generator=draw, dtype=torch.float64)) / n
    ends = shares.double().cumsum(0)
    return torch.searchsorted(ends / ends[-1], places, right=True)
