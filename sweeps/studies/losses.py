"""`losses`: the loss weights and learning rate of the autoencoder or of the warp, by Optuna with ASHA."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hae.errors import require, require_between
from hae.figures.sections import Cell, Section, Table
from hae.methods import in_words
from hae.metrics.intervals import Estimate
from hae.model import Model
from hae.recipes.recipe import Recipe
from hae.seeding import derive_seed
from pipeline.execution.job import Job, Training
from pipeline.methods import load_model
from pipeline.store.artifacts import digest_of, parse_record
from sweeps.axes import Studied, of_option, of_stage
from sweeps.edits import Aim, EditGrid, require_distinct
from sweeps.execution.measuring import flat_scores, model_of, trace, with_trained
from sweeps.execution.trials import Outcome, Params, Result, Search, Trial, finished
from sweeps.results import plots
from sweeps.results.findings import Findings, estimates, recipe_yaml
from sweeps.results.front import point, recommend, variety_at
from sweeps.studies.sampling import advice, in_short, unseen_section, with_edit

if TYPE_CHECKING:
    from sweeps.execution.sweep import Sweep

CHOICE, RANGES = "adaptive_lambda2", ("lambda1", "lambda2", "lambda2_band", "lambda3", "lr")

Range = tuple[float, float]
Space = dict[str, tuple[Any, ...]]
"""Ranges, by the name of the setting, and for `CHOICE` its values."""


def _require_ranges(**ranges: Range) -> None:
    for name, (least, most) in ranges.items():
        require(
            (0 < least < most or 0 <= least == most) and most < float("inf"),
            f"{name} must be [least, most] with 0 < least < most, or one value twice, not {[least, most]}",
        )


@dataclass(frozen=True)
class WarpRanges:
    """The search space of `warp`: a range for each of these settings of the `warp` section."""

    pixel_weight: Range = (0.3, 10.0)
    adversarial_weight: Range = (0.03, 1.5)
    class_weight: Range = (0.01, 1.0)
    stray_weight: Range = (0.3, 10.0)
    smooth_weight: Range = (0.3, 20.0)
    lr: Range = (2e-4, 5e-3)

    def __post_init__(self) -> None:
        _require_ranges(**vars(self))


@dataclass(frozen=True)
class LossesConfig(EditGrid):
    """The search space. A range is [least, most], drawn on a log scale; equal ends fix the value.

    The lambdas and lr are the autoencoder's, for `geodesic`.

    Args:
        lambda1: Weight of the perceptual loss.
        adaptive_lambda2: Whether lambda2 adapts. With both values, Optuna chooses.
        lambda2: Where it is fixed.
        lambda2_band: Where it adapts: the top of the band that holds its term.
        lambda3: Weight of the hyperbolic classifier's loss.
        lr: Learning rate.
        trials: In all. Raising it continues the search.
        rungs: How often a trial is scored. ASHA may stop it at each but the last.
        reduction: Each rung has this many times the steps of the one before, and passes one trial in so many.
    """

    radii: tuple[float, ...] = field(default=(6.21, 5.75, 5.25), metadata=of_option("radius"))
    steps: tuple[float, ...] = field(default=(7.0, 8.5), metadata=of_option("step"))
    lambda1: Range = field(default=(0.1, 10.0), metadata=of_stage("hae"))
    adaptive_lambda2: tuple[bool, ...] = field(default=(True, False), metadata=of_stage("hae"))
    lambda2: Range = field(default=(1.0, 300.0), metadata=of_stage("hae"))
    lambda2_band: Range = field(default=(0.15, 2.4), metadata=of_stage("hae"))
    lambda3: Range = field(default=(0.01, 3.0), metadata=of_stage("hae"))
    lr: Range = field(default=(3e-5, 2e-3), metadata=of_stage("hae"))
    warp: WarpRanges = field(default_factory=WarpRanges, metadata=of_stage("warp"))
    trials: int = 16
    rungs: int = 3
    reduction: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_ranges(**{name: getattr(self, name) for name in RANGES})
        require_distinct("adaptive_lambda2", self.adaptive_lambda2)
        require_between(1, 10_000, trials=self.trials)
        require_between(1, 8, rungs=self.rungs)
        require_between(2, 8, reduction=self.reduction)

    def rung_steps(self, recipe: Recipe) -> list[int]:
        stage = Studied(recipe).trains
        steps = getattr(recipe, stage).steps
        found = [steps // self.reduction**back for back in reversed(range(self.rungs))]
        require(
            found[0], f"{stage}.steps ({steps}) is too few for losses.rungs {self.rungs} at reduction {self.reduction}"
        )
        return found

    def space(self, recipe: Recipe) -> Space:
        """A stage's ranges are in the section of its name, or else at the top level."""
        section = getattr(self, Studied(recipe).trains, None)
        return dict(vars(section)) if section else {name: getattr(self, name) for name in (CHOICE, *RANGES)}


