"""What a run's scores mean for its user, from metrics.json."""

from typing import Any

from hae.methods import METHODS
from hae.metrics.baselines import BASELINES
from hae.metrics.intervals import Estimate, mean_of

ONE_SHOT, RETENTION = "one_shot_resnet18", "retention_dinov2"
# Outputs that keep their class less often than this share of the copy's rate have lost it.
LEAST_RETENTION = 0.8


def _frechet_name(scores: dict[str, Any]) -> str:
    return next(name for name in scores["hae"] if name.startswith(("fd_", "fid_")))


def best_baseline(scores: dict[str, Any], score: str) -> str:
    sign = -1 if score == _frechet_name(scores) else 1
    return max((name for name in BASELINES if name in scores), key=lambda name: sign * scores[name][score])


def one_shot_gain(scores: dict[str, Any], method: str) -> Estimate:
    """Over the best baseline, in points, paired by class."""
    ours, theirs = (scores[name]["one_shot_by_class"] for name in (method, best_baseline(scores, ONE_SHOT)))
    return mean_of([100 * (first - second) for first, second in zip(ours, theirs, strict=True)])


def standing(scores: dict[str, Any], method: str) -> tuple[int, int]:
    """For one-shot accuracy and the Fréchet distance: 1 if it clearly beats the best baseline, -1 if it loses, or 0."""
    gain, frechet = one_shot_gain(scores, method), _frechet_name(scores)
    (low, high), (best_low, best_high) = (
        scores[n]["intervals"][frechet] for n in (method, best_baseline(scores, frechet))
    )
    return ((gain.low or 0) > 0) - ((gain.high or 0) < 0), (high < best_low) - (low > best_high)


def wins(scores: dict[str, Any], method: str) -> bool:
    return sum(standing(scores, method)) > 0 and not _loses_class(scores, method)


def _loses_class(scores: dict[str, Any], method: str) -> bool:
    return scores[method][RETENTION] < LEAST_RETENTION * scores["copy"][RETENTION]


def _against_baselines(scores: dict[str, Any], method: str) -> str:
    outcome, frechet = standing(scores, method), _frechet_name(scores)
    if wins(scores, method):
        said = "beats the best baseline"
    elif _loses_class(scores, method):
        said = f"keeps the class in only {scores[method][RETENTION]:.0%} of its outputs"
    else:
        said = "loses to the best baseline" if sum(outcome) < 0 else "is not clearly better than the best baseline"
    accurate, near = (best_baseline(scores, score) for score in (ONE_SHOT, frechet))
    return (
        f"{method} {said}: one-shot accuracy {scores[method][ONE_SHOT]:.1%} against {scores[accurate][ONE_SHOT]:.1%}, "
        f"Fréchet distance {scores[method][frechet]:.0f} against {scores[near][frechet]:.0f}."
    )


def _classifier(study: dict[str, Any]) -> str:
    conditions = study["conditions"]
    best = max((name for name in conditions if not name.startswith("hae")), key=lambda name: conditions[name]["mean"])
    pairs = zip(conditions["hae"]["accuracies"], conditions[best]["accuracies"], strict=True)
    gain = mean_of([100 * (ours - theirs) for ours, theirs in pairs])
    said = "helped" if (gain.low or 0) > 0 else "hurt" if (gain.high or 0) < 0 else "made no clear difference to"
    return (
        f"The new images {said} a fine-tuned classifier: {gain.value:+.1f} points (95% interval {gain.low:+.1f} to "
        f"{gain.high:+.1f}) on {study['test_images']} test images, against the best baseline, "
        f"{BASELINES.get(best, 'real images alone')}."
    )


def _next_step(metrics: dict[str, Any], scores: dict[str, Any], method: str) -> str:
    if metrics.get("warnings"):
        return "Next: fix the training warnings."
    if METHODS[method].inverts and _loses_class(scores, "inversion"):
        return "Next: plain inversion already loses the class, so raise --stylegan2.steps and --psp.steps."
    if _loses_class(scores, method):
        return f"Next: raise --generate.{METHODS[method].option_names[0]}, so that the outputs keep their class."
    if not any(METHODS[name].mixes for name in scores if name in METHODS) and not wins(scores, method):
        return "Next: try --preset photos on your own images. It mixes several edits, at full size."
    return (
        "Next: `hae augment MODEL DATA --out DIR --compare` tests it against TrivialAugmentWide on your rare classes."
    )


def verdict(metrics: dict[str, Any]) -> list[str]:
    """On the unseen images. The default method comes first."""
    scores, default = metrics["unseen"]["scores"], metrics["config"]["generate"]["method"]
    methods = sorted((name for name in scores if name in METHODS), key=lambda name: name != default)
    return [
        *(_against_baselines(scores, name) for name in methods),
        _classifier(metrics["classifier"]),
        _next_step(metrics, scores, default),
    ]
