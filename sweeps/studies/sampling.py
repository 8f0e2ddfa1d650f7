"""`sampling`: the values of a method's options, on one trained model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from hae.edits.options import in_words, value_in_words
from hae.figures.sections import Cell, Section, Table
from hae.figures.tables import heading
from hae.metrics.baselines import BASELINES
from hae.recipes.recipe import Recipe
from pipeline.execution.job import StoreJob
from pipeline.pages.comparison import is_comparable
from sweeps.aim import Aim
from sweeps.axes import Studied
from sweeps.edits import EditGrid, edits_of, with_edit
from sweeps.execution.measuring import flat_scores, measure, model_of
from sweeps.execution.trials import Outcome, Params, Result, Trial, finished
from sweeps.results import plots
from sweeps.results.findings import BEST_SETTINGS, Findings, estimate, estimates, recipe_yaml
from sweeps.results.front import front, point, recommend
from sweeps.results.recommendation import Recommendation, advice, nothing_recommended, usable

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


def in_short(options: Params) -> str:
    return " / ".join(map(value_in_words, options.values()))


def _overview(
    recipe: Recipe,
    axes: dict[str, tuple[Any, ...]],
    results: list[Result],
    best: Result | None,
    scores: dict[str, Any],
) -> Section:
    shown = [recipe.metrics.names[kind] for kind in ("retention", "diversity", "frechet")]
    sizes = (
        "On {classes} validation classes: {images} outputs of {references} references, against {real_images} real "
        "images. ".format(**results[0].values)
    )
    title = " against ".join(axes).capitalize()
    if len(axes) > 2 or any(isinstance(value, str) for values in axes.values() for value in values):
        return Section(title, sizes)
    if len(axes) == 2:
        cells = {tuple(result.params.values()): result.values for result in results}
        plot = plots.heat_maps(axes, cells, shown, tuple(best.params.values()) if best else None)
        legend = "Darker is better, and the frame marks the chosen edit." if best else "Darker is better."
        return Section(title, sizes + legend, plot=plot)
    (option,) = axes
    ordered = sorted(results, key=lambda result: result.params[option])
    baselines = [source for source in scores if source in BASELINES]
    panels = {
        heading(name): (
            {result.params[option]: estimate(result.values, name) for result in ordered},
            {BASELINES[source]: scores[source][name] for source in baselines if is_comparable(scores, source, name)},
        )
        for name in shown
    }
    if option == "keep":
        sizes += "Values that the calibration gives one strength have the same scores."
    return Section(f"By {option}", sizes, plot=plots.along(option, panels))


def _grids(results: list[Result], names: dict[str, str]) -> dict[str, bytes]:
    caption = "{}: validation retention {:.3f}, diversity {:.3f}".format
    return {caption(result.label, *point(result.values, names)): result.picture().read_bytes() for result in results}


def _every_edit(
    results: list[Result], best: Result | None, scores: dict[str, Any], names: dict[str, str], retention: float
) -> list[Section]:
    """The trade-off with the samples of its front, and then all the rest. The chosen edit's samples are elsewhere."""
    points = [point(result.values, names) for result in results]
    labelled = {in_short(result.params): at for result, at in zip(results, points, strict=True)}
    levels = {BASELINES[source]: point(values, names) for source, values in scores.items() if source in BASELINES}
    on_front = [results[place] for place in front(points)]
    rows: list[dict[str, Cell]] = [{"Edit": r.label, **estimates(r.values, list(names.values()))} for r in results]
    return [
        Section(
            "Retention against diversity",
            f"The line joins the edits that no other beats on both, labelled {' / '.join(results[0].params)}. "
            "Their samples follow.",
            plot=plots.trade_off(labelled, in_short(best.params) if best else None, levels, names, retention),
            sheets=_grids([result for result in on_front if result is not best], names),
        ),
        Section(
            "Every edit's validation scores, and the other samples",
            table=Table(rows, [results.index(best)] if best else []),
            sheets=_grids([result for result in results if result not in on_front and result is not best], names),
            folded=True,
        ),
    ]


def run(sweep: "Sweep", config: SamplingConfig) -> Findings:
    recipe = sweep.recipe
    method = Studied(recipe)
    names = recipe.metrics.names
    today, built, scores = sweep.build_today()
    validation = scores["validation"]["scores"]
    retention = Aim.of(config.retention, recipe.generate).given(validation["copy"][names["retention"]])

    job = sweep.job(recipe, {name: built[name] for name in method.inputs}, recipe.metrics.networks)
    axes = config.axes(recipe, "sampling")
    trials = [trial_of(job, edit.options, "validation") for edit in edits_of(method.name, axes)]
    results = finished(sweep.run(trials, list(names.values())))
    candidates = usable(results, names)
    best = candidates[recommend([point(r.values, names) for r in candidates], retention)] if candidates else None
    sections = [
        _overview(recipe, axes, results, best, validation),
        *_every_edit(results, best, validation, names, retention),
    ]
    if best is None:
        return Findings(nothing_recommended(method.name, results, names), sections)

    chosen = with_edit(recipe, best.params)
    if sweep.apply:
        unseen = flat_scores(sweep.register(sweep.whole_model(chosen))["unseen"]["scores"][method.name])
    elif chosen == recipe:
        unseen = flat_scores(scores["unseen"]["scores"][method.name])
    else:
        unseen = sweep.run([trial_of(job, best.params, "unseen")], None)[0].values
    recommendation = Recommendation(method.name, in_words(best.params), today, scores["unseen"], unseen)
    summary = recommendation.summary()
    summary.append(advice(best.values, names, retention))
    summary.append(sweep.kept_methods() if sweep.apply else "--apply registers a version of the model that stores it.")
    sections = [Section("The chosen edit", sheets=_grids([best], names)), recommendation.section(), *sections]
    return Findings(summary, sections, {BEST_SETTINGS: recipe_yaml(sweep.whole_model(chosen))}, best)
