"""`grid`: every combination of the listed values of any settings."""

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Any

from hae.configs import flatten
from hae.errors import require, require_between
from hae.figures.sections import Cell, Section, Table, text
from hae.figures.tables import heading
from hae.iterables import grouped
from hae.methods import with_mixed
from hae.metrics.baselines import BASELINES, baselines_of
from hae.metrics.intervals import Estimate
from hae.metrics.nearest_neighbour import nearest_neighbour_scores
from hae.networks.pretrained import Pretrained
from hae.recipes.presets import PRESETS
from hae.recipes.recipe import Recipe
from hae.training.failures import final_accuracy
from pipeline.cli.options import Options, varied
from pipeline.cli.yaml_settings import read_settings
from pipeline.graph import STAGES, stages_for
from pipeline.inputs.data import read_source
from pipeline.store.artifacts import digest_of
from sweeps.axes import Studied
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


@dataclass(frozen=True)
class GridConfig:
    """What is varied. Scores are of the validation classes.

    Args:
        values: For each setting, the values to try, as in {hae.lambda3: [0, 0.1], hae.lr: [1e-3, 1e-4]}.
        seeds: Models for each combination. They share the data's split and, for geodesic, the GAN and pSp.
    """

    # Text, which `varied` reads as it does flags: jsonargparse would take a mapping here for a class to import.
    values: str = "{}"
    seeds: int = 1

    def __post_init__(self) -> None:
        require_between(1, 100, seeds=self.seeds)

    @property
    def axes(self) -> dict[str, list[Any]]:
        found = read_settings(self.values.encode(), "grid.values")
        require(found, "grid needs settings to vary, as in --grid.values '{hae.lambda3: [0, 0.1, 0.3]}'")
        for name, values in found.items():
            require(isinstance(values, list) and values, f"grid.values needs a list in [brackets] for {name}")
            require(len(set(map(repr, values))) == len(values), f"grid.values names a value of {name} twice")
        count = self.seeds * math.prod(map(len, found.values()))
        require(count <= MOST_TRIALS, f"the grid has {count:,} trials, and the limit is {MOST_TRIALS}")
        return found


def _scored(recipe: Recipe, names: list[str]) -> list[Recipe]:
    """The recipe once for each of its methods that the settings bear on, with that one as its default."""
    each = [
        replace(recipe, methods=recipe.trained, generate=replace(recipe.generate, method=m)) for m in recipe.trained
    ]
    if {"generate.method", "methods"} & {*names}:
        return [recipe]
    return [one for one in each if any(Studied(one).reads(name) for name in names)]


def points(options: Options, config: GridConfig) -> list[tuple[Params, Recipe]]:
    """It raises for a wrong name or value."""
    axes, found, base = config.axes, [], options.recipe
    if base.methods is None:  # The studies' default method is the paper's, and would hide the preset's own.
        base = replace(base, methods=with_mixed({*base.trained, *PRESETS[options.preset].trained}, ()))
    for values in product(*axes.values()):
        recipe = varied(base, dict(zip(axes, values, strict=True)), "grid.values")
        shown = flatten(asdict(recipe))
        params = {name: shown[name] if isinstance(shown[name], int | float) else str(shown[name]) for name in axes}
        # Columns of one type, whatever else a setting may be.
        params |= {n: str(shown[n]) for n in axes if not all(isinstance(v, int | float | str) for v in axes[n])}
        found += [(params | {"method": each.generate.method}, each) for each in _scored(recipe, list(axes))]
    for name in axes:
        read = name in ("generate.method", "methods") or any(Studied(recipe).reads(name) for _, recipe in found)
        require(read, f"grid.values: {name} changes no score of the methods {', '.join(base.trained)}")
    return found


def networks(options: Options, config: GridConfig) -> set[Pretrained]:
    recipes = [recipe for _, recipe in points(options, config)]
    return {name for each in recipes for stage in stages_for("metrics", each) for name in stage.networks(each)}


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    recipe = trial.job.recipe
    if baseline := trial.settings["baseline"]:
        values, picture = measure(trial.job, None, "validation", baseline)
        return Outcome(values, {"samples": picture})
    for stage in Studied(recipe).stages.own:
        trial = trial if stage in trial.job.inputs else replace(trial, job=with_trained(trial, stage))
    job, model = trial.job, model_of(trial.job)
    values, picture = measure(job, model, "validation", recipe.generate.edit())
    values |= nearest_neighbour_scores(model.method(recipe.generate.method), dataset_of(job), "validation", recipe.seed)
    if job.holds(stage := Studied(recipe).trains, "curves.json"):
        accuracy = final_accuracy(json.loads((job.input(stage) / "curves.json").read_text()))
        values |= {} if accuracy is None else {SEEN_ACCURACY: accuracy}
    return Outcome(values, {"samples": picture})


