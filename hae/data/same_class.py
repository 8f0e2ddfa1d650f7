"""The classes of rows, and other rows of the same class."""

from collections.abc import Sequence, Sized

import torch
from torch import Tensor


class SameClassSampler:
    """Draws another item of an item's class. `groups` [N] has each item's class, from 0."""

    def __init__(self, groups: Tensor) -> None:
        self._order = groups.argsort(stable=True)
        counts = torch.bincount(groups)
        self.sizes = counts[groups]
        self._first = (counts.cumsum(0) - counts)[groups]
        self.places = self._order.argsort() - self._first
        """Each item's number within its class."""

    def of(self, items: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """A partner for each item, in the items' shape. An item that is alone in its class gets itself."""
        sizes = self.sizes[items]
        onward = 1 + (torch.rand(items.shape, generator=generator) * (sizes - 1)).long()
        return self._order[self._first[items] + (self.places[items] + onward) % sizes]


def partners(values: Tensor) -> Tensor:
    """The values of each image's partner, where the second half of a batch holds the partners of the first."""
    return values.roll(len(values) // 2, 0)


def labels_of(classes: Sequence[Sized]) -> Tensor:
    """Each row's label, for rows that come class by class."""
    return torch.repeat_interleave(torch.tensor(list(map(len, classes))))