def _ranges_in_use(space: Space, adaptive: bool) -> Space:
    unused = CHOICE, "lambda2" if adaptive else "lambda2_band"
    return {name: ends for name, ends in space.items() if name not in unused}


def _suggest(space: Space, optuna_trial: Any) -> None:
    adaptive = CHOICE in space and optuna_trial.suggest_categorical(CHOICE, space[CHOICE])
    for name, (least, most) in _ranges_in_use(space, adaptive).items():
        optuna_trial.suggest_float(name, least, most, log=least < most)


def _trial_for(job: Job, config: LossesConfig, drawn: Params) -> Trial:
    method = Studied(job.recipe)
    recipe = replace(job.recipe, **{method.trains: replace(getattr(job.recipe, method.trains), **drawn)})
    params = {name: drawn.get(name) for name in config.space(recipe)}
    edits = {} if method.calibrated else {"radii": config.radii, "steps": config.steps}
    grid = {**edits, "retention": Aim.of(config.retention, recipe.generate).retention}
    settings = {"grid": grid, "rung_steps": config.rung_steps(recipe)}
    return Trial(params, replace(job, recipe=recipe), _work, settings, method.sections, config.rungs)


def _work(trial: Trial, reach: Callable[[int, Outcome], None]) -> Outcome:
    recipe, grid, rung_steps = trial.job.recipe, EditGrid(**trial.settings["grid"]), trial.settings["rung_steps"]
    method = Studied(recipe)

    def outcome(model: Model, steps: int) -> Outcome:
        curve, pictures = trace(
            trial.job, model, "validation", method.strengths() if method.calibrated else method.grid(grid)
        )
        points = [point(row, recipe.metrics.names) for row in curve]
        retention = Aim.of(grid.retention, recipe.generate).given(points[0][0])
        best = recommend(points, retention)
        values = {"score": variety_at(points, retention), "steps": steps} | curve[best]
        return Outcome(values, {"samples": pictures[best]}, curve)

    @torch.no_grad()
    def after_step(training: Training) -> None:
        if (step := training.state.step) in rung_steps[:-1]:
            with tempfile.TemporaryDirectory() as scratch:
                training.export(Path(scratch))
                model = load_model(trial.job, [method.name], Path(scratch))
            reach(rung_steps.index(step) + 1, outcome(model, step))

    return outcome(model_of(with_trained(trial, method.trains, after_step)), rung_steps[-1])


def _own_point(recipe: Recipe, space: Space) -> list[Params]:
    """The recipe's own weights, if they lie in the space: the baseline that the search must beat."""
    own = vars(getattr(recipe, Studied(recipe).trains))
    choice = {CHOICE: own[CHOICE]} if CHOICE in space else {}
    ranges = _ranges_in_use(space, choice.get(CHOICE, False))
    inside = all(least <= own[name] <= most for name, (least, most) in ranges.items())
    if not inside or (choice and own[CHOICE] not in space[CHOICE]):
        return []
    return [choice | {name: own[name] for name in ranges}]


