"""Measure how well each strength of a method keeps the class, on the validation classes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.photos import as_photos
from hae.errors import require, require_at_least
from hae.methods.base import Method
from hae.methods.calibration import Calibration
from hae.metrics.references import reference_rows
from hae.metrics.scores import RetentionProbe
from hae.seeding import derive_seed, stream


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
        require(self.judge_size > 0 and self.judge_size % 14 == 0, "judge_size must be a multiple of 14")


def calibrate(
    method: Method, features: Callable[[Tensor], Tensor], data: Dataset, config: CalibrateConfig, seed: int
) -> Calibration:
    """`features` is the evaluator. It scores whole strengths, and never sees an output that a user gets."""
    from sklearn.isotonic import isotonic_regression

    validation = data.scored("validation")
    others = sorted(data.scored("seen"), key=lambda name: derive_seed(seed, "calibrate", name))
    references = [reference_rows(data, name, -(-config.references // len(validation)), seed) for name in validation]
    rows, real = torch.cat(references), []
    for name in validation + others[: max(config.classes - len(validation), 0)]:
        rest = data.rows[name][~torch.isin(data.rows[name], rows)]
        real.append(rest[torch.randperm(len(rest), generator=stream(seed, "real", name))[: config.real_images]])

    def labels(classes: list[Tensor]) -> Tensor:
        return torch.repeat_interleave(torch.tensor(list(map(len, classes))))

    probe = RetentionProbe(torch.cat([features(data.pixels(each)) for each in real]), labels(real))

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
