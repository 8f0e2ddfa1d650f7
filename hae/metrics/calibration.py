"""Measure how well each strength of a method keeps the class and the reference, on the validation classes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from hae.data.dataset import Dataset
from hae.data.photos import as_photos
from hae.data.same_class import labels_of
from hae.edits.keep import USUAL_KEEP, Calibration
from hae.edits.method import Method
from hae.errors import require, require_at_least
from hae.metrics.probe import LinearProbe
from hae.metrics.references import reference_rows
from hae.networks.extractors import require_patches
from hae.seeding import derive_seed, shuffled, stream

# In cosine distance. A class of near-copies would otherwise allow no edit at all.
LEAST_CLASS_SPREAD = 0.1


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
    chosen = [reference_rows(data, name, -(-references // len(validation)), seed) for name in validation]
    real = []
    for name in validation + others[: max(classes - len(validation), 0)]:
        rest = data.others(name, torch.cat(chosen))
        real.append(shuffled(rest, seed, "real", name)[:real_images])
    return chosen, real


def likeness(references: Iterable[Tensor], outputs: Iterable[Tensor], real: Iterable[Tensor]) -> float:
    """A retention that needs no other class: 1 for copies, and the usual keep for outputs that lie as far from their
    references as other images of the class do.

    Each class has features of references [R, D], of their outputs [R, K, D], and of other real images [N, D].
    """
    moved = []
    usual = []
    for sources, edited, others in zip(references, outputs, real, strict=False):
        moved.append(1 - F.cosine_similarity(sources[:, None], edited, dim=2).mean(1))
        usual.append(1 - (F.normalize(sources) @ F.normalize(others).T).mean(1))
    distance = float(torch.cat(moved).mean() / torch.cat(usual).mean().clamp_min(LEAST_CLASS_SPREAD))
    return max(1 - (1 - USUAL_KEEP) * distance, 0.0)


def calibrate(
    method: Method, features: Callable[[Tensor], Tensor], data: Dataset, config: CalibrateConfig, seed: int
) -> Calibration:
    """Measure each strength's retention by `features`, which never sees an output that a user gets."""
    from sklearn.isotonic import isotonic_regression

    rows, real_rows = calibration_rows(data, config.references, config.classes, config.real_images, seed)
    real = [features(data.pixels(class_rows)) for class_rows in real_rows]
    references = [features(data.pixels(class_rows)) for class_rows in rows]
    probe = LinearProbe(torch.cat(real), labels_of(real))

    def kept(classes: list[Tensor]) -> float:
        hits = [probe.kept(vectors.flatten(0, -2), label) for label, vectors in enumerate(classes)]
        return float(torch.cat(hits).float().mean())

    def outputs(label: int, strength: float) -> Tensor:
        """Features [references, outputs, D]."""
        photos = as_photos(data.pixels(rows[label]))
        draw = stream(seed, "calibrate", label)
        made = method.generate(photos, config.outputs * len(photos), draw, {"strength": strength})
        return features(torch.stack([*made])).unflatten(0, (config.outputs, len(photos))).transpose(0, 1)

    unedited = kept(references)
    shares = []
    for strength in config.strengths:
        made = [outputs(label, strength) for label in range(len(rows))]
        shares.append(min(kept(made) / unedited if unedited else 0.0, likeness(references, made, real)))
    falling = isotonic_regression(shares, y_max=1.0, increasing=False)
    return Calibration(config.strengths, tuple(round(float(share), 4) for share in falling), round(unedited, 4))
