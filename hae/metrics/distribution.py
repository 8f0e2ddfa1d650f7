"""How near generated features [N, D] lie to real ones [M, D]: Fréchet and kernel distance, precision and recall."""

from collections.abc import Callable

import torch
from torch import Tensor

from hae.metrics.frechet import frechet_distance
from hae.metrics.intervals import Estimate, jackknife
from hae.seeding import stream

PARTS = 10
NEIGHBOURS = 3
# KID, precision and recall hold every pair in memory.
MOST_PAIRED = 5000


def _part(matrix: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return matrix[rows][:, columns]


def kernel_distance(among_made: Tensor, among_real: Tensor, across: Tensor) -> float:
    """KID, the unbiased squared MMD, from the three kernel matrices."""
    within = ((k.sum() - k.trace()) / (len(k) * (len(k) - 1)) for k in (among_made, among_real))
    return float(sum(within) - 2 * across.mean())


def covered(across: Tensor, among_columns: Tensor) -> float:
    """The share of rows that are as near to some column as that column's third neighbour is."""
    reach = among_columns.kthvalue(min(NEIGHBOURS + 1, len(among_columns)), 1).values
    return float((across <= reach).any(1).double().mean())


def _with_interval(score: Callable[[Tensor, Tensor], float], made: Tensor, real: Tensor, parts: int) -> Estimate:
    """`made` and `real` number each image's part. `score` takes masks of the images to use."""

    def without(numbers: Tensor, part: int) -> Tensor:
        return numbers != (part if (numbers != part).sum() > 1 else -1)

    return jackknife(score(made >= 0, real >= 0), [score(without(made, p), without(real, p)) for p in range(parts)])


def compare(made: Tensor, sources: Tensor, real: Tensor) -> dict[str, tuple[Estimate, int, int]]:
    """Each score, with the numbers of generated and of real images behind it. `sources` numbers the references."""
    parts = min(PARTS, int(sources.max()) + 1)
    made_parts, real_parts = sources % parts, torch.arange(len(real)) % parts
    frechet = _with_interval(lambda m, r: frechet_distance(made[m], real[r]), made_parts, real_parts, parts)

    some_made, some_real = (torch.randperm(len(x), generator=stream("paired"))[:MOST_PAIRED] for x in (made, real))
    x, y = made[some_made].double(), real[some_real].double()

    def paired(score: Callable[[Tensor, Tensor], float]) -> Estimate:
        return _with_interval(score, made_parts[some_made], real_parts[some_real], parts)

    xx, yy, xy = ((a @ b.T / x.shape[1] + 1) ** 3 for a, b in ((x, x), (y, y), (x, y)))
    kernel = paired(lambda m, r: kernel_distance(_part(xx, m, m), _part(yy, r, r), _part(xy, m, r)))
    xx, yy, xy = (torch.cdist(a, b) for a, b in ((x, x), (y, y), (x, y)))
    precision = paired(lambda m, r: covered(_part(xy, m, r), _part(yy, r, r)))
    recall = paired(lambda m, r: covered(_part(xy, m, r).T, _part(xx, m, m)))
    return {
        "frechet": (frechet.within(0), len(made), len(real)),
        "kernel": (kernel, len(x), len(y)),
        "precision": (precision.within(0, 1), len(x), len(y)),
        "recall": (recall.within(0, 1), len(x), len(y)),
    }
