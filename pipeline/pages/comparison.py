"""How a method's scores in metrics.json compare with the baselines'."""

from typing import Any, Literal

from hae.intervals import Estimate, mean_of
from hae.metrics.baselines import BASELINES

ONE_SHOT = "one_shot_resnet18"
RETENTION = "retention_dinov2"
# Outputs that keep their class less often than this share of the copy's rate have lost it.
LEAST_RETENTION = 0.8
# Below these, a test is too small to tell anything.
FEWEST_REFERENCES = 10
FEWEST_TEST_IMAGES = 30

Comparison = Literal["better", "worse", "tie"]
Scores = dict[str, Any]
"""By method or baseline."""


def labels_in(metrics: dict[str, Any]) -> dict[str, str]:
    return BASELINES | ({} if metrics["data"]["mirror"] else {"crop_flip": "Crop"})


def is_frechet(score: str) -> bool:
    return score.startswith(("fd_", "fid_"))


def frechet_name(scores: Scores) -> str:
    return next(filter(is_frechet, scores["copy"]))


def is_comparable(scores: Scores, source: str, score: str) -> bool:
    """A Fréchet distance rises as the sample shrinks, and a copy or an inversion gives one image for each reference."""
    return not is_frechet(score) or scores[source]["images"] >= scores["crop_flip"]["images"]


def best_baseline(scores: Scores, score: str) -> str:
    rivals = [name for name in BASELINES if name in scores and is_comparable(scores, name, score)]
    best = min if is_frechet(score) else max
    return best(rivals, key=lambda name: scores[name][score])


def paired_gain(ours: list[float], theirs: list[float]) -> Estimate:
    """The mean difference between two lists of accuracies, in points."""
    return mean_of([100 * (first - second) for first, second in zip(ours, theirs, strict=True)])


def compare_gain(gain: Estimate) -> Comparison:
    if gain.low is not None and gain.low > 0:
        return "better"
    if gain.high is not None and gain.high < 0:
        return "worse"
    return "tie"


def _compare_one_shot(scores: Scores, method: str) -> Comparison:
    baseline = best_baseline(scores, ONE_SHOT)
    return compare_gain(paired_gain(scores[method]["one_shot_by_class"], scores[baseline]["one_shot_by_class"]))


def _compare_frechet(scores: Scores, method: str) -> Comparison:
    frechet = frechet_name(scores)
    low, high = scores[method]["intervals"][frechet]
    baseline_low, baseline_high = scores[best_baseline(scores, frechet)]["intervals"][frechet]
    if high < baseline_low:
        return "better"
    if low > baseline_high:
        return "worse"
    return "tie"


def clear_results(scores: Scores, method: str) -> set[Comparison]:
    """The method against the best baseline in one-shot accuracy, and the best in Fréchet distance, without ties."""
    return {_compare_one_shot(scores, method), _compare_frechet(scores, method)} - {"tie"}


def loses_class(scores: Scores, method: str) -> bool:
    return scores[method][RETENTION] < LEAST_RETENTION * scores["copy"][RETENTION]


def wins(result: dict[str, Any], method: str) -> bool:
    """Whether the method clearly beats the baselines in `result`, which is that of the unseen or validation images."""
    if result["references"] < FEWEST_REFERENCES:
        return False
    return clear_results(result["scores"], method) == {"better"} and not loses_class(result["scores"], method)
