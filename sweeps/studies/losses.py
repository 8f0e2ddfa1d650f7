"""`losses`: the autoencoder's loss weights and learning rate, by Optuna with ASHA."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hae.editor import Editor
from hae.errors import require, require_between
from hae.metrics.intervals import Estimate
from hae.seeding import derive_seed
from pipeline.graph import stages_for
from pipeline.job import Job, Training
from pipeline.sections import Cell, Section, Table
from pipeline.stages import parts
from pipeline.store.artifacts import digest_of, parse_record
from sweeps import plots
from sweeps.findings import Findings, estimates, recipe_yaml
from sweeps.front import EditGrid, point, recommend, require_distinct, variety_at
from sweeps.measuring import flat_scores, model_of, trace, with_trained
from sweeps.studies.sampling import advice, unseen_section, with_edit
from sweeps.trials import Outcome, Params, Result, Search, Trial, finished

if TYPE_CHECKING:
    from sweeps.sweep import Sweep

RANGES = ("lambda1", "lambda2", "lambda2_band", "lambda3", "lr")

Range = tuple[float, float]


@dataclass(frozen=True)
class LossesConfig(EditGrid):
    """The search space. A range is [least, most], drawn on a log scale; equal ends fix the value.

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

    radii: tuple[float, ...] = (6.21, 5.75, 5.25)
    steps: tuple[float, ...] = (7.0, 8.5)
    lambda1: Range = (0.1, 10.0)
    adaptive_lambda2: tuple[bool, ...] = (True, False)
    lambda2: Range = (1.0, 300.0)
    lambda2_band: Range = (0.15, 2.4)
    lambda3: Range = (0.01, 3.0)
    lr: Range = (3e-5, 2e-3)
    trials: int = 16
    rungs: int = 3
    reduction: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in RANGES:
            least, most = getattr(self, name)
            require(
                (0 < least < most or 0 <= least == most) and most < float("inf"),
                f"{name} must be [least, most] with 0 < least < most, or one value twice, not {[least, most]}",
            )
        require_distinct("adaptive_lambda2", self.adaptive_lambda2)
        require_between(1, 10_000, trials=self.trials)
        require_between(1, 8, rungs=self.rungs)
        require_between(2, 8, reduction=self.reduction)

    def rung_steps(self, steps: int) -> list[int]:
        found = [steps // self.reduction**back for back in reversed(range(self.rungs))]
        require(found[0], f"hae.steps ({steps}) is too few for losses.rungs {self.rungs} at reduction {self.reduction}")
        return found


def _ranges_in_use(adaptive: bool) -> list[str]:
    return [name for name in RANGES if name != ("lambda2" if adaptive else "lambda2_band")]


def _suggest(config: LossesConfig, optuna_trial: Any) -> None:
    for name in _ranges_in_use(optuna_trial.suggest_categorical("adaptive_lambda2", config.adaptive_lambda2)):
        least, most = getattr(config, name)
        optuna_trial.suggest_float(name, least, most, log=least < most)


def _trial_for(job: Job, config: LossesConfig, drawn: Params) -> Trial:
    recipe = replace(job.recipe, hae=replace(job.recipe.hae, **drawn))
    params = {name: drawn.get(name) for name in ("adaptive_lambda2", *RANGES)}
    grid = {"radii": config.radii, "steps": config.steps, "retention": config.retention}
    settings = {"grid": grid, "rung_steps": config.rung_steps(recipe.hae.steps)}
    return Trial(params, replace(job, recipe=recipe), _work, settings, rungs=config.rungs)


def _work(trial: Trial, reach: Callable[[int, Outcome], None]) -> Outcome:
    grid, rung_steps = EditGrid(**trial.settings["grid"]), trial.settings["rung_steps"]

    def outcome(model: Editor, steps: int) -> Outcome:
        curve, pictures = trace(trial.job, model, "validation", grid.edits)
        points = [point(row, trial.job.recipe.metrics.names) for row in curve]
        best = recommend(points, grid.retention)
        values = {"score": variety_at(points, grid.retention), "steps": steps} | curve[best]
        return Outcome(values, {"samples": pictures[best]}, curve)

    @torch.no_grad()
    def after_step(training: Training) -> None:
        if (step := training.state.step) in rung_steps[:-1]:
            with tempfile.TemporaryDirectory() as scratch:
                training.export(Path(scratch))
                model = parts.model(trial.job, Path(scratch))
            reach(rung_steps.index(step) + 1, outcome(model, step))

    return outcome(model_of(with_trained(trial, "hae", after_step)), rung_steps[-1])


def _own_point(job: Job, config: LossesConfig) -> list[Params]:
    """The recipe's own weights, if they lie in the space: the baseline that the search must beat."""
    own = job.recipe.hae
    values = {name: getattr(own, name) for name in _ranges_in_use(own.adaptive_lambda2)}
    inside = all(getattr(config, name)[0] <= value <= getattr(config, name)[1] for name, value in values.items())
    if not (inside and own.adaptive_lambda2 in config.adaptive_lambda2):
        return []
    return [{"adaptive_lambda2": own.adaptive_lambda2} | values]


def _search(sweep: "Sweep", job: Job, config: LossesConfig) -> list[Result]:
    """Optuna's draws depend on the order in which trials end, so a journal in the store keeps them for a resume."""
    trial_for, storage = partial(_trial_for, job, config), job.store.storage
    space = [getattr(config, name) for name in ("adaptive_lambda2", *RANGES)]
    journal = f"searches/{digest_of([space, trial_for({}).key])[:16]}.json"
    drawn: list[Params] = parse_record(storage.read(journal)) or _own_point(job, config)

    def proposed(params: Params) -> None:
        if params not in drawn:
            drawn.append(params)
            storage.write(journal, json.dumps(drawn).encode())

    fixed = all(least == most for least, most in space[1:])
    count = min(config.trials, len(config.adaptive_lambda2)) if fixed else config.trials
    seed = derive_seed(job.recipe.seed, "losses", len(drawn)) % 2**32
    search = Search(
        trial_for, drawn[:count], partial(_suggest, config), count, config.rungs, config.reduction, seed, proposed
    )
    names = job.recipe.metrics.names
    return sweep.search(search, ["score", names["retention"], names["diversity"], names["frechet"]])


def run(sweep: "Sweep", config: LossesConfig) -> Findings:
    recipe, names, built = sweep.recipe, sweep.recipe.metrics.names, sweep.build(stages_for("latents", sweep.recipe))
    inputs = {name: built[name] for name in ("data", "psp", "latents")}
    job = sweep.job(recipe, inputs, recipe.metrics.networks | {recipe.hae.perceptual})
    results = [result for result in _search(sweep, job, config) if result.values]
    results.sort(key=lambda result: (result.values["steps"], result.values["score"]), reverse=True)
    best = finished(results)[0]
    chosen = with_edit(best.trial.job.recipe, best.values["radius"], best.values["step"])
    unseen = sweep.register(chosen)["unseen"]

    def row(result: Result) -> dict[str, Cell]:
        own = " (the recipe's own)" if result.trial.job.recipe == recipe else ""
        return {
            "Trial": result.state + own,
            **{name: "" if result.params[name] is None else f"{result.params[name]:.3g}" for name in RANGES},
            "Steps": str(result.values["steps"]),
            "score": Estimate(result.values["score"]),
            "Edit": "{radius:g} / {step:g}".format(**result.values),
            **estimates(result.values, [names["retention"], names["diversity"]]),
        }

    summary = [
        f"Best: {best.label}, with a score of {best.values['score']:.3f}.",
        f"Its edit is radius {chosen.generate.radius:g}, step {chosen.generate.step:g}. "
        + advice(best.values, names, config.retention),
    ]
    summary += [
        f"The recipe's own weights score {r.values['score']:.3f} after {r.values['steps']} steps."
        for r in results
        if r.trial.job.recipe == recipe and r is not best
    ]
    sections = [
        Section(
            "Trials",
            f"The score is the diversity on the validation classes where retention falls to {config.retention:g}, over "
            f"{len(config.edits)} edits. A negative score is the retention that was missing. A trial has a fixed "
            "lambda2 or a band for it. The best of many noisy scores is too high: trust the unseen classes' below.",
            Table(list(map(row, results)), [0]),
            plots.by_setting([r.params | r.values | {"state": r.state} for r in results], RANGES),
        ),
        unseen_section({"The best trial": flat_scores(unseen["scores"]["hae"])}, unseen, names),
        Section(
            "Samples of the best trials", sheets={r.label: r.picture().read_bytes() for r in finished(results)[:4]}
        ),
    ]
    return Findings(summary, sections, {"best.yaml": recipe_yaml(chosen)})
