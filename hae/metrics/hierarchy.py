"""Scores against parent classes that training never saw.

`labels` gives each image's class, and `parents` each class's parent. Every parent has two classes or more.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import torch
from torch import Tensor

from hae.data.same_class import labels_of
from hae.metrics.probe import LinearProbe


def nearest_shares_parent(distances: Tensor, labels: Tensor, parents: Tensor) -> float:
    """How often the nearest image of another class has the same parent. `distances` is [images, images]."""
    nearest = distances.masked_fill(labels[:, None] == labels, torch.inf).argmin(1)
    return float((parents[labels[nearest]] == parents[labels]).float().mean())


def clustering_agreement(distances: Tensor, labels: Tensor, parents: Tensor) -> float:
    """The adjusted Rand index between the parents and as many clusters of classes, by average linkage."""
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.metrics import adjusted_rand_score

    members = torch.nn.functional.one_hot(labels).to(distances.dtype)
    members /= members.sum(0)
    clustering = AgglomerativeClustering(len(parents.unique()), metric="precomputed", linkage="average")
    return float(adjusted_rand_score(parents, clustering.fit_predict((members.T @ distances @ members).numpy())))


def _above_chance(hits: Tensor, choices: int) -> float:
    return (choices * float(hits.float().mean()) - 1) / (choices - 1)


class HierarchyProbe:
    """Tells the parents apart, and the classes within each. `real` has each class's features.

    A class is chosen only among its true parent's, so a score cannot fall just because the parent's does.
    """

    def __init__(self, real: Sequence[Tensor], parents: Tensor) -> None:
        features = torch.cat(list(real))
        labels = labels_of(real)
        self.parents = parents
        self.of_parent = LinearProbe(features, parents[labels])
        self.within = {
            parent: LinearProbe(features[parents[labels] == parent], labels[parents[labels] == parent])
            for parent in parents.unique().tolist()
        }

    def above_chance(self, features: Tensor, labels: Tensor) -> dict[str, float]:
        """Accuracies, averaged over the parents, on a scale from 0 for chance to 1. Classes need equal counts."""
        classes = []
        parents = []
        for parent, probe in self.within.items():
            in_family = self.parents[labels] == parent
            siblings = int((self.parents == parent).sum())
            classes.append(_above_chance(probe.guesses(features[in_family]) == labels[in_family], siblings))
            parents.append(_above_chance(self.of_parent.kept(features[in_family], parent), len(self.within)))
        return {"class": fmean(classes), "parent": fmean(parents)}


def half_radius(radii: Sequence[float], scores: Sequence[float]) -> float | None:
    """Where a score first falls to half of its value at the first radius. The radii fall, and the last score is 0."""
    half = scores[0] / 2
    for (outer, higher), (inner, lower) in pairwise(zip(radii, scores, strict=True)):
        if higher > half >= lower and half > 0:
            return inner + (outer - inner) * (half - lower) / (higher - lower)
    return None
