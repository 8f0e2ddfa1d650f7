"""Pairs of images of one class, which show what may change while the class stays."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.dataset import TrainingImages
from hae.data.images import to_signed
from hae.data.same_class import SameClassSampler
from hae.errors import require
from hae.seeding import stream

NEAR_SHARE = 0.3
NEAR_AMONG = 8
AUGMENTED_SHARE = 0.6
SAMPLED_GROUPS = 512
SAMPLED_EACH = 64


def _smooth_noise(count: int, channels: int, knots: int, side: int, device: torch.device) -> Tensor:
    return F.interpolate(torch.randn(count, channels, knots, knots, device=device), side, mode="bicubic")


def paired_augmentation(images: Tensor, amount: float) -> Tensor:
    """Apply one random warp and brightness field to both images of most pairs, so that no class is memorised."""
    count = len(images) // 2
    side = images.shape[-1]
    device = images.device
    pose = torch.eye(2, 3, device=device) + 0.03 * amount * torch.randn(count, 2, 3, device=device)
    bend = 0.03 * amount * _smooth_noise(count, 2, 5, side, device).permute(0, 2, 3, 1)
    sources = F.affine_grid(pose, [count, 1, side, side], align_corners=False) + bend
    gain = torch.stack([_smooth_noise(count, 1, knots, side, device) for knots in (1, 3, 8, 16)]).sum(0)
    bent = F.grid_sample(images, sources.repeat(2, 1, 1, 1), "bicubic", "border", align_corners=False)
    augmented = ((bent + 1) * (0.033 * amount * gain).exp().repeat(2, 1, 1, 1) - 1).clamp(-1, 1)
    chosen = torch.rand(count, 1, 1, 1, device=device) < AUGMENTED_SHARE
    return torch.where(chosen.repeat(2, 1, 1, 1), augmented, images)


class Pairs:
    """An image is paired with an image and a mirror with a mirror, so that flipping is never learned as an edit.

    Attributes:
        groups: For each of the data's items, the set that its partners come from.
        items: Those that have a partner.
    """

    def __init__(self, data: TrainingImages) -> None:
        every = torch.arange(len(data))
        self.data = data
        is_mirror = every >= len(data.rows)
        self.groups = 2 * data.classes(every) + is_mirror.long()
        self.same_class = SameClassSampler(self.groups)
        self.items = every[self.same_class.sizes > 1]
        require(len(self.items), "the warp method learns from pairs, and no seen class has two images")

    def sample(self, seed: int) -> Tensor:
        """The items whose codes a model stores. Each has a partner among them."""
        draw = stream(seed, "stored items")
        items = self.items[torch.randperm(len(self.items), generator=draw)]
        groups = self.groups[items].unique()
        groups = groups[torch.randperm(len(groups), generator=draw)[:SAMPLED_GROUPS]]
        return items[
            torch.isin(self.groups[items], groups) & (SameClassSampler(self.groups[items]).places < SAMPLED_EACH)
        ]

    def with_partners(self, first: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Some of `items`, and then their partners. Some partners are the most alike of several."""
        choices = self.same_class.of(first[:, None].expand(-1, NEAR_AMONG), generator)
        second = choices[:, 0].clone()
        for place in (torch.rand(len(first), generator=generator) < NEAR_SHARE).nonzero()[:, 0]:
            pixels = self.data.pixels(torch.cat([first[place, None], choices[place]]))
            stride = pixels.shape[-1] // 32
            coarse = F.adaptive_avg_pool2d(to_signed(pixels[..., ::stride, ::stride]), 8)
            second[place] = choices[place, (coarse[1:] - coarse[0]).square().sum((1, 2, 3)).argmin()]
        return torch.cat([first, second])