def _trials(sweep: "Sweep", config: GridConfig) -> list[Trial]:
    """The driver builds the stages that several trials share, and each trial builds the rest for itself."""
    options, source_of, trials = sweep.options, cache(read_source), list[Trial]()
    runs = [
        (params | {"seed": recipe.seed + offset}, recipe, replace(recipe, seed=recipe.seed + offset))
        for params, recipe in points(options, config)
        for offset in range(config.seeds)
    ]

    def identity(stage: str, recipe: Recipe) -> str:
        return digest_of([[each.name, each.settings(recipe)] for each in stages_for(stage, recipe)])

    uses = Counter(identity(stage, seeded) for *_, seeded in runs for stage in Studied(seeded).stages.own)
    for params, recipe, seeded in runs:
        method = Studied(recipe)
        data = options.data, source_of(options.data, options.unseen, recipe.data, recipe.seed)
        built = sweep.build(method.up_to(method.stages.shared), recipe, data=data)
        inputs = {name: built[name] for name in method.stages.shared}
        if common := [name for name in method.stages.own if uses[identity(name, seeded)] > 1]:
            built = sweep.build([STAGES[name].under(seeded) for name in common], seeded, inputs, data)
            inputs |= {name: built[name] for name in common}
        needed = recipe.metrics.networks.union(*(STAGES[name].networks(recipe) for name in method.stages.own))
        trials.append(Trial(params, sweep.job(seeded, inputs, needed), _work, {"baseline": None}, method.sections))

    # One set of baselines for each way of scoring.
    ways = {digest_of([t.params[name] for name in t.params if name.startswith(SCORED_BY)]): t for t in reversed(trials)}
    for trial in reversed(ways.values()):
        shared = {name: value for name, value in trial.params.items() if name.startswith(SCORED_BY)}
        trials += [
            replace(trial, params=shared | {"method": BASELINES[name]}, settings={"baseline": name})
            for name in baselines_of(())
        ]
    return trials


def run(sweep: "Sweep", config: GridConfig) -> Findings:
    trials, varying = _trials(sweep, config), list(config.axes)
    kinds = ("retention", "diversity", "one_shot", "frechet")
    scores = [*dict.fromkeys(trial.job.recipe.metrics.names[kind] for trial in trials for kind in kinds)]
    scores += [SEEN_ACCURACY, "nearest_neighbour_ball"]
    results = finished(sweep.run(trials, scores))
    groups = grouped((tuple(str(r.params.get(name, "")) for name in ("method", *varying)), r) for r in results)

    rows: list[dict[str, Cell]] = []
    for key, found in groups.items():
        values = [result.values for result in found]
        row: dict[str, Cell] = dict(zip(("Method", *varying, "Seeds"), (*key, str(len(found))), strict=True))
        rows.append(row | {name: over_seeds(values, name) for name in scores if name in values[0]})
    table, labels = Table(rows), [", ".join(filter(None, key)) for key in groups]
    panels = {
        heading(name): {
            label: cell for label, row in zip(labels, rows, strict=True) if isinstance(cell := row.get(name), Estimate)
        }
        for name in scores
        if name in table.columns
    }
    summary = [
        f"{label}: " + ", ".join(f"{name} {text(row[name])}" for name in scores if name in row)
        for label, row in zip(labels, rows, strict=True)
    ]
    note = "On the validation classes. Intervals are across seeds, where there are several, and else across images."
    pictures = {label: found[0].picture().read_bytes() for label, found in zip(labels, groups.values(), strict=True)}
    sections = [
        Section(" against ".join(varying), note, table, plots.by_row(labels, panels)),
        Section("Samples", sheets=pictures),
    ]
    return Findings([f"{len(rows)} rows, on the validation classes.", *summary[:12]], sections, table.files("grid"))
