"""How near generated features [N, D] lie to real ones [M, D]: Fréchet and kernel distance, precision and recall."""

from collections.abc import Iterable

import torch
from torch import Tensor

from hae.intervals import Estimate, jackknife, share_of
from hae.metrics.frechet import Moments, frechet_distance
from hae.seeding import stream

PARTS = 10
NEIGHBOURS = 3
# KID, precision and recall compare every pair of so many rows, a block of them at a time.
MOST_PAIRED = 5000
BLOCK = 500


class RowBuffer:
    """One tensor of `count` rows, filled in batches. A list of small tensors would fragment the heap."""

    def __init__(self, count: int, dtype: torch.dtype = torch.float32) -> None:
        self.rows = torch.empty(count, 0, dtype=dtype)
        self._filled = 0

    def add(self, batch: Tensor) -> None:
        if not self.rows.numel():
            self.rows = self.rows.new_empty(len(self.rows), batch.shape[1])
        self.rows[self._filled : self._filled + len(batch)] = batch
        self._filled += len(batch)


class FeatureSet:
    """All that the scores need of `count` rows, in memory that does not grow with them.

    Attributes:
        sample: Some of the rows.
        masks: [1 + parts, len(sample)]: the whole sample, and then the sample without each part.
    """

    def __init__(self, batches: Iterable[Tensor], parts_of_rows: Tensor, parts: int) -> None:
        self.count = len(parts_of_rows)
        self.parts = parts
        self.moments = Moments(parts)
        chosen = torch.zeros(self.count, dtype=torch.bool)
        chosen[torch.randperm(self.count, generator=stream("paired"))[:MOST_PAIRED]] = True
        first = 0
        sample = RowBuffer(int(chosen.sum()), torch.float64)
        for batch in batches:
            rows = slice(first, first + len(batch))
            first = rows.stop
            self.moments.add(batch, parts_of_rows[rows])
            sample.add(batch[chosen[rows]])
        self.sample = sample.rows
        self.masks = parts_of_rows[chosen] != torch.arange(-1, parts)[:, None]
        self.masks[self.masks.sum(1) < 2] = True
        self.sizes = self.masks.sum(1)
        # Under each mask: each row's distance to its third neighbour, and the mean kernel between distinct rows.
        self.reach = torch.cat([self._reach(torch.cdist(block, self.sample)) for block in self.sample.split(BLOCK)], 1)
        diagonal = self.masks.double() @ (self.sample.square().sum(1) / self.sample.shape[1] + 1) ** 3
        self.kernel = (self.kernel_sums(self) - diagonal) / (self.sizes * (self.sizes - 1))

    def _reach(self, distances: Tensor) -> Tensor:
        return torch.stack(
            [
                distances[:, mask].topk(min(NEIGHBOURS + 1, int(mask.sum())), largest=False).values[:, -1]
                for mask in self.masks
            ]
        )

    def kernel_sums(self, other: "FeatureSet") -> Tensor:
        """The sum of KID's cubic kernel over all pairs, under each mask."""
        columns = other.masks.double().T
        sums = [(block @ other.sample.T / block.shape[1] + 1) ** 3 @ columns for block in self.sample.split(BLOCK)]
        return (torch.cat(sums).T * self.masks).sum(1)

    def covered_by(self, other: "FeatureSet") -> Tensor:
        """Under each mask, the share of rows that are as near to a row of the other set as its third neighbour is."""
        reach = other.reach.where(other.masks, -1)
        hits = [(torch.cdist(block, other.sample) <= reach[:, None]).any(2) for block in self.sample.split(BLOCK)]
        return (torch.cat(hits, 1) & self.masks).sum(1).double() / self.sizes


def parts_for(references: int) -> int:
    """The jackknife leaves out a part of the references, and as large a part of the real images, at a time."""
    return min(PARTS, references)


def real_set(batches: Iterable[Tensor], count: int, parts: int) -> FeatureSet:
    return FeatureSet(batches, torch.arange(count) % parts, parts)


def compare(batches: Iterable[Tensor], sources: Tensor, real: FeatureSet) -> dict[str, tuple[Estimate, int, int]]:
    """Each score, with the numbers of generated and of real images behind it. `sources` numbers the references."""
    generated = FeatureSet(batches, sources % real.parts, real.parts)
    frechet = [
        frechet_distance(generated.moments.gaussian(part), real.moments.gaussian(part))
        for part in range(-1, real.parts)
    ]
    kernel = generated.kernel + real.kernel - 2 * generated.kernel_sums(real) / (generated.sizes * real.sizes)

    def estimate(values: list[float]) -> Estimate:
        return jackknife(values[0], values[1:])

    def share(values: list[float]) -> Estimate:
        """Parts that all agree show no spread, and Wilson's interval for the references takes its place."""
        units = int(sources.max()) + 1
        return estimate(values).within(0, 1) if len(set(values)) > 1 else share_of(values[:1] * units, [1] * units)

    paired = len(generated.sample), len(real.sample)
    return {
        "frechet": (estimate(frechet).within(0), generated.count, real.count),
        "kernel": (estimate(kernel.tolist()), *paired),
        "precision": (share(generated.covered_by(real).tolist()), *paired),
        "recall": (share(real.covered_by(generated).tolist()), *paired),
    }
