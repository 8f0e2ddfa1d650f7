"""What a run's scores mean for its user, from metrics.json."""

from typing import Any

from hae.methods import METHODS
from hae.metrics.baselines import BASELINES
from pipeline.pages.comparison import (
    FEWEST_REFERENCES,
    FEWEST_TEST_IMAGES,
    ONE_SHOT,
    RETENTION,
    Scores,
    best_baseline,
    clear_results,
    compare_gain,
    frechet_name,
    labels_in,
    loses_class,
    paired_gain,
    wins,
)

# In points. A wider interval around no gain could hide any gain or loss that matters.
WIDEST_TIE = 10
DIRECTIONS = "A higher accuracy is better, and so is a lower distance. Each is set against the best baseline on it."


def _outcome(scores: Scores, method: str) -> str:
    if loses_class(scores, method):
        return f"keeps the class in only {scores[method][RETENTION]:.0%} of its outputs"
    clear = clear_results(scores, method)
    if len(clear) == 2:
        return "wins on one score and loses on the other"
    if not clear:
        return "is not clearly better than the baselines"
    return "beats the baselines" if "better" in clear else "loses to a baseline"


def _against_baselines(scores: Scores, method: str, labels: dict[str, str]) -> str:
    def against(score: str, style: str) -> str:
        baseline = best_baseline(scores, score)
        return f"{scores[method][score]:{style}} against {scores[baseline][score]:{style}} ({labels[baseline]})"

    return (
        f"{method} {_outcome(scores, method)}: one-shot accuracy {against(ONE_SHOT, '.1%')}, "
        f"Fréchet distance {against(frechet_name(scores), '.0f')}."
    )


def _methods(metrics: dict[str, Any]) -> list[str]:
    unseen = metrics["unseen"]
    if unseen["references"] < FEWEST_REFERENCES:
        return [
            f"{unseen['references']} references are too few to compare one-shot accuracy or Fréchet distance with the "
            f"baselines'. That takes {FEWEST_REFERENCES}: add images, or raise --generate.references."
        ]
    default = metrics["config"]["generate"]["method"]
    methods = sorted((name for name in unseen["scores"] if name in METHODS), key=lambda name: name != default)
    return [*(_against_baselines(unseen["scores"], name, labels_in(metrics)) for name in methods), DIRECTIONS]


def _classifier(study: dict[str, Any], labels: dict[str, str]) -> str:
    conditions = study["conditions"]
    baselines = [name for name in conditions if name == "real" or name in BASELINES]
    best = max(baselines, key=lambda name: conditions[name]["mean"])
    gain = paired_gain(conditions["generated"]["accuracies"], conditions[best]["accuracies"])
    assert gain.low is not None and gain.high is not None
    comparison = compare_gain(gain)
    if study["test_images"] < FEWEST_TEST_IMAGES or (comparison == "tie" and gain.high - gain.low > WIDEST_TIE):
        return (
            f"{study['test_images']} test images and {len(conditions[best]['accuracies'])} seeds are too few to tell "
            "whether the new images help a fine-tuned classifier."
        )
    verb = {"better": "helped", "worse": "hurt", "tie": "made no clear difference to"}[comparison]
    return (
        f"The new images {verb} a fine-tuned classifier: {gain.value:+.1f} points of accuracy (95% interval "
        f"{gain.low:+.1f} to {gain.high:+.1f}) on {study['test_images']} test images, against the best baseline, "
        f"{labels.get(best, 'real images alone')}."
    )


def _next_step(metrics: dict[str, Any]) -> str:
    if metrics.get("warnings"):
        return "Next: fix the training warnings."
    scores = metrics["unseen"]["scores"]
    method = metrics["config"]["generate"]["method"]
    implementation = METHODS[method].implementation
    if implementation.inverts and loses_class(scores, "inversion"):
        return f"Next: plain inversion already loses the class, so {implementation.inversion_cure}."
    if loses_class(scores, method) and METHODS[method].options:
        return f"Next: raise --generate.{METHODS[method].option_names[0]}, so that the outputs keep their class."
    has_mixture = any(METHODS[name].implementation.mixes for name in scores if name in METHODS)
    if not has_mixture and not wins(metrics["unseen"], method):
        return "Next: try --preset photos on your own images. It mixes several edits, at full size."
    return (
        "Next: `hae augment MODEL DATA --out DIR --compare` tests it against TrivialAugmentWide on your rare classes."
    )


def verdict(metrics: dict[str, Any]) -> list[str]:
    """The sentences that sum up the unseen images' scores. The default method comes first."""
    return [*_methods(metrics), _classifier(metrics["classifier"], labels_in(metrics)), _next_step(metrics)]
