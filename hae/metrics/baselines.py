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

    steps = [v2.RandomResizedCrop(pixels.shape[-1], CROP_AREA), v2.RandomHorizontalFlip(0.5 if mirror else 0.0)]
    if trivial:
        steps.append(v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR))
    change = v2.Compose(steps)
    with seeded(seed, "crop+flip"):
        return torch.stack([torch.stack([change(image) for _ in range(n)]) for image in pixels])


def baseline_outputs(name: str, references: Tensor, counts: list[int], mirror: bool, seed: int) -> list[Tensor]:
    """The outputs of a baseline that needs no model: [its count, 3, H, W] for each reference. A copy gives one."""
    if name == "copy":
        return list(references[:, None])
    seed = derive_seed(seed, references.numpy().tobytes())
    outputs = crop_flip(references, max(counts), mirror, seed, trivial=name == "trivial")
    return [images[:count] for images, count in zip(outputs, counts, strict=True)]
