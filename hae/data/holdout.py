"""A split by image, for the second paper's models, which are judged on new images of their own classes."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hae.data.dataset import Dataset
from hae.seeding import shuffled, stream

# Two to train on as a pair, and two that can be each other's nearest neighbour.
LEAST_IMAGES = 4


@dataclass(frozen=True)
class Labelled:
    """Rows of a data set, class by class."""

    groups: list[Tensor]

    @cached_property
    def rows(self) -> Tensor:
        return torch.cat(self.groups)

    @cached_property
    def counts(self) -> Tensor:
        return torch.tensor([len(rows) for rows in self.groups])

    @cached_property
    def labels(self) -> Tensor:
        return torch.repeat_interleave(self.counts)


class Holdout:
    """A data set, split by image. Classes of under four images take no part.

    Attributes:
        training: Most of each seen class.
        names: The classes that are measured, in a random order: the unseen ones if there are any, else the seen.
        held_out: Images of those that nothing is fitted on: `share` of a seen class, or half of an unseen one.
        fitted: Their other images, which probes learn from.
        channels: 1 if all the images are grey, else 3.
    """

    def __init__(self, data: Dataset, share: float, seed: int) -> None:
        def split(name: str) -> tuple[Tensor, ...]:
            rows = shuffled(data.rows[name], seed, "holdout", name)
            count = round(len(rows) * (share if data.roles[name] == "seen" else 0.5))
            return rows.tensor_split([min(max(count, 2), len(rows) - 2)])

        parts = {name: split(name) for name, rows in data.rows.items() if len(rows) >= LEAST_IMAGES}
        seen = [name for name in parts if data.roles[name] == "seen"]
        unseen = [name for name in parts if data.roles[name] == "unseen"]
        measured = unseen or seen
        self.data = data
        self.training = Labelled([parts[name][1] for name in seen])
        self.names = [measured[place] for place in torch.randperm(len(measured), generator=stream(seed, "classes"))]
        self.held_out = Labelled([parts[name][0] for name in self.names])
        self.fitted = Labelled([parts[name][1] for name in self.names])
        self.resolution = data.images.arrays[0].shape[1]
        images = (data.pixels(rows) for rows in torch.arange(len(data.ids)).split(256))
        self.channels = 1 if all((pixels == pixels[:, :1]).all() for pixels in images) else 3

    def images(self, rows: Tensor, device: torch.device) -> Tensor:
        """The rows' images [N, channels, H, W], in [0, 1]."""
        return self.data.pixels(rows)[:, : self.channels].to(device) / 255
