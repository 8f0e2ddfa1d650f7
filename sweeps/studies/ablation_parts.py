"""`ablation` of a calibrated method: each part of its training is turned off in turn."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from hae.configs import flatten, with_settings
from hae.errors import require
from hae.figures.sections import Section
from hae.recipes.recipe import Recipe
from pipeline.cli.options import Options
from sweeps.aim import Aim
from sweeps.axes import Studied
from sweeps.execution.measuring import model_of, trace, with_trained
from sweeps.execution.trials import Outcome, Params, Trial, finished
from sweeps.results.findings import Findings
from sweeps.results.front import point, variety_at
from sweeps.studies.ablation import AblationConfig
from sweeps.studies.ablation_findings import SIZES, VARIETY, Comparison, by_variant

if TYPE_CHECKING:
    from sweeps.execution.sweep import Sweep


def _whole(method: Studied) -> str:
    return f"The whole {method.name}"


def variants(recipe: Recipe, config: AblationConfig) -> dict[str, tuple[Params, Recipe]]:
    """Each variant's parameters and recipe, by its label. A part that the recipe has off already is left out."""
    method = Studied(recipe)
    prefix = f"{method.trains}."
    settings = flatten(asdict(recipe))
    compared: dict[str, tuple[Params, Recipe]] = {_whole(method): ({"without": "nothing"}, recipe)}
    for given in config.parts or method.implementation.ablations:
        part = given.removeprefix(prefix)
        setting = prefix + part
        require(isinstance(settings.get(setting), float), f"ablation.parts: {setting} is no weight of {method.name}")
        if settings[setting]:
            label = method.implementation.ablations.get(setting, f"No {part}")
            compared[label] = {"without": part}, with_settings(recipe, {setting: 0.0})
    require(
        len(compared) > 1, f"ablation.parts has nothing to turn off: name a weight of {method.trains} that is not 0"
    )
    return compared


def check(options: Options, config: AblationConfig) -> None:
    variants(options.recipe, config)
    config.warn_of_unread(options.recipe.generate.method, "variants", "curvatures", "ball_sizes", "radii", "parents")


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    recipe = trial.job.config
    method = Studied(recipe)
    strength = trial.settings["strength"]
    model = model_of(with_trained(trial, method.trains))
    curve, grids = trace(trial.job, model, "unseen", method.strengths(strength))
    points = [point(row, recipe.metrics.names) for row in curve]
    # A curve that never falls to the retention is read at its most diverse, as a `keep` would be.
    variety = variety_at(points, Aim.of(trial.settings["retention"], recipe.generate).given(points[0][0]))
    tabled = [row["strength"] for row in curve].index(strength)
    return Outcome(curve[tabled] | ({VARIETY: variety} if variety >= 0 else {}), {"samples": grids[tabled]}, curve)


def run(sweep: "Sweep", config: AblationConfig) -> Findings:
    recipe = sweep.recipe
    method = Studied(recipe)
    names = recipe.metrics.names
    aim = Aim.of(config.retention, recipe.generate)
    compared = variants(recipe, config)
    built = sweep.build(method.up_to(method.shared))
    inputs = {name: built[name] for name in method.shared}
    settings = {"strength": config.strength, "retention": aim.retention}
    trials = []
    for seed in range(recipe.seed, recipe.seed + config.seeds):
        for params, variant in compared.values():
            job = sweep.job(replace(variant, seed=seed), inputs, method.networks)
            trials.append(Trial("ablation_parts", params | {"seed": seed}, job, _work, settings, method.sections))
    results = sweep.run(trials, [VARIETY, *names.values()])
    comparison = Comparison(by_variant(results, compared), _whole(method), "strength", names, aim)
    sections = [
        Section(
            f"The {method.name} without each of its parts",
            f"At strength {config.strength:g}, {SIZES.format(**finished(results)[0].values)}{VARIETY} is the most "
            f"diversity that a strength gives at a retention of {aim}. Intervals are across seeds, where there are "
            "several.",
            comparison.table(),
        ),
        *comparison.sections(),
        Section("Samples", sheets=comparison.figures("samples")),
        Section("Every strength", "Strength 0 is the reference itself.", comparison.every_edit(), folded=True),
    ]
    files = (
        comparison.table().files("parts")
        | comparison.every_edit().files("strengths")
        | comparison.claims().files("claims")
    )
    return Findings(comparison.summary(), sections, files)
