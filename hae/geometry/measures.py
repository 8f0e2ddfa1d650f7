"""The paper's measures. A flat space scores on several of them, so each comes with what it gives by default."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hae.errors import HaeError, require, require_between
from hae.geometry.decoding import Decode, as_points
from hae.geometry.distances import Distances, euclidean_distances
from hae.geometry.jacobians import jacobian_spectrum, jacobians
from hae.geometry.medoids import cluster
from hae.seeding import shuffled, stream

Labels = Tensor | Sequence[Hashable]

SHUFFLES = 20
MOST_TANGENTS = 128


@dataclass(frozen=True)
class Measure:
    """A measure's `value`, and the `null` that it gives where there is nothing to find. Compare those, never with 0."""

    value: float
    null: float


def uncorrelated(a: Tensor, b: Tensor) -> float:
    """1 - Pearson's r of two distance matrices, over unordered pairs."""
    upper = torch.ones_like(a, dtype=torch.bool).triu(1)
    both = torch.stack([a[upper], b[upper]])
    require(len(a) >= 3 and (both.std(1) > 0).all(), "a correlation needs 3 points, and distances that differ")
    return 1 - float(both.corrcoef()[0, 1])


def residual_correlation(distances: Distances) -> Measure:
    """The paper's c: 1 - Pearson's r between Euclidean and Riemannian distance. The null is a linear decoder's."""
    return Measure(
        uncorrelated(distances.euclidean, distances.riemannian), uncorrelated(distances.euclidean, distances.flat)
    )


def _labelled(distances: Tensor, labels: Labels, least: int) -> tuple[Tensor, Tensor]:
    """The distances in float64, and the classes numbered from 0. Each class must have `least` members."""
    matrix = as_points(distances, "distances", "N, N").cpu().double()
    names = labels.tolist() if isinstance(labels, Tensor) else list(labels)
    require(
        matrix.shape == (len(names), len(names)),
        f"{len(names)} labels need distances of shape [{len(names)}, {len(names)}], not {list(matrix.shape)}",
    )
    counts = Counter(names)
    require(len(counts) >= 2, "the labels must name at least 2 classes")
    for name, count in counts.items():
        if count < least:
            raise HaeError(f"the class {name} has one image, which has no neighbour of its own class: leave it out")
    numbers = {name: number for number, name in enumerate(counts)}
    return matrix, torch.tensor([numbers[name] for name in names])


def _shuffled(labels: Tensor) -> list[Tensor]:
    return [shuffled(labels, "shuffle", number) for number in range(SHUFFLES)]


def hits_and_misses(matrix: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's distance to the nearest other of its own class, and to the nearest of another."""
    same = labels[:, None] == labels
    return matrix.where(same, torch.inf).fill_diagonal_(torch.inf).amin(1), matrix.where(~same, torch.inf).amin(1)


def normalised_margin(distances: Tensor, labels: Labels) -> Measure:
    """The mean of (miss - hit) / miss, from distances [N, N]. The null shuffles the labels.

    A point that coincides with one of another class has no margin, and is left out.
    """
    matrix, classes = _labelled(distances, labels, 2)
    require(hits_and_misses(matrix, classes)[1].any(), "the classes' points coincide, so they have no margin")

    def margin(labels: Tensor) -> float:
        hit, miss = hits_and_misses(matrix, labels)
        return float((1 - hit / miss)[miss > 0].mean().nan_to_num(0))

    return Measure(margin(classes), sum(map(margin, _shuffled(classes))) / SHUFFLES)


def pair_f_score(clusters: Tensor, labels: Tensor) -> float:
    """2PR / (P + R) over pairs: P is the share of those in one cluster that have one label, and R the reverse."""
    together = (clusters[:, None] == clusters).triu(1)
    alike = (labels[:, None] == labels).triu(1)
    return float(2 * (together & alike).sum() / (together.sum() + alike.sum()).clamp_min(1))


def clustering_f_score(distances: Tensor, labels: Labels) -> Measure:
    """The pair F-score of k-medoids on distances [N, N], a cluster for each class. The null shuffles the labels."""
    matrix, classes = _labelled(distances, labels, 1)
    clusters = cluster(matrix, int(classes.max()) + 1, stream("medoids"))
    nulls = [pair_f_score(clusters, permuted) for permuted in _shuffled(classes)]
    return Measure(pair_f_score(clusters, classes), sum(nulls) / SHUFFLES)


def _mean_angle(spans: Sequence[Tensor], dimensions: int) -> float:
    """The mean angle between the leading directions of each two sets of vectors [n, D]."""
    bases = torch.stack([torch.linalg.svd(span, full_matrices=False).Vh[:dimensions] for span in spans])
    first, second = torch.triu_indices(len(bases), len(bases), 1)
    overlaps = torch.einsum("aid,bjd->abij", bases, bases)[first, second]
    return float(torch.linalg.svdvals(overlaps).clamp(max=1).acos().rad2deg().mean())


def tangent_angles(
    points: Tensor, decode: Decode | None = None, *, neighbours: int = 20, dimensions: int = 5
) -> Measure:
    """The mean principal angle, in degrees, between the tangent spaces at pairs of points [N, d], of up to 128.

    As in the paper, a tangent space holds the leading directions of a point's neighbours. The null is a Gaussian cloud
    of the same size and covariance. Given a decoder, it holds those of the Jacobian instead, and the null is the 0 of
    any linear decoder.
    """
    points = as_points(points, "points")
    require(len(points) >= 2, "angles need at least 2 points")
    require_between(1, points.shape[1], dimensions=dimensions)
    anchors = torch.linspace(0, len(points) - 1, min(MOST_TANGENTS, len(points))).long()
    if decode is not None:
        spans = (torch.linalg.svd(j.cpu().double(), full_matrices=False) for j in jacobians(decode, points[anchors]))
        return Measure(_mean_angle([(s[:, None] * vh)[:dimensions] for _, s, vh in spans], dimensions), 0.0)
    require_between(dimensions + 1, len(points), neighbours=neighbours)

    def of(cloud: Tensor) -> float:
        near = cloud[euclidean_distances(cloud)[anchors].topk(neighbours, largest=False).indices]
        return _mean_angle(list(near - near.mean(1, keepdim=True)), dimensions)

    cloud = points.cpu().double()
    _, spread, axes = torch.linalg.svd(cloud - cloud.mean(0), full_matrices=False)
    noise = torch.randn(len(cloud), len(spread), generator=stream("cloud"), dtype=torch.float64)
    return Measure(of(cloud), of(noise * spread @ axes))


def rank_of(spectrum: Tensor, tolerance: float) -> Measure:
    return Measure(float((spectrum > tolerance * spectrum[:, :1]).sum(1).double().mean()), spectrum.shape[1])


def jacobian_rank(decode: Decode, points: Tensor, *, tolerance: float = 1e-4, batch: int | None = None) -> Measure:
    """The mean count of singular values above `tolerance` times the largest. The null is full rank, as by chance."""
    require_between(0, 1, tolerance=tolerance)
    return rank_of(jacobian_spectrum(decode, points, batch=batch), tolerance)
