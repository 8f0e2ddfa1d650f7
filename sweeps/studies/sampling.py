"""`sampling`: the values of a method's options, on one trained model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from hae.edits.options import in_words, value_in_words
from hae.figures.sections import Cell, Section, Table
from hae.figures.tables import heading
from hae.metrics.baselines import BASELINES
from hae.recipes.recipe import Recipe
from pipeline.execution.job import StoreJob
from pipeline.graph import stages_for
from pipeline.stages.metrics import read_scores
from sweeps.axes import Studied
from sweeps.edits import Aim, EditGrid, edits_of, with_edit
from sweeps.execution.measuring import flat_scores, measure, model_of
from sweeps.execution.trials import Outcome, Params, Result, Trial, finished
from sweeps.results import plots
from sweeps.results.findings import Findings, estimate, estimates, recipe_yaml
from sweeps.results.front import front, point, recommend

if TYPE_CHECKING:
    from sweeps.execution.sweep import Sweep


@dataclass(frozen=True)
class SamplingConfig(EditGrid):
    """Edits to choose among, on the validation classes.

    Args:
        keeps: Values of generate.keep.
    """

    keeps: tuple[float, ...] = (0.98, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6)


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    values, picture = measure(trial.job, model_of(trial.job), trial.settings["role"], trial.job.config.generate.edit())
    return Outcome(values, {"samples": picture})


def trial_of(job: StoreJob, options: Params, role: str) -> Trial:
    edited = replace(job, config=with_edit(job.config, options))
    return Trial("sampling", options, edited, _work, {"role": role}, Studied(job.config).sections)


def recipe_of_baselines(studied: Recipe, model: Recipe) -> Recipe:
    """The recipe whose `metrics` stage is read: the model's own where it fits, as the store may have that already."""
    return model if model.generate.method == studied.generate.method else studied


def in_short(options: Params) -> str:
    return " / ".join(map(value_in_words, options.values()))


def advice(values: Mapping[str, float], names: Mapping[str, str], retention: float) -> str:
    """A sentence on the chosen edit's validation scores."""
    kept, variety = point(values, names)
    if kept < retention:
        return f"No edit reaches a validation retention of {retention:g}. This comes nearest, at {kept:.3f}."
    return (
        f"Of the edits with a retention of {retention:g} or more on the validation classes, it is the most diverse: "
        f"retention {kept:.3f}, diversity {variety:.3f}."
    )


def unseen_section(first: dict[str, dict[str, float]], scores: dict[str, Any], names: Mapping[str, str]) -> Section:
    """The `first` rows, and then the baselines of the `metrics` stage's `scores` for the unseen classes."""
    rows = first | {BASELINES[name]: flat_scores(s) for name, s in scores["scores"].items() if name in BASELINES}
    table: list[dict[str, Cell]] = [
        {"Outputs": label, **estimates(values, list(names.values())), "Images": str(values["images"])}
        for label, values in rows.items()
    ]
    sizes = (
        f"{scores['classes']} classes, {scores['references']} references and {scores['real_images']} other real images"
    )
    return Section("On the unseen classes", f"These took no part in the choice: {sizes}.", Table(table, [0]))


def _overview(
    recipe: Recipe,
    axes: dict[str, tuple[Any, ...]],
    results: list[Result],
    best: Result,
    baselines: dict[str, dict[str, float]],
) -> Section:
    shown = [recipe.metrics.names[kind] for kind in ("retention", "diversity", "frechet")]
    sizes = (
        "On {classes} validation classes: {images} outputs of {references} references, against {real_images} real "
        "images. ".format(**best.values)
    )
    title = " against ".join(axes).capitalize()
    if len(axes) > 2 or any(isinstance(value, str) for values in axes.values() for value in values):
        return Section(title, sizes)
    if len(axes) == 2:
        cells = {tuple(result.params.values()): result.values for result in results}
        plot = plots.heat_maps(axes, cells, shown, tuple(best.params.values()))
        return Section(title, sizes + "Darker is better, and the frame marks the recommendation.", plot=plot)
    (option,) = axes
    ordered = sorted(results, key=lambda result: result.params[option])
    panels = {
        heading(name): (
            {result.params[option]: estimate(result.values, name) for result in ordered},
            {label: values[name] for label, values in baselines.items()},
        )
        for name in shown
    }
    if option == "keep":
        sizes += "Values that the calibration gives one strength have the same scores."
    return Section(f"By {option}", sizes, plot=plots.along(option, panels))


def run(sweep: "Sweep", config: SamplingConfig) -> Findings:
    recipe = sweep.recipe
    method = Studied(recipe)
    names = recipe.metrics.names
    scored = recipe_of_baselines(recipe, sweep.model)
    built = sweep.build(stages_for("metrics", scored), scored)
    scores = read_scores(sweep.lease.store.fetch(built["metrics"]))
    baselines = {BASELINES[name]: row for name, row in scores["validation"]["scores"].items() if name in BASELINES}
    retention = Aim.of(config.retention, recipe.generate).given(baselines[BASELINES["copy"]][names["retention"]])

    job = sweep.job(recipe, {name: built[name] for name in method.inputs}, recipe.metrics.networks)
    axes = config.axes(recipe, "sampling")
    trials = [trial_of(job, edit.options, "validation") for edit in edits_of(method.name, axes)]
    results = finished(sweep.run(trials, list(names.values())))
    points = [point(result.values, names) for result in results]
    best = results[recommend(points, retention)]
    chosen = with_edit(recipe, best.params)

    before = flat_scores(scores["unseen"]["scores"][method.name])
    after = before
    if sweep.apply:
        after = flat_scores(sweep.register(sweep.whole_model(chosen))["unseen"]["scores"][method.name])
    elif chosen != recipe:
        after = sweep.run([trial_of(job, best.params, "unseen")], None)[0].values
    unseen = {f"Recommended: {best.label}": after, f"The recipe's own: {recipe.generate.edit()}": before}

    labelled = {in_short(result.params): at for result, at in zip(results, points, strict=True)}
    levels = {label: point(values, names) for label, values in baselines.items()}
    on_front = front(points)

    def grids(places: list[int]) -> dict[str, bytes]:
        caption = "{}: retention {:.3f}, diversity {:.3f}".format
        return {caption(results[p].label, *points[p]): results[p].picture().read_bytes() for p in places}

    every: list[dict[str, Cell]] = [{"Edit": r.label, **estimates(r.values, list(names.values()))} for r in results]
    summary = [f"Recommended: {in_words(best.params)}. {advice(best.values, names, retention)}"]
    if sweep.apply:
        summary.append(sweep.kept_methods())
    else:
        summary.append("--apply registers a version of the model that stores those values.")
    sections = [
        _overview(recipe, axes, results, best, baselines),
        Section(
            "Retention against diversity",
            f"The line joins the edits that no other beats on both, labelled {' / '.join(best.params)}. "
            "Their samples follow.",
            plot=plots.trade_off(labelled, in_short(best.params), levels, names, retention),
            sheets=grids(on_front),
        ),
        unseen_section(unseen, scores["unseen"], names),
        Section(
            "Every edit's validation scores, and the other samples",
            table=Table(every, [results.index(best)]),
            sheets=grids([place for place in range(len(results)) if place not in on_front]),
            folded=True,
        ),
    ]
    return Findings(summary, sections, {"best.yaml": recipe_yaml(sweep.whole_model(chosen))})
