"""`losses`: the loss weights and learning rate of a method's training stage, by Optuna with ASHA."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from hae.edits.options import in_words
from hae.errors import require, require_between
from hae.figures.sections import Cell, Section, Table
from hae.intervals import Estimate
from hae.model import Model
from hae.recipes.recipe import Recipe
from hae.seeding import derive_seed
from hae.training.stage import Training
from pipeline.cli.options import Options
from pipeline.execution.job import StoreJob
from pipeline.graph import STAGES
from pipeline.models import load_model
from pipeline.store.artifacts import digest_of, parse_record
from sweeps.aim import Aim
from sweeps.axes import Studied
from sweeps.edits import LIST_NAMES, SHORT_LISTS, EditGrid, edits_of, with_edit
from sweeps.execution.measuring import flat_scores, model_of, trace, with_trained
from sweeps.execution.trials import Outcome, Params, Result, Search, Trial, finished
from sweeps.results import plots
from sweeps.results.findings import BEST_SETTINGS, Findings, estimates, recipe_yaml
from sweeps.results.front import point, recommend, variety_at
from sweeps.results.recommendation import Recommendation, advice, nothing_recommended, usable
from sweeps.space import Space, warn_of_unread_ranges
from sweeps.studies.sampling import in_short

if TYPE_CHECKING:
    from sweeps.execution.sweep import Sweep

OTHERS_SHOWN = 3


@dataclass(frozen=True)
class LossesConfig(EditGrid):
    """The search space, and the edits at which each trial is scored.

    Args:
        radii: Values of generate.radius, each of which is tried with each step.
        steps: Values of generate.step.
        ranges: Changes to the method's own ranges. Each may stand in this section itself, as --losses.warp.lr
            '[1e-4, 1e-3]', or as --losses.lr for the stage that is trained. Numbers are [least, most], drawn on a
            log scale, and equal ends fix the value. Any other list gives choices.
        trials: In all. Raising it continues the search.
        rungs: How often a trial is scored. ASHA may stop it at each but the last.
        reduction: Each rung has this many times the steps of the one before, and passes one trial in so many.
    """

    radii: tuple[float, ...] = (6.21, 5.75, 5.25)
    steps: tuple[float, ...] = (7.0, 8.5)
    ranges: str = "{}"
    trials: int = 16
    rungs: int = 3
    reduction: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(1, 10_000, trials=self.trials)
        require_between(1, 8, rungs=self.rungs)
        require_between(2, 8, reduction=self.reduction)

    def rung_steps(self, recipe: Recipe) -> list[int]:
        stage = Studied(recipe).trains
        steps = STAGES[stage].loop(recipe).steps
        rungs = [steps // self.reduction**back for back in reversed(range(self.rungs))]
        require(
            rungs[0], f"{stage}.steps ({steps}) is too few for losses.rungs {self.rungs} at reduction {self.reduction}"
        )
        return rungs

    def scored_axes(self, recipe: Recipe) -> dict[str, tuple[Any, ...]]:
        """Empty for a calibrated method, whose trials are scored along its strengths."""
        return {} if Studied(recipe).calibrated else self.axes(recipe, "losses")


def check(options: Options, config: LossesConfig) -> None:
    warn_of_unread_ranges(options.recipe, config.ranges)
    Space.of(options.recipe, config.ranges)
    config.rung_steps(options.recipe)
    config.scored_axes(options.recipe)


def trial_maker(job: StoreJob, config: LossesConfig) -> Callable[[Params], Trial]:
    """A function from drawn settings to their trial, which can be sent to the workers."""
    recipe = job.config
    lists = {LIST_NAMES.get(option, option): values for option, values in config.scored_axes(recipe).items()}
    grid = lists | {"retention": Aim.of(config.retention, recipe.generate).retention}
    settings = {"grid": grid, "rung_steps": config.rung_steps(recipe)}
    return partial(_trial_for, job, Space.of(recipe, config.ranges), settings)


def _trial_for(job: StoreJob, space: Space, settings: dict[str, Any], drawn: Params) -> Trial:
    params = {name: drawn.get(name) for name in space.values}
    job = replace(job, config=space.applied(job.config, drawn))
    return Trial("losses", params, job, _work, settings, Studied(job.config).sections, len(settings["rung_steps"]))


def _work(trial: Trial, reach: Callable[[int, Outcome], None]) -> Outcome:
    recipe = trial.job.config
    method = Studied(recipe)
    rung_steps = trial.settings["rung_steps"]
    lists = dict(trial.settings["grid"])
    aim = Aim.of(lists.pop("retention"), recipe.generate)
    axes = {SHORT_LISTS.get(name, name): values for name, values in lists.items()}
    if method.calibrated:
        edits = method.strengths()
    else:
        edits = [with_edit(recipe, edit.options).generate.edit() for edit in edits_of(method.name, axes)]

    def outcome(model: Model, steps: int) -> Outcome:
        curve, pictures = trace(trial.job, model, "validation", edits)
        points = [point(row, recipe.metrics.names) for row in curve]
        retention = aim.given(points[0][0])
        best = recommend(points, retention)
        numbers = {name: value for name, value in curve[best].items() if not isinstance(value, str)}
        values = {"score": variety_at(points, retention), "steps": steps} | numbers
        return Outcome(values, {"samples": pictures[best]}, curve)

    @torch.no_grad()
    def after_step(training: Training) -> None:
        step = training.state.step
        if step in rung_steps[:-1]:
            training.state.require_finite()
            with tempfile.TemporaryDirectory() as scratch:
                training.export(Path(scratch))
                model = load_model(replace(trial.job, folders={method.trains: Path(scratch)}), [method.name])
            reach(rung_steps.index(step) + 1, outcome(model, step))

    return outcome(model_of(with_trained(trial, method.trains, after_step)), rung_steps[-1])


def _search(sweep: "Sweep", job: StoreJob, config: LossesConfig, space: Space) -> list[Result]:
    """Optuna's draws depend on the order in which trials end, so a journal in the store keeps them for a resume."""
    trial_for = trial_maker(job, config)
    storage = job.store.storage
    journal = f"searches/{digest_of([list(space.values.values()), trial_for({}).key])[:16]}.json"
    baseline = space.point_of(job.config)  # The recipe's own values, which the search must beat.
    drawn: list[Params] = parse_record(storage.read(journal)) or ([baseline] if baseline else [])

    def proposed(params: Params) -> None:
        if params not in drawn:
            drawn.append(params)
            storage.write(journal, json.dumps(drawn).encode())

    count = int(min(config.trials, space.size))
    seed = derive_seed(job.config.seed, "losses", len(drawn)) % 2**32
    search = Search(trial_for, drawn[:count], space.suggest, count, config.rungs, config.reduction, seed, proposed)
    names = job.config.metrics.names
    return sweep.search(search, ["score", names["retention"], names["diversity"], names["frechet"]])


