"""Measure how well each strength of a method keeps the class, on the validation classes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.photos import as_photos
from hae.data.same_class import labels_of
from hae.errors import require, require_at_least
from hae.methods.base import Method
from hae.methods.calibration import Calibration
from hae.metrics.probe import LinearProbe
from hae.metrics.references import reference_rows
from hae.networks.extractors import require_patches
from hae.seeding import derive_seed, shuffled, stream


@dataclass(frozen=True)
class CalibrateConfig:
    """The curve that turns `keep` into a strength.

    Args:
        strengths: Those that are tried, in rising order. At 1, an edit is as large as those within a class.
        references: Of all validation classes together, and at most half of each.
        outputs: From each reference, at each strength.
        classes: Seen classes join the validation ones up to this many: among few, any image keeps its class.
        real_images: The most of a class that the evaluator learns it from.
        judge_size: Side in pixels at which DINOv2 sees the images, a multiple of 14.
    """

    strengths: tuple[float, ...] = (0.25, 0.4, 0.55, 0.7, 0.85, 1.0)
    references: int = 400
    outputs: int = 4
    classes: int = 16
    real_images: int = 40
    judge_size: int = 224

    def __post_init__(self) -> None:
        require(
            self.strengths and all(a < b <= 4 for a, b in pairwise((0, *self.strengths))),
            f"strengths must rise, from above 0 to at most 4, not {list(self.strengths)}",
        )
        require_at_least(1, references=self.references, outputs=self.outputs, real_images=self.real_images)
        require_at_least(2, classes=self.classes)
        require_patches(self.judge_size)


def calibration_rows(
    data: Dataset, references: int, classes: int, real_images: int, seed: int, most_classes: int | None = None
) -> tuple[list[Tensor], list[Tensor]]:
    """For each validation class its references, and then its other images. Seen classes fill those up to `classes`."""
    validation = data.scored("validation")[:most_classes]
    others = sorted(data.distractors(), key=lambda name: derive_seed(seed, "calibrate", name))
    chosen, real = [reference_rows(data, name, -(-references // len(validation)), seed) for name in validation], []
    for name in validation + others[: max(classes - len(validation), 0)]:
        rest = data.others(name, torch.cat(chosen))
        real.append(shuffled(rest, seed, "real", name)[:real_images])
    return chosen, real


def calibrate(
    method: Method, features: Callable[[Tensor], Tensor], data: Dataset, config: CalibrateConfig, seed: int
) -> Calibration:
    """`features` is the evaluator. It scores whole strengths, and never sees an output that a user gets."""
    from sklearn.isotonic import isotonic_regression

    references, real = calibration_rows(data, config.references, config.classes, config.real_images, seed)
    probe = LinearProbe(torch.cat([features(data.pixels(each)) for each in real]), labels_of(real))

    def retention(strength: float) -> float:
        kept = []
        for label, own in enumerate(references):
            pixels = data.pixels(own)
            if strength:
                n, draw = config.outputs * len(own), stream(seed, "calibrate", label)
                pixels = torch.stack([*method.generate(as_photos(pixels), n, draw, {"strength": strength})])
            kept.append(probe.kept(features(pixels), label))
        return float(torch.cat(kept).float().mean())

    own = retention(0)
    shares = [retention(strength) / own if own else 0.0 for strength in config.strengths]
    falling = isotonic_regression(shares, y_max=1.0, increasing=False)
    return Calibration(config.strengths, tuple(round(float(share), 4) for share in falling), round(own, 4))
