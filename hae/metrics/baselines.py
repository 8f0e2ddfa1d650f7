"""The model's outputs, and the cheap ones that they must be compared with."""

from typing import Literal

import torch
from torch import Tensor

from hae.editor import Editor
from hae.methods.geodesic.perturbation import Sampling
from hae.seeding import derive_seed, seeded

CROP_AREA = (0.6, 1.0)

Maker = Literal["hae", "copy", "inversion", "crop_flip"]
MAKERS: tuple[Maker, ...] = ("hae", "copy", "inversion", "crop_flip")


def crop_flip(pixels: Tensor, n: int, mirror: bool, seed: int) -> Tensor:
    """n random crops of each image, resized back, half of them mirrored if `mirror`: [N, n, 3, H, W]."""
    from torchvision.transforms import v2

    change = v2.Compose([v2.RandomResizedCrop(pixels.shape[-1], CROP_AREA), v2.RandomHorizontalFlip(0.5 * mirror)])
    with seeded(seed, "crop+flip"):
        return torch.stack([torch.stack([change(image) for _ in range(n)]) for image in pixels])


def make_outputs(
    maker: Maker, model: Editor, references: Tensor, counts: list[int], edit: Sampling, mirror: bool, seed: int
) -> list[Tensor]:
    """For each reference, [its count, 3, H, W]. A copy and an inversion give their one distinct image."""
    if maker == "hae":
        return [model.outputs(pixels, n, seed, edit) for pixels, n in zip(references, counts, strict=True)]
    if maker == "crop_flip":
        crops = crop_flip(references, max(counts), mirror, derive_seed(seed, references.numpy().tobytes()))
        return [each[:n] for each, n in zip(crops, counts, strict=True)]
    return list((references if maker == "copy" else model.inversions(references))[:, None])