def _shown(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def run(sweep: "Sweep", config: LossesConfig) -> Findings:
    recipe = sweep.recipe
    method = Studied(recipe)
    names = recipe.metrics.names
    aim = Aim.of(config.retention, recipe.generate)
    space = Space.of(recipe, config.ranges)
    built = sweep.build(method.up_to(method.shared))
    job = sweep.job(recipe, {name: built[name] for name in method.shared}, method.networks)
    results = [result for result in _search(sweep, job, config, space) if result.values]
    results.sort(key=lambda result: (result.values["steps"], result.values["score"]), reverse=True)
    best = next(iter(usable(finished(results), names)), None)
    varied_options = list(config.scored_axes(recipe)) or ["strength"]

    def edit(result: Result) -> Params:
        points = [point(row, names) for row in result.curve]
        chosen_row = result.curve[recommend(points, aim.given(points[0][0]))]
        return {name: chosen_row[name] for name in varied_options}

    def row(result: Result) -> dict[str, Cell]:
        remark = " (the recipe's own)" if result.trial.job.config == recipe else ""
        return {
            "Trial": result.state + remark,
            **{name: _shown(value) for name, value in result.params.items()},
            "Steps": str(result.values["steps"]),
            "score": Estimate(result.values["score"]),
            "Edit": in_short(edit(result)),
            **estimates(result.values, [names["retention"], names["diversity"]]),
        }

    def samples(shown: list[Result]) -> dict[str, bytes]:
        return {result.label: result.picture().read_bytes() for result in shown}

    scattered = [result.params | result.values | {"state": result.state} for result in results]
    others = [result for result in finished(results) if result is not best]
    sections = [
        Section(
            "Trials",
            f"The score is the diversity on the validation classes where retention falls to {aim}, over "
            f"{len(results[0].curve)} {'strengths' if method.calibrated else 'edits'}. A negative score is the "
            "retention that was missing. An empty cell is a setting that the trial did not read. "
            "The best of many noisy scores is too high: trust the unseen classes'.",
            Table(list(map(row, results)), [results.index(best)] if best else []),
            plots.by_setting(scattered, space.ranges) if space.ranges else None,
        )
    ]
    if others:
        sections.append(Section("Samples of other leading trials", sheets=samples(others[:OTHERS_SHOWN])))
    if best is None:
        return Findings(nothing_recommended(method.name, finished(results), names), sections)

    # A calibrated model stores no strength: its own calibration finds one for the recipe's `keep`.
    chosen = sweep.whole_model(with_edit(best.trial.job.config, {} if method.calibrated else edit(best)))
    today, _, scores = sweep.build_today()
    unseen = flat_scores(sweep.register(chosen)["unseen"]["scores"][method.name])
    setting = f"{best.label}, with {chosen.generate.edit(method.name)}"
    recommendation = Recommendation(method.name, setting, today, scores["unseen"], unseen)
    summary = [
        *recommendation.summary(),
        f"Its trial scores {best.values['score']:.3f}, at {in_words(edit(best))}. "
        + advice(best.values, names, aim.given(best.curve[0][names["retention"]])),
    ]
    summary += [
        f"The recipe's own weights score {result.values['score']:.3f} after {result.values['steps']} steps."
        for result in results
        if result.trial.job.config == recipe and result is not best
    ]
    summary.append(sweep.kept_methods())
    sections = [Section("The chosen trial", sheets=samples([best])), recommendation.section(), *sections]
    return Findings(summary, sections, {BEST_SETTINGS: recipe_yaml(chosen)}, best)
