"""The model's outputs, and the cheap ones that they must be compared with."""

from collections.abc import Iterable

import torch
from torch import Tensor

from hae.methods import METHODS, Edit
from hae.model import Model
from hae.seeding import derive_seed, seeded

CROP_AREA = (0.6, 1.0)
BASELINES = {"copy": "The reference, copied", "inversion": "Plain inversion", "crop_flip": "Crop+flip"}


def baselines_of(methods: Iterable[str]) -> list[str]:
    inverts = any(METHODS[name].inverts for name in methods)
    return [name for name in BASELINES if name != "inversion" or inverts]


def crop_flip(pixels: Tensor, n: int, mirror: bool, seed: int) -> Tensor:
    """n random crops of each image, resized back, half of them mirrored if `mirror`: [N, n, 3, H, W]."""
    from torchvision.transforms import v2

    change = v2.Compose([v2.RandomResizedCrop(pixels.shape[-1], CROP_AREA), v2.RandomHorizontalFlip(0.5 * mirror)])
    with seeded(seed, "crop+flip"):
        return torch.stack([torch.stack([change(image) for _ in range(n)]) for image in pixels])


def make_outputs(
    source: Edit | str, model: Model, references: Tensor, counts: list[int], mirror: bool, seed: int
) -> list[Tensor]:
    """By an edit or a baseline: for each reference, [its count, 3, H, W]. A copy and an inversion give one image."""
    if isinstance(source, Edit):
        return [model.outputs(pixels, n, seed, source) for pixels, n in zip(references, counts, strict=True)]
    if source == "crop_flip":
        crops = crop_flip(references, max(counts), mirror, derive_seed(seed, references.numpy().tobytes()))
        return [each[:n] for each, n in zip(crops, counts, strict=True)]
    if source == "inversion":
        references = next(model.method(name) for name in model.methods if METHODS[name].inverts).inversions(references)
    return list(references[:, None])
