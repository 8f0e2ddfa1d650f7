"""Score mixtures from features that were computed once for each component, and find the best."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations, product

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.same_class import labels_of
from hae.metrics.calibration import likeness
from hae.metrics.probe import LinearProbe
from hae.seeding import stream

# A mixture is so many outputs of each reference, of which one component gives at most `EACH`.
OUTPUTS, EACH = 8, 4
EPISODES, RIDGE = 12, 0.5
# A point of one-shot accuracy counts as much as 5% of the Fréchet distance.
ACCURACY_WEIGHT = 5.0
# A mixture is sought for each of these retentions.
FLOORS = (0.0, 0.9, 0.95, 0.98, 1.0)
RETENTION_WEIGHT = 10.0
# Of all kinds of drawing together. A mixture keeps some edits, which are sharp at any size.
MOST_DRAWN = 6
# The outputs that one kind may give.
DRAWN_COUNTS = (0, 2, 4, MOST_DRAWN)
# Drawings are slow, so they must add so much one-shot accuracy.
LEAST_GAIN = 0.01

Counts = tuple[int, ...]


@dataclass(frozen=True)
class Pool:
    """One network's features.

    Attributes:
        references: [classes, references, D].
        outputs: [classes, references, components, EACH, D].
        real: Other images [N, D] of each of those classes, and then of any further classes.
    """

    references: Tensor
    outputs: Tensor
    real: Sequence[Tensor]


@dataclass(frozen=True)
class Scores:
    """`retention` is a share of the references' own."""

    retention: float
    one_shot: float
    frechet: float

    @property
    def merit(self) -> float:
        return ACCURACY_WEIGHT * self.one_shot - math.log(self.frechet + 1e-6)


class _OneShot:
    """Ridge classifiers, from one reference of each class and its outputs. All products are computed once."""

    def __init__(self, pool: Pool, *drawings: Tensor) -> None:
        """Any `drawings` are numbered after the pool's own outputs."""
        classes, references = pool.references.shape[:2]
        outputs = [features.flatten(2, 3) for features in (pool.outputs, *drawings)]
        rows = F.normalize(torch.cat([*outputs, pool.references[:, :, None]], 2), dim=3)
        self.numbers = torch.arange(rows[..., 0].numel()).view(rows.shape[:3])
        rows = rows.flatten(0, 2)
        self.labels = labels_of(pool.real[:classes])
        tests = F.normalize(torch.cat([*pool.real[:classes]]))
        centre = tests.mean(0)
        self.products = (rows - centre) @ (rows - centre).T
        self.tests = (rows - centre) @ (tests - centre).T
        self.shots = torch.stack(
            [torch.randperm(references * EPISODES, generator=stream("shots", k)) for k in range(classes)]
        )

    def __call__(self, chosen: Tensor) -> float:
        classes, references = self.numbers.shape[:2]
        shots = self.shots[:, :EPISODES].T % references
        rows = self.numbers[torch.arange(classes), shots][..., F.pad(chosen, (0, 1), value=-1)].flatten(1)
        targets = torch.eye(classes).repeat_interleave(len(chosen) + 1, 0) - 1 / classes
        products = self.products[rows[:, :, None], rows[:, None]] + RIDGE * torch.eye(rows.shape[1])
        scores = torch.linalg.solve(products, targets.expand(EPISODES, -1, -1)).mT @ self.tests[rows]
        return float((scores.argmax(1) == self.labels).float().mean())


def _chosen(counts: Counts, each: int = EACH) -> Tensor:
    """The places of a mixture's outputs, where every component has made `each`."""
    return (torch.arange(each) < torch.tensor(counts)[:, None]).flatten().nonzero()[:, 0]


def accuracies_with_drawings(pools: Sequence[Pool], drawings: Sequence[Tensor], edits: Counts) -> dict[Counts, float]:
    """One-shot accuracy, for each count of each kind of drawing that may take the place of some of the `edits`.

    `drawings` has features for each pool, [classes, references, kinds, MOST_DRAWN, D].
    """
    one_shots = [_OneShot(pool, features) for pool, features in zip(pools, drawings, strict=True)]
    edited = _chosen(edits)
    accuracies = {}
    for counts in product(DRAWN_COUNTS, repeat=drawings[0].shape[2]):
        if sum(counts) <= MOST_DRAWN:
            kept = torch.linspace(0, len(edited) - 1, min(OUTPUTS - sum(counts), len(edited))).round().long()
            chosen = torch.cat([edited[kept], len(edits) * EACH + _chosen(counts, MOST_DRAWN)])
            accuracies[counts] = sum(one_shot(chosen) for one_shot in one_shots) / len(one_shots)
    return accuracies


