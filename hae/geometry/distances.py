"""Riemannian distance between all pairs: shortest paths on a graph of the points, whose edges are decoded lines."""

from dataclasses import dataclass

import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, shortest_path
from torch import Tensor

from hae.errors import require, require_at_least
from hae.geometry.decoding import Decode, as_points, path_length, points_per_call
from hae.geometry.jacobians import jacobians

MOST_POINTS = 8192
MOST_EDGES = 1_000_000
EDGES_PER_GROUP = 4096
METRICS_AVERAGED = 16


@dataclass(frozen=True)
class Distances:
    """Three matrices of distances, each [N, N], in float64 on the CPU.

    Attributes:
        euclidean: Between the codes.
        riemannian: Along the graph. It is never below the true distance, but for the chords' shortfall.
        flat: The null for `riemannian`: on the same graph, for a linear decoder with this one's mean metric. It has
            the same stretch and the same detours, and no curvature.
    """

    euclidean: Tensor
    riemannian: Tensor
    flat: Tensor


def euclidean_distances(points: Tensor) -> Tensor:
    """The distances [N, N] between points [N, ...], in float64 on the CPU."""
    require(len(points) <= MOST_POINTS, f"too many pairs for memory: {len(points)} points, of at most {MOST_POINTS}")
    flat = points.detach().flatten(1).cpu().double()
    return torch.cdist(flat, flat, compute_mode="donot_use_mm_for_euclid_dist")


def _edges(matrix: Tensor, neighbours: int | None) -> Tensor:
    """The graph's edges [E, 2], each pair once."""
    joined = torch.full_like(matrix, neighbours is None, dtype=torch.bool)
    if neighbours is not None:
        require_at_least(1, neighbours=neighbours)
        others = matrix.clone().fill_diagonal_(torch.inf)
        joined.scatter_(1, others.topk(min(neighbours, len(matrix) - 1), largest=False).indices, True)
    joined = (joined | joined.T).triu(1)
    count = int(joined.sum())
    require(
        count <= MOST_EDGES,
        f"too many pairs for memory: {count} edges, of at most {MOST_EDGES}; use fewer points, or few neighbours",
    )
    return joined.nonzero()


def _graph(edges: Tensor, weights: Tensor, size: int) -> csr_array:
    """A stored zero is an edge, so equal points stay joined."""
    return csr_array((weights.cpu().double().numpy(), tuple(edges.T.int().numpy())), (size, size))


def _stretched(decode: Decode, points: Tensor, batch: int) -> Tensor:
    """Coordinates in which the mean metric is the identity."""
    sample = points[torch.linspace(0, len(points) - 1, min(METRICS_AVERAGED, len(points))).long()]
    metric = sum((jacobian @ jacobian.T).cpu().double() for jacobian in jacobians(decode, sample, batch)) / len(sample)
    values, vectors = torch.linalg.eigh(metric)
    return points.cpu().double() @ (vectors * values.clamp_min(0).sqrt())


def pairwise_distances(
    decode: Decode, points: Tensor, *, neighbours: int | None = None, segments: int = 8, batch: int | None = None
) -> Distances:
    """Distances between points [N, d].

    Args:
        neighbours: Join each point to so many of its nearest, and not to all. It is quicker, and adds detours.
        segments: Chords that measure an edge.
    """
    points = as_points(points, "points")
    require(len(points) >= 2, "distances need at least 2 points")
    euclidean = euclidean_distances(points)
    size = len(points)
    edges = _edges(euclidean, neighbours)
    parts, _ = connected_components(_graph(edges, torch.ones(len(edges)), size), directed=False)
    require(
        parts == 1,
        f"the neighbour graph is disconnected: with {neighbours} neighbours it falls into {parts} parts. "
        "Raise neighbours, or leave it unset to join every pair",
    )
    batch = points_per_call(decode, points[0], batch)
    lengths = [path_length(decode, points[group], segments, batch=batch) for group in edges.split(EDGES_PER_GROUP)]
    flat = euclidean_distances(_stretched(decode, points, batch))[edges[:, 0], edges[:, 1]]
    along = (shortest_path(_graph(edges, weights, size), directed=False) for weights in (torch.cat(lengths), flat))
    return Distances(euclidean, *map(torch.from_numpy, along))
