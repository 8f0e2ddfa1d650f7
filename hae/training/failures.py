"""Signs that a stage which ran to its end has learnt nothing. Each function gives warnings for the user."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from torch import Tensor

LAST_ROWS, LEAST_SPREAD = 5, 0.2

Curves = Sequence[Mapping[str, float]]


def final_accuracy(curves: Curves) -> float | None:
    found = [row["accuracy"] for row in curves[-LAST_ROWS:] if "accuracy" in row]
    return fmean(found) if found else None


def near_chance(curves: Curves, classes: int, cure: str) -> list[str]:
    accuracy = final_accuracy(curves)
    chance = 1 / classes
    if accuracy is None or accuracy >= chance + min(4 * chance, 0.2 * (1 - chance)):
        return []
    return [
        f"its classifier is right on {accuracy:.0%} of the seen images, and chance is {chance:.0%}, "
        f"so the ball has not learnt the classes: {cure}"
    ]


def collapsed(samples: Tensor, real: Tensor) -> list[str]:
    """Both are [N, 3, H, W]."""
    spread, wanted = (float(each.float().std(0).mean()) for each in (samples, real))
    if spread >= LEAST_SPREAD * wanted:
        return []
    return [
        f"its samples vary only {spread / wanted:.0%} as much as real images do, so the GAN has collapsed or has "
        "barely begun: raise --stylegan2.steps or --stylegan2.adversary.r1_gamma"
    ]
