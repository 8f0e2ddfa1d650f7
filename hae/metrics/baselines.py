"""The cheap augmentation that generated images must be compared with."""

import torch
from torch import Tensor

from hae.seeding import seeded

CROP_AREA = (0.6, 1.0)


def crop_flip(pixels: Tensor, n: int, mirror: bool, seed: int) -> Tensor:
    """n random crops of each image, resized back, half of them mirrored if `mirror`: [N, n, 3, H, W]."""
    from torchvision.transforms import v2

    change = v2.Compose([v2.RandomResizedCrop(pixels.shape[-1], CROP_AREA), v2.RandomHorizontalFlip(0.5 * mirror)])
    with seeded(seed, "crop+flip"):
        return torch.stack([torch.stack([change(image) for _ in range(n)]) for image in pixels])
