"""How much is measured, and on which images."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hae.data.holdout import Labelled
from hae.errors import require, require_at_least, require_between
from hae.geometry.decoding import Decode
from hae.geometry.distances import MOST_EDGES
from hae.geometry.geodesics import Geodesics, geodesic

LEAST_PER_CLASS = 10


@dataclass(frozen=True)
class SurveyConfig:
    """What the `geometry` stage and the `geometry` study measure.

    Args:
        images: About how many are compared with each other. Classes are left out to keep ten images in each.
        pairs: Geodesics to solve, half within a class and half between two.
        segments: Of each geodesic. Lengths are measured again on four times as many.
        tolerance: The solver's.
        iterations: The most that the solver takes, at each level of coarseness.
        perceptual: The stage measures images by their ResNet-18 features, and not by their pixels.
        neighbours: The study joins each code to so many others, and not to all, to find Riemannian distances.
        probe_steps: Training steps of the study's probes.
    """

    images: int = 200
    pairs: int = 16
    segments: int = 16
    tolerance: float = 3e-3
    iterations: int = 100
    perceptual: bool = False
    neighbours: int | None = None
    probe_steps: int = 1000

    def __post_init__(self) -> None:
        require_between(2 * LEAST_PER_CLASS, 4096, images=self.images)
        require_between(2, 4096, pairs=self.pairs, segments=self.segments)
        require_at_least(0, tolerance=self.tolerance)
        require_at_least(1, iterations=self.iterations, probe_steps=self.probe_steps)
        edges = self.images * ((self.images - 1) / 2 if self.neighbours is None else self.neighbours)
        require(self.neighbours is None or self.neighbours >= 1, "neighbours must be at least 1")
        require(edges <= MOST_EDGES, "images gives too many pairs for memory: lower it, or set few neighbours")

    def solve(self, decode: Decode, ends: Tensor, batch: int | None = None) -> Geodesics:
        """The geodesics between ends [B, 2, d]."""
        limits = {"tolerance": self.tolerance, "iterations": self.iterations, "batch": batch}
        return geodesic(decode, ends[:, 0], ends[:, 1], self.segments, **limits)  # type: ignore[arg-type]


def some_of(groups: Sequence[Tensor], images: int) -> Labelled:
    """The first rows of the first classes: at least two classes, and no more than `images` rows."""
    per_class = max(images // len(groups), LEAST_PER_CLASS)
    taken: list[Tensor] = []
    for rows in groups:
        if sum(map(len, taken)) + len(rows[:per_class]) <= images:
            taken.append(rows[:per_class])
    return Labelled(taken)


def pairs_of(sample: Labelled, count: int) -> Tensor:
    """Pairs [count, 2] of places in the sample: first those within a class, then as many between adjacent classes."""
    classes = len(sample.groups)
    firsts = sample.counts.cumsum(0) - sample.counts
    turn = torch.cat([torch.arange(count // 2), torch.arange(count - count // 2)])
    first_class = turn % classes
    between = torch.arange(count) >= count // 2
    second_class = (first_class + between) % classes
    ends = ((first_class, 2 * (turn // classes)), (second_class, 2 * (turn // classes) + 1))
    return torch.stack([firsts[label] + place % sample.counts[label] for label, place in ends], 1)
