"""`ablation` of the `warp` method: each of its parts is turned off in turn."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hae.errors import require
from hae.figures.sections import Section
from hae.recipes.recipe import Recipe
from sweeps.axes import Studied
from sweeps.edits import Aim
from sweeps.execution.measuring import model_of, trace, with_trained
from sweeps.execution.trials import Outcome, Params, Trial, finished
from sweeps.results.findings import Findings
from sweeps.results.front import point, variety_at
from sweeps.studies.ablation import AblationConfig
from sweeps.studies.ablation_findings import SIZES, VARIETY, Comparison, by_variant

if TYPE_CHECKING:
    from sweeps.execution.sweep import Sweep

STAGE = "warp"
WHOLE = "The whole warp"
LABELS = {
    "adversarial_weight": "No discriminator",
    "class_weight": "No hyperbolic loss",
    "stray_weight": "No diversity loss",
    "smooth_weight": "No smoothing",
    "disguise": "No paired augmentation",
}


def variants(recipe: Recipe, config: AblationConfig) -> dict[str, tuple[Params, Recipe]]:
    """By label. A part that the recipe has off already is left out."""
    found: dict[str, tuple[Params, Recipe]] = {WHOLE: ({"without": "nothing"}, recipe)}
    for part in config.parts:
        if getattr(recipe.warp, part):
            off: dict[str, Any] = {part: 0.0}
            found[LABELS[part]] = {"without": part}, replace(recipe, warp=replace(recipe.warp, **off))
    require(len(found) > 1, f"ablation.parts has nothing to turn off: warp.{config.parts[0]} is 0 already")
    return found


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    job, recipe, strength = trial.job, trial.job.recipe, trial.settings["strength"]
    curve, grids = trace(job, model_of(with_trained(trial, STAGE)), "unseen", Studied(recipe).strengths(strength))
    points = [point(row, recipe.metrics.names) for row in curve]
    # A curve that never falls to the retention is read at its most diverse, as a `keep` would be.
    variety = variety_at(points, Aim.of(trial.settings["retention"], recipe.generate).given(points[0][0]))
    own = [row["strength"] for row in curve].index(strength)
    return Outcome(curve[own] | ({VARIETY: variety} if variety >= 0 else {}), {"samples": grids[own]}, curve)


def run(sweep: "Sweep", config: AblationConfig) -> Findings:
    recipe, method, names = sweep.recipe, Studied(sweep.recipe), sweep.recipe.metrics.names
    built, compared = sweep.build(method.up_to(method.stages.shared)), variants(recipe, config)
    inputs = {name: built[name] for name in method.stages.shared}
    aim, networks, covered = Aim.of(config.retention, recipe.generate), method.networks, method.sections
    settings = {"strength": config.strength, "retention": aim.retention}
    trials = [
        Trial(params | {"seed": seed}, sweep.job(replace(own, seed=seed), inputs, networks), _work, settings, covered)
        for seed in range(recipe.seed, recipe.seed + config.seeds)
        for params, own in compared.values()
    ]
    results = sweep.run(trials, [VARIETY, *names.values()])
    found = Comparison(by_variant(results, compared), WHOLE, "strength", names, aim)
    sections = [
        Section(
            "The warp without each of its parts",
            f"At strength {config.strength:g}, {SIZES.format(**finished(results)[0].values)}{VARIETY} is the most "
            f"diversity that a strength gives at a retention of {aim}. Intervals are across seeds, where there are "
            "several.",
            found.table(),
        ),
        *found.sections(),
        Section("Samples", sheets=found.figures("samples")),
        Section("Every strength", "Strength 0 is the reference itself.", found.every_edit(), folded=True),
    ]
    files = found.table().files("parts") | found.every_edit().files("strengths") | found.claims().files("claims")
    return Findings(found.summary(), sections, files)
