"""What a run's scores mean for its user, from metrics.json."""

from typing import Any, Literal

from hae.intervals import Estimate, mean_of
from hae.methods import METHODS
from hae.metrics.baselines import BASELINES

ONE_SHOT = "one_shot_resnet18"
RETENTION = "retention_dinov2"
# Outputs that keep their class less often than this share of the copy's rate have lost it.
LEAST_RETENTION = 0.8

Comparison = Literal["better", "worse", "tie"]


def _frechet_name(scores: dict[str, Any]) -> str:
    return next(name for name in scores["copy"] if name.startswith(("fd_", "fid_")))


def best_baseline(scores: dict[str, Any], score: str) -> str:
    best = min if score == _frechet_name(scores) else max
    return best((name for name in BASELINES if name in scores), key=lambda name: scores[name][score])


def _paired_gain(ours: list[float], theirs: list[float]) -> Estimate:
    """The mean difference between two lists of accuracies, in points."""
    return mean_of([100 * (first - second) for first, second in zip(ours, theirs, strict=True)])


def _compare_gain(gain: Estimate) -> Comparison:
    if gain.low is not None and gain.low > 0:
        return "better"
    if gain.high is not None and gain.high < 0:
        return "worse"
    return "tie"


def _compare_one_shot(scores: dict[str, Any], method: str) -> Comparison:
    baseline = best_baseline(scores, ONE_SHOT)
    return _compare_gain(_paired_gain(scores[method]["one_shot_by_class"], scores[baseline]["one_shot_by_class"]))


def _compare_frechet(scores: dict[str, Any], method: str) -> Comparison:
    frechet = _frechet_name(scores)
    low, high = scores[method]["intervals"][frechet]
    baseline_low, baseline_high = scores[best_baseline(scores, frechet)]["intervals"][frechet]
    if high < baseline_low:
        return "better"
    if low > baseline_high:
        return "worse"
    return "tie"


def _compare_overall(scores: dict[str, Any], method: str) -> Comparison:
    """A method against the best baselines, on one-shot accuracy and the Fréchet distance. A split result is a tie."""
    clear = {_compare_one_shot(scores, method), _compare_frechet(scores, method)} - {"tie"}
    return clear.pop() if len(clear) == 1 else "tie"


def _loses_class(scores: dict[str, Any], method: str) -> bool:
    return scores[method][RETENTION] < LEAST_RETENTION * scores["copy"][RETENTION]


def wins(scores: dict[str, Any], method: str) -> bool:
    return _compare_overall(scores, method) == "better" and not _loses_class(scores, method)


def _against_baselines(scores: dict[str, Any], method: str) -> str:
    ours = scores[method]
    if _loses_class(scores, method):
        outcome = f"keeps the class in only {ours[RETENTION]:.0%} of its outputs"
    else:
        verbs = {"better": "beats", "worse": "loses to", "tie": "is not clearly better than"}
        outcome = f"{verbs[_compare_overall(scores, method)]} the best baseline"
    frechet = _frechet_name(scores)
    best_accuracy = scores[best_baseline(scores, ONE_SHOT)][ONE_SHOT]
    best_frechet = scores[best_baseline(scores, frechet)][frechet]
    return (
        f"{method} {outcome}: one-shot accuracy {ours[ONE_SHOT]:.1%} against {best_accuracy:.1%}, "
        f"Fréchet distance {ours[frechet]:.0f} against {best_frechet:.0f}."
    )


def _classifier(study: dict[str, Any]) -> str:
    conditions = study["conditions"]
    baselines = [name for name in conditions if name == "real" or name in BASELINES]
    best = max(baselines, key=lambda name: conditions[name]["mean"])
    gain = _paired_gain(conditions["generated"]["accuracies"], conditions[best]["accuracies"])
    verb = {"better": "helped", "worse": "hurt", "tie": "made no clear difference to"}[_compare_gain(gain)]
    return (
        f"The new images {verb} a fine-tuned classifier: {gain.value:+.1f} points (95% interval {gain.low:+.1f} to "
        f"{gain.high:+.1f}) on {study['test_images']} test images, against the best baseline, "
        f"{BASELINES.get(best, 'real images alone')}."
    )


def _next_step(metrics: dict[str, Any], scores: dict[str, Any], method: str) -> str:
    if metrics.get("warnings"):
        return "Next: fix the training warnings."
    implementation = METHODS[method].implementation
    if implementation.inverts and _loses_class(scores, "inversion"):
        return f"Next: plain inversion already loses the class, so {implementation.inversion_cure}."
    if _loses_class(scores, method) and METHODS[method].options:
        return f"Next: raise --generate.{METHODS[method].option_names[0]}, so that the outputs keep their class."
    if not any(METHODS[name].implementation.mixes for name in scores if name in METHODS) and not wins(scores, method):
        return "Next: try --preset photos on your own images. It mixes several edits, at full size."
    return (
        "Next: `hae augment MODEL DATA --out DIR --compare` tests it against TrivialAugmentWide on your rare classes."
    )


def verdict(metrics: dict[str, Any]) -> list[str]:
    """The sentences that sum up the unseen images' scores. The default method comes first."""
    scores = metrics["unseen"]["scores"]
    default = metrics["config"]["generate"]["method"]
    methods = sorted((name for name in scores if name in METHODS), key=lambda name: name != default)
    return [
        *(_against_baselines(scores, name) for name in methods),
        _classifier(metrics["classifier"]),
        _next_step(metrics, scores, default),
    ]