def best_drawings(accuracies: Mapping[Counts, float]) -> tuple[Counts, float]:
    """The most accurate counts that have any drawing, and their share of the outputs: 0 unless they beat the edits."""
    with_drawings = {counts: accuracy for counts, accuracy in accuracies.items() if any(counts)}
    best = max(with_drawings, key=with_drawings.__getitem__)
    gain = accuracies[best] - accuracies[(0,) * len(best)]
    return best, sum(best) / OUTPUTS if gain >= LEAST_GAIN else 0.0


def _centred(features: Tensor) -> tuple[Tensor, Tensor]:
    return features.mean(0), (features - features.mean(0)) / max(len(features) - 1, 1) ** 0.5


class Search:
    """The first pool's network judges retention and the Fréchet distance. All of them judge one-shot accuracy."""

    def __init__(self, pools: Sequence[Pool]) -> None:
        pool = pools[0]
        self.pool = pool
        self.one_shots = list(map(_OneShot, pools))
        classes = len(pool.references)
        probe = LinearProbe(torch.cat([*pool.real]), labels_of(pool.real))
        self.real = _centred(torch.cat([*pool.real[:classes]]))

        def kept(features: Tensor) -> Tensor:
            found = [
                probe.kept(each.flatten(0, -2), label).view(each.shape[:-1]) for label, each in enumerate(features)
            ]
            return torch.stack(found).float().mean((0, 1))

        by_class = kept(pool.outputs).mean(1) / kept(pool.references).clamp_min(1e-6)
        by_reference = [
            likeness(pool.references, outputs.flatten(2, -2), pool.real) for outputs in pool.outputs.unbind(2)
        ]
        self.retentions = torch.minimum(by_class, torch.tensor(by_reference))
        self.scores = cache(self._scores)

    def _scores(self, counts: Counts) -> Scores:
        chosen = _chosen(counts)
        outputs = self.pool.outputs.flatten(2, 3)[:, :, chosen]
        mean, root = _centred(outputs.flatten(0, 2))
        real_mean, real_root = self.real
        cross = real_root @ root.T
        shared = torch.linalg.eigvalsh(cross @ cross.T).clamp_min(0).sqrt().sum()
        frechet = (mean - real_mean).square().sum() + root.square().sum() + real_root.square().sum() - 2 * shared
        return Scores(
            min(float(self.retentions[chosen // EACH].mean()), 1.0),
            sum(each(chosen) for each in self.one_shots) / len(self.one_shots),
            max(float(frechet), 0.0),
        )

    def climb(self, counts: Counts, floor: float = 0.0) -> Counts:
        """Move one output at a time to another component, while that helps."""

        def value(each: Counts) -> float:
            return self.scores(each).merit - RETENTION_WEIGHT * max(floor - self.scores(each).retention, 0)

        while True:
            moves = [(a, b) for a, b in permutations(range(len(counts)), 2) if counts[a] and counts[b] < EACH]
            near = (tuple(n - (k == a) + (k == b) for k, n in enumerate(counts)) for a, b in moves)
            best = max([counts, *near], key=value)
            if best == counts:
                return counts
            counts = best

    def front(self) -> list[Counts]:
        """The best mixture, and then those that keep the class more often, in that order."""
        components = self.pool.outputs.shape[2]
        counts = tuple(len(range(k, min(OUTPUTS, EACH * components), components)) for k in range(components))
        found = []
        for floor in FLOORS:
            counts = self.climb(counts, floor)
            found.append(counts)
        front: list[Counts] = []
        for each in sorted(found, key=lambda each: -self.scores(each).merit):
            if not front or self.scores(each).retention > self.scores(front[-1]).retention:
                front.append(each)
        return front
