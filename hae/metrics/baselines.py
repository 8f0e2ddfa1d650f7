"""The model's outputs, and the cheap ones that they must be compared with."""

from collections.abc import Iterable

import torch
from torch import Tensor

from hae.methods import METHODS, Edit
from hae.model import Model
from hae.seeding import derive_seed, seeded

CROP_AREA = (0.6, 1.0)
BASELINES = {
    "copy": "The reference, copied",
    "inversion": "Plain inversion",
    "crop_flip": "Crop+flip",
    "trivial": "TrivialAugmentWide",
}


def baselines_of(methods: Iterable[str]) -> list[str]:
    inverts = any(METHODS[name].inverts for name in methods)
    return [name for name in BASELINES if name != "inversion" or inverts]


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


def make_outputs(
    source: Edit | str, model: Model | None, references: Tensor, counts: list[int], mirror: bool, seed: int
) -> list[Tensor]:
    """The same by an edit or any baseline. An inversion gives one image too."""
    if isinstance(source, str) and source != "inversion":
        return baseline_outputs(source, references, counts, mirror, seed)
    assert model is not None
    if isinstance(source, Edit):
        return [model.outputs(pixels, n, seed, source) for pixels, n in zip(references, counts, strict=True)]
    inverting = next(model.method(name) for name in model.methods if METHODS[name].inverts)
    return list(inverting.inversions(references)[:, None])
