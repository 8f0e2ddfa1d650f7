"""k-medoids, which needs only distances and so serves every space alike."""

import torch
from torch import Tensor

RESTARTS = 5


def _swap_until_best(distances: Tensor, medoids: Tensor) -> Tensor:
    """PAM: make the best exchange of a medoid for another point, while one lowers the sum of distances."""
    while True:
        closest = distances[:, medoids].topk(2, largest=False)
        nearest, second = closest.values.T
        owner = closest.indices[:, 0]
        kept = torch.minimum(distances, nearest[:, None])
        orphaned = torch.minimum(distances, second[:, None]) - kept
        costs = kept.sum(0) + distances.new_zeros(len(medoids), len(distances)).index_add_(0, owner, orphaned)
        if costs.min() >= nearest.sum() * (1 - 1e-9):
            return medoids
        leaving, entering = divmod(int(costs.argmin()), len(distances))
        medoids[leaving] = entering


def cluster(distances: Tensor, count: int, draw: torch.Generator) -> Tensor:
    """Each point's cluster [N], from distances [N, N]: the best of several random starts."""
    starts = [torch.randperm(len(distances), generator=draw)[:count] for _ in range(RESTARTS)]
    solutions = [_swap_until_best(distances, start) for start in starts]
    best = min(solutions, key=lambda medoids: float(distances[:, medoids].amin(1).sum()))
    return distances[:, best].argmin(1)