def _search(sweep: "Sweep", job: Job, config: LossesConfig) -> list[Result]:
    """Optuna's draws depend on the order in which trials end, so a journal in the store keeps them for a resume."""
    trial_for, storage, space = partial(_trial_for, job, config), job.store.storage, config.space(job.recipe)
    journal = f"searches/{digest_of([list(space.values()), trial_for({}).key])[:16]}.json"
    drawn: list[Params] = parse_record(storage.read(journal)) or _own_point(job.recipe, space)

    def proposed(params: Params) -> None:
        if params not in drawn:
            drawn.append(params)
            storage.write(journal, json.dumps(drawn).encode())

    fixed = all(ends[0] == ends[1] for name, ends in space.items() if name != CHOICE)
    count = min(config.trials, len(space[CHOICE]) if CHOICE in space else 1) if fixed else config.trials
    seed = derive_seed(job.recipe.seed, "losses", len(drawn)) % 2**32
    search = Search(
        trial_for, drawn[:count], partial(_suggest, space), count, config.rungs, config.reduction, seed, proposed
    )
    names = job.recipe.metrics.names
    return sweep.search(search, ["score", names["retention"], names["diversity"], names["frechet"]])


def run(sweep: "Sweep", config: LossesConfig) -> Findings:
    recipe, names, method = sweep.recipe, sweep.recipe.metrics.names, Studied(sweep.recipe)
    built, calibrated = sweep.build(method.up_to(method.stages.shared)), method.calibrated
    job = sweep.job(recipe, {name: built[name] for name in method.stages.shared}, method.networks)
    aim, ranges = Aim.of(config.retention, recipe.generate), [name for name in config.space(recipe) if name != CHOICE]
    results = [result for result in _search(sweep, job, config) if result.values]
    results.sort(key=lambda result: (result.values["steps"], result.values["score"]), reverse=True)
    best = finished(results)[0]

    def edit(result: Result) -> Params:
        return {name: result.values[name] for name in (["strength"] if calibrated else method.axes(config))}

    # A model takes no strength: its own calibration finds one for the recipe's `keep`.
    chosen = with_edit(best.trial.job.recipe, {} if calibrated else edit(best))
    unseen = sweep.register(chosen)["unseen"]

    def row(result: Result) -> dict[str, Cell]:
        own = " (the recipe's own)" if result.trial.job.recipe == recipe else ""
        return {
            "Trial": result.state + own,
            **{name: "" if result.params[name] is None else f"{result.params[name]:.3g}" for name in ranges},
            "Steps": str(result.values["steps"]),
            "score": Estimate(result.values["score"]),
            "Edit": in_short(edit(result)),
            **estimates(result.values, [names["retention"], names["diversity"]]),
        }

    summary = [
        f"Best: {best.label}, with a score of {best.values['score']:.3f}.",
        f"Its edit is {in_words(edit(best))}. "
        + advice(best.values, names, aim.given(best.curve[0][names["retention"]])),
    ]
    if calibrated:
        summary.append(f"The registered model is calibrated, and its default stays keep {recipe.generate.keep:g}.")
    summary += [
        f"The recipe's own weights score {r.values['score']:.3f} after {r.values['steps']} steps."
        for r in results
        if r.trial.job.recipe == recipe and r is not best
    ]
    sections = [
        Section(
            "Trials",
            f"The score is the diversity on the validation classes where retention falls to {aim}, over "
            f"{len(best.curve)} {'strengths' if calibrated else 'edits'}. A negative score is the retention that was "
            f"missing. {'' if calibrated else 'A trial has a fixed lambda2 or a band for it. '}"
            "The best of many noisy scores is too high: trust the unseen classes' below.",
            Table(list(map(row, results)), [0]),
            plots.by_setting([r.params | r.values | {"state": r.state} for r in results], ranges),
        ),
        unseen_section({"The best trial": flat_scores(unseen["scores"]["hae"])}, unseen, names),
        Section(
            "Samples of the best trials", sheets={r.label: r.picture().read_bytes() for r in finished(results)[:4]}
        ),
    ]
    return Findings(summary, sections, {"best.yaml": recipe_yaml(chosen)})
