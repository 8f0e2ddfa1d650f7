"""`grid`: every combination of the listed values of any settings."""

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any

from hae.configs import flatten, with_settings
from hae.edits.method import Inverter
from hae.errors import require, require_between
from hae.figures.sections import Cell, Section, Table, text
from hae.figures.tables import heading
from hae.intervals import Estimate
from hae.iterables import grouped
from hae.metrics.baselines import BASELINES
from hae.metrics.nearest_neighbour import nearest_neighbour_scores
from hae.networks.pretrained import Pretrained
from hae.recipes.recipe import Recipe
from hae.training.failures import final_accuracy
from pipeline.cli.options import Options
from pipeline.cli.settings import varied
from pipeline.execution.keys import stage_settings
from pipeline.graph import STAGES, stages_for
from pipeline.inputs.data import read_source
from pipeline.outputs import baselines_of
from pipeline.pages.comparison import is_frechet
from pipeline.store.artifacts import digest_of
from sweeps.axes import Studied
from sweeps.edits import read_lists
from sweeps.execution.measuring import dataset_of, measure, model_of, with_trained
from sweeps.execution.trials import Outcome, Params, Trial, finished
from sweeps.results import plots
from sweeps.results.findings import Findings, over_seeds

if TYPE_CHECKING:
    from sweeps.execution.sweep import Sweep

MOST_TRIALS = 256
# The settings that the baselines' scores depend on.
SCORED_BY = ("seed", "data.", "metrics.", "generate.references", "generate.outputs")
SEEN_ACCURACY = "seen_accuracy"
TRAINED_ON = (
    "scores the validation classes, and data.train_on_validation trains on them: pass --data.train_on_validation "
    "false, and use `pipeline.run all --final` to train the chosen settings on every class"
)


@dataclass(frozen=True)
class GridConfig:
    """What is varied. Scores are of the validation classes.

    Args:
        values: For each setting, the values to try, as in {hae.lambda3: [0, 0.1], hae.lr: [1e-3, 1e-4]}.
        seeds: Models for each combination. They share the data's split and the method's shared stages.
    """

    # Text, which `varied` reads as it does flags: jsonargparse would take a mapping here for a class to import.
    values: str = "{}"
    seeds: int = 1

    def __post_init__(self) -> None:
        require_between(1, 100, seeds=self.seeds)

    @property
    def axes(self) -> dict[str, list[Any]]:
        axes = read_lists(self.values, "grid.values")
        require(axes, "grid needs settings to vary, as in --grid.values '{generate.keep: [0.7, 0.8, 0.9]}'")
        for name, values in axes.items():
            require(len(set(map(repr, values))) == len(values), f"grid.values names a value of {name} twice")
        _require_few(self.seeds * math.prod(map(len, axes.values())), "combination and seed")
        return axes


def _require_few(trials: int, counted: str) -> None:
    require(
        trials <= MOST_TRIALS, f"the grid has {trials:,} trials, one for each {counted}, and the limit is {MOST_TRIALS}"
    )


def _scored(recipe: Recipe, names: list[str]) -> list[Recipe]:
    """The recipe once for each of its methods that the settings bear on, with that one as its default."""
    if {"generate.method", "methods"} & set(names):
        return [recipe]
    recipes = [with_settings(recipe, {"generate.method": method}) for method in recipe.trained]
    return [recipe for recipe in recipes if any(Studied(recipe).reads(name) for name in names)]


def _combination(base: Recipe, changes: dict[str, Any]) -> Recipe:
    """A default method that is varied joins the methods, as it does on the command line."""
    method = changes.get("generate.method")
    if method and "methods" not in changes and method not in base.methods:
        changes = changes | {"methods": [*base.methods, method]}
    if isinstance(changes.get("methods"), list) and not method and base.generate.method not in changes["methods"]:
        changes = changes | {"generate.method": next(iter(changes["methods"]), base.generate.method)}
    return varied(base, changes, "grid.values")


def points(options: Options, config: GridConfig) -> list[tuple[Params, Recipe]]:
    """Each combination's parameters and recipe, once for each method. It raises for a wrong name or value."""
    axes = config.axes
    combinations = []
    for values in product(*axes.values()):
        recipe = _combination(options.recipe, dict(zip(axes, values, strict=True)))
        require(not recipe.data.train_on_validation, f"grid {TRAINED_ON}")
        settings = flatten(asdict(recipe))
        params = {}
        for name, listed in axes.items():
            # A column has one type, whatever else a setting may be.
            plain = all(isinstance(value, int | float | str) for value in listed)
            params[name] = settings[name] if plain and isinstance(settings[name], int | float) else str(settings[name])
        for scored in _scored(recipe, list(axes)):
            combinations.append((params | {"method": scored.generate.method}, scored))
    for name in axes:
        read = name in ("generate.method", "methods") or any(Studied(recipe).reads(name) for _, recipe in combinations)
        require(read, f"grid.values: {name} changes no score of the methods {', '.join(options.recipe.trained)}")
    _require_few(config.seeds * len(combinations), "combination, seed and method (--method scores only one)")
    return combinations


