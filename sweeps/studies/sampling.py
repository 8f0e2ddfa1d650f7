"""`sampling`: the method's edits, on one trained model: radius against step, or `keep`."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from hae.figures.sections import Cell, Section, Table
from hae.figures.tables import heading
from hae.methods import in_words
from hae.metrics.baselines import BASELINES
from hae.recipes.recipe import Recipe
from pipeline.graph import stages_for
from sweeps.axes import Studied, of_option
from sweeps.edits import Aim, EditGrid, require_keeps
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
        keeps: Of `warp`: the values of generate.keep that are tried.
    """

    keeps: tuple[float, ...] = field(default=(0.98, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6), metadata=of_option("keep"))

    def __post_init__(self) -> None:
        super().__post_init__()
        require_keeps(self.keeps)


def _work(trial: Trial, _reach: Callable[[int, Outcome], None]) -> Outcome:
    values, picture = measure(trial.job, model_of(trial.job), trial.settings["role"], trial.job.recipe.generate.edit())
    return Outcome(values, {"samples": picture})


def with_edit(recipe: Recipe, options: Params) -> Recipe:
    return replace(recipe, generate=replace(recipe.generate, **options))


def in_short(options: Params) -> str:
    return " / ".join(f"{value:g}" for value in options.values())


def advice(values: Mapping[str, float], names: Mapping[str, str], retention: float) -> str:
    """Of the chosen edit's validation scores."""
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
    recipe: Recipe, config: SamplingConfig, results: list[Result], best: Result, baselines: dict[str, dict[str, float]]
) -> Section:
    shown = [recipe.metrics.names[kind] for kind in ("retention", "diversity", "frechet")]
    sizes = (
        "On {classes} validation classes: {images} outputs of {references} references, against {real_images} real "
        "images. ".format(**best.values)
    )
    axes = Studied(recipe).axes(config)
    if len(axes) == 1:
        (option,) = axes
        ordered = sorted(results, key=lambda result: result.params[option])
        panels = {
            heading(name): (
                {r.params[option]: estimate(r.values, name) for r in ordered},
                {label: values[name] for label, values in baselines.items()},
            )
            for name in shown
        }
        note = "Values that the calibration gives one strength have the same scores."
        return Section(f"By {option}", sizes + note, plot=plots.along(option, panels))
    cells = {tuple(r.params.values()): r.values for r in results}
    return Section(
        " against ".join(axes).capitalize(),
        sizes + "Darker is better, and the frame marks the recommendation.",
        plot=plots.heat_maps(axes, cells, shown, tuple(best.params.values())),
    )


def run(sweep: "Sweep", config: SamplingConfig) -> Findings:
    recipe, names, built = sweep.recipe, sweep.recipe.metrics.names, sweep.build(stages_for("metrics", sweep.recipe))
    scores = json.loads((sweep.lease.store.fetch(built["metrics"]) / "scores.json").read_text())
    method = Studied(recipe)
    job = sweep.job(recipe, {name: built[name] for name in method.inputs}, recipe.metrics.networks)
    baselines = {BASELINES[m]: s for m, s in scores["validation"]["scores"].items() if m in BASELINES}
    retention = Aim.of(config.retention, recipe.generate).given(baselines[BASELINES["copy"]][names["retention"]])

    def trial(options: Params, role: str) -> Trial:
        return Trial(options, replace(job, recipe=with_edit(recipe, options)), _work, {"role": role}, method.sections)

    edits = method.grid(config)
    results = finished(sweep.run([trial(edit.options, "validation") for edit in edits], list(names.values())))
    points = [point(result.values, names) for result in results]
    best = results[recommend(points, retention)]
    chosen = with_edit(recipe, best.params)

    before = checked = flat_scores(scores["unseen"]["scores"]["hae"])
    if sweep.apply:
        checked = flat_scores(sweep.register(chosen)["unseen"]["scores"]["hae"])
    elif chosen != recipe:
        checked = sweep.run([trial(best.params, "unseen")], None)[0].values
    unseen = {f"Recommended: {best.label}": checked, f"The recipe's own: {recipe.generate.edit()}": before}

    short = {in_short(result.params): at for result, at in zip(results, points, strict=True)}
    levels = {label: point(values, names) for label, values in baselines.items()}
    on_front = front(points)

    def grids(places: list[int]) -> dict[str, bytes]:
        caption = "{}: retention {:.3f}, diversity {:.3f}".format
        return {caption(results[p].label, *points[p]): results[p].picture().read_bytes() for p in places}

    every: list[dict[str, Cell]] = [{"Edit": r.label, **estimates(r.values, list(names.values()))} for r in results]
    summary = [f"Recommended: {in_words(best.params)}. {advice(best.values, names, retention)}"]
    if not sweep.apply:
        summary.append("--apply registers a version of the model with that as its default.")
    sections = [
        _overview(recipe, config, results, best, baselines),
        Section(
            "Retention against diversity",
            f"The line joins the edits that no other beats on both, labelled {' / '.join(best.params)}. "
            "Their samples follow.",
            plot=plots.trade_off(short, in_short(best.params), levels, names, retention),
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
    return Findings(summary, sections, {"best.yaml": recipe_yaml(chosen)})
