"""The cheap outputs that a model's must be compared with."""

import torch
from torch import Tensor

from hae.seeding import derive_seed, seeded

CROP_AREA = (0.6, 1.0)
BASELINES = {
    "copy": "The reference, copied",
    "inversion": "Plain inversion",
    "crop_flip": "Crop+flip",
    "trivial": "TrivialAugmentWide",
}
# Those that need no model.
FREE_BASELINES = ("copy", "crop_flip", "trivial")


def crop_flip(pixels: Tensor, n: int, mirror: bool, seed: int, trivial: bool = False) -> Tensor:
    """n random crops of each image, resized back, half of them mirrored if `mirror`: [N, n, 3, H, W].

    With `trivial`, TrivialAugmentWide follows, as it does in torchvision's training recipe.
    """
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(pixels.shape[-1], CROP_AREA), v2.RandomHorizontalFlip(0.5 * mirror)]
    change = v2.Compose(steps + [v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)] * trivial)
    with seeded(seed, "crop+flip"):
        return torch.stack([torch.stack([change(image) for _ in range(n)]) for image in pixels])


def baseline_outputs(name: str, references: Tensor, counts: list[int], mirror: bool, seed: int) -> list[Tensor]:
    """Of those that need no model: for each reference, [its count, 3, H, W]. A copy gives one image."""
    if name == "copy":
        return list(references[:, None])
    seed = derive_seed(seed, references.numpy().tobytes())
    return [
        each[:n]
        for each, n in zip(crop_flip(references, max(counts), mirror, seed, name == "trivial"), counts, strict=True)
    ]
