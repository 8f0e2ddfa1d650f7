"""Class retention and diversity. Each is easy to win alone, so they are always reported together."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from hae.data.images import to_signed
from hae.errors import require, require_at_least
from hae.networks.perceptual import PerceptualName


@dataclass(frozen=True)
class MetricsConfig:
    """The networks that score. Class retention is always judged by DINOv2, which no training uses.

    Args:
        frechet: `inception` gives fid_clean, and `dinov2` gives fd_dinov2.
        diversity: `alexnet` and `vgg16` give LPIPS; `resnet18` needs no further download.
        judge_size: Side in pixels at which DINOv2 sees the images, a multiple of 14.
        real_images: The most real images of a class that are compared with.
    """

    frechet: Literal["dinov2", "inception"] = "inception"
    diversity: PerceptualName = "alexnet"
    judge_size: int = 224
    real_images: int = 1000

    def __post_init__(self) -> None:
        require_at_least(14, judge_size=self.judge_size)
        require(self.judge_size % 14 == 0, f"judge_size must be a multiple of 14, not {self.judge_size}")
        require_at_least(2, real_images=self.real_images)


class RetentionProbe:
    """A linear classifier, fitted on the features of real images that were no one's reference."""

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        from sklearn.linear_model import LogisticRegression

        self.classifier = LogisticRegression(C=0.1, class_weight="balanced", max_iter=2000)
        self.classifier.fit(features.numpy(), labels.numpy())

    def retention(self, features: Tensor, labels: Tensor) -> float:
        """The share of outputs that are assigned to their reference's class."""
        return float(self.classifier.score(features.numpy(), labels.numpy()))


@torch.no_grad()
def pair_distances(outputs: Tensor, distance: nn.Module, device: torch.device) -> Tensor:
    """Distances within disjoint pairs of each reference's outputs, uint8 [N, n, 3, H, W]: [N * (n // 2)].

    Outputs of different references are never paired: those would differ even for copies.
    """
    paired = outputs[:, : outputs.shape[1] // 2 * 2].flatten(0, 1)
    batches = (to_signed(batch.to(device)) for batch in paired.split(64))
    return torch.cat([distance(batch[::2], batch[1::2]).cpu() for batch in batches])


def merit(retention: float, diversity: float, classes: int) -> float:
    """Diversity, times retention above chance. Both a copy and an unrelated image get zero."""
    return diversity * max(retention - 1 / classes, 0) / (1 - 1 / classes)