def networks(options: Options, config: GridConfig) -> set[Pretrained]:
    recipes = [recipe for _, recipe in points(options, config)]
    return {name for recipe in recipes for stage in stages_for("metrics", recipe) for name in stage.networks(recipe)}


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    recipe = trial.job.config
    baseline = trial.settings["baseline"]
    if baseline:
        values, picture = measure(trial.job, None, "validation", baseline)
        return Outcome(values, {"samples": picture})
    method = Studied(recipe)
    for stage in method.own:
        if stage not in trial.job.inputs:
            trial = replace(trial, job=with_trained(trial, stage))
    job = trial.job
    model = model_of(job)
    values, picture = measure(job, model, "validation", recipe.generate.edit())
    trained = model.method(method.name)
    if isinstance(trained, Inverter):
        values |= nearest_neighbour_scores(trained, dataset_of(job), "validation", recipe.seed)
    if "curves.json" in job.files(method.trains):
        accuracy = final_accuracy(json.loads((job.input(method.trains) / "curves.json").read_text()))
        if accuracy is not None:
            values[SEEN_ACCURACY] = accuracy
    return Outcome(values, {"samples": picture})


def _trials(sweep: "Sweep", config: GridConfig) -> list[Trial]:
    """The driver builds the stages that several trials share, and each trial builds the rest for itself."""
    options = sweep.options
    source_of = cache(read_source)
    trials: list[Trial] = []
    runs = [
        (params | {"seed": recipe.seed + offset}, recipe, replace(recipe, seed=recipe.seed + offset))
        for params, recipe in points(options, config)
        for offset in range(config.seeds)
    ]

    def identity(stage: str, recipe: Recipe) -> str:
        return digest_of([[earlier.name, stage_settings(earlier, recipe)] for earlier in stages_for(stage, recipe)])

    uses = Counter(identity(stage, seeded) for *_, seeded in runs for stage in Studied(seeded).own)
    for params, recipe, seeded in runs:
        method = Studied(recipe)
        data = options.data, source_of(options.data, options.unseen, recipe.data, recipe.seed)
        built = sweep.build(method.up_to(method.shared), recipe, data=data)
        inputs = {name: built[name] for name in method.shared}
        common = [name for name in method.own if uses[identity(name, seeded)] > 1]
        if common:
            built = sweep.build([STAGES[name].under(seeded) for name in common], seeded, inputs, data)
            inputs |= {name: built[name] for name in common}
        needed = recipe.metrics.networks.union(*(STAGES[name].networks(recipe) for name in method.own))
        trials.append(
            Trial("grid", params, sweep.job(seeded, inputs, needed), _work, {"baseline": None}, method.sections)
        )

    def scoring(trial: Trial) -> Params:
        return {name: value for name, value in trial.params.items() if name.startswith(SCORED_BY)}

    # One set of baselines for each way of scoring.
    ways = {digest_of(list(scoring(trial).values())): trial for trial in reversed(trials)}
    for trial in reversed(ways.values()):
        shared = scoring(trial)
        trials += [
            replace(trial, params=shared | {"method": BASELINES[name]}, settings={"baseline": name})
            for name in baselines_of(())
        ]
    return trials


def run(sweep: "Sweep", config: GridConfig) -> Findings:
    trials = _trials(sweep, config)
    varying = list(config.axes)
    kinds = ("retention", "diversity", "one_shot", "frechet")
    scores = [*dict.fromkeys(trial.job.config.metrics.names[kind] for trial in trials for kind in kinds)]
    scores += [SEEN_ACCURACY, "nearest_neighbour_ball"]
    results = finished(sweep.run(trials, scores))
    groups = grouped((tuple(str(r.params.get(name, "")) for name in ("method", *varying)), r) for r in results)

    rows: list[dict[str, Cell]] = []
    for key, seeds in groups.items():
        values = [result.values for result in seeds]
        row: dict[str, Cell] = dict(zip(("Method", *varying, "Seeds"), (*key, str(len(seeds))), strict=True))
        # The copy has too few images for its Fréchet distance to compare with the others'.
        shown = [name for name in scores if not (is_frechet(name) and row["Method"] == BASELINES["copy"])]
        rows.append(row | {name: over_seeds(values, name) for name in shown if name in values[0]})
    table = Table(rows)
    labels = [", ".join(filter(None, key)) for key in groups]
    panels = {}
    for name in scores:
        if name in table.columns:
            cells = {label: row.get(name) for label, row in zip(labels, rows, strict=True)}
            panels[heading(name)] = {label: cell for label, cell in cells.items() if isinstance(cell, Estimate)}
    summary = [
        f"{label}: " + ", ".join(f"{name} {text(row[name])}" for name in scores if name in row)
        for label, row in zip(labels, rows, strict=True)
    ]
    note = "On the validation classes. Intervals are across seeds, where there are several, and else across images."
    pictures = {label: seeds[0].picture().read_bytes() for label, seeds in zip(labels, groups.values(), strict=True)}
    sections = [
        Section(" against ".join(varying), note, table, plots.by_row(labels, panels)),
        Section("Samples", sheets=pictures),
    ]
    return Findings([f"{len(rows)} rows, on the validation classes.", *summary[:12]], sections, table.files("grid"))
